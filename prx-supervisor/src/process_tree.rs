//! Lists, signals and reaps the command's processes.
//!
//! The supervisor is PID 1 of their namespace or else their subreaper, so each of them is its descendant.

use crate::kernel::constants::{__NR_signalfd4, ECHILD, EPERM, ESRCH, O_CLOEXEC, O_NONBLOCK, SIGCHLD, SIGKILL};
use crate::kernel::syscalls::{Fd, PollFd, ReapedChild, get_own_pid, get_time_micros, poll, reap_child};
use crate::kernel::syscalls::{send_signal, to_signal_set};
use crate::kernel::{Errno, Result};
use crate::procfs::{Procfs, ShortPath};
use crate::shared_state::SpinLock;

/// How long killed processes get to die. Only one that is stuck in the kernel, or setuid, takes longer.
const KILL_TIMEOUT_MICROS: u64 = 10_000_000;
/// A flood of orphans must not keep the supervisor from enforcing the limits.
const MAX_REAPED_AT_ONCE: usize = 256;

/// The main thread's list. It is too large for a stack frame that lasts.
static PROCESS_LIST: SpinLock<ProcessList> = SpinLock::new(ProcessList::EMPTY);

pub struct ProcessTree {
    /// Readable when a child has exited.
    pub child_signals: Fd,
    /// Opened on first use, which is after the sandbox's root is set.
    procfs: Option<Procfs>,
}

/// The outcome of reaping.
#[derive(Default)]
pub struct Reaped {
    pub watched_child: Option<ReapedChild>,
    /// Whether no process is left.
    pub is_empty: bool,
}

impl ProcessTree {
    /// SIGCHLD must be blocked.
    pub fn new() -> Result<Self> {
        // SAFETY: the signal set is eight bytes long.
        let child_signals =
            unsafe { syscall!(__NR_signalfd4, -1, &to_signal_set(SIGCHLD), size_of::<u64>(), O_CLOEXEC | O_NONBLOCK) };
        Ok(Self { child_signals: Fd::from_result(child_signals)?, procfs: None })
    }

    pub fn get_procfs(&mut self) -> Result<&Procfs> {
        Ok(match &mut self.procfs {
            Some(procfs) => procfs,
            empty => empty.insert(Procfs::open()?),
        })
    }

    /// Calls `operation` with the process list, as it was last refreshed.
    pub fn with_list<R>(&mut self, operation: impl FnOnce(&Procfs, &mut ProcessList) -> R) -> Result<R> {
        let procfs = self.get_procfs()?;
        Ok(PROCESS_LIST.with_lock(|list| operation(procfs, list)))
    }

    /// Reaps the children that have exited, and returns that with `watched_pid` if it is among them.
    pub fn reap_children(&mut self, watched_pid: Option<u32>) -> Reaped {
        let _ = self.child_signals.read(&mut [0; 128]);
        let mut reaped = Reaped::default();
        for _ in 0..MAX_REAPED_AT_ONCE {
            match reap_child() {
                Ok(Some(child)) if Some(child.pid) == watched_pid => _ = reaped.watched_child.get_or_insert(child),
                Ok(Some(_)) => {}
                outcome => return Reaped { is_empty: matches!(outcome, Err(Errno(ECHILD))), ..reaped },
            }
        }
        let _ = send_signal(get_own_pid().cast_signed(), SIGCHLD);
        reaped
    }

    pub fn count_live_processes(&mut self) -> u64 {
        let count = self.with_list(|procfs, list| list.refresh(procfs).map(|()| list.count_live(procfs, None)));
        count.flatten().unwrap_or(0)
    }

    pub fn signal_all(&mut self, signal: u32) -> Result<()> {
        if get_own_pid() == 1 {
            let _ = send_signal(-1, signal);
            return Ok(());
        }
        self.with_list(|procfs, list| {
            if list.refresh(procfs).is_ok() {
                for pid in list.as_slice() {
                    let _ = send_signal(pid.cast_signed(), signal);
                }
            }
        })
    }

    /// Kills and reaps every process, or gives up after a timeout.
    pub fn kill_all(&mut self, watched_pid: Option<u32>) -> Reaped {
        let (mut watched_child, mut deadline) = (None, None);
        loop {
            let Reaped { watched_child: newly_reaped, is_empty } = self.reap_children(watched_pid);
            watched_child = watched_child.or(newly_reaped);
            if is_empty || get_time_micros() > *deadline.get_or_insert(get_time_micros() + KILL_TIMEOUT_MICROS) {
                return Reaped { watched_child, is_empty };
            }
            if get_own_pid() != 1 {
                self.kill_children();
            }
            let _ = self.signal_all(SIGKILL);
            let _ = poll(&mut [PollFd::new(Some(self.child_signals.0))], Some(10_000));
        }
    }

    /// Kills the supervisor's children at once, without first listing the rest, which a forking command could outrun.
    fn kill_children(&mut self) {
        let Ok(procfs) = self.get_procfs() else { return };
        let _ = procfs.for_each_child(get_own_pid(), |child| {
            let _ = send_signal(child.cast_signed(), SIGKILL);
            // A group with this number can only be the child's own, since its pid is not free until it is reaped.
            let _ = send_signal(-child.cast_signed(), SIGKILL);
        });
    }
}

/// The command's processes, zombies too.
pub struct ProcessList {
    count: usize,
    pids: [u32; 16384],
}

impl ProcessList {
    pub const EMPTY: Self = Self { count: 0, pids: [0; _] };

    pub fn refresh(&mut self, procfs: &Procfs) -> Result<()> {
        self.count = 0;
        let own_pid = get_own_pid();
        if own_pid == 1 {
            return procfs.for_each_numbered_entry(ShortPath::EMPTY.push_str("."), |pid| {
                if pid != own_pid {
                    self.push(pid);
                }
            });
        }
        procfs.for_each_child(own_pid, |child| self.push(child))?;
        let mut index = 0;
        while let Some(&parent) = self.as_slice().get(index) {
            // One that has exited meanwhile has left its children to the supervisor, for the next refresh to find.
            let _ = procfs.for_each_child(parent, |child| self.push(child));
            index += 1;
        }
        Ok(())
    }

    fn push(&mut self, pid: u32) {
        if let Some(target) = self.pids.get_mut(self.count) {
            (*target, self.count) = (pid, self.count + 1);
        }
    }

    pub fn as_slice(&self) -> &[u32] {
        self.pids.get(..self.count).unwrap_or_default()
    }

    pub fn is_full(&self) -> bool {
        self.count == self.pids.len()
    }

    /// How many of the listed processes are running.
    pub fn count_live(&self, procfs: &Procfs, excluded_pid: Option<u32>) -> u64 {
        let is_counted = |&&pid: &&u32| Some(pid) != excluded_pid && procfs.find_live_thread(pid).is_some();
        self.as_slice().iter().filter(is_counted).count() as u64
    }
}

/// Whether `task` is one of the command's. `ESRCH` if there is no such task.
pub fn is_descendant(procfs: &Procfs, task: u32) -> Result<bool> {
    let own_pid = get_own_pid();
    let search_ancestors = || {
        let mut parent = procfs.read_status(task).map_err(|_| Errno(ESRCH))?.parent_pid;
        while parent != own_pid && parent != 0 {
            parent = procfs.read_status(parent).map_err(|_| Errno(EPERM))?.parent_pid;
        }
        Ok(parent == own_pid)
    };
    // If an ancestor exits meanwhile, the task is reparented.
    search_ancestors().or_else(|_: Errno| search_ancestors())
}
