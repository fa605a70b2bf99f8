//! A container whose supervisor waits for its command.

use crate::ancestors::create_ancestor_directories;
use crate::bootstrap::BootstrapDirectory;
use crate::caller::{self, Caller};
use crate::daemon::Daemon;
use crate::mounts::Mounts;
use crate::verification::{find_limiting_cgroup, verify_binds};
use crate::{container, spec};
use prx_core::backend::{BackendError, End, EndDetails, Exceeded, Launch, Report, Sandbox, Stop};
use prx_core::config::DockerConfig;
use prx_core::plan::{Access, Network, Plan};
use prx_core::{Enforced, async_trait};
use prx_linux::batch::Handle;
use prx_linux::hosted::{SandboxRoot, create_mount_points};
use prx_linux::plan_files::populate_directories;
use prx_linux::{
    Confinement, Filter, HostMounts, Owner, SandboxProperties, SupervisedSandbox, Supervisor, SyscallBatch,
};
use std::ffi::OsString;
use std::fmt::Display;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::ExitStatus;
use std::time::SystemTime;

/// What Docker gives an image that sets no `PATH`.
const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

pub struct ContainerSandbox {
    supervised: SupervisedSandbox,
    daemon: Daemon,
    id: String,
    created: SystemTime,
    search_path: OsString,
}

pub async fn build(daemon: &Daemon, settings: &DockerConfig, plan: &Plan) -> Result<ContainerSandbox, BackendError> {
    let image_path = daemon.read_image_path(&settings.image).await?;
    let (created, host_mounts, caller) = (SystemTime::now(), HostMounts::capture(plan), Caller::from_plan(plan));
    let no_files =
        |error| to_start_error(format_args!("cannot prepare the container's files in {:?}: {error}", plan.scratch));
    let (bootstrap, owner) =
        (BootstrapDirectory::new(plan, &caller).map_err(no_files)?, Owner::for_kind("prx").map_err(no_files)?);
    create_mount_points(plan)?;
    let mut mounts = Mounts::from_plan(plan, bootstrap.path())?;
    let (ancestor_directories, ancestor_binds) = create_ancestor_directories(plan).map_err(no_files)?;
    mounts.binds.extend(ancestor_binds);

    let id =
        container::start(daemon, spec::container(settings, plan, &caller, &mounts, &owner.new_name())?, owner).await?;
    let control = container::accept(daemon, &id, &bootstrap.listener).await?;
    let mut supervisor = control.into_std().and_then(Supervisor::attach).map_err(to_start_error)?;
    supervisor.request_descriptors(&["/"]);
    let root = SandboxRoot(supervisor.receive_descriptor().await?);
    verify_binds(&root, &mounts.binds)?;
    drop(bootstrap);

    supervisor.run_batch(build_setup_batch(plan, &mounts, find_limiting_cgroup(&root, plan.limits.memory_bytes))?);
    let confinement = Confinement { filter: Filter::new(plan), ..Confinement::default() };
    let mut batch = SyscallBatch::default();
    if matches!(plan.network, Network::Proxy(_)) {
        batch.listen_for_proxy();
    }
    // The daemon has dropped the capabilities.
    confinement.add_filter(&mut batch);
    supervisor.delegate_with_report(batch);
    let endpoints = supervisor.wait_until_ready().await?;
    // It is not reusable: each command gets a fresh container.
    let properties = SandboxProperties {
        freshness_checks: vec![host_mounts.into_check()],
        resources: vec![Box::new(ancestor_directories)],
        ..SandboxProperties::with_full_isolation(plan, confinement)
    };
    let supervised = SupervisedSandbox::new(supervisor, endpoints, plan, properties);
    let search_path = build_search_path(plan, image_path.as_deref().unwrap_or(DEFAULT_PATH));
    Ok(ContainerSandbox { supervised, daemon: daemon.clone(), id, created, search_path })
}

/// The batch that fills the private directories and tells the supervisor what counts as memory.
fn build_setup_batch(
    plan: &Plan,
    mounts: &Mounts,
    cgroup: Option<&Path>,
) -> Result<SyscallBatch<'static>, BackendError> {
    let mut batch = SyscallBatch::default();
    populate_directories(&mut batch, plan);
    if let Some(mask) = caller::umask() {
        batch.set_umask(mask);
    }
    let open = |batch: &mut SyscallBatch<'_>, directory: &Path| {
        batch.label_steps("open", directory);
        batch.open((Handle::CWD, directory))
    };
    if let Some(cgroup) = cgroup {
        let directory = open(&mut batch, cgroup);
        batch.rely_on_cgroup(directory);
    }
    let tmpfs_directories =
        ["/dev/shm", "/dev"].map(Path::new).into_iter().chain(mounts.tmpfs_directories.iter().map(AsRef::as_ref));
    for (index, memory) in tmpfs_directories.enumerate() {
        let directory = open(&mut batch, memory);
        // A cgroup counts every directory. The supervisor's own count is then only for the peak figure.
        if !batch.count_as_memory(index, directory) && cgroup.is_none() {
            return Err(to_start_error(
                "the daemon sets no memory limit on this host; turn on the kernel's memory cgroup",
            ));
        }
    }
    Ok(batch)
}

/// The caller's entries that lie in the workspace or a granted directory, and then the image's own.
fn build_search_path(plan: &Plan, of_image: &str) -> OsString {
    let of_caller = std::env::split_paths(caller::variable(plan, "PATH").unwrap_or_default());
    let mut path = OsString::new();
    for entry in of_caller.filter(|entry| matches!(plan.access(entry), Access::Write | Access::Read(_))) {
        path.extend([entry.as_os_str(), ":".as_ref()]);
    }
    path.push(of_image);
    path
}

fn to_start_error(error: impl Display) -> BackendError {
    BackendError::NotStarted(error.to_string())
}

#[async_trait]
impl Sandbox for ContainerSandbox {
    fn enforced(&self) -> Enforced {
        self.supervised.enforced()
    }

    fn proxy_port(&self) -> Option<u16> {
        self.supervised.proxy_port()
    }

    fn is_fresh(&self) -> bool {
        self.supervised.is_fresh()
    }

    async fn start(&mut self, mut launch: Launch) -> Result<(), BackendError> {
        for (name, value) in &mut launch.env {
            match (name.to_str(), launch.argv.first()) {
                (Some("PATH"), _) => value.clone_from(&self.search_path),
                // The caller's own shell need not be in the image.
                (Some("SHELL"), Some(shell)) => value.clone_from(shell),
                _ => {}
            }
        }
        self.supervised.start(launch).await
    }

    async fn next(&mut self) -> Result<Report, BackendError> {
        match self.supervised.next().await {
            // At the limit the kernel may pick the supervisor itself, which ends the whole container.
            Err(BackendError::Lost(_)) if self.daemon.ran_out_of_memory(&self.id, self.created).await => {
                let (status, exceeded) = (ExitStatus::from_raw(nix::libc::SIGKILL), Some(Exceeded::Memory));
                Ok(Report::Ended(End { status, exceeded, peak_memory_bytes: None, leftovers: 0 }))
            }
            report => report,
        }
    }

    fn get_end_details(&self) -> Option<EndDetails> {
        self.supervised.get_end_details()
    }

    fn stop(&mut self, how: Stop) {
        self.supervised.stop(how);
    }

    fn send_signal(&mut self, signal: i32) -> bool {
        self.supervised.send_signal(signal)
    }
}
