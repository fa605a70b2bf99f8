//! The plan's file system as a container's mounts.

use crate::bootstrap;
use prx_core::backend::BackendError;
use prx_core::plan::{Access, Entry, Network, Node, Plan, What, is_within};
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

/// A file or directory of the host, mounted in the container.
#[derive(Debug)]
pub struct Bind {
    pub source: PathBuf,
    pub target: PathBuf,
    pub writable: bool,
    /// What the plan found at the source. `None` for a file of the bootstrap directory, which no command can swap.
    pub node: Option<Node>,
}

/// Everything that is mounted over the image.
#[derive(Debug)]
pub struct Mounts {
    pub binds: Vec<Bind>,
    /// Empty directories in memory that the caller owns.
    pub tmpfs_directories: BTreeSet<PathBuf>,
}

impl Mounts {
    /// `bootstrap` is the bootstrap directory on the host.
    pub fn from_plan(plan: &Plan, bootstrap: &Path) -> Result<Self, BackendError> {
        let own = |source, target: &Path| Bind { source, target: target.into(), writable: false, node: None };
        let mut mounts = Self {
            binds: vec![own(bootstrap.into(), Path::new(bootstrap::INSIDE))],
            tmpfs_directories: BTreeSet::new(),
        };
        // With a network, the daemon writes /etc/hosts itself.
        let hosts = (plan.network != Network::Open).then_some(bootstrap::HOSTS);
        for name in [bootstrap::PASSWD, bootstrap::GROUP].into_iter().chain(hosts) {
            let target = Path::new("/etc").join(name);
            if plan.access(&target) == Access::None {
                mounts.binds.push(own(bootstrap.join(name), &target));
            }
        }
        for entry in &plan.entries {
            let from_host = |source: &Path, writable, node| Bind {
                source: source.into(),
                target: entry.path.clone(),
                writable,
                node,
            };
            match &entry.what {
                What::Bind { source, writable, node } => mounts.binds.push(from_host(source, *writable, Some(*node))),
                What::Pin(node) => mounts.binds.push(from_host(&entry.path, true, Some(*node))),
                What::Hidden(node) if node.is_symlink() => {
                    return Err(BackendError::NotStarted(format!(
                        "Docker cannot mount over the symlink {:?}; name its target in hidden_paths, or use another \
                         backend",
                        entry.path
                    )));
                }
                What::Hidden(node) => {
                    mounts.binds.push(own(bootstrap.join(bootstrap::MASKS[usize::from(node.is_dir())]), &entry.path));
                }
                What::Memory if plan.is_read_only_ancestor(entry) => {}
                What::Memory => _ = mounts.tmpfs_directories.insert(entry.path.clone()),
                What::Folder | What::Symlink(_) | What::File(_) => continue,
            }
            mounts.tmpfs_directories.extend(private_directories_above(plan, entry));
        }
        Ok(mounts)
    }
}

/// The directories between a mount and the private one that it lies in, such as `~/.config` above a grant. Left to the
/// daemon, they would be root's, and the command could not write in them.
fn private_directories_above(plan: &Plan, entry: &Entry) -> Vec<PathBuf> {
    let is_writable_memory = |above: &&Entry| above.what == What::Memory && !plan.is_read_only_ancestor(above);
    let Some(private) = plan.mount_above(entry).filter(is_writable_memory) else { return Vec::new() };
    let is_between = |directory: &&Path| *directory != private.path && is_within(directory, &private.path);
    entry.path.ancestors().skip(1).take_while(is_between).map(Path::to_owned).collect()
}
