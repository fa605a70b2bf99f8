//! Which directories can be a workspace.

use std::io;
use std::path::{Path, PathBuf};

/// Why a directory cannot be the workspace.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum WorkspaceError {
    /// It is missing, inaccessible or not a directory.
    #[error("cannot use {path:?} as the workspace: {cause}; name an existing directory with --workspace")]
    Unusable {
        /// The path as it was given.
        path: PathBuf,
        /// The system's error.
        cause: io::Error,
    },
    /// It is the home directory or lies above it.
    #[error(
        "{path:?} cannot be the workspace, as a command could then read and change the whole home directory; \
         change to a project's directory, or name one with --workspace"
    )]
    HoldsHome {
        /// The directory.
        path: PathBuf,
    },
}

/// The real path of `requested`, or of the current directory.
pub fn resolve_workspace(requested: Option<&Path>, home: &Path) -> Result<PathBuf, WorkspaceError> {
    let resolved = match requested {
        // The kernel gives the current directory with no symlink in it.
        None => std::env::current_dir(),
        Some(requested) => requested
            .canonicalize()
            .and_then(|path| if path.is_dir() { Ok(path) } else { Err(io::ErrorKind::NotADirectory.into()) }),
    };
    let path =
        resolved.map_err(|cause| WorkspaceError::Unusable { path: requested.unwrap_or(".".as_ref()).into(), cause })?;
    check_excludes_home(&path, home, home.canonicalize().ok().as_deref())?;
    Ok(path)
}

/// Refuses a `workspace` that contains the home directory, by its configured or its canonical path.
pub(crate) fn check_excludes_home(
    workspace: &Path,
    home: &Path,
    canonical_home: Option<&Path>,
) -> Result<(), WorkspaceError> {
    if home.starts_with(workspace) || canonical_home.is_some_and(|home| home.starts_with(workspace)) {
        return Err(WorkspaceError::HoldsHome { path: workspace.to_owned() });
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::fs;
    use std::os::unix::fs::symlink;

    #[test]
    fn the_home_directory_and_what_holds_it_are_refused_under_any_name() {
        let scratch = tempfile::tempdir().unwrap();
        let root = scratch.path().canonicalize().unwrap();
        let (home, link) = (root.join("users/me"), root.join("link"));
        fs::create_dir_all(home.join("project")).unwrap();
        symlink(&home, &link).unwrap();
        for configured_home in [&home, &link] {
            for refused in [&home, &link, &root.join("users"), &home.join("project/.."), &"/".into()] {
                let error = resolve_workspace(Some(refused), configured_home).unwrap_err();
                assert!(matches!(error, WorkspaceError::HoldsHome { .. }), "{refused:?}: {error}");
            }
            assert_eq!(resolve_workspace(Some(&link.join("project")), configured_home).unwrap(), home.join("project"));
        }
    }

    #[test]
    fn a_file_or_a_missing_directory_is_refused() {
        let file = tempfile::NamedTempFile::new().unwrap();
        for path in [file.path(), &file.path().with_extension("missing")] {
            assert!(matches!(resolve_workspace(Some(path), "/home/me".as_ref()), Err(WorkspaceError::Unusable { .. })));
        }
    }
}
