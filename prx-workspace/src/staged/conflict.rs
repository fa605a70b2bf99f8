//! Whether the workspace still holds what a staged command saw.
//!
//! What changed while the command ran is in [`Entry::raced`]. This module finds what has changed since.

use super::changes::Changes;
use super::item::{Entry, is_folder};
use super::snapshot::is_same_directory;
use crate::error::{During, Result};
use crate::files::Place;
use crate::io_errors::none_if_unreadable;
use crate::stamp::Stamp;
use std::collections::HashSet;
use std::io;
use std::path::Path;

impl Changes {
    /// Whether any entry conflicts with the workspace, so that approving would apply nothing. An I/O error is no
    /// conflict; [`Self::apply`] checks again, and reports it.
    pub fn has_conflicts(&self) -> bool {
        let checker = ConflictChecker::new(self);
        self.manifest.entries.iter().any(|entry| checker.has_known_conflict(entry))
    }
}

pub(super) struct ConflictChecker<'a> {
    changes: &'a Changes,
    entry_paths: HashSet<&'a Path>,
    /// The entries at which the workspace had no directory, and so nothing below.
    non_directory_paths: HashSet<&'a Path>,
}

impl<'a> ConflictChecker<'a> {
    pub fn new(changes: &'a Changes) -> Self {
        let entries = &changes.manifest.entries;
        let non_directory_paths = entries.iter().filter(|entry| !is_folder(&entry.before)).map(Entry::path).collect();
        Self { changes, entry_paths: entries.iter().map(Entry::path).collect(), non_directory_paths }
    }

    /// Whether `entry` is in conflict. If an earlier check at `verified_time` found no conflict, a file that has not
    /// changed since is not read again.
    pub fn has_conflict(&self, entry: &Entry, verified_time: Option<i64>) -> Result<bool> {
        if entry.path().parent().is_some_and(|parent| self.non_directory_paths.contains(parent)) {
            return Ok(false);
        }
        if entry.raced {
            return Ok(true);
        }
        let path = self.changes.workspace().join(entry.path());
        let is_unchanged = Place::of(&path).and_then(|target| self.is_unchanged(entry, &target, verified_time));
        Ok(none_if_unreadable(is_unchanged).during("inspect", &path)? != Some(true))
    }

    /// As [`Self::has_conflict`], for display: an I/O error is no conflict, and is left for the apply to report.
    pub fn has_known_conflict(&self, entry: &Entry) -> bool {
        matches!(self.has_conflict(entry, None), Ok(true))
    }

    /// Whether `target`, the location of `entry` in the workspace, is in the directory that the command saw.
    pub fn has_original_parent(&self, entry: &Entry, target: &Place<'_>) -> io::Result<bool> {
        match entry.path().parent() {
            Some(parent) => self.is_original_directory(parent, Stamp::of(&target.folder)?, target),
            None => Ok(true),
        }
    }

    /// Whether `stamp`, of `target` or its parent, is that of the directory that the command saw at `path`.
    pub fn is_original_directory(&self, path: &Path, stamp: Stamp, target: &Place<'_>) -> io::Result<bool> {
        match self.changes.manifest.directories.get(path.as_os_str()) {
            Some(&expected) => is_same_directory(&target.folder, stamp.identity, expected),
            None => Ok(true),
        }
    }

    fn is_unchanged(&self, entry: &Entry, target: &Place<'_>, verified_time: Option<i64>) -> io::Result<bool> {
        if !self.has_original_parent(entry, target)? {
            return Ok(false);
        }
        let (before, stamp) = match (&entry.before, target.stamp()?) {
            (Some(before), Some(stamp)) => (before, stamp),
            (before, stamp) => return Ok(before.is_none() && stamp.is_none()),
        };
        if !self.is_original_directory(entry.path(), stamp, target)? {
            return Ok(false);
        }
        let is_verified = verified_time.is_some_and(|time| stamp.changed < time && stamp.is_settled_at(time));
        if is_verified && stamp.identity == before.stamp.identity {
            return Ok(true);
        }
        if !before.is_still_at(target, entry.path())? {
            return Ok(false);
        }
        // A directory that is removed may hold only what the diff shows.
        let is_removed_directory = before.stamp.is_folder() && !entry.keeps_folder();
        Ok(!is_removed_directory
            || target.list()?.iter().all(|name| self.entry_paths.contains(entry.path().join(name).as_path())))
    }
}
