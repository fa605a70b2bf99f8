//! A supervisor whose setup batches have run, as a [`Sandbox`]: start a command, receive its end, reset, and repeat.
//!
//! The other side, with the order of the messages, is `prx-supervisor/src/supervise.rs`.

use crate::batch::SyscallBatch;
use crate::cgroup::Cgroup;
use crate::host::{ORIGINAL_DESCRIPTOR_LIMIT, get_page_bytes};
use crate::properties::SandboxProperties;
use crate::reuse::{NetworkOwnership, list_removable_mounts};
use crate::seccomp::Processes;
use crate::supervisor::{Endpoints, Supervisor};
use async_trait::async_trait;
use prx_core::backend::{
    BackendError, End, EndDetails, Exceeded, Launch, LowDisk, Report, Sandbox, SharedNetwork, Stop,
};
use prx_core::limits::{GRACE, Limits};
use prx_core::plan::{Access, Origin, Plan};
use prx_core::{Enforced, Guarantee};
use prx_supervisor::protocol::{
    CommandEnd, CommandSettings, ExceededLimit, MAX_MONITORED_DIRECTORIES, PathListSlot, Reply, Request,
};
use std::ffi::OsString;
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::ExitStatus;
use std::sync::Arc;
use std::time::Duration;
use tokio::time::timeout;

/// How long a drop waits for the command's processes to die, so that nothing is written after it.
const DROP_TIMEOUT: Duration = Duration::from_secs(2);
/// How long a supervisor may take to confirm a start or a reset. Only one that is stopped takes longer.
const CONFIRMATION_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, PartialEq)]
enum State {
    /// It has had no command yet.
    New,
    Running {
        is_reusable: bool,
    },
    Ended {
        is_reusable: bool,
    },
    /// The supervisor has yet to confirm that nothing is left.
    Resetting,
    /// It waits for a further command.
    Reset,
}

/// A sandbox that a supervisor runs.
pub struct SupervisedSandbox {
    supervisor: Supervisor,
    state: State,
    proxy_port: Option<u16>,
    network: Option<Arc<OwnedFd>>,
    limits: Limits,
    locators: Vec<(&'static str, PathBuf)>,
    /// The paths inside at which the disk reserve is kept.
    monitored_directories: Vec<PathBuf>,
    /// The mounts that can be detached while the sandbox is idle.
    required_mounts: Vec<PathBuf>,
    end_details: Option<EndDetails>,
    properties: SandboxProperties,
}

#[async_trait]
impl Sandbox for SupervisedSandbox {
    fn enforced(&self) -> Enforced {
        self.properties.enforced
    }

    fn explain_gap(&self, guarantee: Guarantee) -> Option<String> {
        self.properties.gaps.iter().find(|(gap, _)| *gap == guarantee).map(|(_, cause)| cause.clone())
    }

    fn proxy_port(&self) -> Option<u16> {
        self.proxy_port
    }

    fn share_network(&self) -> Option<SharedNetwork> {
        const NS_GET_USERNS: libc::Ioctl = 0xb701;
        let net = self.network.clone()?;
        // SAFETY: the request takes no argument, and returns a new descriptor.
        let user = unsafe {
            Some(libc::ioctl(net.as_raw_fd(), NS_GET_USERNS)).filter(|&fd| fd >= 0).map(|fd| OwnedFd::from_raw_fd(fd))
        };
        Some(SharedNetwork { user: Arc::new(user?), net })
    }

    fn is_fresh(&self) -> bool {
        matches!(self.state, State::New | State::Reset)
            && self.properties.freshness_checks.iter().all(|is_unchanged| is_unchanged())
            && self.supervisor.is_idle()
    }

    async fn start(&mut self, mut launch: Launch) -> Result<(), BackendError> {
        if !matches!(self.state, State::New | State::Reset) {
            return Err(BackendError::NotStarted("the sandbox has not been reset since its last command".into()));
        }
        let is_reusable = launch.is_reusable && self.properties.reuse.is_some();
        if launch.is_reusable && self.state == State::New {
            self.prepare_first_pooled_command();
        }
        self.set_private_variables(&mut launch.env);
        let settings = self.build_command_settings(&launch, is_reusable);
        let batch = self.build_launch_batch(&launch);
        self.supervisor.send_batch(batch, |batch| Request::Start { batch, settings });
        if let Some(error) = self.supervisor.take_send_error() {
            return Err(BackendError::NotStarted(format!("cannot pass the command to the sandbox: {error}")));
        }
        (self.state, self.end_details) = (State::Running { is_reusable }, None);
        // A supervisor can die at any time while it is idle. Only its confirmation tells that from a lost command.
        match timeout(CONFIRMATION_TIMEOUT, self.supervisor.wait_until_starting()).await {
            Ok(Err(error)) => {
                self.state = State::Ended { is_reusable: false };
                Err(error.into())
            }
            // One that is only slow may still start the command, to which the time limit then applies.
            Ok(Ok(())) | Err(_) => Ok(()),
        }
    }

