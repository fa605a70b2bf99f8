//! Keeps signals and scheduling changes to the command's own processes.

use super::notification::Response;
use crate::kernel::constants::{__NR_getpgid, EPERM, ESRCH};
use crate::kernel::syscalls::numeric_syscall;
use crate::kernel::{Errno, Result};
use crate::process_tree::{ProcessList, is_descendant};
use crate::procfs::Procfs;
use crate::shared_state::SpinLock;

static PROCESS_LIST: SpinLock<ProcessList> = SpinLock::new(ProcessList::EMPTY);

/// Lets a call continue if its `target`, a task or a negated process group, is the command's own.
pub fn check_target(procfs: &Procfs, target: i32) -> Result<Response> {
    let is_own = match target {
        0 => true,
        -1 => false,
        1.. => is_descendant(procfs, target.cast_unsigned())?,
        // A group lies in one session, and the command's sessions hold nothing else.
        _ => PROCESS_LIST.with_lock(|list| {
            list.refresh(procfs)?;
            let is_member = |&pid: &u32| numeric_syscall!(__NR_getpgid, pid) == Ok(target.unsigned_abs() as usize);
            if list.as_slice().iter().any(is_member) { Ok(true) } else { Err(Errno(ESRCH)) }
        })?,
    };
    if is_own { Ok(Response::Continue) } else { Err(Errno(EPERM)) }
}
