//! What no setting or grant opens: prx's own files, and the hidden paths.

use super::error::{CACHE_VARIABLE, PlanError, STATE_VARIABLE};
use super::granted_paths::{GrantedPath, GrantedPaths, PathSources};
use super::host::{HostReader, ResolvedPath};
use super::layout::Layout;
use super::path_map::PathMap;
use prx_core::dirs::expand;
use prx_core::plan::{Origin, What, is_within};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

/// Restricts prx's own files and the hidden paths, wherever they lie. Returns the real path of prx's cache directory.
pub(super) fn add_restrictions(
    layout: &mut Layout,
    granted: &GrantedPaths<'_>,
    host: &HostReader,
) -> Result<PathBuf, PlanError> {
    let dirs = granted.sources.dirs;
    layout.add_hidden(resolve_own_directory(&dirs.state, STATE_VARIABLE, granted, host)?, Origin::Own);
    let cache = resolve_own_directory(&dirs.cache, CACHE_VARIABLE, granted, host)?;
    let cache_path = cache.path.clone();
    layout.add_hidden(cache, Origin::Own);
    protect_config_files(layout, granted, host)?;
    add_hidden_paths(layout, granted, host)?;
    Ok(cache_path)
}

/// Resolves prx's own `directory`, which `variable` configures. Fails if a command could redirect it or work inside it.
pub(super) fn resolve_own_directory(
    directory: &Path,
    variable: &'static str,
    granted: &GrantedPaths<'_>,
    host: &HostReader,
) -> Result<ResolvedPath, PlanError> {
    let resolved = host.resolve(directory).map_err(PlanError::for_own_path(directory, variable))?;
    resolved.refuse_writable_links(variable, &granted.writable)?;
    let paths = granted.paths.iter().map(|granted| (granted.setting, granted.resolved.path.as_path()));
    let mut paths = paths.chain([("the workspace", granted.sources.workspace)]);
    match paths.find(|(_, path)| is_within(path, &resolved.path)) {
        Some((setting, path)) => Err(PlanError::Own { setting, path: path.to_owned() }),
        None => Ok(resolved),
    }
}

/// Makes each configuration file read-only, or else its directory, so that it can be neither changed nor created.
fn protect_config_files(layout: &mut Layout, granted: &GrantedPaths<'_>, host: &HostReader) -> Result<(), PlanError> {
    let PathSources { config, dirs, .. } = granted.sources;
    for file in config.source.iter().chain([&dirs.default_config]) {
        let Some(resolved) = file.ancestors().take(2).find_map(|path| host.resolve(path).ok()) else { continue };
        resolved.refuse_writable_links("the configuration", &granted.writable)?;
        let can_modify = |path: &&GrantedPath| path.is_writable && is_within(&path.resolved.path, &resolved.path);
        if let Some(conflict) = granted.paths.iter().find(can_modify) {
            return Err(PlanError::Own { setting: conflict.setting, path: conflict.resolved.path.clone() });
        }
        let ResolvedPath { path, node, .. } = resolved;
        layout.add(path.clone(), What::Bind { source: path, writable: false, node }, Origin::Own);
    }
    Ok(())
}

fn add_hidden_paths(layout: &mut Layout, granted: &GrantedPaths<'_>, host: &HostReader) -> Result<(), PlanError> {
    let PathSources { config, dirs, workspace, .. } = granted.sources;
    // A configured path that is also hidden is just hidden. A call that requests one is refused.
    let mut requested = PathMap::default();
    for grant in granted.paths.iter().filter(|path| path.is_from_call()) {
        requested.get_or_insert(&grant.resolved.path, grant.setting);
    }
    requested.get_or_insert(workspace, "the workspace");

    for path in &config.sandbox.hidden_paths {
        let path = expand(path, &dirs.home, workspace);
        let resolved = match host.resolve(&path) {
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => continue,
            result => result.map_err(|source| PlanError::Unusable { setting: "hidden_paths", path, source })?,
        };
        if let Some((path, &setting)) = requested.iter_within(&resolved.path).next() {
            return Err(PlanError::Hidden { setting, path: path.to_owned(), hidden: resolved.path.clone() });
        }
        // A command that could retarget the symlink would find the real file unhidden in the next call.
        for (link, _) in resolved.links.iter().filter(|(link, _)| granted.writable.covers(link)) {
            if let Ok(node) = host.read_node(link) {
                layout.add(link, What::Hidden(node), Origin::Hidden);
            }
        }
        layout.add_hidden(resolved, Origin::Hidden);
    }
    Ok(())
}
