//! The client's end of the stream: it sends requests, and routes responses and events to whoever waits for them.
//!
//! One task reads and writes the stream. It never waits for a caller, and it ends when the stream does or when the last
//! [`Connection`] is dropped. Messages that a destructor sends cannot wait, so the outgoing queue is unbounded, and a
//! semaphore bounds all the others.

use super::error::RemoteError;
use super::frame::{Frame, FrameReader, encode_frame};
use super::messages::{ClientMessage, EVENT_WINDOW_BYTES, Request, RequestId, Response, ServerMessage};
use crate::sync::lock;
use prx_core::ToolError;
use prx_core::executor::ProcessEvent;
use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, BufWriter};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot};

const MAX_QUEUED_FRAME_COUNT: usize = 64;

type QueuedFrame = (Vec<u8>, Option<OwnedSemaphorePermit>);

/// An event and the size of its frame.
pub(super) type SizedEvent = (ProcessEvent, usize);

#[derive(Clone)]
pub(super) struct Connection {
    router: Arc<Router>,
    frames: mpsc::UnboundedSender<QueuedFrame>,
}

/// The state that callers share with the stream's task.
struct Router {
    table: Mutex<RouteTable>,
    queue_permits: Arc<Semaphore>,
}

#[derive(Default)]
struct RouteTable {
    last_id: RequestId,
    routes: HashMap<RequestId, Route>,
    /// Why the connection is closed, once it is.
    close_cause: Option<String>,
}

struct Route {
    response: Option<oneshot::Sender<Response>>,
    /// Only a request that spawns a process has it.
    events: Option<mpsc::UnboundedSender<SizedEvent>>,
    unacknowledged_bytes: usize,
}

/// A request that the server may still work on. Dropping it cancels the request.
pub(super) struct RequestGuard {
    pub connection: Connection,
    pub id: RequestId,
}

impl Drop for RequestGuard {
    fn drop(&mut self) {
        if lock(&self.connection.router.table).routes.remove(&self.id).is_some() {
            self.connection.queue_message(&ClientMessage::Cancel { id: self.id }, None);
        }
    }
}

impl Connection {
    /// Starts the task that serves a stream whose handshake is complete.
    pub fn spawn<R, W>(mut reader: FrameReader<R>, writer: W) -> Self
    where
        R: AsyncRead + Unpin + Send + 'static,
        W: AsyncWrite + Unpin + Send + 'static,
    {
        let queue_permits = Arc::new(Semaphore::new(MAX_QUEUED_FRAME_COUNT));
        let router = Arc::new(Router { table: Mutex::default(), queue_permits });
        let (frames, queue) = mpsc::unbounded_channel();
        let guard = CloseOnDrop(Arc::clone(&router));
        tokio::spawn(async move {
            let result = tokio::select! {
                result = guard.0.route_frames(&mut reader) => result,
                result = write_frames(writer, queue) => result,
            };
            if let Err(error) = result {
                guard.0.close(&error.to_string());
            }
        });
        Self { router, frames }
    }

    /// Sends `request`, and waits for its response. With `events` the request stays active until the guard is dropped.
    pub async fn send_request(
        &self,
        request: Request,
        payload: &[u8],
        events: Option<mpsc::UnboundedSender<SizedEvent>>,
    ) -> Result<(Response, RequestGuard), RequestError> {
        let permit = self.acquire_queue_permit().await;
        let (sender, receiver) = oneshot::channel();
        let id = {
            let mut table = lock(&self.router.table);
            if let Some(cause) = &table.close_cause {
                return Err(RequestError::NotSent(format!(
                    "the executor is disconnected: {cause}; connect to it again"
                )));
            }
            table.last_id += 1;
            let id = table.last_id;
            table.routes.insert(id, Route { response: Some(sender), events, unacknowledged_bytes: 0 });
            id
        };
        let guard = RequestGuard { connection: self.clone(), id };
        let frame = encode_frame(&ClientMessage::Request { id, request }, payload)
            .map_err(|error| RequestError::NotSent(format!("cannot send the request: {error}; shorten the command")))?;
        // A failure here drops the route, as the connection is closing.
        let _ = self.frames.send((frame, permit));
        match receiver.await {
            Ok(response) => Ok((response, guard)),
            Err(_) => Err(RequestError::Lost(self.describe_loss())),
        }
    }

