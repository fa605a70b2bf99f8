//! The process of the tool that makes a sandbox.

use crate::children::ChildHandle;
use crate::executable::open_supervisor_executable;
use crate::supervisor::Supervisor;
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use std::ffi::OsString;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::Weak;
use std::time::Duration;
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe::Receiver;
use tokio::time::{Instant, sleep, timeout};

/// The supervisor's program is the tool's standard output. So it needs no file, and no mount that shows the file.
const SUPERVISOR: &str = "/proc/self/fd/1";
/// How long a tool that has failed gets to say why and to exit.
const FAILURE_TIMEOUT: Duration = Duration::from_secs(2);
const EXIT_POLL_INTERVAL: Duration = Duration::from_millis(5);
const MESSAGE_BYTES: u64 = 2000;

/// A running tool. Dropping it kills the tool, unless it was [released](Self::release).
pub struct ToolProcess(Option<Child>);

impl ToolProcess {
    /// Starts `program` inside `namespaces`, on the supervisor. Gives prx's end of the control socket too.
    pub fn start(
        program: &Path,
        arguments: &[OsString],
        namespaces: &[BorrowedFd<'_>],
    ) -> io::Result<(Self, UnixStream)> {
        let (control, supervisor_end) = UnixStream::pair()?;
        let mut command = Command::new(program);
        command.args(arguments).arg(SUPERVISOR).env_clear();
        // Ctrl-C is for prx, which ends the command in good order.
        command
            .process_group(0)
            .stdin(OwnedFd::from(supervisor_end))
            .stdout(open_supervisor_executable()?.try_clone_to_owned()?)
            .stderr(Stdio::piped());
        let joined: Vec<i32> =
            namespaces.iter().filter(|fd| !is_own_user_namespace(**fd)).map(AsRawFd::as_raw_fd).collect();
        // This takes a `fork`, which is slow in a large host, so it is done only when needed.
        if !joined.is_empty() {
            // SAFETY: no argument is an address.
            let join = |&fd: &i32| nix::Error::result(unsafe { libc::setns(fd, 0) }).map(drop);
            // SAFETY: the closure only makes system calls, on descriptors that stay open until `spawn` returns.
            unsafe { command.pre_exec(move || Ok(joined.iter().try_for_each(join)?)) };
        }
        Ok((Self(Some(command.spawn()?)), control))
    }

    /// What a tool that has failed printed, on one line, or else how it ended.
    pub async fn read_stderr(mut self) -> String {
        let (Some(child), mut message) = (&mut self.0, Vec::new()) else { return String::new() };
        if let Some(Ok(stderr)) = child.stderr.take().map(|pipe| Receiver::from_owned_fd(pipe.into())) {
            let _ = timeout(FAILURE_TIMEOUT, stderr.take(MESSAGE_BYTES).read_to_end(&mut message)).await;
        }
        let message = String::from_utf8_lossy(&message).split_whitespace().collect::<Vec<_>>().join(" ");
        if !message.is_empty() {
            return prx_core::text::escape_control_characters(&message).into_owned();
        }
        let deadline = Instant::now() + FAILURE_TIMEOUT;
        while Instant::now() < deadline {
            if let Ok(Some(status)) = child.try_wait() {
                self.0 = None;
                return format!("it printed nothing and ended with {status}");
            }
            sleep(EXIT_POLL_INTERVAL).await;
        }
        "it printed nothing".into()
    }

    /// Lets the tool run on. It exits after `supervisor`.
    pub fn release(mut self, supervisor: &mut Supervisor) {
        if let Some(child) = self.0.take() {
            supervisor.adopt_host_process(child.id().cast_signed());
        }
    }
}

impl Drop for ToolProcess {
    fn drop(&mut self) {
        // A child has its id until it is reaped, and so long the group can be no other.
        if let Some(pid) = self.0.take().map(|child| child.id().cast_signed()) {
            let _ = killpg(Pid::from_raw(pid), Signal::SIGKILL);
            drop(ChildHandle::new(pid, Weak::new(), None));
        }
    }
}

/// The kernel refuses a move to the user namespace that a process is already in.
fn is_own_user_namespace(namespace: BorrowedFd<'_>) -> bool {
    let own = std::fs::metadata("/proc/self/ns/user");
    own.is_ok_and(|own| nix::sys::stat::fstat(namespace).is_ok_and(|other| other.st_ino == own.ino()))
}
