//! Batches of system calls, which prx writes and a supervisor runs.
//!
//! A supervisor cannot allocate, so it makes no decisions about set-up. A failure comes back as a step's number, which
//! the batch's labels turn into a sentence. Only well-formed calls can be written: the raw form is private.

mod builder;
mod confinement;
mod files;
mod launch;
mod network;

pub(crate) use builder::StepLabel;
pub use builder::{Handle, SyscallBatch};
pub use files::{MountAttributes, PathAt};
