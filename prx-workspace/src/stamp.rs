//! Telling from `statx` alone that a file has not changed.

use rustix::fd::AsFd;
use rustix::fs::{AtFlags, FileType, StatxFlags, StatxTimestamp, statx};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};
use std::io;
use std::path::Path;
use std::time::{SystemTime, UNIX_EPOCH};

const SECOND: i64 = 1_000_000_000;

/// Which file this is. The birth time tells apart two files that got the same inode number in turn.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Identity {
    pub inode: u64,
    pub born: i64,
}

/// A file's state. No command can set the change time, so equal stamps mean equal content.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Stamp {
    pub identity: Identity,
    pub mode: u32,
    pub links: u32,
    pub size: u64,
    pub blocks: u64,
    pub changed: i64,
}

impl Stamp {
    /// The stamp of `name` itself, even if it is a symlink; `None` if there is no such file.
    pub fn at(folder: impl AsFd, name: impl AsRef<Path>) -> io::Result<Option<Self>> {
        let flags = AtFlags::SYMLINK_NOFOLLOW | AtFlags::EMPTY_PATH;
        match statx(folder, name.as_ref(), flags, StatxFlags::BASIC_STATS | StatxFlags::BTIME) {
            Ok(status) => Ok(Some(Self {
                identity: Identity { inode: status.stx_ino, born: nanoseconds(status.stx_btime) },
                mode: status.stx_mode.into(),
                links: status.stx_nlink,
                size: status.stx_size,
                blocks: status.stx_blocks,
                changed: nanoseconds(status.stx_ctime),
            })),
            Err(Errno::NOENT | Errno::NOTDIR) => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    /// The stamp of an open file.
    pub fn of(file: impl AsFd) -> io::Result<Self> {
        Self::at(file, "")?.ok_or_else(|| io::ErrorKind::NotFound.into())
    }

    pub fn kind(&self) -> FileType {
        FileType::from_raw_mode(self.mode)
    }

    pub fn is_folder(&self) -> bool {
        self.kind() == FileType::Directory
    }

    pub fn is_file(&self) -> bool {
        self.kind() == FileType::RegularFile
    }

    pub fn is_link(&self) -> bool {
        self.kind() == FileType::Symlink
    }

    pub fn permissions(&self) -> u32 {
        self.mode & 0o7777
    }

    /// Whether the file may have changed at or after `time`. Some file systems round times down by up to 2 s.
    #[cfg(feature = "staged")]
    pub fn has_changed_since(&self, time: i64) -> bool {
        let rounding = if self.changed % SECOND == 0 { 2 * SECOND } else { 0 };
        self.changed.saturating_add(rounding) >= time
    }

    /// Whether any write after `moment` must give another stamp. File times move in ticks, so a second write in
    /// the tick of the first does not show.
    pub fn is_settled_at(&self, moment: i64) -> bool {
        let tick = if self.changed % SECOND == 0 { 2 * SECOND } else { SECOND / 50 };
        self.changed.abs_diff(moment) > tick.unsigned_abs()
    }
}

/// The time on the scale of [`Stamp::changed`].
pub(crate) fn now() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |time| i64::try_from(time.as_nanos()).unwrap_or(i64::MAX))
}

pub(crate) fn nanoseconds(time: StatxTimestamp) -> i64 {
    time.tv_sec.saturating_mul(SECOND).saturating_add(time.tv_nsec.into())
}
