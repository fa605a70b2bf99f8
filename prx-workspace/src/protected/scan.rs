//! One pass over the protected paths: finding them, and deciding whose change each difference is.
//!
//! A scan judges and records each file from one read, so nothing that a running command plants can slip into the
//! baseline between the two.

use super::aside::Aside;
use super::baseline::{Content, Mount, Node, Rule, Tree};
use super::finding::{Finding, Outcome};
use super::record::{Exposure, Record};
use crate::error::{During, Error, Result};
use crate::files::{Place, stamp_below};
use crate::io_errors::{is_caused_by_file, none_if_unreadable};
use crate::stamp::{self, Stamp};
use rustix::fs::CWD;
use std::collections::HashSet;
use std::ffi::OsString;
use std::io;
use std::path::{Component, Path, PathBuf};

/// As in the kernel.
const MAX_LINKS: usize = 40;

pub(super) struct Scan<'a> {
    pub record: &'a Record,
    pub workspace: &'a Path,
    pub old: &'a Tree,
    pub new: Tree,
    pub findings: Vec<Finding>,
    /// The first path that could not be checked. The scan goes on, so that one failure shields nothing else.
    pub failure: Option<Error>,
    /// Whether a step failed with an I/O error that no file caused, so that what later steps know is incomplete.
    pub has_io_failure: bool,
    /// The position of the name being scanned.
    origin: usize,
    /// The names that no running call was told to protect.
    added_from: usize,
    /// The mounts that held throughout.
    intact: HashSet<&'a Path>,
    /// Whether the paths being visited are named by a setting that the user has just made.
    pub adopting: bool,
    /// The checkout being visited, if its `.git` folder is as it was before any command ran in the workspace.
    pub old_checkout: Option<PathBuf>,
    pub git_dirs_seen: HashSet<PathBuf>,
    pub checkouts_seen: HashSet<PathBuf>,
    links_followed: usize,
    aside: Aside,
    started: i64,
}

impl<'a> Scan<'a> {
    pub fn run(record: &'a Record, added_from: usize) -> Self {
        let (baseline, old) = (&record.baseline, &record.baseline.tree);
        let mut scan = Self {
            record,
            workspace: baseline.workspace.as_ref(),
            old,
            new: Tree::default(),
            findings: Vec::new(),
            failure: None,
            has_io_failure: false,
            origin: 0,
            added_from,
            intact: HashSet::new(),
            adopting: false,
            old_checkout: None,
            git_dirs_seen: HashSet::new(),
            checkouts_seen: HashSet::new(),
            links_followed: 0,
            aside: Aside::new(&record.state),
            started: stamp::now(),
        };
        if let Err(error) = scan.find_intact_mounts() {
            // Without them, the user's edits under a mount would count as a command's.
            scan.failure = Some(error);
            return scan;
        }
        let git = scan.workspace.join(".git");
        let stands_for_git = |name: &OsString| super::stands_for_git(baseline.workspace.as_ref(), name);
        // A linked worktree needs its git folder even when nothing of git is protected.
        scan.origin = baseline.names.iter().position(stands_for_git).unwrap_or(usize::MAX);
        scan.attempt(Self::visit_git);
        for (origin, name) in baseline.names.iter().enumerate() {
            scan.origin = origin;
            if *name == git || !stands_for_git(name) {
                scan.attempt(|scan| scan.protect(name.as_ref(), Rule::Frozen).map(drop));
            }
        }
        scan
    }

    fn find_intact_mounts(&mut self) -> Result<()> {
        if self.record.exposure != Exposure::Mounted {
            return Ok(());
        }
        for mount in self.old.mounts.iter().filter(|mount| !mount.exposed) {
            let path = Path::new(&mount.path);
            if self.look(path)?.is_some_and(|stamp| stamp.identity == mount.identity) {
                self.intact.insert(path);
            }
        }
        Ok(())
    }

    pub fn attempt(&mut self, step: impl FnOnce(&mut Self) -> Result<()>) {
        if let Err(error) = step(self) {
            self.has_io_failure |= error.as_io_error().is_some_and(|cause| !is_caused_by_file(cause));
            self.failure.get_or_insert(error);
        }
    }

