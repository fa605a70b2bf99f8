//! The trait that every tool implements, and what a tool is told about a call.

pub use crate::arguments::parse_arguments;
use crate::result::{Blocked, Status, ToolResult};
use async_trait::async_trait;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
pub use tokio_util::sync::CancellationToken;

/// A call as a model writes it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ToolCall {
    /// The tool's name.
    pub name: String,
    /// The tool's arguments, as an object.
    pub arguments: Value,
}

impl ToolCall {
    /// A call of the tool `name`.
    pub fn new(name: impl Into<String>, arguments: Value) -> Self {
        Self { name: name.into(), arguments }
    }

    /// A call of the `shell` tool.
    pub fn shell(command: impl Into<String>) -> Self {
        Self::new("shell", serde_json::json!({ "command": command.into() }))
    }
}

/// What policy does with a call. Later variants are stricter.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Decision {
    /// Run it.
    Allow,
    /// Run it on a copy-on-write view of the workspace, and ask before its changes apply.
    Staged,
    /// Ask before it runs.
    Supervised,
    /// Never run it.
    Deny,
}

impl fmt::Display for Decision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Allow => "allow",
            Self::Staged => "staged",
            Self::Supervised => "supervised",
            Self::Deny => "deny",
        })
    }
}

/// Something that an agent can call. A registered tool gets policy, approval, ledger and audit from the registry.
#[async_trait]
pub trait Tool: Send + Sync {
    /// The name by which it is called: lower-case letters, digits and underscores.
    fn name(&self) -> &str;

    /// What it does, for a model to read.
    fn description(&self) -> String;

    /// The JSON Schema of its arguments.
    fn parameters_schema(&self) -> Value;

    /// What its calls can do, for a client that decides whether to ask its user. The default assumes the worst.
    fn annotations(&self) -> Annotations {
        Annotations::default()
    }

    /// The decision when the configuration names none.
    fn default_decision(&self) -> Decision {
        Decision::Supervised
    }

    /// Checks the arguments before policy sees them, so that nobody is asked about a call that cannot run.
    /// It has no side effect, and runs on every call.
    fn inspect(&self, _arguments: &Value, _context: &CallContext) -> Result<Inspection, ToolError> {
        Ok(Inspection::default())
    }

    /// What, besides the arguments, decides the call's effect. The reviewer sees it and the approval is bound to it:
    /// if it differs when the call is about to run, a new request is made. It runs only for calls that need approval.
    async fn review(&self, _arguments: &Value, _context: &CallContext) -> Result<Value, ToolError> {
        Ok(Value::Null)
    }

    /// Whether this call can run with [`CallContext::staging`] set. The error says why not, and the call is then
    /// supervised instead.
    async fn can_stage(&self, _arguments: &Value, _context: &CallContext) -> Result<(), String> {
        Err(format!("{} cannot run on a copy of the workspace", self.name()))
    }

    /// Does the work.
    ///
    /// Return [`Status::SandboxError`] only if nothing took effect: the approval and the key then stay unused.
    /// Return [`Status::Unknown`] if the effect may or may not have taken place.
    async fn execute(&self, arguments: &Value, context: &CallContext) -> ToolResult;

    /// Parses a call's arguments, once. The registry makes every later step on the returned value. By default those
    /// steps are [`inspect`](Self::inspect), [`review`](Self::review), [`can_stage`](Self::can_stage) and
    /// [`execute`](Self::execute), each with the unparsed arguments.
    fn parse_call<'a>(&'a self, arguments: &'a Value) -> Result<Box<dyn ParsedCall + 'a>, ToolError> {
        Ok(Box::new(UnparsedCall { tool: self, arguments }))
    }

    /// Releases whatever the tool keeps for `session`.
    async fn end_session(&self, _session: &str) {}
}

/// One call of a [`Tool`], with its arguments parsed. Each method has the contract of the tool's method of that name.
/// Time can pass between them, so it must cache nothing that depends on the workspace.
#[async_trait]
pub trait ParsedCall: Send + Sync {
    /// See [`Tool::inspect`].
    async fn inspect(&self, context: &CallContext) -> Result<Inspection, ToolError>;

    /// See [`Tool::review`].
    async fn review(&self, context: &CallContext) -> Result<Value, ToolError>;

    /// See [`Tool::can_stage`].
    async fn can_stage(&self, context: &CallContext) -> Result<(), String>;

    /// See [`Tool::execute`].
    async fn execute(&self, context: &CallContext) -> ToolResult;
}

/// A call of a tool that parses its arguments at each step.
struct UnparsedCall<'a, T: ?Sized> {
    tool: &'a T,
    arguments: &'a Value,
}

#[async_trait]
impl<T: Tool + ?Sized> ParsedCall for UnparsedCall<'_, T> {
    async fn inspect(&self, context: &CallContext) -> Result<Inspection, ToolError> {
        self.tool.inspect(self.arguments, context)
    }

    async fn review(&self, context: &CallContext) -> Result<Value, ToolError> {
        self.tool.review(self.arguments, context).await
    }

    async fn can_stage(&self, context: &CallContext) -> Result<(), String> {
        self.tool.can_stage(self.arguments, context).await
    }

    async fn execute(&self, context: &CallContext) -> ToolResult {
        self.tool.execute(self.arguments, context).await
    }
}

