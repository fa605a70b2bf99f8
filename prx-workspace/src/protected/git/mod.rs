//! Finding every file through which git, run in the workspace, would run something.

pub(crate) mod config;
pub(crate) mod fuzzing;
pub(crate) mod index;
mod settings;
mod worktrees;

use super::baseline::{Content, Node, Rule};
use super::scan::Scan;
use crate::error::{During, Result};
use crate::files::{Place, normalize};
use crate::io_errors::none_if_unreadable;
use index::Gitlinks;
use settings::Settings;
use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::io::{self, BufReader};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// The longest file that can hold just a path.
const MAX_POINTER: u64 = 8192;
const MAX_INDEX: u64 = 4 << 30;
const MAX_NESTING: usize = 32;

/// The path in a file such as `commondir`.
fn pointer_target(mut text: &[u8]) -> &Path {
    while let [rest @ .., b'\n' | b'\r'] = text {
        text = rest;
    }
    // Git's strings end at a NUL.
    Path::new(OsStr::from_bytes(text.split(|&byte| byte == 0).next().unwrap_or(text)))
}

/// The git folder that a `.git` file names.
fn git_file_target(text: &[u8]) -> Option<&Path> {
    text.strip_prefix(b"gitdir: ").map(pointer_target)
}

fn read_pointer(path: &Path) -> Result<Option<Vec<u8>>> {
    none_if_unreadable(Place::of(path).and_then(|entry| entry.read(MAX_POINTER))).during("read", path)
}

/// The repository that a linked worktree's git folder belongs to, going by its place alone.
pub(super) fn repository_of(git_dir: &Path) -> Option<&Path> {
    git_dir.parent().filter(|parent| parent.ends_with("worktrees"))?.parent()
}