    async fn next(&mut self) -> Result<Report, BackendError> {
        loop {
            let received = self.supervisor.receive_reply().await.map_err(|_| {
                BackendError::Lost("the sandbox's supervisor ended before the command's processes had".into())
            })?;
            match received {
                (Reply::Connection, Some(connection)) => return Ok(Report::Connection(connection.into())),
                // prx is out of descriptors, and the command sees its connection close.
                (Reply::Connection, None) => {}
                (Reply::Starting, _) => {}
                (Reply::Ended { end }, home) => return Ok(Report::Ended(self.record_end(end, home))),
                (failure, _) => {
                    return Err(BackendError::NotStarted(self.supervisor.explain_failure(failure).to_string()));
                }
            }
        }
    }

    fn get_end_details(&self) -> Option<EndDetails> {
        self.end_details.clone()
    }

    fn stop(&mut self, how: Stop) {
        if matches!(self.state, State::Running { .. }) {
            self.supervisor.send_request(if how == Stop::Terminate { Request::Terminate } else { Request::Kill });
        }
    }

    fn send_signal(&mut self, signal: i32) -> bool {
        let Ok(signal) = u32::try_from(signal) else { return false };
        if matches!(self.state, State::Running { .. }) {
            self.supervisor.send_request(Request::Signal { signal });
        }
        true
    }

    fn begin_reset(&mut self) -> bool {
        if self.state != (State::Ended { is_reusable: true }) {
            return false;
        }
        self.supervisor.forget_sent_batches();
        // A cgroup keeps the charge for the files that a command has left in memory, so each gets a new one.
        if self.properties.cgroup.is_some() {
            let Some(cgroup) = Cgroup::attach(&mut self.supervisor, &self.limits) else { return false };
            self.properties.cgroup = Some(cgroup);
        }
        let mut batch = SyscallBatch::default();
        if let Some(confinement) = &self.properties.confinement {
            if !self.is_filter_inherited() {
                confinement.add_filter(&mut batch);
            }
            confinement.add_restrictions(&mut batch);
        }
        self.add_path_lists(&mut batch);
        batch.report_ready(false);
        self.supervisor.delegate_batch(batch);
        self.state = State::Resetting;
        true
    }

    async fn finish_reset(&mut self) -> bool {
        if self.state == State::Resetting {
            let is_ready = matches!(timeout(CONFIRMATION_TIMEOUT, self.supervisor.wait_until_ready()).await, Ok(Ok(_)));
            self.state = if is_ready { State::Reset } else { State::Ended { is_reusable: false } };
        }
        self.state == State::Reset
    }
}

impl SupervisedSandbox {
    /// Wraps a supervisor that has reported its `endpoints`.
    pub fn new(supervisor: Supervisor, endpoints: Endpoints, plan: &Plan, mut properties: SandboxProperties) -> Self {
        for given_up in plan.attainable.missing(&Guarantee::ALL) {
            properties.enforced = properties.enforced.with(given_up, false);
        }
        let has_planned_mounts = properties.home.as_ref() == Some(&plan.home);
        Self {
            supervisor,
            state: State::New,
            proxy_port: endpoints.proxy_port,
            network: endpoints.network.map(Arc::new),
            limits: plan.limits,
            locators: if has_planned_mounts { plan.home_locators.clone() } else { Vec::new() },
            monitored_directories: list_monitored_directories(plan, properties.temp.as_ref()),
            required_mounts: if has_planned_mounts { list_removable_mounts(plan) } else { Vec::new() },
            end_details: None,
            properties,
        }
    }

    /// Compiling a filter takes the kernel longer than all else in a reset, so the supervisor applies it to itself.
    /// It cannot where the filter restricts signals or has a broker, which would then apply to its own calls, nor with
    /// a cgroup, as the filter refuses `clone3`.
    fn is_filter_inherited(&self) -> bool {
        let SandboxProperties { confinement, cgroup, .. } = &self.properties;
        let filter = confinement.as_ref().map(|confinement| confinement.filter);
        cgroup.is_none()
            && filter.is_some_and(|filter| filter.processes == Processes::Namespace && !filter.has_broker())
    }

    /// A sandbox from a pool may have been idle, and may serve further commands.
    fn prepare_first_pooled_command(&mut self) {
        let mut batch = SyscallBatch::default();
        self.add_path_lists(&mut batch);
        if let Some(reuse) = &self.properties.reuse {
            let inherited = self.properties.confinement.as_ref().filter(|_| self.is_filter_inherited());
            reuse.add_setup(&mut batch, self.properties.has_own_ipc, inherited);
        }
        self.supervisor.run_batch(batch);
        // No job will share it, and it would cost each idle sandbox a descriptor.
        self.network = None;
    }

    /// Adds the paths that the supervisor checks before and after the next command.
    fn add_path_lists(&self, batch: &mut SyscallBatch<'_>) {
        batch.store_paths(PathListSlot::RequiredMounts, &self.required_mounts);
        if let Some(reuse) = &self.properties.reuse {
            reuse.add_path_lists(batch);
        }
    }

