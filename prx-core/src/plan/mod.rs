//! The plan of a sandbox: configuration and host facts, resolved once into plain data that backends translate.

mod environment;
mod git_excludes;
pub mod scratch;
mod system;

pub use environment::{Environment, PASSED_VARIABLES};
pub use git_excludes::{ExcludesScope, ExcludesSetting};
pub use system::{SYSTEM_DIRECTORIES, is_system_path};

use crate::Enforced;
use crate::limits::Limits;
use crate::tool::Staging;
use std::ffi::{OsStr, OsString};
use std::fs::Metadata;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

/// Everything that a sandbox is built from. Two equal plans give the same sandbox.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Plan {
    /// The workspace, at the same path inside and outside.
    pub workspace: PathBuf,
    /// The private home's path, for a backend that has mounts. It is the real home's path unless that is granted, or
    /// lies above the workspace.
    pub home: PathBuf,
    /// Variables that locate toolchains in the real home. They are valid only in a sandbox whose `HOME` is `home`.
    pub home_locators: Vec<(&'static str, PathBuf)>,
    /// The file system that the command sees, sorted by the bytes of each path, so that a directory precedes what lies
    /// beneath it. Lookups rely on that order. `/proc` and the standard devices are the backend's to add.
    pub entries: Vec<Entry>,
    /// The [`What::Memory`] entries above the workspace. A backend makes each read-only once it has created the
    /// entries beneath it, since whatever a command wrote there would be lost.
    pub read_only_ancestors: Vec<PathBuf>,
    /// The user's git settings that do not apply in this sandbox, each with its cause and its fix.
    pub git_notes: Vec<String>,
    /// A host directory of this workspace's that no command can reach, for a backend's own files.
    pub scratch: PathBuf,
    /// What the command can connect to.
    pub network: Network,
    /// The variables that pass from prx's own environment.
    pub env: Vec<(OsString, OsString)>,
    /// The limits.
    pub limits: Limits,
    /// For a staged call: the workspace's entry is to be an overlay that writes to these directories.
    pub staging: Option<Staging>,
    /// The guarantees that the settings leave possible. A backend reports no others.
    pub attainable: Enforced,
}

/// What a command can connect to.
#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Network {
    /// Only its own loopback servers.
    Off,
    /// Its own loopback servers, and through the proxy these host patterns.
    Proxy(Vec<String>),
    /// Whatever the host can.
    Open,
}

/// One path inside the sandbox.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Entry {
    /// The absolute path inside. No directory above it is a symlink.
    pub path: PathBuf,
    /// What is there.
    pub what: What,
    /// Why it is there.
    pub origin: Origin,
}

/// What lies at a path inside the sandbox.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum What {
    /// A file or directory of the host.
    Bind {
        /// Its path on the host, with no symlink in it. A backend must follow none when it opens it.
        source: PathBuf,
        /// Whether the command can change it.
        writable: bool,
        /// What was at `source` when the plan was computed.
        node: Node,
    },
    /// A writable directory that must not be renamed, because something protected or hidden lies beneath it.
    Pin(Node),
    /// Something inside a bind that must be neither read nor written.
    Hidden(Node),
    /// An empty directory in memory. It is writable unless it is among [`Plan::read_only_ancestors`].
    Memory,
    /// An empty directory inside a private one.
    Folder,
    /// A symlink of the sandbox's own, with its target.
    Symlink(PathBuf),
    /// A file of the sandbox's own, with its content.
    File(String),
}

/// Why an entry is in the plan.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    /// The host's programs and their settings. A container has its image instead.
    System,
    /// A toolchain or `PATH` entry of the host. A container has its image instead.
    Toolchain,
    /// The private home, temporary directories and caches.
    Private,
    /// The workspace, or the git directory of a linked worktree.
    Workspace,
    /// `readonly_paths`, `writable_paths` or a grant.
    Granted,
    /// A protected path.
    Protected,
    /// `hidden_paths`.
    Hidden,
    /// prx's own state, cache or configuration.
    Own,
}

/// The identity of a file, so that a plan changes when a file in it is replaced.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Node {
    /// Its type and permission bits.
    pub mode: u32,
    id: (u64, u64),
    /// File systems reuse inode numbers at once.
    birth_time: Option<SystemTime>,
    change_time: Option<(i64, i64)>,
}

impl Node {
    /// The identity of the file that `metadata` describes.
    pub fn from_metadata(metadata: &Metadata) -> Self {
        Self {
            mode: metadata.mode(),
            id: (metadata.dev(), metadata.ino()),
            birth_time: metadata.created().ok(),
            change_time: metadata.is_file().then(|| (metadata.ctime(), metadata.ctime_nsec())),
        }
    }

    /// Whether it is a directory.
    pub fn is_dir(&self) -> bool {
        self.mode & nix::libc::S_IFMT == nix::libc::S_IFDIR
    }

