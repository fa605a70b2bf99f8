//! What the call path asks of the workspace's host before a tool runs.

use crate::ToolError;
use async_trait::async_trait;
use std::path::{Path, PathBuf};

/// Resolves the workspace that a call names. Every executor is one.
#[async_trait]
pub trait WorkspaceResolver: Send + Sync {
    /// The real path of the directory `path`, if it can be a workspace. The error names the cause.
    ///
    /// With `root`, `path` is relative to that workspace. It is then refused unless it lies beneath `root`, and a call
    /// there is bound by every restriction that holds in `root`.
    async fn resolve_workspace(&self, path: &Path, root: Option<&Path>) -> Result<PathBuf, ToolError>;

    /// The name that distinguishes this executor's paths from the same paths on other hosts; `None` for this host.
    /// Reviewers see it, and approvals and keys are bound to it. A wrapper of an executor must forward it.
    fn get_executor_name(&self) -> Option<&str> {
        None
    }
}
