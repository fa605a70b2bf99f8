//! The process that becomes a command. Until its `exec` it shares the supervisor's memory, descriptors and root, and
//! runs the batches that are delegated to it. So two halves of a sandbox are built at once, and the next command is
//! confined before it is known.

use crate::batch::Batch;
use crate::kernel::constants::{
    __NR_clone, __NR_clone3, __NR_getppid, __NR_prctl, CLONE_FILES, CLONE_FS, CLONE_INTO_CGROUP,
};
use crate::kernel::constants::{CLONE_VM, EINVAL, PR_SET_PDEATHSIG, SIGCHLD, SIGKILL};
use crate::kernel::stack::Stack;
use crate::kernel::syscalls::{
    assert_kernel_layout, exit_process, get_own_pid, narrow, numeric_syscall, wait_on_futex, wake_futex,
};
use crate::kernel::{Errno, IntoRegister, Result, start_task};
use crate::protocol::DescriptorSlot;
use crate::shared_state::get_descriptor;
use core::cell::UnsafeCell;
use core::sync::atomic::{AtomicU32, Ordering};

const MAX_BATCHES: usize = 8;
const CLONE_FLAGS: u32 = CLONE_VM | CLONE_FS | CLONE_FILES;

/// Batches for the process. It needs no lock, which the process could die holding.
struct BatchQueue {
    /// How many of `batches` are written.
    length: AtomicU32,
    batches: [UnsafeCell<Option<Batch>>; MAX_BATCHES],
}

// SAFETY: the supervisor writes an element before `length` passes it, and only the process uses it afterwards.
unsafe impl Sync for BatchQueue {}

static QUEUE: BatchQueue = BatchQueue { length: AtomicU32::new(0), batches: [const { UnsafeCell::new(None) }; _] };

/// `struct clone_args`.
#[derive(Default)]
#[repr(C)]
struct CloneArguments {
    flags: u64,
    id_addresses: [u64; 3],
    exit_signal: u64,
    stack_address: usize,
    stack_bytes: usize,
    unused: [u64; 3],
    cgroup: usize,
}
assert_kernel_layout!(CloneArguments, general::clone_args);

/// The process of the next or the running command. There is at most one.
#[derive(Default)]
pub struct CommandProcess {
    pub pid: Option<u32>,
    stack: Option<Stack>,
}

impl CommandProcess {
    /// Queues `batch`, starts the process if there is none, and returns its pid.
    pub fn delegate_batch(&mut self, batch: Batch) -> Result<u32> {
        let length = QUEUE.length.load(Ordering::Relaxed);
        let element = QUEUE.batches.get(length as usize).ok_or(Errno(EINVAL))?;
        // SAFETY: `length` has not passed this element.
        unsafe { element.get().write(Some(batch)) };
        QUEUE.length.store(length + 1, Ordering::Release);
        if let Some(pid) = self.pid {
            wake_futex(&QUEUE.length);
            return Ok(pid);
        }
        Ok(*self.pid.insert(spawn_process(Stack::get_or_allocate(&mut self.stack)?)?))
    }

    /// Makes the next batch start a new process. The last one must have been reaped.
    pub fn reset(&mut self) {
        self.pid = None;
        QUEUE.length.store(0, Ordering::Release);
    }
}

fn spawn_process(stack: Stack) -> Result<u32> {
    let supervisor_pid = get_own_pid().into_register();
    // Moving a process into a cgroup afterwards takes milliseconds, but many containers refuse `clone3`.
    let Some(cgroup) = get_descriptor(DescriptorSlot::Cgroup) else {
        let arguments = [(CLONE_FLAGS | SIGCHLD).into_register(), stack.get_top(), 0, 0];
        // SAFETY: no other task uses the stack.
        return unsafe { start_task(__NR_clone, arguments, run_batches, supervisor_pid) }.and_then(narrow);
    };
    let arguments = CloneArguments {
        flags: u64::from(CLONE_FLAGS) | CLONE_INTO_CGROUP,
        exit_signal: SIGCHLD.into(),
        stack_address: stack.lowest_address,
        stack_bytes: Stack::BYTES,
        cgroup: cgroup.into_register(),
        ..CloneArguments::default()
    };
    let arguments = [(&arguments).into_register(), size_of::<CloneArguments>(), 0, 0];
    // SAFETY: no other task uses the stack.
    unsafe { start_task(__NR_clone3, arguments, run_batches, supervisor_pid) }.and_then(narrow)
}

/// The last batch ends in `execve`.
unsafe extern "C" fn run_batches(supervisor_pid: usize) -> ! {
    let _ = numeric_syscall!(__NR_prctl, PR_SET_PDEATHSIG, SIGKILL);
    // Had the supervisor died before that, this process would keep the control socket open for ever.
    if numeric_syscall!(__NR_getppid) != Ok(supervisor_pid) {
        exit_process(127);
    }
    for (element, finished_count) in QUEUE.batches.iter().zip(0..=u32::MAX) {
        while QUEUE.length.load(Ordering::Acquire) == finished_count {
            let _ = wait_on_futex(&QUEUE.length, finished_count, None);
        }
        // SAFETY: `length` has passed this element.
        if unsafe { element.get().replace(None) }.is_none_or(|batch| batch.run().is_err()) {
            break;
        }
    }
    exit_process(127)
}
