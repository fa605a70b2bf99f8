//! What a backend says of the sandbox that it has built.

use crate::cgroup::Cgroup;
use crate::confinement::Confinement;
use crate::reuse::ReuseSettings;
use prx_core::plan::Plan;
use prx_core::{Enforced, Guarantee};
use std::any::Any;
use std::path::PathBuf;

/// Returns whether something of the host's that a sandbox has copied is unchanged.
pub type FreshnessCheck = Box<dyn Fn() -> bool + Send + Sync>;

/// The properties of a sandbox. The default is one that isolates nothing.
#[derive(Default)]
pub struct SandboxProperties {
    /// The guarantees that the backend gives. Those that the plan gives up are removed.
    pub enforced: Enforced,
    /// Why the others do not hold, each with its fix.
    pub gaps: Vec<(Guarantee, String)>,
    /// `HOME` inside, if it is not the host's.
    pub home: Option<PathBuf>,
    /// `TMPDIR` inside, if it is not the host's.
    pub temp: Option<PathBuf>,
    /// Whether it has an IPC namespace of its own.
    pub has_own_ipc: bool,
    /// The confinement that the backend has applied to the first command's process.
    pub confinement: Option<Confinement>,
    /// The cgroup in which that process has started.
    pub cgroup: Option<Cgroup>,
    /// `None` if the sandbox serves one command only.
    pub reuse: Option<ReuseSettings>,
    /// It takes a command only while all of these pass.
    pub freshness_checks: Vec<FreshnessCheck>,
    /// Whatever must last as long as the sandbox. It is dropped after the command's processes have ended.
    pub resources: Vec<Box<dyn Any + Send>>,
}

impl SandboxProperties {
    /// Those of a sandbox that has every namespace and the plan's mounts, and so gives every guarantee.
    pub fn with_full_isolation(plan: &Plan, confinement: Confinement) -> Self {
        Self {
            enforced: Enforced::all(),
            home: Some(plan.home.clone()),
            temp: Some("/tmp".into()),
            has_own_ipc: true,
            confinement: Some(confinement),
            ..Self::default()
        }
    }
}