    fn set_private_variables(&self, environment: &mut Vec<(OsString, OsString)>) {
        for (name, path) in [("HOME", &self.properties.home), ("TMPDIR", &self.properties.temp)] {
            if let Some(path) = path {
                environment.retain(|(other, _)| other != name);
                environment.push((name.into(), path.into()));
            }
        }
        environment.extend(self.locators.iter().map(|(name, path)| (name.into(), path.into())));
    }

    fn build_command_settings(&self, launch: &Launch, is_reusable: bool) -> CommandSettings {
        let to_micros = |duration: Duration| duration.as_micros().try_into().unwrap_or(u64::MAX);
        let SandboxProperties { has_own_ipc, confinement, reuse, .. } = &self.properties;
        let connections = confinement.as_ref().and_then(|confinement| confinement.connections.as_ref());
        CommandSettings {
            memory_bytes: self.limits.memory_bytes,
            max_processes: self.limits.processes.into(),
            max_tasks: self.limits.tasks().into(),
            timeout_micros: to_micros(launch.backstop),
            grace_micros: to_micros(GRACE),
            disk_reserve_bytes: launch.disk_reserve_bytes,
            page_bytes: get_page_bytes(),
            has_own_ipc: *has_own_ipc,
            has_own_network: reuse.as_ref().is_some_and(|reuse| reuse.network != NetworkOwnership::Shared),
            allows_any_host: connections.is_some_and(|connections| connections.allows_any_host),
            is_reusable,
        }
    }

    fn build_launch_batch<'a>(&self, launch: &'a Launch) -> SyscallBatch<'a> {
        let mut batch = SyscallBatch::default();
        batch.set_stdio(launch.stdin.as_ref().map(AsFd::as_fd), launch.stdout.as_fd(), launch.stderr.as_fd());
        // A container's supervisor is no descendant of prx, and has the daemon's limits.
        if let (Some(&(soft_limit, hard_limit)), Some(_)) = (ORIGINAL_DESCRIPTOR_LIMIT.get(), self.supervisor.get_pid())
        {
            batch.set_descriptor_limit(soft_limit, hard_limit);
        }
        batch.store_paths(PathListSlot::Home, &self.properties.home);
        batch.store_paths(PathListSlot::MonitoredDirectories, &self.monitored_directories);
        batch.execute(&launch.cwd, &launch.argv, &launch.env);
        batch
    }

    fn record_end(&mut self, end: CommandEnd, home: Option<OwnedFd>) -> End {
        self.state = State::Ended { is_reusable: self.state == State::Running { is_reusable: true } };
        let mut details = EndDetails::new(Duration::from_micros(end.duration_micros), end.was_stopped);
        details.low_disk = end.low_disk.and_then(|low_disk| {
            Some(LowDisk {
                directory: self.monitored_directories.get(usize::from(low_disk.directory_index))?.clone(),
                reserve_bytes: low_disk.reserve_bytes,
                stopped_command: end.exceeded_limit == Some(ExceededLimit::Disk),
            })
        });
        details.home_names = home.map(list_visible_names).unwrap_or_default();
        self.end_details = Some(details);
        End {
            status: ExitStatus::from_raw(end.wait_status),
            exceeded: match end.exceeded_limit {
                Some(ExceededLimit::Time) => Some(Exceeded::Time),
                Some(ExceededLimit::Memory) => Some(Exceeded::Memory),
                Some(ExceededLimit::Processes) => Some(Exceeded::Processes),
                Some(ExceededLimit::Tasks) => Some(Exceeded::Tasks),
                Some(ExceededLimit::Disk) | None => None,
            },
            peak_memory_bytes: Some(end.peak_memory_bytes),
            leftovers: end.orphan_count.try_into().unwrap_or(u32::MAX),
        }
    }
}

impl Drop for SupervisedSandbox {
    fn drop(&mut self) {
        if matches!(self.state, State::Running { .. }) {
            self.stop(Stop::Kill);
            self.supervisor.wait_for_end(DROP_TIMEOUT);
        }
    }
}

/// The names in `directory` that do not start with a dot, among its first 256.
fn list_visible_names(directory: OwnedFd) -> Vec<OsString> {
    let Ok(mut directory) = nix::dir::Dir::from_fd(directory) else { return Vec::new() };
    let names = directory.iter().take(256).flatten().map(|entry| entry.file_name().to_bytes().to_vec());
    names.filter(|name| !name.starts_with(b".")).map(OsString::from_vec).collect()
}

/// The workspace, the temporary directory, and one granted path on each further file system.
fn list_monitored_directories(plan: &Plan, temp: Option<&PathBuf>) -> Vec<PathBuf> {
    let mut directories: Vec<_> = [&plan.workspace].into_iter().chain(temp).cloned().collect();
    let mut devices = Vec::new();
    for entry in plan.entries.iter().filter(|entry| entry.origin == Origin::Granted && entry.access() == Access::Write)
    {
        if directories.len() < MAX_MONITORED_DIRECTORIES
            && let Ok(metadata) = entry.path.metadata()
            && !devices.contains(&metadata.dev())
        {
            devices.push(metadata.dev());
            directories.push(entry.path.clone());
        }
    }
    directories
}
