//! The sandboxes that a session keeps between calls, observed through a wrapper around the Landlock backend.

use super::fixture::{Fixture, assert_error, call_shell, wait_until};
use super::grants::run_approved;
use crate::support::scaled;
use nix::sys::resource::{Resource, getrlimit};
use prx_shell::backend::{Backend, BackendError, EndDetails, Launch, Report, Sandbox, SharedNetwork, Stop};
use prx_shell::plan::Plan;
use prx_shell::{Enforced, Registry, ToolCall, async_trait};
use serde_json::json;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

/// What the wrapper has observed, and the faults that it injects.
#[derive(Default)]
struct Monitor {
    built_count: AtomicUsize,
    live_count: AtomicUsize,
    /// For each command, the index of its sandbox and whether the launch was reusable.
    launches: Mutex<Vec<(usize, bool)>>,
    is_single_use: AtomicBool,
    fails_next_reset: AtomicBool,
    fails_next_start: AtomicBool,
}

impl Monitor {
    fn get_last_launch(&self) -> (usize, bool) {
        *self.launches.lock().unwrap().last().unwrap()
    }

    /// Waits until `expected` sandboxes have been built, and asserts that no other follows.
    async fn assert_built_count(&self, expected: usize) {
        wait_until(|| self.built_count.load(SeqCst) >= expected).await;
        tokio::time::sleep(Duration::from_millis(100)).await;
        assert_eq!(self.built_count.load(SeqCst), expected);
    }
}

struct MonitoredBackend<B>(B, Arc<Monitor>);

struct MonitoredSandbox {
    inner: Box<dyn Sandbox>,
    index: usize,
    monitor: Arc<Monitor>,
}

impl<B> MonitoredBackend<B> {
    fn wrap_sandbox(&self, inner: Box<dyn Sandbox>) -> Box<dyn Sandbox> {
        self.1.live_count.fetch_add(1, SeqCst);
        Box::new(MonitoredSandbox { inner, index: self.1.built_count.fetch_add(1, SeqCst), monitor: self.1.clone() })
    }
}

#[async_trait]
impl<B: Backend> Backend for MonitoredBackend<B> {
    fn name(&self) -> &str {
        "monitored"
    }

    async fn prepare(&self, plan: &Plan) -> Result<Box<dyn Sandbox>, BackendError> {
        Ok(self.wrap_sandbox(self.0.prepare(plan).await?))
    }

    async fn prepare_beside(&self, plan: &Plan, network: &SharedNetwork) -> Result<Box<dyn Sandbox>, BackendError> {
        Ok(self.wrap_sandbox(self.0.prepare_beside(plan, network).await?))
    }

    fn prepares_ahead(&self) -> bool {
        true
    }
}

#[async_trait]
impl Sandbox for MonitoredSandbox {
    fn enforced(&self) -> Enforced {
        self.inner.enforced()
    }

    fn share_network(&self) -> Option<SharedNetwork> {
        self.inner.share_network()
    }

    fn is_fresh(&self) -> bool {
        self.inner.is_fresh()
    }

    async fn start(&mut self, launch: Launch) -> Result<(), BackendError> {
        if self.monitor.fails_next_start.swap(false, SeqCst) {
            return Err(BackendError::NotStarted("injected failure".into()));
        }
        self.monitor.launches.lock().unwrap().push((self.index, launch.is_reusable));
        self.inner.start(launch).await
    }

    async fn next(&mut self) -> Result<Report, BackendError> {
        self.inner.next().await
    }

    fn get_end_details(&self) -> Option<EndDetails> {
        self.inner.get_end_details()
    }

    fn stop(&mut self, how: Stop) {
        self.inner.stop(how);
    }

    fn begin_reset(&mut self) -> bool {
        !self.monitor.is_single_use.load(SeqCst) && self.inner.begin_reset()
    }

    async fn finish_reset(&mut self) -> bool {
        self.inner.finish_reset().await && !self.monitor.fails_next_reset.swap(false, SeqCst)
    }
}

impl Drop for MonitoredSandbox {
    fn drop(&mut self) {
        self.monitor.live_count.fetch_sub(1, SeqCst);
    }
}

fn build_monitored_registry(fixture: &Fixture, settings: &str) -> (Registry, Arc<Monitor>) {
    let monitor = Arc::<Monitor>::default();
    let backend = MonitoredBackend(prx_landlock::Landlock::new(), Arc::clone(&monitor));
    (fixture.builder(settings).backend(backend).build().unwrap(), monitor)
}

/// A registry whose session is idle with one usable sandbox.
async fn build_warm_registry(fixture: &Fixture, settings: &str) -> (Registry, Arc<Monitor>) {
    let (registry, monitor) = build_monitored_registry(fixture, settings);
    assert_eq!(registry.run("true").await.backend.as_deref(), Some("monitored"));
    tokio::time::sleep(Duration::from_millis(100)).await;
    wait_until(|| monitor.live_count.load(SeqCst) == 1).await;
    (registry, monitor)
}

