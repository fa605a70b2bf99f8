//! Serves an [`Executor`] to one client.
//!
//! Each request runs as a task, and a process belongs to the task of the request that spawned it. So aborting a task is
//! all that cancellation takes, and the end of the connection aborts them all. A request is charged to a memory budget
//! for as long as its task runs. Beyond the budget requests are refused, not queued, so that the stream is still read
//! and a cancellation still arrives.

use super::DEFAULT_RESPONSE_TIMEOUT;
use super::error::RemoteError;
use super::frame::{Frame, FrameReader, encode_frame, read_handshake, write_handshake};
use super::messages::{
    ClientMessage, EVENT_WINDOW_BYTES, MAX_CHUNK_BYTES, ProcessOperation, Request, RequestId, Response, ServerMessage,
    WirePath, build_staging_error,
};
use bytes::Bytes;
use prx_core::executor::{Executor, InputMode, ProcessError, ProcessEvent, ProcessHandle, ProcessRequest};
use prx_core::tool::CancellationToken;
use prx_core::{Status, ToolError, ToolResult};
use std::collections::HashMap;
use std::io;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock, Weak};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, BufWriter};
use tokio::sync::{Semaphore, mpsc, watch};
use tokio::task::{AbortHandle, JoinError, JoinSet};

/// The total size of a connection's active requests. Each counts as at least `MIN_REQUEST_BYTES`.
const REQUEST_BUDGET_BYTES: usize = 256 << 20;
const MIN_REQUEST_BYTES: usize = 32 << 10;
const MAX_SESSION_COUNT: usize = 4096;
const MAX_SESSION_NAME_BYTES: usize = 1024;
const MAX_QUEUED_FRAME_COUNT: usize = 16;

/// Serves `executor` to the [`RemoteExecutor`](super::RemoteExecutor) at the other end of `stream`, until that closes it.
///
/// When this returns or is dropped, the connection's processes are killed and its sessions are ended. Several
/// connections can share one executor, and then share no session.
pub async fn serve_executor(
    executor: Arc<dyn Executor>,
    stream: impl AsyncRead + AsyncWrite,
) -> Result<(), RemoteError> {
    let (mut reader, mut writer) = tokio::io::split(stream);
    let handshake = async {
        // A client of another version needs this side's handshake for its own error.
        let client_handshake = read_handshake(&mut reader).await;
        client_handshake.and(write_handshake(&mut writer).await)
    };
    let timeout = DEFAULT_RESPONSE_TIMEOUT;
    tokio::time::timeout(timeout, handshake).await.map_err(|_| RemoteError::HandshakeTimeout { timeout })??;

    let (frames, queue) = mpsc::channel(MAX_QUEUED_FRAME_COUNT);
    let mut server = Server::new(executor, FrameSender(frames));
    let result = tokio::select! {
        result = server.serve_requests(FrameReader::new(reader)) => result,
        result = write_frames(writer, queue) => result,
    };
    server.tasks.shutdown().await;
    for session in server.sessions.values() {
        server.executor.end_session(session).await;
    }
    server.sessions.clear();
    match result {
        Err(RemoteError::Closed) => Ok(()),
        // The client has closed the stream without reading all that was sent.
        Err(RemoteError::Io(error))
            if matches!(error.kind(), io::ErrorKind::BrokenPipe | io::ErrorKind::ConnectionReset) =>
        {
            Ok(())
        }
        result => result,
    }
}

struct Server {
    executor: Arc<dyn Executor>,
    sender: FrameSender,
    connection_id: u64,
    budget: Arc<Semaphore>,
    tasks: JoinSet<RequestId>,
    requests: HashMap<RequestId, ActiveRequest>,
    /// The executor's name for each of the client's sessions. A spawn in progress holds a clone.
    sessions: HashMap<String, Arc<str>>,
}

struct ActiveRequest {
    task: AbortHandle,
    /// Dangling unless the request spawns a process.
    process: Weak<ServedProcess>,
}

