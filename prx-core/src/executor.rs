//! The boundary between the tools and the host that has the workspace.
//!
//! Above [`Executor`] nothing reads the workspace's disk or holds a descriptor of a sandbox. Every request, event and
//! error is plain data that serializes to a self-describing format such as JSON, so an executor can be on another
//! machine. The executor has the sandbox settings, and validates each request against them.
//!
//! The one exception is staged changes. The gate creates [`ProcessRequest::staging`], and reads and applies the changes,
//! on its own host, so a remote executor refuses staging.
//!
//! Next layer: `prx-executor/src/local.rs`, which passes a command to `call.rs` beside it.

use crate::plan::Network;
use crate::result::Grants;
use crate::tool::{Observer, Staging};
use crate::workspace::WorkspaceResolver;
use crate::{Enforced, ToolError, ToolResult, serde_bytes};
use async_trait::async_trait;
pub use bytes::Bytes;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::path::{Path, PathBuf};
use std::time::Duration;

/// What a reviewer is told about a command that no sandbox confines.
pub const UNSANDBOXED_WARNING: &str = "RUNS OUTSIDE THE SANDBOX, with all of the user's files, keys and network";

/// Runs commands in sandboxes on the workspace's host.
#[async_trait]
pub trait Executor: WorkspaceResolver {
    /// What a command without grants gets. It does not change, and must not block.
    fn get_info(&self) -> ExecutorInfo;

    /// Resolves `request.cwd` and `request.grants`, and refuses what could never run. It has no side effect.
    async fn check_request(&self, request: &ProcessRequest) -> Result<(), ToolError>;

    /// What a reviewer sees of the sandbox that `request` would get: the backend, working directory, network, limits,
    /// settings, resolved grants and the digests of scripts. Pass it back as [`ProcessRequest::approved`].
    async fn describe_sandbox(&self, request: &ProcessRequest) -> Result<Value, ToolError>;

    /// Whether a command can run on a copy-on-write view of `workspace`. The error names the cause.
    async fn check_staging(&self, workspace: &Path) -> Result<(), ToolError>;

    /// Starts a command. After an error nothing has run. Dropping the future kills whatever it has started.
    async fn spawn_process(&self, request: ProcessRequest) -> Result<Box<dyn ProcessHandle>, ToolError>;

    /// Releases the sandboxes that are kept for `session`. Its running processes belong to their handles.
    async fn end_session(&self, session: &str);
}

/// A running command. Dropping the handle kills all of its processes at once.
///
/// The methods take `&self`, so that input can be written while events are read. Keep polling
/// [`next_event`](Self::next_event) until the end: output, connections and [`stop`](Self::stop) wait for it, which is
/// the backpressure that bounds memory.
#[async_trait]
pub trait ProcessHandle: Send + Sync {
    /// What is known since the start.
    fn get_info(&self) -> &ProcessInfo;

    /// Writes all of `bytes` to an [`InputMode::Pipe`], waiting while the pipe is full. If the future is dropped, a
    /// prefix may have been written.
    async fn write_input(&self, bytes: &[u8]) -> Result<(), ProcessError>;

    /// Closes an [`InputMode::Pipe`], after any write in progress. Closing it again has no effect.
    async fn close_input(&self) -> Result<(), ProcessError>;

    /// Sets the size of the command's terminal.
    async fn resize_terminal(&self, size: TerminalSize) -> Result<(), ProcessError>;

    /// Sends the signal with this number to the shell's process group.
    async fn send_signal(&self, signal: i32) -> Result<(), ProcessError>;

    /// Sends SIGTERM to every process, and SIGKILL after [`GRACE`](crate::limits::GRACE). The status is then
    /// `cancelled`, unless the command ended first. It must not block.
    fn stop(&self);

    /// The next event, for one caller at a time. The last is [`ProcessEvent::Ended`], and `None` follows it.
    /// It is cancel-safe: dropping the future loses no event.
    async fn next_event(&self) -> Option<ProcessEvent>;

    /// With [`ProcessRequest::relays_output`], also passes the output to `observer` as it is relayed, which is cheaper
    /// than events. Call it once, before `next_event`. An executor that does not relay in this process ignores it.
    fn observe_relayed_output(&self, _observer: Observer) {}

    /// Drops the handle, and returns the undelivered events that are available without waiting. A caller that
    /// abandons a command uses it to audit the last connections.
    fn abort(self: Box<Self>) -> Vec<ProcessEvent> {
        Vec::new()
    }
}

/// What a command without grants gets from an executor.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ExecutorInfo {
    /// False if commands run with no sandbox.
    pub is_confined: bool,
    /// What a confined command can connect to.
    pub network: Network,
    /// Whether `grants.hosts` can be served.
    pub supports_host_grants: bool,
}

