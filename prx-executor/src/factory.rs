//! From a call's requirements to a sandbox that meets them: the workspace snapshot, the plan and backend selection.

use crate::backends::{BackendChoice, Candidate};
use crate::error::build_unavailable_error;
use crate::plan::{PlanCache, PlanRequest, Planner};
use crate::probe_cache::ProbeCache;
use prx_core::backend::{BackendError, Sandbox, SharedNetwork};
use prx_core::file_lock::LockWait;
use prx_core::plan::{Environment, Network, Plan};
use prx_core::result::Grants;
use prx_core::tool::{CancellationToken, Staging};
use prx_core::{Config, Dirs, Guarantee, ToolError};
use prx_workspace::protected::Survey;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

/// The faults that `auto` caches. They are part of the keys in the cache's file.
const UNAVAILABLE_FAULT: &str = "does not work";
const MISSING_GUARANTEE_FAULT: &str = "lacks a guarantee";

/// What `auto` accepts on one pass through the backends.
#[derive(Clone, Copy, PartialEq)]
enum SelectionPass {
    AllGuarantees,
    RequiredGuarantees,
    /// The required guarantees, from the backends that are cached as unavailable. The user may have just fixed one.
    RetryFailed,
}

/// Builds sandboxes for one configuration.
pub(crate) struct SandboxFactory {
    pub config: Arc<Config>,
    pub dirs: Arc<Dirs>,
    pub choice: BackendChoice,
    /// The backends that recently lacked a guarantee on this host, or were unavailable.
    pub backend_faults: ProbeCache,
    /// The workspaces in which a staged call recently worked.
    pub stageable_workspaces: ProbeCache,
    pub canonical_home: OnceLock<Option<PathBuf>>,
    environment: Arc<Environment>,
    plans: PlanCache,
}

/// What one call requires of its sandbox.
#[derive(Clone, Copy)]
pub(crate) struct SandboxRequirements<'a> {
    pub workspace: &'a Path,
    /// With each path resolved.
    pub grants: &'a Grants,
    pub staging: Option<&'a Staging>,
    /// The loopback network to join.
    pub network: Option<&'a SharedNetwork>,
}

impl<'a> SandboxRequirements<'a> {
    /// The requirements of a call with no grant, no staging and its own network.
    pub fn new(workspace: &'a Path) -> Self {
        static NO_GRANTS: Grants =
            Grants { read: Vec::new(), write: Vec::new(), hosts: Vec::new(), unsandboxed: false };
        Self { workspace, grants: &NO_GRANTS, staging: None, network: None }
    }

    fn is_default(&self) -> bool {
        self.grants.is_empty() && self.staging.is_none() && self.network.is_none()
    }
}

/// A sandbox that waits for a command.
pub(crate) struct PreparedSandbox {
    pub sandbox: Box<dyn Sandbox>,
    pub candidate: Arc<Candidate>,
    pub plan: Arc<Plan>,
    /// Whether it has run a command, and so must finish its reset before the next.
    pub was_used: bool,
}

/// Why a backend is not selected for a call.
pub(crate) struct BackendFailure {
    pub candidate: Arc<Candidate>,
    pub error: BackendError,
}

impl SandboxFactory {
    /// `caches_plans` pays only for more than one call, since it sets up inotify watches.
    pub fn new(
        config: Arc<Config>,
        dirs: Arc<Dirs>,
        choice: BackendChoice,
        environment: Environment,
        caches_plans: bool,
    ) -> Self {
        let create_plan_cache = if caches_plans { PlanCache::new } else { PlanCache::new_disabled };
        let plans = create_plan_cache(Arc::clone(&config), Arc::clone(&dirs), environment.clone());
        let environment = Arc::new(environment);
        let [backend_faults, stageable_workspaces] = ["backend-faults.v1.json", "stageable.v1.json"]
            .map(|name| ProbeCache::new(dirs.state.join(name), Arc::clone(&config), Arc::clone(&environment)));
        Self {
            config,
            dirs,
            choice,
            backend_faults,
            stageable_workspaces,
            canonical_home: OnceLock::new(),
            environment,
            plans,
        }
    }

    pub fn create_planner<'a>(&'a self, requirements: SandboxRequirements<'a>) -> Planner<'a> {
        let SandboxRequirements { workspace, grants, staging, .. } = requirements;
        Planner { config: &self.config, dirs: &self.dirs, environment: &self.environment, workspace, grants, staging }
    }

