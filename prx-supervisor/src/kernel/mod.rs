//! System calls without a C library.

#[macro_use]
mod arch;
pub(crate) mod constants;
pub(crate) mod socket;
pub(crate) mod stack;
pub(crate) mod syscalls;

pub use arch::{Errno, TaskEntry, make_syscall, start_task};
pub(crate) use arch::{IntoRegister, Result};