#[derive(Default)]
struct ServedProcess {
    handle: OnceLock<Box<dyn ProcessHandle>>,
    unacknowledged_bytes: watch::Sender<usize>,
    /// Ends the operations in progress, whose references would keep `handle` alive.
    released: CancellationToken,
}

impl Server {
    fn new(executor: Arc<dyn Executor>, sender: FrameSender) -> Self {
        static NEXT_CONNECTION_ID: AtomicU64 = AtomicU64::new(0);
        Self {
            executor,
            sender,
            connection_id: NEXT_CONNECTION_ID.fetch_add(1, Relaxed),
            budget: Arc::new(Semaphore::new(REQUEST_BUDGET_BYTES)),
            tasks: JoinSet::new(),
            requests: HashMap::new(),
            sessions: HashMap::new(),
        }
    }

    async fn serve_requests(&mut self, mut reader: FrameReader<impl AsyncRead + Unpin>) -> Result<(), RemoteError> {
        self.sender.send_frame(encode_frame(&ServerMessage::Info(self.executor.get_info()), &[])?).await;
        loop {
            tokio::select! {
                biased;
                Some(joined) = self.tasks.join_next() => self.reap_task(joined)?,
                frame = reader.read_frame() => self.handle_frame(frame?).await?,
            }
        }
    }

    fn reap_task(&mut self, joined: Result<RequestId, JoinError>) -> Result<(), RemoteError> {
        match joined {
            Ok(id) => drop(self.requests.remove(&id)),
            // Its client would wait forever.
            Err(error) if error.is_panic() => return Err(io::Error::from(error).into()),
            Err(_) => {}
        }
        Ok(())
    }

    async fn handle_frame(
        &mut self,
        Frame { message, payload, size }: Frame<ClientMessage>,
    ) -> Result<(), RemoteError> {
        match message {
            ClientMessage::Request { id, .. } if self.requests.contains_key(&id) => {
                return Err(RemoteError::from_violation(format!("it reused the request id {id}")));
            }
            ClientMessage::Request { id, request } => {
                if let Err(error) = self.start_request(id, request, payload, size) {
                    self.sender.send_response(id, Response::ToolError(error)).await;
                }
            }
            ClientMessage::Cancel { id } => self.cancel_request(id).await?,
            ClientMessage::Stop { id } => {
                if let Some(handle) = self.find_process(id).as_ref().and_then(|process| process.handle.get()) {
                    handle.stop();
                }
            }
            ClientMessage::Acknowledge { id, byte_count } => {
                if let Some(process) = self.find_process(id) {
                    process.unacknowledged_bytes.send_modify(|bytes| *bytes = bytes.saturating_sub(byte_count));
                }
            }
        }
        Ok(())
    }

    /// Waits until the task has ended, so that a cancelled write cannot follow a later one.
    async fn cancel_request(&mut self, id: RequestId) -> Result<(), RemoteError> {
        let Some(ActiveRequest { task, .. }) = self.requests.remove(&id) else { return Ok(()) };
        task.abort();
        while !task.is_finished()
            && let Some(joined) = self.tasks.join_next().await
        {
            self.reap_task(joined)?;
        }
        Ok(())
    }

    fn find_process(&self, id: RequestId) -> Option<Arc<ServedProcess>> {
        self.requests.get(&id)?.process.upgrade()
    }

