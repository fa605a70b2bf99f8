//! The last steps, which turn the waiting process into the command.

use super::builder::{Handle, SyscallBatch, number};
use prx_supervisor::protocol::Argument;
use std::ffi::OsString;
use std::os::fd::BorrowedFd;
use std::path::Path;

impl<'a> SyscallBatch<'a> {
    /// Sets the standard descriptors. Every other one closes at the `exec`.
    pub(crate) fn set_stdio(&mut self, stdin: Option<BorrowedFd<'a>>, stdout: BorrowedFd<'a>, stderr: BorrowedFd<'a>) {
        let null = Path::new("/dev/null");
        self.label_steps("set up the command's input and output, from", null);
        // The host's own /dev/null would let root change that file's mode through the descriptor.
        let stdin = match stdin {
            Some(stdin) => self.pass_descriptor(stdin),
            None => self.open((Handle::CWD, null)),
        };
        for (target, handle) in (0..).zip([stdin, self.pass_descriptor(stdout), self.pass_descriptor(stderr)]) {
            self.add_syscall(libc::SYS_dup3, &[handle.0, number(target)]);
            self.close(handle);
        }
    }

    pub(crate) fn set_descriptor_limit(&mut self, soft_limit: u64, hard_limit: u64) {
        let limits = self.add_words(&[soft_limit, hard_limit]);
        self.add_syscall(libc::SYS_prlimit64, &[number(0), number(libc::RLIMIT_NOFILE), limits]);
        // The tool that made the sandbox has set a lower hard limit, which stands.
        self.tolerate_error(libc::EPERM);
    }

    pub(crate) fn execute(&mut self, directory: &Path, argv: &[OsString], env: &[(OsString, OsString)]) {
        self.label_steps("enter", directory);
        self.add_syscall(libc::SYS_unshare, &[number(libc::CLONE_FS)]);
        // Docker's default filter refuses it. The supervisor's working directory then follows the shell's, and is unused.
        self.tolerate_error(libc::EPERM);
        // A session of its own leaves the command no terminal, and no process group outside to join.
        self.add_syscall(libc::SYS_setsid, &[]);
        let directory = self.add_string(directory);
        self.add_syscall(libc::SYS_chdir, &[directory]);

        let program = argv.first().map_or(Path::new(""), Path::new);
        self.label_steps("run", program);
        let program = self.add_string(program);
        let argv: Vec<Argument> = argv.iter().map(|word| self.add_string(word)).collect();
        let env: Vec<Argument> =
            env.iter().map(|(name, value)| self.add_string([name.as_os_str(), value].join("=".as_ref()))).collect();
        let (argv, env, no_signals) =
            (self.add_address_array(&argv), self.add_address_array(&env), self.add_words(&[0]));
        self.add_syscall(libc::SYS_rt_sigprocmask, &[number(libc::SIG_SETMASK), no_signals, number(0), number(8)]);
        self.add_syscall(libc::SYS_execve, &[program, argv, env]);
    }

    /// An array of addresses that ends in a null one.
    fn add_address_array(&mut self, items: &[Argument]) -> Argument {
        let array = self.add_words(&vec![0; items.len() + 1]);
        for (index, &item) in items.iter().enumerate() {
            self.write_value(array, index * 8, 8, item);
        }
        array
    }
}
