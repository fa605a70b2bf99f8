//! The interface between the ledger's state machine and its storage.
//!
//! A store keeps records and answers a fixed set of queries, each from an index. It decides nothing, so admission,
//! decisions and expiry are written once, in [`Ledger`](super::Ledger), for every store.

use super::entry::{Entry, EntryDetails, StandingDecision};
use super::error::Result;
use super::filter::Filter;
use super::state::State;
use super::time::Timestamp;
use crate::audit::Record;
use prx_core::file_lock::LockWait;
use std::fmt::Debug;
use std::time::Duration;
use tokio::sync::watch;

/// How often a listener without a notification channel polls.
const POLL_INTERVAL: Duration = Duration::from_millis(25);

/// The work of one transaction. After a conflict, a store rolls back and calls it again.
pub type TransactionBody<'a> = &'a mut dyn FnMut(&dyn StoreTransaction) -> Result<()>;

/// Storage that any number of threads and processes share. Its methods block; async code calls them on other threads.
pub trait LedgerStore: Debug + Send + Sync {
    /// Runs `body` on one snapshot. If nothing was ever written, it may return without calling `body`.
    fn read(&self, wait: &LockWait, body: TransactionBody<'_>) -> Result<()>;

    /// Runs `body` as the only writer, and rolls back if it fails. What it changed is durable when this returns, and
    /// listeners are notified.
    fn write(&self, wait: &LockWait, body: TransactionBody<'_>) -> Result<()>;

    /// Starts listening for changes by any process. Subscribe first and read afterwards, so that none is missed.
    fn subscribe(&self) -> ChangeListener;
}

/// The storage operations of one transaction.
pub trait StoreTransaction {
    /// The time, on a clock that all users of the store share.
    fn get_time(&self) -> Timestamp;

    /// A number that differs from the last one that this store gave whenever the ledger has changed.
    fn get_revision(&self) -> Result<u64>;

    /// The entries that `query` selects.
    fn find_entries(&self, query: EntryQuery<'_>) -> Result<Vec<Entry>>;

    /// How many entries in `state` have the tool, agent and holder of `filter`.
    fn count_entries(&self, filter: &Filter, state: State) -> Result<u64>;

    /// Stores a new entry, and returns the sequence number that replaces `entry.seq`.
    fn insert_entry(&self, entry: &Entry, details: &EntryDetails) -> Result<i64>;

    /// Stores the entry's `call_id`, `state`, `steps`, `holder`, `replaced_by`, `change`, `updated_at`, `expires_at`
    /// and `prune_at`.
    fn update_entry(&self, entry: &Entry) -> Result<()>;

    /// Removes the key of the entry `seq`, so that another entry can have it.
    fn clear_key(&self, seq: i64) -> Result<()>;

    /// Deletes the entry `seq` and its details.
    fn delete_entry(&self, seq: i64) -> Result<()>;

    /// The details of the entry `seq`, unless they were deleted.
    fn get_details(&self, seq: i64) -> Result<Option<EntryDetails>>;

    /// Replaces the result in the details of the entry `seq`.
    fn set_result(&self, seq: i64, result: Option<&str>) -> Result<()>;

    /// Deletes the details of the entry `seq`.
    fn delete_details(&self, seq: i64) -> Result<()>;

    /// The standing decision for `binding`, whether or not it has expired.
    fn get_standing_decision(&self, binding: &str) -> Result<Option<StandingDecision>>;

    /// Makes the decision on `entry` the standing one for its binding, in place of any other.
    fn set_standing_decision(&self, entry: &Entry, approves: bool, until: Timestamp) -> Result<()>;

    /// Deletes the standing decision for the binding of `entry`, if it is the decision on `entry`.
    fn delete_standing_decision(&self, entry: &Entry) -> Result<()>;

    /// Marks the entry `seq` as live until the lock is dropped or this process dies. The lock outlives the
    /// transaction, and is granted even while an earlier one on `seq` is still held.
    fn acquire_liveness_lock(&self, seq: i64) -> Result<Box<dyn LivenessLock>>;

    /// Whether any process, this one included, holds a liveness lock on the entry `seq`.
    fn is_live(&self, seq: i64) -> Result<bool>;

    /// Appends `record` to the audit log that belongs to this store, no later than the commit. A transaction that is
    /// retried must not log a record twice.
    fn append_audit_record(&self, record: &Record<'_>) -> Result<()>;
}

/// The lookups of the state machine. The order of the entries is unspecified unless a variant states it.
#[derive(Debug, Clone, Copy)]
#[expect(missing_docs, reason = "each variant's documentation names its fields")]
pub enum EntryQuery<'a> {
    /// The entry with this id.
    Id(&'a str),
    /// Up to two entries whose ids start with this non-empty prefix.
    IdPrefix(&'a str),
    /// The entry that has `key` for `agent`.
    Key { agent: &'a str, key: &'a str },
    /// The entries with this `effect`, `state`, `identity` and `key`, oldest first.
    Identical { effect: &'a str, state: State, identity: &'a str, key: Option<&'a str> },
    /// The pending entries with this `effect` and `binding`.
    PendingWithBinding { effect: &'a str, binding: &'a str },
    /// The newest entry with this `effect` and `state`, other than `excluded_seq`.
    LatestWithEffect { effect: &'a str, state: State, excluded_seq: i64 },
    /// The entries with this `effect` whose rejection still stands at `now`, oldest first.
    StandingRejections { effect: &'a str, now: Timestamp },
    /// The entries that are not running and whose `expires_at` is no later than this.
    Expired(Timestamp),
    /// The running entries.
    Running,
    /// The pending and approved entries that have staged changes.
    OpenWithChanges,
    /// Up to `limit` entries whose `prune_at` is no later than `now`.
    Prunable { now: Timestamp, limit: u32 },
    /// The first `limit` entries in `state` that have the tool, agent and holder of `filter`, in its order and after
    /// its cursor.
    Page { filter: &'a Filter, state: State, limit: i64 },
}

/// Marks one entry as run by a live process, until it is dropped.
pub trait LivenessLock: Debug + Send + Sync {}

/// Waits for changes to the ledger.
#[derive(Debug)]
pub struct ChangeListener(Option<watch::Receiver<()>>);

impl ChangeListener {
    /// A listener that `receiver` wakes. Nothing is written when a request expires or a process dies, so the store
    /// must also send once a second. Without a receiver, or once its sender is dropped, the listener polls.
    pub fn new(receiver: Option<watch::Receiver<()>>) -> Self {
        Self(receiver)
    }

    /// Returns when the ledger may have changed since the last call, and after a second at the latest.
    pub async fn wait_for_change(&mut self) {
        if let Some(receiver) = &mut self.0
            && receiver.changed().await.is_ok()
        {
            return;
        }
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}
