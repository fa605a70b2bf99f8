//! `flock` with a timeout.
//!
//! A blocking `flock` waits for as long as the holder likes, and a holder that was stopped with SIGSTOP or Ctrl-Z never
//! releases it. The kernel offers no timeout, so a contended lock is polled with exponential backoff.

use crate::Config;
use std::fs::{File, TryLockError};
use std::time::{Duration, Instant};
use std::{io, iter};
use tokio_util::sync::CancellationToken;

/// How long prx waits for a lock that other processes hold only briefly.
pub const LOCK_TIMEOUT: Duration = Duration::from_secs(10);

/// A cancelled call still waits this long, so that ordinary contention does not keep it from recording its end.
const CANCELLED_TIMEOUT: Duration = Duration::from_secs(1);
const MIN_RETRY_DELAY: Duration = Duration::from_micros(50);
const MAX_RETRY_DELAY: Duration = Duration::from_millis(5);

/// Whether other holders are admitted.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum LockMode {
    /// Other shared holders are admitted.
    Shared,
    /// No other holder is admitted.
    Exclusive,
}

/// How long one operation may wait for a lock.
#[derive(Debug, Clone)]
pub struct LockWait {
    /// The longest wait.
    pub timeout: Duration,
    /// Cuts the wait short.
    pub cancel: CancellationToken,
}

impl LockWait {
    /// A wait that nothing cancels.
    pub fn new(timeout: Duration) -> Self {
        Self { timeout, cancel: CancellationToken::new() }
    }

    /// The wait of one call, which is no longer than its command may run.
    pub fn for_call(config: &Config, cancel: &CancellationToken) -> Self {
        let time_limit = config.resources.max_cpu_time_seconds.map_or(Duration::MAX, Duration::from_secs);
        Self { timeout: time_limit.min(LOCK_TIMEOUT), cancel: cancel.clone() }
    }

    /// A wait with the same cancellation token and another timeout.
    #[must_use]
    pub fn with_timeout(&self, timeout: Duration) -> Self {
        Self { timeout, cancel: self.cancel.clone() }
    }

    /// Starts the wait. The iterator yields the delay before each retry, and ends when the caller should give up.
    fn start_backoff(&self) -> impl Iterator<Item = Duration> {
        let start_time = Instant::now();
        let delays = iter::successors(Some(MIN_RETRY_DELAY), |delay| Some(MAX_RETRY_DELAY.min(*delay * 2)));
        delays.take_while(move |_| {
            let elapsed = start_time.elapsed();
            elapsed < self.timeout && (elapsed < CANCELLED_TIMEOUT || !self.cancel.is_cancelled())
        })
    }

    /// Repeats `attempt` while `is_contended` accepts its error. It blocks the thread.
    pub fn retry<T, E>(
        &self,
        mut attempt: impl FnMut() -> Result<T, E>,
        is_contended: impl Fn(&E) -> bool,
    ) -> Result<T, E> {
        let mut delays = self.start_backoff();
        loop {
            match attempt() {
                Err(error)
                    if is_contended(&error)
                        && let Some(delay) = delays.next() =>
                {
                    std::thread::sleep(delay)
                }
                outcome => return outcome,
            }
        }
    }
}

/// Locks `file` until it is unlocked or closed. It blocks the thread, so call it off the async threads.
///
/// # Errors
/// [`io::ErrorKind::TimedOut`] if the lock is still held after `timeout`.
pub fn lock_file(file: &File, mode: LockMode, timeout: Duration) -> io::Result<()> {
    let attempt = || match mode {
        LockMode::Shared => file.try_lock_shared(),
        LockMode::Exclusive => file.try_lock(),
    };
    match LockWait::new(timeout).retry(attempt, |error| matches!(error, TryLockError::WouldBlock)) {
        Ok(()) => Ok(()),
        Err(TryLockError::WouldBlock) => Err(build_timeout_error(timeout)),
        Err(TryLockError::Error(error)) => Err(error),
    }
}

/// Locks `file` exclusively, as [`lock_file`] does, but without blocking the thread.
pub async fn lock_file_async(file: &File, wait: &LockWait) -> io::Result<()> {
    let mut delays = wait.start_backoff();
    loop {
        match file.try_lock() {
            Err(TryLockError::WouldBlock) => {
                tokio::time::sleep(delays.next().ok_or_else(|| build_timeout_error(wait.timeout))?).await;
            }
            outcome => return Ok(outcome?),
        }
    }
}

/// The error for a lock that was still held after `timeout`.
fn build_timeout_error(timeout: Duration) -> io::Error {
    let message = format!(
        "another process still holds the lock after {timeout:?}; resume or end it (`lslocks` names it), and try again"
    );
    io::Error::new(io::ErrorKind::TimedOut, message)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_held_lock_times_out_and_a_released_lock_is_acquired() {
        let lock_path = tempfile::NamedTempFile::new().unwrap();
        let (holder, waiter) = (lock_path.reopen().unwrap(), lock_path.reopen().unwrap());
        lock_file(&holder, LockMode::Shared, Duration::ZERO).unwrap();

        let error = lock_file(&waiter, LockMode::Exclusive, Duration::from_millis(20)).unwrap_err();
        assert_eq!(error.kind(), io::ErrorKind::TimedOut);

        std::thread::spawn(move || drop(holder));
        lock_file(&waiter, LockMode::Exclusive, LOCK_TIMEOUT).unwrap();
    }
}
