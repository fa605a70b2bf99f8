//! Applying changes: all or nothing, and to the end after a crash.
//!
//! Everything new is first built beside the workspace. Once the journal says so, only renames remain.

use super::build::{Builder, flush};
use super::changes::{Changes, JOURNAL, MANIFEST};
use super::conflict::ConflictChecker;
use super::directory_mode::{DirectoryMode, list_directory_modes};
use super::fingerprint::Fingerprint;
use super::folders;
use super::journal::{Journal, Outcome, Phase};
use super::swap::{Direction, Swap, plan_swaps};
use super::turn::Turn;
use crate::error::{During, Error, Result};
use crate::files::{Place, create_ignored, create_private};
use crate::io_errors::{is_caused_by_file, is_transient, none_if_unreadable};
use crate::{stamp, stored};
use prx_core::Dirs;
use prx_core::durability::sync_with_ancestors;
use prx_core::text::escape_control_characters;
use rustix::fs::{AtFlags, CWD, StatxFlags, statx};
use rustix::io::Errno;
use std::collections::{BTreeSet, HashMap};
use std::io;
use std::path::{Path, PathBuf};

/// How an apply ended.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Ending {
    /// What became of the changes.
    pub outcome: Outcome,
    /// What else the caller should know, a sentence each.
    pub notes: Vec<String>,
}

/// One attempt at an apply.
struct Attempt<'a> {
    changes: &'a Changes,
    dirs: &'a Dirs,
    journal: Journal,
    swaps: Vec<Swap<'a>>,
    checker: ConflictChecker<'a>,
    /// When this attempt found no conflict; `None` if it resumes an interrupted one.
    verified_time: Option<i64>,
}

impl Changes {
    /// Applies the changes, or goes on where an earlier attempt was cut short. Once it has ended, it gives the same
    /// ending again. After an error the workspace may hold a part of the changes: call it again later.
    pub fn apply(&self, _turn: &Turn, dirs: &Dirs) -> Result<Ending> {
        let mut attempt = Attempt::new(self, dirs)?;
        loop {
            if let Some(outcome) = attempt.advance()? {
                return attempt.clear_up(outcome);
            }
        }
    }

    fn journal_path(&self) -> PathBuf {
        self.folder.join(JOURNAL)
    }

    fn new_journal(&self) -> Journal {
        let mount = |path: &Path| {
            let status = statx(CWD, path, AtFlags::empty(), StatxFlags::MNT_ID).ok()?;
            Some((status.stx_mnt_id, status.stx_dev_major, status.stx_dev_minor))
        };
        // A rename cannot leave its mount.
        let exchange = if mount(&self.folder).is_some_and(|id| Some(id) == mount(self.workspace())) {
            self.folder.join("exchange")
        } else {
            self.workspace().join(format!(".prx-apply-{}", self.id))
        };
        Journal::new(exchange)
    }
}

impl<'a> Attempt<'a> {
    fn new(changes: &'a Changes, dirs: &'a Dirs) -> Result<Self> {
        let journal: Journal = stored::load(&changes.journal_path())?.unwrap_or_else(|| changes.new_journal());
        let swaps = plan_swaps(&changes.manifest.entries, changes.workspace(), journal.exchange.as_ref());
        Ok(Self { changes, dirs, journal, swaps, checker: ConflictChecker::new(changes), verified_time: None })
    }

    /// Does the work of the journal's phase, and records the next. Gives the outcome once there is none.
    fn advance(&mut self) -> Result<Option<Outcome>> {
        self.journal.phase = match self.journal.phase.clone() {
            Phase::Building => match self.prepare() {
                Ok(phase) => phase,
                Err(error) => Phase::Ended(Self::convert_to_failure(error, false)?),
            },
            Phase::Swapping => {
                self.recover_slots(Direction::Apply)?;
                let phase = match self.perform_swaps() {
                    Ok(phase) => phase,
                    Err(error) => Phase::Undoing(Self::convert_to_failure(error, self.verified_time.is_none())?),
                };
                if matches!(phase, Phase::Undoing(_)) {
                    self.recover_slots(Direction::Apply)?;
                    self.journal.old_fingerprints = Some(self.read_fingerprints(Direction::Undo)?);
                }
                phase
            }
            Phase::Undoing(outcome) => {
                self.recover_slots(Direction::Undo)?;
                self.undo_swaps()?;
                Phase::Ended(outcome)
            }
            Phase::Ended(outcome) => return Ok(Some(outcome)),
        };
        self.save().map(|()| None)
    }

    /// The outcome of an apply that `error` ends, or the error itself if a later attempt is to go on instead. Undoing
    /// an apply that `is_resumed` would move the edits that the user has made since, so only an obstruction ends it.
    fn convert_to_failure(error: Error, is_resumed: bool) -> Result<Outcome> {
        match error.as_io_error() {
            Some(cause) if is_transient(cause) || (is_resumed && !is_obstruction(cause)) => Err(error),
            _ => Ok(Outcome::Failed { reason: error.to_string() }),
        }
    }

