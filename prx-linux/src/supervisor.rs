//! prx's end of the control socket of a supervisor.

use crate::batch::{Handle, StepLabel, SyscallBatch};
use crate::children::ChildHandle;
use crate::cpu_set::CpuSet;
use crate::executable::open_supervisor_executable;
use crate::poll::{has_events, wait_until_readable};
use crate::spawn::{Namespaces, spawn_supervisor};
use nix::poll::PollFlags;
use prx_core::backend::BackendError;
use prx_supervisor::kernel::Errno;
use prx_supervisor::protocol::channel::{send_bytes, try_receive_reply};
use prx_supervisor::protocol::{BatchHeader, Frame, MAX_BATCH_BYTES, MESSAGE_BYTES, Reply, Request};
use std::io;
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

/// How long a supervisor in another program's sandbox may take to read a batch.
const SEND_TIMEOUT: Duration = Duration::from_secs(10);

pub(crate) const SEE_DOCTOR: &str = "`prx doctor` shows what works on this host";

/// A connection to a supervisor. Dropping it ends the supervisor.
///
/// Batches are sent without waiting, and the first failure comes back from the next wait.
pub struct Supervisor {
    /// Made at the first wait, so that a supervisor can start before a runtime does.
    registration: Option<AsyncFd<i32>>,
    control: Arc<UnixStream>,
    /// The supervisor itself, or the program that hosts it.
    process: Option<ChildHandle>,
    sent: SentBatches,
    send_error: Option<io::Error>,
    /// The affinity to restore in a supervisor that is pinned, and then in the command's process.
    supervisor_affinity: Option<CpuSet>,
    command_affinity: Option<CpuSet>,
}

/// The batches that the supervisor holds: those since its start or its last reset.
#[derive(Default)]
struct SentBatches {
    /// Each with the number of the first step that it applies to.
    labels: Vec<(u64, StepLabel)>,
    step_count: u64,
    byte_count: usize,
}

/// What a sandbox has once its batches have run.
#[derive(Debug)]
pub struct Endpoints {
    pub(crate) proxy_port: Option<u16>,
    pub(crate) network: Option<OwnedFd>,
}

/// Why a sandbox could not be built. No command has run.
#[derive(Debug, thiserror::Error)]
#[error("cannot {operation}: {source}")]
pub struct SetupError {
    /// The step that failed.
    pub operation: String,
    /// Whether the host refuses that step, whatever the plan.
    pub is_host_refusal: bool,
    /// The kernel's error.
    pub source: io::Error,
}

impl From<SetupError> for BackendError {
    fn from(error: SetupError) -> Self {
        Self::NotStarted(format!("{error}; {SEE_DOCTOR}"))
    }
}

impl Supervisor {
    /// Starts a supervisor as a child of this process.
    pub fn spawn(namespaces: Namespaces<'_>) -> Result<Self, SetupError> {
        let to_error = |operation: &str, is_host_refusal, source| SetupError {
            operation: operation.into(),
            is_host_refusal,
            source,
        };
        let (control, supervisor_end) = UnixStream::pair().map_err(|error| to_error("make a socket", false, error))?;
        let control = Arc::new(control);
        let executable =
            open_supervisor_executable().map_err(|error| to_error("prepare the supervisor's program", false, error))?;
        let process = spawn_supervisor(executable, supervisor_end.as_fd(), &control, namespaces).map_err(|error| {
            let is_shortage =
                matches!(error.raw_os_error(), Some(libc::EAGAIN | libc::ENOMEM | libc::EMFILE | libc::ENFILE));
            match namespaces {
                Namespaces::New if !is_shortage => to_error("make a user namespace", true, error),
                _ => to_error("start a process", false, error),
            }
        })?;
        Ok(Self::new(control, Some(process)))
    }

    /// Takes over the supervisor at the other end of `control`, which another program has started.
    pub fn attach(control: UnixStream) -> io::Result<Self> {
        control.set_nonblocking(false)?;
        control.set_write_timeout(Some(SEND_TIMEOUT))?;
        Ok(Self::new(Arc::new(control), None))
    }

    fn new(control: Arc<UnixStream>, process: Option<ChildHandle>) -> Self {
        Self {
            registration: None,
            control,
            process,
            sent: SentBatches::default(),
            send_error: None,
            supervisor_affinity: None,
            command_affinity: None,
        }
    }

    /// Takes over the child `pid`, which hosts this supervisor and exits after it.
    #[cfg(feature = "hosted")]
    pub(crate) fn adopt_host_process(&mut self, pid: libc::pid_t) {
        self.process = Some(ChildHandle::new(pid, Arc::downgrade(&self.control), None));
    }

    /// The pid of the supervisor, or of the program that hosts it. `None` if neither is a child of this process.
    pub fn get_pid(&self) -> Option<i32> {
        self.process.as_ref().map(|process| process.pid)
    }

