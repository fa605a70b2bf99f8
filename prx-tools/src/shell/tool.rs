//! The `shell` tool. `parse_call` creates a [`ShellCall`], whose steps are in the order in which the gate makes them.
//!
//! Next layer: `prx-core/src/executor.rs` has the trait, and `prx-executor/src/call.rs` runs the command.

use super::arguments::ShellArguments;
use super::description;
use super::jobs::{JobPermit, Jobs};
use super::process::ObservedProcess;
use prx_core::executor::{Executor, InputMode, ProcessRequest, UNSANDBOXED_WARNING};
use prx_core::tool::{Annotations, Event, Inspection, ParsedCall, Stdio};
use prx_core::{CallContext, Config, Decision, Status, Tool, ToolError, ToolResult, async_trait};
use serde_json::Value;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

pub(super) struct ShellTool {
    config: Arc<Config>,
    executor: Arc<dyn Executor>,
    jobs: Arc<Jobs>,
}

impl ShellTool {
    pub fn new(config: Arc<Config>, executor: Arc<dyn Executor>, jobs: Arc<Jobs>) -> Self {
        Self { config, executor, jobs }
    }

    /// The start of every call: [`Tool::parse_call`] only boxes its result.
    fn parse_shell_call(&self, arguments: &Value) -> Result<ShellCall<'_>, ToolError> {
        Ok(ShellCall { tool: self, arguments: ShellArguments::from_json(arguments)? })
    }
}

/// One call, with its arguments parsed.
struct ShellCall<'a> {
    tool: &'a ShellTool,
    arguments: ShellArguments,
}

#[async_trait]
impl ParsedCall for ShellCall<'_> {
    async fn inspect(&self, context: &CallContext) -> Result<Inspection, ToolError> {
        if self.arguments.cwd.is_some() || !self.arguments.grants.is_empty() {
            self.tool.executor.check_request(&self.build_request(context)).await?;
        }
        Ok(self.build_inspection())
    }

    async fn review(&self, context: &CallContext) -> Result<Value, ToolError> {
        let mut request = self.build_request(context);
        request.simple_commands = prx_gate::list_simple_commands(&request.command);
        self.tool.executor.describe_sandbox(&request).await
    }

    async fn can_stage(&self, context: &CallContext) -> Result<(), String> {
        if self.arguments.is_background {
            return Err("a background job cannot be staged".into());
        }
        if !self.arguments.grants.is_empty() {
            return Err("a call with grants cannot be staged".into());
        }
        self.tool.executor.check_staging(&context.workspace).await.map_err(|error| error.to_string())
    }

    async fn execute(&self, context: &CallContext) -> ToolResult {
        self.run_command(context).await.unwrap_or_else(ToolResult::from)
    }
}

