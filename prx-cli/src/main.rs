//! The `prx` command: arguments in, text out.
#![forbid(unsafe_code)]

mod calling;
mod commands;
mod diagnostics;
mod exit;
mod options;
mod output;
mod process_limits;
mod quote;
mod review;
mod signals;
mod start;

use clap::Parser;
use clap::error::{ContextKind, ContextValue, ErrorKind};
use commands::Cli;
use prx_core::text::escape_multiline_text;
use prx_shell::{Status, ToolResult};
use std::io::Write;
use std::process::ExitCode;

fn main() -> ExitCode {
    start::begin();
    diagnostics::install_subscriber();
    let outcome = match Cli::try_parse() {
        Ok(cli) => cli.command.run(),
        Err(error) => usage(error),
    };
    outcome.unwrap_or_else(|error| {
        output::print_error(format_args!("{error:#}"));
        ExitCode::from(exit::FAILED)
    })
}

/// Prints the help, the version or a mistake in the arguments.
fn usage(mut error: clap::Error) -> anyhow::Result<ExitCode> {
    if !error.use_stderr() {
        output::unless_closed(error.print())?;
        return Ok(ExitCode::SUCCESS);
    }
    if error.kind() == ErrorKind::UnknownArgument && std::env::args_os().nth(1).is_some_and(|word| word == "run") {
        // clap would advise `--` before the option alone.
        let tip = "quote the command, as in `prx run 'ls -l'`, or put it after `--`, as in `prx run -- ls -l`";
        error.insert(ContextKind::Suggested, ContextValue::StyledStrs(vec![tip.into()]));
    }
    let message = error.to_string();
    if expects_result() {
        let cause = message.trim_start_matches("error: ").split("\n\n").next().unwrap_or_default();
        let cause = cause.split_whitespace().collect::<Vec<_>>().join(" ");
        output::json(&ToolResult::failed(Status::SandboxError, format!("{cause}; see `prx help`")))?;
    }
    let _ = write!(std::io::stderr(), "{}", escape_multiline_text(&message));
    Ok(ExitCode::from(exit::FAILED))
}

/// Whether arguments that could not be parsed ask for a result as JSON.
fn expects_result() -> bool {
    let words: Vec<_> = std::env::args_os().skip(1).take_while(|word| word != "--").collect();
    let has = |wanted| words.iter().any(|word| word == wanted);
    words.first().is_some_and(|word| word == "call") || (has("run") && has("--json"))
}
