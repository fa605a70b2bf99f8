//! The records that a store keeps.

use super::request::Step;
use super::state::State;
use super::time::Timestamp;

/// What decides whether one call may start.
#[derive(Debug, Clone)]
pub struct Entry {
    /// The sequence number, which the store assigns in the order of insertion.
    pub seq: i64,
    /// The request id, in lower-case hexadecimal. It is unique.
    pub id: String,
    /// The call's id in the audit log.
    pub call_id: String,
    /// Whose call it is.
    pub agent: String,
    /// The caller's key. It is unique for each agent.
    pub key: Option<String>,
    /// The tool's name.
    pub tool: String,
    /// The hash of the agent, tool, arguments and workspace, and of the executor's name if it has one.
    pub identity: String,
    /// `identity` without the call's comment argument.
    pub effect: String,
    /// The hash of `identity` and of what the reviewer sees. `None` if the call needs no reviewer.
    pub binding: Option<String>,
    /// The current state.
    pub state: State,
    /// The decisions on it, oldest first.
    pub steps: Vec<Step>,
    /// The server that runs it once it is approved.
    pub holder: Option<String>,
    /// The id of the entry that replaced it.
    pub replaced_by: Option<String>,
    /// Whether the call runs on a copy of the workspace, where it has no effect until `change` is applied.
    pub staged: bool,
    /// The id of its staged changes.
    pub change: Option<String>,
    /// Whether the caller had the audit log on. It decides for the reviewer, who reads no configuration.
    pub audited: bool,
    /// When it was inserted.
    pub created_at: Timestamp,
    /// When its state last changed.
    pub updated_at: Timestamp,
    /// When it is rejected, if it is still undecided or unused.
    pub expires_at: Option<Timestamp>,
    /// When its details are deleted.
    pub prune_at: Option<Timestamp>,
}

/// The large parts of an entry, each as JSON. They are pruned.
#[derive(Debug, Clone)]
pub struct EntryDetails {
    /// The call's arguments.
    pub arguments: String,
    /// Its [`Context`](super::Context).
    pub context: String,
    /// Its result, or why its last attempt did not start.
    pub result: Option<String>,
}

/// A decision on one entry that also answers identical calls: a rejection, or an approval for a time.
#[derive(Debug, Clone)]
pub struct StandingDecision {
    /// The id of the entry.
    pub entry_id: String,
    /// Whether it is an approval.
    pub approves: bool,
    /// When it stops applying.
    pub until: Timestamp,
}