    fn start_request(&mut self, id: RequestId, request: Request, payload: Bytes, size: usize) -> Result<(), ToolError> {
        let cost = u32::try_from(size.max(MIN_REQUEST_BYTES)).unwrap_or(u32::MAX);
        let permit = Arc::clone(&self.budget).try_acquire_many_owned(cost).map_err(|_| {
            ToolError::Unavailable("the connection has too many active requests; wait for a command to end".into())
        })?;
        let (executor, sender) = (Arc::clone(&self.executor), self.sender.clone());
        let mut spawned_process = Weak::new();
        let task = match request {
            Request::ResolveWorkspace { path, root } => sender.respond_with(id, async move {
                let resolved = executor.resolve_workspace(&path.0, root.as_ref().map(|root| root.0.as_path())).await;
                resolved.map(|workspace| Response::Workspace(WirePath(workspace)))
            }),
            Request::CheckProcess(request) => sender.respond_with(id, async move {
                refuse_local_options(&request)?;
                executor.check_request(&request).await.map(|()| Response::Done)
            }),
            Request::DescribeSandbox(request) => sender.respond_with(id, async move {
                refuse_local_options(&request)?;
                executor.describe_sandbox(&request).await.map(Response::Description)
            }),
            Request::SpawnProcess(request) => {
                refuse_local_options(&request)?;
                let (session, process) = (self.register_session(&request.session)?, Arc::default());
                spawned_process = Arc::downgrade(&process);
                Box::pin(serve_process(executor, *request, session, process, sender, id))
            }
            Request::EndSession(name) => {
                // A task of its own, as the session must also end if the client stops waiting and cancels.
                let session = self.unregister_session(&name);
                let ending = session.map(|session| tokio::spawn(async move { executor.end_session(&session).await }));
                sender.respond_with(id, async move {
                    if let Some(ending) = ending {
                        let _ = ending.await;
                    }
                    Ok(Response::Done)
                })
            }
            Request::ControlProcess { process_id, operation } => {
                let process = self.find_process(process_id);
                sender.respond_with(id, async move {
                    let result = control_process(process, operation, &payload).await;
                    Ok(result.map_or_else(Response::ProcessError, |()| Response::Done))
                })
            }
        };
        let task = self.tasks.spawn(async move {
            task.await;
            drop(permit);
            id
        });
        self.requests.insert(id, ActiveRequest { task, process: spawned_process });
        Ok(())
    }

    fn register_session(&mut self, name: &str) -> Result<Arc<str>, ToolError> {
        if name.len() > MAX_SESSION_NAME_BYTES {
            return Err(ToolError::Invalid(format!(
                "the session's name exceeds {MAX_SESSION_NAME_BYTES} bytes; shorten it"
            )));
        }
        if self.sessions.len() == MAX_SESSION_COUNT && !self.sessions.contains_key(name) {
            return Err(ToolError::Unavailable(format!("the connection has {MAX_SESSION_COUNT} sessions; end one")));
        }
        let qualify_name = || format!("remote connection {}: {name}", self.connection_id).into();
        Ok(Arc::clone(self.sessions.entry(name.to_owned()).or_insert_with(qualify_name)))
    }

    fn unregister_session(&mut self, name: &str) -> Option<Arc<str>> {
        match self.sessions.get(name)? {
            // A spawn in progress can create the session again, so the end of the connection must still end it.
            session if Arc::strong_count(session) > 1 => Some(Arc::clone(session)),
            _ => self.sessions.remove(name),
        }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if !self.sessions.is_empty()
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            let (executor, sessions) = (Arc::clone(&self.executor), std::mem::take(&mut self.sessions));
            let mut tasks = std::mem::take(&mut self.tasks);
            tasks.abort_all();
            runtime.spawn(async move {
                tasks.shutdown().await;
                for session in sessions.into_values() {
                    executor.end_session(&session).await;
                }
            });
        }
    }
}

/// Refuses the options that name this process's stdio or directories that the client cannot read.
fn refuse_local_options(request: &ProcessRequest) -> Result<(), ToolError> {
    if request.relays_output || request.input == InputMode::Relay {
        return Err(ToolError::Invalid(
            "a remote executor cannot relay the caller's stdio; use InputMode::Pipe and streams_output instead".into(),
        ));
    }
    if request.staging.is_some() { Err(build_staging_error()) } else { Ok(()) }
}

