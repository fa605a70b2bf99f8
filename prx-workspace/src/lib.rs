//! Work on a tree that a hostile command has written to.
//!
//! Nothing here follows a symlink that it has not looked at, blocks on a FIFO, or reads a file of unbounded size.
#![forbid(unsafe_code)]

mod error;
mod files;
mod git_identity;
pub mod io_errors;
pub mod protected;
#[cfg(feature = "staged")]
pub mod staged;
mod stamp;
mod stored;

pub use error::{Error, Result};
pub use git_identity::{GitSettings, HostFiles, read_git_settings};
