//! The exclusive right to run a call, and the record of its outcome.

use super::entry::Entry;
use super::error::{LedgerError, Result};
use super::handle::Ledger;
use super::request::Request;
use super::state::{Action, State};
use super::store::LivenessLock;
use super::transaction::{PRX, Transaction};
use prx_core::{Status, ToolResult};
use std::time::Duration;

/// How long the end of a run waits for the store. Timing out makes the call `unknown`.
const FINISH_LOCK_TIMEOUT: Duration = Duration::from_secs(60);

/// A running entry, with its liveness lock.
#[derive(Debug)]
pub(super) struct Claim {
    pub id: String,
    call_id: String,
    /// Whether the entry was created for this run, and so is deleted if the run does not happen.
    is_new: bool,
    _liveness_lock: Box<dyn LivenessLock>,
}

impl Claim {
    pub fn for_new_entry(transaction: &Transaction<'_>, entry: Entry) -> Result<Self> {
        Self::acquire(transaction, entry, true)
    }

    /// Consumes the approval of `entry`.
    pub fn for_approved_entry(transaction: &Transaction<'_>, mut entry: Entry) -> Result<Self> {
        transaction.advance(&mut entry, Action::Started)?;
        transaction.set_result(&entry, None)?;
        Self::acquire(transaction, entry, false)
    }

    fn acquire(transaction: &Transaction<'_>, entry: Entry, is_new: bool) -> Result<Self> {
        let _liveness_lock = transaction.store.acquire_liveness_lock(entry.seq)?;
        Ok(Self { id: entry.id, call_id: entry.call_id, is_new, _liveness_lock })
    }
}

/// The exclusive right to run one entry.
///
/// Dropped before [`Self::begin`], it is released. Dropped after, or lost with the process, the call is `unknown`.
#[derive(Debug)]
pub struct Run {
    ledger: Ledger,
    claim: Claim,
    releases_on_drop: bool,
}

impl Run {
    /// `claim` must be committed.
    pub(super) fn new(ledger: &Ledger, claim: Claim) -> Self {
        Self { ledger: ledger.with_lock_timeout(FINISH_LOCK_TIMEOUT), claim, releases_on_drop: true }
    }

    /// The entry's id.
    pub fn id(&self) -> &str {
        &self.claim.id
    }

    /// The id that every attempt at this call has.
    pub fn call_id(&self) -> &str {
        &self.claim.call_id
    }

    /// Declares that the side effect may happen from now on.
    pub fn begin(&mut self) {
        self.releases_on_drop = false;
    }

    /// Leaves the approval and the key unused, as nothing has run.
    pub fn release(mut self) -> Result<()> {
        self.releases_on_drop = false;
        self.release_entry(None)
    }

    /// Records the result. `sandbox_error` and `denied` release the approval and the key; `unknown` waits for a person.
    pub fn finish(mut self, result: &ToolResult) -> Result<()> {
        self.begin();
        if matches!(result.status, Status::SandboxError | Status::Denied) {
            return self.release_entry(Some(result));
        }
        match self.store_result(result) {
            // A disk that is too full for the output may still take the fact that the call ran.
            Err(LedgerError::Storage { .. }) if !result.output.is_empty() => {
                let mut without_output = result.clone();
                let output_bytes = std::mem::take(&mut without_output.output).len() as u64;
                without_output.omitted_bytes = Some(result.omitted_bytes.unwrap_or(0).saturating_add(output_bytes));
                without_output.notes.push("the output could not be stored".to_owned());
                self.store_result(&without_output)
            }
            outcome => outcome,
        }
    }

    /// Converts a staged run into a request for the changes `change_id`. `call_id` is the run's id in the audit log,
    /// where it may have started before the entry existed.
    pub fn propose(mut self, change_id: &str, call_id: &str, result: &ToolResult) -> Result<Request> {
        self.begin();
        self.update_entry(|transaction, mut entry| {
            (entry.change, entry.call_id) = (Some(change_id.to_owned()), call_id.to_owned());
            transaction.advance(&mut entry, Action::Proposed)?;
            transaction.set_result(&entry, Some(result))?;
            let request = transaction.load_request(entry.clone())?;
            transaction.log_request(&entry, &request.arguments, &request.context.caller)?;
            Ok(request)
        })
    }

    fn store_result(&self, result: &ToolResult) -> Result<()> {
        self.update_entry(|transaction, mut entry| {
            transaction.set_result(&entry, Some(result))?;
            if result.status != Status::Unknown {
                return transaction.advance(&mut entry, Action::Finished);
            }
            let step = transaction.build_step(Action::Interrupted, PRX, result.error.as_deref());
            transaction.record_decision(&mut entry, step)
        })
    }

    fn release_entry(&self, failure: Option<&ToolResult>) -> Result<()> {
        self.update_entry(|transaction, mut entry| {
            if self.claim.is_new {
                return transaction.store.delete_entry(entry.seq);
            }
            if failure.is_some() {
                // A server would otherwise retry at once, without end.
                entry.holder = None;
                transaction.set_result(&entry, failure)?;
            }
            transaction.advance(&mut entry, Action::Released)
        })
    }

    fn update_entry<T>(&self, mut update: impl FnMut(&Transaction<'_>, Entry) -> Result<T>) -> Result<T> {
        self.ledger.write(|transaction| update(transaction, transaction.require_entry(self.id())?))
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        if self.releases_on_drop {
            // If this fails the call is `unknown`, which is the safe outcome.
            let _ = self.release_entry(None);
        }
    }
}

impl Ledger {
    /// Ends the approved staged call `id`: its changes are in the workspace, unless there is a `failure`.
    pub fn settle_changes(&self, id: &str, result: &ToolResult, failure: Option<&str>) -> Result<()> {
        self.write(|transaction| {
            let mut entry = transaction.require_entry(id)?;
            transaction.set_result(&entry, Some(result))?;
            let action = if failure.is_some() { Action::NotApplied } else { Action::Applied };
            transaction.record_decision(&mut entry, transaction.build_step(action, PRX, failure))
        })
    }

    /// Stores why the server that holds the approved call `id` cannot run it, and leaves it to the next identical call.
    pub fn release_hold(&self, id: &str, failure: &ToolResult) -> Result<()> {
        self.write(|transaction| match transaction.get_entry(id)? {
            Some(mut entry) if entry.state == State::Approved && entry.change.is_none() => {
                entry.holder = None;
                transaction.store.update_entry(&entry)?;
                transaction.set_result(&entry, Some(failure))
            }
            _ => Ok(()),
        })
    }
}
