//! The system call instruction of each architecture, and the conversion of arguments and return values.

use core::arch::asm;
use core::ptr::{from_mut, from_ref};

/// The kernel's error number.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Errno(pub u32);

pub type Result<T = usize> = core::result::Result<T, Errno>;

/// The function at which a new task starts.
pub type TaskEntry = unsafe extern "C" fn(usize) -> !;

/// Makes a system call with up to six arguments that implement [`IntoRegister`]. It needs an `unsafe` block.
macro_rules! syscall {
    // It must stay one expression, so that a temporary whose address is passed lives until the call has returned.
    ($number:expr $(, $argument:expr)* $(,)?) => {
        $crate::kernel::make_syscall($number, [$($crate::kernel::IntoRegister::into_register($argument)),*])
    };
}

/// A system call's argument. A reference becomes its address.
pub trait IntoRegister {
    fn into_register(self) -> usize;
}

impl IntoRegister for usize {
    fn into_register(self) -> usize {
        self
    }
}

impl IntoRegister for u64 {
    fn into_register(self) -> usize {
        usize::from_ne_bytes(self.to_ne_bytes())
    }
}

impl IntoRegister for u32 {
    fn into_register(self) -> usize {
        self as usize
    }
}

impl IntoRegister for i32 {
    fn into_register(self) -> usize {
        (self as isize).cast_unsigned()
    }
}

impl<T: ?Sized> IntoRegister for &T {
    fn into_register(self) -> usize {
        from_ref(self).expose_provenance()
    }
}

impl<T: ?Sized> IntoRegister for &mut T {
    fn into_register(self) -> usize {
        from_mut(self).expose_provenance()
    }
}

fn decode_return_value(value: isize) -> Result {
    const MAX_ERRNO: u32 = 4095;
    match u32::try_from(value.wrapping_neg()) {
        Ok(errno @ 1..=MAX_ERRNO) => Err(Errno(errno)),
        _ => Ok(value.cast_unsigned()),
    }
}

/// Makes a system call without touching `errno` or any other thread-local storage.
///
/// # Safety
/// Each argument that the call takes as an address must be valid for what the call does with it.
pub unsafe fn make_syscall<const N: usize>(number: u32, arguments: [usize; N]) -> Result {
    const { assert!(N <= 6) };
    let args: [usize; 6] = core::array::from_fn(|index| arguments.get(index).copied().unwrap_or(0));
    let number = number as usize;
    let result;
    // SAFETY: the kernel changes only the registers named here, and the caller guarantees the memory.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        asm!("syscall", inlateout("rax") number => result, in("rdi") args[0], in("rsi") args[1], in("rdx") args[2],
            in("r10") args[3], in("r8") args[4], in("r9") args[5], lateout("rcx") _, lateout("r11") _,
            options(nostack));
    }
    // SAFETY: as above.
    #[cfg(target_arch = "aarch64")]
    unsafe {
        asm!("svc 0", in("x8") number, inlateout("x0") args[0] => result, in("x1") args[1], in("x2") args[2],
            in("x3") args[3], in("x4") args[4], in("x5") args[5], options(nostack));
    }
    decode_return_value(result)
}

/// Calls `clone` or `clone3`, and returns the new task's id. That task runs `entry(argument)`. For `clone`, `args` are
/// the flags, the stack, the parent's thread id address and the child's.
///
/// # Safety
/// `args` must give the task a stack of its own that outlives it, and `entry` must use no thread-local storage.
pub unsafe fn start_task(number: u32, args: [usize; 4], entry: TaskEntry, argument: usize) -> Result {
    let number = number as usize;
    let result;
    // SAFETY: the parent sees a plain system call; the child leaves for `entry` without touching the old stack.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        asm!("syscall", "test rax, rax", "jnz 2f", "xor ebp, ebp", "mov rdi, r13", "call r12", "ud2", "2:",
            inlateout("rax") number => result, in("rdi") args[0], in("rsi") args[1], in("rdx") args[2],
            in("r10") args[3], in("r8") 0, in("r12") entry, in("r13") argument, lateout("rcx") _, lateout("r11") _);
    }
    // SAFETY: as above.
    #[cfg(target_arch = "aarch64")]
    unsafe {
        asm!("svc 0", "cbnz x0, 2f", "mov x29, xzr", "mov x0, x10", "blr x9", "udf 0", "2:",
            in("x8") number, inlateout("x0") args[0] => result, in("x1") args[1], in("x2") args[2],
            in("x3") 0, in("x4") args[3], in("x9") entry, in("x10") argument);
    }
    decode_return_value(result)
}
