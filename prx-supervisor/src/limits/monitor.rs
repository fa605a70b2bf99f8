//! Enforces the memory and process limits and the disk reserve by sampling.

use super::disk::DiskMonitor;
use super::memory;
use crate::kernel::Result;
use crate::kernel::syscalls::{ResourceUsage, get_time_micros};
use crate::process_tree::ProcessList;
use crate::procfs::Procfs;
use crate::protocol::{CommandSettings, DescriptorSlot, ExceededLimit};
use crate::shared_state::get_descriptor;

/// Most commands end before the first sample, and pay nothing.
const FIRST_SAMPLE_MICROS: u64 = 5000;
const MIN_INTERVAL_MICROS: u64 = 2000;
const USUAL_INTERVAL_MICROS: u64 = 20_000;
const MAX_INTERVAL_MICROS: u64 = 100_000;
/// About the fastest that a few cores can touch new memory.
const BYTES_PER_MICRO: u64 = 8000;
/// Below this, pages that are counted twice do not matter.
const NEGLIGIBLE_BYTES: u64 = 16 << 20;

pub struct LimitMonitor {
    settings: CommandSettings,
    pub peak_memory_bytes: u64,
    pub disk: DiskMonitor,
    pub next_sample_time: u64,
    interval_micros: u64,
    has_shell_started: bool,
    /// The highest estimate that was followed by an exact measurement.
    verified_estimate_bytes: u64,
    /// By how much the last exact measurement found the estimate too high.
    overcounted_bytes: u64,
    min_host_shared_bytes: u64,
}

impl LimitMonitor {
    pub fn new(settings: CommandSettings, now: u64) -> Self {
        Self {
            settings,
            peak_memory_bytes: 0,
            disk: DiskMonitor::new(settings.disk_reserve_bytes),
            next_sample_time: now + FIRST_SAMPLE_MICROS,
            interval_micros: FIRST_SAMPLE_MICROS,
            has_shell_started: false,
            verified_estimate_bytes: NEGLIGIBLE_BYTES,
            overcounted_bytes: 0,
            min_host_shared_bytes: memory::read_host_shared_bytes(),
        }
    }

    /// Refreshes `list`, and returns the limit that is exceeded, if any. The shell does not count as a process.
    pub fn sample(&mut self, procfs: &Procfs, list: &mut ProcessList, shell_pid: u32) -> Result<Option<ExceededLimit>> {
        let (start_time, CommandSettings { max_processes, max_tasks, .. }) = (get_time_micros(), self.settings);
        self.has_shell_started =
            self.has_shell_started || !procfs.read_stat(shell_pid).is_some_and(|stat| stat.is_before_exec);
        if !self.has_shell_started {
            self.next_sample_time = start_time + FIRST_SAMPLE_MICROS;
            return Ok(None);
        }
        list.refresh(procfs)?;
        let (mut process_count, mut task_count, mut estimated_bytes) = (0, 0, 0);
        for &pid in list.as_slice() {
            let status = procfs.find_live_thread(pid).map(|(_, status)| status);
            task_count += status.map_or(1, |status| status.thread_count);
            process_count += u64::from(status.is_some() && pid != shell_pid);
            estimated_bytes += status.map_or(0, |it| it.private_bytes + it.shared_bytes + it.other_bytes);
            if task_count > max_tasks {
                break;
            }
        }
        // A listing takes time. Those that are still alive after it were all alive at once.
        if process_count > max_processes && list.count_live(procfs, Some(shell_pid)) > max_processes {
            return Ok(Some(ExceededLimit::Processes));
        }
        if task_count > max_tasks || list.is_full() {
            return Ok(Some(ExceededLimit::Tasks));
        }
        if self.disk.is_reserve_exceeded(procfs, list.as_slice(), start_time) {
            return Ok(Some(ExceededLimit::Disk));
        }
        let used_bytes = self.measure_memory(procfs, list.as_slice(), estimated_bytes);
        self.peak_memory_bytes = self.peak_memory_bytes.max(used_bytes);
        self.schedule_next_sample(start_time, used_bytes);
        let is_exceeded = match get_descriptor(DescriptorSlot::OuterCgroup) {
            Some(_) => memory::was_out_of_memory(),
            None => used_bytes > self.settings.memory_bytes,
        };
        Ok(is_exceeded.then_some(ExceededLimit::Memory))
    }

    fn measure_memory(&mut self, procfs: &Procfs, pids: &[u32], process_bytes: u64) -> u64 {
        let mut file_bytes = memory::measure_file_bytes(&self.settings);
        let host_shared_bytes = memory::read_host_shared_bytes();
        self.min_host_shared_bytes = self.min_host_shared_bytes.min(host_shared_bytes);
        if host_shared_bytes - self.min_host_shared_bytes > file_bytes + NEGLIGIBLE_BYTES / 2 {
            file_bytes += memory::measure_memfd_bytes(procfs, pids);
        }
        let (estimate, limit) = (process_bytes + file_bytes, self.settings.memory_bytes);
        if estimate <= limit && estimate <= self.verified_estimate_bytes + self.verified_estimate_bytes / 4 {
            return estimate.saturating_sub(self.overcounted_bytes);
        }
        let mut exact_bytes = memory::measure_exact_bytes(procfs, pids, file_bytes);
        // A process that exits during the count leaves its share of a page to others, which then count it again.
        if exact_bytes > limit && exact_bytes < estimate - estimate / 8 {
            exact_bytes = exact_bytes.min(memory::measure_exact_bytes(procfs, pids, file_bytes));
        }
        self.verified_estimate_bytes = self.verified_estimate_bytes.max(estimate);
        self.overcounted_bytes = estimate.saturating_sub(exact_bytes);
        exact_bytes
    }

    /// Samples come sooner near a limit, and later where they are costly.
    fn schedule_next_sample(&mut self, start_time: u64, used_bytes: u64) {
        let now = get_time_micros();
        let sample_micros = now - start_time;
        let micros_until_limit = self.settings.memory_bytes.saturating_sub(used_bytes) / BYTES_PER_MICRO;
        let micros_until_limit = micros_until_limit.min(self.disk.next_sample_time.saturating_sub(now));
        self.interval_micros = (self.interval_micros * 2).min(USUAL_INTERVAL_MICROS);
        let affordable_micros = sample_micros.saturating_mul(50).max(self.interval_micros).min(MAX_INTERVAL_MICROS);
        let safe_micros = micros_until_limit.max(MIN_INTERVAL_MICROS).max(sample_micros.min(USUAL_INTERVAL_MICROS));
        self.next_sample_time = now + affordable_micros.min(safe_micros);
    }

    /// The last check, which covers the time since the last sample. `usage` is that of the shell and its children.
    pub fn finish(&mut self, usage: &ResourceUsage, orphan_count: u64) -> Option<ExceededLimit> {
        let file_bytes = memory::measure_file_bytes(&self.settings);
        // The kernel's peak includes mapped files, so it only fills in for a rise that the samples can have missed.
        let max_missed_bytes = self.peak_memory_bytes + USUAL_INTERVAL_MICROS * BYTES_PER_MICRO;
        let unsampled_bytes = usage.peak_resident_kib.saturating_mul(1024).min(max_missed_bytes);
        self.peak_memory_bytes = self.peak_memory_bytes.max(unsampled_bytes).max(file_bytes);
        if file_bytes > self.settings.memory_bytes || memory::was_out_of_memory() {
            return Some(ExceededLimit::Memory);
        }
        (orphan_count > self.settings.max_processes).then_some(ExceededLimit::Processes)
    }
}
