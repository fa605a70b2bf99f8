//! What the protected paths of a workspace looked like when they were last known to be the user's.

use super::Finding;
use super::git::index::Gitlinks;
use crate::stamp::{Identity, Stamp};
use crate::stored::Versioned;
use rustix::fs::CWD;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::Path;

/// The record of one workspace, shared by all calls in it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Baseline {
    pub workspace: OsString,
    pub home: OsString,
    /// The user's git configuration files.
    pub git_configs: Vec<OsString>,
    /// The absolute paths that the configurations of the running calls protect.
    pub names: Vec<OsString>,
    /// Whether large folders are copied in full, which only a call without mounts needs.
    pub thorough: bool,
    pub tree: Tree,
    pub lifts: Vec<Lift>,
    pub reports: Vec<Report>,
}

impl Versioned for Baseline {
    const VERSION: u8 = 1;
    type Version1 = Self;
}

/// What one scan saw.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Tree {
    /// Every path that the scan's outcome depends on, present or not.
    pub nodes: BTreeMap<OsString, Node>,
    pub mounts: Vec<Mount>,
    pub git_dirs: Vec<OsString>,
}

/// A protected path that exists.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Mount {
    pub path: OsString,
    pub identity: Identity,
    /// The position in [`Baseline::names`] of the name that led here.
    pub origin: usize,
    /// Whether a running call lacks the mount.
    pub exposed: bool,
}

/// A path that an approved grant frees for one running call.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Lift {
    pub path: OsString,
    pub process: i32,
    /// The generation of the record in which the call started.
    pub call: u64,
}

/// A finding, kept until every call that may have caused it has ended.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Report {
    pub finding: Finding,
    pub generation: u64,
    pub delivered: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Node {
    /// `None` if nothing is there.
    pub stamp: Option<Stamp>,
    /// Whether an equal stamp proves equal content.
    pub settled: bool,
    pub content: Content,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) enum Content {
    /// On the way to a protected path. Only which file it is matters.
    Passage,
    /// Not protected, but it tells what is.
    Observed,
    /// A git index.
    Index(Gitlinks),
    /// Protected, and absent.
    Missing(Rule),
    /// A protected folder. Its entries are nodes too if it is `listed`.
    Folder { listed: bool },
    /// A protected file, with the name of its copy.
    File { copy: String },
    /// A protected symlink.
    Link { target: OsString },
    /// Protected, but there is no copy of it.
    Opaque,
}

/// Which changes a protected path tolerates.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Rule {
    /// None.
    Frozen,
    /// A folder of git hooks: it may appear, and samples may come and go.
    Hooks,
    /// A git configuration file: harmless keys may change.
    Config,
    /// A file that names a git folder: it may appear if it names the one that git itself would.
    Pointer,
}

impl Node {
    pub fn is_protected(&self) -> bool {
        !matches!(self.content, Content::Passage | Content::Observed | Content::Index(_))
    }

    pub fn has_copy(&self) -> bool {
        !matches!(self.content, Content::Opaque | Content::Folder { listed: false })
    }

    /// Whether the file with this stamp is sure to be what the node describes.
    pub fn matches(&self, stamp: Option<Stamp>) -> bool {
        if self.content == Content::Passage {
            let outline = |stamp: Stamp| (stamp.identity, stamp.mode);
            return self.stamp.map(outline) == stamp.map(outline);
        }
        self.settled && self.stamp == stamp
    }
}

impl Tree {
    /// Whether a new scan would see the same: one `statx` a node. A symlink on the way to a node cannot mislead,
    /// as the folders on the way are nodes too.
    pub fn is_current(&self) -> bool {
        !self.nodes.is_empty()
            && self.nodes.iter().all(|(path, node)| match Stamp::at(CWD, path) {
                Ok(stamp) => node.matches(stamp),
                Err(error) => error.kind() == std::io::ErrorKind::PermissionDenied && node.stamp.is_none(),
            })
    }

    pub fn node(&self, path: &Path) -> Option<&Node> {
        self.nodes.get(path.as_os_str())
    }

    /// The nodes at any depth below `folder`.
    pub fn below(&self, folder: &Path) -> impl Iterator<Item = (&Path, &Node)> {
        let bound = |last: &str| [folder.as_os_str(), OsStr::new(last)].into_iter().collect::<OsString>();
        // '0' is the character after '/'.
        self.nodes.range(bound("/")..bound("0")).map(|(path, node)| (Path::new(path), node))
    }

    /// A protected path that could not be put back.
    pub fn first_without_copy(&self) -> Option<&Path> {
        let lacks_copy = |node: &Node| !node.has_copy() && node.stamp.is_some_and(|it| it.is_file() || it.is_folder());
        self.nodes.iter().find(|(_, node)| lacks_copy(node)).map(|(path, _)| Path::new(path))
    }
}
