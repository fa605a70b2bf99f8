//! The bubblewrap backend, which gives every guarantee.
//!
//! bubblewrap makes the namespaces and mounts, and runs prx's supervisor as PID 1. Two things are beyond it: the
//! overlay of a staged call, and hiding a symlink. For those calls it makes the namespaces, and the supervisor the mounts.
#![forbid(unsafe_code)]

mod arguments;
mod inside;

use arguments::LaunchMode;
use nix::libc::S_ISUID;
use nix::unistd::getegid;
use prx_core::async_trait;
use prx_core::backend::{Backend, BackendError, BackendProfile, PathSetting, Sandbox, SharedNetwork};
use prx_core::config::SandboxConfig;
use prx_core::plan::{Network, Plan};
use prx_linux::batch::Handle;
use prx_linux::confinement::FILE_CAPABILITIES;
pub use prx_linux::hosted::Invocation;
use prx_linux::hosted::{HostedSupervisor, find_tool};
use prx_linux::{
    Confinement, Filter, NetworkOwnership, ReuseSettings, SandboxProperties, Supervisor, SyscallBatch, host, identity,
    root,
};
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

/// bubblewrap remounts each mount beneath a bind, and fails if one goes meanwhile, as a container's does when it ends.
/// No command has run by then, so it is tried again after each of these delays.
const RETRY_DELAYS_MS: [u64; 4] = [1, 10, 50, 200];

/// The backend.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Bubblewrap;

impl Bubblewrap {
    /// The backend. It looks for `bwrap` on `PATH` for each sandbox.
    pub fn new() -> Self {
        Self
    }

    /// The command line that makes the sandbox of `plan`. With a program added to it, it can be run by hand.
    pub fn invocation(&self, plan: &Plan) -> Result<Invocation, BackendError> {
        build_invocation(find_program(plan)?, plan, LaunchMode::from_plan(plan))
    }
}

#[async_trait]
impl Backend for Bubblewrap {
    fn name(&self) -> &str {
        "bubblewrap"
    }

    fn get_profile(&self, config: &SandboxConfig) -> BackendProfile {
        let settings = &config.bubblewrap;
        let mut profile = BackendProfile::default();
        profile.allow_network = settings.allow_network;
        for (setting, paths, writable) in [
            ("security.sandbox.bubblewrap.readonly_paths", &settings.readonly_paths, false),
            ("security.sandbox.bubblewrap.writable_paths", &settings.writable_paths, true),
        ] {
            profile.path_settings.push(PathSetting { setting, paths: paths.clone(), writable });
        }
        profile
    }

    async fn prepare(&self, plan: &Plan) -> Result<Box<dyn Sandbox>, BackendError> {
        build_sandbox(plan, None).await
    }

    async fn prepare_beside(&self, plan: &Plan, network: &SharedNetwork) -> Result<Box<dyn Sandbox>, BackendError> {
        build_sandbox(plan, (plan.network != Network::Open).then_some(network)).await
    }

    fn prepares_ahead(&self) -> bool {
        true
    }
}

fn find_program(plan: &Plan) -> Result<PathBuf, BackendError> {
    find_tool("bwrap", "bubblewrap", plan)
}

fn build_invocation(program: PathBuf, plan: &Plan, mode: LaunchMode) -> Result<Invocation, BackendError> {
    if !mode.mounts_inside {
        prx_linux::hosted::create_mount_points(plan)?;
    }
    Ok(Invocation { program, arguments: arguments::build_arguments(plan, mode), resources: Vec::new() })
}

