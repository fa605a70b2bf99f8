//! The `mail` tool.

mod header;
mod message;
mod smtp;

use crate::sending::{Deadline, check_air_gap, load_extra_roots};
use message::{Arguments, Draft};
use prx_core::config::MailConfig;
use prx_core::tool::{Inspection, parse_arguments};
use prx_core::{CallContext, Config, Tool, ToolError, ToolResult, async_trait};
use serde_json::{Value, json};
use smtp::Server;

const NAME: &str = "mail";

/// Sends one plain-text mail through the configured SMTP server.
pub struct Mail {
    config: Config,
    settings: MailConfig,
}

impl Mail {
    /// The tool, if `config` has a `[security.tools.mail]` table.
    pub fn from_config(config: &Config) -> Option<Self> {
        Some(Self { settings: config.tools.mail.clone()?, config: config.clone() })
    }

    fn prepare(&self, arguments: &Value) -> Result<(Server, Draft), ToolError> {
        check_air_gap(&self.config, NAME)?;
        let draft = Draft::new(parse_arguments(NAME, arguments)?)?;
        Ok((Server::new(&self.settings)?, draft))
    }

    async fn send(&self, arguments: &Value, context: &CallContext) -> Result<ToolResult, ToolError> {
        let (server, draft) = self.prepare(arguments)?;
        let message = draft.into_message(&server.from, &context.call_id)?;
        let deadline = Deadline::start(NAME, self.settings.timeout_seconds, context);
        let result = match deadline.run(load_extra_roots(&self.config, self.settings.ca_file.as_deref())).await {
            Ok(roots) => server.deliver(&message, roots?, &deadline, context).await,
            Err(interrupted) => interrupted.before_sending(),
        };
        Ok(deadline.set_duration(result))
    }
}

#[async_trait]
impl Tool for Mail {
    fn name(&self) -> &str {
        NAME
    }

    fn description(&self) -> String {
        "Sends one plain-text email. It is never retried. If the status is `unknown`, the mail may have gone out: \
         do not send it again without asking."
            .into()
    }

    fn parameters_schema(&self) -> Value {
        prx_core::portable_schema::to_portable_schema(schemars::schema_for!(Arguments).as_value()).into()
    }

    fn inspect(&self, arguments: &Value, _context: &CallContext) -> Result<Inspection, ToolError> {
        self.prepare(arguments).map(|_| Inspection::default())
    }

    async fn review(&self, arguments: &Value, context: &CallContext) -> Result<Value, ToolError> {
        let (server, draft) = self.prepare(arguments)?;
        // An unusable `ca_file` is reported before a reviewer is asked.
        let deadline = Deadline::start(NAME, self.settings.timeout_seconds, context);
        match deadline.run(load_extra_roots(&self.config, self.settings.ca_file.as_deref())).await {
            Ok(roots) => drop(roots?),
            Err(interrupted) => {
                return Err(ToolError::Unavailable(format!("cannot read ca_file: {}", interrupted.cause)));
            }
        }
        Ok(json!({
            "from": server.from.to_string(),
            // A display name can look like an address, so the reviewer also gets the bare ones.
            "recipients": draft.recipients(),
            "server": server.destination.to_string(),
            "tls": self.settings.tls,
            "username": self.settings.username,
        }))
    }

    async fn execute(&self, arguments: &Value, context: &CallContext) -> ToolResult {
        self.send(arguments, context).await.unwrap_or_else(ToolResult::from)
    }
}
