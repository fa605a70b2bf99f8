//! File operations that follow no symlink and block on no FIFO.

use crate::io_errors::is_absent;
use crate::stamp::Stamp;
use rustix::fd::{AsFd, AsRawFd, OwnedFd};
use rustix::fs::{self, CWD, Mode, OFlags, RenameFlags, ResolveFlags};
use rustix::io::Errno;
use sha2::{Digest, Sha256};
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Component, Path, PathBuf};

const HANDLE: OFlags = OFlags::PATH.union(OFlags::NOFOLLOW).union(OFlags::CLOEXEC);

/// A handle on the folder at `path` below `base`, reached through no symlink.
pub(crate) fn open_folder(base: impl AsFd, path: &Path) -> io::Result<OwnedFd> {
    let flags = HANDLE | OFlags::DIRECTORY;
    let whole = if path.as_os_str().is_empty() { Path::new(".") } else { path };
    match fs::openat2(&base, whole, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS) {
        // Some seccomp filters refuse openat2, and no call takes a path over PATH_MAX.
        Err(Errno::NOSYS | Errno::PERM | Errno::NAMETOOLONG) => {
            let start = base.as_fd();
            let mut folder = fs::openat(start, if whole.is_absolute() { "/" } else { "." }, flags, Mode::empty())?;
            for name in whole {
                folder = fs::openat(&folder, name, flags, Mode::empty())?;
            }
            Ok(folder)
        }
        other => Ok(other?),
    }
}

/// A name in an open folder.
pub(crate) struct Place<'a> {
    pub folder: OwnedFd,
    pub name: &'a OsStr,
}

impl<'a> Place<'a> {
    /// The place of an absolute path.
    pub fn of(path: &'a Path) -> io::Result<Self> {
        Self::below(CWD, path)
    }

    pub fn below(base: impl AsFd, path: &'a Path) -> io::Result<Self> {
        let folder = open_folder(base, path.parent().unwrap_or(path))?;
        Ok(Self { folder, name: path.file_name().unwrap_or(OsStr::new(".")) })
    }

    pub fn stamp(&self) -> io::Result<Option<Stamp>> {
        Stamp::at(&self.folder, self.name)
    }

    /// Opens a regular file to read.
    pub fn open(&self) -> io::Result<(File, Stamp)> {
        let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
        let file = File::from(fs::openat(&self.folder, self.name, flags, Mode::empty())?);
        let stamp = Stamp::of(&file)?;
        if stamp.is_file() {
            Ok((file, stamp))
        } else {
            Err(io::Error::new(io::ErrorKind::InvalidData, "not a regular file"))
        }
    }

    /// The content of a regular file of at most `limit` bytes.
    pub fn read(&self, limit: u64) -> io::Result<Vec<u8>> {
        let (file, stamp) = self.open()?;
        if stamp.size > limit {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        let mut content = Vec::with_capacity(usize::try_from(stamp.size).unwrap_or(0) + 1);
        file.take(limit).read_to_end(&mut content)?;
        Ok(content)
    }

    pub fn read_link(&self) -> io::Result<OsString> {
        Ok(OsString::from_vec(fs::readlinkat(&self.folder, self.name, Vec::new())?.into_bytes()))
    }

    /// Opens a folder to read.
    pub fn open_listing(&self) -> io::Result<OwnedFd> {
        let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        Ok(fs::openat(&self.folder, self.name, flags, Mode::empty())?)
    }

    /// The names in a folder, sorted.
    pub fn list(&self) -> io::Result<Vec<OsString>> {
        names_in(self.open_listing()?)
    }

    /// Creates a file that must not exist, with exactly these permissions.
    pub fn create(&self, permissions: u32) -> io::Result<File> {
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let file = fs::openat(&self.folder, self.name, flags, Mode::RUSR | Mode::WUSR)?;
        fs::fchmod(&file, Mode::from_raw_mode(permissions))?;
        Ok(file.into())
    }

    /// Creates a folder with exactly these permissions.
    pub fn create_folder(&self, permissions: u32) -> io::Result<()> {
        fs::mkdirat(&self.folder, self.name, Mode::RWXU)?;
        self.set_permissions(permissions)
    }

    pub fn set_permissions(&self, permissions: u32) -> io::Result<()> {
        set_permissions(fs::openat(&self.folder, self.name, HANDLE, Mode::empty())?, permissions)
    }

    /// Renames onto a name that must be free.
    pub fn move_to(&self, target: &Place<'_>) -> io::Result<()> {
        match fs::renameat_with(&self.folder, self.name, &target.folder, target.name, RenameFlags::NOREPLACE) {
            // NFS and some FUSE file systems know no rename flags.
            Err(Errno::INVAL) if target.stamp()?.is_some() => Err(Errno::EXIST.into()),
            Err(Errno::INVAL) => Ok(fs::renameat(&self.folder, self.name, &target.folder, target.name)?),
            other => Ok(other?),
        }
    }

    /// Runs `action`, with write access to the folder for that long if its owner has taken that away.
    pub fn unlocked<T>(&self, action: impl Fn() -> io::Result<T>) -> io::Result<T> {
        match action() {
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                let permissions = Stamp::of(&self.folder)?.permissions();
                set_permissions(&self.folder, permissions | 0o700).map_err(|_| error)?;
                let outcome = action();
                set_permissions(&self.folder, permissions)?;
                outcome
            }
            other => other,
        }
    }
}

