//! Why a plan cannot be made.

use prx_core::ToolError;
use std::io;
use std::path::{Path, PathBuf};

/// The environment variables that locate prx's own directories.
pub(super) const STATE_VARIABLE: &str = "PRX_STATE_DIR";
pub(super) const CACHE_VARIABLE: &str = "XDG_CACHE_HOME";
pub(super) const CONFIG_VARIABLE: &str = "XDG_CONFIG_HOME";

/// Why a plan cannot be made. `setting` is the key or argument that named the path.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages say what each field is")]
pub enum PlanError {
    #[error("cannot use {path:?} from {setting}: {source}; create it, name a directory above it, or drop it")]
    Unusable { setting: &'static str, path: PathBuf, source: io::Error },
    #[error(
        "{path:?} from {setting} leads through the symlink {link:?}, which a command could have made; \
         name the real path instead"
    )]
    WritableSymlink { setting: &'static str, path: PathBuf, link: PathBuf },
    #[error("{path:?} from {setting} cannot be granted, because the sandbox has its own; drop it")]
    Reserved { setting: &'static str, path: PathBuf },
    #[error("{path:?} from {setting} is part of prx's own state, cache or configuration; use another path")]
    Own { setting: &'static str, path: PathBuf },
    #[error("{path:?} from {setting} is hidden; take {hidden:?} out of security.sandbox.hidden_paths to use it")]
    Hidden { setting: &'static str, path: PathBuf, hidden: PathBuf },
    #[error("cannot set up {path:?}: {source}; make it writable, or move it with {variable}")]
    OwnDirectory { path: PathBuf, variable: &'static str, source: io::Error },
    #[error("cannot read git's ignore file {path:?}: {source}; repair it, or change core.excludesFile")]
    IgnoreFile { path: PathBuf, source: io::Error },
    #[error("cannot list {path:?} to plan the sandbox: {source}; if descriptors ran out, raise `ulimit -n`")]
    Listing { path: PathBuf, source: io::Error },
    #[error("security.network.air_gap is set, so {0} cannot be granted")]
    AirGap(&'static str),
    #[error("a call may not ask to run unsandboxed; set security.sandbox.allow_unsandboxed = true to let it ask")]
    UnsandboxedOff,
}

impl PlanError {
    /// Maps an I/O error on prx's own `path`, which `variable` locates.
    pub(super) fn for_own_path(path: &Path, variable: &'static str) -> impl FnOnce(io::Error) -> Self {
        move |source| Self::OwnDirectory { path: path.to_owned(), variable, source }
    }
}

impl From<PlanError> for ToolError {
    fn from(error: PlanError) -> Self {
        let is_forbidden = match &error {
            PlanError::Own { setting, .. } | PlanError::Hidden { setting, .. } => setting.starts_with("grants"),
            PlanError::AirGap(_) | PlanError::UnsandboxedOff => true,
            _ => false,
        };
        if is_forbidden { Self::Denied(error.to_string()) } else { Self::Invalid(error.to_string()) }
    }
}