    /// Has the supervisor itself run `batch`.
    pub fn run_batch(&mut self, batch: SyscallBatch<'_>) {
        self.send_batch(batch, |batch| Request::Run { batch });
    }

    /// Has the process that will become the command run `batch`, after all that the supervisor has run so far.
    /// That process starts with the first such batch, in the namespaces that the supervisor has then.
    pub fn delegate_batch(&mut self, mut batch: SyscallBatch<'_>) {
        if let Some(affinity) = self.command_affinity.take() {
            batch.set_affinity(&affinity);
        }
        self.send_batch(batch, |batch| Request::Delegate { batch });
    }

    /// As [`delegate_batch`](Self::delegate_batch). One [`wait_until_ready`](Self::wait_until_ready) must follow.
    pub fn delegate_with_report(&mut self, mut batch: SyscallBatch<'_>) {
        batch.report_ready(true);
        self.delegate_batch(batch);
    }

    /// Waits until the oldest batch that asks for a report, and every batch before it, has run.
    pub async fn wait_until_ready(&mut self) -> Result<Endpoints, SetupError> {
        match self.receive_setup_reply().await? {
            (Reply::Ready { proxy_port }, network) => Ok(Endpoints { proxy_port, network }),
            (failure, _) => Err(self.explain_failure(failure)),
        }
    }

    /// Waits until the supervisor has received the command. After an error, the command has not run.
    pub(crate) async fn wait_until_starting(&mut self) -> Result<(), SetupError> {
        match self.receive_reply().await {
            Ok((Reply::Starting, _)) => Ok(()),
            Ok((failure, _)) => Err(self.explain_failure(failure)),
            Err(error) if matches!(error.kind(), io::ErrorKind::BrokenPipe | io::ErrorKind::ConnectionReset) => {
                Err(to_channel_error(error))
            }
            // A failure on this side says nothing of the command, which the next receive reports as lost.
            Err(_) => Ok(()),
        }
    }

    /// Has the supervisor open `paths`. [`receive_descriptor`](Self::receive_descriptor) returns each in turn.
    pub fn request_descriptors(&mut self, paths: &[&str]) {
        let mut batch = SyscallBatch::default();
        for path in paths.iter().map(Path::new) {
            batch.label_steps("open", path);
            let file = batch.open((Handle::CWD, path));
            batch.send_descriptor(file);
            batch.close(file);
        }
        self.run_batch(batch);
    }

    /// The next file that was [requested](Self::request_descriptors).
    pub async fn receive_descriptor(&mut self) -> Result<OwnedFd, SetupError> {
        match self.receive_setup_reply().await? {
            (Reply::Descriptor, file) => file.ok_or_else(|| to_channel_error(nix::Error::EMFILE.into())),
            (failure, _) => Err(self.explain_failure(failure)),
        }
    }

    /// On a host with two processors, pins a new supervisor and its child to the one that this thread is not on, until
    /// [`run_and_unpin`](Self::run_and_unpin). The scheduler often queues them behind this thread while that one is
    /// idle.
    pub fn pin_to_other_processor(&mut self) {
        if let (Some(pid), Some(allowed), Some(current)) =
            (self.get_pid(), CpuSet::get_affinity(), CpuSet::get_current())
            && allowed.count_processors() == 2
            && allowed.subtract(current).apply_to(pid)
        {
            self.supervisor_affinity = Some(allowed);
        }
    }

    /// As [`run_batch`](Self::run_batch), for a caller that is about to wait. A pinned supervisor runs it on this
    /// thread's processor, and is then unpinned, as the command's process is from its next batch on.
    pub fn run_and_unpin(&mut self, mut batch: SyscallBatch<'_>) {
        if let Some(affinity) = self.supervisor_affinity.take() {
            if let (Some(pid), Some(current)) = (self.get_pid(), CpuSet::get_current()) {
                current.apply_to(pid);
            }
            batch.set_affinity(&affinity);
            self.command_affinity = Some(affinity);
        }
        self.run_batch(batch);
    }

    pub(crate) fn send_batch(&mut self, mut batch: SyscallBatch<'_>, to_request: impl FnOnce(BatchHeader) -> Request) {
        let first_step_number = self.sent.step_count;
        let labels = batch.labels.drain(..).map(|(index, label)| (first_step_number + index as u64, label));
        self.sent.labels.extend(labels);
        self.sent.step_count += batch.steps.len() as u64;
        self.sent.byte_count += batch.count_bytes();
        match (u32::try_from(batch.count_bytes()), u32::try_from(batch.steps.len())) {
            _ if batch.has_nul => self.abort_sending(libc::EINVAL),
            (Ok(byte_count), Ok(step_count)) if self.sent.byte_count <= MAX_BATCH_BYTES => {
                let request = to_request(BatchHeader { byte_count, step_count, first_step_number });
                let fds: Vec<i32> = batch.fds.iter().map(AsRawFd::as_raw_fd).collect();
                self.send_message(&batch.encode(&Frame::<MESSAGE_BYTES>::encode(&request).0), &fds);
            }
            _ => self.abort_sending(libc::E2BIG),
        }
    }

