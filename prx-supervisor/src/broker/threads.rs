//! The broker's threads. They last for one command, as its seccomp filter does.

use super::connections::ConnectionBroker;
use super::listeners::clear_listeners;
use super::notification::{Notification, Response};
use super::signals::check_target;
use crate::kernel::constants::{__NR_bind, __NR_clone, __NR_connect, __NR_fcntl, __NR_ioprio_set, __NR_listen};
use crate::kernel::constants::{__NR_setpriority, CLONE_CHILD_CLEARTID, CLONE_FILES, CLONE_FS, CLONE_SIGHAND};
use crate::kernel::constants::{CLONE_THREAD, CLONE_VM, ETIMEDOUT};
use crate::kernel::stack::Stack;
use crate::kernel::syscalls::{PollFd, exit_thread, poll, wait_on_futex, wake_futex};
use crate::kernel::{Errno, IntoRegister, Result, start_task};
use crate::procfs::Procfs;
use crate::protocol::DescriptorSlot;
use crate::shared_state::get_descriptor;
use core::sync::atomic::{AtomicU32, Ordering};

const MAX_THREADS: usize = 8;
const CLONE_FLAGS: u32 = CLONE_VM | CLONE_FS | CLONE_FILES | CLONE_SIGHAND | CLONE_THREAD | CLONE_CHILD_CLEARTID;
/// A thread that takes longer to exit is blocked in a connection.
const JOIN_TIMEOUT_MICROS: u64 = 100_000;

/// One for each thread while it runs. The kernel clears it when the thread has left its stack.
static RUNNING_FLAGS: [AtomicU32; MAX_THREADS] = [const { AtomicU32::new(0) }; _];

#[derive(Default)]
pub struct BrokerThreads {
    stacks: [Option<Stack>; MAX_THREADS],
}

impl BrokerThreads {
    /// Starts the broker, if the command's filter passes calls on. Earlier threads must have been joined.
    pub fn start(&mut self, allows_any_host: bool) -> Result<()> {
        if get_descriptor(DescriptorSlot::SeccompListener).is_none() {
            return Ok(());
        }
        clear_listeners();
        // Only a connection to another host can take long enough to need more than one thread.
        let thread_count = if allows_any_host { MAX_THREADS } else { 1 };
        for (stack, flag) in self.stacks.iter_mut().zip(&RUNNING_FLAGS).take(thread_count) {
            let stack = Stack::get_or_allocate(stack)?;
            let arguments = [CLONE_FLAGS.into_register(), stack.get_top(), 0, flag.into_register()];
            flag.store(1, Ordering::Release);
            // SAFETY: no other task uses the stack.
            unsafe { start_task(__NR_clone, arguments, serve_notifications, allows_any_host.into()) }?;
        }
        Ok(())
    }

    /// Waits for the threads, which exit after the command's last process. Returns false on a timeout.
    pub fn join(&self) -> bool {
        RUNNING_FLAGS.iter().all(|flag| {
            while flag.load(Ordering::Acquire) != 0 {
                if wait_on_futex(flag, 1, Some(JOIN_TIMEOUT_MICROS)) == Err(Errno(ETIMEDOUT)) {
                    return false;
                }
            }
            true
        })
    }
}

unsafe extern "C" fn serve_notifications(allows_any_host: usize) -> ! {
    if let (Some(listener), Ok(procfs)) = (get_descriptor(DescriptorSlot::SeccompListener), Procfs::open()) {
        let connections = ConnectionBroker { procfs: &procfs, allows_any_host: allows_any_host != 0 };
        while let Some(notification) = receive_notification(listener) {
            let response = dispatch_notification(&connections, &notification);
            notification.respond(response);
        }
    }
    exit_thread()
}

/// `None` once no process is left. Only one thread waits at a time: on older kernels, one that loses the race for a
/// notification blocks in the receive for ever.
fn receive_notification(listener: i32) -> Option<Notification> {
    static IS_RECEIVING: AtomicU32 = AtomicU32::new(0);
    while IS_RECEIVING.swap(1, Ordering::Acquire) == 1 {
        let _ = wait_on_futex(&IS_RECEIVING, 1, None);
    }
    let (mut fds, mut notification) = ([PollFd::new(Some(listener))], None);
    while notification.is_none() && (poll(&mut fds, None).is_err() || fds[0].is_readable()) {
        notification = Notification::receive(listener).ok();
    }
    IS_RECEIVING.store(0, Ordering::Release);
    wake_futex(&IS_RECEIVING);
    notification
}

#[allow(non_upper_case_globals, reason = "these are the kernel's names")]
fn dispatch_notification(connections: &ConnectionBroker<'_>, notification: &Notification) -> Result<Response> {
    let [first, second, third, ..] = notification.get_int_arguments();
    match notification.get_syscall_number() {
        __NR_connect => connections.handle_connect(notification),
        __NR_bind => connections.handle_bind(notification),
        __NR_listen => connections.handle_listen(notification),
        __NR_fcntl => check_target(connections.procfs, third),
        __NR_setpriority | __NR_ioprio_set => check_target(connections.procfs, second),
        _ => check_target(connections.procfs, first),
    }
}