async fn build_sandbox(plan: &Plan, beside: Option<&SharedNetwork>) -> Result<Box<dyn Sandbox>, BackendError> {
    let (program, foreign_owner) = (find_program(plan)?, identity::find_foreign_owner(plan));
    // bubblewrap maps only one user, so prx makes the namespace in which root can work on the owner's files.
    let with_owner = foreign_owner.filter(|_| beside.is_none()).map(identity::create_namespace_with_owner);
    let with_owner = with_owner.transpose()?;
    let joined: Vec<_> = match beside {
        Some(network) => vec![network.user.as_fd(), network.net.as_fd()],
        None => with_owner.iter().map(AsFd::as_fd).collect(),
    };
    let mode =
        LaunchMode { joins_user: !joined.is_empty(), joins_network: beside.is_some(), ..LaunchMode::from_plan(plan) };
    let is_setuid = !mode.is_root && program.metadata().is_ok_and(|metadata| metadata.mode() & S_ISUID != 0);
    let confinement = Confinement {
        filter: Filter::new(plan),
        retained_capabilities: if foreign_owner.is_some() { FILE_CAPABILITIES } else { 0 },
        // A setuid bubblewrap may make no user namespace. Tasks are counted for each one apart since Linux 5.14.
        max_tasks: (!is_setuid && host::get_kernel_version() >= (5, 14)).then(|| plan.limits.tasks()),
        ..Confinement::default()
    };
    let confine = |supervisor: &mut Supervisor| {
        // For any group but root's, bubblewrap moves on to a user namespace that does not own the mounts.
        if mode.is_root && !mode.mounts_inside && getegid().as_raw() != 0 {
            let mut batch = SyscallBatch::default();
            batch.unshare_mounts_and_ipc();
            supervisor.run_batch(batch);
        }
        supervisor.delegate_batch(confinement.build_batch());
    };
    let (program, joined) = (&program, &joined[..]);
    let start = |mode| async move {
        let mut delays = RETRY_DELAYS_MS.into_iter();
        loop {
            match HostedSupervisor::start(build_invocation(program.clone(), plan, mode)?, joined, plan, confine).await {
                Err(error) if error.to_string().contains("Unable to apply mount flags") => {
                    tokio::time::sleep(Duration::from_millis(delays.next().ok_or(error)?)).await;
                }
                started => return started,
            }
        }
    };
    // Asking for the version would cost every call a process, so only an old bubblewrap pays for its age.
    let mut hosted = match start(mode).await {
        Err(error) if error.to_string().contains("Unknown option --size") => {
            start(LaunchMode { supports_size: false, ..mode }).await
        }
        started => started,
    }?;
    if is_setuid {
        hosted.withhold_network();
    }

    let has_own_network = plan.network != Network::Open && beside.is_none();
    let network = if has_own_network { NetworkOwnership::Own } else { NetworkOwnership::Shared };
    let mut reuse = ReuseSettings::with_mounts(plan, finish_mounts(&mut hosted, plan, mode)?, network);
    reuse.message_queue_path = mode.mounts_message_queues().then(|| arguments::MESSAGE_QUEUES.into());
    let properties =
        SandboxProperties { reuse: Some(reuse), ..SandboxProperties::with_full_isolation(plan, confinement) };
    Ok(Box::new(hosted.finish(SyscallBatch::default(), plan, properties).await?))
}

/// Has the supervisor leave the file system as commands will see it. Returns the private trees in it.
fn finish_mounts(hosted: &mut HostedSupervisor, plan: &Plan, mode: LaunchMode) -> Result<Vec<PathBuf>, BackendError> {
    let mut batch = SyscallBatch::default();
    let private_trees = if mode.mounts_inside {
        root::add_all_mounts(&mut batch, plan)?
    } else {
        if mode.is_root {
            inside::make_devices_read_only(&mut batch);
        }
        let verified = inside::verify_mounts(&hosted.root, plan);
        let private_trees = verified.and_then(|()| inside::add_private_files(&mut batch, plan));
        private_trees.map_err(|mismatch| hosted.explain_mismatch(&mismatch))?
    };
    // The filter guards no other process, and only the end of PID 1 takes the rest along.
    batch.label_host_steps("run the supervisor as PID 1");
    let first = batch.open((Handle::CWD, Path::new("/proc/self/task/1")));
    batch.close(first);
    hosted.supervisor.run_batch(batch);
    Ok(private_trees)
}
