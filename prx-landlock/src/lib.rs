//! The Landlock backend: Landlock and seccomp, inside user, mount, PID, network and IPC namespaces where the host
//! grants them. Where it does not, the four core guarantees still hold. It needs no helper program.
#![forbid(unsafe_code)]

mod grants;
mod isolated;
mod ruleset;
mod shared;

use isolated::PartialSandbox;
use prx_core::async_trait;
use prx_core::backend::{Backend, BackendError, BackendProfile, Sandbox, SharedNetwork};
use prx_core::config::SandboxConfig;
use prx_core::plan::{Network, Plan};
use ruleset::Abi;
use std::sync::{Mutex, PoisonError};

/// A sandbox that [`Landlock::warm_up`] began.
static PREWARMED: Mutex<Option<PartialSandbox>> = Mutex::new(None);

/// The backend.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Landlock;

impl Landlock {
    /// The backend.
    pub fn new() -> Self {
        Self
    }

    /// Begins the next sandbox before its plan is known. A short-lived program calls this first of all, so that the
    /// kernel makes the namespaces, which is the slowest step, while the program starts up. It needs no runtime.
    pub fn warm_up() {
        *PREWARMED.lock().unwrap_or_else(PoisonError::into_inner) = PartialSandbox::start_without_plan();
    }

    async fn build_sandbox(plan: &Plan, beside: Option<&SharedNetwork>) -> Result<Box<dyn Sandbox>, BackendError> {
        let abi = Abi::detect()?;
        let beside = beside.filter(|_| plan.network != Network::Open);
        let prewarmed = PREWARMED.lock().unwrap_or_else(PoisonError::into_inner).take();
        // A refusal is not cached: it costs little, and a transient one must not weaken later calls.
        let sandbox = match isolated::build_sandbox(plan, abi, prewarmed, beside).await {
            Err(refusal) if refusal.is_host_refusal => shared::build_sandbox(plan, abi, &refusal).await?,
            built => built?,
        };
        Ok(Box::new(sandbox))
    }
}

#[async_trait]
impl Backend for Landlock {
    fn name(&self) -> &str {
        "landlock"
    }

    fn get_profile(&self, _config: &SandboxConfig) -> BackendProfile {
        let mut profile = BackendProfile::default();
        profile.is_cheap_to_probe = true;
        profile
    }

    async fn prepare(&self, plan: &Plan) -> Result<Box<dyn Sandbox>, BackendError> {
        Self::build_sandbox(plan, None).await
    }

    async fn prepare_beside(&self, plan: &Plan, network: &SharedNetwork) -> Result<Box<dyn Sandbox>, BackendError> {
        Self::build_sandbox(plan, Some(network)).await
    }

    fn prepares_ahead(&self) -> bool {
        true
    }
}
