//! The reviewer's side: listing requests, deciding them, and answering them from a callback.

mod approver;
mod changes;
mod handle;
pub mod render;
mod summary;
mod watch;

pub use crate::ledger::{
    Action, Context, Decider, Earlier, Filter, LedgerError, MAX_KEY_BYTES, Page, Request, State, Step,
};
pub use approver::{Answer, Approver};
pub(crate) use changes::delete_orphaned_changes;
pub use handle::Approvals;
pub use prx_workspace::staged::{Body, Changes, Diff, FileDiff, Hunk, Kind, Line, LineKind, Side};
pub use summary::{Fact, Summary, TimelineEvent};
pub use watch::Watch;
