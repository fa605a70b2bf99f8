//! The results that the gate gives in a tool's stead.

#[cfg(feature = "approvals")]
use crate::ledger::LedgerError;
use prx_core::{Status, ToolResult};

/// The result of a call that was cancelled before its tool started, while it had the request `request_id`.
pub(super) fn build_cancelled_result(request_id: Option<&str>) -> ToolResult {
    let error = match request_id {
        Some(id) => {
            format!("the call was cancelled while it waited; request {id} stays, and the same call picks it up")
        }
        None => "the call was cancelled before it started".to_owned(),
    };
    with_approval_id(ToolResult::failed(Status::Cancelled, error), request_id)
}

#[cfg(feature = "approvals")]
pub(super) fn build_ledger_failure(error: &LedgerError) -> ToolResult {
    match error {
        LedgerError::KeyReused { .. } => ToolResult::from_mistake(prx_core::result::Mistake::KeyReused, error),
        _ => ToolResult::failed(Status::SandboxError, error),
    }
}

/// `result`, with `request_id` as its `approval_id` unless it has one.
pub(super) fn with_approval_id(mut result: ToolResult, request_id: Option<&str>) -> ToolResult {
    result.approval_id = result.approval_id.or(request_id.map(str::to_owned));
    result
}
