//! What the two tools share: the air gap, the size and time of a call, and extra root certificates.

use prx_core::blocking::run_on_thread;
use prx_core::tool::CancellationToken;
use prx_core::{CallContext, Config, Status, ToolError, ToolResult};
use prx_egress::{CertificateDer, read_ca_file};
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::time::Duration;
use tokio::time::Instant;

const MAX_BODY_BYTES: usize = 8 * 1024 * 1024;

pub(crate) fn check_air_gap(config: &Config, tool: &str) -> Result<(), ToolError> {
    if config.network.air_gap {
        return Err(ToolError::Denied(format!("{tool} needs the network, which security.network.air_gap shuts off")));
    }
    Ok(())
}

pub(crate) fn check_body_size(body: &str) -> Result<(), ToolError> {
    if body.len() > MAX_BODY_BYTES {
        return Err(ToolError::Invalid(format!("the body has {} bytes; send at most {MAX_BODY_BYTES}", body.len())));
    }
    Ok(())
}

/// Reads the certificates of a `ca_file` setting.
pub(crate) async fn load_extra_roots(
    config: &Config,
    ca_file: Option<&Path>,
) -> Result<Vec<CertificateDer<'static>>, ToolError> {
    let Some(path) = ca_file else { return Ok(Vec::new()) };
    // Never relative to the current directory: that is the workspace, where a command could plant a certificate.
    let resolved = match path.strip_prefix("~") {
        Ok(rest) => std::env::home_dir().map(|home| home.join(rest)),
        Err(_) if path.is_absolute() => Some(PathBuf::from(path)),
        Err(_) => config.source.as_deref().and_then(Path::parent).map(|directory| directory.join(path)),
    };
    let resolved =
        resolved.ok_or_else(|| ToolError::Unavailable(format!("give ca_file {path:?} as an absolute path")))?;
    match run_on_thread("read ca_file", move || read_ca_file(&resolved)).await {
        Ok(certificates) => certificates.map_err(|error| ToolError::Unavailable(error.to_string())),
        Err(error) => Err(ToolError::Unavailable(error.to_string())),
    }
}

/// The timeout and the cancellation token of one call.
pub(crate) struct Deadline {
    started: Instant,
    seconds: NonZeroU32,
    tool: &'static str,
    cancel: CancellationToken,
}

/// Why a step was given up.
pub(crate) struct Interrupted {
    pub status: Status,
    pub cause: String,
}

impl Interrupted {
    /// The result of a call that had sent nothing yet.
    pub fn before_sending(self) -> ToolResult {
        let status = if self.status == Status::Cancelled { Status::Cancelled } else { Status::SandboxError };
        ToolResult::failed(status, format!("nothing was sent: {}", self.cause))
    }
}

impl Deadline {
    pub fn start(tool: &'static str, seconds: NonZeroU32, context: &CallContext) -> Self {
        Self { started: Instant::now(), seconds, tool, cancel: context.cancel.clone() }
    }

    pub async fn run<T>(&self, step: impl Future<Output = T>) -> Result<T, Interrupted> {
        let Self { seconds, tool, .. } = self;
        tokio::select! {
            biased;
            () = self.cancel.cancelled() => {
                Err(Interrupted { status: Status::Cancelled, cause: "the call was cancelled".into() })
            }
            () = tokio::time::sleep_until(self.started + Duration::from_secs(seconds.get().into())) => {
                let cause = format!("the {seconds} s of security.tools.{tool}.timeout_seconds ran out");
                Err(Interrupted { status: Status::TimedOut, cause })
            }
            value = step => Ok(value),
        }
    }

    pub fn set_duration(&self, mut result: ToolResult) -> ToolResult {
        result.duration_ms = self.started.elapsed().as_millis().try_into().ok();
        result
    }
}
