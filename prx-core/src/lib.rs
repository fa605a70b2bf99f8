//! What every part of prx shares: configuration, the plan of a sandbox, results, and the backend and tool traits.
//!
//! Programs that only run commands depend on `prx-shell`, which re-exports what they need from here.
#![forbid(unsafe_code)]

#[cfg(not(target_os = "linux"))]
compile_error!("prx runs on Linux only: its sandboxes are built from Linux kernel features");

mod arguments;
pub mod backend;
pub mod blocking;
mod call_json;
pub mod capture;
pub mod config;
pub mod dirs;
pub mod durability;
pub mod executor;
pub mod file_lock;
pub mod guarantee;
pub mod json;
pub mod limits;
pub mod plan;
pub mod portable_schema;
pub mod remark;
pub mod result;
pub mod serde_bytes;
pub mod suggest;
pub mod text;
pub mod tool;
pub mod workspace;

pub use async_trait::async_trait;
pub use config::Config;
pub use dirs::Dirs;
pub use guarantee::{Enforced, Guarantee};
pub use result::{Status, ToolResult};
pub use tool::{CallContext, Decision, Tool, ToolCall, ToolError};
