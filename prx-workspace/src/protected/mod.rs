//! Keeping a command from changing the workspace files that the host runs unasked.
//!
//! A [`Survey`] lists the protected paths that exist, for the backend to mount read-only. A [`Watch`] spans the
//! command's run, and then undoes whatever no mount prevented.
//!
//! [`Survey::take`], [`Survey::watch`] and [`Watch::finish`] lock the workspace's record, and each can block for
//! [`LOCK_TIMEOUT`](prx_core::file_lock::LOCK_TIMEOUT). Their `_async` forms wait for the lock without blocking.

mod aside;
mod baseline;
mod check;
mod finding;
pub(crate) mod git;
mod guard;
#[cfg(feature = "staged")]
pub(crate) mod preview;
mod record;
mod scan;

use crate::error::{Error, Result};
use crate::files::normalize;
use crate::git_identity::user_files;
use baseline::Lift;
pub use finding::Finding;
use finding::Outcome;
#[doc(hidden)]
pub use git::fuzzing::fuzz_git_parsers;
use prx_core::Dirs;
use prx_core::dirs::expand;
use prx_core::file_lock::LockWait;
use record::{Exposure, Record};
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

/// What is protected unless `protected_paths` is set. Either of the last two stands for all of git's hooks and
/// configuration, with whatever redirects them.
pub const DEFAULT_PATHS: [&str; 8] =
    [".envrc", ".mcp.json", ".vscode", ".idea", ".claude", ".codex", ".git/hooks", ".git/config"];

fn stands_for_git(workspace: &Path, name: &OsString) -> bool {
    let inside = Path::new(name).strip_prefix(workspace).ok().and_then(Path::to_str);
    matches!(inside, Some(".git" | ".git/config" | ".git/hooks"))
}

/// A survey older than this is repeated before the command starts, lest the user's edits count as the command's.
const FRESH: Duration = Duration::from_millis(20);

/// A drop can happen on an async thread. If it cannot get the lock, the next call makes the check.
const DROP_LOCK_TIMEOUT: Duration = Duration::from_secs(1);

/// The protected paths of a workspace at one moment.
#[derive(Debug)]
pub struct Survey {
    workspace: PathBuf,
    names: Vec<OsString>,
    lifted: Vec<PathBuf>,
    read_only: Vec<PathBuf>,
    identities: Vec<crate::stamp::Identity>,
    git_dirs: Vec<PathBuf>,
    taken: Instant,
    /// Passed on to the first watch, which saves opening it again.
    record: Mutex<Option<Record>>,
}

impl Survey {
    /// Finds the protected paths of `workspace`, an absolute path with no symlink in it. `configured` is the
    /// `protected_paths` setting, and `lifted` are absolute paths that an approved write grant frees for this call.
    ///
    /// If other calls run in the workspace, or prx was killed during one, what they planted is moved aside first.
    /// The next [`Watch::finish`] reports it.
    pub fn take(workspace: &Path, configured: Option<&[PathBuf]>, lifted: &[PathBuf], dirs: &Dirs) -> Result<Self> {
        Self::take_from(Record::open(&dirs.state, workspace)?, workspace, configured, lifted, dirs)
    }

    /// As [`Self::take`], for an async thread.
    pub async fn take_async(
        workspace: &Path,
        configured: Option<&[PathBuf]>,
        lifted: &[PathBuf],
        dirs: &Dirs,
        wait: &LockWait,
    ) -> Result<Self> {
        let record = Record::open(&dirs.state, workspace)?;
        record.lock_async(wait).await?;
        Self::take_from(record, workspace, configured, lifted, dirs)
    }