    /// Whether the configuration protects what is being scanned.
    pub fn is_wanted(&self) -> bool {
        self.origin != usize::MAX
    }

    /// The folder that holds `path`, among those that a command can write.
    pub fn writable_root(&self, path: &Path) -> Option<&Path> {
        let earlier = if self.record.exposure == Exposure::Idle { &[][..] } else { &self.old.git_dirs };
        let others = self.new.git_dirs.iter().chain(earlier).chain(&self.record.baseline.names);
        let mut roots = [self.workspace].into_iter().chain(others.map(Path::new));
        roots.find(|root| self.is_wanted() && path.starts_with(root))
    }

    /// Whether a change at `path` is the user's, or approved.
    pub fn trusts(&self, path: &Path, stamp: Option<Stamp>) -> Result<bool> {
        let newly_protected = || !self.old.node(path).is_some_and(Node::is_protected);
        // A mount does not cover a file's other names.
        let has_other_names = stamp.is_some_and(|stamp| stamp.is_file() && stamp.links > 1);
        let is_trusted = self.record.exposure == Exposure::Idle
            || self.writable_root(path).is_none()
            || self.record.baseline.lifts.iter().any(|lift| path.starts_with(&lift.path))
            || ((self.adopting || self.origin >= self.added_from) && newly_protected())
            || (!has_other_names && path.ancestors().any(|above| self.intact.contains(above)));
        match &self.old_checkout {
            Some(checkout) if !is_trusted && newly_protected() => self.predates_commands(checkout, path),
            _ => Ok(is_trusted),
        }
    }

