//! The backends that this build has, and which of them a setting stands for. No other module names a backend.

use crate::error::build_feature_error;
use prx_core::backend::{Backend, BackendProfile};
use prx_core::config::BackendName;
use prx_core::{Config, ToolError};
use std::sync::Arc;

/// The order in which `auto` tries the backends.
const AUTO_ORDER: [BackendName; 4] =
    [BackendName::Landlock, BackendName::Firejail, BackendName::Bubblewrap, BackendName::Docker];

/// Constructs a backend, if its feature is on. This runs on every start of prx, so it must not inspect the host.
#[allow(unused_variables, clippy::match_single_binding, reason = "that depends on the features")]
fn create_backend(name: BackendName, config: &Config) -> Option<Arc<dyn Backend>> {
    match name {
        #[cfg(feature = "landlock")]
        BackendName::Landlock => Some(Arc::new(prx_landlock::Landlock::new())),
        #[cfg(feature = "firejail")]
        BackendName::Firejail => Some(Arc::new(prx_firejail::Firejail::new(config.sandbox.firejail_args.clone()))),
        #[cfg(feature = "bwrap")]
        BackendName::Bubblewrap => Some(Arc::new(prx_bwrap::Bubblewrap::new())),
        #[cfg(feature = "none")]
        BackendName::None => Some(Arc::new(prx_none::Unconfined::new())),
        #[cfg(feature = "docker")]
        BackendName::Docker => Some(Arc::new(prx_docker::Docker::new(config.sandbox.docker.clone()))),
        _ => None,
    }
}

/// A backend, with its profile under the executor's configuration.
pub(crate) struct Candidate {
    pub backend: Arc<dyn Backend>,
    pub profile: BackendProfile,
}

impl Candidate {
    pub fn new(backend: Arc<dyn Backend>, config: &Config) -> Self {
        Self { profile: backend.get_profile(&config.sandbox), backend }
    }
}

/// The backends that may run a command.
pub(crate) enum BackendChoice {
    /// This one and no other.
    Named(Arc<Candidate>),
    /// The best of these.
    Auto(Vec<Arc<Candidate>>),
}

impl BackendChoice {
    pub fn from_name(name: BackendName, config: &Config) -> Result<Self, ToolError> {
        let create_candidate = |name| Some(Arc::new(Candidate::new(create_backend(name, config)?, config)));
        let (choice, feature) = match name {
            BackendName::Auto => {
                let candidates: Vec<_> = AUTO_ORDER.into_iter().filter_map(create_candidate).collect();
                ((!candidates.is_empty()).then_some(Self::Auto(candidates)), "landlock")
            }
            BackendName::Bubblewrap => (create_candidate(name).map(Self::Named), "bwrap"),
            _ => (create_candidate(name).map(Self::Named), name.name()),
        };
        choice.ok_or_else(|| build_feature_error(&format!("security.sandbox.backend = \"{name}\""), feature))
    }

    /// What runs a call with the `unsandboxed` grant.
    pub fn for_unsandboxed_call(config: &Config) -> Result<Self, ToolError> {
        Self::from_name(BackendName::None, config)
            .map_err(|_| build_feature_error("security.sandbox.allow_unsandboxed", "none"))
    }

    /// A backend of the program's own. Its profile cannot exempt it from the core guarantees.
    pub fn from_custom_backend(backend: Arc<dyn Backend>, config: &Config) -> Self {
        let mut candidate = Candidate::new(backend, config);
        candidate.profile.is_unconfined = false;
        Self::Named(Arc::new(candidate))
    }

    /// The profile of the backend that is tried first.
    pub fn get_first_profile(&self) -> BackendProfile {
        let first = match self {
            Self::Named(candidate) => Some(candidate),
            Self::Auto(candidates) => candidates.first(),
        };
        first.map(|candidate| candidate.profile.clone()).unwrap_or_default()
    }
}
