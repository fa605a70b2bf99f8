//! How a sandbox takes one command after another.
//!
//! The supervisor compares the sandbox with a snapshot after each command, and exits if anything is left. This side
//! tells it what to compare, and confines the process of each further command.

use crate::batch::SyscallBatch;
use crate::confinement::Confinement;
use crate::plan_files::find_host_path;
use prx_core::plan::{Entry, Plan, What};
use prx_supervisor::protocol::PathListSlot;
use std::path::{Path, PathBuf};

/// What a backend says of a sandbox that can be reused.
#[derive(Debug, Default)]
pub struct ReuseSettings {
    /// The directories of the sandbox's own that a command can change, one for each mount.
    pub private_trees: Vec<PathBuf>,
    /// The directories that the plan has in persistent ones, and that a command could remove.
    pub persistent_directories: Vec<PathBuf>,
    /// The sandbox's network namespace.
    pub network: NetworkOwnership,
    /// Where the POSIX message queues are mounted, for a supervisor that may not mount them itself.
    pub message_queue_path: Option<PathBuf>,
}

/// Whose network namespace a sandbox is in.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum NetworkOwnership {
    /// The host's, or a background job's.
    #[default]
    Shared,
    /// Its own, in which the supervisor is.
    Own,
    /// Its own, which the first command's process has created and stored. The supervisor has yet to join it.
    OwnStored,
}

impl ReuseSettings {
    /// For a sandbox that has the plan's mounts.
    pub fn with_mounts(plan: &Plan, private_trees: Vec<PathBuf>, network: NetworkOwnership) -> Self {
        let persistent_directories = iter_persistent_directories(plan).map(Path::to_owned).collect();
        Self { private_trees, persistent_directories, network, message_queue_path: None }
    }

    /// For a sandbox on the host's own tree, whose private home is the directory `home`.
    pub fn without_mounts(plan: &Plan, home: PathBuf) -> Self {
        let persistent_directories = iter_persistent_directories(plan).map(|path| find_host_path(plan, path)).collect();
        Self { private_trees: vec![home], persistent_directories, ..Self::default() }
    }

    /// Adds the steps that tell the supervisor which paths its snapshot covers.
    pub(crate) fn add_path_lists(&self, batch: &mut SyscallBatch<'_>) {
        batch.store_paths(PathListSlot::PrivateTrees, &self.private_trees);
        batch.store_paths(PathListSlot::PersistentDirectories, &self.persistent_directories);
    }

    /// Adds the steps that the supervisor runs before the first command. `inherited` is the confinement whose filter
    /// later commands are to inherit from it.
    pub(crate) fn add_setup(&self, batch: &mut SyscallBatch<'_>, has_own_ipc: bool, inherited: Option<&Confinement>) {
        if self.network == NetworkOwnership::OwnStored {
            batch.join_stored_network();
        }
        if has_own_ipc {
            batch.store_message_queues(self.message_queue_path.as_deref());
        }
        if let Some(confinement) = inherited {
            confinement.add_filter(batch);
        }
    }
}

/// The plan's mounts whose mount points lie in directories that the host and other sandboxes change.
pub(crate) fn list_removable_mounts(plan: &Plan) -> Vec<PathBuf> {
    let mounts = plan.entries.iter().filter(|entry| entry.is_mount() && is_in_writable_bind(plan, entry));
    mounts.map(|entry| entry.path.clone()).collect()
}

fn iter_persistent_directories(plan: &Plan) -> impl Iterator<Item = &Path> {
    let directories =
        plan.entries.iter().filter(|entry| entry.what == What::Folder && is_in_writable_bind(plan, entry));
    directories.map(|entry| entry.path.as_path())
}

fn is_in_writable_bind(plan: &Plan, entry: &Entry) -> bool {
    plan.mount_above(entry).is_some_and(|above| matches!(above.what, What::Bind { writable: true, .. }))
}
