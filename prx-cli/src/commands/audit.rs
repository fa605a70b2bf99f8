//! `prx audit`.

use crate::output;
use prx_core::text::escape_control_characters;
use prx_gate::audit::{AuditError, AuditLog, Entry, Verification};
use prx_shell::Dirs;
use serde_json::Value;
use std::io::{self, BufWriter, Write};
use std::process::ExitCode;

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// Print the log, oldest first
    List {
        /// Print a JSON array of whole entries
        #[arg(long)]
        json: bool,
        /// Only the newest COUNT entries
        #[arg(long, short = 'n', value_name = "COUNT")]
        last: Option<usize>,
    },
    /// Check that no line was altered or removed; exit 1 and name the first if one was
    Verify,
}

pub fn run(command: Command) -> anyhow::Result<ExitCode> {
    let log = AuditLog::new(Dirs::from_env()?.state);
    match command {
        Command::List { json, last: None } => list(log.entries()?, json),
        Command::List { json, last: Some(count) } => {
            list(log.page(None, count)?.entries.into_iter().rev().map(Ok), json)
        }
        Command::Verify => verify(&log),
    }
}

fn verify(log: &AuditLog) -> anyhow::Result<ExitCode> {
    let (report, code) = match log.verify()? {
        Verification::Intact { last_hash: None, .. } => (format!("ok: {} has no entries", log.path().display()), 0),
        Verification::Intact { entries, last_hash: Some(hash) } => {
            (format!("ok: {entries} {}; the last hash is {hash}", if entries == 1 { "entry" } else { "entries" }), 0)
        }
        Verification::Broken(fault) => (format!("broken: {fault}"), 1),
    };
    output::text(&format!("{}\n", escape_control_characters(&report)))?;
    Ok(code.into())
}

fn list(entries: impl Iterator<Item = Result<Entry, AuditError>>, json: bool) -> anyhow::Result<ExitCode> {
    let mut stdout = BufWriter::new(io::stdout().lock());
    let mut is_first = true;
    for entry in entries {
        let written = match (entry?, json) {
            (entry, true) => write!(stdout, "{}\n{}", if is_first { "[" } else { "," }, entry.to_json()),
            (entry, false) => writeln!(stdout, "{}", escape_control_characters(&summary(&entry))),
        };
        if written.is_err() {
            return output::unless_closed(written).map(|()| ExitCode::SUCCESS);
        }
        is_first = false;
    }
    let ending = match (json, is_first) {
        (true, true) => "[]\n",
        (true, false) => "\n]\n",
        (false, _) => "",
    };
    output::unless_closed(stdout.write_all(ending.as_bytes()).and_then(|()| stdout.flush()))?;
    Ok(ExitCode::SUCCESS)
}

/// The entry on one line. The agent's own text comes last, so that it cannot pose as another field.
fn summary(entry: &Entry) -> String {
    let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    let field = |name, before: &str, after: &str| {
        let value = entry.details.get(name).filter(|value| !value.is_null());
        value.map(|value| format!("{before}{}{after}", text(value))).unwrap_or_default()
    };
    let what = match entry.event.as_str() {
        "end" => field("status", "", "") + &field("exit_code", " with ", "") + &field("duration_ms", " after ", " ms"),
        "decision" => field("decision", "", "") + &field("by", " by ", "") + &field("reason", ": ", ""),
        "connection" if entry.details.get("allowed") == Some(&Value::Bool(true)) => field("target", "allowed ", ""),
        "connection" => field("target", "refused ", ""),
        _ => match entry.details.get("arguments") {
            Some(Value::Object(only)) if only.len() == 1 && only.contains_key("command") => {
                field("tool", "", ": ") + &text(&only["command"])
            }
            _ => field("tool", "", " ") + &field("arguments", "", ""),
        },
    };
    format!("{:>6}  {}  {:8.8}  {:10}  {what}", entry.seq, entry.time, entry.call_id, entry.event)
}
