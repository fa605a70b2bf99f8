//! A registry whose remote executor is a mock server, which is silent or sends what a correct one would not.

use super::fixture::{Fixture, assert_error, wait_until};
use super::processes::create_local_executor;
use super::remote::{encode_frame, encode_handshake};
use prx_shell::executor::{PROTOCOL_VERSION, RemoteError, RemoteExecutor};
use prx_shell::{CallOptions, CancellationToken, Registry, Status, ToolCall, ToolResult};
use serde_json::{Value, json};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

const RESPONSE_TIMEOUT: Duration = Duration::from_millis(200);

struct MockServer {
    registry: Registry,
    /// The requests that it has received.
    requests: Arc<Mutex<Vec<Value>>>,
}

impl MockServer {
    /// Responds to each spawn with `spawn_response`, unless that is null, and then sends `events`. It also describes
    /// sandboxes, and ignores every other message.
    async fn start(fixture: &Fixture, name: &str, settings: &str, spawn_response: Value, events: Vec<Value>) -> Self {
        let (client_stream, mut stream) = tokio::io::duplex(1 << 16);
        let info = encode_frame(&json!({"info": create_local_executor(fixture).get_info()}), &[]);
        stream.write_all(&[encode_handshake(PROTOCOL_VERSION), info].concat()).await.unwrap();
        let executor = RemoteExecutor::connect_with_timeout(client_stream, name, RESPONSE_TIMEOUT).await.unwrap();
        stream.read_exact(&mut [0; 12]).await.unwrap();
        let requests = Arc::new(Mutex::new(Vec::new()));
        let recorded_requests = Arc::clone(&requests);
        tokio::spawn(async move {
            while let Ok(message_length) = stream.read_u32().await {
                assert_eq!(stream.read_u32().await.unwrap(), 0);
                let mut message = vec![0; message_length as usize];
                stream.read_exact(&mut message).await.unwrap();
                let message: Value = serde_json::from_slice(&message).unwrap();
                let (id, request) = (&message["request"]["id"], &message["request"]["request"]);
                let mut messages = Vec::new();
                if request.get("describe_sandbox").is_some() {
                    messages.push(json!({"response": {"id": id, "response": {"description": {}}}}));
                } else if request.get("spawn_process").is_some() && !spawn_response.is_null() {
                    messages.push(json!({"response": {"id": id, "response": spawn_response}}));
                    messages.extend(events.iter().map(|event| json!({"event": {"id": id, "event": event}})));
                }
                let frames: Vec<_> = messages.iter().flat_map(|message| encode_frame(message, &[])).collect();
                stream.write_all(&frames).await.unwrap();
                if !request.is_null() {
                    recorded_requests.lock().unwrap().push(request.clone());
                }
            }
        });
        Self { registry: fixture.builder(settings).executor(Arc::new(executor)).build().unwrap(), requests }
    }

    async fn wait_for_request(&self) {
        wait_until(|| !self.requests.lock().unwrap().is_empty()).await;
    }

    /// Makes a `shell` call, and cancels it once the server has handled its first request.
    async fn call_and_cancel(&self, arguments: Value) -> ToolResult {
        let cancel = CancellationToken::new();
        let call =
            self.registry.call_with(ToolCall::new("shell", arguments), CallOptions::new().cancel(cancel.clone()));
        let cancellation = async {
            self.wait_for_request().await;
            tokio::time::sleep(Duration::from_millis(50)).await;
            cancel.cancel();
        };
        tokio::join!(call, cancellation).0
    }
}

fn build_spawned_response() -> Value {
    json!({"spawned": {"backend": "mock", "enforced": prx_shell::Enforced::default(), "notes": []}})
}

fn build_success_event() -> Value {
    let mut result = ToolResult::ok("");
    result.exit_code = Some(0);
    json!({"ended": result})
}

#[tokio::test]
async fn a_silent_peer_fails_the_handshake() {
    let (stream, _peer) = tokio::io::duplex(64);
    let result = RemoteExecutor::connect_with_timeout(stream, "host", RESPONSE_TIMEOUT).await;
    assert!(matches!(result, Err(RemoteError::HandshakeTimeout { .. })));
}

#[tokio::test]
async fn a_silent_peer_hangs_neither_a_cancelled_call_nor_close() {
    let fixture = Fixture::new();
    for (arguments, spawn_response, expected_status, expected_error) in [
        (json!({"command": "true", "cwd": "sub"}), Value::Null, Status::Cancelled, ""),
        (json!({"command": "true"}), Value::Null, Status::Cancelled, "check its effects"),
        (json!({"command": "true"}), build_spawned_response(), Status::Unknown, "no result within 2.2s"),
    ] {
        let server = MockServer::start(&fixture, "host", "", spawn_response, Vec::new()).await;
        let result = server.call_and_cancel(arguments).await;
        assert_eq!(result.status, expected_status);
        assert_error(&result, expected_error);
        server.registry.close().await;
    }
}

