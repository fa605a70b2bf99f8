//! The folders of one staged call, while its command runs.

use super::changes::{self, Changes, Manifest};
use super::collect::Collector;
use super::folders::{self, MAX_DEPTH, measure_staging};
use super::pool::{Pool, is_bare};
use super::snapshot::DirectorySnapshot;
use crate::error::{During, Error, Result};
use crate::files::{Lock, Place, create_private, random_name};
use prx_core::Dirs;
use prx_core::tool::Staging;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

/// Leftovers of up to this many bytes wait for the next staged call to remove them.
const SMALL: u64 = 1 << 20;

/// How many empty folders a scratch folder may keep for the next call, whose sandbox would make them again.
const MAX_MOUNT_POINTS: usize = 32;

/// The place where a staged command's writes land. Dropping it deletes them.
#[derive(Debug)]
pub struct Stage {
    id: String,
    pool: Pool,
    folder: PathBuf,
    workspace: PathBuf,
    /// The workspace's own, which the overlay's root takes from the upper layer.
    permissions: u32,
    staging: Staging,
    snapshot: DirectorySnapshot,
    /// Whether the folder is still this stage's to delete.
    is_owner: bool,
    lock: Option<Lock>,
}

/// What a staged command did.
#[derive(Debug)]
pub struct Collected {
    /// `None` if it changed nothing.
    pub changes: Option<Changes>,
    /// What it wrote that is left out of the changes, a sentence each.
    pub notes: Vec<String>,
}

impl Stage {
    /// Makes the folders for a command in `workspace`, just before it starts.
    pub fn create(state_dir: &Path, workspace: &Path) -> Result<Self> {
        let permissions = fs::metadata(workspace).during("inspect", workspace)?.permissions().mode() & 0o7777;
        let make = || {
            let (pool, id) = (Pool::open(state_dir)?, random_name()?);
            let snapshot = DirectorySnapshot::capture(workspace)?;
            let (folder, lock) = pool.take(&id)?;
            let [upper, work, scratch] = ["upper", "work", "scratch"].map(|name| folder.join(name));
            let (workspace, staging) = (workspace.into(), Staging { upper, work, scratch });
            let stage =
                Self { id, pool, folder, workspace, permissions, staging, snapshot, is_owner: true, lock: Some(lock) };
            let Staging { upper, work, scratch } = &stage.staging;
            [upper, work, scratch].into_iter().try_for_each(|path| create_private(path))?;
            let set_mode = || fs::set_permissions(upper, fs::Permissions::from_mode(permissions));
            set_mode()?;
            // File times come from a clock that lags by up to a tick, so an edit could seem to precede the snapshot.
            // From Linux 6.13, changing a file whose times were just read advances that clock for all files.
            fs::metadata(upper)?;
            set_mode().map(|()| stage)
        };
        make().during("create a stage in", state_dir)
    }

    /// The folders for the backend. Call [`clear_scratch`](super::clear_scratch) once the plan is made.
    pub fn staging(&self) -> &Staging {
        &self.staging
    }

    /// Ends the stage at once if the command wrote nothing at all, and else gives it back. It takes microseconds,
    /// where [`Self::collect`] takes as long as the changes are large.
    pub fn unless_untouched(mut self) -> Option<Self> {
        if self.untouched() != [true; 2] {
            return Some(self);
        }
        self.recycle([true; 2]);
        None
    }

    /// Whether the upper layer and the scratch folder hold nothing but what a sandbox makes in them.
    fn untouched(&self) -> [bool; 2] {
        let (Staging { upper, scratch, .. }, mut folders) = (&self.staging, MAX_MOUNT_POINTS);
        [is_bare(upper, &[self.permissions], &mut 0), is_bare(scratch, &[0o700], &mut folders)]
    }

    /// Finds the changes, once every process of the command is dead, and keeps them in the state folder.
    /// `protected` is the `protected_paths` setting, and `max_mb` is `max_staged_mb`.
    pub fn collect(mut self, protected: Option<&[PathBuf]>, max_mb: u64, dirs: &Dirs) -> Result<Collected> {
        let usage = measure_staging(&self.staging)?;
        if usage > max_mb.saturating_mul(1 << 20) {
            let excess = match usage {
                u64::MAX => format!("nest folders more than {MAX_DEPTH} deep; run the command without staging"),
                _ => format!("take more than {max_mb} MiB; raise max_staged_mb in [security.resources]"),
            };
            return Err(Error::TooLarge { excess });
        }
        let Collector { entries, directories, mut notes, .. } =
            Collector::run(&self.workspace, &self.staging.upper, &self.snapshot)?;
        if entries.is_empty() {
            if usage <= SMALL {
                self.recycle(self.untouched());
            }
            return Ok(Collected { changes: None, notes });
        }
        let protected = protected.map(|paths| paths.iter().map(Into::into).collect());
        let manifest = Manifest { workspace: self.workspace.clone().into(), protected, entries, directories };
        let mut changes = Changes { id: self.id.clone(), folder: self.folder.clone(), manifest, lock: None };
        notes.extend(changes.drop_protected(dirs)?);
        if changes.manifest.entries.is_empty() {
            return Ok(Collected { changes: None, notes });
        }
        // What git wrote for itself comes last, so that it buries nothing.
        changes.manifest.entries.sort_by_cached_key(|entry| entry.path().starts_with(".git"));
        for path in [&self.staging.work, &self.staging.scratch] {
            folders::remove(path).during("remove", path)?;
        }
        crate::stored::save(&self.folder.join(changes::MANIFEST), &changes.manifest)?;
        let held = changes::held_folder(&dirs.state);
        changes.folder =
            create_private(&held).and_then(|()| held.canonicalize()).during("create", &held)?.join(&self.id);
        Place::of(&self.folder)
            .and_then(|from| from.move_to(&Place::of(&changes.folder)?))
            .during("keep", &self.folder)?;
        (self.is_owner, changes.lock) = (false, self.lock.take());
        Ok(Collected { changes: Some(changes), notes })
    }

    /// Leaves the folders to a later call: the upper layer and the scratch folder only if they are untouched.
    fn recycle(&mut self, is_untouched: [bool; 2]) {
        let Staging { upper, work, scratch } = &self.staging;
        // The kernel makes this folder, and refuses one that a volatile overlay has used.
        let kernels = work.join("work");
        let used = [upper, scratch].into_iter().zip(is_untouched).filter(|(_, untouched)| !untouched);
        let used: Vec<&Path> = used.map(|(path, _)| path.as_path()).chain([kernels.as_path()]).collect();
        self.is_owner = self.pool.give_back(&self.folder, &used).is_err();
    }
}

impl Drop for Stage {
    fn drop(&mut self) {
        if self.is_owner {
            // A later call removes what is left.
            let _ = folders::remove(&self.folder);
        }
    }
}
