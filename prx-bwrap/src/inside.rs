//! What follows once bubblewrap has made the mounts: the check of each, and the little that it cannot do.

use prx_core::plan::{Plan, What};
use prx_linux::SyscallBatch;
use prx_linux::batch::{Handle, MountAttributes};
use prx_linux::hosted::{Expectation, MountMismatch, MountProblem, SandboxRoot, count_as_memory};
use prx_linux::plan_files::populate_directories;
use prx_linux::root::{DEVICES, SHARED_MEMORY, TERMINALS};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// Checks that the root is a new one, and that each of the plan's mounts has the right source at the right path.
pub fn verify_mounts(root: &SandboxRoot, plan: &Plan) -> Result<(), MountMismatch> {
    let top = Path::new("/");
    let is_host_root = root.open_path(top).and_then(|own| Ok(own.metadata()?.dev() == top.metadata()?.dev()));
    if is_host_root.map_err(MountMismatch::from_io_error(top))? {
        return Err(MountMismatch::new(top, MountProblem::NotGranted));
    }
    root.verify_path(top, Expectation::READ_ONLY)?;
    for entry in &plan.entries {
        let expectation = match &entry.what {
            What::Bind { writable, node, .. } => Expectation::Visible { node: Some(node), writable: *writable },
            What::Hidden(node) => Expectation::Masked(node),
            What::Memory if plan.is_read_only_ancestor(entry) => Expectation::READ_ONLY,
            _ => continue,
        };
        root.verify_path(&entry.path, expectation)?;
    }
    root.verify_rename_guards(plan)
}

/// Counts the directories in memory towards the limit, and creates the plan's own files. Returns the file systems of
/// the sandbox's own that a command can change.
pub fn add_private_files(batch: &mut SyscallBatch<'_>, plan: &Plan) -> Result<Vec<PathBuf>, MountMismatch> {
    let shared_memory = Path::new(SHARED_MEMORY);
    let is_granted = plan.entries.iter().any(|entry| entry.path == shared_memory);
    let planned = plan.entries.iter().filter(|entry| entry.what == What::Memory).map(|entry| &*entry.path);
    let in_memory = planned.chain((!is_granted).then_some(shared_memory));
    count_as_memory(batch, in_memory.clone())?;
    populate_directories(batch, plan);
    Ok(in_memory.chain([Path::new(TERMINALS)]).map(Path::to_owned).collect())
}

/// Root owns the host's device files, and could change their mode. bubblewrap's own read-only mounts allow no devices.
pub fn make_devices_read_only(batch: &mut SyscallBatch<'_>) {
    batch.label_host_steps("make devices read-only");
    for device in DEVICES.map(Path::new) {
        batch.restrict_mounts((Handle::CWD, device), MountAttributes { read_only: true, devices: true });
    }
}
