//! The supervisor's request loop: build the sandbox, run a command, report its end, reset, and repeat.
//!
//! ```text
//! prx:         Run, Delegate ...          Start               Signal, Terminate, Kill ...          Delegate
//! supervisor:                     Ready          Starting     Connection ...               Ended             Ready
//! ```

use crate::batch::{Batch, Inbox};
use crate::broker::BrokerThreads;
use crate::command::{Progress, RunningCommand};
use crate::command_process::CommandProcess;
use crate::kernel::constants::{__NR_close_range, __NR_dup3, __NR_fcntl, __NR_prctl, __NR_setsid, AT_FDCWD, EINVAL};
use crate::kernel::constants::{F_SETFD, FD_CLOEXEC, O_CLOEXEC, O_DIRECTORY};
use crate::kernel::constants::{PR_SET_CHILD_SUBREAPER, PR_SET_DUMPABLE, PR_SET_NAME};
use crate::kernel::socket::accept_connection;
use crate::kernel::syscalls::{Fd, PollFd, block_and_reset_signals, exit_process, numeric_syscall, poll};
use crate::kernel::{Errno, Result};
use crate::process_tree::ProcessTree;
use crate::protocol::channel::{CONTROL_FD, ReceivedDescriptors, receive_bytes, send_reply};
use crate::protocol::{CommandSettings, DescriptorSlot, Frame, MESSAGE_BYTES, PathListSlot, Reply, Request};
use crate::shared_state::{clear_command_state, get_descriptor, has_path_list, iter_paths};
use crate::snapshot::{Snapshot, has_detached_mount};

struct Supervisor {
    inbox: Inbox,
    process: CommandProcess,
    tree: ProcessTree,
    broker: BrokerThreads,
    /// The sandbox as it was before its first command, if another may follow.
    snapshot: Option<Snapshot>,
}

/// Serves prx on the socket `control`, and exits.
///
/// # Safety
/// It takes over the whole process, which must have no other thread.
pub unsafe fn supervise(control: i32) -> ! {
    block_and_reset_signals();
    let Ok(tree) = detach_from_parent(control).and_then(|()| ProcessTree::new()) else { exit_process(1) };
    // SAFETY: this function never returns, so it makes only one inbox.
    let inbox = unsafe { Inbox::new() };
    let (process, broker) = Default::default();
    let mut supervisor = Supervisor { inbox, process, tree, broker, snapshot: None };
    while supervisor.serve_command() == Ok(true) {}
    // Whatever has gone wrong, prx's death included, no process outlives the supervisor.
    supervisor.tree.kill_all(None);
    exit_process(0)
}

/// Closes every inherited descriptor but the control socket, and leaves the parent's session.
fn detach_from_parent(control: i32) -> Result<()> {
    if control != CONTROL_FD {
        numeric_syscall!(__NR_dup3, control, CONTROL_FD, O_CLOEXEC)?;
    }
    numeric_syscall!(__NR_fcntl, CONTROL_FD, F_SETFD, FD_CLOEXEC)?;
    numeric_syscall!(__NR_close_range, CONTROL_FD + 1, u32::MAX)?;
    reserve_standard_descriptors()?;
    // Ctrl-C and a kill of prx's process group must not end the supervisor before it has ended the command.
    let _ = numeric_syscall!(__NR_setsid);
    numeric_syscall!(__NR_prctl, PR_SET_CHILD_SUBREAPER, 1)?;
    // SAFETY: the name ends in NUL.
    unsafe { syscall!(__NR_prctl, PR_SET_NAME, c"sandbox-init") }.map(drop)
}

/// Replaces descriptors 0 to 2, so that the last command's pipes close and nothing else takes their numbers.
fn reserve_standard_descriptors() -> Result<()> {
    (0..CONTROL_FD).try_for_each(|fd| numeric_syscall!(__NR_dup3, CONTROL_FD, fd, O_CLOEXEC).map(drop))
}

fn receive_request() -> Result<(Request, ReceivedDescriptors)> {
    let mut frame = Frame([0; MESSAGE_BYTES]);
    let fds = receive_bytes(CONTROL_FD, &mut frame.0, 0)?;
    Ok((frame.decode().ok_or(Errno(EINVAL))?, fds))
}

fn report_spawn_failure(&errno: &Errno) {
    send_reply(Reply::SpawnFailed { errno }, None);
}

