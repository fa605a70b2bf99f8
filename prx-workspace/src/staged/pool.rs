//! Where the folders of stages come from, and where they go.
//!
//! On a disk that discards blocks at once, removing one folder can take a third as long as a whole call, and a stage
//! has nine. So those that a command left empty serve a later call, and the rest are removed while that call runs.

use super::folders;
use crate::files::{Lock, Place, create_private, names_in, random_name};
use crate::stamp;
use prx_core::file_lock::LOCK_TIMEOUT;
use std::ffi::OsString;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

/// Stages in use, each locked by its prx.
const RUNNING: &str = "running";
/// Clean stages, each named by the time from which it may be used.
const SPARE: &str = "spare";
/// What is waiting to be removed.
const SPENT: &str = "spent";

/// The kernel takes an overlay down in the background, and complains if its folders are used again before that.
const REST_NANOSECONDS: i64 = 50_000_000;
/// A stage is locked a moment after it is made; one that is older than this and unlocked lost its prx.
const ABANDONED_AFTER: Duration = Duration::from_secs(10);
/// With more than this waiting to be removed, a call waits for the removal.
const MAX_SPENT: usize = 256;

#[derive(Debug)]
pub(super) struct Pool {
    root: PathBuf,
}

impl Pool {
    pub fn open(state_dir: &Path) -> io::Result<Self> {
        let root = state_dir.join("staged");
        if !root.join(SPENT).exists() {
            [RUNNING, SPARE, SPENT].iter().try_for_each(|name| create_private(&root.join(name)))?;
        }
        Ok(Self { root: root.canonicalize()? })
    }

    /// A folder named `id` with no file of an earlier command in it, and the lock that shows it to be in use.
    pub fn take(&self, id: &str) -> io::Result<(PathBuf, Lock)> {
        self.sweep();
        let (folder, now) = (self.root.join(RUNNING).join(id), stamp::now());
        let is_rested = |name: &&OsString| {
            let from = name.to_str().and_then(|name| name.split('-').next()?.parse::<i64>().ok());
            // The clock may have been set back.
            from.is_some_and(|from| !(now..now + REST_NANOSECONDS).contains(&from))
        };
        let claim = |name| {
            let spare = self.root.join(SPARE).join(name);
            Lock::if_free(&spare).filter(|_| fs::rename(&spare, &folder).is_ok())
        };
        if let Some(held) = self.names(SPARE).iter().filter(is_rested).find_map(claim) {
            return Ok((folder, held));
        }
        create_private(&folder)?;
        Lock::acquire(&folder, LOCK_TIMEOUT).map(|held| (folder, held))
    }

    /// Takes back the stage at `folder`, less the `used` folders in it.
    pub fn give_back(&self, folder: &Path, used: &[&Path]) -> io::Result<()> {
        for path in used {
            let (source, target) = (Place::of(path)?, self.root.join(SPENT).join(random_name()?));
            if source.stamp()?.is_some() {
                // A folder's `..` entry is rewritten when it moves.
                source.set_permissions(0o700)?;
                fs::rename(path, target)?;
            }
        }
        let name = format!("{}-{}", stamp::now() + REST_NANOSECONDS, random_name()?);
        fs::rename(folder, self.root.join(SPARE).join(name))
    }

    fn names(&self, part: &str) -> Vec<OsString> {
        Place::of(&self.root.join(part)).and_then(|place| place.list()).unwrap_or_default()
    }

    /// Starts removing what earlier calls left. What this process does not live to remove, a later one does.
    fn sweep(&self) {
        remove_all(self.abandoned());
        let spent: Vec<PathBuf> = self.paths(SPENT).collect();
        match spent.len() {
            0 => {}
            1..=MAX_SPENT => drop(std::thread::Builder::new().spawn(|| remove_all(spent))),
            _ => remove_all(spent),
        }
    }

    fn paths(&self, part: &str) -> impl Iterator<Item = PathBuf> {
        self.names(part).into_iter().map(move |name| self.root.join(part).join(name))
    }

    fn abandoned(&self) -> impl Iterator<Item = PathBuf> {
        self.paths(RUNNING).filter(|stage| is_abandoned(stage))
    }
}

/// Removes what staged commands have left in the state folder, without waiting for the next one to do so.
pub fn remove_leftovers(state_dir: &Path) {
    if let Ok(root) = state_dir.join("staged").canonicalize() {
        let pool = Pool { root };
        remove_all(pool.abandoned().chain(pool.paths(SPENT)));
    }
}

fn remove_all(paths: impl IntoIterator<Item = PathBuf>) {
    paths.into_iter().for_each(|path| drop(folders::remove(&path)));
}

fn is_abandoned(stage: &Path) -> bool {
    let age = fs::metadata(stage).and_then(|metadata| metadata.modified()).ok().and_then(|time| time.elapsed().ok());
    age.is_some_and(|age| age > ABANDONED_AFTER) && Lock::if_free(stage).is_some()
}

/// Whether a folder has these permissions, no attribute of a command's, and nothing in it but up to `folders` plain
/// folders at any depth.
pub(super) fn is_bare(path: &Path, permissions: &[u32], folders: &mut usize) -> bool {
    let mut check = || -> io::Result<bool> {
        let folder = Place::of(path)?.open_listing()?;
        let mut attributes = [0; 128];
        let length = rustix::fs::flistxattr(&folder, &mut attributes)?;
        let is_systems = |name: &[u8]| matches!(name, b"" | b"user.overlay.uuid" | b"security.selinux");
        let mut is_plain = |name: &OsString| {
            folders.checked_sub(1).is_some_and(|left| {
                *folders = left;
                is_bare(&path.join(name), &[0o700, 0o755], folders)
            })
        };
        Ok(permissions.contains(&stamp::Stamp::of(&folder)?.permissions())
            && attributes[..length].split(|&byte| byte == 0).all(is_systems)
            && names_in(folder)?.iter().all(&mut is_plain))
    };
    check().unwrap_or(false)
}
