//! How much memory the command's processes really hold.
//!
//! Pages of files on disk are left out, since the kernel can drop them. Files in memory are counted.

use crate::kernel::constants::{__NR_kcmp, __NR_sysinfo, KCMP_VM, O_RDONLY};
use crate::kernel::syscalls::numeric_syscall;
use crate::kernel::syscalls::{Fd, FileStatus, FileSystemUsage, SharedMemoryUsage, assert_kernel_layout};
use crate::procfs::{Procfs, ShortPath, for_each_field, parse_number};
use crate::protocol::{CommandSettings, DescriptorSlot, MAX_MEMORY_DIRECTORIES};
use crate::shared_state::get_descriptor;

/// What the kernel keeps for each file in memory, besides its content.
const INODE_BYTES: u64 = 1024;

/// The memory of `pids` with each shared page counted once. It walks page tables, so it is slow.
pub fn measure_exact_bytes(procfs: &Procfs, pids: &[u32], file_bytes: u64) -> u64 {
    let (mut private_bytes, mut shared_bytes, mut anonymous_shared_bytes) = (0, 0, 0);
    for (task, status) in pids.iter().filter_map(|&pid| procfs.find_live_thread(pid)) {
        // Between `vfork` and `exec` a child shows its parent's memory as its own.
        if numeric_syscall!(__NR_kcmp, task, status.parent_pid, KCMP_VM) == Ok(0) {
            continue;
        }
        let (own_bytes, mapped_bytes) =
            read_proportional_bytes(procfs, task).unwrap_or((status.private_bytes, status.shared_bytes));
        private_bytes += own_bytes + status.other_bytes;
        shared_bytes += mapped_bytes;
        if mapped_bytes > 0 && file_bytes > 0 {
            anonymous_shared_bytes += read_anonymous_shared_bytes(procfs, task);
        }
    }
    // A mapped file in memory is in both `shared_bytes` and `file_bytes`.
    private_bytes + shared_bytes.max(file_bytes + anonymous_shared_bytes)
}

/// The task's share of anonymous and of shared memory. A process can make this unreadable.
fn read_proportional_bytes(procfs: &Procfs, task: u32) -> Option<(u64, u64)> {
    let (mut private_bytes, mut shared_bytes) = (0, None);
    let rollup = procfs.open_file(ShortPath::in_task(task, "/smaps_rollup")).ok()?;
    let outcome = for_each_field(&rollup, |key, value| match key {
        b"Pss_Anon:" | b"SwapPss:" => private_bytes += parse_number(value) << 10,
        b"Pss_Shmem:" => shared_bytes = Some(parse_number(value) << 10),
        _ => {}
    });
    outcome.ok().and(shared_bytes).map(|shared_bytes| (private_bytes, shared_bytes))
}

fn read_anonymous_shared_bytes(procfs: &Procfs, task: u32) -> u64 {
    let Ok(mappings) = procfs.open_file(ShortPath::in_task(task, "/smaps")) else { return 0 };
    let (mut total_bytes, mut is_anonymous_shared) = (0, false);
    let _ = for_each_field(&mappings, |key, value| {
        if !key.ends_with(b":") {
            is_anonymous_shared =
                value.ends_with(b" /dev/zero (deleted)") || value.array_windows().any(|part| part == b"[anon_shmem");
        } else if is_anonymous_shared && key == b"Pss:" {
            total_bytes += parse_number(value) << 10;
        }
    });
    total_bytes
}

/// What the sandbox's own file systems and System V segments hold.
pub fn measure_file_bytes(settings: &CommandSettings) -> u64 {
    let mut total_bytes = 0;
    for index in 0..MAX_MEMORY_DIRECTORIES {
        if let Some(Ok(usage)) =
            get_descriptor(DescriptorSlot::MemoryDirectory { index }).map(FileSystemUsage::read_at_fd)
        {
            let inode_count = usage.total_inodes.saturating_sub(usage.free_inodes);
            total_bytes += usage.total_bytes.saturating_sub(usage.free_bytes) + inode_count * INODE_BYTES;
        }
    }
    if settings.has_own_ipc {
        let segments = SharedMemoryUsage::read();
        total_bytes += (segments.resident_pages + segments.swapped_pages) * settings.page_bytes;
    }
    total_bytes
}

/// What the `memfd` files that `pids` have open hold.
pub fn measure_memfd_bytes(procfs: &Procfs, pids: &[u32]) -> u64 {
    let (mut recent_inodes, mut file_count, mut total_bytes) = ([0_u64; 256], 0_u8, 0_u64);
    for (task, _) in pids.iter().filter_map(|&pid| procfs.find_live_thread(pid)) {
        procfs.for_each_descriptor(task, |_, path, target| {
            if target.starts_with(b"/memfd:")
                && let Ok(status) = FileStatus::read(procfs.0.0, path, 0)
                && !recent_inodes.contains(&status.inode)
                && let Some(oldest) = recent_inodes.get_mut(usize::from(file_count))
            {
                (*oldest, file_count) = (status.inode, file_count.wrapping_add(1));
                total_bytes = total_bytes.saturating_add(status.block_count.saturating_mul(512));
            }
        });
    }
    total_bytes
}

/// All shared memory on the host. While it does not grow, no `memfd` has grown either.
pub fn read_host_shared_bytes() -> u64 {
    type SystemInformation = [u64; 14];
    assert_kernel_layout!(SystemInformation, system::sysinfo);
    let mut information = SystemInformation::default();
    // SAFETY: the array has the size of the kernel's structure.
    let _ = unsafe { syscall!(__NR_sysinfo, &mut information) };
    let [_uptime, _, _, _, _total_bytes, _free_bytes, shared_bytes, ..] = information;
    shared_bytes
}

/// Whether the kernel has killed a process at the limit of the command's cgroup.
pub fn was_out_of_memory() -> bool {
    let Some(cgroup) = get_descriptor(DescriptorSlot::Cgroup).or(get_descriptor(DescriptorSlot::OuterCgroup)) else {
        return false;
    };
    let mut kill_count = 0;
    // The second name is that of cgroup v1.
    let events =
        Fd::open(cgroup, c"memory.events", O_RDONLY).or_else(|_| Fd::open(cgroup, c"memory.oom_control", O_RDONLY));
    if let Ok(events) = events {
        let _ = for_each_field(&events, |key, value| {
            kill_count += if key == b"oom_kill" { parse_number(value) } else { 0 }
        });
    }
    kill_count > 0
}
