//! `prx clean`.

use crate::output;
use anyhow::Context;
use prx_core::Dirs;
use prx_shell::plan::scratch;
use std::path::PathBuf;
use std::process::ExitCode;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Remove only this workspace's folders
    #[arg(long, value_name = "DIR")]
    workspace: Option<PathBuf>,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let cache = Dirs::from_env()?.cache;
    let mut folders = scratch::list_directories(&cache);
    if let Some(workspace) = args.workspace {
        // The folders of a workspace that is gone can still be named.
        let real = workspace.canonicalize().or_else(|_| std::path::absolute(&workspace));
        let own = scratch::get_directory(&cache, &real.with_context(|| format!("cannot find {workspace:?}"))?);
        folders.retain(|folder| *folder == own);
    }
    let failures: Vec<_> = folders.iter().filter_map(|folder| Some((folder, scratch::remove(folder).err()?))).collect();
    output::text(&match folders.len() - failures.len() {
        0 if failures.is_empty() => format!("nothing to remove in {}\n", cache.display()),
        1 => format!("removed the temporary files and caches of 1 workspace from {}\n", cache.display()),
        count => format!("removed the temporary files and caches of {count} workspaces from {}\n", cache.display()),
    })?;
    for (folder, error) in &failures {
        output::print_error(format_args!(
            "cannot remove {folder:?}: {error}; stop the commands that use it, and try again"
        ));
    }
    anyhow::ensure!(failures.is_empty(), "some folders are left");
    Ok(ExitCode::SUCCESS)
}
