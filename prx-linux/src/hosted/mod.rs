//! A supervisor in a sandbox that another program makes, such as bubblewrap, Firejail or Docker.
//!
//! That program runs the supervisor and nothing else. It never sees a command, its environment or its pipes. Nor is it
//! trusted: prx verifies the namespaces and mounts before any command starts.

mod find;
mod mount_points;
mod startup;
mod tool;
mod verification;

pub use find::find_tool;
pub use mount_points::create_mount_points;
pub use startup::{HostedSupervisor, Invocation, count_as_memory};
pub use verification::{Expectation, MountMismatch, MountProblem, SandboxRoot};
