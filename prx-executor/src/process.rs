//! The [`ProcessHandle`] of a local command.
//!
//! A command runs as one future, which the handle owns and polls from `next_event`. So there is no task per call,
//! `next_event` is cancel-safe, and dropping the handle kills the command even if no runtime is running.

use crate::events::EventQueue;
use crate::sync::lock;
use prx_core::executor::{ProcessError, ProcessEvent, ProcessHandle, ProcessInfo, TerminalSize};
use prx_core::tool::{CancellationToken, Observer};
use prx_core::{ToolResult, async_trait};
use std::future::poll_fn;
use std::io;
use std::ops::RangeInclusive;
use std::pin::Pin;
use std::sync::{Arc, Mutex, OnceLock};
use std::task::{Context, Poll};
use tokio::io::AsyncWriteExt;
use tokio::net::unix::pipe;
use tokio::sync::{mpsc, oneshot};

const SIGNAL_NUMBERS: RangeInclusive<i32> = 1..=64;

/// Asks the command's future to send `signal`. The response is false if the backend cannot.
pub(crate) struct SignalRequest {
    pub signal: i32,
    pub response: oneshot::Sender<bool>,
}

/// The handle's ends of its channels to the command's future.
pub(crate) struct ProcessChannels {
    pub events: Arc<EventQueue>,
    pub stop: CancellationToken,
    pub signals: mpsc::UnboundedSender<SignalRequest>,
    pub relay_observer: Arc<OnceLock<Observer>>,
    pub input: Option<pipe::Sender>,
}

pub(crate) struct LocalProcess {
    info: ProcessInfo,
    /// `None` once the command has ended.
    future: Mutex<Option<Pin<Box<dyn Future<Output = ToolResult> + Send>>>>,
    events: Arc<EventQueue>,
    stop: CancellationToken,
    ended: CancellationToken,
    signals: mpsc::UnboundedSender<SignalRequest>,
    relay_observer: Arc<OnceLock<Observer>>,
    has_input_pipe: bool,
    /// `None` once it is closed.
    input: tokio::sync::Mutex<Option<pipe::Sender>>,
}

impl LocalProcess {
    pub fn new(
        info: ProcessInfo,
        channels: ProcessChannels,
        future: impl Future<Output = ToolResult> + Send + 'static,
    ) -> Self {
        let ProcessChannels { events, stop, signals, relay_observer, input } = channels;
        Self {
            info,
            future: Mutex::new(Some(Box::pin(future))),
            events,
            stop,
            ended: CancellationToken::new(),
            signals,
            relay_observer,
            has_input_pipe: input.is_some(),
            input: input.into(),
        }
    }

    fn poll_command(&self, context: &mut Context<'_>) {
        let mut future = lock(&self.future);
        if let Some(Poll::Ready(result)) = future.as_mut().map(|future| future.as_mut().poll(context)) {
            *future = None;
            self.ended.cancel();
            self.events.close(Some(result));
        }
    }

    fn kill_command(&self) {
        *lock(&self.future) = None;
        self.events.close(None);
    }
}

impl Drop for LocalProcess {
    fn drop(&mut self) {
        self.kill_command();
    }
}

#[async_trait]
impl ProcessHandle for LocalProcess {
    fn get_info(&self) -> &ProcessInfo {
        &self.info
    }

    async fn write_input(&self, bytes: &[u8]) -> Result<(), ProcessError> {
        if !self.has_input_pipe {
            return Err(ProcessError::NoInputPipe);
        }
        let write = async {
            let mut input = self.input.lock().await;
            let pipe = input.as_mut().ok_or(ProcessError::InputClosed)?;
            pipe.write_all(bytes).await.map_err(|error| match error.kind() {
                io::ErrorKind::BrokenPipe => ProcessError::InputClosed,
                _ => ProcessError::Io { cause: error.to_string() },
            })
        };
        self.ended.run_until_cancelled(write).await.unwrap_or(Err(ProcessError::Ended))
    }

    async fn close_input(&self) -> Result<(), ProcessError> {
        if !self.has_input_pipe {
            return Err(ProcessError::NoInputPipe);
        }
        *self.input.lock().await = None;
        Ok(())
    }

    async fn resize_terminal(&self, _size: TerminalSize) -> Result<(), ProcessError> {
        Err(ProcessError::NoTerminal)
    }

    async fn send_signal(&self, signal: i32) -> Result<(), ProcessError> {
        if !SIGNAL_NUMBERS.contains(&signal) {
            return Err(ProcessError::InvalidSignal { signal });
        }
        let (response, mut receiver) = oneshot::channel();
        self.signals.send(SignalRequest { signal, response }).map_err(|_| ProcessError::Ended)?;
        // The command's future is polled from here too, so that the signal does not wait for `next_event`. That
        // replaces the reader's waker in it, so the reader has to poll again.
        let was_sent = poll_fn(|context| {
            self.poll_command(context);
            self.events.wake_reader();
            Pin::new(&mut receiver).poll(context)
        });
        match was_sent.await {
            Ok(true) => Ok(()),
            Ok(false) => Err(ProcessError::SignalUnsupported { backend: self.info.backend.clone() }),
            Err(_) => Err(ProcessError::Ended),
        }
    }

    fn stop(&self) {
        self.stop.cancel();
    }

    async fn next_event(&self) -> Option<ProcessEvent> {
        poll_fn(|context| {
            if let Poll::Ready(event) = self.events.poll_event(Some(context.waker())) {
                return Poll::Ready(event);
            }
            self.poll_command(context);
            self.events.poll_event(None)
        })
        .await
    }

    fn observe_relayed_output(&self, observer: Observer) {
        self.relay_observer.get_or_init(|| observer);
    }

    fn abort(self: Box<Self>) -> Vec<ProcessEvent> {
        self.kill_command();
        let mut events = Vec::new();
        while let Poll::Ready(Some(event)) = self.events.poll_event(None) {
            events.push(event);
        }
        events
    }
}
