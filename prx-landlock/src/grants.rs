//! The plan as Landlock rules on the host's own tree, for a sandbox that has no mounts.

use crate::ruleset::{self, Abi};
use landlock::{PathBeneath, RulesetCreated, RulesetCreatedAttr};
use nix::libc::{O_NOFOLLOW, O_PATH};
use prx_core::plan::{Access, Entry, Origin, Plan, What, is_within};
use prx_linux::root::{DEVICES, Right};
use prx_linux::{FreshnessCheck, SetupError};
use std::fs::{self, File, Metadata};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

/// The first entry that would need a hole in a granted directory, which Landlock cannot cut.
/// The system's own secrets are no such hole, since everything around them can be granted one by one.
pub fn find_nested_restriction(plan: &Plan) -> Option<&Entry> {
    plan.entries.iter().find(|entry| {
        let is_in_writable = plan.mount_above(entry).is_some_and(|above| above.access() == Access::Write);
        match (entry.access(), entry.origin) {
            (Access::Hidden(_), Origin::System | Origin::Toolchain) => is_in_writable,
            (Access::Hidden(_), _) => true,
            // A protected path is put back after the run.
            (Access::Read(_), origin) => is_in_writable && origin != Origin::Protected,
            _ => false,
        }
    })
}

/// The host's directories and files in which the command may connect to a socket.
pub fn iter_socket_paths(plan: &Plan) -> impl Iterator<Item = &Path> {
    plan.entries.iter().filter(|entry| Right::from_entry(entry) != Right::Read).filter_map(|entry| match &entry.what {
        What::Bind { source, .. } => Some(source.as_path()),
        _ => None,
    })
}

/// Returns the ruleset, and a check that fails once it lacks a file. Rules are bound to inodes, so one that is created
/// or replaced beside a hidden one, such as `/etc/resolv.conf`, has none.
pub fn build_ruleset(plan: &Plan, abi: Abi, home: &Path) -> Result<(OwnedFd, FreshnessCheck), SetupError> {
    let hidden = plan.entries.iter().filter(|entry| matches!(entry.what, What::Hidden(_)));
    let hidden = hidden.map(|entry| &*entry.path).collect();
    let mut rules = Rules { ruleset: abi.create_ruleset(false)?, abi, hidden, listed_directories: Vec::new() };
    let binds = plan.entries.iter().filter_map(|entry| match &entry.what {
        What::Bind { source, .. } => Some((source.as_path(), Right::from_entry(entry))),
        _ => None,
    });
    let devices = DEVICES.map(Path::new).into_iter().filter(|device| device.exists()).map(|path| (path, Right::Device));
    for (path, right) in binds.chain(devices).chain([(Path::new("/proc"), Right::Read), (home, Right::Write)]) {
        let granted = open_exactly(path).and_then(|file| rules.grant_path(&file, path, right));
        granted.map_err(|source| SetupError {
            operation: format!("grant {path:?}"),
            is_host_refusal: false,
            source,
        })?;
    }
    let listed_directories = rules.listed_directories;
    let is_unchanged =
        |(path, time): &(PathBuf, _)| path.symlink_metadata().is_ok_and(|now| get_change_time(&now) == *time);
    Ok((ruleset::into_descriptor(rules.ruleset)?, Box::new(move || listed_directories.iter().all(is_unchanged))))
}

fn get_change_time(metadata: &Metadata) -> (i64, i64) {
    (metadata.ctime(), metadata.ctime_nsec())
}

struct Rules<'a> {
    ruleset: RulesetCreated,
    abi: Abi,
    hidden: Vec<&'a Path>,
    /// The directories whose entries are granted one by one, each with its change time.
    listed_directories: Vec<(PathBuf, (i64, i64))>,
}

impl Rules<'_> {
    /// Grants what is at `path`, less what is hidden beneath it.
    fn grant_path(&mut self, file: &File, path: &Path, right: Right) -> io::Result<()> {
        let metadata = file.metadata()?;
        let has_secrets = self.hidden.iter().any(|hidden| is_within(hidden, path));
        let access = self.abi.get_access(if has_secrets { Right::List } else { right }, metadata.is_dir());
        if metadata.is_symlink() || self.hidden.contains(&path) {
            return Ok(());
        }
        (&mut self.ruleset).add_rule(PathBeneath::new(file, access)).map_err(io::Error::other)?;
        if has_secrets {
            self.listed_directories.push((path.to_owned(), get_change_time(&metadata)));
            for child in fs::read_dir(path)?.flatten().map(|entry| entry.path()) {
                if let Ok(file) = open_path(&child) {
                    self.grant_path(&file, &child, right)?;
                }
            }
        }
        Ok(())
    }
}

fn open_path(path: &Path) -> io::Result<File> {
    File::options().read(true).custom_flags(O_PATH | O_NOFOLLOW).open(path)
}

/// Opens `path`, unless another command has put a symlink in it since the plan was made.
fn open_exactly(path: &Path) -> io::Result<File> {
    let file = open_path(path)?;
    let is_exact = fs::read_link(format!("/proc/self/fd/{}", file.as_raw_fd()))? == path;
    if is_exact { Ok(file) } else { Err(nix::Error::ELOOP.into()) }
}
