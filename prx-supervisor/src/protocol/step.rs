//! The steps of a batch. prx writes batches with ordinary code, which may allocate and decide; the supervisor only
//! executes them.

use crate::kernel::Errno;

/// The size of a [`Step`]'s frame.
pub const STEP_BYTES: usize = 64;

/// The number of [`DescriptorSlot::MemoryDirectory`] slots.
pub const MAX_MEMORY_DIRECTORIES: u8 = 12;

wire_struct! {
    /// One operation of a batch.
    pub struct Step {
        /// What to do.
        pub operation: Operation,
        /// Which outcomes end the batch.
        pub error_policy: ErrorPolicy,
        /// The operation's arguments.
        pub arguments: [Argument; 6],
    }
}

wire_enum! {
    /// What a step does.
    pub enum Operation {
        /// Makes a system call.
        Syscall { number: u32 },
        /// Returns the next descriptor that came with the batch.
        TakeDescriptor,
        /// Writes the low bytes of the second argument to the address in the first.
        WriteValue { byte_count: u8 },
        /// Stores the descriptor in the first argument, which must stay open.
        StoreDescriptor { slot: DescriptorSlot },
        /// Stores the address of a list of paths. Each ends in NUL, and an empty one ends the list.
        StorePathList { slot: PathListSlot },
        /// Sends [`Reply::Ready`](super::Reply::Ready).
        ReportReady { sends_network: bool },
        /// Sends [`Reply::Descriptor`](super::Reply::Descriptor) with the first argument.
        SendDescriptor,
    }
}

wire_enum! {
    /// Which outcomes of a step end its batch. Steps that use the result of a tolerated failure are skipped.
    pub enum ErrorPolicy {
        /// Any failure does.
        RequireSuccess,
        /// Any failure but this one does.
        Tolerate { errno: Errno },
        /// None does.
        TolerateAny,
        /// Success does.
        RequireFailure,
    }
}

wire_enum! {
    /// An argument of a step.
    pub enum Argument {
        /// The number itself.
        Number { value: u64 },
        /// The address at this offset into the batch's data.
        Data { offset: u64 },
        /// The result of an earlier step of this batch.
        StepResult { index: u64 },
        /// The descriptor in this slot, or -1.
        Stored { slot: DescriptorSlot },
    }
}

impl Default for Argument {
    fn default() -> Self {
        Self::Number { value: 0 }
    }
}

wire_enum! {
    /// A descriptor that a batch leaves for the supervisor or for a later batch.
    pub enum DescriptorSlot {
        /// The socket on which the command reaches the proxy.
        ProxyListener,
        /// The seccomp descriptor from which the broker receives system calls. It lasts for one command.
        SeccompListener,
        /// The Landlock ruleset.
        Ruleset,
        /// The network namespace.
        Network,
        /// The directory of the command's cgroup. It lasts for one command.
        Cgroup,
        /// The directory of a cgroup around the whole sandbox, which enforces the memory limit.
        OuterCgroup,
        /// The root of the sandbox's POSIX message queues.
        MessageQueues,
        /// A directory whose file system is in memory, and counts towards the limit.
        MemoryDirectory { index: u8 },
    }
}

wire_enum! {
    /// A list of paths that a batch leaves for the supervisor. It lasts for one command.
    pub enum PathListSlot {
        /// The directories and sockets at which the broker lets the command connect. With it, the broker makes every
        /// connection.
        SocketPaths,
        /// Writable directories whose file systems keep a reserve.
        MonitoredDirectories,
        /// The private home.
        Home,
        /// Directories that must be unchanged, down to the mounts in them, for another command to follow.
        PrivateTrees,
        /// Directories outside those trees that must still be the same for another command to follow.
        PersistentDirectories,
        /// Paths that must be mount points for the command to start.
        RequiredMounts,
    }
}