    /// Sends a request that has no batch.
    pub(crate) fn send_request(&mut self, request: Request) {
        self.send_message(&Frame::<MESSAGE_BYTES>::encode(&request).0, &[]);
    }

    fn send_message(&mut self, message: &[u8], fds: &[i32]) {
        match send_bytes(self.control.as_raw_fd(), message, fds).map_err(|Errno(errno)| errno.cast_signed()) {
            // A supervisor that has failed has reported why before it closed its end.
            Ok(()) | Err(libc::EPIPE | libc::ECONNRESET) => {}
            Err(errno) => self.abort_sending(errno),
        }
    }

    /// Later batches must not run without the one that could not be sent.
    fn abort_sending(&mut self, errno: i32) {
        self.send_error.get_or_insert(io::Error::from_raw_os_error(errno));
        let _ = self.control.shutdown(std::net::Shutdown::Write);
    }

    pub(crate) fn take_send_error(&mut self) -> Option<io::Error> {
        self.send_error.take()
    }

    /// To be called when the supervisor frees its batches, which is after each command.
    pub(crate) fn forget_sent_batches(&mut self) {
        self.sent = SentBatches::default();
    }

    async fn receive_setup_reply(&mut self) -> Result<(Reply, Option<OwnedFd>), SetupError> {
        if let Some(error) = self.send_error.take() {
            return Err(to_channel_error(error));
        }
        // Such a reply is often there already, and the runtime would first have to poll for it.
        match try_receive(self.control.as_raw_fd()) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => self.receive_reply().await,
            received => received,
        }
        .map_err(to_channel_error)
    }

    /// The next reply, with the descriptor that it carries.
    pub(crate) async fn receive_reply(&mut self) -> io::Result<(Reply, Option<OwnedFd>)> {
        let fd = self.control.as_raw_fd();
        let registration = match &mut self.registration {
            Some(registration) => registration,
            // SAFETY: `control` never changes, and is dropped after the registration.
            empty => empty.insert(unsafe { AsyncFd::register_with_interest(fd, Interest::READABLE) }?),
        };
        registration.async_io(Interest::READABLE, |&fd| try_receive(fd)).await
    }

    /// Blocks until the command has ended or the supervisor has exited, but no longer than `timeout`.
    pub(crate) fn wait_for_end(&self, timeout: Duration) {
        let deadline = Instant::now() + timeout;
        while wait_until_readable(self.control.as_fd(), deadline) {
            match try_receive(self.control.as_raw_fd()) {
                Ok((Reply::Ended { .. }, _)) => return,
                Err(error) if error.kind() != io::ErrorKind::WouldBlock => return,
                _ => {}
            }
        }
    }

    /// Whether the supervisor is alive, and has sent nothing.
    pub(crate) fn is_idle(&self) -> bool {
        !has_events(self.control.as_fd(), PollFlags::POLLIN)
    }

    /// The error for a reply that is not the expected one.
    pub(crate) fn explain_failure(&self, reply: Reply) -> SetupError {
        let (operation, is_host_refusal, Errno(errno)) = match reply {
            Reply::StepFailed { step_number, errno } => {
                match self.sent.labels.iter().rev().find(|(first_step, _)| *first_step <= step_number) {
                    Some((_, label)) => (label.to_string(), label.is_host_dependent, errno),
                    None => ("set up the sandbox".into(), false, errno),
                }
            }
            Reply::MountDetached => {
                let source = io::Error::other("one of its mount points was removed; try again");
                return SetupError { operation: "use the sandbox".into(), is_host_refusal: false, source };
            }
            Reply::SpawnFailed { errno } => ("start a process".into(), false, errno),
            // A security module may forbid it only inside a user namespace.
            Reply::ExecFailed { errno } => {
                let is_refused = matches!(errno.0.cast_signed(), libc::EACCES | libc::EPERM);
                ("execute the supervisor, which has no file".into(), is_refused, errno)
            }
            _ => return to_channel_error(io::Error::other(format!("unexpected reply {reply:?}"))),
        };
        SetupError { operation, is_host_refusal, source: io::Error::from_raw_os_error(errno.cast_signed()) }
    }
}

fn to_channel_error(source: io::Error) -> SetupError {
    SetupError { operation: "communicate with the supervisor".into(), is_host_refusal: false, source }
}

fn try_receive(socket: i32) -> io::Result<(Reply, Option<OwnedFd>)> {
    let (reply, fds) =
        try_receive_reply(socket).map_err(|Errno(errno)| io::Error::from_raw_os_error(errno.cast_signed()))?;
    // SAFETY: the kernel has just made these descriptors for this process.
    let [fd, ..] = fds.map(|fd| fd.map(|fd| unsafe { OwnedFd::from_raw_fd(fd) }));
    Ok((reply.ok_or(io::ErrorKind::InvalidData)?, fd))
}
