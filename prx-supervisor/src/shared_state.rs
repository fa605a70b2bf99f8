//! What batches leave for the supervisor's threads and for later batches.

use crate::kernel::constants::__NR_sched_yield;
use crate::kernel::syscalls::{Fd, numeric_syscall};
use crate::protocol::{DescriptorSlot, MAX_MEMORY_DIRECTORIES, PathListSlot};
use core::cell::UnsafeCell;
use core::ffi::{CStr, c_char};
use core::sync::atomic::{AtomicBool, AtomicI32, AtomicUsize, Ordering};

const SINGLE_SLOT_COUNT: usize = 7;
const DESCRIPTOR_SLOT_COUNT: usize = SINGLE_SLOT_COUNT + MAX_MEMORY_DIRECTORIES as usize;

/// Zero is an empty slot: the standard descriptors are never stored.
static DESCRIPTORS: [AtomicI32; DESCRIPTOR_SLOT_COUNT] = [const { AtomicI32::new(0) }; _];
/// Addresses in the inbox, or zero.
static PATH_LISTS: [AtomicUsize; PathListSlot::RequiredMounts as usize + 1] = [const { AtomicUsize::new(0) }; _];

fn find_descriptor_slot(slot: DescriptorSlot) -> Option<&'static AtomicI32> {
    DESCRIPTORS.get(match slot {
        DescriptorSlot::ProxyListener => 0,
        DescriptorSlot::SeccompListener => 1,
        DescriptorSlot::Ruleset => 2,
        DescriptorSlot::Network => 3,
        DescriptorSlot::Cgroup => 4,
        DescriptorSlot::OuterCgroup => 5,
        DescriptorSlot::MessageQueues => 6,
        DescriptorSlot::MemoryDirectory { index } => SINGLE_SLOT_COUNT + usize::from(index),
    })
}

pub fn get_descriptor(slot: DescriptorSlot) -> Option<i32> {
    Some(find_descriptor_slot(slot)?.load(Ordering::Acquire)).filter(|&fd| fd > 0)
}

/// Returns `None` if there is no such slot.
pub fn store_descriptor(slot: DescriptorSlot, fd: i32) -> Option<()> {
    find_descriptor_slot(slot).map(|stored| stored.store(fd, Ordering::Release))
}

/// # Safety
/// `address` must be that of a path list, and stay so until [`clear_command_state`].
pub unsafe fn store_path_list(slot: PathListSlot, address: usize) -> Option<()> {
    PATH_LISTS.get(slot as usize).map(|stored| stored.store(address, Ordering::Release))
}

pub fn has_path_list(slot: PathListSlot) -> bool {
    PATH_LISTS.get(slot as usize).is_some_and(|stored| stored.load(Ordering::Acquire) != 0)
}

/// The paths must not be kept past the command's end.
pub fn iter_paths(slot: PathListSlot) -> impl Iterator<Item = &'static CStr> {
    let mut address = PATH_LISTS.get(slot as usize).map_or(0, |stored| stored.load(Ordering::Acquire));
    core::iter::from_fn(move || {
        // SAFETY: `store_path_list` was given a list, and the address advances only past a path that is not its last.
        let path = (address != 0).then(|| unsafe { CStr::from_ptr(address as *const c_char) })?;
        address = if path.is_empty() { 0 } else { address + path.count_bytes() + 1 };
        Some(path).filter(|path| !path.is_empty())
    })
}

/// Empties the slots that last for one command. No other task may run.
pub fn clear_command_state() {
    for slot in [DescriptorSlot::SeccompListener, DescriptorSlot::Cgroup] {
        drop(get_descriptor(slot).map(Fd));
        store_descriptor(slot, 0);
    }
    for list in &PATH_LISTS {
        list.store(0, Ordering::Release);
    }
}

/// A lock for data that is seldom contended.
pub struct SpinLock<T> {
    is_held: AtomicBool,
    value: UnsafeCell<T>,
}

// SAFETY: `with_lock` gives the value to one task at a time.
unsafe impl<T: Send> Sync for SpinLock<T> {}

impl<T> SpinLock<T> {
    pub const fn new(value: T) -> Self {
        Self { is_held: AtomicBool::new(false), value: UnsafeCell::new(value) }
    }

    pub fn with_lock<R>(&self, operation: impl FnOnce(&mut T) -> R) -> R {
        while self.is_held.swap(true, Ordering::Acquire) {
            let _ = numeric_syscall!(__NR_sched_yield);
        }
        // SAFETY: the flag excludes every other task.
        let result = operation(unsafe { &mut *self.value.get() });
        self.is_held.store(false, Ordering::Release);
        result
    }
}
