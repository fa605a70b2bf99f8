//! Stacks for the supervisor's threads, and for the command's process before its `exec`.

use super::arch::Result;
use super::constants::{__NR_mmap, __NR_mprotect, MAP_ANONYMOUS, MAP_PRIVATE, MAP_STACK};
use super::constants::{PROT_NONE, PROT_READ, PROT_WRITE};

/// The largest page size of any supported kernel.
const GUARD_BYTES: usize = 64 << 10;

/// A mapping with a guard page below it. It is never unmapped: each stack is allocated once and then reused.
#[derive(Clone, Copy)]
pub struct Stack {
    pub lowest_address: usize,
}

impl Stack {
    pub const BYTES: usize = 64 << 10;

    /// The stack in `cache`, which is allocated if there is none.
    pub fn get_or_allocate(cache: &mut Option<Self>) -> Result<Self> {
        if let Some(stack) = *cache {
            return Ok(stack);
        }
        let flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK;
        // SAFETY: the kernel chooses the address, and `mprotect` applies to a part of that new mapping.
        unsafe {
            let lowest_address = syscall!(__NR_mmap, 0, GUARD_BYTES + Self::BYTES, PROT_NONE, flags, -1)? + GUARD_BYTES;
            syscall!(__NR_mprotect, lowest_address, Self::BYTES, PROT_READ | PROT_WRITE)?;
            Ok(*cache.insert(Self { lowest_address }))
        }
    }

    pub fn get_top(self) -> usize {
        self.lowest_address + Self::BYTES
    }
}
