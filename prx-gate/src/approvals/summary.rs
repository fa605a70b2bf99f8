//! Which facts of a request a reviewer is shown. The terminal, the MCP form and the review page only format them.

use crate::ledger::{Request, State, Step};
use prx_core::{Guarantee, Status, ToolResult};
use std::borrow::Cow;

/// What is derived from a request for its reviewer, who also sees its arguments, its review and its earlier calls in
/// full. The texts come from an agent and are not escaped.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Summary<'a> {
    /// The `command` argument, if it is a string.
    pub command: Option<&'a str>,
    /// Whether the review says that the call runs outside the sandbox.
    pub is_unsandboxed: bool,
    /// Whether the review lists more access than the configuration gives.
    pub has_grants: bool,
    /// Where the call runs, who made it, and why it needs a reviewer.
    pub context: Vec<Fact<'a>>,
    /// What happened to the request, oldest first, and when it expires.
    pub timeline: Vec<TimelineEvent<'a>>,
    /// Why the last attempt did not start, if the approval is still unused.
    pub start_failure: Option<&'a str>,
    /// How the run ended. Empty if there was none.
    pub outcome: Vec<Fact<'a>>,
    /// The run's output.
    pub output: &'a str,
}

/// A label with at least one value.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Fact<'a> {
    /// In lower case.
    pub label: &'static str,
    /// None is empty.
    pub values: Vec<Cow<'a, str>>,
}

/// One event in the life of a request. Times are in RFC 3339.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TimelineEvent<'a> {
    /// The call was made at this time.
    Created(&'a str),
    /// The request was decided.
    Decided(&'a Step),
    /// The request expires at this time.
    Expires(&'a str),
}

impl<'a> Summary<'a> {
    /// The summary of `request`.
    pub fn new(request: &'a Request) -> Self {
        let mut context = Vec::new();
        push_fact(&mut context, "executor", &request.context.executor);
        push_fact(&mut context, "workspace", [&request.context.workspace]);
        push_fact(&mut context, "caller", [&request.context.caller]);
        push_fact(&mut context, "agent", [&request.agent]);
        push_fact(&mut context, "key", &request.key);
        push_fact(&mut context, "why", &request.context.why);

        let mut timeline = vec![TimelineEvent::Created(&request.created_at)];
        timeline.extend(request.decisions.iter().map(TimelineEvent::Decided));
        timeline.extend(request.expires_at.as_deref().map(TimelineEvent::Expires));

        let (start_failure, result) = match &request.result {
            Some(result)
                if request.state == State::Approved
                    && matches!(result.status, Status::SandboxError | Status::Denied) =>
            {
                (result.error.as_deref(), None)
            }
            result => (None, result.as_ref()),
        };
        Self {
            command: request.arguments["command"].as_str(),
            is_unsandboxed: request.context.review.get("unsandboxed").is_some(),
            has_grants: request.context.review.get("grants").is_some(),
            context,
            timeline,
            start_failure,
            outcome: result.map(list_outcome_facts).unwrap_or_default(),
            output: result.map_or("", |result| &result.output),
        }
    }
}

fn list_outcome_facts(result: &ToolResult) -> Vec<Fact<'_>> {
    let missing: Vec<_> = result.enforced.missing(&Guarantee::ALL).into_iter().map(Guarantee::name).collect();
    let sandbox = result.backend.as_ref().map(|backend| match missing.as_slice() {
        [] => format!("{backend}, with every guarantee"),
        missing => format!("{backend}, without: {}", missing.join(", ")),
    });
    let mut facts = Vec::new();
    push_fact(&mut facts, "status", [result.status.name()]);
    push_fact(&mut facts, "exit code", result.exit_code.map(|code| code.to_string()));
    push_fact(&mut facts, "duration", result.duration_ms.map(|duration_ms| format!("{duration_ms} ms")));
    push_fact(&mut facts, "error", &result.error);
    push_fact(&mut facts, "sandbox", sandbox);
    push_fact(&mut facts, "blocked", result.blocked.iter().map(|blocked| &blocked.target));
    push_fact(&mut facts, "note", &result.notes);
    facts
}

/// Adds a fact with the non-empty `values`, if there are any.
fn push_fact<'a>(facts: &mut Vec<Fact<'a>>, label: &'static str, values: impl IntoIterator<Item: Into<Cow<'a, str>>>) {
    let values: Vec<Cow<'a, str>> =
        values.into_iter().map(Into::into).filter(|value: &Cow<'_, str>| !value.is_empty()).collect();
    if !values.is_empty() {
        facts.push(Fact { label, values });
    }
}