    fn exchange(&self) -> &Path {
        self.journal.exchange.as_ref()
    }

    fn save(&self) -> Result<()> {
        stored::save_durably(&self.changes.journal_path(), &self.journal)
    }

    /// What each swap's source slot in `direction` holds.
    fn read_fingerprints(&self, direction: Direction) -> Result<Vec<Option<Fingerprint>>> {
        let slots = self.swaps.iter().map(|swap| swap.get_slots(direction).0);
        slots.map(|slot| Fingerprint::read_path(slot).during("inspect", slot)).collect()
    }

    /// Makes the existence of each swap's slots show its state, and the journal ready for swaps in `direction`.
    fn recover_slots(&mut self, direction: Direction) -> Result<()> {
        // After a restart, the exchange directory's disk may not be mounted yet.
        std::fs::metadata(self.exchange()).during("go on with the apply in", self.exchange())?;
        let Some(fingerprints) = self.journal.get_fingerprints(direction).clone() else {
            // Version 1 exchanged nothing, so each slot holds what its name says.
            *self.journal.get_fingerprints(direction) = Some(self.read_fingerprints(direction)?);
            return self.save();
        };
        for (swap, expected) in self.swaps.iter().zip(fingerprints) {
            swap.recover_slots(direction, expected).during("go on with the apply of", &swap.path)?;
        }
        Ok(())
    }

    fn prepare(&mut self) -> Result<Phase> {
        let (changes, exchange) = (self.changes, self.exchange());
        folders::remove(exchange).and_then(|()| create_ignored(exchange)).during("create", exchange)?;
        Builder::run(changes, &self.swaps, exchange)?;
        // The journal is useless without the manifest, and without the directory entries that lead to both.
        let manifest_path = changes.folder.join(MANIFEST);
        flush(&Vec::from_iter(manifest_path.ancestors().take(4)), &changes.folder)?;
        self.journal.new_fingerprints = Some(self.read_fingerprints(Direction::Apply)?);
        // Checked last, so that little time is left for an edit to slip in.
        self.verified_time = Some(stamp::now());
        let preview = changes.survey(self.dirs)?.preview();
        let mut paths = Vec::new();
        for entry in &changes.manifest.entries {
            if self.checker.has_conflict(entry, None)? || changes.is_forbidden(entry, &preview)? {
                paths.push(entry.label());
            }
        }
        if !paths.is_empty() {
            return Ok(Phase::Ended(Outcome::Conflict { paths }));
        }
        self.journal.modes = list_directory_modes(&changes.manifest.entries, &self.swaps, changes.workspace())?;
        Ok(Phase::Swapping)
    }

    fn perform_swaps(&mut self) -> Result<Phase> {
        // What only the whole tree shows, such as a repository that the new index names, is checked afterwards.
        let watch = self.changes.survey(self.dirs)?.watch(&self.dirs.state, true)?;
        let paths = self.find_mode_conflicts()?;
        if !paths.is_empty() {
            return Ok(Phase::Undoing(Outcome::Conflict { paths }));
        }
        for directory in &self.journal.modes {
            directory.grant_owner_access().during("chmod", directory.get_path())?;
        }
        for (index, swap) in self.swaps.iter().enumerate() {
            let mut paths = self.find_conflicts(swap)?;
            if !paths.is_empty() {
                for later_swap in &self.swaps[index + 1..] {
                    paths.extend(self.find_conflicts(later_swap)?);
                }
                return Ok(Phase::Undoing(Outcome::Conflict { paths }));
            }
            swap.perform().during("write", &swap.path)?;
        }
        for directory in self.journal.modes.iter().rev() {
            directory.set_new_mode().during("chmod", directory.get_path())?;
        }
        self.flush_swaps()?;
        self.journal.notes = watch.finish().iter().map(ToString::to_string).collect();
        Ok(Phase::Ended(Outcome::Applied))
    }

    /// The paths of `swap` that are in conflict, unless it has begun.
    fn find_conflicts(&self, swap: &Swap<'_>) -> Result<Vec<String>> {
        let mut paths = Vec::new();
        if !swap.has_begun().during("inspect", self.exchange())? {
            for entry in &swap.entries {
                if self.checker.has_conflict(entry, self.verified_time)? {
                    paths.push(entry.label());
                }
            }
        }
        Ok(paths)
    }

