//! Whether a call starts, waits, or already has its result.

use super::entry::{Entry, EntryDetails};
use super::error::{LedgerError, Result};
use super::handle::Ledger;
use super::identity::{HashedCall, compute_binding};
use super::new_call::{ApprovalRequirement, NewCall};
use super::request::{Context, Request};
use super::run::{Claim, Run};
use super::state::{Action, State};
use super::store::EntryQuery;
use super::transaction::{PRX, Transaction};
use crate::id::random_id;
use serde_json::Value;

/// How many old entries each new one prunes. More than one, so that a backlog shrinks.
const PRUNED_PER_CALL: u32 = 4;

/// The ledger's response to a call.
#[derive(Debug)]
pub enum Admission {
    /// The start is durable, and this caller alone runs it.
    Start(Run),
    /// This entry stands for the call. It may be settled already.
    Follow(Box<Request>),
}

/// An [`Admission`] before its commit. It has no [`Run`], whose drop would open a second transaction.
enum UncommittedAdmission {
    Start(Claim),
    Follow(Box<Request>),
}

/// The entry whose standing decision answers a call.
enum StandingEntry {
    Approved(Entry),
    Rejected(Entry),
}

impl Ledger {
    /// Decides in one transaction whether `call` starts now, and stores a request if it needs one.
    pub fn admit(&self, call: &NewCall) -> Result<Admission> {
        let call = HashedCall::new(call)?;
        Ok(match self.write(|transaction| transaction.admit(&call))? {
            UncommittedAdmission::Start(claim) => Admission::Start(Run::new(self, claim)),
            UncommittedAdmission::Follow(request) => Admission::Follow(request),
        })
    }

    /// The entry that stands for `call`, if there is one. It starts nothing, and creates no ledger.
    pub fn find_existing(&self, call: &NewCall) -> Result<Option<Request>> {
        let call = HashedCall::new(call)?;
        self.read_fresh(
            |transaction| transaction.find_existing(&call),
            |transaction, entry| transaction.load_request(entry),
        )
    }

    /// The approved request for `call`, whatever the review that it is bound to. It creates no ledger.
    pub fn find_approved(&self, call: &NewCall) -> Result<Option<Request>> {
        let call = HashedCall::new(call)?;
        self.read_fresh(
            |transaction| Ok(transaction.find_identical(&call, State::Approved)?.pop()),
            |transaction, entry| transaction.load_request(entry),
        )
    }
}