    fn take_from(
        mut record: Record,
        workspace: &Path,
        configured: Option<&[PathBuf]>,
        lifted: &[PathBuf],
        dirs: &Dirs,
    ) -> Result<Self> {
        let names: Vec<OsString> = match configured {
            Some(paths) => paths.iter().map(|path| normalize(&expand(path, &dirs.home, workspace)).into()).collect(),
            None => DEFAULT_PATHS.iter().map(|name| workspace.join(name).into()).collect(),
        };
        record.locked(|record| {
            let git_configs = Vec::from_iter(user_files(&dirs.home).into_iter().map(OsString::from));
            let differs = record.baseline.home != dirs.home || record.baseline.git_configs != git_configs;
            if record.exposure == Exposure::Idle && differs {
                record.baseline.tree.nodes.clear();
                record.baseline.git_configs = git_configs;
            }
            record.baseline.workspace = workspace.into();
            record.baseline.home = dirs.home.clone().into();
            record.check(&names)
        })?;
        // A grant of the whole workspace asks for nothing that a command does not have, so it lifts nothing.
        let lifted: Vec<PathBuf> = lifted.iter().filter(|path| !workspace.starts_with(path)).cloned().collect();
        let baseline = &record.baseline;
        let wanted = baseline.tree.mounts.iter().filter(|mount| {
            let path = Path::new(&mount.path);
            baseline.names.get(mount.origin).is_some_and(|name| names.contains(name))
                && !lifted.iter().any(|free| path.starts_with(free) || free.starts_with(path))
        });
        let mut mounts: Vec<_> = wanted.map(|mount| (PathBuf::from(&mount.path), mount.identity)).collect();
        mounts.sort_by(|one, other| one.0.cmp(&other.0));
        mounts.dedup_by(|inner, outer| inner.0.starts_with(&outer.0));
        let (read_only, identities) = mounts.into_iter().unzip();
        let git_dirs = baseline.tree.git_dirs.iter().map(PathBuf::from).collect();
        let (taken, record) = (Instant::now(), Mutex::new(Some(record)));
        Ok(Self { workspace: workspace.into(), names, lifted, read_only, identities, git_dirs, taken, record })
    }

    /// The files and folders to mount read-only: absolute, free of symlinks, sorted, and none inside another.
    pub fn read_only(&self) -> &[PathBuf] {
        &self.read_only
    }

    /// Every protected path, whether or not it exists. Call it before [`watch`](Self::watch).
    pub fn protected(&self) -> Vec<PathBuf> {
        let record = self.record.lock().unwrap_or_else(PoisonError::into_inner);
        let nodes = record.iter().flat_map(|record| &record.baseline.tree.nodes);
        nodes.filter(|(_, node)| node.is_protected()).map(|(path, _)| path.into()).collect()
    }

    /// The git folder outside the workspace that a linked worktree or a submodule's checkout must be able to write.
    pub fn git_dirs(&self) -> &[PathBuf] {
        &self.git_dirs
    }

    /// Whether the git folder of a worktree outside the workspace is among [`read_only`](Self::read_only).
    pub fn shields_a_worktree(&self) -> bool {
        self.read_only.iter().any(|path| git::repository_of(path).is_some())
    }

    /// Starts watching, just before the command starts. `mounted` says whether the backend mounts
    /// [`read_only`](Self::read_only); if it does not, every change to those paths is undone afterwards.
    pub fn watch(&self, state_dir: &Path, mounted: bool) -> Result<Watch> {
        self.start_watch(self.take_record(state_dir)?, mounted)
    }

    /// As [`Self::watch`], for an async thread.
    pub async fn watch_async(&self, state_dir: &Path, mounted: bool, wait: &LockWait) -> Result<Watch> {
        let record = self.take_record(state_dir)?;
        record.lock_async(wait).await?;
        self.start_watch(record, mounted)
    }

    fn take_record(&self, state_dir: &Path) -> Result<Record> {
        let kept = self.record.lock().unwrap_or_else(PoisonError::into_inner).take();
        kept.map_or_else(|| Record::open(state_dir, &self.workspace), Ok)
    }

