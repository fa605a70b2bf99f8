//! Probes a backend, or staging, by running a real command.

use crate::backends::BackendChoice;
use crate::call::{CallScope, spawn_command};
use crate::factory::{PreparedSandbox, SandboxFactory};
use prx_core::config::BackendName;
use prx_core::executor::ProcessRequest;
use prx_core::plan::Environment;
use prx_core::text::truncate_for_display;
use prx_core::tool::Staging;
use prx_core::{Config, Dirs, Enforced, Guarantee, ToolError};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

const EXPECTED_OUTPUT: &str = "prx-trial";

/// What a backend gave when it ran a command.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct ProbeReport {
    /// The backend that ran it.
    pub backend: String,
    /// The guarantees that held.
    pub enforced: Enforced,
    /// Each guarantee that did not, with the cause and the fix where they are known.
    pub gaps: Vec<(Guarantee, Option<String>)>,
    /// How long the whole call took.
    pub time: Duration,
}

/// Runs a trivial command on `backend` as a call in `workspace` would, without policy or audit. `workspace` is absolute
/// and has no symlink in it. The error says why the backend cannot be used.
///
/// With [`BackendName::Auto`] it clears the cached results of earlier probes, and reports the backend selected now.
pub async fn probe_backend(
    backend: BackendName,
    config: Arc<Config>,
    dirs: Arc<Dirs>,
    workspace: &Path,
) -> Result<ProbeReport, ToolError> {
    let choice = BackendChoice::from_name(backend, &config)?;
    let factory = Arc::new(SandboxFactory::new(config, dirs, choice, Environment::of_process(), false));
    if matches!(factory.choice, BackendChoice::Auto(_)) {
        factory.backend_faults.clear();
    }
    run_probe(factory, workspace, None).await
}

/// Whether a backend can give a copy-on-write view of `workspace`. A recent success is not probed again.
#[cfg(feature = "staging")]
pub(crate) async fn probe_staging(factory: &Arc<SandboxFactory>, workspace: &Path) -> Result<(), ToolError> {
    let key = workspace.to_string_lossy();
    if factory.stageable_workspaces.contains(&key) {
        return Ok(());
    }
    let stage = prx_workspace::staged::Stage::create(&factory.dirs.state, workspace)
        .map_err(crate::error::build_unavailable_error)?;
    run_probe(Arc::clone(factory), workspace, Some(stage.staging().clone())).await?;
    factory.stageable_workspaces.set_key(&key, true);
    Ok(())
}

#[cfg(not(feature = "staging"))]
pub(crate) async fn probe_staging(_factory: &Arc<SandboxFactory>, _workspace: &Path) -> Result<(), ToolError> {
    Err(crate::error::build_feature_error("a staged call", "approvals"))
}

async fn run_probe(
    factory: Arc<SandboxFactory>,
    workspace: &Path,
    staging: Option<Staging>,
) -> Result<ProbeReport, ToolError> {
    let mut request = ProcessRequest::new(workspace, format!("echo {EXPECTED_OUTPUT}"));
    request.staging = staging;
    let start_time = Instant::now();
    let spawned = spawn_command(CallScope { factory, pool: None, session: Arc::default() }, request).await?;
    let gaps = explain_gaps(&spawned.command.process.prepared);
    let result = spawned.command.run_to_end().await;
    if !result.success || !result.output.contains(EXPECTED_OUTPUT) {
        let cause = result.error.unwrap_or_else(|| "its output was lost".into());
        let output = truncate_for_display(result.output.trim());
        return Err(ToolError::Unavailable(format!("a probe command failed: {cause}; it printed `{output}`")));
    }
    Ok(ProbeReport { backend: spawned.info.backend, enforced: result.enforced, gaps, time: start_time.elapsed() })
}

fn explain_gaps(PreparedSandbox { sandbox, plan, .. }: &PreparedSandbox) -> Vec<(Guarantee, Option<String>)> {
    let explain_gap =
        |gap| if plan.attainable.has(gap) { sandbox.explain_gap(gap) } else { Some("the settings give it up".into()) };
    sandbox.enforced().missing(&Guarantee::ALL).into_iter().map(|gap| (gap, explain_gap(gap))).collect()
}
