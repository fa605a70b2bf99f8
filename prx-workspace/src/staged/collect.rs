//! Reading an overlay's upper layer as a list of changes. Only what the command touched is looked at.

use super::item::{self, Entry, Item, Kind, is_folder};
use super::snapshot::DirectorySnapshot;
use crate::error::{During, Error, Result};
use crate::files::Place;
use crate::io_errors::none_if_unreadable;
use crate::stamp::{Identity, Stamp};
use rustix::fd::OwnedFd;
use rustix::fs::FileType;
use rustix::io::Errno;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};

const MAX_CHANGES: usize = 1_000_000;

/// Files that go are read up to these sizes, so that a later `touch` is no conflict. The rest go by their stamps.
const MAX_HASHED_FILE: u64 = 8 << 20;
const MAX_HASHED: u64 = 256 << 20;

pub(super) struct Collector<'a> {
    workspace: &'a Path,
    upper: &'a Path,
    snapshot: &'a DirectorySnapshot,
    hashed: u64,
    /// The former modes of files that were made readable, for their other names.
    opened: HashMap<Identity, u32>,
    /// The files with several names in the upper layer, each with a name under which it is unchanged.
    unchanged: HashMap<Identity, OsString>,
    /// Each folder comes before what it holds.
    pub entries: Vec<Entry>,
    /// The workspace's directories that were compared, by relative path.
    pub directories: BTreeMap<OsString, Identity>,
    pub notes: Vec<String>,
}

/// A path to compare, and what is known of the folder that holds it.
struct Pending {
    path: PathBuf,
    in_lower: bool,
    in_upper: bool,
    /// Whether the upper folder hides the lower one's entries.
    opaque: bool,
    /// Whether a directory above may be another than the one that the command saw.
    is_ancestor_replaced: bool,
}

impl<'a> Collector<'a> {
    pub fn run(workspace: &'a Path, upper: &'a Path, snapshot: &'a DirectorySnapshot) -> Result<Self> {
        let mut collector = Self {
            workspace,
            upper,
            snapshot,
            hashed: 0,
            opened: HashMap::new(),
            unchanged: HashMap::new(),
            entries: Vec::new(),
            directories: BTreeMap::new(),
            notes: Vec::new(),
        };
        let root = Pending {
            path: PathBuf::new(),
            in_lower: true,
            in_upper: true,
            opaque: false,
            is_ancestor_replaced: false,
        };
        let mut pending = vec![root];
        while let Some(next) = pending.pop() {
            let inside = collector.compare(&next).during("compare the staged", &workspace.join(&next.path))?;
            pending.extend(inside.into_iter().rev());
            if collector.entries.len() > MAX_CHANGES {
                let excess = format!("touch more than {MAX_CHANGES} paths; split the work, or run it without staging");
                return Err(Error::TooLarge { excess });
            }
        }
        for entry in &mut collector.entries {
            entry.other_name = entry.after.as_ref().and_then(|it| collector.unchanged.get(&it.stamp.identity)).cloned();
        }
        Ok(collector)
    }

    /// Records the difference at one path, and returns the paths below it to compare.
    fn compare(&mut self, at: &Pending) -> io::Result<Vec<Pending>> {
        let (lower_path, upper_path) = (self.workspace.join(&at.path), self.upper.join(&at.path));
        let find = |path, present: bool| -> io::Result<_> {
            let place = present.then(|| Place::of(path)).transpose()?;
            let item = place.as_ref().map(Item::at).transpose()?.flatten();
            Ok((place, item))
        };
        let (lower, mut before) = find(&lower_path, at.in_lower)?;
        let (upper, mut after) = find(&upper_path, at.in_upper)?;
        // A character device is a whiteout: a command can make no other.
        let special = after.take_if(|item| item.kind() == Kind::Special);
        if special.is_some_and(|item| item.stamp.kind() != FileType::CharacterDevice) {
            self.note(format!("{} is a socket or a device, which prx does not apply", at.path.display()));
        }
        let mut opaque = at.opaque || !is_folder(&after);
        let mut names = BTreeSet::<OsString>::new();
        if let (Some(place), Some(item)) = (&upper, &mut after) {
            self.open_up(place, item)?;
            if item.stamp.is_folder() {
                opaque |=
                    read_attribute(place.open_listing()?, "user.overlay.opaque")?.is_some_and(|value| value == b"y");
                names.extend(place.list()?);
            }
        }
        if let Some(place) = lower.as_ref().filter(|_| opaque && is_folder(&before)) {
            names.extend(place.list()?);
        }
        let mut is_replaced = at.is_ancestor_replaced;
        if let Some((directory, item)) = lower.as_ref().zip(before.as_ref()).filter(|_| is_folder(&before)) {
            self.directories.insert(at.path.clone().into(), item.stamp.identity);
            is_replaced = is_replaced || self.snapshot.is_directory_replaced(&at.path, directory, item.stamp)?;
        }
        let (in_lower, in_upper) = (is_folder(&before), is_folder(&after));
        if !self.is_same(&at.path, lower.as_ref().zip(before.as_mut()), upper.as_ref().zip(after.as_mut()))? {
            if after.as_ref().is_some_and(|item| item.stamp.is_file() && item.stamp.mode & 0o6000 != 0) {
                self.note(format!("{} is applied without its setuid or setgid bit", at.path.display()));
            }
            let raced = is_replaced
                || match (&lower, &before) {
                    (None, _) => false,
                    (Some(lower), None) => self.was_removed(&at.path, lower, upper.as_ref().zip(after.as_ref()))?,
                    (Some(lower), Some(item)) => self.was_modified(&at.path, lower, item.stamp, in_upper)?,
                };
            self.entries.push(Entry { path: at.path.clone().into(), before, after, raced, other_name: None });
        } else if let Some(item) = after.filter(|item| item.stamp.is_file() && item.stamp.links > 1) {
            self.unchanged.insert(item.stamp.identity, at.path.clone().into());
        }
        let below =
            |name| Pending { path: at.path.join(name), in_lower, in_upper, opaque, is_ancestor_replaced: is_replaced };
        Ok(names.into_iter().map(below).collect())
    }

