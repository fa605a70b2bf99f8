//! The local [`AuditSink`]: appends to the log file without blocking the caller.
//!
//! An append that finds the lock free is done at once, on the caller's thread. Otherwise it is queued, in order, for a
//! thread that waits for the lock and exits when the queue is empty.

use super::error::AuditError;
use super::log::AuditLog;
use super::record::Record;
use super::sink::{AppendCallback, AuditSink};
use prx_core::blocking::spawn_or_run;
use prx_core::file_lock::{LOCK_TIMEOUT, LockWait};
use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

/// Beyond this many queued records, an append fails at once.
const MAX_QUEUE_LENGTH: usize = 4096;

/// Writes records to an [`AuditLog`]. Each is written or has failed within [`LOCK_TIMEOUT`].
pub struct FileAuditSink(Arc<AuditQueue>);

struct AuditQueue {
    log: AuditLog,
    /// The first item stays here while it is written, so the queue is empty only when no thread drains it.
    items: Mutex<VecDeque<Item>>,
}

struct Item {
    /// `None` for a barrier, which writes nothing.
    fields: Option<Arc<str>>,
    submit_time: Instant,
    on_done: AppendCallback,
}

impl FileAuditSink {
    /// A sink for `log`. Nothing is opened yet.
    pub fn new(log: AuditLog) -> Self {
        Self(Arc::new(AuditQueue { log, items: Mutex::default() }))
    }
}

impl AuditSink for FileAuditSink {
    fn submit(&self, record: &Record<'_>, on_done: AppendCallback) {
        let queue = &self.0;
        let fields = record.to_json_fields();
        let mut items = queue.lock_items();
        let outcome = match items.len() {
            0 => queue.log.try_lock().and_then(|lock| queue.log.append_fields(&lock, &fields)),
            1..MAX_QUEUE_LENGTH => Err(queue.log.build_locked_error()),
            _ => {
                drop(items);
                return on_done(Err(queue.log.build_locked_error()));
            }
        };
        if !matches!(outcome, Err(AuditError::Locked { .. })) {
            drop(items);
            return on_done(outcome);
        }
        items.push_back(Item { fields: Some(fields.into()), submit_time: Instant::now(), on_done });
        let needs_thread = items.len() == 1;
        drop(items);
        if needs_thread {
            let queue = Arc::clone(queue);
            spawn_or_run(move || queue.drain());
        }
    }

    fn add_barrier(&self, on_done: Box<dyn FnOnce() + Send>) -> Option<Duration> {
        let queue = &self.0;
        let mut items = queue.lock_items();
        let oldest_age = items.front()?.submit_time.elapsed();
        items.push_back(Item { fields: None, submit_time: Instant::now(), on_done: Box::new(|_| on_done()) });
        Some(oldest_age)
    }

    fn build_timeout_error(&self) -> AuditError {
        self.0.log.build_locked_error()
    }
}

impl AuditQueue {
    fn drain(&self) {
        loop {
            let first = self.lock_items().front().map(|item| (item.fields.clone(), item.submit_time));
            let Some((fields, submit_time)) = first else { return };
            let wait = LockWait::new(LOCK_TIMEOUT.saturating_sub(submit_time.elapsed()));
            let outcome = fields.map_or(Ok(()), |fields| self.log.append_fields(&self.log.lock(&wait)?, &fields));
            let mut items = self.lock_items();
            let (finished, is_empty) = (items.pop_front(), items.is_empty());
            drop(items);
            if let Some(item) = finished {
                (item.on_done)(outcome);
            }
            if is_empty {
                return;
            }
        }
    }

    fn lock_items(&self) -> MutexGuard<'_, VecDeque<Item>> {
        self.items.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
