//! The system calls that a command may not make, and those that the broker decides.

mod bpf;

use bpf::Action::{Allow, Ask, Fail};
use bpf::{Rules, has_any, is};
use libc::{EACCES, EPERM, c_long};
use prx_core::plan::{Plan, What};

/// A seccomp filter. Its fields say what else confines the command, and so what is left for the filter to do.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Filter {
    /// What keeps signals and scheduling changes to the command's own processes.
    pub processes: Processes,
    /// What keeps its connections in.
    pub sockets: Sockets,
    /// Whether the command shares the host's System V objects and message queues, which are then refused.
    pub shares_host_ipc: bool,
    /// Whether nothing else stops it from truncating a file by name, which is then refused.
    pub can_truncate_anything: bool,
    /// Whether it may make files setgid, as git does in a shared repository.
    allows_setgid: bool,
    is_root: bool,
}

/// What keeps a command from acting on other processes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Processes {
    /// A PID namespace in which the supervisor is PID 1.
    Namespace,
    /// There are other processes in sight.
    Shared {
        /// Whether Landlock stops signals to them.
        signals_are_scoped: bool,
        /// Whether a broker can be had. Without one, the command cannot name its own processes either.
        broker: bool,
    },
}

/// What keeps a command's connections in.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Sockets {
    /// Namespaces and mounts do, or the network is granted and Landlock guards Unix sockets.
    Unfiltered,
    /// The sandbox shares the host's network.
    Shared {
        /// Whether the network is granted, so that only Unix sockets need guarding.
        any_host: bool,
        /// Whether Landlock guards the Unix sockets that a datagram is sent to.
        datagrams_are_guarded: bool,
        /// Whether the broker can make connections. Without that, none is made.
        broker: bool,
    },
}

const SYS_FCHMODAT2: c_long = 452;

/// Calls that take a mode, with its position, and the position of the flags that say whether it is used.
const TAKE_A_MODE: &[(c_long, u32, Option<u32>)] = &[
    (libc::SYS_fchmod, 1, None),
    (libc::SYS_fchmodat, 2, None),
    (SYS_FCHMODAT2, 2, None),
    (libc::SYS_mknodat, 2, None),
    (libc::SYS_openat, 3, Some(2)),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_chmod, 1, None),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_creat, 1, None),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_mknod, 1, None),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_open, 2, Some(1)),
];

/// Calls that change an owner, with the position of the user. The group follows it.
const TAKE_AN_OWNER: &[(c_long, u32)] = &[
    (libc::SYS_fchown, 1),
    (libc::SYS_fchownat, 2),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_chown, 1),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_lchown, 1),
];

impl Default for Filter {
    /// What [`Filter::new`] gives for most plans.
    fn default() -> Self {
        Self {
            processes: Processes::Namespace,
            sockets: Sockets::Unfiltered,
            shares_host_ipc: false,
            can_truncate_anything: false,
            allows_setgid: false,
            is_root: nix::unistd::geteuid().is_root(),
        }
    }
}

impl Filter {
    /// The filter for a sandbox that has PID, IPC and mount namespaces, and keeps its own network in.
    pub fn new(plan: &Plan) -> Self {
        let is_setgid = |what: &What| matches!(what, What::Bind { node, .. } if node.mode & libc::S_ISGID != 0);
        let usual = Self::default();
        let has_setgid_workspace = plan.entries.iter().any(|at| at.path == plan.workspace && is_setgid(&at.what));
        Self { allows_setgid: has_setgid_workspace && !usual.is_root, ..usual }
    }

    /// Whether the filter hands calls to the broker.
    pub fn has_broker(&self) -> bool {
        matches!(self.processes, Processes::Shared { broker: true, .. })
            || matches!(self.sockets, Sockets::Shared { broker: true, .. })
    }

    pub(crate) fn compile(&self) -> Vec<u64> {
        let mut rules = Rules::default();
        self.guard_kernel(&mut rules);
        self.guard_files(&mut rules);
        self.guard_processes(&mut rules);
        self.guard_sockets(&mut rules);
        rules.compile()
    }

