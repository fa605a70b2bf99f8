//! Exit codes.

use prx_shell::{Status, ToolResult};

/// The call is pending or running, or its outcome is unknown.
pub const NOT_SETTLED: u8 = 75;
/// The command ran past its time limit.
pub const TIMED_OUT: u8 = 124;
/// prx itself failed.
pub const FAILED: u8 = 125;
/// The call was denied or rejected.
pub const REFUSED: u8 = 126;
/// The command passed its memory or process limit, or wrote into the disk reserve.
pub const OVER_LIMIT: u8 = 137;

/// The table in the help.
pub const HELP: &str = "\
Exit codes:
  the command's own, or 128+N if signal N ended it
   75  pending, or the outcome is unknown
  124  timed out
  125  prx itself failed
  126  denied or rejected
  137  memory, process or disk limit";

/// The exit code for `result`. `received` is the signal that made prx cancel the call.
pub fn get_exit_code(result: &ToolResult, received: Option<i32>) -> u8 {
    let encode_signal = |signal: i32| u8::try_from(128 + signal).unwrap_or(FAILED);
    match result.status {
        Status::Exited if result.success && result.has_lost_output => FAILED,
        Status::Exited => result.exit_code.and_then(|code| code.try_into().ok()).unwrap_or(u8::from(!result.success)),
        Status::Signaled => result.signal.map_or(FAILED, encode_signal),
        Status::Cancelled => encode_signal(received.unwrap_or(tokio::signal::unix::SignalKind::interrupt().into())),
        Status::TimedOut => TIMED_OUT,
        Status::MemoryLimit | Status::ProcessLimit => OVER_LIMIT,
        Status::Denied | Status::Rejected => REFUSED,
        Status::Pending | Status::Running | Status::Unknown => NOT_SETTLED,
        Status::SandboxError => FAILED,
    }
}
