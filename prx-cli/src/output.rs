//! Writing to the standard streams, where a reader that has gone is no failure.

use anyhow::Context;
use prx_core::text::{escape_control_characters, escape_json};
use serde::Serialize;
use std::fmt::Display;
use std::io::{self, Write};

/// Writes `text` to stdout as it is.
pub fn text(text: &str) -> anyhow::Result<()> {
    let mut stdout = io::stdout().lock();
    unless_closed(stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()))
}

/// Writes `value` to stdout as one line of JSON.
pub fn json(value: &impl Serialize) -> anyhow::Result<()> {
    text(&(to_json(value)? + "\n"))
}

/// `outcome`, after its error has been printed as `{"error": ...}` if JSON was asked for.
pub fn error_as_json<T>(wants_json: bool, outcome: anyhow::Result<T>) -> anyhow::Result<T> {
    if wants_json && let Err(error) = &outcome {
        // The first error is the one to report.
        let _ = json(&serde_json::json!({ "error": format!("{error:#}") }));
    }
    outcome
}

/// `value` as JSON in which nothing acts on a terminal.
pub fn to_json(value: &impl Serialize) -> anyhow::Result<String> {
    Ok(escape_json(serde_json::to_string(value)?))
}

/// Writes one line of prx's own to stderr, with whatever would act on a terminal escaped.
pub fn print_error(message: impl Display) {
    let _ = io::stderr().write_all(format!("prx: {}\n", escape_control_characters(&message.to_string())).as_bytes());
}

/// `written`, unless it failed only because the reader has gone.
pub fn unless_closed(written: io::Result<()>) -> anyhow::Result<()> {
    match written {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        other => other.context("cannot write to standard output"),
    }
}
