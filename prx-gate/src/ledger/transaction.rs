//! The operations on entries that admission, decisions and runs share.

use super::entry::{Entry, EntryDetails};
use super::error::{LedgerError, Result};
use super::request::{Earlier, Request, Step};
use super::state::{Action, State};
use super::store::{EntryQuery, StoreTransaction};
use super::time::{REQUEST_LIFETIME, RETENTION, Timestamp};
use crate::audit::Record;
use prx_core::ToolResult;
use serde_json::Value;

/// The name under which prx's own decisions are recorded.
pub(super) const PRX: &str = "prx";

/// One transaction of a store, with one timestamp for all that it does.
pub(super) struct Transaction<'a> {
    pub store: &'a dyn StoreTransaction,
    pub now: Timestamp,
}

impl<'a> Transaction<'a> {
    pub fn new(store: &'a dyn StoreTransaction) -> Self {
        Self { store, now: store.get_time() }
    }

    pub fn get_entry(&self, id: &str) -> Result<Option<Entry>> {
        Ok(self.store.find_entries(EntryQuery::Id(id))?.pop())
    }

    pub fn require_entry(&self, id: &str) -> Result<Entry> {
        self.get_entry(id)?.ok_or_else(|| LedgerError::NotFound { id: id.to_owned() })
    }

    /// The one entry whose id starts with `id_prefix`.
    pub fn find_by_prefix(&self, id_prefix: &str) -> Result<Entry> {
        let mut entries = match id_prefix.trim().to_ascii_lowercase().as_str() {
            "" => Vec::new(),
            normalized => self.store.find_entries(EntryQuery::IdPrefix(normalized))?,
        };
        match (entries.pop(), entries.is_empty()) {
            (Some(entry), true) => Ok(entry),
            (Some(_), false) => Err(LedgerError::Ambiguous { id: id_prefix.to_owned() }),
            (None, _) => Err(LedgerError::NotFound { id: id_prefix.to_owned() }),
        }
    }

    /// Stores a new entry, and sets its sequence number and expiry.
    pub fn insert(&self, entry: &mut Entry, details: &EntryDetails) -> Result<()> {
        entry.expires_at = self.compute_expiry(entry);
        entry.seq = self.store.insert_entry(entry, details)?;
        Ok(())
    }

    /// The one function that changes an entry's state. It also stores the entry's other changes.
    pub fn advance(&self, entry: &mut Entry, action: Action) -> Result<()> {
        entry.state = entry.state.after(action).ok_or_else(|| build_wrong_state_error(entry, action))?;
        entry.updated_at = self.now;
        // A run that fails to start must not extend its approval.
        if !matches!(action, Action::Started | Action::Released) {
            entry.expires_at = self.compute_expiry(entry);
        }
        entry.prune_at =
            matches!(entry.state, State::Done | State::Rejected).then(|| self.now.saturating_add(RETENTION));
        self.store.update_entry(entry)
    }

    fn compute_expiry(&self, entry: &Entry) -> Option<Timestamp> {
        // Approved changes may be half applied, so they are always finished.
        let expires = entry.state == State::Pending || (entry.state == State::Approved && entry.change.is_none());
        expires.then(|| self.now.saturating_add(REQUEST_LIFETIME))
    }

    pub fn build_step(&self, action: Action, by: &str, reason: Option<&str>) -> Step {
        let (at, reason) = (self.now.to_rfc3339(), reason.map(str::to_owned));
        Step { action, by: by.to_owned(), at, reason, covers_until: None }
    }

    /// The decision on a call that the standing approval of `approved` covers.
    pub fn build_covered_step(&self, approved: &Entry) -> Step {
        let by = approved.steps.first().map_or("", |step| &step.by);
        self.build_step(Action::Approved, by, Some(&format!("covered by the approval of {}", approved.id)))
    }

    /// Advances the entry by a decision, which is stored with it and logged.
    pub fn record_decision(&self, entry: &mut Entry, step: Step) -> Result<()> {
        let action = step.action;
        entry.state.after(action).ok_or_else(|| build_wrong_state_error(entry, action))?;
        entry.steps.push(step);
        self.advance(entry, action)?;
        let logged = self.log_last_step(entry);
        // What lets a call run must be logged. What stops one must not depend on the log.
        if entry.state == State::Approved { logged } else { Ok(()) }
    }

