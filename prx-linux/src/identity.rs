//! Who the command is: the caller, with no capabilities.
//!
//! Root often works in a checkout that another user owns, as in a CI container. It then keeps the right to that
//! user's files, or nothing could be written.

use crate::batch::{Handle, SyscallBatch};
use crate::spawn::Namespaces;
use crate::supervisor::{SetupError, Supervisor};
use nix::unistd::{getegid, geteuid};
use prx_core::plan::Plan;
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

/// The user and group of the workspace, if the caller is root and they are not.
pub fn find_foreign_owner(plan: &Plan) -> Option<(u32, u32)> {
    let workspace = geteuid().is_root().then(|| plan.workspace.metadata().ok()).flatten()?;
    Some((workspace.uid(), workspace.gid())).filter(|&owner| owner != (0, getegid().as_raw()))
}

/// Maps the caller to itself in the supervisor's user namespace.
pub fn map_caller(batch: &mut SyscallBatch<'_>) {
    batch.label_host_steps("map the user into its namespace");
    let (user, group) = (geteuid(), getegid());
    let own = batch.open((Handle::CWD, Path::new("/proc/self")));
    batch.write_file((own, Path::new("setgroups")), "deny");
    batch.write_file((own, Path::new("uid_map")), &format!("{user} {user} 1"));
    batch.write_file((own, Path::new("gid_map")), &format!("{group} {group} 1"));
    batch.close(own);
}

/// Maps root and the workspace's owner, which only a process outside the namespace may do.
pub fn map_with_owner(supervisor: i32, (user, group): (u32, u32)) -> Result<(), SetupError> {
    let write = |file: &str, mut ids: Vec<u32>| {
        ids.dedup();
        let map: String = ids.iter().map(|id| format!("{id} {id} 1\n")).collect();
        std::fs::write(format!("/proc/{supervisor}/{file}"), map)
    };
    let mapped = write("uid_map", vec![0, user]).and_then(|()| write("gid_map", vec![getegid().as_raw(), group]));
    mapped.map_err(|source| SetupError { operation: "map the workspace's owner".into(), is_host_refusal: true, source })
}

/// A new user namespace in which root and the workspace's owner are mapped, for another tool to start in.
pub fn create_namespace_with_owner(owner: (u32, u32)) -> Result<OwnedFd, SetupError> {
    // Only a process can make a namespace, and a supervisor with nothing to do is the cheapest.
    let holder = Supervisor::spawn(Namespaces::New)?;
    let pid = holder.get_pid().unwrap_or_default();
    map_with_owner(pid, owner)?;
    let opened = std::fs::File::open(format!("/proc/{pid}/ns/user")).map(OwnedFd::from);
    opened.map_err(|source| SetupError { operation: "open a user namespace".into(), is_host_refusal: true, source })
}
