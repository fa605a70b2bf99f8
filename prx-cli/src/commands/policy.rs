//! `prx policy`.

use crate::options::ConfigOption;
use crate::output;
use prx_shell::{ApprovalTools, BUILT_IN_TOOLS, Decision, Policy};
use std::process::ExitCode;

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// Say what would happen to a command, and which rule or setting decides; nothing runs
    Check {
        #[command(flatten)]
        config: ConfigOption,
        /// Print {"decision", "reason"}
        #[arg(long)]
        json: bool,
        /// A shell command line, as one argument
        command: String,
    },
}

pub fn run(Command::Check { config, json, command }: Command) -> anyhow::Result<ExitCode> {
    let verdict = output::error_as_json(json, load(&config))?.decide("shell", Some(&command));
    if json {
        output::json(&verdict)?;
    } else {
        output::text(&format!("{}: {}\n", verdict.decision, verdict.reason))?;
    }
    Ok(ExitCode::SUCCESS)
}

fn load(config: &ConfigOption) -> anyhow::Result<Policy> {
    let (config, _) = config.load()?;
    Ok(Policy::new(&config, [("shell", Decision::Allow)], BUILT_IN_TOOLS, &ApprovalTools::from_env())?)
}
