//! The audit log: one JSON line for each event, each holding the hash of the line before.
//!
//! The call path writes through the [`AuditSink`] trait. [`AuditLog`] is the local log, and [`FileAuditSink`] is
//! its sink.
//!
//! In the state directory, `audit.jsonl` takes new lines, `audit.N.jsonl` are full files (`N` is the number of their last
//! line), and `audit.head` holds the last hash and is the lock that writers share.

mod append;
mod auditor;
mod call_log;
mod error;
mod head;
mod line;
mod log;
mod mask;
mod queue;
mod read;
mod record;
mod sink;
mod verify;

pub(crate) use auditor::Auditor;
pub(crate) use call_log::CallLog;
pub use error::AuditError;
#[cfg(feature = "approvals")]
pub(crate) use head::LockedHead;
pub use line::Entry;
pub use log::AuditLog;
pub use mask::mask_secrets;
pub use queue::FileAuditSink;
pub use read::Page;
pub use record::Record;
pub use sink::{AppendCallback, AuditSink};
pub use verify::{Fault, FaultKind, Verification};
