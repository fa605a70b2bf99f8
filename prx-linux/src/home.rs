//! The private home of a sandbox that has no mounts: a directory of symlinks on the host.

use crate::owner::SandboxDirectory;
use crate::plan_files::{FileTree, HostTree, find_host_path};
use prx_core::plan::{Plan, What, is_within};
use std::fs;
use std::io;
use std::path::Path;

/// A directory that stands in for the plan's home. Dropping it removes it.
#[derive(Debug)]
pub struct HomeDirectory(SandboxDirectory);

impl HomeDirectory {
    /// Creates the directory, and removes those that a killed prx left.
    pub fn new(plan: &Plan) -> io::Result<Self> {
        let home = Self(SandboxDirectory::new(plan, "home")?);
        home.populate(plan)?;
        Ok(home)
    }

    /// Where it lies.
    pub fn path(&self) -> &Path {
        self.0.path()
    }

    fn populate(&self, plan: &Plan) -> io::Result<()> {
        let mut tree = HostTree { inside: &plan.home, outside: self.path() };
        let mut symlinks: Vec<&Path> = Vec::new();
        for entry in plan.entries.iter().filter(|entry| entry.path != plan.home) {
            if entry.what == What::Folder
                && let Some(cache) = plan.mount_above(entry)
                && let What::Bind { source, .. } = &cache.what
            {
                // Commands write the cache, so only a direct child is created, and whatever has its name stays.
                if let Some(name) = entry.path.file_name().filter(|_| entry.path.parent() == Some(&cache.path)) {
                    let _ = fs::create_dir(source.join(name));
                }
                continue;
            }
            if !is_within(&entry.path, &plan.home) || symlinks.iter().any(|symlink| is_within(&entry.path, symlink)) {
                continue;
            }
            let target = match &entry.what {
                What::Bind { source, .. } => source.clone(),
                What::Symlink(target) => find_host_path(plan, &entry.path.with_file_name("").join(target)),
                What::File(_) | What::Folder => {
                    tree.create_entry(&entry.path, &entry.what)?;
                    continue;
                }
                What::Pin(_) | What::Hidden(_) | What::Memory => continue,
            };
            tree.create_entry(&entry.path, &What::Symlink(target))?;
            symlinks.push(&entry.path);
        }
        Ok(())
    }
}
