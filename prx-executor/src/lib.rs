//! All that prx does on the workspace's host: planning, backend selection, sessions and processes.
//!
//! [`LocalExecutor`] implements [`prx_core::executor::Executor`]. `call.rs` has one command from top to bottom: it
//! takes a sandbox from the session's pool (`pool.rs`) or has one built (`factory.rs`), starts and supervises the
//! command, and builds the result. Backends differ only through their `BackendProfile`. Each backend, the proxy,
//! staging and the executor over a byte stream (`remote`) is a cargo feature.
#![forbid(unsafe_code)]

mod backends;
mod blocked;
mod call;
mod error;
mod events;
mod factory;
mod local;
mod outcome;
mod output;
pub mod plan;
mod pool;
mod prewarm;
mod probe;
mod probe_cache;
mod process;
mod proxy;
#[cfg(feature = "remote")]
pub mod remote;
mod request;
mod review;
mod scripts;
mod session;
mod staging;
mod stdin_relay;
mod subdirectory;
mod sync;
mod workspace;

pub use local::{LocalExecutor, LocalExecutorOptions};
pub use probe::{ProbeReport, probe_backend};
pub use workspace::{WorkspaceError, resolve_workspace};
