//! The Docker backend: a fresh container for each command.
//!
//! The container's first process is prx's supervisor, which connects back over a Unix socket. The command, its
//! environment and its streams travel over that socket, so the daemon never sees them. The supervisor exits when the
//! socket closes, and the daemon then removes the container, also after prx is killed.
#![forbid(unsafe_code)]

mod ancestors;
mod bootstrap;
mod caller;
mod container;
mod daemon;
mod mounts;
mod sandbox;
mod spec;
mod verification;

use daemon::Daemon;
use prx_core::async_trait;
use prx_core::backend::{Backend, BackendError, BackendProfile, MemoryCap, Sandbox};
use prx_core::config::{DockerConfig, SandboxConfig};
use prx_core::plan::Plan;
use tokio::sync::OnceCell;

/// The backend.
#[derive(Debug)]
pub struct Docker {
    settings: DockerConfig,
    daemon: OnceCell<Daemon>,
}

impl Docker {
    /// The backend with these settings. It first speaks to the daemon when it prepares a sandbox.
    pub fn new(settings: DockerConfig) -> Self {
        Self { settings, daemon: OnceCell::new() }
    }
}

#[async_trait]
impl Backend for Docker {
    fn name(&self) -> &str {
        "docker"
    }

    fn get_profile(&self, _config: &SandboxConfig) -> BackendProfile {
        let setting = "security.sandbox.docker.memory_limit";
        let mut profile = BackendProfile::default();
        profile.uses_image = true;
        profile.allow_network = self.settings.network.as_ref().map(|network| network != "none");
        profile.memory_cap = self.settings.memory_limit_bytes().map(|bytes| MemoryCap { setting, bytes });
        profile
    }

    async fn prepare(&self, plan: &Plan) -> Result<Box<dyn Sandbox>, BackendError> {
        if plan.staging.is_some() {
            let why = "the docker backend has no copy-on-write view of the workspace; use landlock or bubblewrap";
            return Err(BackendError::NotStarted(why.into()));
        }
        let daemon = self.daemon.get_or_try_init(Daemon::connect).await?;
        Ok(Box::new(sandbox::build(daemon, &self.settings, plan).await?))
    }

    fn prepares_ahead(&self) -> bool {
        true
    }
}
