//! Creates and removes directories that commands write.

use nix::dir::Dir;
use nix::fcntl::{AtFlags, OFlag};
use nix::sys::stat::{FchmodatFlags, Mode, fchmodat, fstatat};
use nix::unistd::{UnlinkatFlags, unlinkat};
use std::ffi::CString;
use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

/// Creates a directory that only its owner can enter, and those above it.
pub fn make_private(directory: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(directory)
}

/// Removes a directory that commands have written, even if they made parts of it read-only. It follows no symlink.
pub fn remove(directory: &Path) -> io::Result<()> {
    match fs::remove_dir_all(directory) {
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
            let (Some(parent), Some(name)) = (directory.parent(), directory.file_name()) else { return Err(error) };
            let parent = Dir::open(parent, OFlag::O_DIRECTORY | OFlag::O_CLOEXEC, Mode::empty())?;
            Ok(remove_with_chmod(&parent, &CString::new(name.as_encoded_bytes())?, 0)?)
        }
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        result => result,
    }
}

fn remove_with_chmod(parent: &Dir, name: &CString, depth: usize) -> nix::Result<()> {
    const MAX_DEPTH: usize = 256;
    let name = name.as_c_str();
    if fstatat(parent, name, AtFlags::AT_SYMLINK_NOFOLLOW)?.st_mode & nix::libc::S_IFMT != nix::libc::S_IFDIR {
        return unlinkat(parent, name, UnlinkatFlags::NoRemoveDir);
    }
    if depth == MAX_DEPTH {
        return Err(nix::Error::ELOOP);
    }
    fchmodat(parent, name, Mode::S_IRWXU, FchmodatFlags::NoFollowSymlink)?;
    let mut directory =
        Dir::openat(parent, name, OFlag::O_DIRECTORY | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC, Mode::empty())?;
    let children: Vec<CString> = directory.iter().flatten().map(|entry| entry.file_name().to_owned()).collect();
    for child in children.iter().filter(|child| !matches!(child.to_bytes(), b"." | b"..")) {
        remove_with_chmod(&directory, child, depth + 1)?;
    }
    unlinkat(parent, name, UnlinkatFlags::RemoveDir)
}
