//! The call path on stores other than those of the state directory.

use prx_core::workspace::WorkspaceResolver;
use prx_core::{CallContext, Config, Decision, Dirs, Status, Tool, ToolCall, ToolError, ToolResult, async_trait};
use prx_gate::audit::{AppendCallback, AuditError, AuditSink, Record};
use prx_gate::policy::ApprovalTools;
use prx_gate::{Registry, Services};
use serde_json::{Value, json};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

#[derive(Default)]
struct CountingTool {
    run_count: AtomicUsize,
}

#[async_trait]
impl Tool for CountingTool {
    fn name(&self) -> &str {
        "count"
    }

    fn description(&self) -> String {
        "Counts its runs.".into()
    }

    fn parameters_schema(&self) -> Value {
        json!({"type": "object"})
    }

    fn default_decision(&self) -> Decision {
        Decision::Allow
    }

    async fn execute(&self, _: &Value, _: &CallContext) -> ToolResult {
        self.run_count.fetch_add(1, Ordering::Relaxed);
        ToolResult::ok("")
    }
}

struct RefusingResolver;

#[async_trait]
impl WorkspaceResolver for RefusingResolver {
    async fn resolve_workspace(&self, _: &Path, _: Option<&Path>) -> Result<PathBuf, ToolError> {
        Err(ToolError::Invalid("there is one workspace".into()))
    }
}

#[derive(Default)]
struct MemorySink {
    records: Mutex<Vec<Value>>,
    is_failing: bool,
}

impl AuditSink for MemorySink {
    fn submit(&self, record: &Record<'_>, on_done: AppendCallback) {
        if self.is_failing {
            return on_done(Err(self.build_timeout_error()));
        }
        self.records.lock().unwrap().push(format!("{{{}}}", record.to_json_fields()).parse().unwrap());
        on_done(Ok(()));
    }

    fn add_barrier(&self, _: Box<dyn FnOnce() + Send>) -> Option<Duration> {
        None
    }

    fn build_timeout_error(&self) -> AuditError {
        AuditError::Locked { path: "memory".into() }
    }
}

fn build_services(root: &Path, tool: Arc<CountingTool>, sink: Arc<MemorySink>) -> Services {
    let [home, state, cache, default_config] = ["home", "state", "cache", "config.toml"].map(|name| root.join(name));
    let (config, dirs) = (Arc::new(Config::default()), Arc::new(Dirs { home, state, cache, default_config }));
    let resolver = Arc::new(RefusingResolver);
    let services = Services::new(config, dirs, root.into(), resolver, vec![tool], &[], &ApprovalTools::default());
    services.unwrap().with_audit_sink(sink)
}

fn build_call() -> ToolCall {
    ToolCall::new("count", json!({}))
}

#[tokio::test]
async fn an_ungated_call_writes_only_to_its_sink() {
    let (root, sink) = (tempfile::tempdir().unwrap(), Arc::new(MemorySink::default()));
    let registry = Registry::new(build_services(root.path(), Arc::default(), sink.clone())).unwrap();
    assert!(registry.call(build_call()).await.success);
    let events: Vec<_> = sink.records.lock().unwrap().iter().map(|record| record["event"].clone()).collect();
    assert_eq!(events, ["start", "end"]);
    assert_eq!(std::fs::read_dir(root.path()).unwrap().count(), 0);
}

#[tokio::test]
async fn a_call_does_not_run_if_its_sink_fails() {
    let (root, tool) = (tempfile::tempdir().unwrap(), Arc::new(CountingTool::default()));
    let sink = Arc::new(MemorySink { is_failing: true, ..MemorySink::default() });
    let registry = Registry::new(build_services(root.path(), tool.clone(), sink)).unwrap();
    assert_eq!(registry.call(build_call()).await.status, Status::SandboxError);
    assert_eq!(tool.run_count.load(Ordering::Relaxed), 0);
}

#[cfg(feature = "approvals")]
#[tokio::test]
async fn registries_that_share_only_a_store_run_a_key_once() {
    use prx_gate::CallOptions;
    use prx_gate::ledger::SqliteStore;

    let (root, store_directory) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let tool = Arc::new(CountingTool::default());
    for is_replay_expected in [false, true] {
        let store = Arc::new(SqliteStore::new(store_directory.path()));
        let services = build_services(root.path(), tool.clone(), Arc::default()).with_ledger_store(store);
        let result = Registry::new(services).unwrap().call_with(build_call(), CallOptions::new().key("k")).await;
        assert_eq!((result.success, result.replayed), (true, is_replay_expected));
    }
    assert_eq!(tool.run_count.load(Ordering::Relaxed), 1);
    assert!(!root.path().join("state/ledger.db").exists());
}