    /// The directories that are to get a new mode, and that the user has replaced or given another.
    fn find_mode_conflicts(&self) -> Result<Vec<String>> {
        let modes: HashMap<_, _> = self.journal.modes.iter().map(|mode| (mode.get_path(), mode)).collect();
        let mut paths = Vec::new();
        for entry in self.changes.manifest.entries.iter().filter(|entry| entry.keeps_folder()) {
            let path = self.changes.workspace().join(entry.path());
            let is_unchanged = Place::of(&path).and_then(|directory| {
                let Some(stamp) = directory.stamp()? else { return Ok(false) };
                Ok(modes.get(path.as_path()).is_some_and(|mode| mode.is_expected_mode(stamp.permissions()))
                    && self.checker.is_original_directory(entry.path(), stamp, &directory)?)
            });
            match is_unchanged {
                // An interrupted attempt has already given a directory above its new mode.
                Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {}
                other => {
                    if none_if_unreadable(other).during("inspect", &path)? != Some(true) {
                        paths.push(entry.label());
                    }
                }
            }
        }
        Ok(paths)
    }

    fn undo_swaps(&mut self) -> Result<()> {
        // Between a crash and now, the user may have edited the files that are taken back.
        let mut keep = self.verified_time.is_none();
        for directory in &self.journal.modes {
            self.undo_mode(directory, DirectoryMode::grant_owner_access)?;
        }
        for (index, swap) in self.swaps.iter().enumerate().rev() {
            // An original whose path is occupied or gone stays in its slot.
            keep |= skip_if_obstructed(self.undo_swap(swap), &swap.path)? != Some(true);
            let built = self.journal.new_fingerprints.as_ref().and_then(|all| *all.get(index)?);
            let withdrawn = Fingerprint::read_path(&swap.new).during("inspect", &swap.new)?;
            keep |= withdrawn.is_some_and(|file| !file.is_directory() && Some(file) != built);
        }
        for directory in self.journal.modes.iter().rev() {
            self.undo_mode(directory, DirectoryMode::restore_mode)?;
        }
        self.journal.keep |= keep;
        self.flush_swaps()
    }

    /// Calls `change_mode`, unless another directory is now at the path of `directory`.
    fn undo_mode(&self, directory: &DirectoryMode, change_mode: fn(&DirectoryMode) -> io::Result<()>) -> Result<()> {
        let path = directory.get_path();
        let relative_path = path.strip_prefix(self.changes.workspace()).unwrap_or(path);
        let result = Place::of(path).and_then(|entry| match entry.stamp()? {
            Some(stamp) if self.checker.is_original_directory(relative_path, stamp, &entry)? => change_mode(directory),
            _ => Ok(()),
        });
        skip_if_obstructed(result, path).map(drop)
    }

    /// Returns `false`, and moves nothing, if the path of `swap` now lies in another directory.
    fn undo_swap(&self, swap: &Swap<'_>) -> io::Result<bool> {
        if !swap.has_begun()? {
            return Ok(true);
        }
        let has_original_parent = self.checker.has_original_parent(swap.entries[0], &Place::of(&swap.path)?)?;
        if has_original_parent {
            swap.undo()?;
        }
        Ok(has_original_parent)
    }

    fn flush_swaps(&self) -> Result<()> {
        let parents = self.swaps.iter().filter_map(|swap| swap.path.parent());
        let modes = self.journal.modes.iter().map(DirectoryMode::get_path);
        let directories: BTreeSet<&Path> = parents.chain(modes).chain([self.exchange()]).collect();
        flush(&Vec::from_iter(directories), self.exchange())
    }

    fn clear_up(self, outcome: Outcome) -> Result<Ending> {
        let (exchange, mut notes) = (self.exchange(), self.journal.notes.clone());
        if !self.journal.keep {
            // What cannot be removed, such as another user's files, must not hold up the outcome.
            let _ = folders::remove(exchange);
            return Ok(Ending { outcome, notes });
        }
        let mut kept = exchange.to_owned();
        if exchange.starts_with(&self.changes.folder) {
            let aside = self.dirs.state.join("aside");
            kept = aside.join(&self.changes.id);
            if !kept.try_exists().during("inspect", &kept)? {
                create_private(&aside).and_then(|()| std::fs::rename(exchange, &kept)).during("keep", exchange)?;
            }
            // The caller deletes the directory that held it.
            sync_with_ancestors(&aside).during("flush", &aside)?;
        }
        notes.push(format!(
            "the apply was interrupted and taken back; the files that it had moved, with any edits, are kept in {}",
            escape_control_characters(&kept.to_string_lossy())
        ));
        Ok(Ending { outcome, notes })
    }
}

/// Whether `error` comes from the state of a path in the workspace, so that a retry would meet it again.
fn is_obstruction(error: &io::Error) -> bool {
    is_caused_by_file(error)
        || matches!(
            Errno::from_io_error(error),
            Some(Errno::EXIST | Errno::NOTEMPTY | Errno::BUSY | Errno::XDEV | Errno::ROFS)
        )
}

/// Maps an error that [`is_obstruction`] to `None`. Any other leaves the undo of `path` to a later attempt.
fn skip_if_obstructed<T>(result: io::Result<T>, path: &Path) -> Result<Option<T>> {
    match result {
        Err(error) if is_obstruction(&error) => Ok(None),
        other => other.map(Some).during("restore", path),
    }
}

#[cfg(test)]
mod tests;
#[cfg(test)]
mod version1_tests;
