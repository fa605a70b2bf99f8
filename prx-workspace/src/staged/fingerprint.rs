//! Recognizing a file after a rename, which sets its change time and so invalidates its [`Stamp`](crate::stamp::Stamp).

use crate::files::Place;
use crate::io_errors::is_absent;
use crate::stamp::nanoseconds;
use rustix::fd::AsFd;
use rustix::fs::{AtFlags, FileType, StatxFlags, statx};
use serde::{Deserialize, Serialize};
use std::io;
use std::path::Path;

/// The metadata of a file that a rename preserves.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Fingerprint {
    inode: u64,
    birth_time: i64,
    pub modified_time: i64,
    size: u64,
    mode: u16,
}

impl Fingerprint {
    /// The fingerprint of `name` in `directory`, or of `directory` itself if `name` is empty. Follows no symlink.
    pub fn read_at(directory: impl AsFd, name: impl AsRef<Path>) -> io::Result<Self> {
        let flags = AtFlags::SYMLINK_NOFOLLOW | AtFlags::EMPTY_PATH;
        let status = statx(directory, name.as_ref(), flags, StatxFlags::BASIC_STATS | StatxFlags::BTIME)?;
        Ok(Self {
            inode: status.stx_ino,
            birth_time: nanoseconds(status.stx_btime),
            modified_time: nanoseconds(status.stx_mtime),
            size: status.stx_size,
            mode: status.stx_mode,
        })
    }

    /// The fingerprint of `entry`; `None` if it is absent.
    pub fn read(entry: &Place<'_>) -> io::Result<Option<Self>> {
        match Self::read_at(&entry.folder, entry.name) {
            Err(error) if is_absent(&error) => Ok(None),
            other => other.map(Some),
        }
    }

    /// The fingerprint of the absolute `path`; `None` if it is absent.
    pub fn read_path(path: &Path) -> io::Result<Option<Self>> {
        match Place::of(path) {
            Err(error) if is_absent(&error) => Ok(None),
            other => Self::read(&other?),
        }
    }

    pub fn is_directory(&self) -> bool {
        FileType::from_raw_mode(self.mode.into()) == FileType::Directory
    }

    /// Whether both are of one file. FAT and some FUSE file systems renumber inodes on each mount, so a match of all
    /// the other fields counts too.
    pub fn is_same_file(&self, other: &Self) -> bool {
        self.inode == other.inode || *self == Self { inode: self.inode, ..*other }
    }
}
