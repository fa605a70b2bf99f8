//! A workspace that an agent names, beneath the registry's own.
//!
//! Protected, hidden and read-only paths are relative to the workspace of a call. So a directory is refused wherever
//! making it the workspace would remove one of those restrictions: in `.git/hooks`, nothing would be protected.

use prx_core::file_lock::LockWait;
use prx_core::text::truncate_for_display;
use prx_core::tool::CancellationToken;
use prx_core::{Config, Dirs, ToolError};
use prx_workspace::protected::Survey;
use std::path::{Component, Path, PathBuf};

/// The real path of `requested`, if a call there can do nothing that a call in `root` cannot.
pub(crate) async fn resolve_subdirectory(
    config: &Config,
    dirs: &Dirs,
    root: &Path,
    requested: &Path,
) -> Result<PathBuf, ToolError> {
    let build_error = |cause: String| {
        let requested = truncate_for_display(&requested.to_string_lossy());
        ToolError::Invalid(format!("`{requested}` cannot be the workspace: {cause}; leave it out, and use `cwd`"))
    };
    // A missing directory and one outside get the same message, which tells an agent nothing about what exists there.
    let directory = root.join(requested).canonicalize().ok().filter(|path| path.starts_with(root) && path.is_dir());
    let directory =
        directory.ok_or_else(|| build_error(format!("it is not a directory beneath {}", root.display())))?;
    if directory == *root {
        return Ok(directory);
    }
    let lost_restriction = match find_lost_setting(config, dirs, root, &directory) {
        None => find_lost_protection(config, dirs, root, &directory).await?,
        path => path,
    };
    match lost_restriction {
        Some(path) => Err(build_error(format!(
            "the restriction on `{}` would not hold",
            truncate_for_display(&path.to_string_lossy())
        ))),
        None => Ok(directory),
    }
}

/// A configured path whose restriction would not hold with `directory` as the workspace.
fn find_lost_setting(config: &Config, dirs: &Dirs, root: &Path, directory: &Path) -> Option<PathBuf> {
    let sandbox = &config.sandbox;
    // `auto` may select any backend, so the paths of every backend's own settings count.
    let read_only = sandbox.readonly_paths.iter().chain(&sandbox.bubblewrap.readonly_paths);
    let restricted = read_only.chain(&sandbox.hidden_paths);
    let writable = sandbox.writable_paths.iter().chain(&sandbox.bubblewrap.writable_paths);
    let has_parent_component =
        |path: &&PathBuf| path.is_relative() && path.components().any(|component| component == Component::ParentDir);
    let is_lost = |path: &&PathBuf| {
        let is_workspace_relative = path.is_relative() && !path.starts_with("~");
        let expanded = prx_core::dirs::expand(path, &dirs.home, root);
        let canonical = expanded.canonicalize().unwrap_or_else(|_| expanded.clone());
        [expanded, canonical].iter().any(|path| {
            (path.starts_with(root) && directory.starts_with(path))
                || (is_workspace_relative && path.starts_with(directory))
        })
    };
    restricted.clone().chain(writable).find(has_parent_component).or_else(|| restricted.clone().find(is_lost)).cloned()
}

/// A protected path of `root` that would not be protected with `directory` as the workspace.
async fn find_lost_protection(
    config: &Config,
    dirs: &Dirs,
    root: &Path,
    directory: &Path,
) -> Result<Option<PathBuf>, ToolError> {
    let mut ancestors = directory.ancestors().take_while(|path| *path != root);
    if let Some(git_directory) = ancestors.find(|path| path.ends_with(".git")) {
        return Ok(Some(git_directory.to_owned()));
    }
    let outer_paths = list_protected_paths(config, dirs, root).await?;
    let inner_paths = list_protected_paths(config, dirs, directory).await?;
    let stays_protected = |path: &Path| inner_paths.iter().any(|inner_path| path.starts_with(inner_path));
    let is_lost =
        |path: &PathBuf| directory.starts_with(path) || (path.starts_with(directory) && !stays_protected(path));
    Ok(outer_paths.into_iter().find(is_lost))
}

async fn list_protected_paths(config: &Config, dirs: &Dirs, workspace: &Path) -> Result<Vec<PathBuf>, ToolError> {
    // The caller cancels the wait by dropping the future.
    let lock_wait = LockWait::for_call(config, &CancellationToken::new());
    let snapshot =
        Survey::take_async(workspace, config.sandbox.protected_paths.as_deref(), &[], dirs, &lock_wait).await;
    snapshot.map(|snapshot| snapshot.protected()).map_err(|error| ToolError::Invalid(error.to_string()))
}