impl Scan<'_> {
    pub(super) fn visit_git(&mut self) -> Result<()> {
        let workspace = self.workspace;
        self.pass(workspace)?;
        let user = if self.is_wanted() { self.user_settings()? } else { Settings::default() };
        self.attempt(|scan| scan.visit_checkout(workspace, &user, 0));
        if !self.is_wanted() {
            return Ok(());
        }
        self.attempt(|scan| scan.visit_bare_root(&user));
        if self.look(&workspace.join(".git"))?.is_none() {
            // The workspace may be a part of a repository whose hooks or submodules lie in it.
            for above in workspace.ancestors().skip(1) {
                if self.pass(&above.join(".git"))?.is_some() {
                    return self.visit_checkout(above, &user, 0);
                }
            }
        }
        Ok(())
    }

    fn visit_checkout(&mut self, checkout: &Path, user: &Settings, depth: usize) -> Result<()> {
        let Some(git_dir) = self.find_git_dir(checkout)? else { return Ok(()) };
        if checkout == self.workspace && !git_dir.starts_with(checkout) {
            self.grant_if_it_points_back(&git_dir)?;
        }
        if !self.is_wanted() {
            return Ok(());
        }
        if depth > MAX_NESTING && !self.trusts(&checkout.join(".git"), None)? {
            return self.move_aside(&checkout.join(".git"), false);
        }
        let settings = self.visit_git_dir(&git_dir, 0)?;
        self.protect_hooks_paths(user, checkout);
        self.protect_hooks_paths(&settings, checkout);
        let worktree = settings.worktree.as_ref().map(|path| normalize(&git_dir.join(path)));
        let tops: BTreeSet<PathBuf> = worktree.into_iter().chain([checkout.to_owned()]).collect();
        for gitlink in self.gitlinks(&git_dir, settings.hash_length())? {
            for top in &tops {
                self.attempt(|scan| scan.visit_gitlink(&normalize(&top.join(&gitlink)), user, depth));
            }
        }
        Ok(())
    }

    fn visit_gitlink(&mut self, checkout: &Path, user: &Settings, depth: usize) -> Result<()> {
        let Ok(inside) = checkout.strip_prefix(self.workspace) else { return Ok(()) };
        let mut reached = self.workspace.to_owned();
        for name in inside {
            reached.push(name);
            // Git does not enter a submodule through a symlink.
            if !self.pass(&reached)?.is_some_and(|stamp| stamp.is_folder()) {
                return Ok(());
            }
        }
        if reached == self.workspace || !self.checkouts_seen.insert(reached.clone()) {
            return Ok(());
        }
        // `git add -A` takes in any repository of the user's, which must not lose its hooks and settings for that.
        let dot_git = reached.join(".git");
        let is_old =
            self.look(&dot_git)?.is_some_and(|it| it.is_folder()) && self.predates_commands(&reached, &dot_git)?;
        let outer = std::mem::replace(&mut self.old_checkout, is_old.then(|| reached.clone()));
        let visited = self.visit_checkout(&reached, user, depth + 1);
        self.old_checkout = outer;
        visited
    }

    /// The git folder that `checkout/.git` is or names.
    fn find_git_dir(&mut self, checkout: &Path) -> Result<Option<PathBuf>> {
        let dot_git = checkout.join(".git");
        let was_file = self.old.node(&dot_git).is_some_and(|node| matches!(node.content, Content::File { .. }));
        if was_file || self.look(&dot_git)?.is_some_and(|stamp| !stamp.is_folder() && !stamp.is_link()) {
            // `git submodule` and `git worktree` write such a file; its git folder is then checked like any other.
            let known =
                if checkout == self.workspace { Vec::new() } else { Vec::from_iter(self.git_dirs_seen.clone()) };
            let may_appear = |text: &[u8]| {
                git_file_target(text).is_some_and(|target| known.contains(&normalize(&checkout.join(target))))
            };
            self.settle(&dot_git, Rule::Pointer, &may_appear)?;
        }
        let reached = self.enter(&dot_git)?;
        match self.pass(&reached)? {
            None => Ok(None),
            Some(stamp) if stamp.is_folder() => Ok(Some(reached)),
            Some(_) => {
                let accepted = self.new.node(&reached).map(|node| node.content.clone());
                let is_accepted =
                    |text: &[u8]| accepted == Some(Content::File { copy: crate::files::digest_name(text) });
                let Some(file) = self.settle(&reached, Rule::Pointer, &is_accepted)? else { return Ok(None) };
                if file.stamp.is_file() {
                    self.mount(&reached, file.stamp);
                }
                let target = file.bytes.as_deref().and_then(git_file_target);
                target.map(|target| self.enter(&checkout.join(target))).transpose()
            }
        }
    }

    /// Makes a git folder outside the workspace writable if it names the workspace as its checkout. Paths are
    /// compared as text: a symlink that made them meet could be a command's.
    fn grant_if_it_points_back(&mut self, git_dir: &Path) -> Result<()> {
        let names = |text: &[u8], expected: &Path| normalize(&git_dir.join(pointer_target(text))) == expected;
        let mut read = |name: &str, rule| -> Result<Vec<u8>> {
            Ok(self.settle(&git_dir.join(name), rule, &|_| false)?.and_then(|file| file.bytes).unwrap_or_default())
        };
        let (back, common) = (read("gitdir", Rule::Pointer)?, read("commondir", Rule::Pointer)?);
        let own = config::parse(&read("config", Rule::Config)?).0;
        let worktree = own.iter().rev().find_map(|setting| setting.path("core", "worktree"));
        let granted = match repository_of(git_dir) {
            Some(repository) if names(&back, &self.workspace.join(".git")) && names(&common, repository) => repository,
            _ if worktree.is_some_and(|path| normalize(&git_dir.join(path)) == self.workspace) => git_dir,
            _ => return Ok(()),
        };
        if self.is_git_dir(granted)? && !Path::new(&self.record.baseline.home).starts_with(granted) {
            self.new.git_dirs.push(granted.into());
            if granted != git_dir {
                self.protect(&git_dir.join("gitdir"), Rule::Pointer)?;
                self.protect(&git_dir.join("commondir"), Rule::Pointer)?;
            }
        }
        Ok(())
    }

    fn is_git_dir(&mut self, folder: &Path) -> Result<bool> {
        let mut has = |name| self.pass(&folder.join(name)).map(|stamp| stamp.is_some());
        Ok(has("HEAD")? && (has("commondir")? || (has("objects")? && has("refs")?)))
    }

    /// Git takes the workspace itself for a git folder when it looks like one and `.git` does not.
    fn visit_bare_root(&mut self, user: &Settings) -> Result<()> {
        let (root, head) = (self.workspace, self.workspace.join("HEAD"));
        if !self.is_git_dir(root)? {
            return Ok(());
        }
        let was_bare = self.old.node(&root.join("commondir")).is_some_and(Node::is_protected);
        if !was_bare && !self.trusts(&head, None)? && self.look(&root.join(".git"))?.is_some() {
            self.move_aside(&head, false)?;
            self.new.nodes.remove(head.as_os_str());
            return self.pass(&head).map(drop);
        }
        let settings = self.visit_git_dir(root, 0)?;
        self.protect_hooks_paths(user, root);
        self.protect_hooks_paths(&settings, root);
        Ok(())
    }

    /// Protects a git folder's hooks and configuration, and those of the git folders in it.
    fn visit_git_dir(&mut self, git_dir: &Path, depth: usize) -> Result<Settings> {
        let first_visit = self.git_dirs_seen.insert(git_dir.into());
        let mut settings = Settings::default();
        // The usual `commondir` is not mounted, so that `git worktree remove` works and many worktrees cost little.
        let pointer = git_dir.join("commondir");
        let is_usual = |text: &[u8]| repository_of(git_dir).is_some() && pointer_target(text) == Path::new("../..");
        let mut file = self.settle(&pointer, Rule::Pointer, &is_usual)?;
        if file.as_ref().is_some_and(|file| !file.bytes.as_deref().is_some_and(is_usual)) {
            file = self.protect(&pointer, Rule::Pointer)?;
        }
        let common = match file.and_then(|file| file.bytes) {
            Some(text) => self.enter(&git_dir.join(pointer_target(&text)))?,
            None => git_dir.to_owned(),
        };
        self.attempt(|scan| scan.read_settings(&common.join("config"), &mut settings, 0));
        self.attempt(|scan| scan.read_settings(&git_dir.join("config.worktree"), &mut settings, 1));
        self.attempt(|scan| scan.protect(&common.join("hooks"), Rule::Hooks).map(drop));
        if first_visit && self.writable_root(git_dir).is_some() {
            if common != git_dir && !self.git_dirs_seen.contains(&common) {
                self.attempt(|scan| scan.visit_git_dir(&common, depth + 1).map(drop));
            }
            if repository_of(git_dir).is_some() {
                self.attempt(|scan| scan.shield_if_checked_out_elsewhere(git_dir));
            }
            for name in ["modules", "worktrees"] {
                self.attempt(|scan| scan.visit_git_dirs_in(&git_dir.join(name), depth + 1));
            }
        }
        Ok(settings)
    }

    /// A submodule's name can hold slashes, so its git folder can lie at any depth.
    fn visit_git_dirs_in(&mut self, folder: &Path, depth: usize) -> Result<()> {
        let folder = self.enter(folder)?;
        let stamp = self.look(&folder)?;
        if !stamp.is_some_and(|stamp| stamp.is_folder()) || self.writable_root(&folder).is_none() {
            return Ok(());
        }
        if depth > MAX_NESTING {
            return if self.trusts(&folder, None)? { Ok(()) } else { self.move_aside(&folder, false) };
        }
        if self.new.node(&folder).is_some_and(|node| node.content == Content::Observed) {
            return Ok(());
        }
        self.note(&folder, stamp, Content::Observed);
        for name in Place::of(&folder).and_then(|place| place.list()).during("list", &folder)? {
            self.attempt(|scan| {
                let inner = scan.enter(&folder.join(name))?;
                if folder.ends_with("worktrees") && inner.starts_with(&folder) || scan.is_git_dir(&inner)? {
                    scan.visit_git_dir(&inner, depth).map(drop)
                } else {
                    scan.visit_git_dirs_in(&inner, depth + 1)
                }
            });
        }
        Ok(())
    }

    fn gitlinks(&mut self, git_dir: &Path, hash_length: usize) -> Result<Vec<OsString>> {
        let mut own = self.read_index(&git_dir.join("index"), hash_length, &BTreeSet::new())?;
        if let Some(shared) = &own.shared {
            own.paths.extend(self.read_index(&git_dir.join(shared), hash_length, &own.replaced)?.paths);
        }
        Ok(own.paths)
    }

    /// Reads an index, unless it is the one that was read last time.
    fn read_index(&mut self, path: &Path, hash_length: usize, also: &BTreeSet<u64>) -> Result<Gitlinks> {
        let mut stamp = self.look(path)?;
        let found = match self.old.node(path) {
            Some(node @ Node { content: Content::Index(known), .. })
                if node.matches(stamp) && known.hash_length == hash_length && also.is_empty() =>
            {
                Some(known.clone())
            }
            _ => {
                let parsed = Place::of(path).and_then(|entry| entry.open()).and_then(|(file, opened)| {
                    stamp = Some(opened);
                    if opened.size > MAX_INDEX {
                        return Err(io::ErrorKind::FileTooLarge.into());
                    }
                    index::read(BufReader::with_capacity(1 << 16, file), opened.size, hash_length, also)
                });
                if parsed.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::NotFound) {
                    stamp = None;
                }
                none_if_unreadable(parsed).during("read", path)?
            }
        };
        // A malformed index could hide a repository. After an I/O failure, `hash_length` may be what is wrong.
        let unchanged = self.old.node(path).is_some_and(|node| node.stamp == stamp && also.is_empty());
        if found.is_none() && stamp.is_some() && !unchanged && !self.has_io_failure && !self.trusts(path, stamp)? {
            self.move_aside(path, false)?;
            stamp = None;
        }
        let found = found.unwrap_or(Gitlinks { hash_length, ..Gitlinks::default() });
        self.note(path, stamp, Content::Index(found.clone()));
        Ok(found)
    }
}