    /// Whether it is a symlink. Only a hidden entry can be one.
    pub fn is_symlink(&self) -> bool {
        self.mode & nix::libc::S_IFMT == nix::libc::S_IFLNK
    }

    /// Whether `metadata` describes this same file.
    pub fn is(&self, metadata: &Metadata) -> bool {
        self.id == (metadata.dev(), metadata.ino())
    }
}

/// What a command can do with the host's file at some path.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Access {
    /// Read and write it.
    Write,
    /// Only read it.
    Read(Origin),
    /// Nothing: it is hidden inside something granted.
    Hidden(Origin),
    /// Nothing: the sandbox has a private directory there.
    Private,
    /// Nothing: it is outside every grant.
    None,
}

impl Entry {
    /// Whether it decides what lies beneath its path, as a mount does.
    pub fn is_mount(&self) -> bool {
        matches!(self.what, What::Bind { .. } | What::Hidden(_) | What::Memory)
    }

    /// What the command can do with the host's files at and beneath its path.
    pub fn access(&self) -> Access {
        match &self.what {
            What::Bind { source, .. } if *source != self.path => Access::Private,
            What::Bind { writable: true, .. } | What::Pin(_) => Access::Write,
            What::Bind { .. } => Access::Read(self.origin),
            What::Hidden(_) => Access::Hidden(self.origin),
            What::Memory | What::Folder | What::Symlink(_) | What::File(_) => Access::Private,
        }
    }
}

impl Plan {
    /// A plan with no entries, no network and no environment, for the planner to fill in.
    pub fn new(workspace: PathBuf, home: PathBuf, scratch: PathBuf, limits: Limits) -> Self {
        Self {
            workspace,
            home,
            home_locators: Vec::new(),
            entries: Vec::new(),
            read_only_ancestors: Vec::new(),
            git_notes: Vec::new(),
            scratch,
            network: Network::Off,
            env: Vec::new(),
            limits,
            staging: None,
            attainable: Enforced::all(),
        }
    }

    /// What the command can do with the host's file at `path`, which is absolute and has no symlink in it.
    pub fn access(&self, path: &Path) -> Access {
        let mount = find_innermost_mount(&self.entries, path).filter(|mount| !self.is_read_only_ancestor(mount));
        mount.map_or(Access::None, Entry::access)
    }

    /// Whether `entry` is among [`read_only_ancestors`](Self::read_only_ancestors).
    pub fn is_read_only_ancestor(&self, entry: &Entry) -> bool {
        entry.what == What::Memory && self.read_only_ancestors.contains(&entry.path)
    }

    /// Whether `path` is a container image's own, and so has nothing to do with the host's file of that name.
    pub fn is_from_image(&self, path: &Path) -> bool {
        let has_image = self.entries.iter().all(|entry| entry.origin != Origin::System);
        has_image && is_system_path(path) && self.access(path) == Access::None
    }

    /// The mount that `entry` lies in, if any.
    pub fn mount_above(&self, entry: &Entry) -> Option<&Entry> {
        find_innermost_mount(&self.entries, entry.path.parent()?)
    }

    /// The host directory behind the sandbox's `/tmp`.
    pub fn temp_source(&self) -> Option<&Path> {
        match &find_innermost_mount(&self.entries, Path::new("/tmp"))?.what {
            What::Bind { source, .. } => Some(source),
            _ => None,
        }
    }
}

/// Backends call this for each entry, so a scan would make them quadratic.
fn find_innermost_mount<'a>(sorted: &'a [Entry], path: &Path) -> Option<&'a Entry> {
    iter_path_prefixes(path).find_map(|prefix| {
        let end = sorted.partition_point(|entry| entry.path.as_os_str() <= prefix);
        let mut at_prefix = sorted[..end].iter().rev().take_while(|entry| entry.path.as_os_str() == prefix);
        at_prefix.find(|entry| entry.is_mount())
    })
}

/// Each prefix of the absolute `path` that it [`is_within`], longest first.
pub fn iter_path_prefixes(path: &Path) -> impl Iterator<Item = &OsStr> {
    let bytes = path.as_os_str().as_bytes();
    let is_boundary = |&length: &usize| length == 1 || bytes.get(length).is_none_or(|&byte| byte == b'/');
    (1..=bytes.len()).rev().filter(is_boundary).map(|length| OsStr::from_bytes(&bytes[..length]))
}

/// Whether `path` is `directory` or lies beneath it. Both are absolute and normalized, so bytes can be compared, which
/// is several times quicker than [`Path::starts_with`].
pub fn is_within(path: &Path, directory: &Path) -> bool {
    let (path, directory) = (path.as_os_str().as_encoded_bytes(), directory.as_os_str().as_encoded_bytes());
    path.strip_prefix(directory).is_some_and(|rest| matches!(rest.first(), None | Some(b'/')) || directory == b"/")
}
