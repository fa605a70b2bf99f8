//! Which facts of a result are shown as text, besides its output. The command line and MCP only format them.

use crate::result::{Blocked, BlockedKind, Change, Status, ToolResult};
use nix::libc::SIGPIPE;

/// Who reads a result as text.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Audience {
    /// A model, which often sees nothing else.
    Model,
    /// A person at a shell, who has the exit code and reviews changes separately.
    Terminal,
}

/// One fact about a call.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Remark<'a> {
    /// The result comes from the ledger, and nothing ran again.
    Replayed,
    /// The result's error, or one of its notes.
    Message(&'a str),
    /// The sandbox refused an access.
    Blocked(&'a Blocked),
    /// A staged call has changes.
    Changes {
        /// The changed paths; never empty.
        changes: &'a [Change],
        /// Whether they are in the workspace, as words that follow "Changes, ".
        disposition: &'static str,
    },
    /// The call waits for a reviewer.
    AwaitsReview,
    /// The call's background job is still running.
    JobRunning,
}

impl ToolResult {
    /// The facts to show to `audience`, in order.
    pub fn list_remarks(&self, audience: Audience) -> Vec<Remark<'_>> {
        let is_terminal = audience == Audience::Terminal;
        let mut remarks = Vec::new();
        if self.replayed {
            remarks.push(Remark::Replayed);
        }
        // A shell prints nothing for a command's own failure or for a closed pipe.
        let has_failed_itself = self.status == Status::Exited && self.exit_code.is_some_and(|code| code != 0);
        if !(is_terminal && (has_failed_itself || self.signal == Some(SIGPIPE))) {
            remarks.extend(self.error.as_deref().map(Remark::Message));
        }
        remarks.extend(self.notes.iter().map(|note| Remark::Message(note)));
        if !(is_terminal && self.success) {
            remarks.extend(self.blocked.iter().map(Remark::Blocked));
        }
        if is_terminal {
            return remarks;
        }
        if let Some(changes) = self.changes.as_deref().filter(|changes| !changes.is_empty()) {
            let disposition = match self.status {
                Status::Pending => "not applied yet",
                Status::Rejected => "not applied",
                _ if self.approval_id.is_some() => "applied",
                _ => "made on a copy",
            };
            remarks.push(Remark::Changes { changes, disposition });
        }
        match self.status {
            Status::Pending => remarks.push(Remark::AwaitsReview),
            Status::Running if self.job_id.is_some() => remarks.push(Remark::JobRunning),
            _ => {}
        }
        remarks
    }
}

impl BlockedKind {
    /// The access, as words that precede its target: `reading`, `writing` or `connecting to`.
    pub fn describe_access(self) -> &'static str {
        match self {
            Self::Read => "reading",
            Self::Write => "writing",
            Self::Network => "connecting to",
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_terminal_omits_what_a_shell_would_and_a_model_gets_it() {
        let mut failed = ToolResult::failed(Status::Exited, "exit code 2");
        failed.exit_code = Some(2);
        assert_eq!(failed.list_remarks(Audience::Terminal), []);
        assert_eq!(failed.list_remarks(Audience::Model), [Remark::Message("exit code 2")]);

        let blocked =
            Blocked { kind: BlockedKind::Read, target: "/data".into(), grant: "setting".into(), grants: None };
        let mut succeeded = ToolResult::ok("");
        succeeded.blocked.push(blocked.clone());
        failed.blocked.push(blocked.clone());
        assert_eq!(succeeded.list_remarks(Audience::Terminal), []);
        assert_eq!(succeeded.list_remarks(Audience::Model), [Remark::Blocked(&blocked)]);
        assert_eq!(failed.list_remarks(Audience::Terminal), [Remark::Blocked(&blocked)]);
    }
}
