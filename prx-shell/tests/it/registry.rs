//! Tools of one's own, sessions, and many calls at once.

use crate::support::{Probe, TestEnvironment, scaled, wait_for_condition};
use prx_gate::audit::{AuditLog, Verification};
use prx_shell::{CallContext, Inspection, ParsedCall, Tool, ToolCall, ToolError, ToolResult, async_trait};
use prx_shell::{CallOptions, Registry, SetupError, Status};
use serde_json::{Value, json};
use std::collections::BTreeSet;
use std::fs;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use tokio::task::JoinSet;

#[tokio::test]
async fn a_tool_of_ones_own_gets_policy_and_the_audit_log() {
    let (fixture, probe) = (TestEnvironment::new(), Probe::default());
    let allowed = fixture.builder("").tool(probe.clone()).build().unwrap();
    assert!(allowed.call(Probe::call("ok")).await.success);
    let denied = fixture.builder("security.tool_policy.tools.probe = 'deny'").tool(probe.clone()).build().unwrap();
    assert_eq!(denied.call(Probe::call("ok")).await.status, Status::Denied);
    assert_eq!(probe.runs(), 1);
    assert_eq!(fixture.audit_events(), ["start", "end exited", "denial"]);
    assert!(matches!(fixture.builder("").tool(probe.clone()).tool(probe).build(), Err(SetupError::ToolName { .. })));
}

#[tokio::test]
async fn a_call_with_an_unknown_tool_or_workspace_is_logged() {
    let (fixture, probe) = (TestEnvironment::new(), Probe::default());
    let tools = fixture.builder("").tool(probe.clone()).build().unwrap();
    let unknown_tool = tools.call(ToolCall::new("mail", json!({}))).await;
    assert!(unknown_tool.error.unwrap().contains("[security.tools.mail]"));
    let options = CallOptions::new().workspace(fixture.workspace.join("missing"));
    assert_eq!(tools.call_with(Probe::call("ok"), options).await.status, Status::SandboxError);
    assert_eq!(fixture.audit_events(), ["start", "end sandbox_error", "start", "end sandbox_error"]);
}

/// A tool whose argument is a number, and which counts how often it is parsed.
#[derive(Default)]
struct ParsingTool {
    parse_count: AtomicUsize,
}

struct ParsedNumber(u64);

#[async_trait]
impl Tool for ParsingTool {
    fn name(&self) -> &str {
        "number"
    }

    fn description(&self) -> String {
        "Prints a number.".into()
    }

    fn parameters_schema(&self) -> Value {
        json!({"type": "object"})
    }

    fn default_decision(&self) -> prx_shell::Decision {
        prx_shell::Decision::Allow
    }

    async fn execute(&self, _: &Value, _: &CallContext) -> ToolResult {
        ToolResult::failed(Status::SandboxError, "the registry bypassed the parsed call")
    }

    fn parse_call<'a>(&'a self, arguments: &'a Value) -> Result<Box<dyn ParsedCall + 'a>, ToolError> {
        self.parse_count.fetch_add(1, Ordering::Relaxed);
        let number = arguments["value"].as_u64().ok_or_else(|| ToolError::Invalid("`value` is no number".into()))?;
        Ok(Box::new(ParsedNumber(number)))
    }
}

#[async_trait]
impl ParsedCall for ParsedNumber {
    async fn inspect(&self, _: &CallContext) -> Result<Inspection, ToolError> {
        Ok(Inspection::default())
    }

    async fn review(&self, _: &CallContext) -> Result<Value, ToolError> {
        Ok(Value::Null)
    }

    async fn can_stage(&self, _: &CallContext) -> Result<(), String> {
        Err("it writes no files".into())
    }

    async fn execute(&self, _: &CallContext) -> ToolResult {
        ToolResult::ok(self.0.to_string())
    }
}

#[tokio::test]
async fn a_denial_takes_precedence_over_a_parse_error() {
    let (fixture, malformed) = (TestEnvironment::new(), ToolCall::new("number", json!({"value": "seven"})));
    let allowing = fixture.builder("").tool(ParsingTool::default()).build().unwrap();
    assert_eq!(allowing.call(malformed.clone()).await.error.unwrap(), "`value` is no number");
    let denying = fixture.builder("security.tool_policy.tools.number = 'deny'").tool(ParsingTool::default());
    assert_eq!(denying.build().unwrap().call(malformed).await.status, Status::Denied);
}

#[tokio::test]
async fn a_call_parses_its_arguments_once() {
    let (fixture, tool) = (TestEnvironment::new(), Arc::new(ParsingTool::default()));
    let tools = fixture.builder("").shared_tool(tool.clone()).build().unwrap();
    let options = CallOptions::new();
    // The longest route: it tries to stage, falls back to a review, and is reviewed again after the approval.
    #[cfg(feature = "approvals")]
    let options = {
        use prx_shell::approvals::{Answer, Approver};
        options.staged(true).approver(Approver::new("test", |_| async { Answer::Approve }))
    };
    assert_eq!(tools.call_with(ToolCall::new("number", json!({"value": 7})), options).await.output, "7");
    assert_eq!(tool.parse_count.load(Ordering::Relaxed), 1);
}

