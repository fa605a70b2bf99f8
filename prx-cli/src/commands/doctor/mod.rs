//! `prx doctor`.

mod findings;
mod table;

use crate::calling::block_on;
use crate::options::SandboxOptions;
use crate::{exit, output};
use anyhow::Context;
use findings::Findings;
use prx_core::text::escape_multiline_text;
use prx_shell::plan::scratch;
use prx_shell::{SetupError, WorkspaceError};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

/// A link to `packaging/apparmor/prx`, since a crate's package holds only what lies beneath it.
const APPARMOR_PROFILE: &str = include_str!("apparmor-profile");

#[derive(Debug, clap::Args)]
#[command(after_help = "The exit code is 0 if the configured backend works, and 125 if it does not.")]
pub struct Args {
    #[command(flatten)]
    sandbox: SandboxOptions,
    /// Print the findings as JSON
    #[arg(long)]
    json: bool,
    /// Print the AppArmor profile that gives prx namespaces on Ubuntu 24.04, and try nothing
    #[arg(long, exclusive = true)]
    apparmor_profile: bool,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    if args.apparmor_profile {
        return output::text(APPARMOR_PROFILE).map(|()| ExitCode::SUCCESS);
    }
    let findings = output::error_as_json(args.json, examine(&args))?;
    if args.json {
        output::json(&findings)?;
    } else {
        output::text(&escape_multiline_text(&table::render(&findings)))?;
    }
    Ok(if findings.works { ExitCode::SUCCESS } else { exit::FAILED.into() })
}

fn examine(args: &Args) -> anyhow::Result<Findings> {
    let (config, dirs) = args.sandbox.load()?;
    let stand_in;
    let workspace = match args.sandbox.builder_with(config.clone(), dirs.clone()).prepare_ahead(false).build() {
        Ok(registry) => registry.workspace().to_owned(),
        // A new user asks from the home folder, and the question is about the host.
        Err(SetupError::Workspace(WorkspaceError::HoldsHome { .. })) if args.sandbox.workspace.is_none() => {
            stand_in = EmptyWorkspace::new(&dirs.cache).context("cannot make a folder to try the backends in")?;
            stand_in.path.clone()
        }
        Err(error) => return Err(error.into()),
    };
    block_on(async { Ok(Findings::gather(config, dirs, workspace).await) })
}

/// A workspace that is removed when dropped, with what prx keeps for it.
struct EmptyWorkspace {
    path: PathBuf,
    kept: PathBuf,
}

impl EmptyWorkspace {
    fn new(cache: &Path) -> std::io::Result<Self> {
        let path = std::env::temp_dir().canonicalize()?.join(format!("prx-doctor-{}", std::process::id()));
        std::fs::DirBuilder::new().mode(0o700).create(&path)?;
        Ok(Self { kept: scratch::get_directory(cache, &path), path })
    }
}

impl Drop for EmptyWorkspace {
    fn drop(&mut self) {
        for folder in [&self.path, &self.kept] {
            let _ = scratch::remove(folder);
        }
    }
}
