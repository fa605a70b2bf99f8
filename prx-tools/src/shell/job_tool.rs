//! The `shell_job` tool.

use super::arguments::parse_timeout;
use super::jobs::Jobs;
use prx_core::tool::{Annotations, Inspection, ParsedCall, parse_arguments};
use prx_core::{CallContext, Decision, Status, Tool, ToolError, ToolResult, async_trait};
use serde::Deserialize;
use serde_json::{Value, json};
use std::sync::Arc;
use std::time::Duration;

/// Below the minute after which many MCP clients give up on a call.
const DEFAULT_WAIT_TIMEOUT: Duration = Duration::from_secs(50);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Arguments {
    job_id: String,
    action: Option<Action>,
    timeout_seconds: Option<f64>,
}

#[derive(Deserialize, Clone, Copy, PartialEq)]
#[serde(rename_all = "snake_case")]
enum Action {
    Read,
    Wait,
    Kill,
}

pub(super) struct JobTool {
    jobs: Arc<Jobs>,
}

impl JobTool {
    pub fn new(jobs: Arc<Jobs>) -> Self {
        Self { jobs }
    }
}

/// One call, with its arguments parsed.
struct JobCall<'a> {
    jobs: &'a Jobs,
    arguments: Arguments,
}

#[async_trait]
impl ParsedCall for JobCall<'_> {
    async fn inspect(&self, _context: &CallContext) -> Result<Inspection, ToolError> {
        Ok(Inspection::default())
    }

    async fn review(&self, _context: &CallContext) -> Result<Value, ToolError> {
        Ok(Value::Null)
    }

    async fn can_stage(&self, _context: &CallContext) -> Result<(), String> {
        Err("shell_job cannot run on a copy of the workspace".into())
    }

    async fn execute(&self, context: &CallContext) -> ToolResult {
        self.run_action(context).await.unwrap_or_else(ToolResult::from)
    }
}

impl JobCall<'_> {
    async fn run_action(&self, context: &CallContext) -> Result<ToolResult, ToolError> {
        let Arguments { job_id, action, timeout_seconds } = &self.arguments;
        let job = self.jobs.find_job(&context.session, job_id)?;
        let action = action.unwrap_or(Action::Read);
        let timeout = match action {
            Action::Read => return Ok(job.read_result()),
            Action::Wait => timeout_seconds.map_or(Ok(DEFAULT_WAIT_TIMEOUT), parse_timeout)?,
            Action::Kill => {
                job.stop.cancel();
                Duration::MAX
            }
        };
        tokio::select! {
            // The output stays unread, since nobody takes this result.
            () = context.cancel.cancelled() => {
                return Ok(ToolResult::failed(Status::Cancelled, "the caller stopped waiting for the job"));
            }
            _ = tokio::time::timeout(timeout, job.ended.cancelled()) => {}
        }
        let mut result = job.read_result();
        if action == Action::Kill && result.status == Status::Cancelled {
            // This is the requested outcome. A model that sees an error retries the kill.
            result.error = None;
            result.notes.push("the job was killed as requested".to_owned());
        }
        Ok(result)
    }
}

#[async_trait]
impl Tool for JobTool {
    fn name(&self) -> &str {
        "shell_job"
    }

    fn description(&self) -> String {
        "Follows a job that `shell` started with `background: true`. Each action gives what the job has printed since \
         the last one, and its status: `running`, or how it ended. Jobs end with this session."
            .into()
    }

    fn parameters_schema(&self) -> Value {
        json!({
            "type": "object",
            "properties": {
                "job_id": { "type": "string", "description": "The job_id that shell gave." },
                "action": {
                    "type": "string",
                    "enum": ["read", "wait", "kill"],
                    "description": "read (the default) returns at once, wait waits for the job's end, kill stops it.",
                },
                "timeout_seconds": {
                    "type": "number",
                    "description": format!(
                        "How many seconds wait waits, above 0; {} if left out. The job runs on afterwards.",
                        DEFAULT_WAIT_TIMEOUT.as_secs(),
                    ),
                },
            },
            "required": ["job_id"],
            "additionalProperties": false,
        })
    }

    fn annotations(&self) -> Annotations {
        // It acts only on jobs of the caller's session. It is not read-only, since it can kill one.
        Annotations { destructive: false, open_world: false, ..Annotations::default() }
    }

    fn default_decision(&self) -> Decision {
        Decision::Allow
    }

    fn parse_call<'a>(&'a self, arguments: &'a Value) -> Result<Box<dyn ParsedCall + 'a>, ToolError> {
        Ok(Box::new(JobCall { jobs: &self.jobs, arguments: parse_arguments(self.name(), arguments)? }))
    }

    async fn execute(&self, arguments: &Value, context: &CallContext) -> ToolResult {
        match self.parse_call(arguments) {
            Ok(call) => call.execute(context).await,
            Err(error) => error.into(),
        }
    }
}