impl ShellCall<'_> {
    async fn run_command(&self, context: &CallContext) -> Result<ToolResult, ToolError> {
        let mut request = self.build_request(context);
        request.staging.clone_from(&context.staging);
        if context.approved.is_some() {
            request.approved.clone_from(&context.approved);
            request.simple_commands = prx_gate::list_simple_commands(&request.command);
        }
        if let (Stdio::Relay { stdin }, false) = (context.stdio, request.is_background) {
            request.relays_output = true;
            request.input = if stdin { InputMode::Relay } else { InputMode::Empty };
        }
        let output_observer = context.observer.clone().filter(|_| context.observes_output);
        request.streams_output = request.is_background || (output_observer.is_some() && !request.relays_output);
        let relay_observer = output_observer.filter(|_| request.relays_output);

        let acquisition = async {
            if request.is_background {
                self.tool.jobs.acquire_permit(&context.session).await.map(Some)
            } else {
                Ok(None)
            }
        };
        let Some(job_permit) = context.cancel.run_until_cancelled(acquisition).await.transpose()? else {
            return Ok(ToolResult::failed(Status::Cancelled, "the caller stopped the call before it began"));
        };
        let handle = tokio::select! {
            biased;
            () = wait_for_cancellation(context, job_permit.as_ref()) => {
                // A remote executor may have received the request already.
                let message = "the call was stopped while its command was starting; check its effects before a retry";
                return Ok(ToolResult::failed(Status::Cancelled, message));
            }
            handle = self.tool.executor.spawn_process(request) => handle?,
        };

        if let Some(observer) = relay_observer {
            handle.observe_relayed_output(observer);
        }
        let start_notes = handle.get_info().notes.clone();
        let mut result = match job_permit {
            Some(permit) => permit.start_job(handle, context),
            None => {
                let process = ObservedProcess::new(handle, context.observer.clone());
                process.wait_for_result(&context.cancel, |bytes| context.report(Event::Output(bytes))).await
            }
        };
        result.notes.extend(start_notes);
        Ok(result)
    }

    /// The part of the request that comes from the arguments.
    fn build_request(&self, context: &CallContext) -> ProcessRequest {
        let ShellArguments { command, timeout, cwd, grants, is_background } = &self.arguments;
        let mut request = ProcessRequest::new(&context.workspace, command);
        request.session.clone_from(&context.session);
        request.timeout = *timeout;
        request.cwd.clone_from(cwd);
        request.grants.clone_from(grants);
        request.is_background = *is_background;
        request
    }

    fn build_inspection(&self) -> Inspection {
        let mut inspection = Inspection::default();
        inspection.command = Some(self.arguments.command.clone());
        if self.arguments.grants.unsandboxed {
            inspection.needs_approval = Some(format!("it {UNSANDBOXED_WARNING}"));
        } else if !self.arguments.grants.is_empty() {
            inspection.needs_approval = Some("it asks for more access than the configuration gives".into());
        }
        inspection
    }
}

/// The end of a session waits for `job_permit`, so it also cancels the spawn that holds it.
async fn wait_for_cancellation(context: &CallContext, job_permit: Option<&JobPermit>) {
    match job_permit {
        Some(permit) => _ = context.cancel.run_until_cancelled(permit.wait_for_session_end()).await,
        None => context.cancel.cancelled().await,
    }
}

#[async_trait]
impl Tool for ShellTool {
    fn parse_call<'a>(&'a self, arguments: &'a Value) -> Result<Box<dyn ParsedCall + 'a>, ToolError> {
        Ok(Box::new(self.parse_shell_call(arguments)?))
    }

    fn name(&self) -> &str {
        "shell"
    }

    fn description(&self) -> String {
        description::describe_tool(&self.config, &self.executor.get_info())
    }

    fn parameters_schema(&self) -> Value {
        description::build_schema(&self.config, &self.executor.get_info())
    }

    fn annotations(&self) -> Annotations {
        // Without an air gap, a grant can open any host.
        Annotations { open_world: !self.config.network.air_gap, ..Annotations::default() }
    }

    fn default_decision(&self) -> Decision {
        Decision::Allow
    }

    async fn end_session(&self, session: &str) {
        self.jobs.end_session(session).await;
        self.executor.end_session(session).await;
    }

    // The gate calls none of the remaining methods. They serve a program that wraps this tool.

    fn inspect(&self, arguments: &Value, context: &CallContext) -> Result<Inspection, ToolError> {
        let call = self.parse_shell_call(arguments)?;
        // A local executor responds at once. Any other checks the paths again in the review and at the start.
        let inspection = call.inspect(context).as_mut().poll(&mut Context::from_waker(Waker::noop()));
        match inspection {
            Poll::Ready(inspection) => inspection,
            Poll::Pending => Ok(call.build_inspection()),
        }
    }

    async fn review(&self, arguments: &Value, context: &CallContext) -> Result<Value, ToolError> {
        self.parse_shell_call(arguments)?.review(context).await
    }

    async fn can_stage(&self, arguments: &Value, context: &CallContext) -> Result<(), String> {
        self.parse_shell_call(arguments).map_err(|error| error.to_string())?.can_stage(context).await
    }

    async fn execute(&self, arguments: &Value, context: &CallContext) -> ToolResult {
        match self.parse_shell_call(arguments) {
            Ok(call) => call.execute(context).await,
            Err(error) => error.into(),
        }
    }
}
