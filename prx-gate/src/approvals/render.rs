//! A request as text. Nothing is cut off, and no text of an agent's can act on the terminal or pass for a line of ours.

use super::summary::{Fact, Summary, TimelineEvent};
use crate::ledger::{Request, State};
use prx_core::text::escape_control_characters;
use serde_json::Value;
use std::fmt::Write;

/// The request on one line.
pub fn line(request: &Request) -> String {
    let arguments = match (&request.arguments, Summary::new(request).command) {
        (Value::Object(arguments), Some(command)) if arguments.len() == 1 => command.to_owned(),
        (Value::Null, _) => "(pruned)".to_owned(),
        (arguments, _) => arguments.to_string(),
    };
    let Request { id, state, tool, created_at, .. } = request;
    format!(
        "{}\n",
        escape_control_characters(&format!("{id}  {state:8}  {}  {tool}  {arguments}", format_time(created_at)))
    )
}

/// All that is known about the request. The arguments come last, where a prompt follows them.
pub fn full(request: &Request) -> String {
    let mut writer = TextWriter(format!("request {} is {}\n", request.id, request.state));
    let summary = Summary::new(request);
    writer.write_field("tool", &request.tool);
    writer.write_facts(&summary.context);
    for event in summary.timeline {
        match event {
            TimelineEvent::Created(at) => writer.write_field("made", &format_time(at)),
            TimelineEvent::Decided(step) => {
                let coverage = step
                    .covers_until
                    .as_ref()
                    .map(|until| format!(", for identical calls too until {}", format_time(until)));
                writer.write_field(
                    "decision",
                    &format!("{} it {}{}", format_time(&step.at), step.summary(), coverage.unwrap_or_default()),
                );
            }
            TimelineEvent::Expires(at) => writer.write_field("expires", &format_time(at)),
        }
    }
    for earlier in &request.earlier {
        let outcome = match (earlier.state, &earlier.decision) {
            (State::Done, _) => "ALREADY RAN".to_owned(),
            (State::Running, _) => "IS RUNNING NOW".to_owned(),
            (State::Unknown, _) => "MAY HAVE RUN".to_owned(),
            (state, decision) => decision.as_ref().map_or_else(|| format!("was {state}"), |step| step.summary()),
        };
        writer
            .write_field("before", &format!("the same call {outcome} ({}, {})", earlier.id, format_time(&earlier.at)));
    }
    if let Some(failure) = summary.start_failure {
        writer.write_field("unstarted", failure);
    }
    writer.write_section("conditions", &request.context.review);
    writer.write_section("arguments", &request.arguments);
    if !summary.outcome.is_empty() {
        writer.0.push_str("result\n");
        writer.write_facts(&summary.outcome);
    }
    if !summary.output.is_empty() {
        writer.write_field("output", summary.output);
    }
    writer.0
}

/// An RFC 3339 time without its fraction of a second.
fn format_time(text: &str) -> String {
    text.split_once('.').map_or_else(|| text.to_owned(), |(whole, _)| format!("{whole}Z"))
}

struct TextWriter(String);

impl TextWriter {
    fn write_facts(&mut self, facts: &[Fact<'_>]) {
        for fact in facts {
            for value in &fact.values {
                self.write_field(fact.label, value);
            }
        }
    }

    fn write_section(&mut self, title: &str, value: &Value) {
        if !value.is_null() {
            let _ = writeln!(self.0, "{title}");
            self.write_value("", value);
        }
    }

    fn write_value(&mut self, label: &str, value: &Value) {
        match value {
            Value::Object(members) if !members.is_empty() => {
                for (name, member) in members {
                    let is_plain = !name.is_empty()
                        && name.chars().all(|letter| letter.is_alphanumeric() || "_-".contains(letter));
                    let name = if is_plain { name.clone() } else { Value::from(name.as_str()).to_string() };
                    self.write_value(&if label.is_empty() { name } else { format!("{label}.{name}") }, member);
                }
            }
            Value::String(text) if !text.is_empty() => self.write_field(label, text),
            other => self.write_field(label, &other.to_string()),
        }
    }

    fn write_field(&mut self, label: &str, text: &str) {
        let label = escape_control_characters(label);
        if text.contains('\n') {
            let _ = writeln!(self.0, "  {label}");
            for line in text.split_terminator('\n') {
                let _ = writeln!(self.0, "    | {}", escape_control_characters(line));
            }
        } else {
            let _ = writeln!(self.0, "  {label:10} {}", escape_control_characters(text));
        }
        // An escape that stands for a hidden character looks like one that was typed.
        if text.split('\n').any(|line| escape_control_characters(line) != line) {
            self.0.push_str("    (this holds control or invisible characters, shown as escapes)\n");
        }
    }
}