#[tokio::test]
async fn a_single_use_sandbox_is_prewarmed_and_sees_the_current_workspace() {
    let fixture = Fixture::new();
    let (registry, monitor) = build_monitored_registry(&fixture, "");
    monitor.is_single_use.store(true, SeqCst);
    assert!(registry.run("true").await.success);
    monitor.assert_built_count(2).await;

    fixture.write_file("new", "fresh");
    assert_eq!(registry.run("cat new").await.output, "fresh");

    assert_eq!(monitor.get_last_launch().0, 1);
    monitor.assert_built_count(3).await;
}

#[tokio::test]
async fn a_pooled_sandbox_is_dropped_when_its_plan_changes() {
    type Change = fn(&Fixture);
    let cases: [(Change, &str); 4] = [
        (|fixture| fixture.write_file(".mcp.json", "{}"), "! echo x > .mcp.json"),
        (|fixture| fixture.write_file(".env", "canary"), "! grep canary .env"),
        (
            |fixture| {
                fixture.write_file("draft", "new");
                std::fs::rename(fixture.workspace.join("draft"), fixture.workspace.join(".envrc")).unwrap();
            },
            "grep new .envrc && ! echo x > .envrc",
        ),
        (
            |fixture| std::fs::write(fixture.dirs.home.join(".gitconfig"), "[user]\nname = New").unwrap(),
            "grep New ~/.gitconfig",
        ),
    ];
    for (apply_change, command) in cases {
        let fixture = Fixture::new();
        fixture.write_file(".envrc", "old");
        let (registry, monitor) = build_warm_registry(&fixture, "security.sandbox.hidden_paths = ['.env']").await;
        let next_index = monitor.built_count.load(SeqCst);
        apply_change(&fixture);
        let result = registry.run(command).await;
        assert!(result.success && monitor.get_last_launch().0 == next_index, "{command}: {result:#?}");
    }
}

#[tokio::test]
async fn a_failed_start_in_a_pooled_sandbox_falls_back_to_a_new_one() {
    let fixture = Fixture::new();
    let (registry, monitor) = build_warm_registry(&fixture, "").await;
    let next_index = monitor.built_count.load(SeqCst);
    monitor.fails_next_start.store(true, SeqCst);
    assert_eq!(registry.run("echo ran >> log; cat log").await.output, "ran\n");
    assert_eq!(monitor.get_last_launch().0, next_index);
}

#[tokio::test]
async fn approved_calls_and_jobs_get_a_new_sandbox_that_is_not_reused() {
    let fixture = Fixture::new();
    let (registry, monitor) = build_warm_registry(&fixture, "").await;
    let command = format!("cat {}/file", fixture.outside.display());
    let granted = json!({ "command": command, "grants": { "read": [fixture.outside] } });
    let next_index = monitor.built_count.load(SeqCst);
    for arguments in [granted, json!({ "command": "true" })] {
        assert!(run_approved(&registry, arguments).await.success);
        assert!(matches!(monitor.get_last_launch(), (index, false) if index >= next_index));
    }
    assert_eq!(registry.run(command).await.exit_code, Some(1));

    let next_index = monitor.built_count.load(SeqCst);
    call_shell(&registry, json!({ "command": "true", "background": true })).await;
    assert!(matches!(monitor.get_last_launch(), (index, false) if index >= next_index));
}

#[tokio::test]
async fn a_sandbox_stays_in_its_session_and_ends_with_it() {
    let fixture = Fixture::new();
    let (registry, monitor) = build_warm_registry(&fixture, "").await;
    let (other_session, next_index) = (registry.new_session(), monitor.built_count.load(SeqCst));
    assert!(other_session.run("true").await.success);
    assert_eq!(monitor.get_last_launch().0, next_index);

    other_session.close().await;
    tokio::time::sleep(Duration::from_millis(100)).await;
    assert_eq!(monitor.live_count.load(SeqCst), 1);
    drop((registry, other_session));
    wait_until(|| monitor.live_count.load(SeqCst) == 0).await;
}

#[tokio::test]
async fn without_prepare_ahead_no_sandbox_is_kept() {
    let (fixture, monitor) = (Fixture::new(), Arc::<Monitor>::default());
    let backend = MonitoredBackend(prx_landlock::Landlock::new(), Arc::clone(&monitor));
    let registry = fixture.builder("").backend(backend).prepare_ahead(false).build().unwrap();
    assert!(registry.run("true").await.success);
    monitor.assert_built_count(1).await;
    assert_eq!((monitor.get_last_launch(), monitor.live_count.load(SeqCst)), ((0, false), 0));
}

