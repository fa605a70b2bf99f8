//! The `none` backend. It isolates nothing and says so; the environment rule and the limits still apply.
#![forbid(unsafe_code)]

use prx_core::backend::{Backend, BackendError, BackendProfile, Sandbox};
use prx_core::config::SandboxConfig;
use prx_core::plan::Plan;
use prx_core::{Enforced, Guarantee, async_trait};
use prx_linux::cgroup::Cgroup;
use prx_linux::{Namespaces, ReuseSettings, SandboxProperties, SupervisedSandbox, Supervisor, SyscallBatch, host};

/// Runs commands with the user's own files, home and network.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Unconfined;

impl Unconfined {
    /// The backend.
    pub fn new() -> Self {
        Self
    }
}

#[async_trait]
impl Backend for Unconfined {
    fn name(&self) -> &str {
        "none"
    }

    fn get_profile(&self, _config: &SandboxConfig) -> BackendProfile {
        let mut profile = BackendProfile::default();
        profile.is_unconfined = true;
        profile
    }

    async fn prepare(&self, plan: &Plan) -> Result<Box<dyn Sandbox>, BackendError> {
        if plan.staging.is_some() {
            return Err(BackendError::NotStarted("the none backend has no copy-on-write view; use landlock".into()));
        }
        host::check_process_listing().map_err(|why| BackendError::Unavailable(why.into()))?;
        let mut supervisor = Supervisor::spawn(Namespaces::None)?;
        let cgroup = Cgroup::attach(&mut supervisor, &plan.limits);
        supervisor.delegate_with_report(SyscallBatch::default());
        let endpoints = supervisor.wait_until_ready().await?;
        let enforced = Enforced::only(&[Guarantee::Limits]);
        let explain_gap = |guarantee| (guarantee, "the none backend isolates nothing; use another".to_owned());
        let gaps = enforced.missing(&Guarantee::ALL).into_iter().map(explain_gap).collect();
        let reuse = Some(ReuseSettings::default());
        let properties = SandboxProperties { enforced, gaps, cgroup, reuse, ..SandboxProperties::default() };
        Ok(Box::new(SupervisedSandbox::new(supervisor, endpoints, plan, properties)))
    }
}
