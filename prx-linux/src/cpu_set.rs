//! The processors that a process may run on.

/// A set of processors, as the kernel takes it.
#[derive(Clone, Copy)]
pub(crate) struct CpuSet(pub [u64; 16]);

impl CpuSet {
    /// The affinity of the calling thread.
    pub fn get_affinity() -> Option<Self> {
        let mut set = [0; 16];
        // SAFETY: the kernel writes at most the stated size.
        let result = unsafe { libc::syscall(libc::SYS_sched_getaffinity, 0, size_of_val(&set), &raw mut set) };
        (result >= 0).then_some(Self(set))
    }

    /// The processor that the calling thread is running on.
    pub fn get_current() -> Option<Self> {
        // SAFETY: the call takes no argument.
        let (index, mut set) = (usize::try_from(unsafe { libc::sched_getcpu() }).ok()?, [0; 16]);
        *set.get_mut(index / 64)? = 1 << (index % 64);
        Some(Self(set))
    }

    pub fn subtract(self, other: Self) -> Self {
        Self(std::array::from_fn(|word| self.0[word] & !other.0[word]))
    }

    pub fn count_processors(&self) -> u32 {
        self.0.iter().map(|word| word.count_ones()).sum()
    }

    /// Sets the affinity of the process `pid`. Returns false if the kernel refuses.
    pub fn apply_to(&self, pid: i32) -> bool {
        // SAFETY: the kernel reads at most the stated size.
        unsafe { libc::syscall(libc::SYS_sched_setaffinity, pid, size_of_val(&self.0), &raw const self.0) == 0 }
    }
}
