//! Tells whether the host has mounted or unmounted something in or above a sandbox's directories since it copied them,
//! or has changed such a mount's options.

use crate::poll::has_events;
use nix::poll::PollFlags;
use prx_core::plan::{Plan, What, is_within};
use std::collections::HashSet;
use std::ffi::OsString;
use std::fs::{self, File};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};

const TABLE: &str = "/proc/self/mountinfo";

/// The host's mounts at one moment, as far as they concern a plan.
#[derive(Debug)]
pub struct HostMounts {
    /// The last table that was found to agree with the one that the sandbox copied.
    table: Mutex<Arc<[u8]>>,
    sources: Vec<PathBuf>,
}

impl HostMounts {
    /// Records the mounts, just before a sandbox copies them.
    pub fn capture(plan: &Plan) -> Self {
        let sources = plan.entries.iter().filter_map(|entry| match &entry.what {
            What::Bind { source, .. } => Some(source.clone()),
            _ => None,
        });
        Self { table: Mutex::new(get_current_table()), sources: sources.collect() }
    }

    /// A check that fails once the host has mounted or unmounted anything in the plan's directories.
    pub fn into_check(self) -> Box<dyn Fn() -> bool + Send + Sync> {
        Box::new(move || self.are_unchanged())
    }

    fn are_unchanged(&self) -> bool {
        let (mut table, current_table) =
            (self.table.lock().unwrap_or_else(PoisonError::into_inner), get_current_table());
        let is_unchanged = Arc::ptr_eq(&current_table, &table) || !differ_within(&table, &current_table, &self.sources);
        if is_unchanged {
            *table = current_table;
        }
        is_unchanged
    }
}

fn differ_within(old_table: &[u8], new_table: &[u8], directories: &[PathBuf]) -> bool {
    let [old, new] = [old_table, new_table].map(|table| table.split(|&byte| byte == b'\n').collect::<HashSet<_>>());
    let mut changed_points = old.symmetric_difference(&new).filter_map(|line| parse_mount_point(line));
    changed_points
        .any(|point| directories.iter().any(|directory| is_within(&point, directory) || is_within(directory, &point)))
}

/// The table is read again only when the kernel signals a change.
fn get_current_table() -> Arc<[u8]> {
    static CACHE: Mutex<Option<(File, Arc<[u8]>)>> = Mutex::new(None);
    let mut cache = CACHE.lock().unwrap_or_else(PoisonError::into_inner);
    if cache.as_ref().is_none_or(|(file, _)| has_events(file.as_fd(), PollFlags::POLLPRI)) {
        *cache = File::open(TABLE).and_then(|file| Ok((file, fs::read(TABLE)?.into()))).ok();
    }
    cache.as_ref().map_or_else(Arc::default, |(_, table)| Arc::clone(table))
}

/// The fifth field of a line, in which a space, tab, line feed or backslash is written as three octal digits.
pub(crate) fn parse_mount_point(line: &[u8]) -> Option<PathBuf> {
    let mut parts = line.split(|&byte| byte == b' ').nth(4)?.split(|&byte| byte == b'\\');
    let mut path = parts.next()?.to_vec();
    for part in parts {
        let (digits, rest) = part.split_at_checked(3)?;
        path.push(u8::from_str_radix(str::from_utf8(digits).ok()?, 8).ok()?);
        path.extend(rest);
    }
    Some(OsString::from_vec(path).into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_change_in_the_sandboxs_directories_counts() {
        let root = "1 0 8:1 / / rw - ext4 /dev/root rw\n";
        let is_relevant = |point| {
            let new_table = format!("{root}2 1 0:9 / {point} rw - tmpfs none rw\n");
            differ_within(root.as_bytes(), new_table.as_bytes(), &["/srv/my project".into()])
        };
        assert!(!is_relevant("/var/lib/containers/one") && !is_relevant(r"/srv/my\040projects"));
        assert!(is_relevant(r"/srv/my\040project/data") && is_relevant("/srv"));
    }
}
