//! Marks what a prx process makes, so that a later one can remove what a killed one left.

use nix::sys::signal::kill;
use nix::unistd::Pid;
use prx_core::plan::{Plan, scratch};
use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};

/// This process, as the owner of things that must not outlast it.
#[derive(Debug)]
pub struct Owner {
    /// Pids mean nothing in another namespace, such as that of a container which shares the cache.
    prefix: String,
}

impl Owner {
    /// The owner of things whose names start with `kind`.
    pub fn for_kind(kind: &str) -> io::Result<Self> {
        let namespace = fs::read_link("/proc/self/ns/pid")?;
        let namespace = namespace.to_string_lossy().replace(|character: char| !character.is_ascii_digit(), "");
        Ok(Self { prefix: format!("{kind}-{namespace}-") })
    }

    /// A name that no other living process has made.
    pub fn new_name(&self) -> String {
        static CREATED_COUNT: AtomicU64 = AtomicU64::new(0);
        format!("{}{}-{}", self.prefix, std::process::id(), CREATED_COUNT.fetch_add(1, Ordering::Relaxed))
    }

    /// Whether `name` was made by a process that is known to have ended.
    pub fn is_abandoned(&self, name: &str) -> bool {
        let pid = name.strip_prefix(&self.prefix).and_then(|rest| rest.split('-').next()?.parse().ok());
        pid.is_some_and(|pid| kill(Pid::from_raw(pid), None) == Err(nix::Error::ESRCH))
    }
}

/// An empty directory for one sandbox, in the plan's scratch directory. Dropping it removes it.
#[derive(Debug)]
pub struct SandboxDirectory(PathBuf);

impl SandboxDirectory {
    /// Makes the directory, and removes those of its `kind` that a killed prx left.
    pub fn new(plan: &Plan, kind: &str) -> io::Result<Self> {
        let owner = Owner::for_kind(kind)?;
        for entry in fs::read_dir(&plan.scratch)?.flatten() {
            if entry.file_name().to_str().is_some_and(|name| owner.is_abandoned(name)) {
                let _ = scratch::remove(&entry.path());
            }
        }
        let directory = Self(plan.scratch.join(owner.new_name()));
        scratch::remove(&directory.0)?;
        scratch::make_private(&directory.0)?;
        Ok(directory)
    }

    /// Where it lies.
    pub fn path(&self) -> &Path {
        &self.0
    }
}

impl Drop for SandboxDirectory {
    fn drop(&mut self) {
        let _ = scratch::remove(&self.0);
    }
}
