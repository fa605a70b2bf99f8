//! The writes that a plan needs before a command can run under it. Planning lists them as data, and performs none.

use super::cargo_seed::CargoSeed;
use super::error::{CACHE_VARIABLE, PlanError, STATE_VARIABLE};
use super::scratch;
use prx_core::plan::{Node, Plan, What};
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

/// A file of prx's own that is missing or out of date.
#[derive(Debug, PartialEq)]
pub(super) enum PendingWrite {
    /// The marker directory of a write grant.
    GrantMarker(PathBuf),
    /// A file that the plan binds. Its entry gets its node once the file exists.
    BindSource { path: PathBuf, content: Vec<u8> },
    /// A result that later plans reuse. Without it they only compute it again.
    CacheFile { path: PathBuf, content: Vec<u8> },
}

/// A plan whose writes are outstanding.
#[derive(Debug, PartialEq)]
pub(super) struct PlanDraft {
    pub plan: Plan,
    pub writes: Vec<PendingWrite>,
    /// Unlike `writes`, it can become due again while the plan stays the same.
    pub cargo_seed: Option<CargoSeed>,
}

impl PlanDraft {
    /// Performs `writes`, and returns the finished plan with the seed that is still to be applied.
    pub fn apply_writes(self) -> Result<(Plan, Option<CargoSeed>), PlanError> {
        let Self { mut plan, writes, cargo_seed } = self;
        for write in writes {
            match write {
                PendingWrite::GrantMarker(path) => {
                    scratch::make_private(&path).map_err(PlanError::for_own_path(&path, STATE_VARIABLE))?;
                }
                PendingWrite::BindSource { path, content } => {
                    let created = create_file_once(&path, &content);
                    set_bind_node(&mut plan, &path, created.map_err(PlanError::for_own_path(&path, CACHE_VARIABLE))?);
                }
                PendingWrite::CacheFile { path, content } => {
                    let temporary_path = get_temporary_path(&path);
                    let _ = fs::write(&temporary_path, content).and_then(|()| fs::rename(&temporary_path, &path));
                }
            }
        }
        Ok((plan, cargo_seed))
    }
}

fn set_bind_node(plan: &mut Plan, path: &Path, new_node: Node) {
    for entry in &mut plan.entries {
        if let What::Bind { source, node, .. } = &mut entry.what
            && source == path
        {
            *node = new_node;
        }
    }
}

/// Creates `path` atomically. A file that a concurrent call created first keeps its inode, which that call's plan names.
fn create_file_once(path: &Path, content: &[u8]) -> io::Result<Node> {
    let temporary_path = get_temporary_path(path);
    fs::write(&temporary_path, content)?;
    let linked = fs::hard_link(&temporary_path, path);
    fs::remove_file(&temporary_path)?;
    match linked {
        Err(error) if error.kind() != io::ErrorKind::AlreadyExists => Err(error),
        _ => Ok(Node::from_metadata(&path.symlink_metadata()?)),
    }
}

fn get_temporary_path(path: &Path) -> PathBuf {
    path.with_extension(nix::unistd::gettid().to_string())
}
