//! Orders the requested entries, resolves their overlaps, and drops those that change nothing.

use super::host::{HostReader, ResolvedPath};
use super::path_map::{PathMap, PathSet};
use prx_core::plan::{Access, Entry, Origin, What};
use std::io;
use std::path::{Path, PathBuf};

/// Entries in any order, which may overlap.
#[derive(Default)]
pub(super) struct Layout {
    requested: Vec<Entry>,
    /// The indices in `requested` of the entries at each path.
    indices: PathMap<Vec<usize>>,
}

impl Layout {
    pub fn add(&mut self, path: impl Into<PathBuf>, what: What, origin: Origin) {
        let path = path.into();
        self.indices.get_or_insert(&path, Vec::new()).push(self.requested.len());
        self.requested.push(Entry { path, what, origin });
    }

    /// Shows a host path at the same path, with the symlinks by which it was named.
    pub fn add_bind(&mut self, resolved: ResolvedPath, writable: bool, origin: Origin) {
        self.add_links(&resolved, origin);
        let ResolvedPath { path, node, .. } = resolved;
        self.add(path.clone(), What::Bind { source: path, writable, node }, origin);
    }

    pub fn add_links(&mut self, resolved: &ResolvedPath, origin: Origin) {
        for (link, target) in &resolved.links {
            self.add(link, What::Symlink(target.clone()), origin);
        }
    }

    pub fn add_hidden(&mut self, resolved: ResolvedPath, origin: Origin) {
        self.add(resolved.path, What::Hidden(resolved.node), origin);
    }

    /// Whether the host's `path` is shown by what has been added so far.
    pub fn shows(&self, path: &Path) -> bool {
        self.iter_containing(path).any(is_from_host)
    }

    /// Whether `readonly_paths`, `writable_paths` or a grant shows the host's `path`.
    pub fn is_granted(&self, path: &Path) -> bool {
        self.iter_containing(path).any(|entry| entry.origin == Origin::Granted && entry.is_mount())
    }

    /// Whether `path` is hidden, for whatever reason.
    pub fn hides(&self, path: &Path) -> bool {
        self.iter_containing(path).any(|entry| matches!(entry.what, What::Hidden(_)))
    }

    /// Whether the sandbox has a directory of its own at `path`, and not the host's.
    pub fn is_private(&self, path: &Path) -> bool {
        let mounts = self.iter_containing(path).filter(|entry| entry.is_mount());
        let innermost = mounts.max_by_key(|entry| (entry.path.as_os_str().len(), get_priority(entry)));
        innermost.is_none_or(|entry| entry.origin == Origin::Private)
    }

    pub fn has_entry_within(&self, path: &Path) -> bool {
        self.indices.iter_within(path).next().is_some()
    }

    pub fn iter_entries(&self) -> impl Iterator<Item = &Entry> {
        self.requested.iter()
    }

    /// The binds and symlinks, without those that only restrict another.
    pub fn iter_visible_entries(&self) -> impl Iterator<Item = &Entry> {
        self.requested
            .iter()
            .filter(|entry| matches!(entry.what, What::Bind { .. } | What::Symlink(_)) && !is_restriction(entry))
    }

    /// What `hidden_paths` covers.
    pub fn iter_hidden_paths(&self) -> impl Iterator<Item = &Path> {
        self.requested.iter().filter(|entry| entry.origin == Origin::Hidden).map(|entry| entry.path.as_path())
    }

    pub fn has_mount_at(&self, path: &Path) -> bool {
        self.indices.get(path).into_iter().flatten().any(|&index| self.requested[index].is_mount())
    }

    /// The entries at `path` and at its ancestors.
    fn iter_containing(&self, path: &Path) -> impl Iterator<Item = &Entry> {
        self.indices.iter_containing(path).flatten().map(|&index| &self.requested[index])
    }

