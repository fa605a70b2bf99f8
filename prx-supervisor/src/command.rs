//! One command from its start to its end: its time limit, its termination, and the account of it.

use crate::kernel::constants::{ECHILD, SIGCONT, SIGTERM};
use crate::kernel::syscalls::{ReapedChild, get_time_micros, send_signal};
use crate::kernel::{Errno, Result};
use crate::limits::{Drain, LimitMonitor};
use crate::process_tree::ProcessTree;
use crate::protocol::{CommandEnd, CommandSettings, ExceededLimit};

/// Whether the supervisor still waits for the command.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Progress {
    Running,
    /// Its processes have exited, or are now to be killed.
    Finished,
}

pub struct RunningCommand {
    shell_pid: u32,
    shell_exit: Option<ReapedChild>,
    settings: CommandSettings,
    monitor: LimitMonitor,
    /// Set once the shell has exited by itself and has left other processes.
    drain: Option<Drain>,
    start_time: u64,
    /// When the time limit, or the grace period after SIGTERM, expires.
    deadline: u64,
    /// Whether the supervisor began to stop the command before the shell had exited.
    is_terminating: bool,
    exceeded_limit: Option<ExceededLimit>,
}

impl RunningCommand {
    pub fn new(shell_pid: u32, settings: CommandSettings) -> Self {
        let start_time = get_time_micros();
        Self {
            shell_pid,
            shell_exit: None,
            settings,
            monitor: LimitMonitor::new(settings, start_time),
            drain: None,
            start_time,
            deadline: start_time.saturating_add(settings.timeout_micros),
            is_terminating: false,
            exceeded_limit: None,
        }
    }

    /// The time until [`enforce_limits`](Self::enforce_limits) has work to do.
    pub fn get_micros_until_due(&self) -> u64 {
        self.monitor.next_sample_time.min(self.deadline).saturating_sub(get_time_micros())
    }

    pub fn reap_children(&mut self, tree: &mut ProcessTree) -> Progress {
        let reaped = tree.reap_children(Some(self.shell_pid));
        self.shell_exit = self.shell_exit.or(reaped.watched_child);
        if self.shell_exit.is_some() && reaped.is_empty {
            return Progress::Finished;
        }
        if self.shell_exit.is_some() && !self.is_terminating && self.drain.is_none() {
            self.drain = Some(Drain::new(get_time_micros()));
        }
        Progress::Running
    }

    pub fn send_signal(&self, signal: u32) -> Progress {
        // Once the shell is reaped, its pid may name another process group.
        if self.shell_exit.is_none() {
            let pid = self.shell_pid.cast_signed();
            // The shell has no group of its own until just before its `exec`.
            if send_signal(-pid, signal).is_err() {
                let _ = send_signal(pid, signal);
            }
        }
        Progress::Running
    }

    /// Sends SIGTERM, and starts the grace period.
    pub fn terminate(&mut self, tree: &mut ProcessTree) -> Result<Progress> {
        if self.drain.is_some() {
            return Ok(Progress::Finished);
        }
        if !core::mem::replace(&mut self.is_terminating, true) {
            tree.signal_all(SIGTERM)?;
            // A stopped process handles no signal until it is continued.
            tree.signal_all(SIGCONT)?;
            self.deadline = get_time_micros().saturating_add(self.settings.grace_micros);
        }
        Ok(Progress::Running)
    }

    /// Ends the wait for the command.
    pub fn abort(&mut self) -> Progress {
        self.is_terminating = self.drain.is_none();
        Progress::Finished
    }

    pub fn enforce_limits(&mut self, tree: &mut ProcessTree) -> Result<Progress> {
        let now = get_time_micros();
        if now >= self.monitor.next_sample_time {
            if let Some(limit) = tree.with_list(|procfs, list| self.monitor.sample(procfs, list, self.shell_pid))?? {
                self.exceeded_limit.get_or_insert(limit);
                return Ok(self.abort());
            }
            if let Some(drain) = &mut self.drain
                && tree.with_list(|procfs, list| drain.has_expired(procfs, list.as_slice(), now))?
            {
                return Ok(self.abort());
            }
        }
        if now < self.deadline {
            return Ok(Progress::Running);
        }
        if self.is_terminating || self.drain.is_some() {
            return Ok(self.abort());
        }
        self.exceeded_limit = Some(ExceededLimit::Time);
        self.terminate(tree)
    }

    /// Kills what is left of the command. It is an error if a process survives.
    pub fn finish(mut self, tree: &mut ProcessTree) -> Result<CommandEnd> {
        let orphan_count = if self.is_terminating || self.drain.is_none() { 0 } else { tree.count_live_processes() };
        let reaped = tree.kill_all(Some(self.shell_pid));
        let shell = self.shell_exit.or(reaped.watched_child).filter(|_| reaped.is_empty).ok_or(Errno(ECHILD))?;
        let exceeded_at_end = self.monitor.finish(&shell.usage, orphan_count);
        Ok(CommandEnd {
            wait_status: shell.wait_status,
            exceeded_limit: self.exceeded_limit.or(exceeded_at_end),
            peak_memory_bytes: self.monitor.peak_memory_bytes,
            orphan_count,
            duration_micros: get_time_micros() - self.start_time,
            was_stopped: self.is_terminating,
            low_disk: self.monitor.disk.find_low_disk(),
        })
    }
}