/// A command to run.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct ProcessRequest {
    /// The session. Only its own commands share a sandbox or a loopback network.
    pub session: String,
    /// The workspace, as [`WorkspaceResolver::resolve_workspace`] gave it.
    #[serde(with = "serde_bytes::path")]
    pub workspace: PathBuf,
    /// The command line, for the configured shell.
    pub command: String,
    /// The working directory as the caller named it, inside the workspace. `None` is the workspace.
    pub cwd: Option<String>,
    /// A timeout below the configured one.
    pub timeout: Option<Duration>,
    /// The grants as the caller named them. Any grant requires [`approved`](Self::approved).
    pub grants: Grants,
    /// A background job has the jobs' time limit, and the session's later commands join its loopback network.
    pub is_background: bool,
    /// For a staged call, the directories on the executor's host that take the command's writes.
    pub staging: Option<Staging>,
    /// The simple commands of `command`, in which the executor looks for scripts. Only a description uses them.
    pub simple_commands: Vec<SimpleCommand>,
    /// What [`Executor::describe_sandbox`] gave and a reviewer approved. The command runs only in a sandbox with that
    /// same description.
    pub approved: Option<Value>,
    /// The command's standard input.
    pub input: InputMode,
    /// Whether the output also goes to the stdout and stderr of the executor's own process, uncapped.
    pub relays_output: bool,
    /// Whether the handle gives [`ProcessEvent::Output`]. The result has the capped output either way.
    pub streams_output: bool,
}

impl ProcessRequest {
    /// A request to run `command` in `workspace`, with no grant and an empty input.
    pub fn new(workspace: impl Into<PathBuf>, command: impl Into<String>) -> Self {
        Self { workspace: workspace.into(), command: command.into(), ..Self::default() }
    }
}

/// One simple command of a command line.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SimpleCommand {
    /// Its words without quoting, with assignments and input files, and without output files.
    pub words: Vec<String>,
    /// The program that its output is piped to.
    pub piped_to: Option<String>,
}

/// Where a command's standard input comes from.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum InputMode {
    /// It is empty.
    #[default]
    Empty,
    /// [`ProcessHandle::write_input`].
    Pipe,
    /// The stdin of the executor's own process.
    Relay,
}

/// What is known of a command once it has started.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ProcessInfo {
    /// The backend that runs it.
    pub backend: String,
    /// The guarantees that hold for it.
    pub enforced: Enforced,
    /// What the caller should know about its network. The final result does not repeat them.
    pub notes: Vec<String>,
}

/// Something that happened to a command.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ProcessEvent {
    /// It wrote these bytes to stdout or stderr.
    Output(#[serde(with = "serde_bytes::buffer")] Bytes),
    /// The proxy allowed or refused a connection.
    Connection {
        /// The host and port.
        target: String,
        /// Why it was refused; `None` if it was allowed.
        refused: Option<String>,
    },
    /// It has ended, and none of its processes is left. A lost sandbox or executor gives the status `unknown`.
    Ended(Box<ToolResult>),
}

/// The size of a terminal, in characters.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct TerminalSize {
    /// The height.
    pub rows: u16,
    /// The width.
    pub columns: u16,
}

/// Why an operation on a [`ProcessHandle`] failed.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages say what each variant and field is")]
pub enum ProcessError {
    #[error("the command has ended; read its result, or start it again")]
    Ended,
    #[error("the command has no input pipe; start it with InputMode::Pipe to write to it")]
    NoInputPipe,
    #[error("the command's input is closed; start the command again to send more")]
    InputClosed,
    #[error("the command runs on pipes, so it has no terminal to resize; set COLUMNS and LINES in the command instead")]
    NoTerminal,
    #[error("{signal} is not a signal number; give one from 1 to 64")]
    InvalidSignal { signal: i32 },
    #[error("the {backend} backend cannot signal this command; stop the command instead")]
    SignalUnsupported { backend: String },
    #[error("cannot reach the command: {cause}; stop it, and check its effects before a retry")]
    Io { cause: String },
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde::de::DeserializeOwned;
    use std::ffi::OsStr;
    use std::os::unix::ffi::OsStrExt;

    fn round_trip<T: Serialize + DeserializeOwned>(value: &T) -> T {
        serde_json::from_slice(&serde_json::to_vec(value).unwrap()).unwrap()
    }

    #[test]
    fn paths_and_output_that_are_not_utf8_survive_serialization() {
        let path = PathBuf::from(OsStr::from_bytes(b"/work/caf\xe9"));
        let mut request = ProcessRequest::new(&path, "true");
        request.staging = Some(Staging { upper: path.join("upper"), work: "/é".into(), scratch: path });
        assert_eq!(round_trip(&request), request);

        let event = ProcessEvent::Output(Bytes::from_static(b"\xff\0text"));
        assert_eq!(round_trip(&event), event);
    }
}