    fn start_watch(&self, mut record: Record, mounted: bool) -> Result<Watch> {
        let surveyed = record.generation;
        let started = record.locked(|record| {
            if record.generation != surveyed || self.taken.elapsed() > FRESH {
                record.check(&self.names)?;
            }
            self.keep_copies(record, mounted)?;
            self.announce(record, mounted)?;
            record.enter(if mounted { Exposure::Mounted } else { Exposure::Unmounted })?;
            Ok(record.generation)
        })?;
        Ok(Watch { record, started, lifts: !self.lifted.is_empty(), finished: false })
    }

    /// Makes sure that whatever this call can change can be put back.
    fn keep_copies(&self, record: &mut Record, mounted: bool) -> Result<()> {
        let thorough = !mounted || !self.lifted.is_empty();
        let idle = record.exposure == Exposure::Idle;
        if thorough != record.baseline.thorough && (thorough || idle) {
            record.baseline.thorough = thorough;
            record.scan(record.baseline.names.len())?;
        }
        match record.baseline.tree.first_without_copy() {
            Some(path) if !mounted => Err(Error::Unprotectable { path: path.into() }),
            _ => Ok(()),
        }
    }

    /// Tells other calls' checks which paths this call has not mounted, and which it may change.
    fn announce(&self, record: &mut Record, mounted: bool) -> Result<()> {
        let mut changed = !self.lifted.is_empty();
        for mount in record.baseline.tree.mounts.iter_mut().filter(|mount| mounted && !mount.exposed) {
            let path = Path::new(&mount.path);
            let covers = |(own, identity): (&PathBuf, _)| {
                if own == path { identity == &mount.identity } else { path.starts_with(own) }
            };
            mount.exposed = !self.read_only.iter().zip(&self.identities).any(covers);
            changed |= mount.exposed;
        }
        let (process, call) = (rustix::process::getpid, record.generation + 1);
        let lift = |path: &PathBuf| Lift { path: path.into(), process: process().as_raw_pid(), call };
        record.baseline.lifts.extend(self.lifted.iter().map(lift));
        if changed { record.save() } else { Ok(()) }
    }
}

/// The span of one command. Dropping it checks too, and leaves the findings for the next call to report.
#[derive(Debug)]
#[must_use = "the protected paths are checked as soon as this is dropped"]
pub struct Watch {
    record: Record,
    /// The record's generation when the command started.
    started: u64,
    lifts: bool,
    finished: bool,
}

impl Watch {
    /// Checks the protected paths, once every process of the command is dead. Calls that overlap cannot be told
    /// apart, so each of them reports what was found while it ran.
    pub fn finish(mut self) -> Vec<Finding> {
        self.check(true)
    }

    /// As [`Self::finish`], for an async thread.
    pub async fn finish_async(mut self, wait: &LockWait) -> Vec<Finding> {
        match self.record.lock_async(wait).await {
            Ok(()) => self.finish(),
            Err(error) => {
                self.finished = true;
                vec![self.describe_failure(&error)]
            }
        }
    }

    fn describe_failure(&self, error: &Error) -> Finding {
        let path = self.record.baseline.workspace.clone();
        Finding { path, outcome: Outcome::Unchecked { reason: error.to_string() } }
    }

    fn check(&mut self, deliver: bool) -> Vec<Finding> {
        self.finished = true;
        let mut findings = Vec::new();
        let outcome = self.record.locked(|record| {
            record.leave();
            let checked = record.check(&record.baseline.names.clone());
            let mut changed = self.lifts;
            record.baseline.lifts.retain(|lift| !self.lifts || lift.call != self.started);
            for report in &mut record.baseline.reports {
                if deliver && (!report.delivered || report.generation > self.started) {
                    changed |= !std::mem::replace(&mut report.delivered, true);
                    findings.push(report.finding.clone());
                }
            }
            checked.and(if changed { record.save() } else { Ok(()) })
        });
        if let Err(error) = outcome {
            findings.push(self.describe_failure(&error));
        }
        findings
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        if !self.finished {
            self.record.lock_timeout = DROP_LOCK_TIMEOUT;
            self.check(false);
        }
    }
}
