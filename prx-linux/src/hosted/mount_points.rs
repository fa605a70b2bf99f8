//! Makes the mount points that lie in directories which last from call to call, such as that of a workspace under `/tmp`.
//!
//! An earlier command may have left a symlink there, which a tool would follow. Docker's daemon would also
//! make them root's.

use nix::fcntl::{AtFlags, OFlag, open, openat};
use nix::libc::{S_IFMT, S_IFREG};
use nix::sys::stat::{Mode, SFlag, fstatat, mkdirat, mknodat};
use nix::unistd::{UnlinkatFlags, unlinkat};
use prx_core::backend::BackendError;
use prx_core::plan::{Access, Plan, What};
use std::os::fd::OwnedFd;
use std::path::Path;

const DIRECTORY: OFlag = OFlag::O_PATH.union(OFlag::O_DIRECTORY).union(OFlag::O_NOFOLLOW).union(OFlag::O_CLOEXEC);

/// Makes the plan's mount points there, in place of whatever else has their names.
pub fn create_mount_points(plan: &Plan) -> Result<(), BackendError> {
    for entry in plan.entries.iter().filter(|entry| entry.is_mount()) {
        let Some(above) = plan.mount_above(entry).filter(|above| above.access() == Access::Private) else { continue };
        let (What::Bind { source, writable: true, .. }, Ok(rest)) = (&above.what, entry.path.strip_prefix(&above.path))
        else {
            continue;
        };
        let is_file = matches!(entry.what, What::Bind { node, .. } | What::Hidden(node) if !node.is_dir());
        create_mount_point(source, rest, is_file).map_err(|error| {
            let path = source.join(rest);
            BackendError::NotStarted(format!("cannot make the mount point {path:?}: {error}; `prx clean` removes it"))
        })?;
    }
    Ok(())
}

fn create_mount_point(top: &Path, rest: &Path, is_file: bool) -> nix::Result<()> {
    let file = rest.file_name().filter(|_| is_file).map(Path::new);
    let directories = if is_file { rest.parent().unwrap_or(rest) } else { rest };
    let top = open(top, DIRECTORY, Mode::empty())?;
    let directory =
        directories.iter().try_fold(top, |directory, name| open_or_create_directory(&directory, Path::new(name)))?;
    let Some(file) = file else { return Ok(()) };
    if fstatat(&directory, file, AtFlags::AT_SYMLINK_NOFOLLOW).is_ok_and(|found| found.st_mode & S_IFMT == S_IFREG) {
        return Ok(());
    }
    let _ = unlinkat(&directory, file, UnlinkatFlags::NoRemoveDir);
    ignore_existing(mknodat(&directory, file, SFlag::S_IFREG, Mode::S_IRUSR | Mode::S_IWUSR, 0))
}

/// Opens a directory, which is made in place of whatever else has its name.
fn open_or_create_directory(parent: &OwnedFd, name: &Path) -> nix::Result<OwnedFd> {
    openat(parent, name, DIRECTORY, Mode::empty()).or_else(|_| {
        let _ = unlinkat(parent, name, UnlinkatFlags::NoRemoveDir);
        ignore_existing(mkdirat(parent, name, Mode::from_bits_truncate(0o755)))?;
        openat(parent, name, DIRECTORY, Mode::empty())
    })
}

/// Another call may be making the same.
fn ignore_existing(result: nix::Result<()>) -> nix::Result<()> {
    result.or_else(|error| if error == nix::Error::EEXIST { Ok(()) } else { Err(error) })
}
