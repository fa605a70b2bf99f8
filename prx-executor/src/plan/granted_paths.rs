//! The paths that settings and grants name.

use super::error::PlanError;
use super::host::{HostReader, ResolvedPath};
use super::layout::Layout;
use super::path_map::PathSet;
use prx_core::backend::BackendProfile;
use prx_core::dirs::expand;
use prx_core::plan::{Origin, is_within};
use prx_core::result::Grants;
use prx_core::{Config, Dirs};
use std::io::ErrorKind;
use std::path::{Component, Path, PathBuf};

/// The inputs that name paths.
#[derive(Clone, Copy)]
pub(super) struct PathSources<'a> {
    pub config: &'a Config,
    pub dirs: &'a Dirs,
    pub workspace: &'a Path,
    pub grants: &'a Grants,
    pub profile: &'a BackendProfile,
    pub git_dirs: &'a [PathBuf],
}

/// A path from a setting or a grant.
pub(super) struct GrantedPath {
    pub setting: &'static str,
    pub resolved: ResolvedPath,
    pub is_writable: bool,
    /// A write grant for a path in the workspace that does not exist yet. It only exempts that path from protection,
    /// and has the node of its nearest existing ancestor.
    is_missing: bool,
}

impl GrantedPath {
    /// Whether it comes from the call's `grants` argument, and not from the configuration.
    pub fn is_from_call(&self) -> bool {
        self.setting.starts_with("grants")
    }
}

/// Every path from the settings and the grants, resolved.
pub(super) struct GrantedPaths<'a> {
    pub sources: PathSources<'a>,
    pub paths: Vec<GrantedPath>,
    /// Everything that a command can write, the workspace included.
    pub writable: PathSet,
}

impl<'a> GrantedPaths<'a> {
    pub fn resolve(sources: PathSources<'a>, host: &HostReader) -> Result<Self, PlanError> {
        let PathSources { config, dirs, workspace, grants, profile, git_dirs } = sources;
        let [read, write] = [&grants.read, &grants.write].map(|paths| paths.iter().map(PathBuf::from).collect());
        let general_lists = [
            ("security.sandbox.readonly_paths", &config.sandbox.readonly_paths, false),
            ("security.sandbox.writable_paths", &config.sandbox.writable_paths, true),
            ("grants.read", &read, false),
            ("grants.write", &write, true),
        ];
        let backend_lists = profile.path_settings.iter().map(|list| (list.setting, &list.paths, list.writable));
        let mut paths = Vec::new();
        for (setting, list, is_writable) in general_lists.into_iter().chain(backend_lists) {
            for path in list {
                let path = expand(path, &dirs.home, workspace);
                let result = host.resolve(&path);
                let is_missing = result.as_ref().is_err_and(|error| error.kind() == ErrorKind::NotFound);
                let resolved = result.or_else(|source| {
                    let may_be_missing = is_missing && setting == "grants.write";
                    let resolved = may_be_missing.then(|| resolve_missing_path(&path, workspace, host));
                    resolved.flatten().ok_or(PlanError::Unusable { setting, path, source })
                })?;
                if resolved.path == Path::new("/dev") || is_within(&resolved.path, Path::new("/proc")) {
                    return Err(PlanError::Reserved { setting, path: resolved.path });
                }
                paths.push(GrantedPath { setting, resolved, is_writable, is_missing });
            }
        }
        let write_grants = paths.iter().filter(|path| path.is_writable).map(|path| path.resolved.path.as_path());
        let writable = write_grants.chain(git_dirs.iter().map(PathBuf::as_path)).chain([workspace]).collect();
        for GrantedPath { setting, resolved, .. } in &paths {
            resolved.refuse_writable_links(setting, &writable)?;
        }
        Ok(Self { sources, paths, writable })
    }

    /// Whether `path` lies in a granted path.
    pub fn covers(&self, path: &Path) -> bool {
        self.paths.iter().any(|granted| is_within(path, &granted.resolved.path))
    }

    pub fn add_binds(&self, layout: &mut Layout, is_staged: bool, host: &HostReader) -> Result<(), PlanError> {
        for granted in &self.paths {
            let path = &granted.resolved.path;
            let is_redundant = granted.setting == "grants.read" && self.writable.covers(path);
            let is_in_overlay = granted.is_writable && is_staged && is_within(path, self.sources.workspace);
            if granted.is_missing || is_redundant || is_in_overlay {
                continue;
            }
            let is_writable = granted.is_writable && !is_staged;
            if path.parent().is_some() {
                layout.add_bind(granted.resolved.clone(), is_writable, Origin::Granted);
                continue;
            }
            // The root directory is the sandbox's own, so a grant of it stands for its entries.
            for entry in host.list_directory(path)? {
                let is_reserved = ["proc", "dev", "run", "tmp"].iter().any(|name| entry.file_name() == *name);
                if !is_reserved && let Ok(resolved) = host.resolve(&entry.path()) {
                    layout.add_bind(resolved, is_writable, Origin::Granted);
                }
            }
        }
        Ok(())
    }
}

/// The real path that `path` will have once it is created, if that is in `workspace`.
fn resolve_missing_path(path: &Path, workspace: &Path, host: &HostReader) -> Option<ResolvedPath> {
    let (ancestor, mut resolved) =
        path.ancestors().find_map(|ancestor| Some((ancestor, host.resolve(ancestor).ok()?)))?;
    let suffix = path.strip_prefix(ancestor).ok()?;
    let is_normalized = suffix.components().all(|component| matches!(component, Component::Normal(_)));
    // A dangling symlink does not resolve either.
    let is_absent = host.read_node(&resolved.path.join(suffix.components().next()?)).is_err();
    let is_in_workspace = is_within(&resolved.path, workspace);
    resolved.path.extend(suffix.components());
    (is_normalized && is_absent && is_in_workspace).then_some(resolved)
}
