//! Runs blocking work off the async threads.
//!
//! tokio's `spawn_blocking` panics when the process may start no thread, as under a low `ulimit -u` or a container's
//! PID limit, and makes the runtime's shutdown wait for work that cannot be cancelled. Detached threads do neither.

use std::io;
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread::{self, ThreadId};
use std::time::Duration;
use tokio::sync::{Semaphore, oneshot};

/// How long a thread waits for more work before it exits.
const IDLE_TIMEOUT: Duration = Duration::from_secs(10);

type Work = Box<dyn FnOnce() + Send>;

/// Starts `work` on another thread, or runs it here if no thread can be started.
pub fn spawn_or_run(work: impl FnOnce() + Send + 'static) {
    if let Err((work, _)) = try_spawn(Box::new(work)) {
        work();
    }
}

/// Returns the value of `work`, which must take a bounded time: without a thread, it blocks the caller's.
/// It continues if the future is dropped.
///
/// # Errors
/// If `work` panics.
pub async fn run_blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> io::Result<T> {
    let (sender, receiver) = oneshot::channel();
    spawn_or_run(move || drop(sender.send(work())));
    receiver.await.map_err(|_| io::Error::other("a worker thread panicked"))
}

/// As [`run_blocking`], for work that a peer can prolong, such as a DNS lookup.
///
/// # Errors
/// Also if no thread can be started. `operation` completes "cannot start a thread to ...".
pub async fn run_on_thread<T: Send + 'static>(
    operation: &str,
    work: impl FnOnce() -> T + Send + 'static,
) -> io::Result<T> {
    /// Bounds the threads that outlive their callers.
    static THREAD_PERMITS: Semaphore = Semaphore::const_new(512);

    let permit = THREAD_PERMITS.acquire().await.map_err(io::Error::other)?;
    let (sender, receiver) = oneshot::channel();
    try_spawn(Box::new(move || drop((sender.send(work()), permit)))).map_err(|(_, error)| {
        let message = format!("cannot start a thread to {operation}: {error}; check the process limit (ulimit -u)");
        io::Error::new(error.kind(), message)
    })?;
    receiver.await.map_err(|_| io::Error::other(format!("the thread that was to {operation} panicked")))
}

/// Hands `work` to an idle thread or a new one. Returns it with the error if no thread can be started.
fn try_spawn(work: Work) -> Result<(), (Work, io::Error)> {
    let idle_worker = lock_idle_workers().pop();
    let sender = match idle_worker {
        Some((_, sender)) => sender,
        None => {
            // A failed spawn drops its closure, so the work is sent only to a thread that exists.
            let (sender, receiver) = mpsc::channel();
            let own_sender = sender.clone();
            match thread::Builder::new().name("prx-blocking".into()).spawn(move || run_worker(&own_sender, &receiver)) {
                Ok(_) => sender,
                Err(error) => return Err((work, error)),
            }
        }
    };
    sender.send(work).map_err(|unsent| (unsent.0, io::ErrorKind::BrokenPipe.into()))
}

fn run_worker(sender: &Sender<Work>, receiver: &Receiver<Work>) {
    let own_id = thread::current().id();
    loop {
        if let Ok(work) = receiver.recv_timeout(IDLE_TIMEOUT) {
            work();
            lock_idle_workers().push((own_id, sender.clone()));
            continue;
        }
        // A worker that is not listed has been taken, and its work is on the way.
        let mut idle_workers = lock_idle_workers();
        if let Some(index) = idle_workers.iter().position(|(id, _)| *id == own_id) {
            idle_workers.remove(index);
            return;
        }
    }
}

fn lock_idle_workers() -> MutexGuard<'static, Vec<(ThreadId, Sender<Work>)>> {
    static IDLE_WORKERS: Mutex<Vec<(ThreadId, Sender<Work>)>> = Mutex::new(Vec::new());
    IDLE_WORKERS.lock().unwrap_or_else(PoisonError::into_inner)
}