    pub fn log_last_step(&self, entry: &Entry) -> Result<()> {
        let Some(step) = entry.steps.last() else { return Ok(()) };
        let coverage = step.covers_until.as_ref().map(|until| format!("also covers identical calls until {until}"));
        let reason = match (step.reason.clone(), coverage) {
            (Some(reason), Some(coverage)) => Some(format!("{reason}; {coverage}")),
            (reason, coverage) => reason.or(coverage),
        };
        let (call_id, approval_id, by, decision) = (&entry.call_id, &entry.id, &step.by, step.action.name());
        self.log_record(entry, &Record::Decision { call_id, approval_id, decision, by, reason: reason.as_deref() })
    }

    pub fn log_request(&self, entry: &Entry, arguments: &Value, caller: &str) -> Result<()> {
        let Entry { call_id, tool, id: approval_id, .. } = entry;
        self.log_record(entry, &Record::Request { call_id, tool, arguments, caller, approval_id })
    }

    fn log_record(&self, entry: &Entry, record: &Record<'_>) -> Result<()> {
        if entry.audited { self.store.append_audit_record(record) } else { Ok(()) }
    }

    pub fn set_result(&self, entry: &Entry, result: Option<&ToolResult>) -> Result<()> {
        self.store.set_result(entry.seq, result.map(serde_json::to_string).transpose()?.as_deref())
    }

    /// The entry with all that is known about it.
    pub fn load_request(&self, entry: Entry) -> Result<Request> {
        let details = self.store.get_details(entry.seq)?;
        self.build_request(entry, details.as_ref())
    }

    /// `details` is `None` once they are pruned.
    pub fn build_request(&self, entry: Entry, details: Option<&EntryDetails>) -> Result<Request> {
        Ok(Request {
            earlier: if State::OPEN.contains(&entry.state) { self.find_earlier_calls(&entry)? } else { Vec::new() },
            arguments: serde_json::from_str(details.map_or("null", |details| &details.arguments))?,
            context: serde_json::from_str(details.map_or("{}", |details| &details.context))?,
            result: details.and_then(|details| details.result.as_deref()).map(serde_json::from_str).transpose()?,
            needs_approval: entry.binding.is_some() && (!entry.staged || entry.change.is_some()),
            id: entry.id,
            tool: entry.tool,
            state: entry.state,
            agent: entry.agent,
            key: entry.key,
            call_id: entry.call_id,
            holder: entry.holder,
            change: entry.change,
            replaced_by: entry.replaced_by,
            created_at: entry.created_at.to_rfc3339(),
            updated_at: entry.updated_at.to_rfc3339(),
            expires_at: entry.expires_at.filter(|_| entry.state != State::Running).map(Timestamp::to_rfc3339),
            decisions: entry.steps,
        })
    }

    fn find_earlier_calls(&self, entry: &Entry) -> Result<Vec<Earlier>> {
        let mut earlier = Vec::new();
        for state in [State::Done, State::Rejected, State::Unknown, State::Running] {
            let query = EntryQuery::LatestWithEffect { effect: &entry.effect, state, excluded_seq: entry.seq };
            for mut other in self.store.find_entries(query)? {
                let at = other.updated_at.to_rfc3339();
                earlier.push(Earlier { id: other.id, state, at, decision: other.steps.pop() });
            }
        }
        Ok(earlier)
    }
}

/// The error for an `action` that cannot happen in the state of `entry`.
pub(super) fn build_wrong_state_error(entry: &Entry, action: Action) -> LedgerError {
    let is_resolving = matches!(action, Action::Ran | Action::NotRun);
    let reason = match (entry.state, entry.steps.last()) {
        (State::Unknown, _) => "its outcome is unknown; settle it with `prx approvals resolve`".to_owned(),
        (state, _) if is_resolving => format!("it is {state}, and only an unknown call needs that"),
        (State::Approved | State::Rejected, Some(step)) => {
            format!("the first decision is final, and it {}", step.summary())
        }
        (State::Done, _) => "it has already run".to_owned(),
        (state, _) => format!("it is {state}"),
    };
    let requested = if is_resolving { "resolved" } else { action.name() };
    LedgerError::WrongState { id: entry.id.clone(), state: entry.state, requested, reason }
}
