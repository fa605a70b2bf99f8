//! Creates prx's own directories. This precedes planning, since a plan holds the identity of each path that it names.

use super::error::{CACHE_VARIABLE, CONFIG_VARIABLE, PlanError, STATE_VARIABLE};
use super::granted_paths::GrantedPaths;
use super::host::HostReader;
use super::restrictions::resolve_own_directory;
use super::scratch;
use prx_core::tool::Staging;
use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

/// The workspace's scratch directory, once it exists.
pub(super) struct OwnDirectories {
    cache: PathBuf,
    scratch: PathBuf,
    is_maintenance_due: bool,
}

impl OwnDirectories {
    /// Creates every missing directory that a plan names.
    pub fn create(granted: &GrantedPaths<'_>, staging: Option<&Staging>, host: &HostReader) -> Result<Self, PlanError> {
        create_config_directory(granted, host)?;
        let cache = create_state_and_cache(granted, host)?;
        let scratch = scratch::get_directory(&cache, granted.sources.workspace);
        let is_maintenance_due = !host.read_metadata(&scratch).is_ok_and(|metadata| scratch::is_recent(&metadata));
        if is_maintenance_due {
            create_directory(&scratch, host).map_err(PlanError::for_own_path(&scratch, CACHE_VARIABLE))?;
        }
        for name in [scratch::TEMP_NAME, scratch::CACHE_NAME] {
            let directory = staging.map_or(&scratch, |staging| &staging.scratch).join(name);
            ensure_accessible(&directory, host).map_err(PlanError::for_own_path(&directory, CACHE_VARIABLE))?;
        }
        Ok(Self { cache, scratch, is_maintenance_due })
    }

    /// At most once a day, marks the scratch directory as used and removes those of other workspaces that have expired.
    pub fn run_maintenance(&self) -> Result<(), PlanError> {
        if self.is_maintenance_due {
            scratch::mark_used(&self.scratch).map_err(PlanError::for_own_path(&self.scratch, CACHE_VARIABLE))?;
            scratch::remove_expired(&self.cache);
        }
        Ok(())
    }
}

/// Creates the state and cache directories if they are missing, and returns the real path of the latter.
pub(super) fn create_state_and_cache(granted: &GrantedPaths<'_>, host: &HostReader) -> Result<PathBuf, PlanError> {
    let create = |directory: &Path, variable| {
        if host.resolve(directory).is_err() {
            create_directory(directory, host).map_err(PlanError::for_own_path(directory, variable))?;
        }
        resolve_own_directory(directory, variable, granted, host).map(|resolved| resolved.path)
    };
    create(&granted.sources.dirs.state, STATE_VARIABLE)?;
    create(&granted.sources.dirs.cache, CACHE_VARIABLE)
}

/// Creates the default configuration's directory if a command could, so that there is something to make read-only.
fn create_config_directory(granted: &GrantedPaths<'_>, host: &HostReader) -> Result<(), PlanError> {
    let Some(directory) = granted.sources.dirs.default_config.parent() else { return Ok(()) };
    let Some(nearest) = directory.ancestors().find_map(|path| host.resolve(path).ok()) else { return Ok(()) };
    nearest.refuse_writable_links("the configuration", &granted.writable)?;
    if granted.writable.covers(&nearest.path) && !host.resolve(directory).is_ok_and(|found| found.node.is_dir()) {
        create_directory(directory, host).map_err(PlanError::for_own_path(directory, CONFIG_VARIABLE))?;
    }
    Ok(())
}

/// A command cannot replace a directory that is mounted for it, but it can remove its own permissions.
fn ensure_accessible(directory: &Path, host: &HostReader) -> io::Result<()> {
    if host.read_node(directory).is_ok_and(|node| node.is_dir() && node.mode & 0o700 == 0o700) {
        return Ok(());
    }
    create_directory(directory, host)?;
    fs::set_permissions(directory, Permissions::from_mode(0o700))
}

fn create_directory(directory: &Path, host: &HostReader) -> io::Result<()> {
    host.invalidate(directory);
    scratch::make_private(directory)
}
