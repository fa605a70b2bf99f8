//! Inspects a container from inside, before any command runs in it.

use crate::daemon;
use crate::mounts::Bind;
use nix::fcntl::OFlag;
use prx_core::backend::BackendError;
use prx_core::plan::Node;
use prx_linux::hosted::{Expectation, MountMismatch, MountProblem, SandboxRoot};
use std::io::Read;
use std::path::Path;

/// The container's cgroup and the file with its memory limit, in version 2 and in version 1.
const CGROUPS: [(&str, &str); 2] =
    [("/sys/fs/cgroup", "memory.max"), ("/sys/fs/cgroup/memory", "memory.limit_in_bytes")];

pub fn verify_binds(root: &SandboxRoot, binds: &[Bind]) -> Result<(), BackendError> {
    let targets = binds.iter().map(|bind| bind.target.as_path());
    root.verify_mount_points(targets).map_err(|mismatch| explain_mismatch(&mismatch, false))?;
    for bind in binds {
        let on_host = bind.source.symlink_metadata().ok();
        let node = bind.node.or_else(|| on_host.as_ref().map(Node::from_metadata));
        let is_source_unchanged = node.zip(on_host).is_some_and(|(node, metadata)| node.is(&metadata));
        let outcome = match &node {
            Some(node) => {
                root.verify_path(&bind.target, Expectation::Visible { node: Some(node), writable: bind.writable })
            }
            None => Err(MountMismatch::new(&bind.target, MountProblem::WrongFile)),
        };
        outcome.map_err(|mismatch| explain_mismatch(&mismatch, is_source_unchanged))?;
    }
    Ok(())
}

fn explain_mismatch(MountMismatch { path, problem }: &MountMismatch, is_source_unchanged: bool) -> BackendError {
    match problem {
        MountProblem::WrongFile if is_source_unchanged => {
            daemon::explain_foreign_files(&format!("its {path:?} is another file"))
        }
        MountProblem::Writable => {
            BackendError::NotStarted(format!("the daemon did not make {path:?} read-only; use another backend"))
        }
        _ => BackendError::NotStarted(format!(
            "{path:?} was replaced while the container started, or lies behind a symlink in the image; try again, or \
             use another path or image"
        )),
    }
}

/// The directory of the container's cgroup, if that limits memory to `limit_bytes`. Not every kernel can.
pub fn find_limiting_cgroup(root: &SandboxRoot, limit_bytes: u64) -> Option<&'static Path> {
    let read_limit = |path: &Path| {
        let mut text = String::new();
        root.open(path, OFlag::O_RDONLY).ok()?.read_to_string(&mut text).ok()?;
        text.trim().parse::<u64>().ok()
    };
    let mut cgroups = CGROUPS.into_iter().map(|(directory, file)| (Path::new(directory), file));
    let found =
        cgroups.find(|(directory, file)| read_limit(&directory.join(file)).is_some_and(|bytes| bytes <= limit_bytes));
    found.map(|(directory, _)| directory)
}
