//! The shell tool for AI agents: sandboxed, approved where policy says so, and never run twice.
//!
//! ```
//! #[tokio::main]
//! async fn main() -> Result<(), prx_shell::SetupError> {
//! #   let scratch = tempfile::tempdir().unwrap();
//! #   if std::env::var_os("PRX_DOCTEST").is_none() {
//! #       // Runs again, away from the configuration and the audit log of whoever runs the tests.
//! #       let mut again = std::process::Command::new(std::env::current_exe().unwrap());
//! #       again.args(std::env::args_os().skip(1)).env("PRX_DOCTEST", "1").env("PRX_CONFIG", "/dev/null");
//! #       again.env("PRX_STATE_DIR", scratch.path().join("state")).env("XDG_CACHE_HOME", scratch.path().join("cache"));
//! #       return Ok(assert!(again.status().unwrap().success()));
//! #   }
//!     let tools = prx_shell::default_tools()?;
//!     let result = tools.run("echo hello").await;
//!     assert_eq!(result.output, "hello\n");
//!     Ok(())
//! }
//! ```
//!
//! [`Registry::builder`] takes a configuration made in code, [tools](Tool) of your own and an approval callback.
//! [`CallOptions`] gives a call a key, with which it starts at most once.
#![forbid(unsafe_code)]

#[cfg(feature = "approvals")]
#[doc(inline)]
pub use prx_gate::approvals;
mod registry;
pub mod shell;

/// The boundary between the shell tools and the workspace's host, and the executor of this host.
pub mod executor {
    pub use prx_core::executor::*;
    pub use prx_core::workspace::WorkspaceResolver;
    #[cfg(feature = "remote")]
    pub use prx_executor::remote::*;
    pub use prx_executor::{LocalExecutor, LocalExecutorOptions};
}

pub use prx_core::result::{Blocked, BlockedKind, Change, ChangeKind, Grants};
pub use prx_core::tool::{
    Annotations, CancellationToken, Event, Inspection, Observer, ParsedCall, Stdio, parse_arguments,
};
pub use prx_core::{
    CallContext, Config, Decision, Dirs, Enforced, Guarantee, Status, Tool, ToolCall, ToolError, ToolResult,
    async_trait, backend, config,
};
pub use prx_executor::{WorkspaceError, plan};
pub use prx_gate::policy::{ApprovalTools, Policy, PolicyError, Verdict};
pub use prx_gate::{CallOptions, Wait};
pub use registry::*;
