//! The settings of `prx serve` and `prx mcp`.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// `[security.server]`: settings of `prx serve` and `prx mcp`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct ServerConfig {
    /// Calls that run at once. Further calls wait their turn.
    pub max_concurrent_calls: usize,
    /// HTTP: more agent tokens, by name. Each is read from `PRX_AGENT_TOKEN_<NAME>`, or generated.
    pub agents: Vec<String>,
    /// HTTP: more reviewer tokens, by name. Each is read from `PRX_ADMIN_TOKEN_<NAME>`, or generated.
    pub reviewers: Vec<String>,
    /// HTTP: the names by which clients may address the server, besides `localhost` and its IP addresses.
    pub host_names: Vec<String>,
    /// MCP: whether the client's user is asked for approvals, where the client can show a question.
    pub ask_client: bool,
    /// MCP: how long a call waits for a reviewer elsewhere before it returns `pending`.
    pub approval_wait_seconds: u64,
}

impl Default for ServerConfig {
    fn default() -> Self {
        Self {
            max_concurrent_calls: 64,
            agents: Vec::new(),
            reviewers: Vec::new(),
            host_names: Vec::new(),
            ask_client: true,
            // Many clients give up on a call after a minute, and the command needs time too.
            approval_wait_seconds: 20,
        }
    }
}
