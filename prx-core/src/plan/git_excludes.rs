//! Where git's configuration on the host names an ignore file.

use std::path::PathBuf;

/// An effective value of git's `core.excludesFile`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ExcludesSetting {
    /// The value, with `~` expanded. A relative path starts at the workspace, and the empty path names no file.
    pub path: PathBuf,
    /// Where it is set.
    pub scope: ExcludesScope,
    /// The configuration file that sets it, preceded by the files that include that one.
    pub config_files: Vec<PathBuf>,
    /// Whether one of those includes depends on the repository's branch or remotes, which a command can change.
    pub depends_on_repository_state: bool,
}

/// Where `core.excludesFile` is set.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ExcludesScope {
    /// In no system or global file, so git's default path applies.
    Default,
    /// In the system or global configuration.
    User,
    /// In the configuration of the workspace's repository.
    Repository,
}
