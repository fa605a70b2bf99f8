//! Measuring and removing trees whose depth and permissions a command chose.

use crate::error::{During, Result};
use crate::files::{Place, names_in, random_name, stamp_below};
use crate::io_errors::{is_absent, none_if_unreadable};
use crate::stamp::Stamp;
use prx_core::tool::Staging;
use rustix::fs::{AtFlags, CWD, unlinkat};
use rustix::io::Errno;
use std::io;
use std::path::Path;

/// How deep a staged tree may be.
pub(super) const MAX_DEPTH: usize = 200;

/// What a name costs even if its file is empty.
const BYTES_PER_NAME: u64 = 256;

/// The bytes that a staged call takes so far. A sparse file counts in full, as applying it would fill it. A tree
/// that is too deep to measure counts as `u64::MAX`.
///
/// A sample that fails with an I/O error is 0, so that the error stops no command.
/// [`Stage::collect`](super::Stage::collect) measures again, and returns such an error.
pub fn disk_usage(staging: &Staging) -> u64 {
    measure_staging(staging).unwrap_or(0)
}

/// As [`disk_usage`], but returns an I/O error.
pub(super) fn measure_staging(staging: &Staging) -> Result<u64> {
    let mut total_bytes = 0u64;
    for path in [&staging.upper, &staging.scratch] {
        if let Some(stamp) = stamp_below(CWD, path).during("measure", path)? {
            total_bytes = total_bytes.saturating_add(measure_directory(path, stamp, 0).during("measure", path)?);
        }
    }
    Ok(total_bytes)
}

fn get_entry_bytes(stamp: Stamp) -> u64 {
    let bytes = stamp.size.max(stamp.blocks.saturating_mul(512));
    let name_count = if stamp.is_file() { stamp.links.max(1) } else { 1 };
    (bytes / u64::from(name_count)).saturating_add(BYTES_PER_NAME)
}

fn measure_directory(path: &Path, stamp: Stamp, depth: usize) -> io::Result<u64> {
    if depth > MAX_DEPTH {
        return Ok(u64::MAX);
    }
    // The running command may remove or chmod the directory at any point; the next sample sees the outcome.
    let set_mode = |mode| none_if_unreadable(Place::of(path).and_then(|entry| entry.set_permissions(mode)));
    let is_mode_changed = stamp.mode & 0o500 != 0o500 && set_mode(stamp.permissions() | 0o500)?.is_some();
    let content_bytes = none_if_unreadable(measure_children(path, depth));
    if is_mode_changed
        && none_if_unreadable(stamp_below(CWD, path))?.flatten().is_some_and(|now| now.mode == stamp.mode | 0o500)
    {
        set_mode(stamp.permissions())?;
    }
    Ok(get_entry_bytes(stamp).saturating_add(content_bytes?.unwrap_or(0)))
}

/// Holds no descriptor while it recurses, so that a deep tree cannot cause `EMFILE`.
fn measure_children(path: &Path, depth: usize) -> io::Result<u64> {
    let directory = Place::of(path)?.open_listing()?;
    let (mut total_bytes, mut subdirectories) = (0u64, Vec::new());
    for name in names_in(directory.try_clone()?)? {
        match Stamp::at(&directory, &name)? {
            Some(stamp) if stamp.is_folder() => subdirectories.push((name, stamp)),
            Some(stamp) => total_bytes = total_bytes.saturating_add(get_entry_bytes(stamp)),
            None => {}
        }
    }
    drop(directory);
    for (name, stamp) in subdirectories {
        total_bytes = total_bytes.saturating_add(measure_directory(&path.join(name), stamp, depth + 1)?);
    }
    Ok(total_bytes)
}

/// Removes whatever is at `path`.
pub(super) fn remove(path: &Path) -> io::Result<()> {
    let outcome = Place::of(path).and_then(|root| {
        while !remove_entry(&root, &root, 0)? {}
        Ok(())
    });
    outcome.or_else(|error| if is_absent(&error) { Ok(()) } else { Err(error) })
}

/// Returns whether the entry is gone. What lies too deep is moved up into `root` for another round, which bounds
/// the stack and the descriptors.
fn remove_entry(place: &Place<'_>, root: &Place<'_>, depth: usize) -> io::Result<bool> {
    let unlink = |flags| match unlinkat(&place.folder, place.name, flags) {
        Ok(()) | Err(Errno::NOENT) => Ok(true),
        Err(Errno::ISDIR | Errno::NOTEMPTY) => Ok(false),
        Err(error) => Err(error),
    };
    if unlink(AtFlags::empty())? || unlink(AtFlags::REMOVEDIR)? {
        return Ok(true);
    }
    if place.stamp()?.is_some_and(|stamp| stamp.mode & 0o700 != 0o700) {
        place.set_permissions(0o700)?;
    }
    if depth > 32 {
        let name = random_name()?;
        return place.move_to(&Place { name: name.as_ref(), ..root.inside()? }).map(|()| true);
    }
    let names = place.list()?;
    let mut inner = place.inside()?;
    for name in &names {
        inner.name = name;
        remove_entry(&inner, root, depth + 1)?;
    }
    Ok(unlink(AtFlags::REMOVEDIR)?)
}

impl Place<'_> {
    /// The place `.` in this folder.
    fn inside<'n>(&self) -> io::Result<Place<'n>> {
        Ok(Place { folder: crate::files::open_folder(&self.folder, self.name.as_ref())?, name: ".".as_ref() })
    }
}
