//! `prx call`.

use crate::calling::CallArgs;
use crate::exit;
use anyhow::{Context, ensure};
use prx_shell::{ToolCall, parse_arguments};
use std::io::{self, IsTerminal, Read};
use std::process::ExitCode;

#[derive(Debug, clap::Args)]
#[command(override_usage = "prx call [OPTIONS] < tool-call.json", after_help = exit::HELP)]
pub struct Args {
    #[command(flatten)]
    call: CallArgs,
}

pub fn run(mut args: Args) -> anyhow::Result<ExitCode> {
    args.call.json = true;
    args.call.execute_call(read_call())
}

fn read_call() -> anyhow::Result<ToolCall> {
    let stdin = io::stdin().lock();
    ensure!(!stdin.is_terminal(), "the tool call is read from standard input, as in: prx call < tool-call.json");
    let mut json = Vec::new();
    stdin.take(ToolCall::MAX_JSON_BYTES as u64 + 1).read_to_end(&mut json).context("cannot read the tool call")?;
    let call = ToolCall::from_json(&json)?;
    ensure!(
        call.name != "shell" || !requests_background(&call),
        "a background job would end when `prx call` does; start it through `prx mcp`, `prx serve` or the library"
    );
    Ok(call)
}

/// Parses `background` as the tool does, which also accepts `"true"`. The tool reports any invalid argument.
fn requests_background(call: &ToolCall) -> bool {
    #[derive(serde::Deserialize)]
    struct Arguments {
        background: Option<bool>,
    }
    matches!(parse_arguments(&call.name, &call.arguments), Ok(Arguments { background: Some(true) }))
}
