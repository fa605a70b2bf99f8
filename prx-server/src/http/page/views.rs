//! The parts of the review page, and what their templates show.

use super::escaped::Escaped;
use askama::Template;
use prx_core::result::ChangeKind;
use prx_core::text::{escape_control_characters, truncate_for_display};
use prx_core::{Status, ToolResult};
use prx_shell::BUILT_IN_TOOLS;
use prx_shell::approvals::{
    Body, Diff, Earlier, Fact, FileDiff, LineKind, Request, Side, State, Summary, TimelineEvent,
};
use serde_json::Value;

/// One page of requests.
#[derive(Template)]
#[template(path = "list.html")]
pub(super) struct List<'a> {
    pub requests: &'a [Request],
    pub open: u64,
    pub is_history: bool,
    pub has_newer: bool,
    pub older: Option<i64>,
}

/// All that is known of one request, and the controls that decide it.
#[derive(Template)]
#[template(path = "request.html")]
pub(super) struct Detail<'a> {
    pub request: &'a Request,
    pub version: &'a str,
    pub summary: Summary<'a>,
    /// The first page of a staged call's changes, or why they cannot be read.
    pub changes: Option<Result<Changes<'a>, String>>,
}

/// One page of a staged call's changes.
#[derive(Template)]
#[template(path = "changes.html")]
pub(super) struct Changes<'a> {
    pub id: &'a str,
    pub diff: Diff,
}

/// The change to one path.
#[derive(Template)]
#[template(path = "file.html")]
pub(super) struct File<'a> {
    pub id: &'a str,
    pub file: &'a FileDiff,
    /// Whether the reviewer opened it by itself.
    pub is_asked_for: bool,
}

/// Labelled values.
#[derive(Template)]
#[template(path = "facts.html")]
struct Facts<'a> {
    facts: Vec<(Escaped<'a>, Vec<Escaped<'a>>)>,
    class: &'static str,
}

/// A word in a coloured pill.
#[derive(Template)]
#[template(source = r#"<span class="badge {{ self.0 }}">{{ self.1 }}</span>"#, ext = "html")]
struct Badge(&'static str, String);

impl<'a> Facts<'a> {
    fn new(facts: impl IntoIterator<Item = (&'a str, Vec<Escaped<'a>>)>) -> Self {
        let facts = facts.into_iter().filter(|(_, values)| !values.is_empty());
        Self { facts: facts.map(|(label, values)| (Escaped::new(label), values)).collect(), class: "" }
    }
}

fn iter_members(object: &Value) -> impl Iterator<Item = (&str, &Value)> {
    object.as_object().into_iter().flatten().map(|(name, value)| (name.as_str(), value))
}

/// A text as it is, and anything else as JSON.
fn format_value(value: &Value) -> Escaped<'_> {
    value.as_str().map_or_else(|| Escaped::new(value.to_string()), Escaped::new)
}

/// A line for each item or member. A line feed inside one is escaped, lest it pass for two.
fn format_lines(value: &Value) -> Vec<Escaped<'static>> {
    let line = |text: &str| Escaped::new(escape_control_characters(text).into_owned());
    match value {
        Value::Null => Vec::new(),
        Value::Array(items) => items.iter().map(|item| line(&format_value(item).0)).collect(),
        Value::Object(_) => {
            iter_members(value).map(|(name, value)| line(&format!("{name}: {}", format_value(value).0))).collect()
        }
        scalar => vec![line(&format_value(scalar).0)],
    }
}

/// The start of a call, by which to find it in a list.
fn format_headline(request: &Request) -> String {
    let salient_text = ["command", "subject", "url"].iter().find_map(|name| request.arguments[name].as_str());
    match salient_text {
        Some(text) => truncate_for_display(text),
        None if request.arguments.is_null() => String::new(),
        None => truncate_for_display(&request.arguments.to_string()),
    }
}

fn list_badges(request: &Request) -> Vec<Badge> {
    let state = match (request.state, &request.result) {
        (State::Done, Some(result)) if !result.success && result.status != Status::Running => {
            Badge("bad", "failed".into())
        }
        (State::Done, _) => Badge("good", "done".into()),
        (state @ (State::Approved | State::Running), _) => Badge("info", state.to_string()),
        (state @ State::Pending, _) => Badge("warn", state.to_string()),
        (state @ (State::Rejected | State::Unknown), _) => Badge("bad", state.to_string()),
    };
    let summary = Summary::new(request);
    let kind = if summary.is_unsandboxed {
        Some(Badge("alarm", "NO SANDBOX".into()))
    } else if summary.has_grants {
        Some(Badge("", "more access".into()))
    } else {
        request.change.as_ref().map(|_| Badge("", "diff".into()))
    };
    [state].into_iter().chain(kind).collect()
}

