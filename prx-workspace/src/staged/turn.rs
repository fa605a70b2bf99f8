//! Applying one set of changes at a time, and remembering across a crash which were begun.
//!
//! A large apply holds the lock for longer than the lock timeout. So the holder updates the locked directory's
//! modification time as a heartbeat, and a waiter times out only once that stops, as it does under SIGSTOP.

use crate::error::{During, Result};
use crate::files::{Lock, create_private};
use crate::io_errors::{is_absent, is_caused_by_file};
use prx_core::durability::sync_with_ancestors;
use prx_core::file_lock::LOCK_TIMEOUT;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::time::{Duration, Instant, SystemTime};

/// How long a process waits for a holder that keeps sending heartbeats.
const MAX_LOCK_WAIT: Duration = Duration::from_secs(600);
/// How many heartbeats a holder sends in each lock timeout.
const HEARTBEATS_PER_TIMEOUT: u32 = 10;

/// Exists only while something is marked, so that every other call pays one failed `stat`.
const MARKS: &str = "staged/applying";

/// Whether an apply is under way, or was cut short.
pub fn is_apply_due(state_dir: &Path) -> bool {
    // After an I/O error the answer is unknown, and taking the turn reports it.
    fs::metadata(state_dir.join(MARKS)).err().is_none_or(|error| !is_caused_by_file(&error))
}

/// The sole right to apply changes from a state folder.
#[derive(Debug)]
pub struct Turn {
    marks: PathBuf,
    /// Dropping it ends the heartbeat thread.
    _heartbeat: Sender<()>,
    _lock: Lock,
}

impl Turn {
    /// Blocks until no other thread or process has the turn. It fails once the holder has been stopped for
    /// [`LOCK_TIMEOUT`], or after 10 minutes.
    pub fn wait(state_dir: &Path) -> Result<Self> {
        Self::wait_with_timeout(state_dir, LOCK_TIMEOUT)
    }

    fn wait_with_timeout(state_dir: &Path, timeout: Duration) -> Result<Self> {
        let directory = state_dir.join("staged");
        create_private(&directory).during("create", &directory)?;
        let _lock = acquire_lock(&directory, timeout).during("lock", &directory)?;
        let _heartbeat = start_heartbeat(&directory, timeout / HEARTBEATS_PER_TIMEOUT).during("open", &directory)?;
        Ok(Self { marks: state_dir.join(MARKS), _heartbeat, _lock })
    }

    /// Notes durably that the request `name` is about to be applied. The name is letters, digits, `-` and `_`.
    pub fn mark(&self, name: &str) -> Result<()> {
        let write = || {
            create_private(&self.marks)?;
            File::create(self.marks.join(name))?;
            sync_with_ancestors(&self.marks)
        };
        write().during("write in", &self.marks)
    }

    /// The requests that are marked. With the turn in hand, these are the ones whose prx died.
    pub fn marked(&self) -> Result<Vec<String>> {
        let entries = match fs::read_dir(&self.marks) {
            Err(error) if is_absent(&error) => return Ok(Vec::new()),
            other => other.during("list", &self.marks)?,
        };
        let names = entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()));
        names.collect::<io::Result<_>>().during("list", &self.marks)
    }

    /// Notes that nothing is left to do for the request `name`.
    pub fn unmark(&self, name: &str) {
        // A mark that stays is only looked at once more.
        let _ = fs::remove_file(self.marks.join(name));
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        let _ = fs::remove_dir(&self.marks);
    }
}

/// Locks `directory`, and waits another `timeout` whenever the holder has sent a heartbeat during the last one.
fn acquire_lock(directory: &Path, timeout: Duration) -> io::Result<Lock> {
    let start_time = Instant::now();
    loop {
        let last_heartbeat = fs::metadata(directory)?.modified()?;
        match Lock::acquire(directory, timeout) {
            Err(error)
                if error.kind() == io::ErrorKind::TimedOut
                    && start_time.elapsed() < MAX_LOCK_WAIT
                    && fs::metadata(directory)?.modified()? != last_heartbeat => {}
            other => return other,
        }
    }
}

/// Updates the modification time of `directory` each `interval`, until the returned sender is dropped.
fn start_heartbeat(directory: &Path, interval: Duration) -> io::Result<Sender<()>> {
    let directory = File::open(directory)?;
    let (sender, receiver) = mpsc::channel();
    // If the thread or an update fails, the apply is still correct; waiters only time out sooner.
    let _ = std::thread::Builder::new().spawn(move || {
        while receiver.recv_timeout(interval) == Err(RecvTimeoutError::Timeout) {
            let _ = directory.set_modified(SystemTime::now());
        }
    });
    Ok(sender)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_holder_without_heartbeats_causes_a_timeout() {
        let state = tempfile::tempdir().unwrap();
        let directory = state.path().join("staged");
        create_private(&directory).unwrap();
        let _holder = Lock::acquire(&directory, Duration::ZERO).unwrap();
        let error = Turn::wait_with_timeout(state.path(), Duration::from_millis(20)).unwrap_err();
        assert!(error.to_string().contains("another process still holds the lock after 20ms"), "{error}");
    }

    #[test]
    fn a_holder_with_heartbeats_is_awaited_past_the_timeout() {
        let state = tempfile::tempdir().unwrap();
        let holder = Turn::wait_with_timeout(state.path(), Duration::from_millis(100)).unwrap();
        std::thread::scope(|scope| {
            let waiter = scope.spawn(|| Turn::wait_with_timeout(state.path(), Duration::from_secs(1)));
            std::thread::sleep(Duration::from_millis(1500));
            drop(holder);
            waiter.join().unwrap().unwrap();
        });
    }
}
