//! Says what the sandbox refused, so that a model need not guess from "Permission denied".
//!
//! The kernel keeps no record of refused paths that prx could read. So the command's output gives candidates, and the
//! plan and the host decide. Hosts in `blocked` never come from here, but from the proxy's own record.

mod error_lines;
mod finished;
mod network;
mod paths;
mod repository;
mod siblings;

pub(crate) use finished::FinishedCommand;
pub(crate) use siblings::describe_discarded_names;

use prx_core::ToolResult;
use prx_core::result::{Blocked, BlockedKind};
use std::path::Path;

/// How much of each end of the output is searched.
const SEARCHED_BYTES: usize = 32 * 1024;
const MAX_ERROR_LINES: usize = 64;
const MAX_ENTRIES: usize = 16;

/// Adds the refused paths to `result.blocked`, and a note if the command looked for a network that it does not have.
pub(crate) fn explain_denials(finished: &FinishedCommand<'_>, result: &mut ToolResult) {
    if !result.enforced.files {
        return;
    }
    if finished.command.contains("git") {
        result.notes.extend(finished.plan.git_notes.iter().cloned());
    }
    result.notes.extend(siblings::find_private_sibling_note(finished));
    if result.output.is_empty() {
        return;
    }
    let text = get_head_and_tail(&result.output);
    let lowercase = text.to_ascii_lowercase();
    let mut entries = Vec::new();
    let mut error_lines: Vec<_> = error_lines::find_error_lines(&text, &lowercase).take(MAX_ERROR_LINES).collect();
    error_lines.dedup();
    for blocked in
        error_lines.iter().rev().filter_map(|error_line| paths::check_error_line(finished, result.enforced, error_line))
    {
        if entries.len() < MAX_ENTRIES && !entries.contains(&blocked) {
            entries.push(blocked);
        }
    }
    result.notes.extend(network::find_network_note(finished, result, &lowercase));
    result.notes.extend(repository::find_repository_root_note(finished, &lowercase));
    result.notes.extend(repository::find_worktree_note(&entries));
    let is_in_tmp = |blocked: &Blocked| {
        blocked.kind == BlockedKind::Write && Path::new(&blocked.target).parent() == Some(Path::new("/tmp"))
    };
    if !result.enforced.private_tmp && entries.iter().any(is_in_tmp) {
        result.notes.push("this sandbox has no /tmp of its own; put temporary files in $TMPDIR".into());
    }
    result.blocked.append(&mut entries);
}

/// The whole lines at both ends of `output`. Part of a line could name another path.
fn get_head_and_tail(output: &str) -> String {
    if output.len() <= 2 * SEARCHED_BYTES {
        return output.to_owned();
    }
    let head = &output[..output.floor_char_boundary(SEARCHED_BYTES)];
    let tail = &output[output.ceil_char_boundary(output.len() - SEARCHED_BYTES)..];
    let (head, tail) = (head.rsplit_once('\n').unwrap_or_default().0, tail.split_once('\n').unwrap_or_default().1);
    format!("{head}\n{tail}")
}

#[cfg(test)]
mod tests;
