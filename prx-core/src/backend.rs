//! The trait that every sandbox backend implements.
//!
//! A backend only translates a [`Plan`]. The time limit, the capture of output and the making of the result are done
//! above it, the same for all.

use crate::config::SandboxConfig;
use crate::plan::Plan;
use crate::{Enforced, Guarantee};
use async_trait::async_trait;
use std::ffi::OsString;
use std::net::TcpStream;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

/// A way to confine a command.
#[async_trait]
pub trait Backend: Send + Sync {
    /// The name that results carry.
    fn name(&self) -> &str;

    /// How this backend differs from the others under `config`. The layers above read this, never the backend's name.
    fn get_profile(&self, _config: &SandboxConfig) -> BackendProfile {
        BackendProfile::default()
    }

    /// Builds a sandbox. No command runs yet.
    ///
    /// A part of the plan that cannot be honoured is an error, or shows as false in [`Sandbox::enforced`].
    async fn prepare(&self, plan: &Plan) -> Result<Box<dyn Sandbox>, BackendError>;

    /// As [`prepare`](Self::prepare), but on the loopback network that [`Sandbox::share_network`] gave.
    async fn prepare_beside(&self, plan: &Plan, _network: &SharedNetwork) -> Result<Box<dyn Sandbox>, BackendError> {
        self.prepare(plan).await
    }

    /// Whether it pays to prepare the next sandbox while the caller is idle.
    fn prepares_ahead(&self) -> bool {
        false
    }
}

/// The properties of a backend that planning and backend selection depend on. The default fits a backend that
/// confines a command among the host's own programs, and has no settings of its own.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct BackendProfile {
    /// It isolates nothing, so the core guarantees are not required of it.
    pub is_unconfined: bool,
    /// Commands get a container image's programs instead of the host's. `auto` takes such a backend last.
    pub uses_image: bool,
    /// A failed attempt is so cheap that `auto` need not cache the failure.
    pub is_cheap_to_probe: bool,
    /// Overrides `security.sandbox.allow_network`.
    pub allow_network: Option<bool>,
    /// An upper bound on the configured memory limit.
    pub memory_cap: Option<MemoryCap>,
    /// Paths that the backend's own settings grant, besides the general ones.
    pub path_settings: Vec<PathSetting>,
}

/// A backend's own memory limit.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct MemoryCap {
    /// The setting's full name, for messages.
    pub setting: &'static str,
    /// The limit.
    pub bytes: u64,
}

/// A backend's own list of granted paths.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PathSetting {
    /// The setting's full name, for messages.
    pub setting: &'static str,
    /// The paths as configured.
    pub paths: Vec<PathBuf>,
    /// Whether commands can write them.
    pub writable: bool,
}

/// A sandbox, which runs one command at a time. Dropping it ends every process in it.
#[async_trait]
pub trait Sandbox: Send {
    /// The guarantees that hold in it.
    fn enforced(&self) -> Enforced;

    /// Why a guarantee does not hold, and the fix if there is one.
    fn explain_gap(&self, _guarantee: Guarantee) -> Option<String> {
        None
    }

    /// The loopback port inside on which the proxy is reached, when the plan has one.
    fn proxy_port(&self) -> Option<u16> {
        None
    }

    /// Its loopback network, for later sandboxes to join. `None` if the backend cannot share it.
    fn share_network(&self) -> Option<SharedNetwork> {
        None
    }

    /// Whether a sandbox that has waited unused can still take a command.
    fn is_fresh(&self) -> bool {
        true
    }

    /// Starts the command. After an error nothing has run.
    async fn start(&mut self, launch: Launch) -> Result<(), BackendError>;

    /// Waits for what happens next. It must lose nothing when the future is dropped and called anew.
    /// [`BackendError::NotStarted`] from here means that the program could not be started after all.
    async fn next(&mut self) -> Result<Report, BackendError>;

    /// What the sandbox itself measured, after [`Report::Ended`]. Without it, prx relies on its own clock and requests.
    fn get_end_details(&self) -> Option<EndDetails> {
        None
    }

    /// Signals every process of the command.
    fn stop(&mut self, how: Stop);

    /// Sends the signal with this number to the shell's process group. Unlike [`stop`](Self::stop), it starts no
    /// grace period. Returns false if the backend cannot.
    fn send_signal(&mut self, _signal: i32) -> bool {
        false
    }

    /// After [`Report::Ended`] of a [reusable](Launch::is_reusable) launch, starts to prepare for another command.
    /// Returns false if this sandbox serves no second command. It must not block.
    fn begin_reset(&mut self) -> bool {
        false
    }

