//! An entry of the ledger as reviewers and callers see it.

use super::state::{Action, State};
use super::time::RETENTION;
use prx_core::text::escape_control_characters;
use prx_core::{Status, ToolResult};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// A call that needed approval or had a key. Its texts come from an agent: escape them before showing them.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Request {
    /// The id, which results give as `approval_id`.
    pub id: String,
    /// The tool's name.
    pub tool: String,
    /// The exact arguments. Null once they are pruned.
    pub arguments: Value,
    /// Where it stands.
    pub state: State,
    /// The surroundings of the call. Empty once they are pruned.
    pub context: Context,
    /// Whose call it is. Empty for the local user.
    pub agent: String,
    /// The caller's key.
    pub key: Option<String>,
    /// The call's id in the audit log.
    pub call_id: String,
    /// Whether the call needed a reviewer. Otherwise it is here for its key alone.
    pub needs_approval: bool,
    /// The server that runs the call once it is approved. Without one, the next identical call does.
    pub holder: Option<String>,
    /// For a staged call, the name under which its changes are kept.
    pub change: Option<String>,
    /// The request that replaced this one, because what the reviewer saw has changed.
    pub replaced_by: Option<String>,
    /// When the call was made, in RFC 3339.
    pub created_at: String,
    /// When the state last changed.
    pub updated_at: String,
    /// When it ends as rejected, if it is still undecided or unused.
    pub expires_at: Option<String>,
    /// The decisions on it, oldest first.
    pub decisions: Vec<Step>,
    /// For an open request: the last time that the same call ran, was rejected, was interrupted, or is running now.
    pub earlier: Vec<Earlier>,
    /// What the run gave, or why the last attempt did not start.
    pub result: Option<ToolResult>,
}

/// The surroundings of a call.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Context {
    /// The directory that it runs in.
    pub workspace: String,
    /// The name of the executor that runs it, unless that is this host's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub executor: Option<String>,
    /// Who made the call.
    pub caller: String,
    /// Why it needs a reviewer.
    pub why: Option<String>,
    /// What the tool says decides the call's effect, such as the sandbox's settings. The approval is bound to it.
    pub review: Value,
}

/// One decision on a request.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Step {
    /// What was decided.
    pub action: Action,
    /// Who decided.
    pub by: String,
    /// When, in RFC 3339.
    pub at: String,
    /// Why, if they said.
    pub reason: Option<String>,
    /// For an approval that also covers identical calls: until when.
    #[serde(default)]
    pub covers_until: Option<String>,
}

/// Another entry with the same tool, arguments and workspace.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Earlier {
    /// Its id.
    pub id: String,
    /// Its state.
    pub state: State,
    /// When it reached that state, in RFC 3339.
    pub at: String,
    /// The last decision on it.
    pub decision: Option<Step>,
}

impl Step {
    /// What happened, as the end of a sentence that starts with "it".
    pub fn summary(&self) -> String {
        let by = escape_control_characters(&self.by);
        let summary = match self.action {
            Action::Expired => "expired".to_owned(),
            Action::Replaced => "was replaced".to_owned(),
            Action::Interrupted => "was interrupted".to_owned(),
            Action::Applied => "was applied".to_owned(),
            Action::NotApplied => "was approved, but nothing was applied".to_owned(),
            Action::Ran => format!("ran, as {by} found"),
            Action::NotRun => format!("did not run, as {by} found"),
            action => format!("was {action} by {by}"),
        };
        match &self.reason {
            Some(reason) => format!("{summary}: {}", escape_control_characters(reason)),
            None => summary,
        }
    }
}

impl Request {
    /// What the caller is told about the call as it stands now.
    pub fn to_result(&self) -> ToolResult {
        let id = &self.id;
        let last_step = self.decisions.last().map_or_else(|| format!("is {}", self.state), Step::summary);
        let build_unfinished = |status, error: String| {
            // A staged run's output and changes belong to the request whatever becomes of it.
            let mut result = self.result.clone().unwrap_or_else(|| ToolResult::with_status(status));
            (result.status, result.success, result.error) = (status, false, Some(error));
            result
        };
        let mut result = match (self.state, &self.result) {
            (State::Done, _) => self.build_replayed_result(),
            (State::Pending, _) => build_unfinished(
                Status::Pending,
                format!(
                    "a reviewer must decide: `prx approvals show {id}`, then `approve` or `reject`{}",
                    self.describe_next_step()
                ),
            ),
            (State::Approved, Some(failure)) if self.change.is_none() => failure.clone(),
            (State::Approved, _) => {
                build_unfinished(Status::Pending, format!("request {id} is approved{}", self.describe_next_step()))
            }
            (State::Running, _) => {
                ToolResult::failed(Status::Running, format!("the call is running as {id}; ask again for its result"))
            }
            (State::Rejected, _) => build_unfinished(Status::Rejected, format!("request {id} {last_step}")),
            (State::Unknown, stored) => {
                let cause = stored.as_ref().and_then(|result| result.error.as_deref());
                let cause = cause.unwrap_or("the call was interrupted, and may or may not have taken effect");
                let remedy = format!("a person settles it with `prx approvals resolve {id} --ran` or `--not-run`");
                build_unfinished(Status::Unknown, format!("{cause}; {remedy}"))
            }
        };
        if self.needs_approval || self.state != State::Done {
            result.approval_id = Some(id.clone());
        }
        result
    }

    /// What follows an approval, as the end of a sentence.
    fn describe_next_step(&self) -> &'static str {
        match (&self.change, &self.holder) {
            (Some(_), _) => "; approving applies the changes",
            (None, Some(_)) => "; the server then runs it",
            (None, None) => "; the same call, made again, then runs it",
        }
    }

    fn build_replayed_result(&self) -> ToolResult {
        let mut result = self.result.clone().unwrap_or_else(|| {
            let days = RETENTION.as_secs() / (24 * 3600);
            let ran = format!("the call ran at {}, and results are kept for {days} days", self.updated_at);
            ToolResult::failed(Status::Exited, format!("{ran}; give a new key to run it again"))
        });
        if result.status == Status::Running {
            result.notes.push("the job was started by an earlier call, and lives only as long as its session".into());
        }
        result.replayed = true;
        result
    }
}
