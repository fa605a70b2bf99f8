//! The [`Executor`] that forwards each method over a connection.

use super::DEFAULT_RESPONSE_TIMEOUT;
use super::connection::{Connection, RequestError};
use super::error::RemoteError;
use super::frame::{FrameReader, read_handshake, write_handshake};
use super::messages::{Request, Response, ServerMessage, WirePath, build_staging_error};
use super::process::{RemoteProcess, SpawnOutcome};
use prx_core::executor::{Executor, ExecutorInfo, ProcessHandle, ProcessInfo, ProcessRequest};
use prx_core::workspace::WorkspaceResolver;
use prx_core::{Enforced, ToolError, async_trait};
use serde_json::Value;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::mpsc;

/// The client of an executor that [`serve_executor`](super::serve_executor) serves at the other end of a stream.
///
/// The stream is closed once this and all of its process handles are dropped. If it closes earlier, each running
/// command ends with the status `unknown`, and each later call fails.
pub struct RemoteExecutor {
    connection: Connection,
    info: ExecutorInfo,
    name: String,
    response_timeout: Duration,
    /// Whether the last `end_session` timed out.
    is_unresponsive: AtomicBool,
}

impl RemoteExecutor {
    /// Performs the handshake on `stream`, and spawns a task for it on the current runtime.
    ///
    /// Reviewers see `name`, and approvals and keys are bound to it. Give each host a name of its own, and the same on
    /// every connection to it.
    pub async fn connect(
        stream: impl AsyncRead + AsyncWrite + Send + 'static,
        name: impl Into<String>,
    ) -> Result<Self, RemoteError> {
        Self::connect_with_timeout(stream, name, DEFAULT_RESPONSE_TIMEOUT).await
    }

    /// As [`connect`](Self::connect), with `timeout` in place of 30 s. It bounds the handshake, the end of a session,
    /// and the wait for a stopped command's result after the grace period.
    pub async fn connect_with_timeout(
        stream: impl AsyncRead + AsyncWrite + Send + 'static,
        name: impl Into<String>,
        timeout: Duration,
    ) -> Result<Self, RemoteError> {
        let name = name.into();
        let handshake = async {
            let (mut reader, mut writer) = tokio::io::split(stream);
            write_handshake(&mut writer).await?;
            read_handshake(&mut reader).await?;
            let mut reader = FrameReader::new(reader);
            let ServerMessage::Info(info) = reader.read_frame().await?.message else {
                return Err(RemoteError::from_violation("its first message is not the executor's info"));
            };
            let connection = Connection::spawn(reader, writer);
            Ok(Self { connection, info, name, response_timeout: timeout, is_unresponsive: AtomicBool::new(false) })
        };
        tokio::time::timeout(timeout, handshake).await.map_err(|_| RemoteError::HandshakeTimeout { timeout })?
    }

    async fn send_request(&self, request: Request) -> Result<Response, ToolError> {
        Ok(self.connection.send_request(request, &[], None).await?.0)
    }
}

/// The error for a response that is not the expected one.
fn convert_to_error(response: Response) -> ToolError {
    match response {
        Response::ToolError(error) => error,
        _ => ToolError::Unavailable(RemoteError::from_violation("it sent a response of another type").to_string()),
    }
}

#[async_trait]
impl WorkspaceResolver for RemoteExecutor {
    async fn resolve_workspace(&self, path: &Path, root: Option<&Path>) -> Result<PathBuf, ToolError> {
        let (path, root) = (WirePath(path.to_owned()), root.map(|root| WirePath(root.to_owned())));
        match self.send_request(Request::ResolveWorkspace { path, root }).await? {
            Response::Workspace(WirePath(workspace)) => Ok(workspace),
            response => Err(convert_to_error(response)),
        }
    }

    fn get_executor_name(&self) -> Option<&str> {
        Some(&self.name)
    }
}

#[async_trait]
impl Executor for RemoteExecutor {
    fn get_info(&self) -> ExecutorInfo {
        self.info.clone()
    }

    async fn check_request(&self, request: &ProcessRequest) -> Result<(), ToolError> {
        match self.send_request(Request::CheckProcess(Box::new(request.clone()))).await? {
            Response::Done => Ok(()),
            response => Err(convert_to_error(response)),
        }
    }

    async fn describe_sandbox(&self, request: &ProcessRequest) -> Result<Value, ToolError> {
        match self.send_request(Request::DescribeSandbox(Box::new(request.clone()))).await? {
            Response::Description(description) => Ok(description),
            response => Err(convert_to_error(response)),
        }
    }

    async fn check_staging(&self, _workspace: &Path) -> Result<(), ToolError> {
        Err(build_staging_error())
    }

    async fn spawn_process(&self, request: ProcessRequest) -> Result<Box<dyn ProcessHandle>, ToolError> {
        let (sender, receiver) = mpsc::unbounded_channel();
        let response = self.connection.send_request(Request::SpawnProcess(Box::new(request)), &[], Some(sender)).await;
        let build_lost_outcome = |cause| {
            let info = ProcessInfo { backend: String::new(), enforced: Enforced::default(), notes: Vec::new() };
            (info, SpawnOutcome::Lost(cause))
        };
        // An error promises that nothing has run, which only a refusal or an unsent request shows.
        let (info, origin) = match response {
            Ok((Response::Spawned(info), guard)) => (info, SpawnOutcome::Spawned(guard)),
            Ok((Response::ToolError(error), _)) => return Err(error),
            Err(error @ RequestError::NotSent(_)) => return Err(error.into()),
            Ok((response, _)) => build_lost_outcome(convert_to_error(response).to_string()),
            Err(RequestError::Lost(cause)) => build_lost_outcome(cause),
        };
        Ok(Box::new(RemoteProcess::new(info, origin, receiver, self.response_timeout)))
    }

    async fn end_session(&self, session: &str) {
        // After one timeout the request is only queued, or closing a registry would take a timeout for each session.
        let timeout = if self.is_unresponsive.load(Relaxed) { Duration::ZERO } else { self.response_timeout };
        let response = tokio::time::timeout(timeout, self.send_request(Request::EndSession(session.to_owned()))).await;
        // The end of the connection also ends the session, so a failure needs no report.
        self.is_unresponsive.store(response.is_err(), Relaxed);
    }
}
