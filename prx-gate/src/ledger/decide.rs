//! What a reviewer can do. Each method takes an id or an unambiguous start of one, and returns the request after it.

use super::entry::Entry;
use super::error::{LedgerError, Result};
use super::handle::Ledger;
use super::request::{Request, Step};
use super::state::{Action, State};
use super::store::EntryQuery;
use super::time::{REJECTION_LIFETIME, RETENTION};
use super::transaction::{Transaction, build_wrong_state_error};
use prx_core::ToolResult;
use std::time::Duration;

const MAX_REASON_BYTES: usize = 16 << 10;

/// Who decides, and why.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Decider {
    /// The name that the request and the audit log give.
    pub by: String,
    /// The reason. The caller of a rejected call is told it.
    pub reason: Option<String>,
}

impl Decider {
    /// A decision by `name`, with no reason given.
    pub fn new(name: impl Into<String>) -> Self {
        Self { by: name.into(), reason: None }
    }

    /// The same, with a reason.
    #[must_use]
    pub fn because(self, reason: impl Into<String>) -> Self {
        Self { reason: Some(reason.into()), ..self }
    }

    fn build_step(&self, transaction: &Transaction<'_>, action: Action) -> Step {
        let reason = self.reason.as_deref().map(str::trim).filter(|reason| !reason.is_empty());
        transaction.build_step(action, &self.by, reason)
    }
}

impl Ledger {
    /// Lets the call run once. With `duration`, identical calls need no approval for that long.
    pub fn approve(&self, id: &str, decider: &Decider, duration: Option<Duration>) -> Result<Request> {
        if duration.is_some_and(|duration| duration.is_zero() || duration > RETENTION) {
            return Err(LedgerError::Invalid("an approval can cover a time above zero and up to 30 days".to_owned()));
        }
        self.decide_entry(id, decider, |transaction, entry| {
            let step = decider.build_step(transaction, Action::Approved);
            let Some(duration) = duration else { return transaction.record_decision(entry, step) };
            if entry.staged {
                let problem = "each staged run has changes of its own, so one approval cannot cover others";
                return Err(LedgerError::Invalid(format!("{problem}; approve it without a time")));
            }
            let until = transaction.now.saturating_add(duration);
            transaction.record_decision(entry, Step { covers_until: Some(until.to_rfc3339()), ..step })?;
            transaction.store.set_standing_decision(entry, true, until)?;
            approve_identical_requests(transaction, entry)
        })
    }

    /// Ends the request without a run. For an hour, identical calls without a key get the same result.
    pub fn reject(&self, id: &str, decider: &Decider) -> Result<Request> {
        self.decide_entry(id, decider, |transaction, entry| {
            transaction.record_decision(entry, decider.build_step(transaction, Action::Rejected))?;
            transaction.store.set_standing_decision(entry, false, transaction.now.saturating_add(REJECTION_LIFETIME))
        })
    }

    /// Takes back a request that has not started, and ends the time for which its approval covers identical calls.
    pub fn withdraw(&self, id: &str, decider: &Decider) -> Result<Request> {
        self.decide_entry(id, decider, |transaction, entry| {
            if entry.state == State::Approved && entry.change.is_some() {
                // The changes may be half applied.
                return Err(build_wrong_state_error(entry, Action::Withdrawn));
            }
            let step = decider.build_step(transaction, Action::Withdrawn);
            let was_standing = revoke_standing_approval(transaction, entry)?;
            if !was_standing || entry.state.after(Action::Withdrawn).is_some() {
                return transaction.record_decision(entry, step);
            }
            // The call has started, so only its standing approval ends. That must not depend on the audit log.
            entry.steps.push(step);
            transaction.store.update_entry(entry)?;
            transaction.log_last_step(entry).or(Ok(()))
        })
    }

    /// Settles an unknown call. If it `ran`, repeats are told so; if not, it may start once more.
    pub fn resolve(&self, id: &str, decider: &Decider, ran: bool) -> Result<Request> {
        self.decide_entry(id, decider, |transaction, entry| {
            let step = decider.build_step(transaction, if ran { Action::Ran } else { Action::NotRun });
            let mut result = ToolResult::ok("");
            result.notes.push(format!("the call was interrupted and its output is lost, but it {}", step.summary()));
            transaction.record_decision(entry, step)?;
            transaction.set_result(entry, ran.then_some(&result))
        })
    }

    fn decide_entry(
        &self,
        id_prefix: &str,
        decider: &Decider,
        decide: impl Fn(&Transaction<'_>, &mut Entry) -> Result<()>,
    ) -> Result<Request> {
        if decider.by.len() + decider.reason.as_ref().map_or(0, String::len) > MAX_REASON_BYTES {
            return Err(LedgerError::Invalid("the reason is over 16 KiB; give a shorter one".to_owned()));
        }
        let not_found = || LedgerError::NotFound { id: id_prefix.to_owned() };
        // An expiry is committed separately, as a refused decision would roll it back after it was logged.
        let id =
            self.read_fresh(|transaction| transaction.find_by_prefix(id_prefix).map(Some), |_, entry| Ok(entry.id))?;
        let id = id.ok_or_else(not_found)?;
        self.write(|transaction| {
            let mut entry = transaction.find_fresh(|transaction| transaction.get_entry(&id))?.ok_or_else(not_found)?;
            decide(transaction, &mut entry)?;
            transaction.load_request(entry)
        })
    }
}

/// Approves the pending requests that the standing approval of `approved` covers.
fn approve_identical_requests(transaction: &Transaction<'_>, approved: &Entry) -> Result<()> {
    let Some(binding) = &approved.binding else { return Ok(()) };
    for entry in transaction.store.find_entries(EntryQuery::PendingWithBinding { effect: &approved.effect, binding })? {
        if let Some(mut entry) = transaction.refresh(entry)?.filter(|entry| entry.state == State::Pending) {
            transaction.record_decision(&mut entry, transaction.build_covered_step(approved))?;
        }
    }
    Ok(())
}

/// Returns whether `entry` had an approval that still covered identical calls.
fn revoke_standing_approval(transaction: &Transaction<'_>, entry: &Entry) -> Result<bool> {
    let Some(binding) = &entry.binding else { return Ok(false) };
    let is_standing = transaction
        .store
        .get_standing_decision(binding)?
        .is_some_and(|decision| decision.entry_id == entry.id && decision.approves && decision.until > transaction.now);
    if is_standing {
        transaction.store.delete_standing_decision(entry)?;
    }
    Ok(is_standing)
}
