//! Requests from prx, and replies from the supervisor.

use crate::kernel::Errno;

/// The size of the frame of a [`Request`] or a [`Reply`].
pub const MESSAGE_BYTES: usize = 96;

/// The most bytes that the batches of a sandbox's setup and of one command take together.
pub const MAX_BATCH_BYTES: usize = 1280 << 10;

/// The number of directories whose file systems can keep a reserve.
pub const MAX_MONITORED_DIRECTORIES: usize = 8;

wire_enum! {
    /// What prx asks of the supervisor.
    pub enum Request {
        /// The supervisor runs the batch.
        Run { batch: BatchHeader },
        /// The process that will become the next command runs the batch, while the supervisor continues.
        Delegate { batch: BatchHeader },
        /// As `Delegate`, for the batch that starts the command. The limits apply from here.
        Start { batch: BatchHeader, settings: CommandSettings },
        /// Sends a signal to the shell's process group.
        Signal { signal: u32 },
        /// Sends SIGTERM to every process, and kills them after the grace period.
        Terminate,
        /// Kills every process.
        Kill,
    }
}

wire_struct! {
    /// Describes the batch that follows a request: its [steps](super::Step), then their data.
    pub struct BatchHeader {
        /// The size of the steps and the data together, a multiple of eight.
        pub byte_count: u32,
        /// The number of steps.
        pub step_count: u32,
        /// The number by which a failure names the first step.
        pub first_step_number: u64,
    }
}

wire_struct! {
    /// The limits of one command, and what the supervisor must know of its sandbox.
    pub struct CommandSettings {
        /// The memory limit.
        pub memory_bytes: u64,
        /// The limit on live processes, besides the shell.
        pub max_processes: u64,
        /// The limit on threads and processes together.
        pub max_tasks: u64,
        /// The time limit.
        pub timeout_micros: u64,
        /// The time between SIGTERM and SIGKILL.
        pub grace_micros: u64,
        /// The space to keep free on each monitored file system. Zero is no reserve.
        pub disk_reserve_bytes: u64,
        /// The kernel's page size, which is not 4 KiB on every ARM64 host.
        pub page_bytes: u64,
        /// Whether the System V objects are the sandbox's own.
        pub has_own_ipc: bool,
        /// Whether the supervisor is in a network namespace that no other sandbox uses.
        pub has_own_network: bool,
        /// Whether the broker lets the command connect to every host.
        pub allows_any_host: bool,
        /// Whether another command may follow.
        pub is_reusable: bool,
    }
}

wire_enum! {
    /// What the supervisor reports.
    pub enum Reply {
        /// A batch has reached [`Operation::ReportReady`](super::Operation::ReportReady). It carries the network
        /// namespace, if that was requested and is stored.
        Ready { proxy_port: Option<u16> },
        /// It carries the descriptor that a batch has sent.
        Descriptor,
        /// A step has failed, so no command runs.
        StepFailed { step_number: u64, errno: Errno },
        /// A process or thread could not be created, so no command runs.
        SpawnFailed { errno: Errno },
        /// The supervisor's program could not be executed. The process that was to become it sends this.
        ExecFailed { errno: Errno },
        /// A required mount is gone, so no command runs.
        MountDetached,
        /// The supervisor has received `Start`. Until it has sent this, the command cannot run.
        Starting,
        /// It carries a connection to the proxy's port.
        Connection,
        /// No process of the command is left. It carries the private home, if there is one.
        Ended { end: CommandEnd },
    }
}

wire_struct! {
    /// How a command ended.
    pub struct CommandEnd {
        /// The shell's status, as `waitpid` returns it.
        pub wait_status: i32,
        /// The limit for which the supervisor ended the command.
        pub exceeded_limit: Option<ExceededLimit>,
        /// The most memory that its processes held at once.
        pub peak_memory_bytes: u64,
        /// How many processes outlived the shell, and were killed.
        pub orphan_count: u64,
        /// The time from the start until no process was left.
        pub duration_micros: u64,
        /// False if the shell exited by itself before a limit or a request reached it.
        pub was_stopped: bool,
        /// A file system that is below its reserve.
        pub low_disk: Option<LowDisk>,
    }
}

wire_struct! {
    /// A monitored directory whose file system is below its reserve.
    pub struct LowDisk {
        /// Its index in [`PathListSlot::MonitoredDirectories`](super::PathListSlot::MonitoredDirectories).
        pub directory_index: u8,
        /// The reserve of that file system.
        pub reserve_bytes: u64,
    }
}

wire_enum! {
    /// A limit for which the supervisor ends a command.
    pub enum ExceededLimit {
        /// The time limit.
        Time,
        /// The memory limit.
        Memory,
        /// The limit on live processes.
        Processes,
        /// The limit on threads and processes together.
        Tasks,
        /// The disk reserve.
        Disk,
    }
}

#[cfg(test)]
mod tests {
    use super::super::codec::{Frame, Wire};
    use super::super::step::Step;
    use super::*;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    /// Returns whether `frame` decodes.
    fn check_round_trip<T: Wire + PartialEq + core::fmt::Debug>(frame: Frame<MESSAGE_BYTES>) -> bool {
        let Some(value) = frame.decode::<T>() else { return false };
        assert_eq!(Frame::<MESSAGE_BYTES>::encode(&value).decode::<T>(), Some(value));
        true
    }

    #[test]
    fn unknown_tag_is_refused() {
        assert!(check_round_trip::<Request>(Frame([0; MESSAGE_BYTES])));
        assert!(!check_round_trip::<Request>(Frame([200; MESSAGE_BYTES])));
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 512, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn decoded_message_survives_a_round_trip(bytes in proptest::collection::vec(0..8_u8, MESSAGE_BYTES)) {
            let frame = Frame(bytes.try_into().unwrap());
            check_round_trip::<Request>(frame);
            check_round_trip::<Reply>(frame);
            check_round_trip::<Step>(Frame(frame.0.map(|byte| byte / 2)));
        }
    }
}