impl Supervisor {
    /// Runs one command. Returns whether the sandbox can take another.
    fn serve_command(&mut self) -> Result<bool> {
        let (batch, settings) = self.run_setup_batches()?;
        let mut command = self.start_command(batch, settings)?;
        self.wait_for_command(&mut command)?;
        let end = command.finish(&mut self.tree)?;

        reserve_standard_descriptors()?;
        let home = iter_paths(PathListSlot::Home).next().and_then(|path| Fd::open(AT_FDCWD, path, O_DIRECTORY).ok());
        send_reply(Reply::Ended { end }, home.as_ref().map(|home| home.0));
        drop(home);
        Ok(settings.is_reusable && self.reset(&settings))
    }

    /// Serves requests up to the one that starts a command, whose batch it returns.
    fn run_setup_batches(&mut self) -> Result<(Batch, CommandSettings)> {
        loop {
            let mut fds = [Some(CONTROL_FD), Some(self.tree.child_signals.0)].map(PollFd::new);
            let _ = poll(&mut fds, None);
            let [has_request, has_child_signal] = fds.map(|fd| fd.is_ready());
            // The command's process has failed in a batch, or was killed.
            if has_child_signal && self.tree.reap_children(None).is_empty && self.process.pid.is_some() {
                return Err(Errno(EINVAL));
            }
            if !has_request {
                continue;
            }
            match receive_request()? {
                (Request::Run { batch }, fds) => self.inbox.receive_batch(batch, fds)?.run()?,
                (Request::Delegate { batch }, fds) => {
                    let batch = self.inbox.receive_batch(batch, fds)?;
                    self.process.delegate_batch(batch).inspect_err(report_spawn_failure)?;
                }
                (Request::Start { batch, settings }, fds) => {
                    return Ok((self.inbox.receive_batch(batch, fds)?, settings));
                }
                // prx sent it before it learned of the last command's end.
                (Request::Signal { .. } | Request::Terminate | Request::Kill, _) => {}
            }
        }
    }

    fn start_command(&mut self, batch: Batch, settings: CommandSettings) -> Result<RunningCommand> {
        // The command has the same user, and must not trace the supervisor or take its descriptors. This cannot come
        // earlier: the id maps of a process that is not dumpable belong to root.
        numeric_syscall!(__NR_prctl, PR_SET_DUMPABLE, 0).inspect_err(report_spawn_failure)?;
        if has_detached_mount() {
            send_reply(Reply::MountDetached, None);
            return Err(Errno(EINVAL));
        }
        if settings.is_reusable && self.snapshot.is_none() {
            // Without one, the sandbox serves only this command.
            self.snapshot = Snapshot::capture(&settings, &mut self.tree).ok();
        }
        self.broker.start(settings.allows_any_host).inspect_err(report_spawn_failure)?;
        send_reply(Reply::Starting, None);
        // This batch ends in the command's `execve`.
        let shell_pid = self.process.delegate_batch(batch).inspect_err(report_spawn_failure)?;
        Ok(RunningCommand::new(shell_pid, settings))
    }

    /// Returns when the command has ended, or is to be killed.
    fn wait_for_command(&mut self, command: &mut RunningCommand) -> Result<()> {
        loop {
            // A broker that makes the connections also accepts them.
            let listener =
                get_descriptor(DescriptorSlot::ProxyListener).filter(|_| !has_path_list(PathListSlot::SocketPaths));
            let mut fds = [Some(CONTROL_FD), Some(self.tree.child_signals.0), listener].map(PollFd::new);
            let _ = poll(&mut fds, Some(command.get_micros_until_due()));
            let [has_request, has_child_signal, has_connection] = fds.map(|fd| fd.is_ready());
            if has_connection && let Some(Ok(connection)) = listener.map(accept_connection) {
                send_reply(Reply::Connection, Some(connection.0));
            }
            if has_child_signal && command.reap_children(&mut self.tree) == Progress::Finished {
                return Ok(());
            }
            if has_request {
                let progress = match receive_request()?.0 {
                    Request::Signal { signal } => command.send_signal(signal),
                    Request::Terminate => command.terminate(&mut self.tree)?,
                    Request::Kill => command.abort(),
                    Request::Run { .. } | Request::Delegate { .. } | Request::Start { .. } => {
                        return Err(Errno(EINVAL));
                    }
                };
                if progress == Progress::Finished {
                    return Ok(());
                }
            }
            if command.enforce_limits(&mut self.tree)? == Progress::Finished {
                return Ok(());
            }
        }
    }

    /// Returns whether the sandbox is as it was before its first command.
    fn reset(&mut self, settings: &CommandSettings) -> bool {
        let is_unchanged = self.snapshot.as_ref().is_some_and(|snapshot| snapshot.matches(settings, &mut self.tree));
        if !is_unchanged || !self.broker.join() {
            return false;
        }
        clear_command_state();
        self.process.reset();
        // SAFETY: the command's processes and the broker's threads have exited, and the path lists are cleared.
        unsafe { self.inbox.clear() };
        true
    }
}
