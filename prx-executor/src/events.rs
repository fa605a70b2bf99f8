//! The events of one command that its handle has not delivered yet.
//!
//! Output waits for the handle's reader, and the proxy bounds its own reports, so the queue stays small.

use crate::sync::lock;
use prx_core::ToolResult;
use prx_core::executor::ProcessEvent;
use std::collections::VecDeque;
use std::future::poll_fn;
use std::sync::{Condvar, Mutex, PoisonError};
use std::task::{Poll, Waker};

/// A relay thread pauses at this many undelivered events.
const MAX_QUEUED_EVENTS: usize = 8;

#[derive(Default)]
pub(crate) struct EventQueue {
    state: Mutex<QueueState>,
    has_capacity: Condvar,
}

#[derive(Default)]
struct QueueState {
    events: VecDeque<ProcessEvent>,
    reader: Option<Waker>,
    is_closed: bool,
}

impl EventQueue {
    /// Appends `event`, unless the queue is closed.
    pub fn push_event(&self, event: ProcessEvent) {
        let mut state = lock(&self.state);
        if !state.is_closed {
            state.events.push_back(event);
        }
        drop(state);
        self.wake_reader();
    }

    /// Closes the queue, with [`ProcessEvent::Ended`] as its last event if there is a `result`.
    pub fn close(&self, result: Option<ToolResult>) {
        let mut state = lock(&self.state);
        state.events.extend(result.map(|result| ProcessEvent::Ended(Box::new(result))));
        state.is_closed = true;
        // `notify_all` is a system call, and no thread waits on a queue that is not full.
        if state.events.len() >= MAX_QUEUED_EVENTS {
            self.has_capacity.notify_all();
        }
    }

    /// The oldest event, or `None` once the queue is closed and empty. Otherwise the next event wakes `reader`.
    pub fn poll_event(&self, reader: Option<&Waker>) -> Poll<Option<ProcessEvent>> {
        let mut state = lock(&self.state);
        if state.events.len() == MAX_QUEUED_EVENTS {
            self.has_capacity.notify_all();
        }
        let event = state.events.pop_front();
        if event.is_some() || state.is_closed {
            return Poll::Ready(event);
        }
        if let Some(reader) = reader {
            state.reader = Some(reader.clone());
        }
        Poll::Pending
    }

    pub fn wake_reader(&self) {
        let reader = lock(&self.state).reader.take();
        if let Some(reader) = reader {
            reader.wake();
        }
    }

    /// Backpressure for a thread.
    pub fn block_until_not_full(&self) {
        let is_full = |state: &mut QueueState| !state.is_closed && state.events.len() >= MAX_QUEUED_EVENTS;
        drop(self.has_capacity.wait_while(lock(&self.state), is_full).unwrap_or_else(PoisonError::into_inner));
    }

    /// Backpressure for the command's own future. It needs no waker: the handle polls that future whenever its reader
    /// finds the queue empty.
    pub async fn wait_until_empty(&self) {
        poll_fn(|_| if lock(&self.state).events.is_empty() { Poll::Ready(()) } else { Poll::Pending }).await;
    }
}
