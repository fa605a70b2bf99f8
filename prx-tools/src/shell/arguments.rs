//! The arguments of a `shell` call, with the checks that need no access to the workspace.

use prx_core::ToolError;
use prx_core::limits::MAX_COMMAND_BYTES;
use prx_core::result::Grants;
use prx_core::tool::parse_arguments;
use serde::Deserialize;
use serde_json::Value;
use std::time::Duration;

/// Models often write `null` for an argument that they do not use.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct RawArguments {
    command: String,
    timeout_seconds: Option<f64>,
    cwd: Option<String>,
    #[serde(rename = "reason")]
    _reason: Option<String>,
    grants: Option<Grants>,
    background: Option<bool>,
}

pub(super) struct ShellArguments {
    pub command: String,
    pub timeout: Option<Duration>,
    pub cwd: Option<String>,
    pub grants: Grants,
    pub is_background: bool,
}

impl ShellArguments {
    pub fn from_json(arguments: &Value) -> Result<Self, ToolError> {
        let RawArguments { command, timeout_seconds, cwd, grants, background, .. } =
            parse_arguments("shell", arguments)?;
        if command.len() > MAX_COMMAND_BYTES {
            let byte_count = command.len();
            return Err(ToolError::Invalid(format!(
                "the command has {byte_count} bytes, over the limit of 1 MB ({MAX_COMMAND_BYTES} bytes); split it \
                 into several calls"
            )));
        }
        if command.contains('\0') {
            let message = "the command has a NUL byte, which no shell can take; write it as printf '\\0'";
            return Err(ToolError::Invalid(message.into()));
        }
        Ok(Self {
            command,
            timeout: timeout_seconds.map(parse_timeout).transpose()?,
            cwd: cwd.filter(|cwd| !cwd.is_empty()),
            grants: grants.unwrap_or_default(),
            is_background: background.unwrap_or(false),
        })
    }
}

/// A `timeout_seconds` argument as a duration.
pub(super) fn parse_timeout(seconds: f64) -> Result<Duration, ToolError> {
    if seconds <= 0.0 {
        return Err(ToolError::Invalid(format!(
            "timeout_seconds is {seconds}; give a number above 0, or leave it out"
        )));
    }
    Ok(Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX))
}
