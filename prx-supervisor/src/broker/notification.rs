//! A system call that waits for the broker's response.

use crate::kernel::constants::SECCOMP_USER_NOTIF_FLAG_CONTINUE;
use crate::kernel::constants::{__NR_ioctl, __NR_pidfd_getfd, __NR_pidfd_open, __NR_process_vm_readv, EINVAL};
use crate::kernel::constants::{SECCOMP_IOCTL_NOTIF_ID_VALID, SECCOMP_IOCTL_NOTIF_RECV, SECCOMP_IOCTL_NOTIF_SEND};
use crate::kernel::socket::SocketAddress;
use crate::kernel::syscalls::{Fd, assert_kernel_layout, numeric_syscall};
use crate::kernel::{Errno, IntoRegister, Result};
use crate::procfs::Procfs;

/// `struct seccomp_notif`.
#[derive(Default)]
#[repr(C)]
struct RawNotification {
    id: u64,
    task: u32,
    flags: u32,
    syscall_number: u32,
    architecture: u32,
    instruction_address: u64,
    arguments: [u64; 6],
}
assert_kernel_layout!(RawNotification, ptrace::seccomp_notif);

/// `struct seccomp_notif_resp`.
#[repr(C)]
struct RawResponse {
    id: u64,
    return_value: i64,
    negated_errno: u32,
    flags: u32,
}
assert_kernel_layout!(RawResponse, ptrace::seccomp_notif_resp);

/// How a call that is not refused ends.
pub enum Response {
    /// The kernel performs it.
    Continue,
    /// The broker has performed it.
    Performed,
}

pub struct Notification {
    listener: i32,
    raw: RawNotification,
}

impl Notification {
    pub fn receive(listener: i32) -> Result<Self> {
        let mut raw = RawNotification::default();
        // SAFETY: the structure has the kernel's layout.
        unsafe { syscall!(__NR_ioctl, listener, SECCOMP_IOCTL_NOTIF_RECV, &mut raw) }?;
        Ok(Self { listener, raw })
    }

    pub fn respond(self, response: Result<Response>) {
        let (errno, flags) = match response {
            Ok(Response::Continue) => (0, SECCOMP_USER_NOTIF_FLAG_CONTINUE),
            Ok(Response::Performed) => (0, 0),
            Err(Errno(errno)) => (errno, 0),
        };
        let response = RawResponse { id: self.raw.id, return_value: 0, negated_errno: errno.wrapping_neg(), flags };
        // SAFETY: the structure has the kernel's layout.
        let _ = unsafe { syscall!(__NR_ioctl, self.listener, SECCOMP_IOCTL_NOTIF_SEND, &response) };
    }

    pub fn get_syscall_number(&self) -> u32 {
        self.raw.syscall_number
    }

    pub fn get_task(&self) -> u32 {
        self.raw.task
    }

    /// The arguments as the kernel reads an `int`.
    #[expect(clippy::cast_possible_truncation, reason = "the kernel ignores the upper half too")]
    pub fn get_int_arguments(&self) -> [i32; 6] {
        self.raw.arguments.map(|argument| argument as i32)
    }

    /// The socket in the first argument, and the process that it belongs to.
    pub fn duplicate_socket(&self, procfs: &Procfs) -> Result<(Fd, u32)> {
        let pid = procfs.read_status(self.raw.task)?.pid;
        let socket = duplicate_descriptor(pid, self.get_int_arguments()[0].cast_unsigned())?;
        // If the caller is still waiting, its pid has not passed to another process.
        // SAFETY: the kernel reads eight bytes.
        unsafe { syscall!(__NR_ioctl, self.listener, SECCOMP_IOCTL_NOTIF_ID_VALID, &self.raw.id) }?;
        Ok((socket, pid))
    }

    /// A copy of the address in the second and third arguments.
    pub fn copy_socket_address(&self) -> Result<SocketAddress> {
        let length = self.get_int_arguments()[2].cast_unsigned() as usize;
        let mut address = SocketAddress { length, ..SocketAddress::EMPTY };
        let buffer = address.bytes.get_mut(..length).ok_or(Errno(EINVAL))?;
        let (local, remote) = ([buffer.into_register(), length], [self.raw.arguments[1].into_register(), length]);
        // SAFETY: the kernel writes only to `buffer`.
        unsafe { syscall!(__NR_process_vm_readv, self.raw.task, &local, 1, &remote, 1) }?;
        Ok(address)
    }
}

/// A copy of the descriptor `fd` of the process `pid`.
pub fn duplicate_descriptor(pid: u32, fd: u32) -> Result<Fd> {
    let process = Fd::from_result(numeric_syscall!(__NR_pidfd_open, pid))?;
    Fd::from_result(numeric_syscall!(__NR_pidfd_getfd, process.0, fd))
}
