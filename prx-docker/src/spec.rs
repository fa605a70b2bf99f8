//! The request that creates a container.

use crate::bootstrap;
use crate::caller::Caller;
use crate::mounts::{Bind, Mounts};
use bollard::models::{
    ContainerCreateBody, HealthConfig, HostConfig, HostConfigLogConfig, Mount, MountBindOptions, MountType,
};
use prx_core::backend::BackendError;
use prx_core::config::DockerConfig;
use prx_core::plan::{Network, Plan};
use std::path::Path;

/// The label that every container of prx's has. Its value names the process that made it.
pub const OWNER_LABEL: &str = "prx.owner";

/// Room past the cap on tasks, so that the supervisor sees it exceeded and says so.
const TASK_SLACK: i64 = 64;

pub fn container(
    settings: &DockerConfig,
    plan: &Plan,
    caller: &Caller,
    mounts: &Mounts,
    owner: &str,
) -> Result<ContainerCreateBody, BackendError> {
    let is_open = plan.network == Network::Open;
    let network = if is_open { settings.network.as_deref().unwrap_or("bridge") } else { "none" };
    let memory = plan.limits.memory_bytes.min(1 << 50);
    let in_memory = prx_linux::root::get_tmpfs_bytes(plan);
    let options = format!("rw,exec,nosuid,nodev,size={in_memory},mode=755,uid={},gid={}", caller.user, caller.group);
    let host_config = HostConfig {
        auto_remove: Some(true),
        log_config: Some(HostConfigLogConfig { typ: Some("none".into()), config: None }),
        // The supervisor must be PID 1, with the host's user ids, whatever the daemon's defaults are.
        init: Some(false),
        userns_mode: Some("host".into()),
        ipc_mode: Some("private".into()),
        network_mode: Some(network.into()),
        cap_drop: words(&["ALL"]),
        cap_add: words(&["DAC_OVERRIDE", "FOWNER"]).filter(|_| caller.is_root_as_guest),
        group_add: Some(caller.other_groups.iter().map(u32::to_string).collect()),
        // Under SELinux the workspace could otherwise be used only by relabelling the user's files.
        security_opt: words(&["no-new-privileges", "label=disable"]),
        readonly_rootfs: Some(true),
        // Root needs no capability to change the mode of a file in /proc, and that change would reach the host.
        readonly_paths: words(&["/proc"]),
        mounts: Some(mounts.binds.iter().map(bind).collect::<Result<_, _>>()?),
        tmpfs: Some(
            mounts
                .tmpfs_directories
                .iter()
                .map(|path| Ok((text(path)?, options.clone())))
                .collect::<Result<_, BackendError>>()?,
        ),
        shm_size: Some(in_memory as i64),
        memory: Some(memory as i64),
        memory_swap: Some(memory as i64),
        nano_cpus: settings.nano_cpus(),
        pids_limit: Some((i64::from(plan.limits.tasks()) + TASK_SLACK).min(1 << 22)),
        ..HostConfig::default()
    };
    Ok(ContainerCreateBody {
        image: Some(settings.image.clone()),
        entrypoint: Some(vec![format!("{}/{}", bootstrap::INSIDE, bootstrap::SUPERVISOR)]),
        cmd: Some(vec![format!("{}/{}", bootstrap::INSIDE, bootstrap::SOCKET)]),
        working_dir: Some("/".into()),
        user: Some(format!("{}:{}", caller.user, caller.group)),
        hostname: (!is_open).then(|| bootstrap::HOSTNAME.into()),
        // The container still gets a namespace with loopback, but the daemon skips its own slow network set-up.
        network_disabled: Some(!is_open),
        healthcheck: Some(HealthConfig { test: words(&["NONE"]), ..HealthConfig::default() }),
        labels: Some([(OWNER_LABEL.into(), owner.into())].into()),
        host_config: Some(host_config),
        ..ContainerCreateBody::default()
    })
}

fn bind(bind: &Bind) -> Result<Mount, BackendError> {
    Ok(Mount {
        typ: Some(MountType::BIND),
        source: Some(text(&bind.source)?),
        target: Some(text(&bind.target)?),
        read_only: Some(!bind.writable),
        // Before version 25, Docker leaves the mounts beneath a read-only one writable.
        bind_options: Some(MountBindOptions { non_recursive: Some(!bind.writable), ..MountBindOptions::default() }),
        ..Mount::default()
    })
}

fn words(words: &[&str]) -> Option<Vec<String>> {
    Some(words.iter().map(|&word| word.to_owned()).collect())
}

fn text(path: &Path) -> Result<String, BackendError> {
    path.to_str().map(str::to_owned).ok_or_else(|| {
        BackendError::NotStarted(format!("Docker takes only UTF-8 paths, which {path:?} is not; use another backend"))
    })
}