impl Transaction<'_> {
    fn admit(&self, call: &HashedCall<'_>) -> Result<UncommittedAdmission> {
        let Some(mut entry) = self.find_fresh(|transaction| transaction.find_existing(call))? else {
            return self.create_entry(call, None);
        };
        if entry.state.after(Action::Replaced).is_some() && entry.change.is_none() {
            if entry.binding != call.binding {
                return self.replace_entry(entry, call);
            }
            if entry.state == State::Approved {
                return Claim::for_approved_entry(self, entry).map(UncommittedAdmission::Start);
            }
        }
        if entry.state == State::Pending && entry.holder.is_none() && call.new.holder.is_some() {
            entry.holder.clone_from(&call.new.holder);
            self.store.update_entry(&entry)?;
        }
        self.follow_entry(entry)
    }

    fn follow_entry(&self, entry: Entry) -> Result<UncommittedAdmission> {
        Ok(UncommittedAdmission::Follow(Box::new(self.load_request(entry)?)))
    }

    /// The entry that stands for `call`.
    fn find_existing(&self, call: &HashedCall<'_>) -> Result<Option<Entry>> {
        let followed = call.new.followed_id.as_deref().map(|id| self.get_entry(id)).transpose()?.flatten();
        if let Some(entry) = followed.filter(|entry| entry.identity == call.identity) {
            return Ok(Some(entry));
        }
        let Some(key) = &call.new.key else { return self.find_shared(call) };
        match self.store.find_entries(EntryQuery::Key { agent: &call.new.agent, key })?.pop() {
            Some(entry) if entry.identity != call.identity => {
                Err(LedgerError::KeyReused { key: key.clone(), id: entry.id })
            }
            entry => Ok(entry),
        }
    }

    /// The entry that a call without a key shares with identical calls.
    fn find_shared(&self, call: &HashedCall<'_>) -> Result<Option<Entry>> {
        let has_same_binding = |entry: &Entry| entry.binding == call.binding;
        if let Some(approved) = self.find_identical(call, State::Approved)?.into_iter().find(has_same_binding) {
            return Ok(Some(approved));
        }
        // An interrupted call may have changed the very files that its approval was bound to.
        let running = self.find_identical(call, State::Running)?;
        for entry in self.find_identical(call, State::Unknown)?.iter().chain(&running) {
            if entry.state == State::Unknown || self.is_stale(entry)? {
                return Ok(Some(entry.clone()));
            }
        }
        match self.find_standing_entry(call)? {
            Some(StandingEntry::Rejected(entry)) => return Ok(Some(entry)),
            Some(StandingEntry::Approved(_)) => return Ok(None),
            None => {}
        }
        if let Some(rejected) = self.find_reworded_rejection(call)? {
            return Ok(Some(rejected));
        }
        Ok(self.find_identical(call, State::Pending)?.into_iter().chain(running).find(has_same_binding))
    }

    /// The entries in `state` that have the identity and the key of `call`.
    fn find_identical(&self, call: &HashedCall<'_>, state: State) -> Result<Vec<Entry>> {
        let HashedCall { effect, identity, new, .. } = call;
        self.store.find_entries(EntryQuery::Identical { effect, state, identity, key: new.key.as_deref() })
    }

    /// The standing rejection of a call that differs from `call` in its comment alone, which models reword.
    fn find_reworded_rejection(&self, call: &HashedCall<'_>) -> Result<Option<Entry>> {
        let rejected =
            self.store.find_entries(EntryQuery::StandingRejections { effect: &call.effect, now: self.now })?;
        Ok(rejected.into_iter().rfind(|entry| entry.binding == compute_binding(&entry.identity, &call.new.requirement)))
    }

    fn find_standing_entry(&self, call: &HashedCall<'_>) -> Result<Option<StandingEntry>> {
        let Some(binding) = &call.binding else { return Ok(None) };
        let decision = self.store.get_standing_decision(binding)?.filter(|decision| decision.until > self.now);
        let Some(decision) = decision else { return Ok(None) };
        let variant = if decision.approves { StandingEntry::Approved } else { StandingEntry::Rejected };
        Ok(self.get_entry(&decision.entry_id)?.map(variant))
    }

    /// Ends a request whose reviewer saw something else than what would run now, and makes another.
    fn replace_entry(&self, mut old: Entry, call: &HashedCall<'_>) -> Result<UncommittedAdmission> {
        let admission = if old.key.is_some() {
            self.store.clear_key(old.seq)?;
            self.create_entry(call, Some(&old))?
        } else {
            let holder = call.new.holder.clone().or_else(|| old.holder.clone());
            self.admit(&HashedCall::new(&NewCall { followed_id: None, holder, ..call.new.clone() })?)?
        };
        let successor_id = match &admission {
            UncommittedAdmission::Start(claim) => &claim.id,
            UncommittedAdmission::Follow(request) => &request.id,
        };
        let reason = format!("the sandbox settings or a script changed since it was made; see {successor_id}");
        old.replaced_by = Some(successor_id.clone());
        self.record_decision(&mut old, self.build_step(Action::Replaced, PRX, Some(&reason)))?;
        Ok(admission)
    }

    /// Creates an entry for `call`, which inherits the call id and the holder of `predecessor`.
    fn create_entry(&self, call: &HashedCall<'_>, predecessor: Option<&Entry>) -> Result<UncommittedAdmission> {
        self.prune(PRUNED_PER_CALL)?;
        let new = call.new;
        let id = random_id().map_err(|error| LedgerError::storage("".as_ref(), error))?;
        let (why, review) = match &new.requirement {
            ApprovalRequirement::None => (None, Value::Null),
            ApprovalRequirement::Review { reason, review } => (Some(reason.clone()), review.clone()),
            ApprovalRequirement::Staged { reason } => (Some(reason.clone()), Value::Null),
        };
        let steps = match self.find_standing_entry(call)? {
            Some(StandingEntry::Approved(approved)) => vec![self.build_covered_step(&approved)],
            _ => Vec::new(),
        };
        let needs_reviewer = matches!(new.requirement, ApprovalRequirement::Review { .. }) && steps.is_empty();
        let mut entry = Entry {
            seq: 0,
            call_id: predecessor.map_or(&id, |old| &old.call_id).clone(),
            id,
            agent: new.agent.clone(),
            key: new.key.clone(),
            tool: new.call.name.clone(),
            identity: call.identity.clone(),
            effect: call.effect.clone(),
            binding: call.binding.clone(),
            state: if needs_reviewer { State::Pending } else { State::Running },
            steps,
            holder: new.holder.clone().or_else(|| predecessor?.holder.clone()),
            replaced_by: None,
            staged: matches!(new.requirement, ApprovalRequirement::Staged { .. }),
            change: None,
            audited: new.audited,
            created_at: self.now,
            updated_at: self.now,
            expires_at: None,
            prune_at: None,
        };
        let context = Context {
            workspace: new.workspace.to_string_lossy().into(),
            executor: new.executor.clone(),
            caller: new.caller.clone(),
            why,
            review,
        };
        let context = serde_json::to_string(&context)?;
        self.insert(&mut entry, &EntryDetails { arguments: call.arguments.clone(), context, result: None })?;
        if needs_reviewer {
            self.log_request(&entry, &new.call.arguments, &new.caller)?;
            return self.follow_entry(entry);
        }
        self.log_last_step(&entry)?;
        Claim::for_new_entry(self, entry).map(UncommittedAdmission::Start)
    }
}
