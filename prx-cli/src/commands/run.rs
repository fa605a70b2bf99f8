//! `prx run`.

use crate::calling::CallArgs;
use crate::{exit, quote};
use anyhow::bail;
use prx_shell::{Grants, ToolCall};
use std::process::ExitCode;

#[derive(Debug, clap::Args)]
#[command(
    override_usage = "prx run [OPTIONS] 'COMMAND'\n       prx run [OPTIONS] -- PROGRAM [ARG]...",
    after_help = exit::HELP
)]
pub struct Args {
    #[command(flatten)]
    call: CallArgs,
    /// Ask a reviewer to let this call read PATH
    #[arg(long, value_name = "PATH")]
    grant_read: Vec<String>,
    /// Ask a reviewer to let this call write PATH
    #[arg(long, value_name = "PATH")]
    grant_write: Vec<String>,
    /// Ask a reviewer to let this call connect to HOST, or HOST:PORT
    #[arg(long, value_name = "HOST")]
    grant_host: Vec<String>,
    /// Ask a reviewer to let this call run outside the sandbox; needs `allow_unsandboxed`
    #[arg(long)]
    grant_unsandboxed: bool,
    /// Why the command is needed, for the reviewer
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
    /// A shell command line, as one argument
    #[arg(value_name = "COMMAND")]
    line: Vec<String>,
    /// A program and its arguments, passed on as they are
    #[arg(last = true)]
    program: Vec<String>,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let call = args.tool_call();
    args.call.execute_call(call)
}

impl Args {
    fn tool_call(&self) -> anyhow::Result<ToolCall> {
        let mut call = ToolCall::shell(match (&self.line[..], &self.program[..]) {
            ([line], []) => line.clone(),
            ([], [_, ..]) => quote::command_line(&self.program),
            ([], []) => bail!("there is no command; give one, as in: prx run 'ls -la'"),
            _ => bail!("the command must be one quoted argument, as in `prx run 'ls src'`, or follow `--`"),
        });
        let grants = Grants {
            read: self.grant_read.clone(),
            write: self.grant_write.clone(),
            hosts: self.grant_host.clone(),
            unsandboxed: self.grant_unsandboxed,
        };
        if !grants.is_empty() {
            call.arguments["grants"] = serde_json::to_value(grants)?;
        }
        if let Some(reason) = &self.reason {
            call.arguments["reason"] = reason.as_str().into();
        }
        Ok(call)
    }
}
