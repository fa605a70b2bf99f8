//! The modes of the directories that an apply writes in or changes.

use super::item::Entry;
use super::swap::Swap;
use crate::error::{During, Result};
use crate::files::{Place, stamp_below};
use crate::io_errors::is_absent;
use rustix::fs::CWD;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io;
use std::path::Path;

/// A directory that must be writable during the apply, or whose mode changes.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct DirectoryMode {
    path: OsString,
    before: Option<u32>,
    after: Option<u32>,
}

/// The directories whose modes the apply must handle, each before its subdirectories.
pub(super) fn list_directory_modes(
    entries: &[Entry],
    swaps: &[Swap<'_>],
    workspace: &Path,
) -> Result<Vec<DirectoryMode>> {
    let mut modes = BTreeMap::new();
    let is_restricted = |mode: &u32| mode & 0o700 != 0o700;
    for parent in swaps.iter().filter_map(|swap| swap.path.parent()) {
        let mode = stamp_below(CWD, parent).during("inspect", parent)?.map(|stamp| stamp.permissions());
        if mode.as_ref().is_some_and(is_restricted) {
            modes.insert(parent.to_owned(), (mode, mode));
        }
    }
    for entry in entries {
        let before = entry.before.as_ref().filter(|item| item.stamp.is_folder()).map(|item| item.stamp.permissions());
        let after = entry.after.as_ref().filter(|item| item.stamp.is_folder()).map(|item| item.safe_permissions());
        if entry.keeps_folder() || before.iter().chain(&after).any(is_restricted) {
            modes.insert(workspace.join(entry.path()), (before, after));
        }
    }
    Ok(modes.into_iter().map(|(path, (before, after))| DirectoryMode { path: path.into(), before, after }).collect())
}

impl DirectoryMode {
    pub fn get_path(&self) -> &Path {
        Path::new(&self.path)
    }

    pub fn grant_owner_access(&self) -> io::Result<()> {
        self.update_mode(|mode| Some(mode | 0o700))
    }

    pub fn set_new_mode(&self) -> io::Result<()> {
        self.update_mode(|_| self.after)
    }

    /// Reverts the two functions above. Any other mode is the user's, and stays.
    pub fn restore_mode(&self) -> io::Result<()> {
        self.update_mode(|mode| self.before.filter(|_| self.is_expected_mode(mode)))
    }

    /// Whether the apply found or sets `mode`.
    pub fn is_expected_mode(&self, mode: u32) -> bool {
        self.before.iter().chain(&self.after).any(|expected| [*expected, expected | 0o700].contains(&mode))
    }

    fn update_mode(&self, get_new_mode: impl Fn(u32) -> Option<u32>) -> io::Result<()> {
        let directory = match Place::of(self.get_path()) {
            Err(error) if is_absent(&error) => return Ok(()),
            other => other?,
        };
        let current_mode = directory.stamp()?.filter(|stamp| stamp.is_folder()).map(|stamp| stamp.permissions());
        match current_mode.and_then(get_new_mode) {
            Some(mode) if Some(mode) != current_mode => directory.set_permissions(mode),
            _ => Ok(()),
        }
    }
}