    fn guard_kernel(&self, rules: &mut Rules) {
        use libc::*;
        // The first two keep their flags in memory, where no filter can read them. Programs fall back from all.
        rules.always(&[SYS_clone3, SYS_openat2, SYS_memfd_secret], Fail(ENOSYS));
        rules.always(&[SYS_io_uring_setup, SYS_io_uring_enter, SYS_io_uring_register], Fail(ENOSYS));
        rules.always(&[SYS_add_key, SYS_request_key, SYS_keyctl], Fail(ENOSYS));
        rules.always(&[SYS_bpf, SYS_perf_event_open, SYS_userfaultfd, SYS_setns, SYS_syslog], Fail(EPERM));
        for call in [SYS_clone, SYS_unshare] {
            rules.add(call, &[has_any(0, CLONE_NEWUSER)], Fail(EPERM));
        }
        for request in [TIOCSTI, TIOCLINUX] {
            rules.add(SYS_ioctl, &[is(1, request)], Fail(EPERM));
        }
        if self.shares_host_ipc {
            rules.always(&[SYS_shmget, SYS_shmat, SYS_shmctl, SYS_semget, SYS_semop, SYS_semtimedop], Fail(ENOSYS));
            rules.always(&[SYS_semctl, SYS_msgget, SYS_msgsnd, SYS_msgrcv, SYS_msgctl], Fail(ENOSYS));
            rules.always(&[SYS_mq_open, SYS_mq_unlink], Fail(ENOSYS));
        }
    }

    fn guard_files(&self, rules: &mut Rules) {
        const CREATES: i32 = libc::O_CREAT | (libc::O_TMPFILE & !libc::O_DIRECTORY);
        let forbidden = libc::S_ISUID | if self.allows_setgid { 0 } else { libc::S_ISGID };
        for &(call, mode, flags) in TAKE_A_MODE {
            let tests: Vec<_> =
                flags.map(|flags| has_any(flags, CREATES)).into_iter().chain([has_any(mode, forbidden)]).collect();
            rules.add(call, &tests, Fail(EPERM));
            if let Some(flags) = flags.filter(|_| self.can_truncate_anything) {
                // An open for neither kind of writing truncates all the same.
                for access in [libc::O_RDONLY, libc::O_ACCMODE] {
                    rules.add(
                        call,
                        &[is(flags, libc::O_TRUNC | access).masked(libc::O_TRUNC | libc::O_ACCMODE)],
                        Fail(EACCES),
                    );
                }
            }
        }
        if self.can_truncate_anything {
            rules.always(&[libc::SYS_truncate], Fail(EACCES));
        }
        if self.is_root {
            // tar, cp and npm expect root to be able to give a file away, and stop if it cannot. The file stays root's.
            for &(call, user) in TAKE_AN_OWNER {
                rules.add(call, &[is(user, 0), is(user + 1, 0)], Allow);
                rules.always(&[call], Fail(0));
            }
        }
    }

    fn guard_processes(&self, rules: &mut Rules) {
        use libc::*;
        const SCHEDULERS: [c_long; 4] =
            [SYS_sched_setaffinity, SYS_sched_setscheduler, SYS_sched_setparam, SYS_sched_setattr];
        const IOPRIO_WHO_PROCESS: u32 = 1;
        // Lowering the supervisor's limits or priority would stop its sampling, and pass to later commands.
        rules.add(SYS_setpriority, &[is(0, PRIO_PROCESS).negated()], Fail(EPERM));
        rules.add(SYS_ioprio_set, &[is(0, IOPRIO_WHO_PROCESS).negated()], Fail(EPERM));
        let Processes::Shared { signals_are_scoped, broker } = self.processes else {
            SCHEDULERS.into_iter().for_each(|call| rules.add(call, &[is(0, 1)], Fail(EPERM)));
            rules.add(SYS_prlimit64, &[is(0, 1)], Fail(EPERM));
            rules.add(SYS_ioprio_set, &[is(1, 1)], Fail(EPERM));
            return rules.add(SYS_setpriority, &[is(1, 1)], Fail(EPERM));
        };
        let checked = if broker { Ask } else { Fail(EPERM) };
        let check_target = |rules: &mut Rules, call, target| rules.add(call, &[is(target, 0).negated()], checked);
        rules.add(SYS_prlimit64, &[is(2, 0), is(2, 0).on_high_half()], Allow);
        [SYS_setpriority, SYS_ioprio_set].into_iter().for_each(|call| check_target(rules, call, 1));
        SCHEDULERS.into_iter().chain([SYS_prlimit64]).for_each(|call| check_target(rules, call, 0));
        if !signals_are_scoped {
            const F_SETOWN_EX: u32 = 15;
            const SET_OWNER_REQUESTS: [u32; 2] = [0x8901, 0x8902];
            for call in [SYS_kill, SYS_tkill, SYS_tgkill, SYS_rt_sigqueueinfo, SYS_rt_tgsigqueueinfo] {
                check_target(rules, call, 0);
            }
            rules.always(&[SYS_pidfd_send_signal], Fail(ENOSYS));
            // A file's owner is sent a signal when it is ready.
            rules.add(SYS_fcntl, &[is(1, F_SETOWN)], checked);
            rules.add(SYS_fcntl, &[is(1, F_SETOWN_EX)], Fail(EPERM));
            SET_OWNER_REQUESTS.into_iter().for_each(|request| rules.add(SYS_ioctl, &[is(1, request)], Fail(EPERM)));
        }
    }

