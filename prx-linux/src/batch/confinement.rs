//! Steps that take rights away.

use super::builder::{Handle, SyscallBatch, number};
use crate::cpu_set::CpuSet;
use crate::host::{CAPABILITY_VERSION_3, get_kernel_version};
use crate::seccomp::Filter;
use prx_supervisor::protocol::{Argument, DescriptorSlot};
use std::os::fd::BorrowedFd;

const RULESET: Argument = Argument::Stored { slot: DescriptorSlot::Ruleset };

impl<'a> SyscallBatch<'a> {
    /// Moves to new mount and IPC namespaces.
    pub fn unshare_mounts_and_ipc(&mut self) {
        self.label_host_steps("make a mount namespace");
        self.add_syscall(libc::SYS_unshare, &[number(libc::CLONE_NEWNS | libc::CLONE_NEWIPC)]);
    }

    /// Has the command start in the cgroup with this directory. It must come before the first delegated batch.
    pub(crate) fn start_in_cgroup(&mut self, directory: BorrowedFd<'a>) {
        let directory = self.pass_descriptor(directory);
        self.store_descriptor(DescriptorSlot::Cgroup, directory);
    }

    /// Leaves the memory limit to the cgroup that the sandbox lies in, whose directory must stay open. When the kernel
    /// kills a process there, the supervisor ends the rest and reports the limit.
    pub fn rely_on_cgroup(&mut self, directory: Handle) {
        self.store_descriptor(DescriptorSlot::OuterCgroup, directory);
    }

    /// Sets the processors that may run the process.
    pub(crate) fn set_affinity(&mut self, processors: &CpuSet) {
        let set = self.add_words(&processors.0);
        self.add_syscall(libc::SYS_sched_setaffinity, &[number(0), number(size_of::<CpuSet>() as u64), set]);
    }

    /// Takes the Landlock ruleset that later steps add to and enforce.
    pub fn use_ruleset(&mut self, ruleset: BorrowedFd<'a>) {
        self.label_host_steps("pass the Landlock ruleset");
        let ruleset = self.pass_descriptor(ruleset);
        self.store_descriptor(DescriptorSlot::Ruleset, ruleset);
    }

    /// Adds a rule to the ruleset: these `LANDLOCK_ACCESS_FS` bits, at and beneath an open file.
    pub fn add_landlock_rule(&mut self, file: Handle, access: u64) {
        const PATH_BENEATH: u8 = 1;
        let rule = self.add_words(&[access, 0]);
        self.write_value(rule, 8, 4, file.0);
        self.add_syscall(libc::SYS_landlock_add_rule, &[RULESET, number(PATH_BENEATH), rule]);
    }

    /// Enforces the ruleset. A filter must have been applied first.
    pub(crate) fn enforce_ruleset(&mut self) {
        self.label_host_steps("enforce the Landlock ruleset");
        self.add_syscall(libc::SYS_landlock_restrict_self, &[RULESET]);
    }

    /// Forbids any gain of privilege, and applies a seccomp filter.
    pub(crate) fn apply_filter(&mut self, filter: &Filter) {
        self.label_host_steps("apply the seccomp filter");
        self.add_syscall(libc::SYS_prctl, &[number(libc::PR_SET_NO_NEW_PRIVS), number(1)]);
        let instructions = filter.compile();
        let (code, program) = (self.add_words(&instructions), self.add_words(&[instructions.len() as u64, 0]));
        self.write_value(program, 8, 8, code);
        // Before Linux 5.16 a filter also turns on a costly processor mitigation, unless told not to.
        let mut flags = libc::SECCOMP_FILTER_FLAG_SPEC_ALLOW;
        if filter.has_broker() {
            flags |= libc::SECCOMP_FILTER_FLAG_NEW_LISTENER;
            // Otherwise a signal restarts a call that the broker has already carried out.
            flags |= if get_kernel_version() >= (5, 19) { libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV } else { 0 };
        }
        let listener =
            self.add_syscall(libc::SYS_seccomp, &[number(libc::SECCOMP_SET_MODE_FILTER), number(flags), program]);
        if filter.has_broker() {
            self.store_descriptor(DescriptorSlot::SeccompListener, Handle(listener));
        }
    }

    /// Drops every capability but those in the mask `retained`. After [`apply_filter`](Self::apply_filter), not even
    /// root gets any back.
    pub(crate) fn drop_capabilities(&mut self, retained: u32) {
        self.label_host_steps("drop capabilities");
        let effective_and_permitted = u64::from(retained) << 32 | u64::from(retained);
        let (header, sets) =
            (self.add_words(&[CAPABILITY_VERSION_3.into()]), self.add_words(&[effective_and_permitted, 0, 0]));
        self.add_syscall(libc::SYS_capset, &[header, sets]);
    }

    /// Has the kernel refuse threads and processes a little past `max_tasks`, which stops a flood between two samples.
    /// It counts one sandbox's tasks only in a user namespace of its own, and never binds root.
    pub(crate) fn limit_tasks(&mut self, max_tasks: u32) {
        let limit = self.add_words(&[u64::from(max_tasks) + 64; 2]);
        // It fails if the user's own limit is lower.
        self.ignore_errors(|batch| {
            batch.add_syscall(libc::SYS_prlimit64, &[number(0), number(libc::RLIMIT_NPROC), limit])
        });
    }
}
