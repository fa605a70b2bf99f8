//! The ledger and file operations of a staged call, which runs on an overlay and then asks about its changes.

use crate::approvals::delete_orphaned_changes;
use crate::ledger::{Admission, Decider, Ledger, LedgerError, NewCall, Request, Run, State};
use prx_core::blocking::run_blocking;
use prx_core::{Config, Dirs, Status, ToolResult};
use prx_workspace::Error;
use prx_workspace::staged::{Changes, Collected, Stage};
use std::sync::Arc;

/// How many paths a result lists. The diff has them all.
const MAX_LISTED_CHANGES: usize = 10_000;

/// The outcome of one attempt at a staged call.
pub(super) enum StagedAttempt {
    /// The call has its result, and no changes to decide on.
    Finished(Box<ToolResult>),
    /// This attempt's changes are now a request.
    Proposed(Box<Request>),
    /// An identical call has this request already.
    Existing(Box<Request>),
    /// Nothing ran, for this reason.
    Unstageable(String),
}

/// Admits a staged call that has a key. `None` if the key belongs to an open request to run the call unstaged, which
/// this call and every repeat of it would otherwise replace.
pub(super) async fn admit_keyed(ledger: &Ledger, new_call: NewCall) -> Result<Option<Admission>, LedgerError> {
    let awaits_unstaged_run =
        |request: Request| request.needs_approval && request.change.is_none() && !request.state.is_settled();
    let admit = move |ledger: &Ledger| {
        if ledger.find_existing(&new_call)?.is_some_and(awaits_unstaged_run) {
            return Ok(None);
        }
        ledger.admit(&new_call).map(Some)
    };
    ledger.run_blocking(admit).await
}

/// Ends an attempt in which nothing ran because of `obstacle`, and leaves its key unused.
pub(super) async fn abandon(ledger: &Ledger, run: Option<Run>, obstacle: String) -> Result<StagedAttempt, LedgerError> {
    if let Some(run) = run {
        ledger.run_blocking(move |_| run.release()).await?;
    }
    Ok(StagedAttempt::Unstageable(obstacle))
}

/// Reads what the tool wrote to `stage`, and lists it in `result`. `None` if there is nothing to decide on.
pub(super) async fn collect_changes(
    stage: Stage,
    result: &mut ToolResult,
    config: &Arc<Config>,
    dirs: &Arc<Dirs>,
) -> Option<Changes> {
    result.changes = Some(Vec::new());
    if result.status == Status::Unknown {
        // Any effect that it had is confined to the overlay.
        let error = "the sandbox was lost while the command ran, and its changes were discarded; run it again";
        (result.status, result.error) = (Status::SandboxError, Some(error.to_owned()));
    }
    let stage = stage.unless_untouched()?;
    if matches!(result.status, Status::Cancelled | Status::SandboxError) {
        // Dropping the stage deletes files. If that fails, the next maintenance deletes them.
        let _ = run_blocking(move || drop(stage)).await;
        return None;
    }

    let (config, dirs) = (Arc::clone(config), Arc::clone(dirs));
    let collect =
        move || stage.collect(config.sandbox.protected_paths.as_deref(), config.resources.max_staged_mb, &dirs);
    let (status, error) = match run_blocking(collect).await {
        Ok(Ok(Collected { changes, notes })) => {
            result.notes.extend(notes);
            if let Some(changes) = &changes {
                list_changes(changes, result);
            }
            return changes;
        }
        Ok(Err(error @ Error::TooLarge { .. })) => (Status::MemoryLimit, error.to_string()),
        Ok(Err(error)) => (Status::SandboxError, format!("the staged changes were discarded: {error}")),
        Err(error) => (Status::SandboxError, format!("the staged changes were discarded: {error}")),
    };
    (result.status, result.success, result.error) = (status, false, Some(error));
    None
}

fn list_changes(changes: &Changes, result: &mut ToolResult) {
    let all_changes = changes.list();
    if all_changes.len() > MAX_LISTED_CHANGES {
        result.notes.push(format!("`changes` lists the first {MAX_LISTED_CHANGES} of {} paths", all_changes.len()));
    }
    result.changes = Some(all_changes.take(MAX_LISTED_CHANGES).collect());
}

/// Ends an attempt that left no changes, and stores `result` if the call has a key.
pub(super) async fn finish_unchanged(
    ledger: &Ledger,
    run: Option<Run>,
    result: ToolResult,
) -> Result<StagedAttempt, LedgerError> {
    let result = match run {
        Some(run) => ledger.run_blocking(move |_| run.finish(&result).map(|()| result)).await?,
        None => result,
    };
    Ok(StagedAttempt::Finished(Box::new(result)))
}

/// The changes of one attempt, on their way to a reviewer.
pub(super) struct Proposal {
    pub new_call: NewCall,
    /// The attempt's id in the audit log.
    pub call_id: String,
    pub changes: Changes,
    pub result: ToolResult,
}

impl Proposal {
    /// Stores the request. `run` is set for a call with a key, which was admitted before it ran.
    pub(super) async fn submit(
        self,
        ledger: &Ledger,
        dirs: &Arc<Dirs>,
        run: Option<Run>,
    ) -> Result<StagedAttempt, LedgerError> {
        let dirs = Arc::clone(dirs);
        let submit = move |ledger: &Ledger| {
            let attempt = self.store_request(ledger, &dirs, run);
            delete_orphaned_changes(ledger, &dirs);
            attempt
        };
        ledger.run_blocking(submit).await
    }

    fn store_request(self, ledger: &Ledger, dirs: &Dirs, run: Option<Run>) -> Result<StagedAttempt, LedgerError> {
        let run = match run {
            Some(run) => run,
            None => match self.admit_keyless(ledger, dirs)? {
                Admission::Start(run) => run,
                Admission::Follow(request) => return Ok(StagedAttempt::Existing(request)),
            },
        };
        Ok(StagedAttempt::Proposed(Box::new(run.propose(self.changes.id(), &self.call_id, &self.result)?)))
    }

    /// Identical calls share one open request, unless its changes can no longer be applied or differ from these.
    fn admit_keyless(&self, ledger: &Ledger, dirs: &Dirs) -> Result<Admission, LedgerError> {
        let admission = ledger.admit(&self.new_call)?;
        let is_outdated = |stored: Changes| stored.has_conflicts() || !stored.has_effect_of(&self.changes);
        if let Admission::Follow(request) = &admission
            && let (State::Pending, Some(change_id)) = (request.state, &request.change)
            && Changes::open(&dirs.state, change_id).is_ok_and(is_outdated)
        {
            let decider = Decider::new("prx").because("the same call has run again, with other changes");
            // This fails if a reviewer has decided the request meanwhile, which ends it too.
            let _ = ledger.withdraw(&request.id, &decider);
            return ledger.admit(&self.new_call);
        }
        Ok(admission)
    }
}
