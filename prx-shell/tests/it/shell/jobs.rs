//! Background jobs and their sessions.

use super::fixture::{Fixture, Sleeper, assert_error, call_shell, wait_until};
use super::grants::review_call;
use prx_shell::{CallContext, CallOptions, Event, Registry, Status, ToolCall, ToolResult};
use serde_json::json;
use std::sync::mpsc;

const SERVER: &str = r#"python3 -uc '
import socket
server = socket.create_server(("127.0.0.1", 47123))
open("listening", "w")
while True: server.accept()[0].send(b"served")'"#;
const CLIENT: &str = r#"python3 -c 'import socket; print(socket.create_connection(("127.0.0.1", 47123)).recv(6))'"#;

async fn start_job(registry: &Registry, command: &str) -> String {
    let result = call_shell(registry, json!({ "command": command, "background": true })).await;
    assert_eq!(result.status, Status::Running, "{result:#?}");
    result.job_id.unwrap()
}

async fn call_shell_job(registry: &Registry, id: &str, action: &str) -> ToolResult {
    registry.call(ToolCall::new("shell_job", json!({ "job_id": id, "action": action }))).await
}

#[tokio::test]
async fn a_job_gives_its_new_output_and_then_its_end() {
    let fixture = Fixture::new();
    let registry = fixture.build_registry("security.resources.max_cpu_time_seconds = 1");
    let id = start_job(&registry, "echo one; until [ -e go ]; do sleep 0.05; done; echo two; exit 3").await;
    let wait = ToolCall::new("shell_job", json!({ "job_id": id, "action": "wait", "timeout_seconds": 1.5 }));
    let mut result = registry.call(wait.clone()).await;
    while result.output.is_empty() {
        result = registry.call(wait.clone()).await;
    }
    assert_eq!((result.status, &*result.output), (Status::Running, "one\n"));
    assert_eq!(call_shell_job(&registry, &id, "read").await.output, "");

    fixture.write_file("go", "");
    let result = call_shell_job(&registry, &id, "wait").await;
    assert_eq!((result.status, result.exit_code, &*result.output), (Status::Exited, Some(3), "two\n"));
    let again = call_shell_job(&registry, &id, "kill").await;
    assert_eq!((again.exit_code, &*again.output, again.job_id), (Some(3), "", Some(id)));
}

#[tokio::test]
async fn a_job_keeps_its_limits_and_its_end_is_reported() {
    let fixture = Fixture::new();
    let registry = fixture.build_registry("[security.resources]\nmax_job_seconds = 2\nmax_output_bytes = 500");
    let (sender, ends) = mpsc::channel();
    let options = CallOptions::new().observer(move |event| {
        if let Event::JobEnded(result) = event {
            sender.send(result.clone()).unwrap();
        }
    });
    let call = ToolCall::new("shell", json!({ "command": "echo FIRST; yes", "background": true }));
    let id = registry.call_with(call, options).await.job_id.unwrap();
    let result = call_shell_job(&registry, &id, "wait").await;
    assert_error(&result, "max_job_seconds");
    assert!(result.output.starts_with("FIRST") && result.output.len() <= 500 && result.omitted_bytes > Some(0));
    assert_eq!(ends.try_iter().collect::<Vec<_>>(), [result]);

    let id = start_job(&fixture.build_registry(""), "true").await;
    assert_error(&call_shell_job(&registry, &id, "read").await, "no job");
}

