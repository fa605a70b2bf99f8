//! Holds a peer's events to what a local process can give, before they reach the audit log and the ledger.

use prx_core::capture::Capture;
use prx_core::executor::ProcessEvent;
use prx_core::limits::MAX_OUTPUT_BYTES;
use prx_core::{Status, ToolResult};
use std::collections::VecDeque;

/// The most that the proxy reports for each outcome: 1,000 connections, 1,000 new destinations and one summary.
const MAX_CONNECTION_EVENT_COUNT: u64 = 2001;
/// The size limit of a connection's target, and of the cause of its refusal.
const MAX_CONNECTION_TEXT_BYTES: usize = 1024;

/// A queue of one process's checked events.
#[derive(Default)]
pub(super) struct EventFilter {
    events: VecDeque<ProcessEvent>,
    // Counted separately, so that a flood of refusals cannot hide a connection that was made.
    allowed_count: u64,
    refused_count: u64,
    has_ended: bool,
}

impl EventFilter {
    /// Whether the queue is empty and the process has not ended.
    pub fn needs_event(&self) -> bool {
        self.events.is_empty() && !self.has_ended
    }

    pub fn push_event(&mut self, mut event: ProcessEvent) {
        if self.has_ended {
            return;
        }
        match &mut event {
            ProcessEvent::Connection { target, refused } => {
                let count = if refused.is_some() { &mut self.refused_count } else { &mut self.allowed_count };
                *count += 1;
                if *count > MAX_CONNECTION_EVENT_COUNT {
                    return;
                }
                for text in refused.iter_mut().chain([target]) {
                    text.truncate(text.floor_char_boundary(MAX_CONNECTION_TEXT_BYTES));
                }
            }
            ProcessEvent::Ended(result) => {
                sanitize_result(result);
                self.push_connection_summaries();
                self.has_ended = true;
            }
            _ => {}
        }
        self.events.push_back(event);
    }

    pub fn pop_event(&mut self) -> Option<ProcessEvent> {
        self.events.pop_front()
    }

    pub fn into_events(mut self) -> Vec<ProcessEvent> {
        self.push_connection_summaries();
        self.events.into()
    }

    fn push_connection_summaries(&mut self) {
        for (count, refused) in [(&mut self.allowed_count, None), (&mut self.refused_count, Some("not allowed"))] {
            if let dropped_count @ 1.. = std::mem::take(count).saturating_sub(MAX_CONNECTION_EVENT_COUNT) {
                let target = format!("{dropped_count} more connections");
                self.events.push_back(ProcessEvent::Connection { target, refused: refused.map(str::to_owned) });
            }
        }
    }
}

fn sanitize_result(result: &mut ToolResult) {
    // The gate and the tool set these.
    (result.replayed, result.approval_id, result.changes, result.job_id) = (false, None, None, None);
    match result.status {
        Status::Exited
        | Status::Signaled
        | Status::TimedOut
        | Status::MemoryLimit
        | Status::ProcessLimit
        | Status::Cancelled
        | Status::Unknown => {}
        // None of these is the end of a spawned command, and `denied` and `sandbox_error` would release its approval.
        Status::Running | Status::Denied | Status::Pending | Status::Rejected | Status::SandboxError => {
            let cause = result.error.take().map(|error| format!(" ({error})")).unwrap_or_default();
            result.error = Some(format!(
                "the executor reported `{}`{cause} for a spawned command; check its effects before a retry",
                result.status
            ));
            result.status = Status::Unknown;
        }
    }
    result.success &= result.status == Status::Exited && result.exit_code == Some(0);
    if result.output.len() > MAX_OUTPUT_BYTES {
        let mut capture = Capture::new(MAX_OUTPUT_BYTES);
        capture.push(result.output.as_bytes());
        let captured = capture.take();
        result.output = captured.text;
        result.omitted_bytes = Some(result.omitted_bytes.unwrap_or(0).saturating_add(captured.omitted_bytes));
    }
}
