//! What a caller can say about one call.

#[cfg(feature = "approvals")]
use crate::approvals::Approver;
use prx_core::tool::{CancellationToken, Event, Observer, Stdio};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

/// How long a call waits for a reviewer, or for another caller's run of the same call.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Wait {
    /// Until there is an answer, or the request expires.
    #[default]
    UntilDecided,
    /// At most this long. The call then returns `pending` or `running`, and the request stays open.
    For(Duration),
    /// Not at all.
    No,
}

/// The options of [`Registry::call_with`](crate::Registry::call_with).
#[derive(Clone, Default)]
#[non_exhaustive]
#[must_use]
pub struct CallOptions {
    /// With a key, the call starts at most once, and a repeat gets the stored result.
    pub key: Option<String>,
    /// How long the call waits. It does not bound the run.
    pub wait: Wait,
    /// Stages the call even where policy allows it outright.
    pub staged: bool,
    /// Who makes the call, for the reviewer and the audit log. Unset, it is `library`.
    pub caller: Option<String>,
    /// Whose call it is. Keys, requests and approvals of one agent are apart from those of every other.
    /// Empty, it is the local user.
    pub agent: String,
    /// The session that background jobs belong to. Unset, it is the handle's own.
    pub session: Option<String>,
    /// The workspace. Unset, it is the registry's.
    pub workspace: Option<PathBuf>,
    /// Whether `workspace` is taken from the registry's own, and refused unless it lies beneath that and lifts none of
    /// its restrictions. Set it where an agent names the workspace.
    pub stays_beneath: bool,
    /// Stops the run, or the wait. A request stays open.
    pub cancel: CancellationToken,
    /// Where a command's input and output go. A call that needed approval gets an empty input regardless.
    pub stdio: Stdio,
    /// Is told what happens during the call.
    pub observer: Option<Observer>,
    /// Is asked while the call waits, in place of the registry's approver. With [`Wait::No`] nobody is asked.
    #[cfg(feature = "approvals")]
    pub approver: Option<Approver>,
    /// The name of a server that will [resume](crate::Registry::resume) the call once it is approved.
    #[cfg(feature = "approvals")]
    pub holder: Option<String>,
}

impl CallOptions {
    /// The options of a plain call.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the key.
    pub fn key(self, key: impl Into<String>) -> Self {
        Self { key: Some(key.into()), ..self }
    }

    /// Sets how long the call waits.
    pub fn wait(self, wait: Wait) -> Self {
        Self { wait, ..self }
    }

    /// Sets whether the call is staged.
    pub fn staged(self, staged: bool) -> Self {
        Self { staged, ..self }
    }

    /// Sets who makes the call.
    pub fn caller(self, caller: impl Into<String>) -> Self {
        Self { caller: Some(caller.into()), ..self }
    }

    /// Sets whose call it is.
    pub fn agent(self, agent: impl Into<String>) -> Self {
        Self { agent: agent.into(), ..self }
    }

    /// Sets the session.
    pub fn session(self, session: impl Into<String>) -> Self {
        Self { session: Some(session.into()), ..self }
    }

    /// Sets the workspace.
    pub fn workspace(self, workspace: impl Into<PathBuf>) -> Self {
        Self { workspace: Some(workspace.into()), ..self }
    }

    /// Sets the token that stops the call.
    pub fn cancel(self, cancel: CancellationToken) -> Self {
        Self { cancel, ..self }
    }

    /// Sets where input and output go.
    pub fn stdio(self, stdio: Stdio) -> Self {
        Self { stdio, ..self }
    }

    /// Sets the function that is told what happens. It must not block.
    pub fn observer(self, observer: impl Fn(Event<'_>) + Send + Sync + 'static) -> Self {
        Self { observer: Some(Arc::new(observer)), ..self }
    }

    /// Sets who is asked while the call waits.
    #[cfg(feature = "approvals")]
    pub fn approver(self, approver: Approver) -> Self {
        Self { approver: Some(approver), ..self }
    }

    /// Sets the server that holds the call.
    #[cfg(feature = "approvals")]
    pub fn holder(self, holder: impl Into<String>) -> Self {
        Self { holder: Some(holder.into()), ..self }
    }

    pub(super) fn get_caller_name(&self) -> &str {
        self.caller.as_deref().unwrap_or("library")
    }
}