    /// The workspace's protected paths as they are now. Dropping the future cancels its wait for the lock.
    pub async fn capture_snapshot(&self, requirements: SandboxRequirements<'_>) -> Result<Survey, ToolError> {
        let exempt_paths: Vec<_> = requirements.grants.write.iter().map(PathBuf::from).collect();
        let protected_paths = self.config.sandbox.protected_paths.as_deref();
        let lock_wait = LockWait::for_call(&self.config, &CancellationToken::new());
        Survey::take_async(requirements.workspace, protected_paths, &exempt_paths, &self.dirs, &lock_wait)
            .await
            .map_err(build_unavailable_error)
    }

    fn get_plan(
        &self,
        candidate: &Candidate,
        requirements: SandboxRequirements<'_>,
        snapshot: &Survey,
    ) -> Result<Arc<Plan>, ToolError> {
        let SandboxRequirements { workspace, grants, staging, .. } = requirements;
        self.plans.get_plan(&PlanRequest { workspace, grants, staging, profile: &candidate.profile }, snapshot)
    }

    /// Returns `prepared` if it is as good as a sandbox that was built now, and otherwise drops it.
    pub async fn revalidate_sandbox(
        &self,
        mut prepared: PreparedSandbox,
        requirements: SandboxRequirements<'_>,
        snapshot: &Survey,
    ) -> Option<PreparedSandbox> {
        if prepared.was_used && !prepared.sandbox.finish_reset().await {
            return None;
        }
        let plan = self.get_plan(&prepared.candidate, requirements, snapshot).ok()?;
        let is_current = Arc::ptr_eq(&plan, &prepared.plan) || plan == prepared.plan;
        // With the current `Arc`, the next comparison is one of pointers again.
        (is_current && prepared.sandbox.is_fresh()).then_some(PreparedSandbox { plan, ..prepared })
    }

    /// A new sandbox of the named backend, or of the best one that is not in `failures`.
    pub async fn prepare_sandbox(
        &self,
        requirements: SandboxRequirements<'_>,
        snapshot: &Survey,
        failures: &mut Vec<BackendFailure>,
    ) -> Result<PreparedSandbox, ToolError> {
        let unsandboxed = requirements.grants.unsandboxed.then(|| BackendChoice::for_unsandboxed_call(&self.config));
        match unsandboxed.transpose()?.as_ref().unwrap_or(&self.choice) {
            BackendChoice::Auto(candidates) => self.select_backend(candidates, requirements, snapshot, failures).await,
            BackendChoice::Named(candidate) => {
                if let Some(failure) = failures.pop() {
                    return Err(build_unavailable_error(failure.error));
                }
                let plan = self.get_plan(candidate, requirements, snapshot)?;
                self.build_sandbox(candidate, plan, requirements).await.map_err(build_unavailable_error)
            }
        }
    }

    /// The first backend without an image that gives every guarantee, or else the first that gives the required ones.
    async fn select_backend(
        &self,
        candidates: &[Arc<Candidate>],
        requirements: SandboxRequirements<'_>,
        snapshot: &Survey,
        failures: &mut Vec<BackendFailure>,
    ) -> Result<PreparedSandbox, ToolError> {
        let mut fallback: Option<PreparedSandbox> = None;
        let workspace_fault = format!("does not fit {}", requirements.workspace.display());
        for pass in [SelectionPass::AllGuarantees, SelectionPass::RequiredGuarantees, SelectionPass::RetryFailed] {
            for candidate in candidates {
                if let Some(prepared) = fallback.take_if(|prepared| Arc::ptr_eq(&prepared.candidate, candidate)) {
                    return Ok(prepared);
                }
                let has_fault = |fault: &str| self.backend_faults.contains(&format_fault_key(candidate, fault));
                let is_skipped = match pass {
                    SelectionPass::AllGuarantees => {
                        candidate.profile.uses_image
                            || [UNAVAILABLE_FAULT, MISSING_GUARANTEE_FAULT, &workspace_fault].into_iter().any(has_fault)
                    }
                    SelectionPass::RequiredGuarantees => has_fault(UNAVAILABLE_FAULT),
                    SelectionPass::RetryFailed => false,
                };
                if is_skipped || failures.iter().any(|failure| Arc::ptr_eq(&failure.candidate, candidate)) {
                    continue;
                }
                let plan = self.get_plan(candidate, requirements, snapshot)?;
                match self.build_sandbox(candidate, plan, requirements).await {
                    Ok(prepared) => {
                        let has_all_guarantees = prepared.has_all_attainable_guarantees();
                        self.set_fault(candidate, UNAVAILABLE_FAULT, false);
                        if requirements.is_default() {
                            self.set_fault(candidate, MISSING_GUARANTEE_FAULT, !has_all_guarantees);
                        }
                        if has_all_guarantees || pass != SelectionPass::AllGuarantees {
                            return Ok(prepared);
                        }
                        fallback.get_or_insert(prepared);
                    }
                    Err(error) => {
                        // The failure may be transient, so it is cached only where another attempt would be slow.
                        let is_cached = !candidate.profile.is_cheap_to_probe && requirements.is_default();
                        if is_cached && matches!(error, BackendError::NotStarted(_)) {
                            self.set_fault(candidate, &workspace_fault, true);
                        }
                        self.record_failure(BackendFailure { candidate: Arc::clone(candidate), error }, failures);
                    }
                }
            }
        }
        let causes: Vec<_> =
            failures.iter().map(|failure| format!("{}: {}", failure.candidate.backend.name(), failure.error)).collect();
        let causes = causes.join("; ");
        Err(ToolError::Unavailable(format!("no backend can confine this call ({causes}); `prx doctor` shows more")))
    }