    /// Returns `byte_count` to the window of the process `id`. If the future is dropped, nothing was sent.
    pub async fn acknowledge_events(&self, id: RequestId, byte_count: usize) {
        let permit = self.acquire_queue_permit().await;
        if let Some(route) = lock(&self.router.table).routes.get_mut(&id) {
            route.unacknowledged_bytes = route.unacknowledged_bytes.saturating_sub(byte_count);
        }
        self.queue_message(&ClientMessage::Acknowledge { id, byte_count }, permit);
    }

    /// Queues a small message without waiting. A caller without a `permit` sends it at most once for each request.
    pub fn queue_message(&self, message: &ClientMessage, permit: Option<OwnedSemaphorePermit>) {
        if let Ok(frame) = encode_frame(message, &[]) {
            // A closed connection has ended every request already.
            let _ = self.frames.send((frame, permit));
        }
    }

    /// Says why a route was dropped.
    pub fn describe_loss(&self) -> String {
        let table = lock(&self.router.table);
        format!("the connection to the executor was lost: {}", table.close_cause.as_deref().unwrap_or("it is closing"))
    }

    /// `None` once the connection is closed.
    async fn acquire_queue_permit(&self) -> Option<OwnedSemaphorePermit> {
        Arc::clone(&self.router.queue_permits).acquire_owned().await.ok()
    }
}

/// Why a request has no response.
pub(super) enum RequestError {
    /// The server never received it.
    NotSent(String),
    /// The server may have acted on it.
    Lost(String),
}

impl From<RequestError> for ToolError {
    fn from(error: RequestError) -> Self {
        Self::Unavailable(match error {
            RequestError::NotSent(message) => message,
            RequestError::Lost(cause) => format!("{cause}; connect to it again"),
        })
    }
}

impl Router {
    async fn route_frames(&self, reader: &mut FrameReader<impl AsyncRead + Unpin>) -> Result<(), RemoteError> {
        loop {
            let Frame { message, payload, size } = reader.read_frame().await?;
            match message {
                ServerMessage::Response { id, response } => self.route_response(id, response),
                ServerMessage::Output { id } => self.route_event(id, ProcessEvent::Output(payload), size)?,
                ServerMessage::Event { id, event } => self.route_event(id, event, size)?,
                ServerMessage::Info(_) => return Err(RemoteError::from_violation("it repeated its info message")),
            }
        }
    }

    /// A message without a route has crossed the cancellation of its request.
    fn route_response(&self, id: RequestId, response: Response) {
        let mut table = lock(&self.table);
        let Some(route) = table.routes.get_mut(&id) else { return };
        if let Some(sender) = route.response.take() {
            let _ = sender.send(response);
        }
        if route.events.is_none() {
            table.routes.remove(&id);
        }
    }

    fn route_event(&self, id: RequestId, event: ProcessEvent, size: usize) -> Result<(), RemoteError> {
        let mut table = lock(&self.table);
        let Some(route) = table.routes.get_mut(&id) else { return Ok(()) };
        let Some(events) = route.events.as_ref().filter(|_| route.unacknowledged_bytes < EVENT_WINDOW_BYTES) else {
            return Err(RemoteError::from_violation(format!("it sent an event outside the window of request {id}")));
        };
        let _ = events.send((event, size));
        route.unacknowledged_bytes += size;
        Ok(())
    }

    /// Fails every request and process. The first cause is kept.
    fn close(&self, cause: &str) {
        let mut table = lock(&self.table);
        table.close_cause.get_or_insert_with(|| cause.to_owned());
        table.routes.clear();
        self.queue_permits.close();
    }
}

/// Closes the router also when the task is dropped with its runtime.
struct CloseOnDrop(Arc<Router>);

impl Drop for CloseOnDrop {
    fn drop(&mut self) {
        self.0.close("the runtime that connected to it has shut down");
    }
}

async fn write_frames(
    writer: impl AsyncWrite + Unpin,
    mut queue: mpsc::UnboundedReceiver<QueuedFrame>,
) -> Result<(), RemoteError> {
    let mut writer = BufWriter::new(writer);
    while let Some((frame, _permit)) = queue.recv().await {
        writer.write_all(&frame).await?;
        if queue.is_empty() {
            writer.flush().await?;
        }
    }
    Ok(writer.shutdown().await?)
}
