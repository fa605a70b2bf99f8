//! The renames that make up an apply. Each swap can be resumed and undone after a crash.
//!
//! Swap `n` has two slots in the exchange directory: it moves `new-n` to its path, and what was there to `old-n`.
//! Undoing it does the same with the slots reversed. Which slots exist shows how far it got.
//!
//! A replacement keeps its path occupied throughout. It exchanges the source slot with the path, and then renames the
//! source slot to the backup slot. Between the two, the source slot exists but holds the displaced file, which only the
//! journal's [`Fingerprint`] reveals: see [`Swap::recover_slots`].
//!
//! Without `RENAME_EXCHANGE`, as on NFS, the path is hard-linked to the backup slot and then renamed over. Where that
//! is impossible too, as for a directory, it is moved to the backup slot first, and is briefly absent. A version 1
//! journal can be in that state on any file system.

use super::fingerprint::Fingerprint;
use super::item::{Entry, is_folder};
use crate::files::{Place, stamp_below};
use rustix::fs::{self, AtFlags, CWD, RenameFlags};
use rustix::io::Errno;
use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};

/// A path that is exchanged with all below it.
pub(super) struct Swap<'a> {
    /// The entry of the path itself, then those below it.
    pub entries: Vec<&'a Entry>,
    pub path: PathBuf,
    pub old: PathBuf,
    pub new: PathBuf,
}

#[derive(Clone, Copy)]
pub(super) enum Direction {
    Apply,
    Undo,
}

pub(super) fn plan_swaps<'a>(entries: &'a [Entry], workspace: &Path, exchange: &Path) -> Vec<Swap<'a>> {
    let mut swaps: Vec<Swap<'a>> = Vec::new();
    let mut index_by_directory = HashMap::new();
    for entry in entries.iter().filter(|entry| !entry.keeps_folder()) {
        let parent_index = entry.path().parent().and_then(|parent| index_by_directory.get(parent).copied());
        let index = parent_index.unwrap_or(swaps.len());
        if index == swaps.len() {
            let (old, new) = (exchange.join(format!("old-{index}")), exchange.join(format!("new-{index}")));
            swaps.push(Swap { entries: Vec::new(), path: workspace.join(entry.path()), old, new });
        }
        swaps[index].entries.push(entry);
        if is_folder(&entry.before) || is_folder(&entry.after) {
            index_by_directory.insert(entry.path(), index);
        }
    }
    swaps
}

impl Swap<'_> {
    /// The slot that moves to the path, and the slot that receives what was there.
    pub fn get_slots(&self, direction: Direction) -> (&Path, &Path) {
        match direction {
            Direction::Apply => (&self.new, &self.old),
            Direction::Undo => (&self.old, &self.new),
        }
    }

    fn has_new_file(&self) -> bool {
        self.entries[0].after.is_some()
    }

    fn has_old_file(&self) -> bool {
        self.entries[0].before.is_some()
    }

    pub fn has_begun(&self) -> io::Result<bool> {
        Ok(path_exists(&self.old)? || (self.has_new_file() && !path_exists(&self.new)?))
    }

    /// Brings an interrupted replacement to a state that the slots' existence describes, without changing the path.
    /// `expected` is what the source slot held when the swaps in `direction` began.
    pub fn recover_slots(&self, direction: Direction, expected: Option<Fingerprint>) -> io::Result<()> {
        let (source, backup) = self.get_slots(direction);
        let (Some(expected), Some(actual)) = (expected, Fingerprint::read_path(source)?) else { return Ok(()) };
        if !self.has_old_file() || !self.has_new_file() {
            return Ok(());
        }
        match Fingerprint::read_path(backup)? {
            None if !actual.is_same_file(&expected) => move_path(source, backup),
            Some(linked) if Fingerprint::read_path(&self.path)? == Some(linked) => {
                let backup = Place::of(backup)?;
                Ok(fs::unlinkat(&backup.folder, backup.name, AtFlags::empty())?)
            }
            _ => Ok(()),
        }
    }

    /// Does what is left of the swap. If the path was absent and the user has created it meanwhile, it fails.
    pub fn perform(&self) -> io::Result<()> {
        if !self.has_new_file() {
            return if path_exists(&self.old)? { Ok(()) } else { move_path(&self.path, &self.old) };
        }
        if !path_exists(&self.new)? {
            Ok(())
        } else if self.has_old_file() && !path_exists(&self.old)? {
            replace_path(&self.path, &self.new, &self.old)
        } else {
            move_path(&self.new, &self.path)
        }
    }

    /// Reverts what was done of the swap.
    pub fn undo(&self) -> io::Result<()> {
        let holds_new_file = self.has_new_file() && !path_exists(&self.new)? && path_exists(&self.path)?;
        match (path_exists(&self.old)?, holds_new_file) {
            (true, true) => replace_path(&self.path, &self.old, &self.new),
            (true, false) => move_path(&self.old, &self.path),
            (false, true) if !self.has_old_file() => move_path(&self.path, &self.new),
            (false, _) => Ok(()),
        }
    }
}

fn path_exists(path: &Path) -> io::Result<bool> {
    Ok(stamp_below(CWD, path)?.is_some())
}

/// Renames `source` to `target`, which must not exist.
fn move_path(source: &Path, target: &Path) -> io::Result<()> {
    Place::of(source)?.move_to(&Place::of(target)?)
}

/// Moves `source` to `target`, and what was at `target` to `backup`.
fn replace_path(target: &Path, source: &Path, backup: &Path) -> io::Result<()> {
    let (target, source, backup) = (Place::of(target)?, Place::of(source)?, Place::of(backup)?);
    match fs::renameat_with(&source.folder, source.name, &target.folder, target.name, RenameFlags::EXCHANGE) {
        Ok(()) => return source.move_to(&backup),
        Err(Errno::INVAL | Errno::NOTSUP) => {}
        Err(error) => return Err(error.into()),
    }
    let is_directory = |entry: &Place<'_>| entry.stamp().map(|stamp| stamp.is_some_and(|stamp| stamp.is_folder()));
    if !is_directory(&source)? && !is_directory(&target)? {
        match create_hard_link(&target, &backup) {
            Ok(()) => return Ok(fs::renameat(&source.folder, source.name, &target.folder, target.name)?),
            Err(error) if is_link_unsupported(&error) => {}
            Err(error) => return Err(error),
        }
    }
    target.move_to(&backup)?;
    source.move_to(&target)
}

/// Whether `error` means that the file system cannot create this hard link.
pub(super) fn is_link_unsupported(error: &io::Error) -> bool {
    matches!(Errno::from_io_error(error), Some(Errno::PERM | Errno::XDEV | Errno::MLINK | Errno::NOTSUP | Errno::NOSYS))
}

pub(super) fn create_hard_link(original: &Place<'_>, link: &Place<'_>) -> io::Result<()> {
    Ok(fs::linkat(&original.folder, original.name, &link.folder, link.name, AtFlags::empty())?)
}
