//! The `shell` and `shell_job` tools, on the real kernel.

mod calls;
mod fixture;
mod grants;
mod jobs;
mod pool;
mod processes;
#[cfg(feature = "remote")]
mod remote;
#[cfg(feature = "remote")]
mod remote_peer;
