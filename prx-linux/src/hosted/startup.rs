//! Runs a sandboxing program on the supervisor, and checks the namespaces that it has made.

use super::tool::ToolProcess;
use super::verification::{MountMismatch, MountProblem, SandboxRoot};
use crate::batch::{Handle, SyscallBatch};
use crate::cgroup::Cgroup;
use crate::host_mounts::HostMounts;
use crate::properties::SandboxProperties;
use crate::sandbox::SupervisedSandbox;
use crate::supervisor::{SEE_DOCTOR, SetupError, Supervisor};
use prx_core::backend::BackendError;
use prx_core::plan::{Network, Origin, Plan};
use std::any::Any;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::ErrorKind;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

/// Only a tool that hangs takes this long to start the supervisor.
const START_TIMEOUT: Duration = Duration::from_secs(30);

/// The namespaces that a sandbox must have, each with its name in a message. The network's is the last.
const NAMESPACES: [(&str, &str); 4] = [
    ("/proc/self/ns/mnt", "mount"),
    ("/proc/self/ns/pid", "PID"),
    ("/proc/self/ns/ipc", "IPC"),
    ("/proc/self/ns/net", "network"),
];

/// A tool's command line, up to the program that it is to run.
pub struct Invocation {
    /// The tool.
    pub program: PathBuf,
    /// Its arguments.
    pub arguments: Vec<OsString>,
    /// The files that the arguments name, which are removed when this is dropped.
    pub resources: Vec<Box<dyn Any + Send>>,
}

/// A supervisor that is known to run in namespaces of its own.
pub struct HostedSupervisor {
    /// For the batches that finish the sandbox.
    pub supervisor: Supervisor,
    /// The mounts as the tool left them.
    pub root: SandboxRoot,
    program: PathBuf,
    network: Option<OwnedFd>,
    host_mounts: HostMounts,
    cgroup: Option<Cgroup>,
    resources: Vec<Box<dyn Any + Send>>,
}

impl HostedSupervisor {
    /// Runs the tool, inside `namespaces` if there are any, and checks that it has made those that `plan` needs.
    ///
    /// The batches that `confine` sends run while prx makes its checks. So they must only take rights away, and be
    /// harmless where the tool has made no sandbox.
    pub async fn start(
        invocation: Invocation,
        namespaces: &[BorrowedFd<'_>],
        plan: &Plan,
        confine: impl FnOnce(&mut Supervisor),
    ) -> Result<Self, BackendError> {
        let Invocation { program, arguments, resources } = invocation;
        let host_mounts = HostMounts::capture(plan);
        let to_spawn_error = |error| BackendError::NotStarted(format!("cannot run {program:?}: {error}; {SEE_DOCTOR}"));
        let (tool, control) = ToolProcess::start(&program, &arguments, namespaces).map_err(to_spawn_error)?;
        let mut supervisor = Supervisor::attach(control).map_err(to_spawn_error)?;
        let cgroup = Cgroup::attach(&mut supervisor, &plan.limits);
        confine(&mut supervisor);

        let requested = &NAMESPACES[..NAMESPACES.len() - usize::from(plan.network == Network::Open)];
        let paths: Vec<_> = ["/"].into_iter().chain(requested.iter().map(|(path, _)| *path)).collect();
        supervisor.request_descriptors(&paths);
        let to_identity = |metadata: fs::Metadata| (metadata.dev(), metadata.ino());
        let own: Vec<_> = requested.iter().map(|(path, _)| fs::metadata(path).map(to_identity).ok()).collect();
        let unavailable = |what: String| BackendError::Unavailable(format!("{program:?} {what}; {SEE_DOCTOR}"));
        let root = match tokio::time::timeout(START_TIMEOUT, supervisor.receive_descriptor()).await {
            Ok(Ok(root)) => SandboxRoot(root),
            Ok(Err(error)) if !is_closed(&error) => return Err(error.into()),
            Ok(Err(_)) => {
                drop(supervisor);
                return Err(explain_tool_failure(&program, &tool.read_stderr().await, plan));
            }
            Err(_) => return Err(unavailable(format!("made no sandbox in {} seconds", START_TIMEOUT.as_secs()))),
        };

        let mut last = None;
        for ((_, kind), own) in requested.iter().zip(own) {
            let namespace = File::from(supervisor.receive_descriptor().await?);
            if !namespace.metadata().is_ok_and(|metadata| own.is_some_and(|own| to_identity(metadata) != own)) {
                return Err(unavailable(format!(
                    "made no {kind} namespace, so nothing was run (Firejail does this inside a container or another \
                     sandbox); choose another backend"
                )));
            }
            last = Some(namespace.into());
        }
        tool.release(&mut supervisor);

        let network = last.filter(|_| plan.network != Network::Open);
        Ok(Self { supervisor, root, cgroup, program, network, host_mounts, resources })
    }

    /// Keeps later sandboxes from being offered this one's network, where the tool could not join it.
    pub fn withhold_network(&mut self) {
        self.network = None;
    }

    /// The error for mounts that are not as planned.
    pub fn explain_mismatch(&self, mismatch: &MountMismatch) -> BackendError {
        BackendError::NotStarted(format!(
            "in the sandbox that {:?} made, {mismatch}, so nothing was run; if that path was being changed, try \
             again, or else choose another backend",
            self.program
        ))
    }

    /// Has the process that will become the command run `last`, and waits until every batch has run.
    pub async fn finish(
        mut self,
        mut last: SyscallBatch<'_>,
        plan: &Plan,
        mut properties: SandboxProperties,
    ) -> Result<SupervisedSandbox, BackendError> {
        if matches!(plan.network, Network::Proxy(_)) {
            last.listen_for_proxy();
        }
        self.supervisor.delegate_with_report(last);
        let mut endpoints = self.supervisor.wait_until_ready().await?;
        endpoints.network = self.network;
        properties.cgroup = self.cgroup;
        properties.freshness_checks.push(self.host_mounts.into_check());
        properties.resources.append(&mut self.resources);
        Ok(SupervisedSandbox::new(self.supervisor, endpoints, plan, properties))
    }
}

/// Counts the file systems of `directories`, which the tool has made in memory, towards the memory limit.
pub fn count_as_memory<'a>(
    batch: &mut SyscallBatch<'_>,
    directories: impl Iterator<Item = &'a Path>,
) -> Result<(), MountMismatch> {
    for (index, path) in directories.enumerate() {
        batch.label_steps("count the memory in", path);
        let directory = batch.open_path((Handle::CWD, path), false);
        if !batch.count_as_memory(index, directory) {
            return Err(MountMismatch::new(path, MountProblem::TooManyInMemory));
        }
    }
    Ok(())
}

fn is_closed(error: &SetupError) -> bool {
    matches!(error.source.kind(), ErrorKind::BrokenPipe | ErrorKind::ConnectionReset)
}

/// A tool that names one of this call's own paths may well work for another call.
fn explain_tool_failure(program: &Path, message: &str, plan: &Plan) -> BackendError {
    let mut own = plan.entries.iter().filter(|entry| !matches!(entry.origin, Origin::System | Origin::Private));
    let text = format!("{program:?} made no sandbox ({message}); {SEE_DOCTOR}");
    if own.any(|entry| message.contains(&*entry.path.to_string_lossy())) {
        BackendError::NotStarted(text)
    } else {
        BackendError::Unavailable(text)
    }
}