/// Spawns a process and forwards its events. It keeps the handle until the task is aborted.
async fn serve_process(
    executor: Arc<dyn Executor>,
    mut request: ProcessRequest,
    session: Arc<str>,
    process: Arc<ServedProcess>,
    sender: FrameSender,
    id: RequestId,
) {
    let _release_guard = process.released.clone().drop_guard();
    request.session = session.to_string();
    let spawned = executor.spawn_process(request).await;
    drop(session);
    let handle = match spawned {
        Ok(handle) => process.handle.get_or_init(|| handle),
        Err(error) => return sender.send_response(id, Response::ToolError(error)).await,
    };
    sender.send_response(id, Response::Spawned(handle.get_info().clone())).await;

    let mut window = process.unacknowledged_bytes.subscribe();
    while let Some(event) = handle.next_event().await {
        for frame in encode_event(id, event) {
            // `process` holds the sending half, so this cannot fail.
            let _ = window.wait_for(|&bytes| bytes < EVENT_WINDOW_BYTES).await;
            process.unacknowledged_bytes.send_modify(|bytes| *bytes += frame.len());
            sender.send_frame(frame).await;
        }
    }
    std::future::pending().await
}

/// An event that exceeds the frame limit becomes the end of the process, with the status `unknown`.
fn encode_event(id: RequestId, event: ProcessEvent) -> Vec<Vec<u8>> {
    let encode = |event| encode_frame(&ServerMessage::Event { id, event }, &[]);
    let frames = match event {
        ProcessEvent::Output(bytes) => {
            bytes.chunks(MAX_CHUNK_BYTES).map(|chunk| encode_frame(&ServerMessage::Output { id }, chunk)).collect()
        }
        event => encode(event).map(|frame| vec![frame]),
    };
    frames.unwrap_or_else(|error| {
        let message = format!("cannot send the command's result: {error}; check its effects before a retry");
        Vec::from_iter(encode(ProcessEvent::Ended(Box::new(ToolResult::failed(Status::Unknown, message)))))
    })
}

async fn control_process(
    process: Option<Arc<ServedProcess>>,
    operation: ProcessOperation,
    payload: &[u8],
) -> Result<(), ProcessError> {
    let process = process.ok_or(ProcessError::Ended)?;
    let handle = process.handle.get().ok_or(ProcessError::Ended)?;
    let result = process.released.run_until_cancelled(match operation {
        ProcessOperation::WriteInput => handle.write_input(payload),
        ProcessOperation::CloseInput => handle.close_input(),
        ProcessOperation::ResizeTerminal(size) => handle.resize_terminal(size),
        ProcessOperation::SendSignal(signal) => handle.send_signal(signal),
    });
    result.await.unwrap_or(Err(ProcessError::Ended))
}

/// The bounded queue of outgoing frames.
#[derive(Clone)]
struct FrameSender(mpsc::Sender<Vec<u8>>);

impl FrameSender {
    async fn send_frame(&self, frame: Vec<u8>) {
        // The queue closes only when the connection is ending.
        let _ = self.0.send(frame).await;
    }

    async fn send_response(&self, id: RequestId, response: Response) {
        let encode = |response| encode_frame(&ServerMessage::Response { id, response }, &[]);
        let has_spawned = matches!(response, Response::Spawned(_));
        let frame = encode(response).or_else(|error| {
            if has_spawned {
                // A `ToolError` would promise that nothing has run.
                return encode(Response::ProcessError(ProcessError::Io { cause: error.to_string() }));
            }
            encode(Response::ToolError(ToolError::Unavailable(format!(
                "cannot send the response: {error}; shorten the command"
            ))))
        });
        if let Ok(frame) = frame {
            self.send_frame(frame).await;
        }
    }

    /// The task that responds to the request `id` with the result of `operation`.
    fn respond_with(
        self,
        id: RequestId,
        operation: impl Future<Output = Result<Response, ToolError>> + Send + 'static,
    ) -> std::pin::Pin<Box<dyn Future<Output = ()> + Send>> {
        Box::pin(async move { self.send_response(id, operation.await.unwrap_or_else(Response::ToolError)).await })
    }
}

async fn write_frames(writer: impl AsyncWrite + Unpin, mut queue: mpsc::Receiver<Vec<u8>>) -> Result<(), RemoteError> {
    let mut writer = BufWriter::new(writer);
    while let Some(frame) = queue.recv().await {
        writer.write_all(&frame).await?;
        if queue.is_empty() {
            writer.flush().await?;
        }
    }
    Ok(())
}
