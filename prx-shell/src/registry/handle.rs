//! The facade's handle. Its methods forward to the gate's, so that they work as paths and appear in its documentation.

use prx_core::{Tool, ToolCall, ToolResult};
use prx_gate::CallOptions;
#[cfg(feature = "approvals")]
use prx_gate::approvals::Approvals;
use std::ops::Deref;
use std::sync::Arc;

/// A set of tools behind one policy, ledger and audit log.
///
/// A clone is cheap and shares the session. It dereferences to [`prx_gate::Registry`], which also gives the
/// configuration, directories, policy and workspace.
#[derive(Debug, Clone)]
pub struct Registry(pub(super) prx_gate::Registry);

impl Registry {
    /// Runs a command line with the `shell` tool.
    pub async fn run(&self, command: impl Into<String>) -> ToolResult {
        self.0.run(command).await
    }

    /// Makes a call, and waits for a reviewer if policy asks for one.
    pub async fn call(&self, call: ToolCall) -> ToolResult {
        self.0.call(call).await
    }

    /// Makes a call with a key, a bound on the wait or other options.
    ///
    /// Dropping the future stops the tool at once. If the call had a key or an approval and had started, it is then
    /// `unknown`; [`CallOptions::cancel`] stops a call and records its end.
    pub async fn call_with(&self, call: ToolCall, options: CallOptions) -> ToolResult {
        self.0.call_with(call, options).await
    }

    /// Runs the stored call with exactly this id if it is approved, and otherwise reports its state.
    ///
    /// This is how a server runs the calls that it [holds](CallOptions::holder): after each
    /// [change](crate::approvals::Approvals::watch) it lists the approved ones and resumes each. Any number of tasks
    /// and processes may try, and one runs it. Policy applies again. Of `options`, only the session, the cancel token,
    /// the stdio, the observer and `stays_beneath` count.
    ///
    /// A call that cannot start keeps its approval and the reason, but is no longer held.
    #[cfg(feature = "approvals")]
    pub async fn resume(&self, id: &str, options: CallOptions) -> ToolResult {
        self.0.resume(id, options).await
    }

    /// The tools, for telling a model their names, descriptions and schemas.
    pub fn tools(&self) -> &[Arc<dyn Tool>] {
        self.0.tools()
    }

    /// The reviewer's side of the ledger that these tools use.
    #[cfg(feature = "approvals")]
    pub fn approvals(&self) -> &Approvals {
        self.0.approvals()
    }

    /// A handle on the same tools with a session of its own.
    #[must_use]
    pub fn new_session(&self) -> Self {
        Self(self.0.new_session())
    }

    /// Ends the session that calls named with [`CallOptions::session`], and its background jobs.
    pub async fn end_session(&self, name: &str) {
        self.0.end_session(name).await
    }

    /// Ends every session of this handle and waits until their background jobs are gone.
    pub async fn close(&self) {
        self.0.close().await
    }
}

impl Deref for Registry {
    type Target = prx_gate::Registry;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}
