//! The read-only directories above the workspace, built on the host.
//!
//! The supervisor has no capability to remount a tmpfs, and could create no symlink in one that the daemon had made
//! read-only. So each is a read-only bind of a directory that already holds the mount points and symlinks.

use crate::mounts::Bind;
use prx_core::plan::Plan;
use prx_linux::SandboxDirectory;
use prx_linux::plan_files::{FileTree, HostTree};
use std::fs;
use std::io;

/// Creates the directories, and returns their binds. The [`SandboxDirectory`] must outlive the container.
pub fn create_ancestor_directories(plan: &Plan) -> io::Result<(SandboxDirectory, Vec<Bind>)> {
    let call_directory = SandboxDirectory::new(plan, "ancestors")?;
    let mut binds = Vec::new();
    for ancestor in plan.entries.iter().filter(|entry| plan.is_read_only_ancestor(entry)) {
        let source = call_directory.path().join(binds.len().to_string());
        fs::create_dir(&source)?;
        for entry in plan.entries.iter().filter(|entry| plan.mount_above(entry) == Some(ancestor)) {
            HostTree { inside: &ancestor.path, outside: &source }.create_entry(&entry.path, &entry.what)?;
        }
        binds.push(Bind { source, target: ancestor.path.clone(), writable: false, node: None });
    }
    Ok((call_directory, binds))
}