/// Hints about the effects of a tool's calls. MCP clients get them; prx's policy does not use them.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Annotations {
    /// No call changes anything.
    pub read_only: bool,
    /// A call can delete or overwrite data, or have another effect that cannot be undone.
    pub destructive: bool,
    /// Repeating a call has no further effect.
    pub idempotent: bool,
    /// A call can reach other hosts.
    pub open_world: bool,
}

impl Default for Annotations {
    fn default() -> Self {
        Self { read_only: false, destructive: true, idempotent: false, open_world: true }
    }
}

/// What policy needs to know about a call.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Inspection {
    /// The shell line that command rules apply to.
    pub command: Option<String>,
    /// Why this call needs a reviewer whatever the policy allows.
    pub needs_approval: Option<String>,
}

/// Why a tool does not take a call.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum ToolError {
    /// The arguments are wrong.
    #[error("{0}")]
    Invalid(String),
    /// The configuration forbids it.
    #[error("{0}")]
    Denied(String),
    /// The configuration forbids reaching something, and the result's `blocked` names it.
    #[error("{0}")]
    Blocked(String, Box<Blocked>),
    /// The tool cannot work here.
    #[error("{0}")]
    Unavailable(String),
}

impl From<ToolError> for ToolResult {
    fn from(error: ToolError) -> Self {
        match error {
            ToolError::Denied(why) => Self::failed(Status::Denied, why),
            ToolError::Blocked(why, blocked) => Self { blocked: vec![*blocked], ..Self::failed(Status::Denied, why) },
            ToolError::Invalid(why) | ToolError::Unavailable(why) => Self::failed(Status::SandboxError, why),
        }
    }
}

/// The surroundings of one call.
#[derive(Clone)]
#[non_exhaustive]
pub struct CallContext {
    /// The workspace, as an absolute path with no symlink in it.
    pub workspace: PathBuf,
    /// The session that background jobs belong to.
    pub session: String,
    /// Letters and digits that name this call. Every attempt under one key has the same id.
    pub call_id: String,
    /// Fires when the caller gives up.
    pub cancel: CancellationToken,
    /// Where a command's input and output go.
    pub stdio: Stdio,
    /// For an approved call, what [`Tool::review`] gave and the reviewer saw.
    pub approved: Option<Value>,
    /// For a staged call, the directories that take the command's writes.
    pub staging: Option<Staging>,
    /// Receives what happens during the call.
    pub observer: Option<Observer>,
    /// False if `observer` ignores [`Event::Output`], so that a tool need not stream its output.
    pub observes_output: bool,
}

impl CallContext {
    /// A context for a plain call in `workspace`.
    pub fn new(workspace: PathBuf) -> Self {
        Self {
            workspace,
            session: String::new(),
            call_id: String::new(),
            cancel: CancellationToken::new(),
            stdio: Stdio::Capture,
            approved: None,
            staging: None,
            observer: None,
            observes_output: true,
        }
    }

    /// Passes `event` to the observer, if there is one.
    pub fn report(&self, event: Event<'_>) {
        if let Some(observer) = &self.observer {
            observer(event);
        }
    }
}

/// Where a command's input and output go.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Stdio {
    /// Empty input; the output goes to the result only.
    #[default]
    Capture,
    /// The output also goes to this process's stdout and stderr: live, apart and uncapped.
    Relay {
        /// Whether the command reads this process's stdin. Otherwise its input is empty.
        stdin: bool,
    },
}

/// The directories of a copy-on-write view of the workspace. All lie outside it, on one file system.
///
/// A backend mounts the overlay with `userxattr`, which is how its changes are read, and with `volatile`, without which
/// taking it down flushes the whole disk.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Staging {
    /// The overlay's upper layer, which holds the changes afterwards.
    #[serde(with = "crate::serde_bytes::path")]
    pub upper: PathBuf,
    /// The overlay's work directory.
    #[serde(with = "crate::serde_bytes::path")]
    pub work: PathBuf,
    /// A directory for the call's temporary files and caches, thrown away afterwards.
    #[serde(with = "crate::serde_bytes::path")]
    pub scratch: PathBuf,
}

/// A function that is told what happens during a call. It must not block.
pub type Observer = Arc<dyn Fn(Event<'_>) + Send + Sync>;

/// Something that happens during a call.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub enum Event<'a> {
    /// The call has passed policy and the ledger, and its tool starts.
    Started {
        /// The approved request behind it.
        approval_id: Option<&'a str>,
    },
    /// The command printed these bytes.
    Output(&'a [u8]),
    /// A connection was allowed or refused.
    Connection {
        /// The host and port.
        target: &'a str,
        /// Why it was refused; `None` when it was allowed.
        refused: Option<&'a str>,
    },
    /// A background job that this call started has ended.
    JobEnded(&'a ToolResult),
    /// The call waits for a reviewer, or for another caller's run of it.
    Waiting {
        /// The request.
        approval_id: &'a str,
        /// `pending` or `running`.
        status: Status,
    },
}