    /// Whether `path`, which the workspace lacks, may have been removed from it while the command ran.
    fn was_removed(&self, path: &Path, lower: &Place<'_>, upper: Option<(&Place<'_>, &Item)>) -> io::Result<bool> {
        if !self.snapshot.has_changed(Stamp::of(&lower.folder)?) {
            return Ok(false);
        }
        if let Some(existed) = self.snapshot.contains_path(path) {
            return Ok(existed);
        }
        // Overlayfs marks what it copied up, though not from which path.
        let copy = match upper {
            Some((upper, item)) if item.stamp.is_file() => upper.open()?.0.into(),
            Some((upper, item)) if item.stamp.is_folder() => upper.open_listing()?,
            _ => return Ok(false),
        };
        Ok(read_attribute(copy, "user.overlay.origin")?.is_some())
    }

    /// Whether the workspace's entry at `path`, which had `stamp` before it was read, may have been modified since the
    /// command started. For a directory only the mode counts, as its entries are compared one by one.
    fn was_modified(&self, path: &Path, lower: &Place<'_>, stamp: Stamp, stays_directory: bool) -> io::Result<bool> {
        if !stamp.is_folder() {
            return Ok(self.snapshot.has_changed(stamp) || lower.stamp()? != Some(stamp));
        }
        Ok(match self.snapshot.get_directory_mode(path) {
            Some(initial_mode) => initial_mode != stamp.mode,
            None => stays_directory && self.snapshot.has_changed(stamp),
        })
    }

    /// Compares the two sides, and fills in the digests of files.
    fn is_same(
        &mut self,
        path: &Path,
        mut before: Option<(&Place<'_>, &mut Item)>,
        mut after: Option<(&Place<'_>, &mut Item)>,
    ) -> io::Result<bool> {
        let is_index = item::is_git_index(path);
        if let Some((place, item)) = after.as_mut().filter(|(_, item)| item.stamp.is_file()) {
            item.digest = Some(item::copy(place, &mut io::sink())?);
        }
        if let Some((place, item)) = before.as_mut().filter(|(_, item)| item.stamp.is_file()) {
            let size = item.stamp.size;
            let may_be_same = after.as_ref().is_some_and(|(_, after)| is_index || after.stamp.size == size);
            // Moving one name of a file changes the stamp of the others.
            if may_be_same || item.stamp.links > 1 || (size <= MAX_HASHED_FILE && self.hashed < MAX_HASHED) {
                self.hashed += size;
                item.digest = none_if_unreadable(item::meaning(place, path))?;
            }
        }
        Ok(match (before, after) {
            (Some((_, before)), Some((place, after)))
                if is_index && before.stamp.is_file() && after.stamp.is_file() =>
            {
                before.digest == Some(item::meaning(place, path)?)
            }
            (Some((_, before)), Some((_, after))) => {
                before.kind() == after.kind()
                    && before.safe_permissions() == after.safe_permissions()
                    && (&before.target, &before.digest) == (&after.target, &after.digest)
            }
            (before, after) => before.is_none() && after.is_none(),
        })
    }

    /// Lets prx read an entry of the upper layer. The item keeps the mode that the command gave it.
    fn open_up(&mut self, place: &Place<'_>, item: &mut Item) -> io::Result<()> {
        let needed = if item.stamp.is_folder() { 0o700 } else { 0o400 };
        if let Some(mode) = self.opened.get(&item.stamp.identity) {
            item.stamp.mode = *mode;
        } else if item.stamp.mode & needed != needed {
            place.set_permissions(item.stamp.permissions() | needed)?;
            self.opened.insert(item.stamp.identity, item.stamp.mode);
        }
        Ok(())
    }

    fn note(&mut self, note: String) {
        if self.notes.len() < 32 {
            self.notes.push(prx_core::text::escape_control_characters(&note).into_owned());
        }
    }
}

/// The value of the extended attribute `name`; `None` if `file` has none that overlayfs could have written.
fn read_attribute(file: OwnedFd, name: &str) -> io::Result<Option<Vec<u8>>> {
    let mut value = [0; 256];
    match rustix::fs::fgetxattr(file, name, &mut value) {
        Ok(length) => Ok(Some(value[..length].to_vec())),
        Err(Errno::NODATA | Errno::NOTSUP | Errno::RANGE) => Ok(None),
        Err(error) => Err(error.into()),
    }
}
