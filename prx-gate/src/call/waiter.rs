//! Waiting for a reviewer, or for another caller's run of the same call.

use super::options::{CallOptions, Wait};
use super::results::{build_cancelled_result, build_ledger_failure, with_approval_id};
use super::services::Services;
use crate::approvals::{Approvals, Approver};
use crate::ledger::{LedgerError, Request, State};
use prx_core::tool::Event;
use prx_core::{Status, ToolResult};
use std::future::pending;
use tokio::time::{Instant, sleep};

/// The waits of one call, which share one timeout.
pub(super) struct Waiter<'a> {
    approvals: &'a Approvals,
    approver: Option<&'a Approver>,
    options: &'a CallOptions,
    first_wait_time: Option<Instant>,
}

/// How a wait ended.
pub(super) enum WaitOutcome {
    /// The call has its result.
    Finished(Box<ToolResult>),
    /// The request with this id is approved, so the caller can try to start it.
    Approved(String),
    /// The request no longer exists, so the caller starts over.
    RequestRemoved,
}

enum Wakeup {
    Changed,
    TimedOut,
    Cancelled,
}

impl<'a> Waiter<'a> {
    pub(super) fn new(services: &'a Services, options: &'a CallOptions) -> Self {
        let approver = options.approver.as_ref().or(services.approver.as_ref());
        Self { approvals: &services.approvals, approver, options, first_wait_time: None }
    }

    /// Follows `request`, and any that replaces it, until it is settled or this caller could start it.
    pub(super) async fn wait_for(&mut self, request: Request) -> WaitOutcome {
        let id = request.id.clone();
        self.follow_request(request).await.unwrap_or_else(|error| {
            WaitOutcome::Finished(Box::new(with_approval_id(build_ledger_failure(&error), Some(&id))))
        })
    }

    async fn follow_request(&mut self, mut request: Request) -> Result<WaitOutcome, LedgerError> {
        let mut has_timed_out = self.options.wait == Wait::No;
        let mut last_reported = None;
        loop {
            let (mut id, state) = (request.id.clone(), request.state);
            if let Some(successor_id) = request.replaced_by {
                id = successor_id;
            } else if state == State::Approved && request.change.is_none() {
                return Ok(WaitOutcome::Approved(id));
            } else if state == State::Approved {
                self.approvals.apply_changes(id.clone()).await?;
            } else if state.is_settled() || has_timed_out {
                return Ok(WaitOutcome::Finished(Box::new(request.to_result())));
            } else {
                let current = Some((id.clone(), state));
                let is_first_report = last_reported != current;
                last_reported = current;
                match self.wait_for_change(request, is_first_report).await? {
                    Wakeup::Changed => {}
                    Wakeup::TimedOut => has_timed_out = true,
                    Wakeup::Cancelled => return Ok(WaitOutcome::Finished(Box::new(build_cancelled_result(Some(&id))))),
                }
            }
            match self.approvals.get(&id).await? {
                Some(current) => request = current,
                None => return Ok(WaitOutcome::RequestRemoved),
            }
        }
    }

    /// Waits until the pending or running `request` may have changed. With `is_first_report`, the observer is notified
    /// and the approver is asked.
    async fn wait_for_change(&mut self, request: Request, is_first_report: bool) -> Result<Wakeup, LedgerError> {
        let (id, state) = (request.id.clone(), request.state);
        if is_first_report && let Some(observer) = &self.options.observer {
            let status = if state == State::Pending { Status::Pending } else { Status::Running };
            observer(Event::Waiting { approval_id: &id, status });
        }
        let approver = self.approver.filter(|_| is_first_report && state == State::Pending);
        let response = async {
            match approver {
                Some(approver) => (approver.name(), approver.ask(request).await),
                None => pending().await,
            }
        };
        let elapsed = self.first_wait_time.get_or_insert_with(Instant::now).elapsed();
        let timeout = async {
            match self.options.wait {
                Wait::UntilDecided => pending().await,
                Wait::For(timeout) => sleep(timeout.saturating_sub(elapsed)).await,
                Wait::No => {}
            }
        };
        let (approver_name, answer) = tokio::select! {
            biased;
            () = self.options.cancel.cancelled() => return Ok(Wakeup::Cancelled),
            response = response => response,
            changed = self.approvals.wait_until(&id, |now| now != state) => return changed.map(|()| Wakeup::Changed),
            () = timeout => return Ok(Wakeup::TimedOut),
        };
        self.approvals.answer(&id, approver_name, answer).await.map(|()| Wakeup::Changed)
    }
}
