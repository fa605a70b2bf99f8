//! What only an executor over a byte stream has: a connection that can end, and a peer that can misbehave.
//! `processes.rs` has what it shares with the local executor.

use super::fixture::{Fixture, Sleeper, wait_until};
use super::processes::{create_local_executor, read_to_end};
use prx_shell::executor::{
    Executor, ExecutorInfo, InputMode, MAX_FRAME_BYTES, PROTOCOL_VERSION, ProcessError, ProcessEvent, ProcessHandle,
    ProcessRequest, RemoteError, RemoteExecutor, WorkspaceResolver, serve_executor,
};
use prx_shell::{Status, ToolError, async_trait};
use serde_json::{Value, json};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::task::JoinHandle;

/// A local executor that records the sessions that are ended.
struct RecordingExecutor {
    inner: Arc<dyn Executor>,
    ended_sessions: Mutex<Vec<String>>,
}

impl RecordingExecutor {
    fn new(fixture: &Fixture) -> Arc<Self> {
        Arc::new(Self { inner: create_local_executor(fixture), ended_sessions: Mutex::default() })
    }

    fn list_ended_sessions(&self) -> Vec<String> {
        self.ended_sessions.lock().unwrap().clone()
    }
}

#[async_trait]
impl WorkspaceResolver for RecordingExecutor {
    async fn resolve_workspace(&self, path: &Path, root: Option<&Path>) -> Result<PathBuf, ToolError> {
        self.inner.resolve_workspace(path, root).await
    }
}

#[async_trait]
impl Executor for RecordingExecutor {
    fn get_info(&self) -> ExecutorInfo {
        self.inner.get_info()
    }

    async fn check_request(&self, request: &ProcessRequest) -> Result<(), ToolError> {
        self.inner.check_request(request).await
    }

    async fn describe_sandbox(&self, request: &ProcessRequest) -> Result<Value, ToolError> {
        self.inner.describe_sandbox(request).await
    }

    async fn check_staging(&self, workspace: &Path) -> Result<(), ToolError> {
        self.inner.check_staging(workspace).await
    }

    async fn spawn_process(&self, request: ProcessRequest) -> Result<Box<dyn ProcessHandle>, ToolError> {
        self.inner.spawn_process(request).await
    }

    async fn end_session(&self, session: &str) {
        self.inner.end_session(session).await;
        self.ended_sessions.lock().unwrap().push(session.to_owned());
    }
}

type ServerTask = JoinHandle<Result<(), RemoteError>>;

fn spawn_server(executor: Arc<dyn Executor>) -> (UnixStream, ServerTask) {
    let (client_end, server_end) = UnixStream::pair().unwrap();
    (client_end, tokio::spawn(serve_executor(executor, server_end)))
}

pub fn encode_handshake(version: u32) -> Vec<u8> {
    [&b"prx-exec"[..], &version.to_be_bytes()].concat()
}

pub fn encode_frame(message: &Value, payload: &[u8]) -> Vec<u8> {
    let message = message.to_string();
    let lengths = [message.len(), payload.len()].map(|length| u32::try_from(length).unwrap().to_be_bytes());
    [lengths.as_flattened(), message.as_bytes(), payload].concat()
}

#[tokio::test]
async fn a_broken_stream_kills_the_processes_and_ends_the_sessions() {
    let (fixture, sleeper) = (Fixture::new(), Sleeper::new());
    let executor = RecordingExecutor::new(&fixture);
    let (mut server_stream, server) = spawn_server(executor.clone());
    let (client_stream, mut relay_stream) = UnixStream::pair().unwrap();
    let relay = tokio::spawn(async move { tokio::io::copy_bidirectional(&mut relay_stream, &mut server_stream).await });
    let client = RemoteExecutor::connect(client_stream, "host").await.unwrap();
    let request = ProcessRequest::new(&fixture.workspace, &sleeper.0);
    let process = client.spawn_process(request.clone()).await.unwrap();
    wait_until(|| sleeper.is_alive()).await;

    relay.abort();

    let (_, result) = read_to_end(&*process).await;
    assert_eq!(result.status, Status::Unknown);
    assert!(result.error.unwrap().contains("the connection to the executor was lost"));
    assert_eq!(process.next_event().await, None);
    assert!(matches!(process.send_signal(15).await, Err(ProcessError::Io { .. })));
    let error = client.spawn_process(request).await.err().unwrap();
    assert!(error.to_string().contains("the executor is disconnected"), "{error}");
    server.await.unwrap().unwrap();
    assert_eq!(executor.list_ended_sessions().len(), 1);
    wait_until(|| !sleeper.is_alive()).await;
}