    /// Whether `path` and the folders between it and `top` were there, as they are, before any command ran.
    pub fn predates_commands(&self, top: &Path, path: &Path) -> Result<bool> {
        if !path.starts_with(top) {
            return Ok(false);
        }
        let first_call_time = self.record.born()?;
        for ancestor in path.ancestors().take_while(|ancestor| *ancestor != top) {
            if self.look(ancestor)?.is_none_or(|stamp| stamp.changed >= first_call_time) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Whether `path` was mounted in every running call, so that only the user can have removed it.
    pub fn was_mounted(&self, path: &Path) -> bool {
        self.record.exposure == Exposure::Mounted
            && self.old.mounts.iter().any(|mount| !mount.exposed && path.starts_with(&mount.path))
    }

    /// The stamp of `path`. What the user cannot reach, no command can.
    pub fn look(&self, path: &Path) -> Result<Option<Stamp>> {
        match stamp_below(CWD, path) {
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => Ok(None),
            other => other.during("inspect", path),
        }
    }

    /// As [`Self::look`], but a folder that a command has locked its owner out of is opened up again.
    pub fn look_into(&self, path: &Path) -> Result<Option<Stamp>> {
        let stamp = self.look(path)?;
        match stamp.filter(|stamp| stamp.is_folder() && stamp.mode & 0o500 != 0o500) {
            Some(locked) if self.writable_root(path).is_some() => {
                let result = Place::of(path).and_then(|entry| entry.set_permissions(locked.permissions() | 0o500));
                // A directory that cannot be changed, on a read-only mount or another user's, is inspected as it is.
                if !result.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::ReadOnlyFilesystem) {
                    none_if_unreadable(result).during("restore access to", path)?;
                }
                self.look(path)
            }
            _ => Ok(stamp),
        }
    }

    /// Records what is at `path`, unless more is already known about it.
    pub fn note(&mut self, path: &Path, stamp: Option<Stamp>, content: Content) {
        let node = Node { stamp, settled: stamp.is_none_or(|stamp| stamp.is_settled_at(self.started)), content };
        let known = self.new.node(path);
        if node.is_protected() || known.is_none_or(|known| known.content == Content::Passage) {
            self.new.nodes.insert(path.into(), node);
        }
    }

    /// Looks at a path whose presence and kind decide what else is protected.
    pub fn pass(&mut self, path: &Path) -> Result<Option<Stamp>> {
        let stamp = self.look_into(path)?;
        self.note(path, stamp, Content::Passage);
        Ok(stamp)
    }

    /// The symlink-free path of the folder that `path` leads to, or would if it existed. Each symlink on the way
    /// that a command could change is protected.
    pub fn enter(&mut self, path: &Path) -> Result<PathBuf> {
        self.enter_within(path, &mut { MAX_LINKS })
    }

    /// The links are counted over the whole way: one that names itself twice doubles the work at each level.
    fn enter_within(&mut self, path: &Path, links_left: &mut usize) -> Result<PathBuf> {
        let mut reached = PathBuf::new();
        for component in path.components() {
            match component {
                Component::ParentDir => drop(reached.pop()),
                Component::CurDir => {}
                other => {
                    reached.push(other);
                    if let Some(target) = self.step(&reached)?.filter(|_| *links_left > 0) {
                        *links_left -= 1;
                        reached = self.enter_within(&reached.with_file_name("").join(target), links_left)?;
                    }
                }
            }
        }
        Ok(reached)
    }

    /// Checks one folder on the way to a protected path. Returns its target if it is a symlink.
    fn step(&mut self, path: &Path) -> Result<Option<OsString>> {
        let writable = self.writable_root(path).is_some();
        let mut stamp = self.look_into(path)?;
        let before = self.old.node(path);
        let was_link = before.is_some_and(|node| matches!(node.content, Content::Link { .. }));
        if stamp.is_some_and(|stamp| stamp.is_link()) || (writable && was_link) {
            if let Some(Content::Link { target }) =
                self.settle(path, Rule::Frozen, &|_| false)?.map(|file| file.content)
            {
                return Ok(Some(target));
            }
            stamp = self.look(path)?;
        }
        if !writable {
            return Ok(None);
        }
        if let Some(folder) = before.and_then(|node| node.stamp).filter(Stamp::is_folder)
            && !stamp.is_some_and(|stamp| stamp.is_folder())
            && self.has_untrusted_removal_below(path)?
        {
            if stamp.is_some() {
                self.move_aside(path, true)?;
            }
            let place = Place::of(path).during("restore", path)?;
            place.unlocked(|| place.create_folder(folder.permissions())).during("restore", path)?;
        }
        self.pass(path).map(|_| None)
    }

    /// Whether `directory`, which is gone, held a protected path that a command may have removed.
    fn has_untrusted_removal_below(&self, directory: &Path) -> Result<bool> {
        for (path, node) in self.old.below(directory) {
            if node.is_protected() && node.stamp.is_some() && !self.was_mounted(path) && !self.trusts(path, None)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Runs `visit` on the target of the symlink at `link`; `None` in a loop of symlinks.
    pub fn follow<T>(
        &mut self,
        link: &Path,
        target: &OsString,
        visit: impl FnOnce(&mut Self, &Path) -> Result<T>,
    ) -> Result<Option<T>> {
        if self.links_followed >= MAX_LINKS {
            return Ok(None);
        }
        self.links_followed += 1;
        let outcome = visit(self, &link.parent().unwrap_or(link).join(target));
        self.links_followed -= 1;
        outcome.map(Some)
    }

    /// Has the backend mount `path` read-only.
    pub fn mount(&mut self, path: &Path, stamp: Stamp) {
        let exposed = self.record.exposure != Exposure::Idle && !self.intact.contains(path);
        if self.writable_root(path).is_some() && !self.new.mounts.iter().any(|mount| mount.path == path) {
            self.new.mounts.push(Mount { path: path.into(), identity: stamp.identity, origin: self.origin, exposed });
        }
    }

    /// Moves `path` aside and reports it. `restored` says whether the caller puts an original back.
    pub fn move_aside(&mut self, path: &Path, restored: bool) -> Result<()> {
        let root = self.writable_root(path).filter(|root| *root != path).unwrap_or(self.workspace).to_owned();
        let to = self.aside.take(path, &root).during("move aside the change to the protected path", path)?;
        self.findings.push(Finding { path: path.into(), outcome: Outcome::MovedAside { to: to.into(), restored } });
        Ok(())
    }
}
