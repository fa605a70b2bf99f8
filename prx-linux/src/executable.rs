//! The supervisor's program as an open file that has no name.

use nix::fcntl::{FcntlArg, SealFlag, fcntl};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::statvfs::{FsFlags, fstatvfs};
use prx_supervisor::EXECUTABLE;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::OnceLock;

const NAME: &str = "sandbox-init";

/// The program, which is written once per process. The descriptor is none of the standard ones.
pub(crate) fn open_supervisor_executable() -> io::Result<BorrowedFd<'static>> {
    static FILE: OnceLock<File> = OnceLock::new();
    if let Some(file) = FILE.get() {
        return Ok(file.as_fd());
    }
    let file = match create_sealed_file() {
        // The sysctl vm.memfd_noexec is 2.
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => create_temporary_file(),
        created => created,
    }?;
    // A copy gets a number from 3 on.
    let file = if file.as_raw_fd() <= libc::STDERR_FILENO { file.try_clone()? } else { file };
    Ok(FILE.get_or_init(|| file).as_fd())
}

fn create_sealed_file() -> io::Result<File> {
    let flags = MFdFlags::MFD_CLOEXEC | MFdFlags::MFD_ALLOW_SEALING;
    // A kernel can be set to make only those files executable that ask for it. Before 6.3 it refuses the flag.
    let mut file = File::from(match memfd_create(NAME, flags | MFdFlags::from_bits_retain(libc::MFD_EXEC)) {
        Err(nix::Error::EINVAL) => memfd_create(NAME, flags),
        created => created,
    }?);
    file.write_all(EXECUTABLE)?;
    let seals = SealFlag::F_SEAL_WRITE | SealFlag::F_SEAL_GROW | SealFlag::F_SEAL_SHRINK | SealFlag::F_SEAL_SEAL;
    fcntl(&file, FcntlArg::F_ADD_SEALS(seals))?;
    Ok(file)
}

/// Uses the first directory that allows it. Hardened hosts often mount the temporary ones `noexec`.
fn create_temporary_file() -> io::Result<File> {
    let directories = [Some(std::env::temp_dir()), std::env::home_dir(), Some("/var/tmp".into())];
    directories.into_iter().flatten().find_map(|directory| create_unnamed_file(&directory).ok()).ok_or_else(|| {
        io::Error::other(
            "the sysctl vm.memfd_noexec forbids executing it from memory, and neither $TMPDIR, the home directory nor \
             /var/tmp can hold a program; set TMPDIR to a writable directory that is not mounted noexec",
        )
    })
}

fn create_unnamed_file(directory: &Path) -> io::Result<File> {
    // With `O_EXCL`, the file can never be given a name.
    let mut file =
        File::options().write(true).custom_flags(libc::O_TMPFILE | libc::O_EXCL).mode(0o500).open(directory)?;
    if fstatvfs(&file)?.flags().contains(FsFlags::ST_NOEXEC) {
        return Err(io::ErrorKind::PermissionDenied.into());
    }
    file.write_all(EXECUTABLE)?;
    // A file that is open for writing cannot be executed.
    File::open(format!("/proc/self/fd/{}", file.as_raw_fd()))
}
