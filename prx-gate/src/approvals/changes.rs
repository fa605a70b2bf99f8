//! Applying and deleting the changes of staged calls, once they are requests. Every function blocks.
//!
//! An apply is marked in the state directory before its approval is stored, and unmarked after its end is. Whichever
//! process next finds the marker finishes the apply.

use crate::ledger::{Decider, Ledger, LedgerError, Request, Result, State};
use prx_core::text::truncate_for_display;
use prx_core::{Dirs, ToolResult};
use prx_workspace::Error;
use prx_workspace::staged::{self, Changes, Ending, Outcome, Turn};

/// How many of the paths in conflict a message names.
const MAX_NAMED_CONFLICTS: usize = 50;

pub(super) fn open_changes(dirs: &Dirs, change_id: &str) -> Result<Changes> {
    Changes::open(&dirs.state, change_id).map_err(to_ledger_error)
}

/// Approves the request `id` of a staged call, and applies its changes.
pub(super) fn approve_and_apply(ledger: &Ledger, dirs: &Dirs, id: &str, decider: &Decider) -> Result<Request> {
    let lock = lock_and_mark(dirs, id)?;
    let approved = ledger.approve(id, decider, None);
    finish_apply(ledger, dirs, &lock, id)?;
    approved.and_then(|_| ledger.show(id))
}

/// Applies the approved changes of the request `id`, whether or not the process that approved them is alive.
pub(super) fn apply_approved(ledger: &Ledger, dirs: &Dirs, id: &str) -> Result<()> {
    finish_apply(ledger, dirs, &lock_and_mark(dirs, id)?, id)
}

/// Whether an apply is in progress or was interrupted. It costs one system call.
pub(super) fn has_unfinished_apply(dirs: &Dirs) -> bool {
    staged::is_apply_due(&dirs.state)
}

/// Waits for an apply that is in progress, and finishes those that a dead process left. Returns the first error.
pub(super) fn finish_interrupted_applies(ledger: &Ledger, dirs: &Dirs) -> Result<()> {
    let lock = Turn::wait(&dirs.state).map_err(to_ledger_error)?;
    let mut outcome = Ok(());
    for id in lock.marked().map_err(to_ledger_error)? {
        // One that fails must not block the others.
        outcome = outcome.and(finish_apply(ledger, dirs, &lock, &id));
    }
    outcome
}

fn lock_and_mark(dirs: &Dirs, id: &str) -> Result<Turn> {
    let lock = Turn::wait(&dirs.state).map_err(to_ledger_error)?;
    lock.mark(id).map_err(to_ledger_error)?;
    Ok(lock)
}

/// Takes the marked request `id` from its current state to its final one.
fn finish_apply(ledger: &Ledger, dirs: &Dirs, lock: &Turn, id: &str) -> Result<()> {
    if let Some(Request { change: Some(change_id), state, result, .. }) = ledger.get(id)?
        && state != State::Pending
    {
        if state == State::Approved {
            let Ending { outcome, notes } = match Changes::open(&dirs.state, &change_id) {
                Err(error @ (Error::Gone | Error::Damaged { .. })) => {
                    Ending { outcome: Outcome::Failed { reason: error.to_string() }, notes: Vec::new() }
                }
                opened => opened.and_then(|changes| changes.apply(lock, dirs)).map_err(|error| {
                    to_ledger_error(format!(
                        "request {id} may be applied in part, and prx goes on when it next runs: {error}"
                    ))
                })?,
            };
            let mut result = result.unwrap_or_else(|| ToolResult::ok(""));
            result.notes.extend(notes);
            ledger.settle_changes(id, &result, describe_failure(outcome).as_deref())?;
        }
        if let Err(error) = staged::discard(&dirs.state, &change_id) {
            tracing::warn!("{error}");
        }
    }
    lock.unmark(id);
    Ok(())
}

fn describe_failure(outcome: Outcome) -> Option<String> {
    match outcome {
        Outcome::Applied => None,
        Outcome::Failed { reason } => Some(reason),
        Outcome::Conflict { paths } => {
            let mut names: Vec<String> =
                paths.iter().take(MAX_NAMED_CONFLICTS).map(|path| truncate_for_display(path)).collect();
            if paths.len() > names.len() {
                names.push(format!("and {} more", paths.len() - names.len()));
            }
            Some(format!("the workspace has changed meanwhile at {}; run the command again", names.join(", ")))
        }
    }
}

/// Deletes the changes that no open request names: rejected, expired, or left by a process that died before it stored
/// its request. A failure is logged, and the next caller tries again.
pub(crate) fn delete_orphaned_changes(ledger: &Ledger, dirs: &Dirs) {
    if let Err(error) = try_delete_orphaned_changes(ledger, dirs) {
        tracing::warn!("{error}");
    }
}

fn try_delete_orphaned_changes(ledger: &Ledger, dirs: &Dirs) -> Result<()> {
    staged::remove_leftovers(&dirs.state);
    // Listed before the ledger is read: changes that are listed already have their request, if they ever get one.
    let stored_ids = staged::held(&dirs.state);
    if stored_ids.is_empty() {
        return Ok(());
    }
    let open_ids = ledger.list_open_changes()?;
    for change_id in stored_ids.iter().filter(|change_id| !open_ids.contains(*change_id)) {
        staged::discard(&dirs.state, change_id).map_err(to_ledger_error)?;
    }
    Ok(())
}

fn to_ledger_error(error: impl ToString) -> LedgerError {
    LedgerError::Changes(error.to_string())
}
