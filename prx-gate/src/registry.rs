//! The handle through which calls are made.

#[cfg(feature = "approvals")]
use crate::approvals::Approvals;
use crate::call::{self, CallOptions, Services};
use crate::policy::Policy;
use crate::sessions::Sessions;
use prx_core::{Config, Dirs, Tool, ToolCall, ToolError, ToolResult};
use std::fmt;
use std::path::Path;
use std::sync::Arc;

/// A set of tools behind one policy, ledger and audit log.
///
/// A clone is cheap and shares the session, which ends when the last clone is dropped. Calls need a tokio runtime
/// with its I/O and time drivers on, and any number may run at once.
#[derive(Clone)]
pub struct Registry {
    services: Arc<Services>,
    sessions: Arc<Sessions>,
}

impl Registry {
    /// A registry with one session. A build without the `approvals` feature refuses settings that need a reviewer.
    pub fn new(services: Services) -> Result<Self, ToolError> {
        #[cfg(not(feature = "approvals"))]
        call::check_no_reviewer_needed(&services)?;
        let sessions = Arc::new(Sessions::new(Arc::clone(&services.tools)));
        Ok(Self { services: Arc::new(services), sessions })
    }

    /// Runs a command line with the `shell` tool.
    pub async fn run(&self, command: impl Into<String>) -> ToolResult {
        self.call(ToolCall::shell(command)).await
    }

    /// Makes a call, and waits for a reviewer if policy asks for one.
    pub async fn call(&self, call: ToolCall) -> ToolResult {
        self.call_with(call, CallOptions::new()).await
    }

    /// Makes a call with a key, a bound on the wait or other options.
    ///
    /// Dropping the future stops the tool at once. If the call had a key or an approval and had started, it is then
    /// `unknown`; [`CallOptions::cancel`] stops a call and records its end.
    pub async fn call_with(&self, call: ToolCall, options: CallOptions) -> ToolResult {
        let session = self.sessions.enter(options.session.as_deref());
        call::handle_call(&self.services, &call, &options, session).await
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
        let session = self.sessions.enter(options.session.as_deref());
        call::resume_call(&self.services, id, options, session).await
    }

    /// The tools, for telling a model their names, descriptions and schemas.
    pub fn tools(&self) -> &[Arc<dyn Tool>] {
        &self.services.tools
    }

    /// The reviewer's side of the ledger that these tools use.
    #[cfg(feature = "approvals")]
    pub fn approvals(&self) -> &Approvals {
        &self.services.approvals
    }

    /// The configuration in force.
    pub fn config(&self) -> &Config {
        &self.services.config
    }

    /// The home directory and prx's own directories.
    pub fn dirs(&self) -> &Dirs {
        &self.services.dirs
    }

    /// The policy in force.
    pub fn policy(&self) -> &Policy {
        &self.services.policy
    }

    /// The workspace of calls that name no other: absolute, with no symlink in it.
    pub fn workspace(&self) -> &Path {
        &self.services.workspace
    }

    /// A handle on the same tools with a session of its own.
    #[must_use]
    pub fn new_session(&self) -> Self {
        Self {
            services: Arc::clone(&self.services),
            sessions: Arc::new(Sessions::new(Arc::clone(&self.services.tools))),
        }
    }

    /// Ends the session that calls named with [`CallOptions::session`], and its background jobs.
    pub async fn end_session(&self, name: &str) {
        self.sessions.end(name).await;
    }

    /// Ends every session of this handle and waits until their background jobs are gone.
    pub async fn close(&self) {
        self.sessions.end_all().await;
        if let Some(auditor) = &self.services.auditor {
            auditor.close().await;
        }
    }
}

impl fmt::Debug for Registry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let tools: Vec<_> = self.tools().iter().map(|tool| tool.name()).collect();
        f.debug_struct("Registry").field("workspace", &self.workspace()).field("tools", &tools).finish_non_exhaustive()
    }
}
