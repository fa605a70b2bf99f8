//! Making the new files of an apply in the exchange folder, where nothing uses them yet.

use super::changes::Changes;
use super::item::{self, Entry, Item, Kind};
use super::swap::{Swap, create_hard_link, is_link_unsupported};
use crate::error::{During, Result};
use crate::files::Place;
use crate::io_errors::{is_caused_by_file, none_if_unreadable};
use crate::stamp::Identity;
use rustix::fs::{self, AtFlags, FileType, Mode, XattrFlags};
use rustix::io::Errno;
use std::collections::HashMap;
use std::fs::{File, FileTimes};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// Above this many files, one flush of the file system is quicker than one for each.
const FLUSH_SINGLY: usize = 64;

/// The kernel's limit on an attribute's value, and on the list of names.
const MAX_ATTRIBUTE: usize = 1 << 16;

pub(super) struct Builder<'a> {
    changes: &'a Changes,
    /// Where the first name of each staged file with several names was built.
    first_names: HashMap<Identity, PathBuf>,
}

impl<'a> Builder<'a> {
    /// Builds what each swap brings, and has it reach the disk.
    pub fn run(changes: &'a Changes, swaps: &[Swap<'_>], exchange: &Path) -> Result<()> {
        let mut builder = Self { changes, first_names: HashMap::new() };
        // The exchange directory is new, so its parent is flushed too.
        let mut built: Vec<PathBuf> = exchange.ancestors().take(2).map(Path::to_owned).collect();
        for swap in swaps {
            let depth = swap.entries[0].path().iter().count();
            for (entry, item) in swap.entries.iter().filter_map(|entry| Some((entry, entry.after.as_ref()?))) {
                let target: PathBuf = swap.new.iter().chain(entry.path().iter().skip(depth)).collect();
                builder.build(entry, item, &target).during("prepare", &changes.workspace().join(entry.path()))?;
                built.extend(matches!(item.kind(), Kind::File | Kind::Folder).then_some(target));
            }
        }
        flush(&built, exchange)
    }

    fn build(&mut self, entry: &Entry, item: &Item, target: &Path) -> io::Result<()> {
        let (staged, place) = (self.changes.staged_path(entry), Place::of(target)?);
        match (item.kind(), &item.target) {
            (_, Some(link)) => Ok(fs::symlinkat(link, &place.folder, place.name)?),
            (Kind::Folder, _) => {
                place.create_folder(item.safe_permissions() | 0o700)?;
                copy_owner(&Place::of(&staged)?.open_listing()?.into(), &place.open_listing()?.into())
            }
            (Kind::File, _) => {
                if let Some(first) = self.first_names.get(&item.stamp.identity) {
                    return create_hard_link(&Place::of(first)?, &place);
                }
                if item.stamp.links > 1 {
                    self.first_names.insert(item.stamp.identity, target.into());
                }
                if self.link_to_unchanged(entry, item, &place)? {
                    return Ok(());
                }
                self.copy(entry, item, &Place::of(&staged)?, &place)
            }
            _ => {
                fs::mknodat(&place.folder, place.name, FileType::Fifo, Mode::RUSR, 0)?;
                place.set_permissions(item.safe_permissions())
            }
        }
    }

    /// Makes `place` another name of a file in the workspace, if the command did and that is still what was reviewed.
    fn link_to_unchanged(&self, entry: &Entry, item: &Item, place: &Place<'_>) -> io::Result<bool> {
        let Some(original) = entry.other_name.as_ref().map(|name| self.changes.workspace().join(name)) else {
            return Ok(false);
        };
        match Place::of(&original).and_then(|original| create_hard_link(&original, place)) {
            Err(error) if is_caused_by_file(&error) || is_link_unsupported(&error) => return Ok(false),
            other => other?,
        }
        let is_reviewed = place.stamp()?.is_some_and(|made| made.permissions() == item.safe_permissions())
            && none_if_unreadable(item::copy(place, &mut io::sink()))? == item.digest;
        if !is_reviewed {
            fs::unlinkat(&place.folder, place.name, AtFlags::empty())?;
        }
        Ok(is_reviewed)
    }

    fn copy(&self, entry: &Entry, item: &Item, source: &Place<'_>, place: &Place<'_>) -> io::Result<()> {
        let (mut file, staged) = (place.create(0o600)?, source.open()?.0);
        if Some(item::copy(source, &mut file)?) != item.digest {
            return Err(io::Error::other("the staged copy is no longer what was reviewed"));
        }
        copy_owner(&staged, &file)?;
        let replaced_path = self.changes.workspace().join(entry.path());
        if entry.before.is_some()
            && let Some((replaced, _)) = none_if_unreadable(Place::of(&replaced_path).and_then(|it| it.open()))?
        {
            copy_attributes(&replaced, &file)?;
        }
        fs::fchmod(&file, Mode::from_raw_mode(item.safe_permissions()))?;
        file.set_times(FileTimes::new().set_modified(staged.metadata()?.modified()?))
    }
}