    fn guard_sockets(&self, rules: &mut Rules) {
        use libc::*;
        let kind = |kind: c_int| is(1, kind).masked(0xf);
        if let Sockets::Shared { any_host, datagrams_are_guarded, broker } = self.sockets {
            if !datagrams_are_guarded {
                // A datagram names its own destination, with no `connect` to check. A raw Unix socket is one too.
                for call in [SYS_socket, SYS_socketpair] {
                    let is_datagram = [is(0, AF_UNIX), kind(SOCK_STREAM).negated(), kind(SOCK_SEQPACKET).negated()];
                    rules.add(call, &is_datagram, Fail(EACCES));
                }
            }
            match (broker, any_host) {
                (true, _) => rules.always(&[SYS_connect, SYS_listen], Ask),
                (false, true) => rules.add(SYS_socket, &[is(0, AF_UNIX)], Fail(EACCES)),
                (false, false) => rules.always(&[SYS_connect, SYS_listen], Fail(EACCES)),
            }
            if !any_host {
                Self::allow_only_tcp(rules);
                rules.add(SYS_socket, &[is(0, AF_NETLINK), is(2, NETLINK_ROUTE).negated()], Fail(EACCES));
                rules.always(&[SYS_bind], if broker { Ask } else { Allow });
            }
        }
        // No namespace holds the other families, such as vsock.
        rules.add(
            SYS_socket,
            &[AF_UNIX, AF_INET, AF_INET6, AF_NETLINK].map(|family| is(0, family).negated()),
            Fail(EAFNOSUPPORT),
        );
        rules.add(SYS_socketpair, &[is(0, AF_UNIX).negated()], Fail(EAFNOSUPPORT));
    }

    /// Leaves no way to send but on a connection that the broker has made.
    fn allow_only_tcp(rules: &mut Rules) {
        use libc::*;
        const SO_BINDTOIFINDEX: c_int = 62;
        for family in [AF_INET, AF_INET6] {
            rules.add(SYS_socket, &[is(0, family), is(1, SOCK_STREAM).masked(0xf).negated()], Fail(EACCES));
            rules.add(
                SYS_socket,
                &[is(0, family), is(2, 0).negated(), is(2, IPPROTO_TCP).negated()],
                Fail(EPROTONOSUPPORT),
            );
        }
        for (call, flags) in [(SYS_sendto, 3), (SYS_sendmsg, 2), (SYS_sendmmsg, 3)] {
            rules.add(call, &[has_any(flags, MSG_FASTOPEN)], Fail(EOPNOTSUPP));
        }
        // With the first three a listener could share a port with one of the host's. The rest route packets elsewhere.
        let refused = [
            (SOL_SOCKET, SO_REUSEPORT, 0),
            (SOL_SOCKET, SO_BINDTODEVICE, EPERM),
            (SOL_SOCKET, SO_BINDTOIFINDEX, EPERM),
            (IPPROTO_IP, IP_OPTIONS, EPERM),
            (IPPROTO_IPV6, IPV6_RTHDR, EPERM),
            (IPPROTO_IPV6, IPV6_2292PKTOPTIONS, EPERM),
        ];
        for (level, option, errno) in refused {
            rules.add(SYS_setsockopt, &[is(1, level), is(2, option)], Fail(errno));
        }
    }
}
