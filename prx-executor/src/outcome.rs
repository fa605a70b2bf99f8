//! Turns the way a command ended into a status, and one sentence that names the remedy.

use prx_core::backend::{BackendError, End, Exceeded, LowDisk};
use prx_core::config::LimitsPreset;
use prx_core::executor::ProcessRequest;
use prx_core::limits::Limits;
use prx_core::plan::Plan;
use prx_core::{Config, Status, ToolResult};
use std::os::unix::process::ExitStatusExt;
use std::time::Duration;

/// Why prx stopped a command.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum StopReason {
    TimedOut,
    Cancelled,
    StagingQuotaExceeded,
}

/// How long a command may run, and which setting limits it.
pub(crate) struct TimeLimit {
    pub duration: Duration,
    /// The configured limit, which `timeout_seconds` can only lower.
    maximum: Duration,
    is_for_job: bool,
}

impl TimeLimit {
    pub fn new(request: &ProcessRequest, config: &Config, plan: &Plan) -> Self {
        let is_for_job = request.is_background;
        let maximum = if is_for_job { Duration::from_secs(config.resources.max_job_seconds) } else { plan.limits.time };
        Self { duration: request.timeout.map_or(maximum, |requested| requested.min(maximum)), maximum, is_for_job }
    }

    fn describe_remedy(&self, config: &Config) -> String {
        let key = if self.is_for_job { "max_job_seconds" } else { "max_cpu_time_seconds" };
        if self.duration < self.maximum {
            format!("raise timeout_seconds, up to the {} s of security.resources.{key}", self.maximum.as_secs())
        } else if self.is_for_job {
            format!("raise security.resources.{key}")
        } else {
            describe_limit_remedy(
                &format!("{key} (--timeout)"),
                config.resources.max_cpu_time_seconds.is_some(),
                config,
            )
        }
    }
}

/// A result with the status, the error and the measurements of `end`.
pub(crate) fn classify_end(
    end: &Result<End, BackendError>,
    stop_reason: Option<StopReason>,
    time_limit: &TimeLimit,
    plan: &Plan,
    config: &Config,
) -> ToolResult {
    let end = match end {
        Ok(end) => end,
        Err(BackendError::NotStarted(cause)) => {
            let cause = format!("{cause}; nothing ran, so check that path, or security.sandbox.shell");
            return ToolResult::failed(Status::SandboxError, cause);
        }
        Err(error) => {
            let cause =
                format!("the sandbox was lost while the command ran ({error}); check its effects before a retry");
            return ToolResult::failed(Status::Unknown, cause);
        }
    };
    let (limits, resources) = (&plan.limits, &config.resources);
    let build_result = |status, cause: String, remedy: String| {
        ToolResult::failed(status, format!("the command was stopped because it {cause}; {remedy}"))
    };
    let describe_process_remedy =
        || describe_limit_remedy("max_subprocesses", resources.max_subprocesses.is_some(), config);
    let mut result = match (stop_reason, end.exceeded) {
        (Some(StopReason::Cancelled), None) => ToolResult::failed(Status::Cancelled, "the caller stopped the command"),
        (Some(StopReason::StagingQuotaExceeded), _) => build_result(
            Status::MemoryLimit,
            format!("wrote more than the {} MiB that a staged call may hold", resources.max_staged_mb),
            "raise security.resources.max_staged_mb, or run it without staging".into(),
        ),
        (Some(StopReason::TimedOut), None) | (_, Some(Exceeded::Time)) => build_result(
            Status::TimedOut,
            format!("ran past its time limit of {} s", time_limit.duration.as_secs_f64()),
            time_limit.describe_remedy(config),
        ),
        (_, Some(Exceeded::Memory)) => build_result(
            Status::MemoryLimit,
            format!("held more than its memory limit of {} MiB", limits.memory_bytes >> 20),
            if limits.memory_bytes < Limits::resolve(resources).memory_bytes {
                "raise security.sandbox.docker.memory_limit, which is below max_memory_mb; --limits build does not lift it".into()
            } else {
                describe_limit_remedy("max_memory_mb", resources.max_memory_mb.is_some(), config)
            },
        ),
        (_, Some(Exceeded::Processes)) => build_result(
            Status::ProcessLimit,
            format!("had more than {} processes at once", limits.processes),
            describe_process_remedy(),
        ),
        (_, Some(Exceeded::Tasks)) => build_result(
            Status::ProcessLimit,
            format!("had more than {} threads and processes at once", limits.tasks()),
            describe_process_remedy(),
        ),
        (None, None) => classify_exit(end, time_limit.is_for_job),
    };
    result.peak_memory_bytes = end.peak_memory_bytes.filter(|_| resources.memory_monitoring);
    result
}

/// Names a file system that is below its reserve: as the cause if the command failed, and otherwise in a note.
pub(crate) fn report_low_disk(low_disk: &LowDisk, result: &mut ToolResult) {
    let LowDisk { directory, reserve_bytes, stopped_command } = low_disk;
    let message = format!(
        "the disk of {directory:?} is nearly full: it is below its reserve of {:.1} MiB, or short of inodes; delete \
         files, or lower security.resources.min_free_disk_mb",
        *reserve_bytes as f64 / f64::from(1 << 20),
    );
    if *stopped_command {
        result.error = Some(format!("the command was stopped because it kept writing while {message}"));
        (result.status, result.success, result.exit_code, result.signal) = (Status::MemoryLimit, false, None, None);
    } else if let Some(error) = &mut result.error {
        *error = format!("{error}; {message}");
    } else {
        result.notes.push(message);
    }
}

/// The result of a command that prx did not stop.
fn classify_exit(end: &End, is_job: bool) -> ToolResult {
    let mut result = match (end.status.code(), end.status.signal().unwrap_or_default()) {
        (Some(0), _) => ToolResult::ok(""),
        (Some(code), _) => ToolResult::failed(Status::Exited, format!("the command exited with code {code}")),
        (None, signal) => {
            let name = nix::sys::signal::Signal::try_from(signal).map_or(String::new(), |name| format!(" ({name})"));
            ToolResult::failed(Status::Signaled, format!("the command was ended by signal {signal}{name}"))
        }
    };
    (result.exit_code, result.signal) = (end.status.code(), end.status.signal());
    if end.leftovers > 0 {
        let count = if end.leftovers == 1 { "1 process".into() } else { format!("{} processes", end.leftovers) };
        let remedy = if is_job {
            "a background job ends with its shell, so drop the `&` or end the command with `wait`"
        } else {
            "to keep a server running, start it without `&` in a call with `background: true`"
        };
        result.notes.push(format!("killed {count} that the command left running; {remedy}"));
    }
    result
}

/// How to raise the limit `key`.
fn describe_limit_remedy(key: &str, is_set: bool, config: &Config) -> String {
    match (config.resources.limits, is_set) {
        (LimitsPreset::Build, _) => format!("raise security.resources.{key}, which wins over --limits build"),
        (LimitsPreset::Strict, true) => format!("raise security.resources.{key}, or unset it and use --limits build"),
        (LimitsPreset::Strict, false) => format!("raise security.resources.{key}, or use --limits build"),
    }
}
