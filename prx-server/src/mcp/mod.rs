//! The Model Context Protocol, on this process's stdin and stdout.

mod call;
mod connection;
mod declined_forms;
mod open_calls;
mod progress;
mod question;
mod text;
mod tools;
mod transport;

use connection::Connection;
use prx_core::Config;
use prx_core::suggest::did_you_mean;
use prx_core::text::truncate_for_display;
use prx_shell::Registry;
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, Implementation, ListPromptsResult, ListResourceTemplatesResult,
    ListResourcesResult, ListToolsResult, PaginatedRequestParams, ServerCapabilities, ServerConfig,
};
use rmcp::service::{RequestContext, ServerInitializeError};
use rmcp::{ErrorData, RoleServer, ServerHandler, ServiceExt};
use std::io;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

/// The output of a call when `max_output_bytes` is not set. A model has to read it.
pub const DEFAULT_OUTPUT_BYTES: usize = 64 << 10;

/// Why a connection failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ServeError {
    /// The client did not open the connection as the protocol specifies.
    #[error("the client did not start an MCP connection: {cause}; have an MCP client start this command")]
    Handshake {
        /// What the client sent instead.
        cause: String,
    },
    /// Stdin or stdout failed.
    #[error("the MCP connection on standard input and output failed: {cause}")]
    Io {
        /// The system's error.
        cause: io::Error,
    },
}

/// `config` with the defaults that differ for MCP.
pub fn with_defaults(mut config: Config) -> Config {
    config.resources.max_output_bytes.get_or_insert(DEFAULT_OUTPUT_BYTES);
    config
}

/// Serves the tools of `registry` until the client leaves or `stop` fires. Every call and job has ended by then.
pub async fn serve_stdio(registry: Registry, stop: CancellationToken) -> Result<(), ServeError> {
    let (calls, cancel) = (TaskTracker::new(), stop.child_token());
    let connection = Connection::new(registry.clone(), calls.clone());
    let (transport, transport_handle) =
        transport::open_stdio(cancel.clone()).map_err(|cause| ServeError::Io { cause })?;
    let result = match connection.serve_with_ct(transport, cancel.clone()).await {
        Ok(service) => service.waiting().await.map(drop).map_err(|error| ServeError::Io { cause: error.into() }),
        Err(ServerInitializeError::ConnectionClosed(_) | ServerInitializeError::Cancelled) => Ok(()),
        Err(error) => Err(ServeError::Handshake { cause: truncate_for_display(&error.to_string()) }),
    };
    cancel.cancel();
    calls.close();
    // A call that was merely dropped would be `unknown` in the ledger.
    calls.wait().await;
    registry.close().await;
    transport_handle.flush_output().await.map_err(|cause| ServeError::Io { cause })?;
    result
}

impl ServerHandler for Connection {
    fn get_info(&self) -> ServerConfig {
        let instructions = format!(
            "Use these tools to run commands in {}. Lines that start with [prx] at the end of a result come from prx, \
             and give the status and the way forward. Only a person can approve a call.",
            self.registry.workspace().display()
        );
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("prx", env!("CARGO_PKG_VERSION")))
            .with_instructions(instructions)
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        Ok(ListToolsResult::with_all_items(tools::list(&self.registry)))
    }

    // Some clients request these three lists although the capabilities are absent, and report an error as a failure.
    async fn list_prompts(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListPromptsResult, ErrorData> {
        Ok(ListPromptsResult::default())
    }

    async fn list_resources(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListResourcesResult, ErrorData> {
        Ok(ListResourcesResult::default())
    }

    async fn list_resource_templates(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListResourceTemplatesResult, ErrorData> {
        Ok(ListResourceTemplatesResult::default())
    }

    async fn call_tool(
        &self,
        parameters: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let names = || self.registry.tools().iter().map(|tool| tool.name());
        if !names().any(|name| name == parameters.name) {
            let hint = did_you_mean(&parameters.name, &names().collect::<Vec<_>>());
            let message = format!("there is no tool `{}`; {hint}", truncate_for_display(&parameters.name));
            return Err(ErrorData::invalid_params(message, None));
        }
        let _running = self.calls.token();
        // Boxed, as the library moves this future several times and it is large.
        Ok(Box::pin(call::answer(self, parameters, &context)).await)
    }
}
