//! A build without the `approvals` feature refuses the calls and settings that need the ledger.

use super::services::Services;
use prx_core::{Decision, ToolError};

/// Fails on a setting that would ask a reviewer.
pub(crate) fn check_no_reviewer_needed(services: &Services) -> Result<(), ToolError> {
    let Services { config, tools, policy, .. } = services;
    let needs_reviewer = |decision| matches!(decision, Decision::Staged | Decision::Supervised);
    let mut verdicts = tools.iter().map(|tool| policy.decide(tool.name(), None));
    if let Some(verdict) = verdicts.find(|verdict| needs_reviewer(verdict.decision)) {
        return Err(build_no_ledger_error(&verdict.reason));
    }
    if config.tool_policy.rules.iter().any(|rule| needs_reviewer(rule.decision)) {
        return Err(build_no_ledger_error("a rule in security.tool_policy.rules asks a reviewer"));
    }
    if config.sandbox.allow_unsandboxed {
        return Err(build_no_ledger_error("security.sandbox.allow_unsandboxed is set"));
    }
    Ok(())
}

pub(super) fn build_no_ledger_error(reason: &str) -> ToolError {
    ToolError::Unavailable(format!("{reason}, but this build has no ledger; build it with the `approvals` feature"))
}
