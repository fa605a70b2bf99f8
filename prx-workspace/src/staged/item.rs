//! One path that a staged call changes, before and after.

use crate::files::{Place, name_of_digest};
use crate::io_errors::none_if_unreadable;
use crate::protected::git::index;
use crate::stamp::Stamp;
use prx_core::result::ChangeKind;
use rustix::fs::FileType;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, Write};
use std::path::Path;

/// What kind of thing is at a path.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    /// A regular file.
    File,
    /// A folder.
    Folder,
    /// A symbolic link.
    Symlink,
    /// A named pipe.
    Fifo,
    /// A socket or a device. It can be deleted, but is never made.
    Special,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Entry {
    /// Relative to the workspace; empty for the workspace itself.
    pub path: OsString,
    pub before: Option<Item>,
    pub after: Option<Item>,
    /// Whether the workspace's file changed while the command ran, so that `before` may not be what it saw.
    pub raced: bool,
    /// An unchanged file that the command made this one a hard link to.
    pub other_name: Option<OsString>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Item {
    pub stamp: Stamp,
    /// A symlink's target.
    pub target: Option<OsString>,
    /// A file's content, if it was read.
    pub digest: Option<String>,
}

impl Entry {
    pub fn path(&self) -> &Path {
        Path::new(&self.path)
    }

    pub fn label(&self) -> String {
        if self.path.is_empty() { ".".into() } else { self.path.to_string_lossy().into_owned() }
    }

    pub fn kind(&self) -> ChangeKind {
        match (&self.before, &self.after) {
            (None, _) => ChangeKind::Added,
            (_, None) => ChangeKind::Deleted,
            _ => ChangeKind::Modified,
        }
    }

    /// Whether a folder stays, and only its mode changes.
    pub fn keeps_folder(&self) -> bool {
        is_folder(&self.before) && is_folder(&self.after)
    }
}

pub(super) fn is_folder(item: &Option<Item>) -> bool {
    item.as_ref().is_some_and(|item| item.stamp.is_folder())
}

impl Item {
    /// What is at `place`, without a file's content.
    pub fn at(place: &Place<'_>) -> io::Result<Option<Self>> {
        let Some(stamp) = place.stamp()? else { return Ok(None) };
        Ok(Some(Self { stamp, target: stamp.is_link().then(|| place.read_link()).transpose()?, digest: None }))
    }

    pub fn kind(&self) -> Kind {
        match self.stamp.kind() {
            FileType::RegularFile => Kind::File,
            FileType::Directory => Kind::Folder,
            FileType::Symlink => Kind::Symlink,
            FileType::Fifo => Kind::Fifo,
            _ => Kind::Special,
        }
    }

    /// The permissions that an apply gives it. On a folder, the setgid bit only passes on the group.
    pub fn safe_permissions(&self) -> u32 {
        self.stamp.mode & if self.stamp.is_folder() { 0o3777 } else { 0o1777 }
    }

    /// Whether `place` still holds this item of the workspace, whose path is `path`.
    pub fn is_still_at(&self, place: &Place<'_>, path: &Path) -> io::Result<bool> {
        let Some(now) = Self::at(place)? else { return Ok(false) };
        Ok(match &self.digest {
            _ if self.stamp.is_folder() => now.stamp.mode | 0o700 == self.stamp.mode | 0o700,
            _ if !self.stamp.is_file() => now.stamp.mode == self.stamp.mode && now.target == self.target,
            Some(known) => now.stamp.mode == self.stamp.mode && meaning(place, path)? == *known,
            None => now.stamp == self.stamp,
        })
    }
}

pub(super) fn is_in_git(path: &Path) -> bool {
    path.iter().any(|name| name == ".git")
}

pub(super) fn is_git_index(path: &Path) -> bool {
    path.ends_with("index") && is_in_git(path)
}

/// A digest of a file that ignores what does not matter: in a git index, the cached file times.
pub(super) fn meaning(place: &Place<'_>, path: &Path) -> io::Result<String> {
    for hash_length in [20, 32].into_iter().filter(|_| is_git_index(path)) {
        let (file, stamp) = place.open()?;
        let reader = BufReader::with_capacity(1 << 16, file);
        if let Some(meaning) = none_if_unreadable(index::meaning(reader, stamp.size, hash_length))? {
            return Ok(format!("index {meaning}"));
        }
    }
    copy(place, &mut io::sink())
}

/// Copies a file's content, and returns its digest.
pub(super) fn copy(place: &Place<'_>, target: &mut impl Write) -> io::Result<String> {
    let (file, stamp) = place.open()?;
    let mut source = BufReader::with_capacity(stamp.size.clamp(1, 1 << 17) as usize, file);
    let mut hasher = Sha256::new();
    loop {
        let piece = source.fill_buf()?;
        if piece.is_empty() {
            return Ok(name_of_digest(hasher));
        }
        hasher.update(piece);
        target.write_all(piece)?;
        let length = piece.len();
        source.consume(length);
    }
}
