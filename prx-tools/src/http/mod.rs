//! The `http_request` tool.

mod body;
mod decompress;
mod request;
mod response;
mod text;

use crate::sending::{Deadline, check_air_gap, load_extra_roots};
use prx_core::config::HttpRequestConfig;
use prx_core::limits::MAX_OUTPUT_BYTES;
use prx_core::result::Blocked;
use prx_core::tool::{Inspection, parse_arguments};
use prx_core::{CallContext, Config, Status, Tool, ToolError, ToolResult, async_trait};
use prx_egress::{ConnectError, Connector, HostRules, Refusal};
use request::{Arguments, Outgoing};
use response::read_response;
use serde_json::{Value, json};

const NAME: &str = "http_request";
const MAX_REDIRECTS: usize = 10;

/// Makes one HTTP request, under the same host rules as a command.
pub struct HttpRequest {
    config: Config,
    settings: HttpRequestConfig,
}

impl HttpRequest {
    /// The tool, if `config` has a `[security.tools.http_request]` table.
    pub fn from_config(config: &Config) -> Option<Self> {
        Some(Self { settings: config.tools.http_request.clone()?, config: config.clone() })
    }

    fn prepare(&self, arguments: &Value) -> Result<(Outgoing, HostRules), ToolError> {
        check_air_gap(&self.config, NAME)?;
        let request = Outgoing::new(parse_arguments(NAME, arguments)?)?;
        let rules = match self.config.network.allow_hosts.as_slice() {
            [] => HostRules::any_public_host(),
            hosts => HostRules::parse(hosts)
                .map_err(|error| ToolError::Unavailable(format!("security.network.allow_hosts: {error}")))?,
        };
        Ok((request, rules))
    }

    fn max_output_bytes(&self) -> usize {
        self.config.resources.max_output_bytes.unwrap_or(MAX_OUTPUT_BYTES).min(MAX_OUTPUT_BYTES)
    }

    async fn send(&self, arguments: &Value, context: &CallContext) -> Result<ToolResult, ToolError> {
        let (request, rules) = self.prepare(arguments)?;
        let deadline = Deadline::start(NAME, self.settings.timeout_seconds, context);
        let roots = match deadline.run(load_extra_roots(&self.config, self.settings.ca_file.as_deref())).await {
            Ok(roots) => roots?,
            Err(interrupted) => return Ok(deadline.set_duration(interrupted.before_sending())),
        };
        let connector = Connector::new(rules, context.observer.clone()).with_roots(roots);
        let mut notes = Vec::new();
        let mut result = self.follow(request.with_key(&context.call_id), &connector, &deadline, &mut notes).await;
        result.blocked = connector.blocked().into_iter().map(without_grants).collect();
        result.notes.splice(..0, notes);
        Ok(deadline.set_duration(result))
    }

    /// Sends the request and follows its redirects, noting each.
    async fn follow(
        &self,
        mut request: Outgoing,
        connector: &Connector,
        deadline: &Deadline,
        redirects: &mut Vec<String>,
    ) -> ToolResult {
        loop {
            // Once a server has answered with a redirect, the call has had its effect.
            let first = redirects.is_empty();
            let stopped = |status, cause| {
                ToolResult::failed(status, format!("the request was sent, but its redirect was not followed: {cause}"))
            };
            let connection = match deadline.run(connector.open(&request.origin)).await {
                Ok(Ok(connection)) => connection,
                Ok(Err(ConnectError::Refused(refusal))) if first => return refused(&refusal).into(),
                Ok(Err(error)) if first => {
                    return ToolResult::failed(Status::SandboxError, format!("nothing was sent: {error}"));
                }
                Err(interrupted) if first => return interrupted.before_sending(),
                Ok(Err(error)) => return stopped(Status::Exited, error.to_string()),
                Err(interrupted) => return stopped(interrupted.status, interrupted.cause),
            };
            let unanswered = |status, cause| {
                let sent = format!("the request went to {} and no valid response came ({cause})", request.origin);
                // A safe method has no effect, so nothing is left to find out.
                match (request.method.is_safe(), first) {
                    (true, true) => ToolResult::failed(status, sent),
                    (true, false) => stopped(status, cause),
                    (false, _) => ToolResult::failed(
                        Status::Unknown,
                        format!("{sent}; check whether it took effect before repeating it"),
                    ),
                }
            };
            let response = match deadline.run(connection.send(request.to_http())).await {
                Ok(Ok(response)) => response,
                Ok(Err(error)) => return unanswered(Status::Exited, error.to_string()),
                Err(interrupted) => return unanswered(interrupted.status, interrupted.cause),
            };
            let not_followed = match request.redirected(response.status(), response.headers()) {
                Some(Ok(next)) if redirects.len() < MAX_REDIRECTS => {
                    redirects.push(format!("redirected to {}", next.uri));
                    request = next;
                    continue;
                }
                Some(Ok(_)) => Some(format!("prx follows at most {MAX_REDIRECTS}")),
                Some(Err(cause)) => Some(cause),
                None => None,
            };
            let mut result = read_response(response, self.max_output_bytes(), deadline).await;
            if let Some(cause) = not_followed {
                (result.success, result.error) = (false, stopped(Status::Exited, cause).error);
            }
            return result;
        }
    }
}

fn refused(refusal: &Refusal) -> ToolError {
    ToolError::Blocked(refusal.to_string(), Box::new(without_grants(refusal.blocked())))
}

/// Only `shell` takes a `grants` argument.
fn without_grants(blocked: Blocked) -> Blocked {
    Blocked { grants: None, ..blocked }
}

#[async_trait]
impl Tool for HttpRequest {
    fn name(&self) -> &str {
        NAME
    }

    fn description(&self) -> String {
        let reach = match self.config.network.allow_hosts.as_slice() {
            _ if self.config.network.air_gap => "no host, as the network is shut off".into(),
            [] => "public hosts only".into(),
            hosts => format!("only these hosts: {}", hosts.join(", ")),
        };
        format!(
            "Makes one HTTP request, follows its redirects, and returns the status line, headers and body as text, up \
             to {} bytes. It reaches {reach}. It is never retried. If the status is `unknown`, the request may have \
             taken effect: do not repeat it without checking.",
            self.max_output_bytes()
        )
    }

    fn parameters_schema(&self) -> Value {
        prx_core::portable_schema::to_portable_schema(schemars::schema_for!(Arguments).as_value()).into()
    }

    fn inspect(&self, arguments: &Value, _context: &CallContext) -> Result<Inspection, ToolError> {
        let (request, rules) = self.prepare(arguments)?;
        rules.check(&request.origin.destination).map_err(|refusal| refused(&refusal))?;
        Ok(Inspection::default())
    }

    async fn review(&self, arguments: &Value, _context: &CallContext) -> Result<Value, ToolError> {
        let (request, _) = self.prepare(arguments)?;
        Ok(json!({
            // In the spelling that is connected to: a look-alike name shows as Punycode.
            "request": format!("{} {}", request.method, request.uri),
            "server": request.origin.destination.to_string(),
            "allow_hosts": self.config.network.allow_hosts,
        }))
    }

    async fn execute(&self, arguments: &Value, context: &CallContext) -> ToolResult {
        self.send(arguments, context).await.unwrap_or_else(ToolResult::from)
    }
}
