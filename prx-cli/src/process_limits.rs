//! The resource limits of prx's own process, as `prx serve` and `prx mcp` need them.

use crate::output;
use anyhow::Context;
use std::sync::RwLock;
use std::thread;

/// Enough for every connection and call that a server's own bounds allow.
const DESCRIPTOR_COUNT: u64 = 16384;

/// Keeps a long-lived process's heap small, and raises the soft `RLIMIT_NOFILE`, whose usual value of 1024 is too low
/// for 64 concurrent calls and their clients.
pub fn configure_server_process() {
    prx_linux::host::fix_allocator_thresholds();
    if let Err(error) = prx_linux::host::raise_descriptor_limit(DESCRIPTOR_COUNT) {
        output::print_error(format_args!("cannot raise the open file limit: {error}; raise `ulimit -n` if calls fail"));
    }
}

/// Fails unless `thread_count` more threads can run at the same time.
///
/// tokio's multi-thread runtime reports no such failure: it panics if it cannot start its first worker, and queues
/// blocking tasks forever if it can start only some.
pub fn check_thread_capacity(thread_count: usize) -> anyhow::Result<()> {
    let gate = RwLock::new(());
    thread::scope(|scope| {
        let _closed_gate = gate.write();
        (0..thread_count).try_for_each(|_| thread::Builder::new().spawn_scoped(scope, || drop(gate.read())).map(drop))
    })
    .with_context(|| format!("cannot start {thread_count} threads (raise `ulimit -u` or the cgroup's pids.max)"))
}
