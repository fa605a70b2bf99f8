//! A scratch home, workspace and state directory, and a tool that records what it is asked.

use prx_shell::{
    ApprovalTools, CallContext, Config, Decision, Dirs, Registry, RegistryBuilder, Status, Tool, ToolCall, ToolResult,
    async_trait,
};
use serde_json::{Value, json};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use tempfile::TempDir;

/// The surroundings of one test.
pub struct TestEnvironment {
    pub dirs: Dirs,
    pub workspace: PathBuf,
    _scratch: TempDir,
}

impl TestEnvironment {
    pub fn new() -> Self {
        let scratch = tempfile::Builder::new().prefix("prx-test").tempdir_in("/var/tmp").unwrap();
        let root = scratch.path().canonicalize().unwrap();
        let dirs = Dirs {
            home: root.join("home"),
            state: root.join("state"),
            cache: root.join("cache"),
            default_config: root.join("config/config.toml"),
        };
        let workspace = dirs.home.join("project");
        std::fs::create_dir_all(&workspace).unwrap();
        Self { dirs, workspace, _scratch: scratch }
    }

    /// A builder for this fixture, with the TOML `config`.
    pub fn builder(&self, config: &str) -> RegistryBuilder {
        let builder = Registry::builder().config(Config::from_toml(config).unwrap()).dirs(self.dirs.clone());
        builder.workspace(&self.workspace).approval_tools(ApprovalTools::default())
    }

    /// The `event` and `status` of each line in the audit log.
    pub fn audit_events(&self) -> Vec<String> {
        let log = std::fs::read_to_string(self.dirs.state.join("audit.jsonl")).unwrap_or_default();
        let describe = |line: Value| {
            [&line["event"], &line["status"]].into_iter().filter_map(Value::as_str).collect::<Vec<_>>().join(" ")
        };
        log.lines().map(|line| describe(line.parse().unwrap())).collect()
    }
}

/// The tool `probe`. Its argument `then` is `hang`, a status to fail with, or anything else for success.
#[derive(Clone, Default)]
pub struct Probe {
    pub is_supervised: bool,
    pub calls: Arc<Mutex<Vec<CallContext>>>,
    pub ended_sessions: Arc<Mutex<Vec<String>>>,
    /// Makes the next call fail before it has an effect.
    pub is_out_of_order: Arc<Mutex<bool>>,
}

impl Probe {
    pub fn call(then: &str) -> ToolCall {
        ToolCall::new("probe", json!({ "then": then }))
    }

    pub fn runs(&self) -> usize {
        self.calls.lock().unwrap().len()
    }
}

#[async_trait]
impl Tool for Probe {
    fn name(&self) -> &str {
        "probe"
    }

    fn description(&self) -> String {
        "Records its calls.".into()
    }

    fn parameters_schema(&self) -> Value {
        json!({"type": "object"})
    }

    fn default_decision(&self) -> Decision {
        if self.is_supervised { Decision::Supervised } else { Decision::Allow }
    }

    async fn execute(&self, arguments: &Value, context: &CallContext) -> ToolResult {
        if std::mem::take(&mut *self.is_out_of_order.lock().unwrap()) {
            return ToolResult::failed(Status::SandboxError, "out of order");
        }
        self.calls.lock().unwrap().push(context.clone());
        match serde_json::from_value(arguments["then"].clone()) {
            Ok(status) => ToolResult::failed(status, "as it was told"),
            Err(_) if arguments["then"] == "hang" => std::future::pending().await,
            Err(_) => ToolResult::ok(arguments.to_string()),
        }
    }

    async fn end_session(&self, session: &str) {
        self.ended_sessions.lock().unwrap().push(session.to_owned());
    }
}

/// Waits until `holds` does. The bound is only for a hang.
pub async fn wait_for_condition(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !holds() {
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}

/// The size of a stress test: `full` when `PRX_TEST_SCALE=full`.
pub fn scaled(small: usize, full: usize) -> usize {
    if std::env::var("PRX_TEST_SCALE").is_ok_and(|scale| scale == "full") { full } else { small }
}