#[tokio::test]
async fn a_dropped_call_has_its_end_logged() {
    let (fixture, probe) = (TestEnvironment::new(), Probe::default());
    let tools = fixture.builder("").tool(probe.clone()).build().unwrap();
    tokio::select! {
        result = tools.call(Probe::call("hang")) => panic!("{result:?}"),
        () = wait_for_condition("the start", || probe.runs() == 1) => {}
    }
    assert_eq!(fixture.audit_events(), ["start", "end cancelled"]);
}

#[test]
fn each_session_ends_once_by_name_or_with_its_last_handle() {
    let (fixture, probe) = (TestEnvironment::new(), Probe::default());
    let tools = fixture.builder("").tool(probe.clone()).build().unwrap();
    let (clone, other) = (tools.clone(), tools.new_session());
    let session = |call: usize| probe.calls.lock().unwrap()[call].session.clone();
    let ended = || probe.ended_sessions.lock().unwrap().clone();
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        tools.call(Probe::call("ok")).await;
        tools.call_with(Probe::call("ok"), CallOptions::new().session("named")).await;
        other.call_with(Probe::call("ok"), CallOptions::new().session("named")).await;
        tools.end_session("named").await;
        drop((other, tools));
    });
    assert_eq!(ended(), [session(1), session(2)]);
    drop(clone);
    assert_eq!(ended(), [session(1), session(2), session(0)]);
    assert_eq!(BTreeSet::from_iter(ended()).len(), 3);
}

#[cfg(not(feature = "approvals"))]
#[tokio::test]
async fn what_needs_the_ledger_is_refused_without_it() {
    let (fixture, probe) = (TestEnvironment::new(), Probe::default());
    let refused = fixture.builder("security.tool_policy.tools.shell = 'supervised'").build().unwrap_err();
    assert!(refused.to_string().contains("`approvals` feature"), "{refused}");
    let tools = fixture.builder("").tool(probe.clone()).build().unwrap();
    let result = tools.call_with(Probe::call("ok"), CallOptions::new().key("k")).await;
    assert_eq!((result.status, probe.runs()), (Status::SandboxError, 0));
}

/// Descriptors, children, mounts and cgroups of this process.
fn count_resources() -> [usize; 4] {
    let lines = |path: &str| fs::read_to_string(path).unwrap().lines().count();
    let children = |task: fs::DirEntry| fs::read_to_string(task.path().join("children")).unwrap_or_default();
    let tasks = fs::read_dir("/proc/self/task").unwrap().flatten();
    let children = tasks.map(|task| children(task).split_whitespace().count()).sum();
    let own_cgroups = format!("*prx*{}*", std::process::id());
    let cgroups = Command::new("find").args(["/sys/fs/cgroup", "-type", "d", "-name", &own_cgroups]).output().unwrap();
    let cgroups = String::from_utf8_lossy(&cgroups.stdout).lines().count();
    [fs::read_dir("/proc/self/fd").unwrap().count(), children, lines("/proc/self/mountinfo"), cgroups]
}

async fn run_concurrently(tools: Registry, callers: usize, calls: usize) {
    let mut tasks = JoinSet::new();
    for caller in 0..callers {
        let tools = tools.clone();
        tasks.spawn(async move {
            for call in (caller..calls).step_by(callers) {
                let result = tools.run(format!("echo out {call}; echo err {call} >&2; exit {}", call % 3)).await;
                assert_eq!(result.output, format!("out {call}\nerr {call}\n"), "{result:?}");
                assert_eq!(result.exit_code, Some((call % 3).try_into().unwrap()), "{result:?}");
            }
        });
    }
    tasks.join_all().await;
    tools.close().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn concurrent_calls_mix_up_nothing_and_leak_nothing() {
    // Other tests hold descriptors and children too, so this one counts in a process of its own.
    if std::env::var_os("PRX_TEST_ALONE").is_none() {
        let name = "registry::concurrent_calls_mix_up_nothing_and_leak_nothing";
        let mut alone = Command::new(std::env::current_exe().unwrap());
        let alone = alone.args(["--exact", name]).env("PRX_TEST_ALONE", "1").output().unwrap();
        let report = String::from_utf8_lossy(&alone.stdout);
        return assert!(report.contains("1 passed"), "{report}");
    }
    let (fixture, calls) = (TestEnvironment::new(), scaled(320, 10_000));
    // What a process sets up once is no leak.
    let at_start = count_resources();
    run_concurrently(fixture.builder("").build().unwrap(), 4, 8).await;
    wait_for_condition("the first sandboxes to be gone", || count_resources()[1..] == at_start[1..]).await;
    let before = count_resources();

    run_concurrently(fixture.builder("").build().unwrap(), 64, calls).await;
    wait_for_condition("all to be released", || {
        count_resources().iter().zip(before).all(|(&now, before)| now <= before)
    })
    .await;
    let verified = AuditLog::new(&fixture.dirs.state).verify().unwrap();
    assert!(
        matches!(verified, Verification::Intact { entries, .. } if entries == 2 * (calls as u64 + 8)),
        "{verified:?}"
    );
}