    /// Waits for the reset. Returns true if the next command will find nothing that the last one left outside the
    /// paths that persist: no process, private file, IPC object or socket. Otherwise the sandbox must be dropped.
    /// It must lose nothing when the future is dropped, and gives the same result when it is called again.
    async fn finish_reset(&mut self) -> bool {
        false
    }
}

/// The command for a sandbox to run.
#[derive(Debug)]
#[non_exhaustive]
pub struct Launch {
    /// The program's path, then its arguments.
    pub argv: Vec<OsString>,
    /// The whole environment. A backend replaces `HOME` and `TMPDIR` with the sandbox's own.
    pub env: Vec<(OsString, OsString)>,
    /// The working folder.
    pub cwd: PathBuf,
    /// Standard input; `None` for an empty one.
    pub stdin: Option<OwnedFd>,
    /// Standard output.
    pub stdout: OwnedFd,
    /// Standard error.
    pub stderr: OwnedFd,
    /// The time limit. The sandbox should enforce it by itself, since prx may be stopped or stalled.
    pub backstop: Duration,
    /// The space that the command should leave free on each file system that it can write. Zero is no reserve.
    pub disk_reserve_bytes: u64,
    /// Whether [`Sandbox::begin_reset`] may follow. Such a sandbox no longer [shares](Sandbox::share_network) its
    /// network.
    pub is_reusable: bool,
}

impl Launch {
    /// A launch of `argv` in the plan's workspace and environment, with an empty input.
    pub fn new(plan: &Plan, argv: Vec<OsString>, stdout: OwnedFd, stderr: OwnedFd) -> Self {
        let (env, cwd) = (plan.env.clone(), plan.workspace.clone());
        Self {
            argv,
            env,
            cwd,
            stdin: None,
            stdout,
            stderr,
            backstop: Duration::MAX,
            disk_reserve_bytes: 0,
            is_reusable: false,
        }
    }
}

/// How to stop a command.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stop {
    /// SIGTERM. The sandbox then waits for all of its processes, not only for the shell.
    Terminate,
    /// SIGKILL.
    Kill,
}

/// Something that happened in a sandbox.
#[derive(Debug)]
pub enum Report {
    /// The command connected to the proxy's port.
    Connection(TcpStream),
    /// The command has ended, and none of its processes is left.
    Ended(End),
}

/// How a command ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct End {
    /// The shell's own status.
    pub status: std::process::ExitStatus,
    /// The limit for which the sandbox ended it.
    pub exceeded: Option<Exceeded>,
    /// The most memory that its processes held at once.
    pub peak_memory_bytes: Option<u64>,
    /// How many processes outlived the shell, and were killed.
    pub leftovers: u32,
}

/// What a sandbox measured of a command. It is exact also if prx was stopped while the command ran.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct EndDetails {
    /// The time from the start until no process was left.
    pub duration: Duration,
    /// False if the shell exited by itself before a limit or a [`Stop`] reached it.
    pub was_stopped: bool,
    /// A file system that was below its reserve at the end.
    pub low_disk: Option<LowDisk>,
    /// The names at the top of the private home at the end, other than dot-names.
    pub home_names: Vec<OsString>,
}

impl EndDetails {
    /// The details of a command that left enough disk space.
    pub fn new(duration: Duration, was_stopped: bool) -> Self {
        Self { duration, was_stopped, low_disk: None, home_names: Vec::new() }
    }
}

/// A file system that is below its reserve of space or inodes.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct LowDisk {
    /// A directory on it, as the command sees it.
    pub directory: PathBuf,
    /// [`Launch::disk_reserve_bytes`], or less on a small file system.
    pub reserve_bytes: u64,
    /// Whether the sandbox stopped the command for writing into the reserve.
    pub stopped_command: bool,
}

/// A limit that a command went past.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Exceeded {
    /// Time.
    Time,
    /// Memory.
    Memory,
    /// Live processes.
    Processes,
    /// Threads and processes together.
    Tasks,
}

/// A handle on a sandbox's loopback network.
#[derive(Debug, Clone)]
pub struct SharedNetwork {
    /// The user namespace that owns the network namespace.
    pub user: Arc<OwnedFd>,
    /// The network namespace.
    pub net: Arc<OwnedFd>,
}

/// A failure of the backend, as opposed to the command. The text names the cause and the way out.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum BackendError {
    /// The backend does not work on this host, whatever the plan. Nothing ran.
    #[error("{0}")]
    Unavailable(String),
    /// The backend cannot honour this plan, or could not start this command. Nothing ran.
    #[error("{0}")]
    NotStarted(String),
    /// The sandbox was lost while the command ran.
    #[error("{0}")]
    Lost(String),
}
