//! The ledger: requests for approval, and every call that must not start twice.
//!
//! It has two layers. [`Ledger`] is the state machine: it admits calls, records decisions and results, and expires
//! entries, along the transitions of [`State::after`]. A [`LedgerStore`] gives it transactions, liveness and change
//! notification, and makes no decision. [`SqliteStore`] is the local one, shared by any number of processes with no
//! daemon. Every method but [`ChangeListener::wait_for_change`] blocks.

mod admit;
mod decide;
mod entry;
mod error;
mod filter;
mod handle;
mod identity;
mod maintenance;
mod new_call;
mod query;
mod request;
mod run;
mod sqlite;
mod state;
mod store;
mod time;
mod transaction;

pub use admit::Admission;
pub use decide::Decider;
pub use entry::{Entry, EntryDetails, StandingDecision};
pub use error::LedgerError;
pub(crate) use error::Result;
pub use filter::{Filter, Page};
pub use handle::Ledger;
pub use new_call::{ApprovalRequirement, MAX_KEY_BYTES, NewCall};
pub use request::{Context, Earlier, Request, Step};
pub use run::Run;
pub use sqlite::SqliteStore;
pub use state::{Action, State};
pub use store::{ChangeListener, EntryQuery, LedgerStore, LivenessLock, StoreTransaction, TransactionBody};
pub use time::{REJECTION_LIFETIME, REQUEST_LIFETIME, RETENTION, Timestamp};
