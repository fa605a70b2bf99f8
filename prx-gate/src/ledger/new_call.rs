//! A call as it is presented to the ledger.

use prx_core::ToolCall;
use serde_json::Value;
use std::path::PathBuf;

/// The length of the longest key.
pub const MAX_KEY_BYTES: usize = 1024;

/// A call that has a key, needs a reviewer, or both.
#[derive(Debug, Clone)]
pub struct NewCall {
    /// The tool and its arguments.
    pub call: ToolCall,
    /// The argument that only explains the call to its reviewer, if the tool has one.
    pub comment_argument: Option<&'static str>,
    /// The directory that it runs in.
    pub workspace: PathBuf,
    /// The name of the executor that has `workspace`; `None` for this host.
    pub executor: Option<String>,
    /// Whose call it is.
    pub agent: String,
    /// The caller's key.
    pub key: Option<String>,
    /// Who makes the call.
    pub caller: String,
    /// What it needs before it takes effect.
    pub requirement: ApprovalRequirement,
    /// The server that will run it once it is approved.
    pub holder: Option<String>,
    /// Whether the request and the decisions on it go to the audit log.
    pub audited: bool,
    /// The request that the caller has been waiting for.
    pub followed_id: Option<String>,
}

/// What a call needs before it takes effect.
#[derive(Debug, Clone, PartialEq)]
pub enum ApprovalRequirement {
    /// Nothing.
    None,
    /// An approval, before it runs.
    Review {
        /// The rule or setting that asks for it.
        reason: String,
        /// What else decides the call's effect. The approval is bound to it.
        review: Value,
    },
    /// An approval of its changes, after it has run on a copy of the workspace. See [`Run::propose`](super::Run::propose).
    Staged {
        /// The rule or setting that asks for it.
        reason: String,
    },
}