#[tokio::test]
async fn connections_share_no_session_and_either_side_can_close() {
    let (fixture, sleeper) = (Fixture::new(), Sleeper::new());
    let executor = RecordingExecutor::new(&fixture);
    let [(first_stream, first_server), (second_stream, second_server)] =
        [(); 2].map(|()| spawn_server(executor.clone()));
    let first = RemoteExecutor::connect(first_stream, "host").await.unwrap();
    let second = RemoteExecutor::connect(second_stream, "host").await.unwrap();
    let process = first.spawn_process(ProcessRequest::new(&fixture.workspace, &sleeper.0)).await.unwrap();
    drop(second.spawn_process(ProcessRequest::new(&fixture.workspace, "true")).await.unwrap());
    wait_until(|| sleeper.is_alive()).await;

    second.end_session("").await;
    assert_eq!(executor.list_ended_sessions().len(), 1);
    drop(second);
    second_server.await.unwrap().unwrap();
    assert!(sleeper.is_alive());

    first_server.abort();
    assert_eq!(read_to_end(&*process).await.1.status, Status::Unknown);
    wait_until(|| !sleeper.is_alive() && executor.list_ended_sessions().len() == 2).await;
    assert_ne!(executor.list_ended_sessions()[0], executor.list_ended_sessions()[1]);
}

#[tokio::test]
async fn local_options_and_oversized_requests_are_refused_without_closing() {
    let fixture = Fixture::new();
    let client = RemoteExecutor::connect(spawn_server(create_local_executor(&fixture)).0, "host").await.unwrap();
    let mut requests = [(); 5].map(|()| ProcessRequest::new(&fixture.workspace, "touch ran"));
    requests[0].input = InputMode::Relay;
    requests[1].relays_output = true;
    requests[2].staging = serde_json::from_value(json!({"upper": "/a", "work": "/b", "scratch": "/c"})).unwrap();
    requests[3].command = " ".repeat(MAX_FRAME_BYTES);
    requests[4].session = "a".repeat(1025);
    for (request, expected) in requests.into_iter().zip(["stdio", "stdio", "cannot stage", "the limit", "1024 bytes"]) {
        let error = client.spawn_process(request).await.err().unwrap();
        assert!(error.to_string().contains(expected), "{error}");
    }
    assert!(client.check_staging(&fixture.workspace).await.is_err() && !fixture.has_file("ran"));
    let process = client.spawn_process(ProcessRequest::new(&fixture.workspace, "true")).await.unwrap();
    assert!(read_to_end(&*process).await.1.success);
}

#[tokio::test]
async fn both_sides_name_what_is_wrong_with_their_input() {
    let (fixture, handshake) = (Fixture::new(), encode_handshake(PROTOCOL_VERSION));
    for (input, expected) in [
        (b"Welcome to the host\n".to_vec(), "\"Welcome to t\" instead of prx's handshake"),
        (encode_handshake(999), "protocol version 999"),
        ([&handshake[..], &[0xff; 8]].concat(), "exceeds the limit"),
        ([&handshake[..], &[0; 5]].concat(), "in the middle of a frame"),
        ([handshake.clone(), encode_frame(&json!({"other": 1}), &[])].concat(), "unknown variant `other`"),
    ] {
        let (mut stream, server) = spawn_server(create_local_executor(&fixture));
        stream.write_all(&input).await.unwrap();
        stream.shutdown().await.unwrap();
        let server_error = server.await.unwrap().unwrap_err().to_string();
        let client_error =
            RemoteExecutor::connect(tokio::io::join(std::io::Cursor::new(input), tokio::io::sink()), "host").await;
        let client_error = client_error.err().unwrap().to_string();
        assert!(server_error.contains(expected) && client_error.contains(expected), "{server_error}; {client_error}");
    }
}

#[tokio::test]
async fn a_server_that_ignores_the_window_is_disconnected() {
    let fixture = Fixture::new();
    let (client_stream, mut stream) = UnixStream::pair().unwrap();
    let info = json!({"info": create_local_executor(&fixture).get_info()});
    stream.write_all(&[encode_handshake(PROTOCOL_VERSION), encode_frame(&info, &[])].concat()).await.unwrap();
    let client = RemoteExecutor::connect(client_stream, "host").await.unwrap();
    let flood = async {
        // One byte past the handshake shows that the request was sent.
        stream.read_exact(&mut [0; 13]).await.unwrap();
        let frame = encode_frame(&json!({"output": {"id": 1}}), &[0; 1 << 16]);
        while stream.write_all(&frame).await.is_ok() {}
    };

    let (process, ()) = tokio::join!(client.spawn_process(ProcessRequest::new(&fixture.workspace, "true")), flood);

    // Without a response the command may have run, so this is no error.
    let process = process.unwrap();
    assert!(matches!(process.next_event().await, Some(ProcessEvent::Output(_))));
    let (output, result) = read_to_end(&*process).await;
    assert!(output.len() < 1 << 20);
    assert_eq!(result.status, Status::Unknown);
    assert!(result.error.unwrap().contains("outside the window"));
}
