//! The input of the analysis.

use prx_core::backend::BackendProfile;
use prx_core::plan::Plan;
use prx_core::{Config, Dirs};
use std::path::Path;

/// A command that has run, and the sandbox that it ran in.
pub(crate) struct FinishedCommand<'a> {
    pub config: &'a Config,
    pub dirs: &'a Dirs,
    pub profile: &'a BackendProfile,
    pub plan: &'a Plan,
    pub command: &'a str,
    /// Where it started.
    pub cwd: &'a Path,
}