#[tokio::test]
async fn close_cancels_a_job_whose_spawn_has_no_response() {
    let fixture = Fixture::new();
    let server = MockServer::start(&fixture, "host", "", Value::Null, Vec::new()).await;
    let call = server.registry.call(ToolCall::new("shell", json!({"command": "true", "background": true})));
    let (result, ()) = tokio::join!(call, async {
        server.wait_for_request().await;
        Registry::close(&server.registry).await;
    });
    assert_eq!(result.status, Status::Cancelled);
}

#[tokio::test]
async fn only_a_refused_spawn_says_that_nothing_ran() {
    let fixture = Fixture::new();
    for (response, expected) in
        [(json!({"tool_error": {"Invalid": "refused"}}), Status::SandboxError), (json!("done"), Status::Unknown)]
    {
        let server = MockServer::start(&fixture, "host", "", response, vec![build_success_event()]).await;
        assert_eq!(Registry::run(&server.registry, "true").await.status, expected);
    }
}

#[tokio::test]
async fn a_result_keeps_only_what_an_executor_may_report() {
    let fixture = Fixture::new();
    for status in [Status::Running, Status::Denied, Status::Pending, Status::Rejected, Status::SandboxError] {
        let mut sent = ToolResult::ok("a".repeat((1 << 20) + 1));
        (sent.status, sent.replayed, sent.omitted_bytes) = (status, true, Some(u64::MAX));
        (sent.approval_id, sent.job_id, sent.changes) = (Some("a".into()), Some("b".into()), Some(Vec::new()));
        let events = vec![json!({"ended": sent})];
        let server = MockServer::start(&fixture, "host", "", build_spawned_response(), events).await;
        let result = server.registry.run("true").await;
        assert_eq!((result.status, result.success, result.replayed), (Status::Unknown, false, false));
        assert_eq!((result.approval_id, result.job_id, result.changes), (None, None, None));
        assert!(result.output.len() <= 1 << 20 && result.omitted_bytes == Some(u64::MAX));
    }
}

#[tokio::test]
async fn connection_events_are_capped_for_each_outcome() {
    let fixture = Fixture::new();
    let mut events = vec![json!({"connection": {"target": "refused.test:80", "refused": "no"}}); 2500];
    events.extend([json!({"connection": {"target": "é".repeat(5000), "refused": null}}), build_success_event()]);
    let server = MockServer::start(&fixture, "host", "", build_spawned_response(), events).await;
    assert!(server.registry.run("true").await.success);
    server.registry.close().await;
    let log = std::fs::read_to_string(fixture.dirs.state.join("audit.jsonl")).unwrap();
    assert_eq!(log.matches("refused.test").count(), 2001);
    assert_eq!(log.matches('é').count(), 512);
    assert!(log.contains("499 more connections"));
}

#[tokio::test]
async fn output_is_streamed_only_for_an_observer_of_the_caller() {
    let fixture = Fixture::new();
    let server = MockServer::start(&fixture, "host", "", build_spawned_response(), vec![build_success_event()]).await;
    for (options, expected) in [(CallOptions::new(), false), (CallOptions::new().observer(|_| {}), true)] {
        assert!(Registry::call_with(&server.registry, ToolCall::shell("true"), options).await.success);
        assert_eq!(server.requests.lock().unwrap().pop().unwrap()["spawn_process"]["streams_output"], expected);
    }
}

#[cfg(feature = "approvals")]
#[tokio::test]
async fn approvals_and_keys_are_bound_to_the_executor_name() {
    use prx_shell::Wait;
    use prx_shell::approvals::{Decider, render};

    let fixture = Fixture::new();
    let connect = async |name| {
        let settings = "security.tool_policy.tools.shell = 'supervised'";
        MockServer::start(&fixture, name, settings, build_spawned_response(), vec![build_success_event()])
            .await
            .registry
    };
    let (first, second) = (connect("first-host").await, connect("second-host").await);
    for key in [None, Some("key".to_owned())] {
        let mut options = CallOptions::new().wait(Wait::No);
        options.key.clone_from(&key);
        let call = async |registry: &Registry| registry.call_with(ToolCall::shell("true"), options.clone()).await;
        let id = call(&first).await.approval_id.unwrap();
        assert!(render::full(&first.approvals().show(&id).await.unwrap()).contains("executor   first-host"));
        first.approvals().approve(&id, Decider::new("test")).await.unwrap();

        let expected = if key.is_some() { Status::SandboxError } else { Status::Pending };
        assert_eq!(call(&second).await.status, expected);
        assert_error(&second.resume(&id, CallOptions::new()).await, "another executor");
        assert!(call(&connect("first-host").await).await.success);
        assert_eq!(call(&second).await.status, expected);
    }
}
