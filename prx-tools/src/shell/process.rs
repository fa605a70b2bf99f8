//! Turns a process's events into its result and into the events of its call.

use prx_core::executor::{ProcessEvent, ProcessHandle};
use prx_core::tool::{CancellationToken, Event, Observer};
use prx_core::{Status, ToolResult};
use std::pin::pin;

/// A process, and the observer of the call that started it. Dropping it kills the process.
pub(super) struct ObservedProcess {
    /// `None` only during the drop.
    handle: Option<Box<dyn ProcessHandle>>,
    observer: Option<Observer>,
}

impl ObservedProcess {
    pub fn new(handle: Box<dyn ProcessHandle>, observer: Option<Observer>) -> Self {
        Self { handle: Some(handle), observer }
    }

    /// Passes output to `on_output` and connections to the observer until the process ends. `cancel` stops it.
    pub async fn wait_for_result(self, cancel: &CancellationToken, mut on_output: impl FnMut(&[u8])) -> ToolResult {
        let mut cancelled = pin!(cancel.cancelled());
        let mut is_stopping = false;
        while let Some(handle) = &self.handle {
            let event = tokio::select! {
                biased;
                () = &mut cancelled, if !is_stopping => {
                    is_stopping = true;
                    handle.stop();
                    continue;
                }
                event = handle.next_event() => event,
            };
            match event {
                Some(ProcessEvent::Output(bytes)) => on_output(&bytes),
                Some(ProcessEvent::Ended(result)) => return *result,
                Some(event) => self.report_connection(&event),
                None => break,
            }
        }
        ToolResult::failed(
            Status::Unknown,
            "the executor gave no result for the command; check its effects before a retry",
        )
    }

    fn report_connection(&self, event: &ProcessEvent) {
        if let (ProcessEvent::Connection { target, refused }, Some(observer)) = (event, &self.observer) {
            observer(Event::Connection { target, refused: refused.as_deref() });
        }
    }
}

/// The audit log gets the last connections of an abandoned command too.
impl Drop for ObservedProcess {
    fn drop(&mut self) {
        for event in self.handle.take().map(ProcessHandle::abort).unwrap_or_default() {
            self.report_connection(&event);
        }
    }
}
