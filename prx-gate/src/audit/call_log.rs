//! The audit records of one call. With the audit log off, every method does nothing.

use super::auditor::{Auditor, WriteOutcome};
use super::record::Record;
use prx_core::file_lock::LockWait;
use prx_core::tool::{Event, Observer};
use prx_core::{CallContext, Status, ToolCall, ToolResult};
use std::sync::Arc;

pub(crate) struct CallLog<'a> {
    auditor: Option<&'a Arc<Auditor>>,
    call: &'a ToolCall,
    caller: &'a str,
}

impl<'a> CallLog<'a> {
    pub fn new(auditor: Option<&'a Arc<Auditor>>, call: &'a ToolCall, caller: &'a str) -> Self {
        Self { auditor, call, caller }
    }

    /// Writes the `start` record and waits for it. The error is the result of a call that must not run.
    pub async fn log_start(
        &self,
        context: &CallContext,
        approval_id: Option<&str>,
        wait: &LockWait,
    ) -> Result<EndGuard, Box<ToolResult>> {
        let Some(auditor) = self.auditor else { return Ok(EndGuard(None)) };
        // Created first, because this future can be dropped while the record is queued.
        let mut end_guard = EndGuard(Some(Arc::new(AuditScope {
            auditor: Arc::clone(auditor),
            session: context.session.clone(),
            call_id: context.call_id.clone(),
            tool: self.call.name.clone(),
        })));
        let build_failure = |error| {
            let status = if context.cancel.is_cancelled() { Status::Cancelled } else { Status::SandboxError };
            Box::new(ToolResult::failed(status, error))
        };
        match auditor.append_and_wait(&self.build_start_record(context, approval_id), wait).await {
            WriteOutcome::Written => Ok(end_guard),
            WriteOutcome::Failed(error) => {
                end_guard.0 = None;
                Err(build_failure(error))
            }
            WriteOutcome::StillQueued(error) => {
                let result = build_failure(error);
                end_guard.log_end(&result);
                Err(result)
            }
        }
    }

    /// Logs a call that failed before its tool could run, as a `start` and an `end`.
    pub fn log_failed_start(&self, context: &CallContext, result: &ToolResult) {
        let Some(auditor) = self.auditor else { return };
        auditor.append(&context.session, &self.build_start_record(context, result.approval_id.as_deref()));
        auditor.append(&context.session, &Record::End { call_id: &context.call_id, tool: &self.call.name, result });
    }

    pub fn log_denial(&self, context: &CallContext, result: &ToolResult) {
        let Some(auditor) = self.auditor else { return };
        let denial = Record::Denial {
            call_id: &context.call_id,
            tool: &self.call.name,
            arguments: &self.call.arguments,
            caller: self.caller,
            reason: result.error.as_deref().unwrap_or_default(),
        };
        auditor.append(&context.session, &denial);
    }

    /// Waits for the queued records, and returns a note for each one of the session that could not be written.
    pub async fn collect_failures(&self, context: &CallContext, wait: &LockWait) -> Vec<String> {
        match self.auditor {
            Some(auditor) => auditor.collect_failures(&context.session, wait).await,
            None => Vec::new(),
        }
    }

    fn build_start_record<'b>(&'b self, context: &'b CallContext, approval_id: Option<&'b str>) -> Record<'b> {
        Record::Start {
            call_id: &context.call_id,
            tool: &self.call.name,
            arguments: &self.call.arguments,
            workspace: &context.workspace,
            caller: self.caller,
            approval_id,
        }
    }
}

/// Gives a started call its `end` record, also if the call's future is dropped.
pub(crate) struct EndGuard(Option<Arc<AuditScope>>);

impl EndGuard {
    /// An observer that logs the events which belong in the log, and passes every event on to `next`.
    pub fn wrap_observer(&self, next: Option<Observer>) -> Option<Observer> {
        let Some(scope) = self.0.clone() else { return next };
        Some(Arc::new(move |event| {
            scope.log_event(event);
            if let Some(next) = &next {
                next(event);
            }
        }))
    }

    pub fn log_end(mut self, result: &ToolResult) {
        if let Some(scope) = self.0.take() {
            scope.log_end(result);
        }
    }
}

impl Drop for EndGuard {
    fn drop(&mut self) {
        if let Some(scope) = &self.0 {
            scope.log_end(&ToolResult::failed(Status::Cancelled, "the caller dropped the call while it ran"));
        }
    }
}

/// Logs the events of one call. It outlives the call if that starts a background job.
struct AuditScope {
    auditor: Arc<Auditor>,
    session: String,
    call_id: String,
    tool: String,
}

impl AuditScope {
    fn log_event(&self, event: Event<'_>) {
        match event {
            Event::Connection { target, refused } => {
                self.auditor.append(&self.session, &Record::Connection { call_id: &self.call_id, target, refused });
            }
            Event::JobEnded(result) => self.log_end(result),
            _ => {}
        }
    }

    fn log_end(&self, result: &ToolResult) {
        self.auditor.append(&self.session, &Record::End { call_id: &self.call_id, tool: &self.tool, result });
    }
}
