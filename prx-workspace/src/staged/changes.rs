//! The changes of a staged call, while they wait for a reviewer.

use super::folders;
use super::item::{Entry, is_in_git};
use crate::error::{During, Error, Result};
use crate::files::Lock;
use crate::io_errors::is_absent;
use crate::stamp::Identity;
use crate::stored::{self, Versioned};
use prx_core::result::Change;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

pub(super) const MANIFEST: &str = "manifest";
pub(super) const JOURNAL: &str = "journal";

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Manifest {
    pub workspace: OsString,
    /// The `protected_paths` setting of the call.
    pub protected: Option<Vec<OsString>>,
    /// Each folder comes before what it holds.
    pub entries: Vec<Entry>,
    /// The workspace's directories at and above the entries, by relative path. Version 1 has none.
    pub directories: BTreeMap<OsString, Identity>,
}

#[derive(Deserialize)]
pub(super) struct ManifestV1 {
    workspace: OsString,
    protected: Option<Vec<OsString>>,
    entries: Vec<Entry>,
}

impl From<ManifestV1> for Manifest {
    fn from(ManifestV1 { workspace, protected, entries }: ManifestV1) -> Self {
        Self { workspace, protected, entries, directories: BTreeMap::new() }
    }
}

impl Versioned for Manifest {
    const VERSION: u8 = 2;
    type Version1 = ManifestV1;
}

/// What a staged command would do to the workspace.
#[derive(Debug)]
pub struct Changes {
    pub(super) id: String,
    pub(super) folder: PathBuf,
    pub(super) manifest: Manifest,
    /// Keeps new changes out of [`held`] until their request is stored.
    pub(super) lock: Option<Lock>,
}

pub(super) fn held_folder(state_dir: &Path) -> PathBuf {
    state_dir.join("staged/held")
}

fn folder_of(state_dir: &Path, id: &str) -> Result<PathBuf> {
    let is_name = !id.is_empty() && id.bytes().all(|byte| byte.is_ascii_hexdigit());
    let held_directory = held_folder(state_dir);
    match held_directory.canonicalize() {
        Ok(directory) if is_name => Ok(directory.join(id)),
        Err(error) if !is_absent(&error) => Err(error).during("open", &held_directory),
        _ => Err(Error::Gone),
    }
}

/// The ids of the changes that are kept, bar those whose apply has begun and those that a
/// [`Collected`](super::Collected) still holds. The caller may delete them, so any that cannot be inspected are
/// omitted.
pub fn held(state_dir: &Path) -> Vec<String> {
    let entries = std::fs::read_dir(held_folder(state_dir)).into_iter().flatten().flatten();
    let is_idle =
        |folder: &Path| matches!(folder.join(JOURNAL).try_exists(), Ok(false)) && Lock::if_free(folder).is_some();
    entries.filter(|entry| is_idle(&entry.path())).filter_map(|entry| entry.file_name().into_string().ok()).collect()
}

/// Deletes the changes with this id, if they are still kept.
pub fn discard(state_dir: &Path, id: &str) -> Result<()> {
    let folder = match folder_of(state_dir, id) {
        Err(Error::Gone) => return Ok(()),
        other => other?,
    };
    // The manifest goes first, so that half-deleted changes cannot be opened.
    folders::remove(&folder.join(MANIFEST)).and_then(|()| folders::remove(&folder)).during("remove", &folder)
}

impl Changes {
    /// The changes that [`Stage::collect`](super::Stage::collect) kept under this id.
    pub fn open(state_dir: &Path, id: &str) -> Result<Self> {
        let folder = folder_of(state_dir, id)?;
        let manifest = stored::load(&folder.join(MANIFEST))?.ok_or(Error::Gone)?;
        Ok(Self { id: id.into(), folder, manifest, lock: None })
    }

    /// The name under which they are kept.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// Every path that changes.
    pub fn list(&self) -> impl ExactSizeIterator<Item = Change> {
        self.manifest.entries.iter().map(|entry| Change { path: entry.label(), kind: entry.kind() })
    }

    /// Whether `other` leaves the same files behind. `.git` does not count, as each commit holds the time.
    pub fn has_effect_of(&self, other: &Self) -> bool {
        fn effect(changes: &Changes) -> impl Iterator<Item = impl PartialEq> {
            changes.manifest.entries.iter().filter(|entry| !is_in_git(entry.path())).map(|entry| {
                (entry.path(), entry.after.as_ref().map(|item| (item.stamp.mode, &item.target, &item.digest)))
            })
        }
        effect(self).eq(effect(other))
    }

    pub(super) fn workspace(&self) -> &Path {
        Path::new(&self.manifest.workspace)
    }

    /// Where the command's version of an entry lies.
    pub(super) fn staged_path(&self, entry: &Entry) -> PathBuf {
        self.folder.join("upper").join(entry.path())
    }
}
