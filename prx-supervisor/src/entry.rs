//! The entry point of the supervisor's executable, and the functions that compiled code expects of a C library.

use crate::kernel::Result;
use crate::kernel::constants::{__NR_socket, AF_UNIX, SOCK_STREAM};
use crate::kernel::socket::SocketAddress;
use crate::kernel::syscalls::{Fd, exit_process, numeric_syscall};
use crate::protocol::channel::{CONTROL_FD, send_bytes};
use crate::relocate;
use core::ffi::CStr;
use core::mem::ManuallyDrop;

#[cfg(target_arch = "x86_64")]
core::arch::global_asm!(
    ".globl _start", "_start:", "mov rdi, rsp", "lea rsi, [rip + __ehdr_start]", "lea rdx, [rip + _DYNAMIC]",
    "and rsp, -16", "call {}", sym start
);
#[cfg(target_arch = "aarch64")]
core::arch::global_asm!(
    ".globl _start", "_start:", "mov x0, sp", "adrp x1, __ehdr_start", "add x1, x1, :lo12:__ehdr_start",
    "adrp x2, _DYNAMIC", "add x2, x2, :lo12:_DYNAMIC", "bl {}", sym start
);

unsafe extern "C" fn start(stack: *const usize, load_address: usize, dynamic: *const relocate::DynamicEntry) -> ! {
    // SAFETY: `_start` passes the initial stack, the ELF header and the dynamic section, and runs nothing else.
    unsafe { if relocate::apply_relocations(load_address, dynamic) { main(stack) } else { exit_process(1) } }
}

// Inlining could move a read of relocated data ahead of the relocations.
#[inline(never)]
unsafe fn main(stack: *const usize) -> ! {
    // SAFETY: the kernel puts the argument count on the stack, then the arguments.
    let socket_path = unsafe { (*stack > 1).then(|| CStr::from_ptr(*stack.add(2) as *const _)) };
    match socket_path.map_or(Ok(0), connect_control_socket) {
        // SAFETY: this is the process's only thread.
        Ok(control) => unsafe { crate::supervise(control) },
        Err(_) => exit_process(1),
    }
}

fn connect_control_socket(path: &CStr) -> Result<i32> {
    let socket = Fd::from_result(numeric_syscall!(__NR_socket, AF_UNIX, SOCK_STREAM))?;
    SocketAddress::from_path(path)?.connect(&socket)?;
    Ok(ManuallyDrop::new(socket).0)
}

#[panic_handler]
fn handle_panic(_: &core::panic::PanicInfo<'_>) -> ! {
    let _ = send_bytes(CONTROL_FD, crate::PANIC_MESSAGE, &[]);
    exit_process(1)
}

/// Volatile accesses keep these from calling themselves.
#[allow(suspicious_runtime_symbol_definitions, reason = "byte pointers have the ABI of void pointers")]
mod builtins {
    #[unsafe(no_mangle)]
    unsafe extern "C" fn memmove(to: *mut u8, from: *const u8, length: usize) -> *mut u8 {
        for step in 0..length {
            let index = if to.cast_const() < from { step } else { length - 1 - step };
            // SAFETY: the caller gives two ranges of this length.
            unsafe { to.add(index).write_volatile(from.add(index).read_volatile()) };
        }
        to
    }

    #[unsafe(no_mangle)]
    unsafe extern "C" fn memcpy(to: *mut u8, from: *const u8, length: usize) -> *mut u8 {
        // SAFETY: as for `memmove`.
        unsafe { memmove(to, from, length) }
    }

    #[unsafe(no_mangle)]
    unsafe extern "C" fn memset(to: *mut u8, byte: i32, length: usize) -> *mut u8 {
        // SAFETY: the caller gives a range of this length.
        (0..length).for_each(|index| unsafe { to.add(index).write_volatile(byte as u8) });
        to
    }

    #[unsafe(no_mangle)]
    unsafe extern "C" fn memcmp(one: *const u8, other: *const u8, length: usize) -> i32 {
        // SAFETY: the caller gives two ranges of this length.
        let difference = |index| unsafe { i32::from(one.add(index).read_volatile()) - i32::from(*other.add(index)) };
        (0..length).map(difference).find(|&difference| difference != 0).unwrap_or(0)
    }

    #[unsafe(no_mangle)]
    unsafe extern "C" fn bcmp(one: *const u8, other: *const u8, length: usize) -> i32 {
        // SAFETY: as for `memcmp`.
        unsafe { memcmp(one, other, length) }
    }

    #[unsafe(no_mangle)]
    unsafe extern "C" fn strlen(text: *const u8) -> usize {
        // SAFETY: the caller gives text that ends in NUL.
        (0..).take_while(|&index| unsafe { text.add(index).read_volatile() } != 0).count()
    }

    #[unsafe(no_mangle)]
    extern "C" fn rust_eh_personality() {}
}
