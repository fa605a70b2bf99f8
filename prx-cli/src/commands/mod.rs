//! The subcommands, a module each.

mod approvals;
mod audit;
mod call;
mod clean;
mod doctor;
mod generate;
mod mcp;
mod policy;
mod run;
mod serve;

use clap::CommandFactory;
use std::process::ExitCode;

/// Runs an AI agent's commands in a sandbox, asks a person where policy says so, and never does one thing twice
#[derive(Debug, clap::Parser)]
#[command(name = "prx", version)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

// Only the chosen subcommand is built. A doc comment on its arguments' type would then replace its line here.
#[derive(Debug, clap::Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// Run a command in the sandbox
    Run(run::Args),
    /// Make the tool call that is on standard input as JSON, and print its result
    Call(call::Args),
    /// See and decide the calls that wait for a reviewer
    #[command(subcommand)]
    Approvals(approvals::Command),
    /// Serve the tools to an MCP client on standard input and output
    Mcp(mcp::Args),
    /// Serve the HTTP API and the review page
    Serve(serve::Args),
    /// Show what each backend gives on this host, and how to close each gap
    Doctor(doctor::Args),
    /// Try the command rules
    #[command(subcommand)]
    Policy(policy::Command),
    /// Read or check the audit log
    #[command(subcommand)]
    Audit(audit::Command),
    /// Remove the temporary files and caches that commands have kept from call to call
    Clean(clean::Args),
    #[command(flatten)]
    Generate(generate::Command),
}

impl Command {
    /// Does the work. An error is printed, and ends prx with code 125.
    pub fn run(self) -> anyhow::Result<ExitCode> {
        match self {
            Self::Run(args) => run::run(args),
            Self::Call(args) => call::run(args),
            Self::Approvals(command) => approvals::run(command),
            Self::Mcp(args) => mcp::run(args),
            Self::Serve(args) => serve::run(args),
            Self::Doctor(args) => doctor::run(args),
            Self::Policy(command) => policy::run(command),
            Self::Audit(command) => audit::run(command),
            Self::Clean(args) => clean::run(args),
            Self::Generate(command) => generate::run(command, Cli::command()),
        }
    }
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    #[test]
    fn the_definition_is_consistent() {
        super::Cli::command().debug_assert();
    }

    #[test]
    fn a_subcommand_keeps_its_line_when_it_is_built() {
        let lines = |cli: &clap::Command| {
            cli.get_subcommands().map(|command| command.get_about().map(ToString::to_string)).collect::<Vec<_>>()
        };
        let mut cli = super::Cli::command().disable_help_subcommand(true);
        let listed = lines(&cli);
        cli.build();
        assert_eq!(lines(&cli), listed);
    }
}
