//! The [`ProcessHandle`] of a command that runs behind a connection.

use super::connection::{RequestError, RequestGuard, SizedEvent};
use super::event_filter::EventFilter;
use super::messages::{ClientMessage, EVENT_WINDOW_BYTES, MAX_CHUNK_BYTES, ProcessOperation, Request, Response};
use prx_core::executor::{ProcessError, ProcessEvent, ProcessHandle, ProcessInfo, TerminalSize};
use prx_core::limits::GRACE;
use prx_core::{Status, ToolResult, async_trait};
use std::time::Duration;
use tokio::sync::{Mutex, SetOnce, mpsc};
use tokio::time::Instant;

pub(super) struct RemoteProcess {
    info: ProcessInfo,
    origin: SpawnOutcome,
    events: Mutex<EventReceiver>,
    /// Keeps the chunks of one write together.
    input_lock: Mutex<()>,
    stop_time: SetOnce<Instant>,
    /// How long after `stop_time` the result may take.
    stop_timeout: Duration,
}

/// What became of the request that spawns the process.
pub(super) enum SpawnOutcome {
    /// Dropping the guard kills the process.
    Spawned(RequestGuard),
    /// No valid response arrived, for this cause. The command may have run.
    Lost(String),
}

struct EventReceiver {
    receiver: mpsc::UnboundedReceiver<SizedEvent>,
    /// The size of the events that were consumed since the last acknowledgement.
    consumed_bytes: usize,
    filter: EventFilter,
}

impl RemoteProcess {
    pub fn new(
        info: ProcessInfo,
        origin: SpawnOutcome,
        receiver: mpsc::UnboundedReceiver<SizedEvent>,
        response_timeout: Duration,
    ) -> Self {
        let events = Mutex::new(EventReceiver { receiver, consumed_bytes: 0, filter: EventFilter::default() });
        let stop_timeout = GRACE.saturating_add(response_timeout);
        Self { info, origin, events, input_lock: Mutex::new(()), stop_time: SetOnce::new(), stop_timeout }
    }

    /// Awaits `future`, until the timeout after [`ProcessHandle::stop`]. The error names that timeout.
    async fn run_until_stop_timeout<T>(&self, future: impl Future<Output = T>) -> Result<T, String> {
        let expiry = async {
            let elapsed = self.stop_time.wait().await.elapsed();
            if elapsed < self.stop_timeout {
                tokio::time::sleep(self.stop_timeout - elapsed).await;
            }
        };
        tokio::select! {
            biased;
            () = expiry => Err(format!("the executor gave no result within {:?} of the stop request", self.stop_timeout)),
            output = future => Ok(output),
        }
    }

    /// The peer's next event, or why none will come. It is cancel-safe.
    async fn receive_event(&self, events: &mut EventReceiver) -> Result<ProcessEvent, String> {
        let RequestGuard { connection, id } = match &self.origin {
            SpawnOutcome::Spawned(guard) => guard,
            SpawnOutcome::Lost(cause) => {
                let event = events.receiver.try_recv().ok().map(|(event, _)| event);
                return event.filter(|event| !matches!(event, ProcessEvent::Ended(_))).ok_or_else(|| cause.clone());
            }
        };
        let reception = async {
            // This precedes the receive, so that no await point follows the removal of an event.
            if events.consumed_bytes >= EVENT_WINDOW_BYTES / 2 {
                connection.acknowledge_events(*id, events.consumed_bytes).await;
                events.consumed_bytes = 0;
            }
            events.receiver.recv().await
        };
        let (event, size) = match self.run_until_stop_timeout(reception).await {
            Ok(received) => received.ok_or_else(|| connection.describe_loss())?,
            // A slow caller still gets what has arrived. Nothing more is acknowledged, so the window bounds that.
            Err(cause) => events.receiver.try_recv().map_err(|_| cause)?,
        };
        events.consumed_bytes += size;
        Ok(event)
    }

    async fn send_operation(&self, operation: ProcessOperation, payload: &[u8]) -> Result<(), ProcessError> {
        let RequestGuard { connection, id } = match &self.origin {
            SpawnOutcome::Spawned(guard) => guard,
            SpawnOutcome::Lost(cause) => return Err(ProcessError::Io { cause: cause.clone() }),
        };
        let request = Request::ControlProcess { process_id: *id, operation };
        let response = self.run_until_stop_timeout(connection.send_request(request, payload, None)).await;
        let cause = match response.map_err(|cause| ProcessError::Io { cause })? {
            Ok((Response::Done, _)) => return Ok(()),
            Ok((Response::ProcessError(error), _)) => return Err(error),
            Ok((Response::ToolError(error), _)) => error.to_string(),
            Ok(_) => "the executor sent a response of another type".into(),
            Err(RequestError::NotSent(_) | RequestError::Lost(_)) => connection.describe_loss(),
        };
        Err(ProcessError::Io { cause })
    }

    fn build_lost_event(&self, cause: &str) -> ProcessEvent {
        let mut result =
            ToolResult::failed(Status::Unknown, format!("{cause}; check the command's effects before a retry"));
        result.backend = Some(self.info.backend.clone()).filter(|backend| !backend.is_empty());
        result.enforced = self.info.enforced;
        ProcessEvent::Ended(Box::new(result))
    }
}

#[async_trait]
impl ProcessHandle for RemoteProcess {
    fn get_info(&self) -> &ProcessInfo {
        &self.info
    }

    async fn write_input(&self, bytes: &[u8]) -> Result<(), ProcessError> {
        let _lock = self.input_lock.lock().await;
        // An empty write still reports a missing or closed pipe.
        for chunk in bytes.chunks(MAX_CHUNK_BYTES).chain(bytes.is_empty().then_some(bytes)) {
            self.send_operation(ProcessOperation::WriteInput, chunk).await?;
        }
        Ok(())
    }

    async fn close_input(&self) -> Result<(), ProcessError> {
        let _lock = self.input_lock.lock().await;
        self.send_operation(ProcessOperation::CloseInput, &[]).await
    }

    async fn resize_terminal(&self, size: TerminalSize) -> Result<(), ProcessError> {
        self.send_operation(ProcessOperation::ResizeTerminal(size), &[]).await
    }

    async fn send_signal(&self, signal: i32) -> Result<(), ProcessError> {
        self.send_operation(ProcessOperation::SendSignal(signal), &[]).await
    }

    fn stop(&self) {
        if let SpawnOutcome::Spawned(RequestGuard { connection, id }) = &self.origin
            && self.stop_time.set(Instant::now()).is_ok()
        {
            connection.queue_message(&ClientMessage::Stop { id: *id }, None);
        }
    }

    async fn next_event(&self) -> Option<ProcessEvent> {
        let mut events = self.events.lock().await;
        while events.filter.needs_event() {
            let event = self.receive_event(&mut events).await.unwrap_or_else(|cause| self.build_lost_event(&cause));
            events.filter.push_event(event);
        }
        events.filter.pop_event()
    }

    fn abort(self: Box<Self>) -> Vec<ProcessEvent> {
        let EventReceiver { mut receiver, mut filter, .. } = self.events.into_inner();
        receiver.close();
        while let Ok((event, _)) = receiver.try_recv() {
            filter.push_event(event);
        }
        filter.into_events()
    }
}
