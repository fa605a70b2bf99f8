//! Expiry, dead processes and pruning. There is no daemon, so whoever next reads the ledger does this work.

use super::entry::Entry;
use super::error::Result;
use super::handle::Ledger;
use super::state::{Action, State};
use super::store::EntryQuery;
use super::transaction::{PRX, Transaction};

/// How many entries one transaction prunes.
const PRUNE_BATCH_SIZE: u32 = 256;

impl Ledger {
    /// Drops the arguments and results that are older than [`RETENTION`](super::RETENTION). Keys stay.
    ///
    /// Every new entry and every listing also prunes some, so nothing depends on this being called.
    pub fn prune(&self) -> Result<()> {
        while self.prune_batch()? {}
        Ok(())
    }

    /// Returns whether there was anything to prune.
    pub(super) fn prune_batch(&self) -> Result<bool> {
        let is_due = self.read(|transaction| Ok(!transaction.find_prunable(1)?.is_empty()))? == Some(true);
        if is_due {
            self.write(|transaction| transaction.prune(PRUNE_BATCH_SIZE))?;
        }
        Ok(is_due)
    }

    /// Rejects the requests that have expired, and marks the calls of dead processes as `unknown`.
    pub(super) fn refresh_stale_entries(&self) -> Result<()> {
        if self.read(|transaction| Ok(!transaction.find_stale()?.is_empty()))? != Some(true) {
            return Ok(());
        }
        self.write(|transaction| {
            for entry in transaction.find_stale()? {
                transaction.refresh(entry)?;
            }
            Ok(())
        })
    }

    /// Runs `convert` on the entry that `locate` gives, once that is up to date. It writes only if the entry is stale.
    pub(super) fn read_fresh<T>(
        &self,
        locate: impl Fn(&Transaction<'_>) -> Result<Option<Entry>>,
        convert: impl Fn(&Transaction<'_>, Entry) -> Result<T>,
    ) -> Result<Option<T>> {
        let mut is_stale = false;
        let value = self.read(|transaction| {
            let Some(entry) = locate(transaction)? else { return Ok(None) };
            is_stale = transaction.is_stale(&entry)?;
            convert(transaction, entry).map(Some)
        })?;
        if !is_stale {
            return Ok(value.flatten());
        }
        self.write(|transaction| transaction.find_fresh(&locate)?.map(|entry| convert(transaction, entry)).transpose())
    }
}

impl Transaction<'_> {
    pub(super) fn is_stale(&self, entry: &Entry) -> Result<bool> {
        Ok(match entry.state {
            State::Running => !self.store.is_live(entry.seq)?,
            _ => entry.expires_at.is_some_and(|expiry| expiry <= self.now),
        })
    }

    fn find_stale(&self) -> Result<Vec<Entry>> {
        let mut stale_entries = self.store.find_entries(EntryQuery::Expired(self.now))?;
        for entry in self.store.find_entries(EntryQuery::Running)? {
            if self.is_stale(&entry)? {
                stale_entries.push(entry);
            }
        }
        Ok(stale_entries)
    }

    /// The entry that `locate` gives. Refreshing one can end it, and `locate` may then give another.
    pub(super) fn find_fresh(&self, locate: impl Fn(&Self) -> Result<Option<Entry>>) -> Result<Option<Entry>> {
        loop {
            match locate(self)? {
                Some(entry) if self.is_stale(&entry)? => drop(self.refresh(entry)?),
                found => return Ok(found),
            }
        }
    }

    /// Brings the entry up to date; `None` if that deletes it. The transaction must be the writer's: a run takes its
    /// lock before its start is committed and keeps it until its end is, so here a missing lock means a dead process.
    pub(super) fn refresh(&self, mut entry: Entry) -> Result<Option<Entry>> {
        if !self.is_stale(&entry)? {
            return Ok(Some(entry));
        }
        let (action, reason) = match entry.state {
            // A run on a copy of the workspace has had no effect.
            State::Running if entry.staged => return self.store.delete_entry(entry.seq).map(|()| None),
            State::Running => (Action::Interrupted, "its caller went away before the end was recorded"),
            State::Pending => (Action::Expired, "it was undecided after 24 hours"),
            _ => (Action::Expired, "its approval was unused after 24 hours"),
        };
        self.record_decision(&mut entry, self.build_step(action, PRX, Some(reason)))?;
        Ok(Some(entry))
    }

    fn find_prunable(&self, limit: u32) -> Result<Vec<Entry>> {
        self.store.find_entries(EntryQuery::Prunable { now: self.now, limit })
    }

    pub(super) fn prune(&self, limit: u32) -> Result<()> {
        for entry in self.find_prunable(limit)? {
            self.store.delete_standing_decision(&entry)?;
            if entry.key.is_none() {
                self.store.delete_entry(entry.seq)?;
            } else {
                self.store.delete_details(entry.seq)?;
                self.store.update_entry(&Entry { prune_at: None, ..entry })?;
            }
        }
        Ok(())
    }
}
