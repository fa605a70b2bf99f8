//! Lets the processes that outlive the shell finish their output.
//!
//! A shell does not wait for a process substitution such as `>(sort)`, so part of a command's output can come after
//! the shell has exited. The drain ends early when the remaining processes are idle, as a forgotten server is.

use crate::procfs::Procfs;

/// The longest drain.
const DRAIN_TIMEOUT_MICROS: u64 = 2_000_000;
/// The drain ends when no process has been active for this long.
const IDLE_TIMEOUT_MICROS: u64 = 500_000;

pub struct Drain {
    start_time: u64,
    last_active_time: u64,
    /// Changes when a process starts, exits or uses CPU time.
    activity_checksum: Option<u64>,
}

impl Drain {
    pub fn new(now: u64) -> Self {
        Self { start_time: now, last_active_time: now, activity_checksum: None }
    }

    /// Samples the activity of `pids`, and returns whether they are now to be killed.
    pub fn has_expired(&mut self, procfs: &Procfs, pids: &[u32], now: u64) -> bool {
        let (mut checksum, mut is_any_runnable) = (0_u64, false);
        for &pid in pids {
            let Some(stat) = procfs.read_stat(pid) else { continue };
            checksum = checksum.wrapping_add(stat.cpu_ticks).wrapping_add(pid.into());
            is_any_runnable |= stat.is_runnable;
        }
        let has_changed = self.activity_checksum.replace(checksum).is_some_and(|previous| previous != checksum);
        if has_changed || is_any_runnable {
            self.last_active_time = now;
        }
        now - self.last_active_time >= IDLE_TIMEOUT_MICROS || now - self.start_time >= DRAIN_TIMEOUT_MICROS
    }
}
