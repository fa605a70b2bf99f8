//! The result of a call, the same through every interface.

use crate::Enforced;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::fmt;

/// How a call ended, or where it stands.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    /// It ran to its end.
    Exited,
    /// A signal that prx did not send ended it.
    Signaled,
    /// It ran past its time limit.
    TimedOut,
    /// It held more memory than its limit, or took more disk space than it may.
    MemoryLimit,
    /// It had more live processes than its limit.
    ProcessLimit,
    /// The caller stopped it.
    Cancelled,
    /// It is still running.
    Running,
    /// Policy forbids it. It did not run.
    Denied,
    /// It waits for a reviewer.
    Pending,
    /// A reviewer rejected it, or the request ended unused.
    Rejected,
    /// It started, and whether its effect took place is not known.
    Unknown,
    /// prx could not start it. Nothing ran, so neither an approval nor a key is used up.
    SandboxError,
}

impl Status {
    /// The name used in results.
    pub fn name(self) -> &'static str {
        match self {
            Self::Exited => "exited",
            Self::Signaled => "signaled",
            Self::TimedOut => "timed_out",
            Self::MemoryLimit => "memory_limit",
            Self::ProcessLimit => "process_limit",
            Self::Cancelled => "cancelled",
            Self::Running => "running",
            Self::Denied => "denied",
            Self::Pending => "pending",
            Self::Rejected => "rejected",
            Self::Unknown => "unknown",
            Self::SandboxError => "sandbox_error",
        }
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// What a call gave.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct ToolResult {
    /// True only when the command exited 0, or the tool did its work.
    pub success: bool,
    /// Standard output and error in the order written. Long output keeps its head and its tail.
    pub output: String,
    /// Null on success; else the cause, and the setting or command that changes it.
    pub error: Option<String>,
    /// How the call ended.
    pub status: Status,
    /// The command's exit code.
    pub exit_code: Option<i32>,
    /// The signal that ended the command, when the status is `signaled`.
    #[serde(default)]
    pub signal: Option<i32>,
    /// How many bytes were cut from the middle of the output.
    pub omitted_bytes: Option<u64>,
    /// How long it ran.
    pub duration_ms: Option<u64>,
    /// The most memory that the command's processes held at once.
    pub peak_memory_bytes: Option<u64>,
    /// The backend that ran it.
    pub backend: Option<String>,
    /// The guarantees that held for this run. All are false when no command ran.
    pub enforced: Enforced,
    /// The request behind the call.
    pub approval_id: Option<String>,
    /// True when this result comes from the ledger, and nothing ran again.
    pub replayed: bool,
    /// What the sandbox refused.
    pub blocked: Vec<Blocked>,
    /// What a staged call changes in the workspace.
    pub changes: Option<Vec<Change>>,
    /// The background job that the call started or asked about.
    #[serde(default)]
    pub job_id: Option<String>,
    /// What else prx did that the caller should know, such as killing leftover processes.
    #[serde(default)]
    pub notes: Vec<String>,
    /// Set when a `sandbox_error` comes from how the call was addressed. It is not part of the JSON.
    #[serde(skip)]
    pub mistake: Option<Mistake>,
    /// Set when relayed output could not be written; a note gives the cause. It is not part of the JSON, so it is never
    /// set on a replayed result.
    #[serde(skip)]
    pub has_lost_output: bool,
}

/// Why a call did not reach its tool.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Mistake {
    /// No tool has its name.
    NoSuchTool,
    /// Its workspace is refused.
    Workspace,
    /// Its key belongs to another call.
    KeyReused,
}

impl ToolResult {
    /// A successful result with this output.
    pub fn ok(output: impl Into<String>) -> Self {
        Self { success: true, output: output.into(), ..Self::with_status(Status::Exited) }
    }

    /// An unsuccessful result. `error` names the cause and the way out.
    pub fn failed(status: Status, error: impl fmt::Display) -> Self {
        Self { error: Some(error.to_string()), ..Self::with_status(status) }
    }

    /// The result of a call that did not start because of `mistake`.
    pub fn from_mistake(mistake: Mistake, error: impl fmt::Display) -> Self {
        Self { mistake: Some(mistake), ..Self::failed(Status::SandboxError, error) }
    }

    /// An unsuccessful result with this status and every other field empty.
    pub fn with_status(status: Status) -> Self {
        Self {
            success: false,
            output: String::new(),
            error: None,
            status,
            exit_code: None,
            signal: None,
            omitted_bytes: None,
            duration_ms: None,
            peak_memory_bytes: None,
            backend: None,
            enforced: Enforced::default(),
            approval_id: None,
            replayed: false,
            blocked: Vec::new(),
            changes: None,
            job_id: None,
            notes: Vec::new(),
            mistake: None,
            has_lost_output: false,
        }
    }
}

/// Something that the sandbox refused.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Blocked {
    /// The kind of access.
    pub kind: BlockedKind,
    /// The path, or the host and port.
    pub target: String,
    /// The setting that grants it.
    pub grant: String,
    /// The `grants` argument that asks a reviewer for it, for one call. Null when no grant can give it.
    #[serde(default)]
    pub grants: Option<Grants>,
}

/// A kind of access.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum BlockedKind {
    /// Reading a path.
    Read,
    /// Writing a path.
    Write,
    /// Connecting to a host.
    Network,
}

/// More than the configuration gives, for one call. It always needs approval.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Grants {
    /// Files and folders to read.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub read: Vec<String>,
    /// Files and folders to write.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub write: Vec<String>,
    /// Hosts to connect to, each with an optional port.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub hosts: Vec<String>,
    /// Run outside the sandbox, with the user's own files, keys and network.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub unsandboxed: bool,
}

impl Grants {
    /// Whether nothing is asked for.
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

/// One path that a staged call changes.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Change {
    /// The path, relative to the workspace.
    pub path: String,
    /// What happens to it.
    pub kind: ChangeKind,
}

/// What happens to a path.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ChangeKind {
    /// It is new.
    Added,
    /// Its content, mode or type changes.
    Modified,
    /// It goes.
    Deleted,
}

impl fmt::Display for ChangeKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Added => "added",
            Self::Modified => "modified",
            Self::Deleted => "deleted",
        })
    }
}
