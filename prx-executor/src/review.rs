//! What a reviewer sees of a sandbox, and the check that an approved command runs in exactly that.
//!
//! Stored approvals are bound to this JSON, so a change to it invalidates them.

use crate::factory::{PreparedSandbox, SandboxFactory};
use crate::outcome::TimeLimit;
use crate::request::{ResolvedPaths, resolve_grants};
use crate::scripts;
use prx_core::config::SandboxConfig;
use prx_core::executor::{ProcessRequest, UNSANDBOXED_WARNING};
use prx_core::plan::Network;
use prx_core::{Config, ToolError};
use serde_json::{Value, json};

/// Everything besides the command line that decides what `request` does in `prepared`.
pub(crate) fn describe_sandbox(
    config: &Config,
    request: &ProcessRequest,
    paths: &ResolvedPaths,
    prepared: &PreparedSandbox,
) -> Value {
    let (plan, is_confined) = (&*prepared.plan, !prepared.candidate.profile.is_unconfined);
    let mut description = json!({
        "backend": prepared.candidate.backend.name(),
        "cwd": paths.cwd.to_string_lossy(),
        "network": match &plan.network {
            Network::Off if is_confined => json!("none"),
            Network::Proxy(hosts) if is_confined => json!(hosts),
            _ => json!("all"),
        },
        "scripts": scripts::compute_digests(&request.simple_commands, &paths.cwd, plan),
        "settings": list_changed_settings(&config.sandbox),
        "limits": {
            "memory_mb": plan.limits.memory_bytes >> 20,
            "processes": plan.limits.processes,
            "seconds": TimeLimit::new(request, config, plan).duration.as_secs_f64(),
        },
    });
    if !paths.grants.is_empty() {
        description["grants"] = json!(paths.grants);
    }
    if !is_confined {
        description["unsandboxed"] = json!(UNSANDBOXED_WARNING);
    }
    description
}

/// The settings that differ from their defaults. They say as much as all of them, and are quicker to review.
fn list_changed_settings(config: &SandboxConfig) -> Value {
    let (mut settings, defaults) = (json!(config), json!(SandboxConfig::default()));
    if let Some(settings) = settings.as_object_mut() {
        settings.retain(|key, value| defaults.get(key) != Some(value));
    }
    settings
}

/// Refuses a sandbox in which an approved request would differ from what was reviewed.
pub(crate) fn check_approval(
    factory: &SandboxFactory,
    request: &ProcessRequest,
    paths: &ResolvedPaths,
    prepared: &PreparedSandbox,
) -> Result<(), ToolError> {
    let Some(approved) = &request.approved else { return Ok(()) };
    let mut current = describe_sandbox(&factory.config, request, paths, prepared);
    // The plan resolved the granted paths once more, so none may have become a symlink since they were first resolved.
    if !paths.grants.is_empty() {
        current["grants"] = json!(resolve_grants(factory, &paths.grants, &request.workspace)?);
    }
    if current == *approved {
        return Ok(());
    }
    let mut keys = [&current, approved].into_iter().filter_map(Value::as_object).flat_map(|object| object.keys());
    let changed_key = keys.find(|key| current.get(key) != approved.get(key)).map_or("context", String::as_str);
    Err(ToolError::Unavailable(format!(
        "the call's `{changed_key}` changed after it was approved, so it did not run; repeat the call to ask again"
    )))
}
