//! What is taken from each command's process before it executes the command.

use crate::batch::SyscallBatch;
use crate::seccomp::Filter;
use prx_supervisor::protocol::PathListSlot;
use std::path::PathBuf;

/// `CAP_DAC_OVERRIDE`, with which root reads and writes another user's files.
pub const OVERRIDE_CAPABILITY: u32 = 1 << 1;
/// That and `CAP_FOWNER`, with which root also changes their modes.
pub const FILE_CAPABILITIES: u32 = OVERRIDE_CAPABILITY | 1 << 3;

/// The restrictions of a command, as data, so that they can be applied again to each command of a sandbox.
#[derive(Debug, Clone, Default)]
pub struct Confinement {
    /// The seccomp filter.
    pub filter: Filter,
    /// Whether the Landlock ruleset that the supervisor holds is enforced, as a new domain for each command.
    pub enforces_ruleset: bool,
    /// The mask of the capabilities that are not dropped.
    pub retained_capabilities: u32,
    /// The task count past which the kernel refuses more. Set it only where tasks are counted for each sandbox apart.
    pub max_tasks: Option<u32>,
    /// Set where the broker makes the command's connections.
    pub connections: Option<BrokeredConnections>,
}

/// What the broker lets a command connect to, besides its own listeners and the proxy.
#[derive(Debug, Clone)]
pub struct BrokeredConnections {
    /// The Unix sockets, and the directories in which they may lie.
    pub socket_paths: Vec<PathBuf>,
    /// Whether every host may be reached.
    pub allows_any_host: bool,
}

impl Confinement {
    /// Adds the steps that apply the filter, which is the slowest part.
    pub fn add_filter(&self, batch: &mut SyscallBatch<'_>) {
        batch.apply_filter(&self.filter);
    }

    /// Adds the other steps. They must come after the filter.
    pub fn add_restrictions(&self, batch: &mut SyscallBatch<'_>) {
        if let Some(connections) = &self.connections {
            batch.store_paths(PathListSlot::SocketPaths, &connections.socket_paths);
        }
        if self.enforces_ruleset {
            batch.enforce_ruleset();
        }
        batch.drop_capabilities(self.retained_capabilities);
        if let Some(max_tasks) = self.max_tasks {
            batch.limit_tasks(max_tasks);
        }
    }

    /// A batch with all steps.
    pub fn build_batch(&self) -> SyscallBatch<'static> {
        let mut batch = SyscallBatch::default();
        self.add_filter(&mut batch);
        self.add_restrictions(&mut batch);
        batch
    }
}
