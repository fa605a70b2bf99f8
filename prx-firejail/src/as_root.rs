//! Root's sandbox. Firejail makes the namespaces, and leaves the supervisor the right to make the plan's own root in them.
//!
//! Firejail's mounts would not do: root owns the directories that it empties, and Firejail's own files on the host.

use prx_core::backend::BackendError;
use prx_core::plan::Plan;
use prx_linux::hosted::HostedSupervisor;
use prx_linux::{SyscallBatch, root};
use std::path::PathBuf;

/// The capabilities are the supervisor's: to mount, to see every process, and for what an overlay does in its name.
pub const ARGUMENTS: [&str; 4] = [
    "--noprofile",
    "--caps.keep=sys_admin,sys_chroot,sys_ptrace,dac_override,dac_read_search,fowner,fsetid,chown,mknod",
    // Otherwise no grant in these could be written.
    "--writable-etc",
    "--read-write=/usr",
];

/// Has the supervisor make the mounts. Returns the private trees among them.
pub fn add_mounts(hosted: &mut HostedSupervisor, plan: &Plan) -> Result<Vec<PathBuf>, BackendError> {
    let mut batch = SyscallBatch::default();
    let private_trees = root::add_all_mounts(&mut batch, plan)?;
    hosted.supervisor.run_batch(batch);
    Ok(private_trees)
}