    /// Excludes a backend for this call, and caches the failure if the host is the cause.
    pub fn record_failure(&self, failure: BackendFailure, failures: &mut Vec<BackendFailure>) {
        tracing::debug!(backend = %failure.candidate.backend.name(), "backend refused: {}", failure.error);
        if matches!((&self.choice, &failure.error), (BackendChoice::Auto(_), BackendError::Unavailable(_))) {
            self.set_fault(&failure.candidate, UNAVAILABLE_FAULT, true);
        }
        failures.push(failure);
    }

    fn set_fault(&self, candidate: &Candidate, fault: &str, is_present: bool) {
        self.backend_faults.set_key(&format_fault_key(candidate, fault), is_present);
    }

    /// Builds a sandbox, and verifies that it gives the guarantees without which no command runs.
    pub async fn build_sandbox(
        &self,
        candidate: &Arc<Candidate>,
        plan: Arc<Plan>,
        requirements: SandboxRequirements<'_>,
    ) -> Result<PreparedSandbox, BackendError> {
        let (backend, is_confined) = (&candidate.backend, !candidate.profile.is_unconfined);
        let reject = |cause: &str| Err(BackendError::NotStarted(format!("the {} backend {cause}", backend.name())));
        if plan.staging.is_some() && !is_confined {
            return reject("has no copy-on-write view of the workspace; use landlock or bubblewrap");
        }
        #[cfg(feature = "staging")]
        prx_workspace::staged::clear_scratch(&plan).map_err(|error| BackendError::NotStarted(error.to_string()))?;
        let sandbox = match requirements.network {
            Some(network) => backend.prepare_beside(&plan, network).await?,
            None => backend.prepare(&plan).await?,
        };
        let enforced = sandbox.enforced();
        let core = Guarantee::CORE.into_iter().filter(|&guarantee| is_confined && plan.attainable.has(guarantee));
        // A reviewer who lets a call out of the sandbox has waived what the settings require of the sandbox.
        let required = if requirements.grants.unsandboxed { &[][..] } else { &self.config.sandbox.require };
        if let Some(missing) = core.chain(required.iter().copied()).find(|&guarantee| !enforced.has(guarantee)) {
            let source =
                if required.contains(&missing) { "security.sandbox.require lists" } else { "every call needs" };
            let remedy = if plan.attainable.has(missing) {
                sandbox.explain_gap(missing).unwrap_or_else(|| "choose another backend".into())
            } else {
                "another setting gives it up, so change one of the two".into()
            };
            return reject(&format!("does not give the `{missing}` guarantee here, which {source}: {remedy}"));
        }
        if is_confined && matches!(plan.network, Network::Proxy(_)) && sandbox.proxy_port().is_none() {
            return reject("has no way to prx's proxy here; drop the listed hosts, or choose another backend");
        }
        Ok(PreparedSandbox { sandbox, candidate: Arc::clone(candidate), plan, was_used: false })
    }
}

impl PreparedSandbox {
    /// Whether it gives every guarantee that the settings leave possible.
    fn has_all_attainable_guarantees(&self) -> bool {
        let enforced = self.sandbox.enforced();
        Guarantee::ALL.into_iter().all(|guarantee| enforced.has(guarantee) || !self.plan.attainable.has(guarantee))
    }
}

fn format_fault_key(candidate: &Candidate, fault: &str) -> String {
    format!("{} {fault}", candidate.backend.name())
}

#[cfg(test)]
mod tests;