    /// The plan's entries. With `uses_image` the host's programs are left out, but their secrets stay hidden where a
    /// grant shows them.
    pub fn into_entries(self, uses_image: bool, host: &HostReader) -> io::Result<Vec<Entry>> {
        let mut requested = self.requested;
        if uses_image {
            requested.retain(|entry| {
                !matches!(entry.origin, Origin::System | Origin::Toolchain) || matches!(entry.what, What::Hidden(_))
            });
        }
        // In byte order a directory precedes what lies beneath it. At one path the highest priority comes first.
        requested
            .sort_by(|a, b| a.path.as_os_str().cmp(b.path.as_os_str()).then(get_priority(b).cmp(&get_priority(a))));
        let mut entries: Vec<Entry> = Vec::with_capacity(requested.len());
        let mut mount_indices = PathMap::<usize>::default();
        let (mut hidden_paths, mut symlinks) = (PathSet::default(), PathSet::default());
        for entry in requested {
            // It would be created through the symlink, in that symlink's target.
            if symlinks.covers(&entry.path) {
                continue;
            }
            if matches!(entry.what, What::Hidden(_)) && entry.origin == Origin::Hidden {
                hidden_paths.insert(&entry.path);
            } else if is_from_host(&entry) && hidden_paths.covers(&entry.path) {
                continue;
            }
            if let Some(previous) = entries.last_mut().filter(|last| last.path.as_os_str() == entry.path.as_os_str()) {
                if is_restriction(&entry) && is_needed(&entry, Some(previous)) {
                    *previous = entry;
                }
                continue;
            }
            let enclosing_mount = mount_indices.iter_containing(&entry.path).next().map(|&index| &entries[index]);
            if !is_needed(&entry, enclosing_mount) {
                continue;
            }
            if entry.is_mount() {
                mount_indices.get_or_insert(&entry.path, entries.len());
            } else if matches!(entry.what, What::Symlink(_)) {
                symlinks.insert(&entry.path);
            }
            entries.push(entry);
        }
        let rename_guards = list_rename_guards(&entries, &mount_indices, host)?;
        entries.extend(rename_guards);
        entries.sort_by(|a, b| a.path.as_os_str().cmp(b.path.as_os_str()));
        Ok(entries)
    }
}

fn is_from_host(entry: &Entry) -> bool {
    matches!(entry.access(), Access::Write | Access::Read(_))
}

/// Which of several entries at one path is taken. Restrictions come last, and then narrow the one that was taken.
fn get_priority(entry: &Entry) -> u8 {
    match (&entry.what, entry.origin) {
        (What::Hidden(_), _) => 0,
        _ if is_restriction(entry) => 1,
        (What::Symlink(_), Origin::Granted | Origin::Workspace) => 3,
        (What::Symlink(_) | What::Folder | What::File(_), _) => 2,
        (_, Origin::Private) => 4,
        (_, Origin::System | Origin::Toolchain) => 5,
        (_, Origin::Workspace) => 6,
        (What::Bind { writable: false, .. }, _) => 7,
        _ => 8,
    }
}

fn is_restriction(entry: &Entry) -> bool {
    matches!(entry.origin, Origin::Protected | Origin::Own) || matches!(entry.what, What::Hidden(_))
}

/// Whether `entry` changes anything in the mount that it lies in.
fn is_needed(entry: &Entry, enclosing_mount: Option<&Entry>) -> bool {
    let enclosing_access = enclosing_mount.map_or(Access::None, Entry::access);
    let is_on_host = matches!(enclosing_access, Access::Write | Access::Read(_));
    match (&entry.what, enclosing_access) {
        (What::Hidden(_), _) => is_on_host,
        _ if is_restriction(entry) => enclosing_access == Access::Write,
        (_, Access::Hidden(_)) => false,
        (What::Bind { writable: true, .. }, Access::Read(origin)) => !matches!(origin, Origin::Protected | Origin::Own),
        (What::Bind { .. }, Access::Read(_)) => entry.access() == Access::Private,
        (What::Bind { writable, .. }, Access::Write) => !writable && entry.origin == Origin::Granted,
        (What::Memory, Access::Write) => false,
        (What::Bind { .. } | What::Memory, _) => true,
        // The caches persist between calls and commands write them, so only directories are created in them.
        (What::Folder, _) => !is_on_host,
        _ => enclosing_mount.is_none_or(|mount| mount.what == What::Memory),
    }
}

/// Renaming a directory moves the mounts beneath it, which would let a command recreate a restricted path.
fn list_rename_guards(entries: &[Entry], mount_indices: &PathMap<usize>, host: &HostReader) -> io::Result<Vec<Entry>> {
    let (mut guards, mut guarded_paths) = (Vec::new(), PathSet::default());
    for entry in entries.iter().filter(|entry| entry.is_mount()) {
        let Some(parent) = entry.path.parent() else { continue };
        let enclosing_mount = mount_indices.iter_containing(parent).next().map(|&index| &entries[index]);
        let Some(mount) = enclosing_mount.filter(|mount| mount.access() == Access::Write) else { continue };
        for directory in parent.ancestors().take_while(|directory| directory.as_os_str() != mount.path.as_os_str()) {
            if guarded_paths.insert(directory) {
                let what = What::Pin(host.read_node(directory)?);
                guards.push(Entry { path: directory.to_owned(), what, origin: entry.origin });
            }
        }
    }
    Ok(guards)
}