/// The names in an open folder, sorted.
pub(crate) fn names_in(folder: OwnedFd) -> io::Result<Vec<OsString>> {
    let mut names = Vec::new();
    for entry in fs::Dir::new(folder)? {
        let entry = entry?;
        if !matches!(entry.file_name().to_bytes(), b"." | b"..") {
            names.push(OsStr::from_bytes(entry.file_name().to_bytes()).to_owned());
        }
    }
    names.sort_unstable();
    Ok(names)
}

/// `fchmod` refuses an `O_PATH` handle, which is the only kind that a file without permissions gives.
fn set_permissions(handle: impl AsFd, permissions: u32) -> io::Result<()> {
    if Stamp::of(&handle)?.is_link() {
        return Err(Errno::LOOP.into());
    }
    Ok(fs::chmod(format!("/proc/self/fd/{}", handle.as_fd().as_raw_fd()), Mode::from_raw_mode(permissions))?)
}

/// The stamp of `path` below `base`; `None` unless real folders lead to it.
pub(crate) fn stamp_below(base: impl AsFd, path: &Path) -> io::Result<Option<Stamp>> {
    match Place::below(base, path).and_then(|place| place.stamp()) {
        Err(error) if is_absent(&error) => Ok(None),
        other => other,
    }
}

/// Creates a folder of prx's own, and those above it, for the user alone.
pub(crate) fn create_private(path: &Path) -> io::Result<()> {
    std::fs::DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// Creates a folder in the user's tree that `git add` passes over.
pub(crate) fn create_ignored(path: &Path) -> io::Result<()> {
    let place = Place::of(path)?;
    place.unlocked(|| place.create_folder(0o700))?;
    Place::of(&path.join(".gitignore"))?.create(0o600)?.write_all(b"*\n")
}

/// An exclusive lock on a folder, for as long as this lives.
#[cfg(feature = "staged")]
#[derive(Debug)]
pub(crate) struct Lock(File);

#[cfg(feature = "staged")]
impl Lock {
    /// Locks `directory`. Fails with [`io::ErrorKind::TimedOut`] if it is still locked after `timeout`.
    pub fn acquire(directory: &Path, timeout: std::time::Duration) -> io::Result<Self> {
        use prx_core::file_lock::{LockMode, lock_file};
        let directory = File::open(directory)?;
        lock_file(&directory, LockMode::Exclusive, timeout).map(|()| Self(directory))
    }

    pub fn if_free(folder: &Path) -> Option<Self> {
        File::open(folder).ok().filter(|folder| folder.try_lock().is_ok()).map(Self)
    }
}

#[cfg(feature = "staged")]
impl Drop for Lock {
    fn drop(&mut self) {
        // Closing would not do: a child forked meanwhile shares the lock.
        let _ = self.0.unlock();
    }
}

/// `path` with `.` and `..` worked out from the text alone.
pub(crate) fn normalize(path: &Path) -> PathBuf {
    let mut normal = PathBuf::new();
    for component in path.components() {
        match component {
            Component::ParentDir => drop(normal.pop()),
            Component::CurDir => {}
            other => normal.push(other),
        }
    }
    normal
}

/// Sixteen hex digits that no command can guess.
pub(crate) fn random_name() -> io::Result<String> {
    let mut bytes = [0; 8];
    rustix::rand::getrandom(&mut bytes, rustix::rand::GetRandomFlags::empty())?;
    Ok(format!("{:016x}", u64::from_ne_bytes(bytes)))
}

/// A file name that stands for `content`.
pub(crate) fn digest_name(content: &[u8]) -> String {
    name_of_digest(Sha256::new_with_prefix(content))
}

/// As [`digest_name`], for content that was read piece by piece.
pub(crate) fn name_of_digest(hasher: Sha256) -> String {
    let digest = hasher.finalize();
    format!("{:032x}", digest.iter().take(16).fold(0, |number, &byte| number << 8 | u128::from(byte)))
}