/// Only root, or a member of the group, may; anyone else's new files are rightly their own.
fn copy_owner(from: &File, to: &File) -> io::Result<()> {
    let metadata = from.metadata()?;
    ignore_refusal(std::os::unix::fs::fchown(to, Some(metadata.uid()), Some(metadata.gid())))
}

/// Ignores an error that means that the user may not set this metadata, or that the file system does not store it.
fn ignore_refusal(result: io::Result<()>) -> io::Result<()> {
    match result.as_ref().err().and_then(Errno::from_io_error) {
        // EINVAL: an id is not mapped in this user namespace.
        Some(Errno::PERM | Errno::ACCESS | Errno::INVAL | Errno::NOTSUP | Errno::NOSYS | Errno::NODATA) => Ok(()),
        _ => result,
    }
}

/// Carries over the access list, label and user attributes of the file that is replaced. Those that the command set
/// are in no diff, and are not applied.
fn copy_attributes(from: &File, to: &File) -> io::Result<()> {
    let mut names = Vec::with_capacity(MAX_ATTRIBUTE);
    ignore_refusal(fs::flistxattr(from, rustix::buffer::spare_capacity(&mut names)).map(drop).map_err(Into::into))?;
    let lasts =
        |name: &&[u8]| name.starts_with(b"user.") || matches!(*name, b"system.posix_acl_access" | b"security.selinux");
    for name in names.split(|&byte| byte == 0).filter(lasts) {
        let mut value = Vec::with_capacity(MAX_ATTRIBUTE);
        let copied = fs::fgetxattr(from, name, rustix::buffer::spare_capacity(&mut value))
            .and_then(|_| fs::fsetxattr(to, name, &value, XattrFlags::empty()));
        ignore_refusal(copied.map_err(Into::into))?;
    }
    Ok(())
}

/// Flushes the files and directories at `paths`, which are on the file system of the directory `beside`.
pub(super) fn flush(paths: &[impl AsRef<Path>], beside: &Path) -> Result<()> {
    let flush_file_system =
        || Place::of(beside).and_then(|entry| Ok(fs::syncfs(entry.open_listing()?)?)).during("flush", beside);
    if paths.len() > FLUSH_SINGLY {
        return flush_file_system();
    }
    for path in paths.iter().map(AsRef::as_ref) {
        let opened = Place::of(path)
            .and_then(|entry| entry.open_listing().map(File::from).or_else(|_| entry.open().map(|(file, _)| file)));
        let Ok(file) = opened else { return flush_file_system() };
        match file.sync_all() {
            // Some file systems cannot flush a directory.
            Err(error) if Errno::from_io_error(&error) == Some(Errno::INVAL) => return flush_file_system(),
            // The kernel reports a write-back error once, so a second flush would hide it.
            other => other.during("flush", path)?,
        }
    }
    Ok(())
}