fn describe_earlier_call(earlier: &Earlier) -> String {
    match (earlier.state, &earlier.decision) {
        (State::Rejected, Some(step)) => step.summary(),
        (State::Done, _) => "has already run".into(),
        (State::Unknown, _) => "was interrupted, and may have taken effect".into(),
        (state, _) => format!("is {state}"),
    }
}

impl Detail<'_> {
    /// The arguments that have no section of their own.
    fn format_arguments(&self) -> Facts<'_> {
        let has_section = |name| name == "command" && self.summary.command.is_some();
        let others = iter_members(&self.request.arguments).filter(|(name, _)| !has_section(*name));
        Facts::new(others.map(|(name, value)| (name, vec![format_value(value)])))
    }

    /// The grants, with each path as it really resolves.
    fn format_grants(&self) -> Facts<'_> {
        let grants = &self.request.context.review["grants"];
        let kinds = [("Read", "read"), ("Read and write", "write"), ("Connect to", "hosts")];
        Facts { class: "asked", ..Facts::new(kinds.map(|(label, kind)| (label, format_lines(&grants[kind])))) }
    }

    /// What the tool says decides the call's effect. Nothing is left out, whether or not it has a label here.
    fn format_review(&self) -> Facts<'_> {
        let review = &self.request.context.review;
        if !review.is_object() {
            return Facts::new([("review", format_lines(review))]);
        }
        let facts = iter_members(review).filter(|(name, _)| !matches!(*name, "grants" | "unsandboxed"));
        let mut facts =
            Facts::new(facts.map(|(name, value)| {
                (get_label(name), format_limits(name, value).unwrap_or_else(|| format_lines(value)))
            }));
        if self.runs_in_sandbox() {
            let access = Escaped::new("writes the workspace; reads it, system directories and toolchains");
            facts.facts.insert(0, (Escaped::new("Files"), vec![access]));
        }
        facts
    }

    /// Only a built-in tool is known to use the sandbox, whatever another tool's arguments and review look like.
    fn runs_in_sandbox(&self) -> bool {
        let runs_commands = BUILT_IN_TOOLS.iter().any(|tool| tool.runs_commands && tool.name == self.request.tool);
        runs_commands && !self.summary.is_unsandboxed
    }
}

/// The limits on one line, if they are the three that have a wording here.
fn format_limits(name: &str, value: &Value) -> Option<Vec<Escaped<'static>>> {
    let limits = value.as_object().filter(|limits| name == "limits" && limits.len() == 3)?;
    let [time, memory, processes] = ["seconds", "memory_mb", "processes"].map(|name| limits.get(name)?.as_f64());
    Some(vec![Escaped::new(format!("{} s, {} MiB, {} processes", time?, memory?, processes?))])
}

fn get_label(name: &str) -> &str {
    match name {
        "backend" => "Backend",
        "cwd" => "Starts in",
        "network" => "Network",
        "limits" => "Limits",
        "scripts" => "Scripts it names",
        "settings" => "Other settings",
        other => other,
    }
}

fn format_facts<'a>(facts: &'a [Fact<'a>]) -> Facts<'a> {
    let format_fact = |fact: &'a Fact<'a>| {
        let mut label = fact.label.to_owned();
        if let Some(initial) = label.get_mut(..1) {
            initial.make_ascii_uppercase();
        }
        (Escaped::new(label), fact.values.iter().map(|value| Escaped::of(value)).collect())
    };
    Facts { facts: facts.iter().map(format_fact).collect(), class: "" }
}

fn build_change_badge(kind: &ChangeKind) -> Badge {
    let tone = match kind {
        ChangeKind::Added => "good",
        ChangeKind::Modified => "info",
        ChangeKind::Deleted => "bad",
    };
    Badge(tone, kind.to_string())
}

impl File<'_> {
    /// The type, mode and size before and after.
    fn format_sides(&self) -> String {
        [&self.file.before, &self.file.after].into_iter().flatten().map(Side::to_string).collect::<Vec<_>>().join(" → ")
    }

    /// Git's own files are noise to most reviewers, so they start closed.
    fn starts_open(&self) -> bool {
        self.is_asked_for || !self.file.path.starts_with(".git/")
    }
}

fn get_html_tag(kind: &LineKind) -> &'static str {
    match kind {
        LineKind::Context => "div",
        LineKind::Added => "ins",
        LineKind::Removed => "del",
    }
}
