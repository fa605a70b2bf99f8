//! The interface between the call path and wherever audit records are stored.

use super::error::AuditError;
use super::record::Record;
use std::time::Duration;

/// Receives the outcome of one append.
pub type AppendCallback = Box<dyn FnOnce(Result<(), AuditError>) + Send>;

/// Stores audit records in the order of submission. No method blocks on another process or on a network.
pub trait AuditSink: Send + Sync {
    /// Appends `record`, and calls `on_done` exactly once: before this returns, or later from another thread. An
    /// implementation stores [`Record::to_json_fields`], which masks secrets.
    fn submit(&self, record: &Record<'_>, on_done: AppendCallback);

    /// Calls `on_done` after every record that is queued now, and returns how long the oldest of them has waited. If
    /// none is queued, it returns `None` and does not call `on_done`.
    fn add_barrier(&self, on_done: Box<dyn FnOnce() + Send>) -> Option<Duration>;

    /// The error for a queued record whose caller has timed out.
    fn build_timeout_error(&self) -> AuditError;
}