#[tokio::test]
async fn the_number_of_running_jobs_is_capped_in_each_session() {
    let fixture = Fixture::new();
    let (registry, sleeper) = (fixture.build_registry("security.resources.max_jobs = 1"), Sleeper::new());
    let arguments = json!({ "command": sleeper.0, "background": true });
    let (one, other) = tokio::join!(call_shell(&registry, arguments.clone()), call_shell(&registry, arguments));
    assert_error(&other, "max_jobs");
    start_job(&registry.new_session(), "true").await;
    wait_until(|| sleeper.is_alive()).await;
    assert_eq!(call_shell_job(&registry, &one.job_id.unwrap(), "kill").await.status, Status::Cancelled);
    assert!(!sleeper.is_alive());

    let mut ids = Vec::new();
    for _ in 0..20 {
        ids.push(start_job(&registry, "true").await);
        assert!(call_shell_job(&registry, &ids[ids.len() - 1], "wait").await.success);
    }
    assert_error(&call_shell_job(&registry, &ids[0], "read").await, "no job");
    assert!(call_shell_job(&registry, &ids[10], "read").await.success);
}

#[tokio::test]
async fn only_its_own_session_reaches_a_job() {
    let fixture = Fixture::new();
    let registry = fixture.build_registry("");
    let id = start_job(&registry, SERVER).await;
    wait_until(|| fixture.has_file("listening")).await;
    let other = registry.new_session();
    assert!(other.run(CLIENT).await.output.contains("ConnectionRefusedError"));
    for action in ["read", "wait", "kill"] {
        assert_error(&call_shell_job(&other, &id, action).await, "no job");
    }
    assert_eq!(registry.run(CLIENT).await.output, "b'served'\n");
    let second = start_job(&registry, CLIENT).await;
    assert_eq!(call_shell_job(&registry, &second, "wait").await.output, "b'served'\n");
}

#[tokio::test]
async fn host_grants_stay_off_the_network_of_jobs() {
    let fixture = Fixture::new();
    let registry = fixture.build_registry("");
    let call = async |arguments| {
        let mut context = CallContext::new(fixture.workspace.clone());
        context.approved = Some(review_call(&registry, &arguments).await);
        registry.tools()[0].execute(&arguments, &context).await
    };
    let grants = json!({ "hosts": ["127.0.0.2:47124"] });
    let granted = call(json!({ "command": SERVER, "background": true, "grants": grants })).await;
    assert!(granted.notes.concat().contains("later calls cannot connect"), "{granted:#?}");
    wait_until(|| fixture.has_file("listening")).await;
    assert!(call(json!({ "command": CLIENT })).await.output.contains("ConnectionRefusedError"));

    std::fs::remove_file(fixture.workspace.join("listening")).unwrap();
    call(json!({ "command": SERVER, "background": true })).await;
    wait_until(|| fixture.has_file("listening")).await;
    assert!(call(json!({ "command": CLIENT })).await.success);
    let apart = call(json!({ "command": CLIENT, "grants": grants })).await;
    assert!(apart.output.contains("ConnectionRefusedError") && apart.notes.concat().contains("cannot reach"));
}

#[tokio::test]
async fn jobs_end_with_their_session() {
    let fixture = Fixture::new();
    let registry = fixture.build_registry("");
    let (closed, dropped) = (registry.new_session(), registry.new_session());
    let sleepers = [&registry, &closed, &dropped].map(|session| (session, Sleeper::new()));
    for (session, sleeper) in &sleepers {
        start_job(session, &format!("trap '' TERM; setsid {} & wait", sleeper.0)).await;
        wait_until(|| sleeper.is_alive()).await;
    }
    let [kept, of_closed, of_dropped] = sleepers.map(|(_, sleeper)| sleeper);
    drop(dropped);
    closed.close().await;
    assert!(!of_closed.is_alive());
    wait_until(|| !of_dropped.is_alive()).await;
    assert!(kept.is_alive());
}

#[test]
fn jobs_end_with_their_handle_even_when_their_runtime_stands_still() {
    let fixture = Fixture::new();
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let (registry, sleeper, still) = (fixture.build_registry(""), Sleeper::new(), runtime());
    still.block_on(async {
        start_job(&registry, &sleeper.0).await;
        wait_until(|| sleeper.is_alive()).await;
    });
    drop(registry);
    runtime().block_on(wait_until(|| !sleeper.is_alive()));
}
