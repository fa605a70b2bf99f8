//! What prx's backends share: the host's side of the supervisor.
//!
//! Every command runs under a supervisor (`prx-supervisor`): a small process inside the sandbox that starts it,
//! enforces its limits and kills all of its processes, even if prx is killed. A backend gets a [`Supervisor`], has it
//! run [`SyscallBatch`]es that build the sandbox and apply a [`Confinement`], and wraps it as a [`SupervisedSandbox`].
//! Start at `sandbox.rs`, which has a command's life.
#![warn(clippy::cast_possible_truncation, clippy::cast_possible_wrap, clippy::cast_sign_loss)]

pub mod batch;
pub mod cgroup;
mod children;
pub mod confinement;
mod cpu_set;
#[cfg(all(feature = "entry-point", target_arch = "x86_64", target_env = "gnu"))]
mod entry;
mod executable;
mod home;
pub mod host;
mod host_mounts;
#[cfg(feature = "hosted")]
pub mod hosted;
pub mod identity;
mod owner;
pub mod plan_files;
mod poll;
mod properties;
mod reuse;
pub mod root;
mod sandbox;
pub mod seccomp;
mod spawn;
mod supervisor;

pub use batch::SyscallBatch;
pub use confinement::Confinement;
pub use home::HomeDirectory;
pub use host_mounts::HostMounts;
pub use owner::{Owner, SandboxDirectory};
pub use properties::{FreshnessCheck, SandboxProperties};
pub use prx_supervisor::EXECUTABLE as SUPERVISOR_EXECUTABLE;
pub use reuse::{NetworkOwnership, ReuseSettings};
pub use sandbox::SupervisedSandbox;
pub use seccomp::Filter;
pub use spawn::Namespaces;
pub use supervisor::{Endpoints, SetupError, Supervisor};
