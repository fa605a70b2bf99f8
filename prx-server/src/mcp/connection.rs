//! The state of one MCP connection.

use super::declined_forms::DeclinedForms;
use super::open_calls::OpenCalls;
use prx_shell::Registry;
use tokio::sync::Semaphore;
use tokio_util::task::TaskTracker;

/// One client's connection. It is one session, which owns the client's background jobs.
pub(super) struct Connection {
    pub registry: Registry,
    /// One permit per running call, up to `max_concurrent_calls`.
    pub call_permits: Semaphore,
    pub open_calls: OpenCalls,
    pub declined_forms: DeclinedForms,
    /// Tracks the calls in progress, so that shutdown can wait for them.
    pub calls: TaskTracker,
}

impl Connection {
    pub fn new(registry: Registry, calls: TaskTracker) -> Self {
        Self {
            call_permits: Semaphore::new(registry.config().server.max_concurrent_calls),
            registry,
            open_calls: OpenCalls::default(),
            declined_forms: DeclinedForms::default(),
            calls,
        }
    }
}
