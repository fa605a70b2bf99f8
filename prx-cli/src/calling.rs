//! Making one call and reporting its result: what `run` and `call` share.

use crate::options::SandboxOptions;
use crate::review::prompt;
use crate::signals::StopSignals;
use crate::{exit, output};
use anyhow::Context;
use prx_core::remark::{Audience, Remark};
use prx_shell::{CallOptions, CancellationToken, Event, Status, Stdio, ToolCall, ToolResult, Wait};
use std::pin::pin;
use std::process::ExitCode;

// The options of one call.
#[derive(Debug, clap::Args)]
pub struct CallArgs {
    #[command(flatten)]
    sandbox: SandboxOptions,
    /// Start the call at most once; a repeat with this key gets the stored result
    #[arg(long)]
    key: Option<String>,
    /// Print the result as JSON, whatever happens; the command gets an empty input
    #[arg(long)]
    pub json: bool,
    /// Return `pending` at once when the call needs a reviewer
    #[arg(long)]
    no_wait: bool,
    /// Run on a copy-on-write view of the workspace, and ask before changes apply
    #[arg(long)]
    staged: bool,
}

impl CallArgs {
    /// Makes `call`, or reports why there is none.
    pub fn execute_call(self, call: anyhow::Result<ToolCall>) -> anyhow::Result<ExitCode> {
        let (result, signal) = call
            .and_then(|call| self.run_call(call))
            .unwrap_or_else(|error| (ToolResult::failed(Status::SandboxError, format_args!("{error:#}")), None));
        if self.json {
            output::json(&result)?;
        } else {
            print_remarks(&result)?;
        }
        Ok(exit::get_exit_code(&result, signal).into())
    }

    /// The result, and the signal that cancelled the call.
    fn run_call(&self, call: ToolCall) -> anyhow::Result<(ToolResult, Option<i32>)> {
        let builder = self.sandbox.builder()?.prepare_ahead(false);
        let registry = if call.name == "shell" { builder } else { builder.all_tools() }.build()?;
        let cancel = CancellationToken::new();
        let mut options = CallOptions::new()
            .caller("cli")
            .cancel(cancel.clone())
            .staged(self.staged)
            .observer(print_wait_reason)
            .approver(prompt::approver(registry.approvals().clone()))
            .wait(if self.no_wait { Wait::No } else { Wait::UntilDecided })
            .stdio(if self.json { Stdio::Capture } else { Stdio::Relay { stdin: true } });
        options.key.clone_from(&self.key);

        block_on(async {
            let mut signals = StopSignals::listen()?;
            let mut call = pin!(registry.call_with(call, options));
            let outcome = tokio::select! {
                result = &mut call => (result, None),
                signal = signals.next() => {
                    cancel.cancel();
                    (call.await, Some(signal))
                }
            };
            registry.close().await;
            Ok(outcome)
        })
    }
}

/// Runs `work` on a runtime that has no thread of its own.
pub fn block_on<T>(work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().context("cannot start")?;
    let outcome = runtime.block_on(work);
    // A blocking read that was given up on must not hold up the exit.
    runtime.shutdown_background();
    outcome
}

/// Prints why a call waits.
fn print_wait_reason(event: Event<'_>) {
    match event {
        Event::Waiting { approval_id: id, status: Status::Pending } => output::print_error(format_args!(
            "waiting for a reviewer: `prx approvals show {id}`, then `approve` or `reject`"
        )),
        Event::Waiting { approval_id: id, .. } => {
            output::print_error(format_args!("waiting for the result of {id}, which another caller is running"));
        }
        _ => {}
    }
}

/// Prints what the relayed output does not show.
fn print_remarks(result: &ToolResult) -> anyhow::Result<()> {
    for remark in result.list_remarks(Audience::Terminal) {
        match remark {
            Remark::Replayed => {
                output::text(&result.output)?;
                output::print_error("this is the stored result of an earlier run; nothing ran again");
            }
            Remark::Message(message) => output::print_error(message),
            Remark::Blocked(blocked) => {
                let (access, target, setting) = (blocked.kind.describe_access(), &blocked.target, &blocked.grant);
                output::print_error(format_args!("the sandbox refused {access} {target}; to allow it: {setting}"));
            }
            // These are for models only.
            Remark::Changes { .. } | Remark::AwaitsReview | Remark::JobRunning => {}
        }
    }
    Ok(())
}
