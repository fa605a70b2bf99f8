//! Records each path that a command could ever write through a grant, since what it wrote there outlives the grant.

use super::draft::PendingWrite;
use super::granted_paths::GrantedPaths;
use super::host::HostReader;
use super::scratch;
use std::path::{Path, PathBuf};

/// The markers to create for the writable paths in `granted` that are not recorded yet.
pub(super) fn list_missing_markers(granted: &GrantedPaths<'_>, host: &HostReader) -> Vec<PendingWrite> {
    let writable = granted.paths.iter().filter(|path| path.is_writable);
    let markers = writable.map(|path| get_marker_path(&granted.sources.dirs.state, &path.resolved.path));
    markers.filter(|marker| !host.exists(marker)).map(PendingWrite::GrantMarker).collect()
}

/// Whether `path` lies in a path that was ever recorded. A failed lookup counts as true.
pub(super) fn was_write_granted(state: &Path, path: &Path, host: &HostReader) -> bool {
    path.ancestors().any(|ancestor| host.try_exists(&get_marker_path(state, ancestor)).unwrap_or(true))
}

fn get_marker_path(state: &Path, path: &Path) -> PathBuf {
    scratch::get_directory(&state.join("write-grants"), path)
}
