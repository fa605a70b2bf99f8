//! `prx schema`, `prx completions` and `prx man`: files that are generated from the code's own definitions.

use crate::output;
use anyhow::Context;
use prx_shell::Config;
use std::path::PathBuf;
use std::process::ExitCode;

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// Print the JSON Schema of the configuration file
    Schema,
    /// Print the completion script for a shell
    Completions {
        /// The shell
        #[arg(ignore_case = true)]
        shell: clap_complete::Shell,
    },
    /// Print the manual page
    Man {
        /// Write it to this folder instead, with a page for each subcommand
        #[arg(long, value_name = "DIR")]
        out: Option<PathBuf>,
    },
}

/// Runs `command`. Completions and manual pages are generated from `cli`, the definition of the whole command line.
pub fn run(command: Command, mut cli: clap::Command) -> anyhow::Result<ExitCode> {
    let mut text = Vec::new();
    match command {
        Command::Schema => text = format!("{:#}\n", Config::json_schema()).into_bytes(),
        Command::Completions { shell } => clap_complete::generate(shell, &mut cli, "prx", &mut text),
        Command::Man { out: None } => clap_mangen::Man::new(cli).render(&mut text)?,
        Command::Man { out: Some(output_directory) } => std::fs::create_dir_all(&output_directory)
            .and_then(|()| clap_mangen::generate_to(cli, &output_directory))
            .with_context(|| format!("cannot write the manual pages to {output_directory:?}"))?,
    }
    output::text(str::from_utf8(&text)?)?;
    Ok(ExitCode::SUCCESS)
}
