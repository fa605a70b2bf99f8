//! Reaps the processes that prx starts: supervisors, and the tools that host them.
//!
//! Tearing a sandbox down takes longer than a short call, so a child is reaped in the background. Children that remain
//! when the program exits are reaped by an exit handler. Otherwise they would pass to PID 1 or a subreaper, and the
//! PID 1 of a container often leaves such orphans as zombies.

use crate::poll::wait_until_readable;
use nix::errno::Errno;
use nix::sys::wait::{Id, WaitPidFlag, WaitStatus, waitid};
use nix::unistd::Pid;
use std::any::Any;
use std::collections::BTreeMap;
use std::io;
use std::net::Shutdown;
use std::os::fd::{AsFd, FromRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::{Duration, Instant};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

/// How long the exit handler waits for all children together.
const EXIT_TIMEOUT: Duration = Duration::from_secs(2);

static CHILDREN: Mutex<BTreeMap<u64, Child>> = Mutex::new(BTreeMap::new());
/// The process that owns [`CHILDREN`]. A forked copy of it inherits the exit handler, but not the children.
static OWNER_PID: AtomicU32 = AtomicU32::new(0);

struct Child {
    pid: libc::pid_t,
    /// It names the child also if the host application has reaped it, and the pid has passed to another process.
    /// `None` if no descriptor was left.
    pidfd: Option<Arc<OwnedFd>>,
    /// Shutting this socket down makes the child exit.
    control: Weak<UnixStream>,
    /// Memory that the child may use until it is reaped.
    _memory: Option<Box<dyn Any + Send>>,
    /// Whether its [`ChildHandle`] is dropped. Until then it is not reaped here.
    is_released: bool,
}

impl Child {
    /// Reaps it if it is released and has exited. Returns whether it is gone.
    fn try_reap(&self) -> bool {
        let id = self.pidfd.as_ref().map_or(Id::Pid(Pid::from_raw(self.pid)), |pidfd| Id::PIDFd(pidfd.as_fd()));
        let flags = WaitPidFlag::WEXITED | WaitPidFlag::WNOHANG | WaitPidFlag::__WALL;
        self.is_released && waitid(id, flags) != Ok(WaitStatus::StillAlive)
    }
}

/// A child process, which is reaped after this is dropped and it has exited.
pub(crate) struct ChildHandle {
    pub pid: libc::pid_t,
    key: u64,
}

impl ChildHandle {
    pub fn new(pid: libc::pid_t, control: Weak<UnixStream>, memory: Option<Box<dyn Any + Send>>) -> Self {
        static NEXT_KEY: AtomicU64 = AtomicU64::new(0);
        let (key, pidfd) = (NEXT_KEY.fetch_add(1, Ordering::Relaxed), open_pidfd(pid).ok().map(Arc::new));
        let mut children = lock_children();
        let own_pid = std::process::id();
        match OWNER_PID.swap(own_pid, Ordering::Relaxed) {
            // SAFETY: the handler is a plain function that does not unwind.
            0 => _ = unsafe { libc::atexit(reap_at_exit) },
            owner_pid if owner_pid != own_pid => children.clear(),
            _ => {}
        }
        // A child is left here if its runtime stopped before it exited.
        children.retain(|_, child| !child.try_reap());
        children.insert(key, Child { pid, pidfd, control, _memory: memory, is_released: false });
        Self { pid, key }
    }
}

impl Drop for ChildHandle {
    fn drop(&mut self) {
        let key = self.key;
        let pidfd = lock_children().get_mut(&key).and_then(|child| {
            child.is_released = true;
            child.pidfd.clone()
        });
        if let (Some(pidfd), Ok(runtime)) = (pidfd, tokio::runtime::Handle::try_current()) {
            runtime.spawn(async move {
                // SAFETY: the registration keeps the descriptor open.
                let pidfd = unsafe { AsyncFd::register_with_interest(pidfd, Interest::READABLE) }?;
                drop(pidfd.readable().await?);
                let mut children = lock_children();
                if children.get(&key).is_some_and(Child::try_reap) {
                    children.remove(&key);
                }
                io::Result::Ok(())
            });
        }
    }
}

fn lock_children() -> MutexGuard<'static, BTreeMap<u64, Child>> {
    CHILDREN.lock().unwrap_or_else(PoisonError::into_inner)
}

extern "C" fn reap_at_exit() {
    if OWNER_PID.load(Ordering::Relaxed) != std::process::id() {
        return;
    }
    let mut children = lock_children();
    for child in children.values_mut() {
        child.is_released = true;
        if let Some(control) = child.control.upgrade() {
            // It fails only if the child has already closed its end.
            let _ = control.shutdown(Shutdown::Both);
        }
    }
    let deadline = Instant::now() + EXIT_TIMEOUT;
    children.retain(|_, child| {
        if let Some(pidfd) = child.pidfd.clone().or_else(|| open_pidfd(child.pid).ok().map(Arc::new)) {
            wait_until_readable(pidfd.as_fd(), deadline);
        }
        !child.try_reap()
    });
}

fn open_pidfd(pid: libc::pid_t) -> io::Result<OwnedFd> {
    // SAFETY: no argument is an address.
    let fd = Errno::result(unsafe { libc::syscall(libc::SYS_pidfd_open, pid, 0) })?;
    // SAFETY: the descriptor is new, and nothing else owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(i32::try_from(fd).map_err(io::Error::other)?) })
}