#[test]
fn a_registry_outlives_the_runtime_of_its_pooled_sandbox() {
    let fixture = Fixture::new();
    let create_runtime = || tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let (registry, _) = create_runtime().block_on(build_warm_registry(&fixture, ""));
    assert!(create_runtime().block_on(registry.run("true")).success);
}

#[tokio::test]
async fn a_custom_backend_must_give_the_core_guarantees() {
    let fixture = Fixture::new();
    let registry = fixture.builder("").backend(prx_none::Unconfined::new()).build().unwrap();
    assert_error(&registry.run("touch ran").await, "none backend does not give the `files` guarantee");
    assert!(!fixture.has_file("ran"));
}

#[tokio::test]
async fn a_sandbox_beside_a_job_is_dropped_when_the_job_ends() {
    let fixture = Fixture::new();
    let (registry, monitor) = build_monitored_registry(&fixture, "");
    let job = call_shell(&registry, json!({ "command": "sleep 300", "background": true })).await;
    monitor.assert_built_count(2).await;
    assert!(registry.run("true").await.success);
    assert_eq!(monitor.get_last_launch(), (1, true));
    tokio::time::sleep(Duration::from_millis(100)).await;
    let next_index = monitor.built_count.load(SeqCst);

    registry.call(ToolCall::new("shell_job", json!({ "job_id": job.job_id, "action": "kill" }))).await;

    monitor.assert_built_count(next_index + 1).await;
    assert_eq!(monitor.live_count.load(SeqCst), 1);
    assert!(registry.run("true").await.success);
    assert_eq!(monitor.get_last_launch().0, next_index);
}

#[tokio::test]
async fn plain_calls_reuse_one_sandbox_and_never_see_an_earlier_home() {
    let fixture = Fixture::new();
    let (registry, monitor) = build_monitored_registry(&fixture, "");
    for pause_ms in [0, 0, 0, 50, 0] {
        let result = registry.run("echo line >> log").await;
        assert!(result.success, "{result:#?}");
        tokio::time::sleep(Duration::from_millis(pause_ms)).await;
    }
    assert_eq!(*monitor.launches.lock().unwrap(), [(0, true); 5]);
    monitor.assert_built_count(1).await;

    for _ in 0..2 {
        assert!(registry.run("test ! -e ~/.marker && touch ~/.marker").await.success);
    }
}

#[tokio::test]
async fn a_sandbox_that_fails_its_reset_is_replaced() {
    let fixture = Fixture::new();
    let (registry, monitor) = build_warm_registry(&fixture, "").await;
    monitor.fails_next_reset.store(true, SeqCst);
    assert!(registry.run("true").await.success);
    assert_eq!(monitor.get_last_launch().0, 1);

    // The next failure is met in the background, before another call.
    monitor.fails_next_reset.store(true, SeqCst);
    monitor.assert_built_count(3).await;
    assert_eq!(monitor.live_count.load(SeqCst), 1);
}

#[tokio::test]
async fn concurrent_calls_take_a_sandbox_each_and_the_session_is_trimmed_afterwards() {
    let fixture = Fixture::new();
    let (registry, monitor) = build_monitored_registry(&fixture, "");
    let run_at_barrier = |name| registry.run(format!("touch {name}; until ls a b c 2>&-; do sleep 0.02; done"));
    let results = tokio::join!(run_at_barrier("a"), run_at_barrier("b"), run_at_barrier("c"));
    assert!(results.0.success && results.1.success && results.2.success);
    assert_eq!(monitor.live_count.load(SeqCst), 3);

    wait_until(|| monitor.live_count.load(SeqCst) == 1).await;
    assert!(registry.run("true").await.success);
    monitor.assert_built_count(3).await;
}

#[tokio::test]
async fn calls_beside_a_job_reuse_one_sandbox() {
    let fixture = Fixture::new();
    let (registry, monitor) = build_monitored_registry(&fixture, "");
    call_shell(&registry, json!({ "command": "sleep 300", "background": true })).await;
    for _ in 0..3 {
        assert!(registry.run("true").await.success);
        assert_eq!(monitor.get_last_launch(), (1, true));
    }
}

#[tokio::test]
async fn many_sessions_stay_within_the_descriptor_limit() {
    let fixture = Fixture::new();
    let (registry, monitor) = build_monitored_registry(&fixture, "");
    let sessions: Vec<_> = (0..scaled(20, 500)).map(|_| registry.new_session()).collect();
    for session in sessions.iter().chain(&sessions) {
        let result = session.run("true").await;
        assert!(result.success, "{result:#?}");
    }
    let (descriptor_limit, _) = getrlimit(Resource::RLIMIT_NOFILE).unwrap();
    let expected = sessions.len().min(usize::try_from(descriptor_limit / 4).unwrap());
    wait_until(|| monitor.live_count.load(SeqCst) == expected).await;
}
