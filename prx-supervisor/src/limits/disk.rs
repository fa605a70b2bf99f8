//! Stops a command before it fills a file system.
//!
//! Free space is shared with the whole host, so a low value alone does not identify the writer. A command is stopped
//! only if free space keeps falling below the reserve while the command's own processes write. That lets `rm` run on a
//! full disk, and spares a call that runs beside the one that fills it.

use crate::kernel::syscalls::FileSystemUsage;
use crate::procfs::{Procfs, ShortPath, for_each_field, parse_number};
use crate::protocol::{LowDisk, MAX_MONITORED_DIRECTORIES, PathListSlot};
use crate::shared_state::iter_paths;

/// The reserve is at most this fraction of a file system.
const MAX_RESERVE_DIVISOR: u64 = 8;
/// What a command may still write below the reserve, at most.
const TOLERATED_BYTES: u64 = 1 << 20;
const RESERVED_INODES: u64 = 4096;
/// Upper bounds on the rate of buffered writes and of file creation, which set the sampling interval.
const BYTES_PER_MICRO: u64 = 8000;
const MICROS_PER_INODE: u64 = 2;
const MAX_INTERVAL_MICROS: u64 = 1_000_000;
/// The command's writes are counted only when the reserve can be reached within this time.
const WRITE_ACCOUNTING_MICROS: u64 = 20_000;

/// The last sample above the reserve, or the first one if there was none.
#[derive(Clone, Copy)]
struct Baseline {
    usage: FileSystemUsage,
    written_bytes: u64,
}

pub struct DiskMonitor {
    configured_reserve_bytes: u64,
    /// When the next sample is due.
    pub next_sample_time: u64,
    baselines: [Option<Baseline>; MAX_MONITORED_DIRECTORIES],
    /// The sum of the live processes' write counters at the last sample. It falls when an orphan is reaped.
    last_write_counter: u64,
    written_bytes: u64,
    exhausted_disk: Option<LowDisk>,
}

impl DiskMonitor {
    /// A `reserve_bytes` of zero disables it.
    pub fn new(reserve_bytes: u64) -> Self {
        Self {
            configured_reserve_bytes: reserve_bytes,
            next_sample_time: 0,
            baselines: [None; MAX_MONITORED_DIRECTORIES],
            last_write_counter: 0,
            written_bytes: 0,
            exhausted_disk: None,
        }
    }

    /// Takes a sample if one is due, and returns whether the command is to be stopped.
    pub fn is_reserve_exceeded(&mut self, procfs: &Procfs, pids: &[u32], now: u64) -> bool {
        if now < self.next_sample_time {
            return false;
        }
        let mut interval = MAX_INTERVAL_MICROS;
        for (directory_index, usage) in self.read_usages() {
            let reserve = Reserve::new(self.configured_reserve_bytes, &usage);
            let micros_until_reserve = reserve.estimate_micros_until_reached(&usage);
            interval = interval.min(micros_until_reserve);
            if micros_until_reserve < WRITE_ACCOUNTING_MICROS {
                self.count_writes(procfs, pids);
            }
            let current = Baseline { usage, written_bytes: self.written_bytes };
            match self.baselines.get_mut(usize::from(directory_index)) {
                Some(Some(baseline)) if reserve.is_reached(&usage) => {
                    if reserve.is_consumed_between(baseline, &current) {
                        self.exhausted_disk = Some(LowDisk { directory_index, reserve_bytes: reserve.bytes });
                        return true;
                    }
                }
                Some(baseline) => *baseline = Some(current),
                None => {}
            }
        }
        self.next_sample_time = now + interval;
        false
    }

    /// The file system for which the command was stopped, or else the first that is below its reserve now.
    pub fn find_low_disk(&self) -> Option<LowDisk> {
        self.exhausted_disk.or_else(|| {
            self.read_usages().find_map(|(directory_index, usage)| {
                let reserve = Reserve::new(self.configured_reserve_bytes, &usage);
                reserve.is_reached(&usage).then_some(LowDisk { directory_index, reserve_bytes: reserve.bytes })
            })
        })
    }

    fn read_usages(&self) -> impl Iterator<Item = (u8, FileSystemUsage)> + use<> {
        let directory_count = if self.configured_reserve_bytes == 0 { 0 } else { MAX_MONITORED_DIRECTORIES };
        let directories = (0..=u8::MAX).zip(iter_paths(PathListSlot::MonitoredDirectories)).take(directory_count);
        directories.filter_map(|(index, path)| Some((index, FileSystemUsage::read_at_path(path).ok()?)))
    }

    fn count_writes(&mut self, procfs: &Procfs, pids: &[u32]) {
        let mut counter = 0_u64;
        for &process in pids.iter().filter(|&&pid| procfs.find_live_thread(pid).is_some()) {
            // `wchar` covers tmpfs, and `write_bytes` covers shared mappings.
            let add_field = |key: &[u8], value: &[u8]| {
                if matches!(key, b"wchar:" | b"write_bytes:") {
                    counter = counter.saturating_add(parse_number(value));
                }
            };
            let outcome =
                procfs.open_file(ShortPath::in_task(process, "/io")).and_then(|file| for_each_field(&file, add_field));
            // A process whose counters are unreadable counts as a writer.
            if outcome.is_err() && procfs.find_live_thread(process).is_some() {
                self.written_bytes = self.written_bytes.saturating_add(TOLERATED_BYTES + 1);
            }
        }
        self.written_bytes = self.written_bytes.saturating_add(counter.saturating_sub(self.last_write_counter));
        self.last_write_counter = counter;
    }
}

/// What stays free on one file system. A field is zero where the file system reports no such capacity.
struct Reserve {
    bytes: u64,
    inodes: u64,
}

impl Reserve {
    fn new(configured_bytes: u64, usage: &FileSystemUsage) -> Self {
        Self {
            bytes: configured_bytes.min(usage.total_bytes / MAX_RESERVE_DIVISOR),
            inodes: RESERVED_INODES.min(usage.total_inodes / MAX_RESERVE_DIVISOR),
        }
    }

    fn is_reached(&self, usage: &FileSystemUsage) -> bool {
        usage.available_bytes < self.bytes || usage.free_inodes < self.inodes
    }

    fn estimate_micros_until_reached(&self, usage: &FileSystemUsage) -> u64 {
        let for_bytes = usage.available_bytes.saturating_sub(self.bytes) / BYTES_PER_MICRO;
        let for_inodes = usage.free_inodes.saturating_sub(self.inodes).saturating_mul(MICROS_PER_INODE);
        (if self.bytes == 0 { u64::MAX } else { for_bytes }).min(if self.inodes == 0 { u64::MAX } else { for_inodes })
    }

    /// The kernel keeps no count of the files that a process creates, so lost inodes are not attributed.
    fn is_consumed_between(&self, baseline: &Baseline, current: &Baseline) -> bool {
        let tolerated_bytes = TOLERATED_BYTES.min(self.bytes / MAX_RESERVE_DIVISOR);
        let consumed_bytes = baseline.usage.free_bytes.saturating_sub(current.usage.free_bytes);
        let written_bytes = current.written_bytes - baseline.written_bytes;
        let consumed_inodes = baseline.usage.free_inodes.saturating_sub(current.usage.free_inodes);
        (current.usage.available_bytes < self.bytes && consumed_bytes.min(written_bytes) > tolerated_bytes)
            || (current.usage.free_inodes < self.inodes && consumed_inodes > self.inodes / MAX_RESERVE_DIVISOR)
    }
}
