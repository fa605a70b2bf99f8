//! The plan as it can be had for an ordinary user, for whom Firejail moves nothing to another path.
//!
//! Each of the host's files is shown at its own host_path, and the private home is a directory of symlinks to them.

use nix::unistd::{User, geteuid};
use prx_core::backend::BackendError;
use prx_core::plan::{Access, Entry, Node, Origin, Plan, What, is_within};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// What is to be done with a path of the host.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum PathRule {
    Read,
    Write,
    /// Writable, and not to be renamed.
    Pin,
    Hide,
}

/// A path of the host, and what is to be done with it.
#[derive(Debug, Clone, Copy)]
pub struct HostPath<'a> {
    pub path: &'a Path,
    pub rule: PathRule,
    /// What the plan found there. There is none where Firejail may put its own, and no command can swap anything in.
    pub node: Option<&'a Node>,
    /// The rule of the innermost path that this one lies in.
    pub around: Option<PathRule>,
    /// Whether it lies in the directory that [`find_read_only_ancestor`] returns.
    pub is_in_read_only_ancestor: bool,
}

impl HostPath<'_> {
    /// Whether Firejail must make a read-only mount writable again for it.
    pub fn needs_unlocking(&self) -> bool {
        let is_in_read_only = self.around.map_or(self.is_in_read_only_ancestor, |around| around == PathRule::Read);
        self.rule == PathRule::Pin || (self.rule == PathRule::Write && is_in_read_only)
    }
}

/// The home directory of the caller's account, which Firejail treats specially whatever `HOME` is.
pub fn find_account_home() -> nix::Result<Option<PathBuf>> {
    Ok(User::from_uid(geteuid())?.and_then(|user| user.dir.canonicalize().ok()))
}

/// The directory above the workspace that Firejail would replace with a tmpfs that the caller can write. The
/// directories that it creates anywhere else belong to root.
pub fn find_read_only_ancestor(plan: &Plan) -> Option<PathBuf> {
    let parent = plan.workspace.parent()?;
    let runtime_directory = PathBuf::from(format!("/run/user/{}", geteuid()));
    let shared_parent = (parent == "/tmp" || parent == "/var/tmp").then(|| parent.to_owned());
    let mut candidates = find_account_home().ok().flatten().into_iter().chain([runtime_directory]).chain(shared_parent);
    let is_emptied = |directory: &Path| matches!(plan.access(directory), Access::Private | Access::None);
    candidates.find(|directory| directory.parent().is_some() && is_within(parent, directory) && is_emptied(directory))
}

pub fn is_top_level(path: &Path) -> bool {
    path.parent() == Some(Path::new("/"))
}

pub fn is_in_sys(path: &Path) -> bool {
    is_within(path, Path::new("/sys"))
}

/// The host paths of `plan` and the private `home`, each directory before what lies beneath it.
pub fn list_host_paths<'a>(plan: &'a Plan, home: &'a Path) -> Result<Vec<HostPath<'a>>, BackendError> {
    if plan.staging.is_some() {
        return Err(to_unsupported_error("mount the overlay of a staged call".into()));
    }
    let mut host_paths: Vec<_> = plan.entries.iter().filter_map(|entry| to_host_path(plan, entry)).collect();
    host_paths.push(HostPath {
        path: home,
        rule: PathRule::Write,
        node: None,
        around: None,
        is_in_read_only_ancestor: false,
    });
    host_paths.sort_by_key(|host_path| (host_path.path, host_path.rule == PathRule::Read));
    host_paths.dedup_by_key(|host_path| host_path.path);
    let read_only_ancestor = find_read_only_ancestor(plan);
    for index in 0..host_paths.len() {
        let path = host_paths[index].path;
        let around = host_paths[..index].iter().rev().find(|above| is_within(path, above.path));
        if let Some(hidden) = around.filter(|above| above.rule == PathRule::Hide) {
            return Err(to_unsupported_error(format!(
                "show {path:?} inside {:?}, which is hidden in a granted directory",
                hidden.path
            )));
        }
        let is_in_read_only_ancestor = read_only_ancestor.as_ref().is_some_and(|ancestor| is_within(path, ancestor));
        host_paths[index].around = around.map(|above| above.rule);
        host_paths[index].is_in_read_only_ancestor = is_in_read_only_ancestor;
        check(&host_paths[index])?;
    }
    Ok(host_paths)
}

fn to_host_path<'a>(plan: &'a Plan, entry: &'a Entry) -> Option<HostPath<'a>> {
    let (path, rule, node) = match &entry.what {
        // A second name in the private home must not narrow what is granted under the first.
        What::Bind { source, .. } if *source != entry.path && plan.access(source) == Access::Write => return None,
        // The copy of `/etc/passwd` is of use only at that path.
        What::Bind { source, .. } if *source != entry.path && entry.origin == Origin::System => return None,
        What::Bind { source, writable: true, node } => (source, PathRule::Write, node),
        What::Bind { source, node, .. } => (source, PathRule::Read, node),
        What::Pin(node) => (&entry.path, PathRule::Pin, node),
        What::Hidden(node) => (&entry.path, PathRule::Hide, node),
        // The plan covers this part of a granted directory, and so has not looked for what to hide in it.
        What::Memory if plan.mount_above(entry).is_some_and(|above| above.access() != Access::Private) => {
            return Some(HostPath {
                path: &entry.path,
                rule: PathRule::Hide,
                node: None,
                around: None,
                is_in_read_only_ancestor: false,
            });
        }
        What::Memory | What::Folder | What::Symlink(_) | What::File(_) => return None,
    };
    let is_system = rule == PathRule::Read && (entry.origin == Origin::System || is_top_level(path) || is_in_sys(path));
    Some(HostPath { path, rule, node: (!is_system).then_some(node), around: None, is_in_read_only_ancestor: false })
}

fn check(host_path: &HostPath<'_>) -> Result<(), BackendError> {
    let path = host_path.path;
    let is_owned = || path.metadata().is_ok_and(|metadata| metadata.uid() == geteuid().as_raw());
    if host_path.node.is_some_and(Node::is_symlink) {
        Err(to_unsupported_error(format!("hide the symlink {path:?}")))
    } else if is_within(path, Path::new("/dev")) {
        Err(to_unsupported_error(format!("show {path:?}, which lies in /dev")))
    } else if host_path.needs_unlocking() && !is_owned() {
        Err(to_unsupported_error(format!("keep {path:?} writable, which another user owns")))
    } else {
        Ok(())
    }
}

fn to_unsupported_error(what: String) -> BackendError {
    BackendError::NotStarted(format!("for an ordinary user Firejail cannot {what}; use landlock or bubblewrap"))
}
