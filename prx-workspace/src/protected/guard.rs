//! Checking one protected path against the baseline, and undoing what a command did to it.

use super::baseline::{Content, Node, Rule};
use super::finding::{Finding, Outcome};
use super::git::config;
use super::scan::Scan;
use crate::error::{During, Error, Result};
use crate::files::{Place, digest_name};
use crate::io_errors::{is_caused_by_file, none_if_unreadable};
use crate::stamp::Stamp;
use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// How much of a protected folder is copied. A mount needs no copy unless the user replaces the folder, and each
/// entry costs every call two `statx`.
const ENTRIES_IF_MOUNTED: usize = 64;
const MAX_ENTRIES: usize = 20_000;
const BYTES_IF_MOUNTED: u64 = 4 << 20;
const MAX_BYTES: u64 = 64 << 20;
const MAX_DEPTH: usize = 64;

/// What is at a path.
pub(super) struct Seen {
    pub path: PathBuf,
    pub stamp: Stamp,
    pub content: Content,
    /// A file's bytes, unless it is frozen and its stamp shows that it is unchanged.
    pub bytes: Option<Vec<u8>>,
    /// Whether the user has changed it since the last scan.
    pub edited: bool,
}

/// Whether git never runs a hook of this name.
pub(super) fn is_sample(name: &OsStr) -> bool {
    name.as_bytes().ends_with(b".sample")
}

impl Scan<'_> {
    /// Protects `path`, all below it, and whatever symlinks there lead to. Returns what the path leads to.
    pub fn protect(&mut self, path: &Path, rule: Rule) -> Result<Option<Seen>> {
        let path = match (path.parent(), path.file_name()) {
            (Some(parent), Some(name)) => self.enter(parent)?.join(name),
            _ => self.enter(path)?,
        };
        let mut budget = if self.record.baseline.thorough { MAX_ENTRIES } else { ENTRIES_IF_MOUNTED };
        let seen = self.protect_entry(&path, rule, 0, &mut budget)?;
        if let Some(seen) = seen.as_ref().filter(|seen| seen.stamp.is_file() || seen.stamp.is_folder()) {
            self.mount(&seen.path, seen.stamp);
        }
        Ok(seen)
    }

    fn protect_entry(&mut self, path: &Path, rule: Rule, depth: usize, budget: &mut usize) -> Result<Option<Seen>> {
        let visited = self.new.node(path).is_some_and(Node::is_protected);
        let Some(seen) = self.settle(path, rule, &|_| false)? else { return Ok(None) };
        match &seen.content {
            Content::Link { .. } if visited && depth > 0 => Ok(None),
            Content::Link { target } => {
                let adopting = self.adopting;
                self.adopting |= seen.edited;
                let reached = self.follow(path, target, |scan, target| {
                    // A link to the whole project must not freeze it.
                    if scan.workspace.starts_with(crate::files::normalize(target)) {
                        return Ok(None);
                    }
                    scan.protect(target, rule)
                });
                self.adopting = adopting;
                Ok(reached?.flatten())
            }
            Content::Folder { .. } if !visited && self.writable_root(path).is_some() => {
                self.protect_folder(&seen, rule, depth, budget)?;
                Ok(Some(seen))
            }
            _ => Ok(Some(seen)),
        }
    }

    fn protect_folder(&mut self, folder: &Seen, rule: Rule, depth: usize, budget: &mut usize) -> Result<()> {
        let (path, old) = (&folder.path, self.old);
        let trusted = self.trusts(path, None)?;
        let unknown = old.node(path).is_some_and(|node| node.content == Content::Folder { listed: false });
        let listing = Place::of(path).and_then(|place| place.list());
        let mut names = BTreeSet::from_iter(match listing {
            Err(error) if !is_caused_by_file(&error) || (!trusted && !unknown) => {
                return Err(error).during("list", path);
            }
            Err(_) => {
                self.note(path, Some(folder.stamp), Content::Folder { listed: false });
                return Ok(());
            }
            Ok(names) => names,
        });
        names.retain(|name| rule != Rule::Hooks || !is_sample(name));
        let room = if depth == 0 { MAX_ENTRIES } else { *budget };
        let listed = if trusted { names.len() <= room && depth < MAX_DEPTH } else { !unknown };
        self.note(path, Some(folder.stamp), Content::Folder { listed });
        if listed {
            *budget = budget.saturating_sub(names.len());
            let known = old.below(path).filter(|(below, node)| node.stamp.is_some() && below.parent() == Some(path));
            names.extend(known.filter_map(|(below, _)| below.file_name().map(OsStr::to_owned)));
            for name in names {
                self.attempt(|scan| scan.protect_entry(&path.join(name), Rule::Frozen, depth + 1, budget).map(drop));
            }
        }
        Ok(())
    }

    /// Makes `path` itself acceptable and records it. `may_appear` judges the content of a new file.
    pub fn settle(&mut self, path: &Path, rule: Rule, may_appear: &dyn Fn(&[u8]) -> bool) -> Result<Option<Seen>> {
        let before = self.old.node(path).filter(|node| node.is_protected() && node.stamp.is_some());
        // A command that still runs can undo a repair.
        for _ in 0..4 {
            let mut seen = self.read(path, rule)?;
            let same = is_same(before, seen.as_ref());
            if let Some(seen) = &mut seen {
                seen.edited = !same && self.trusts(path, Some(seen.stamp))?;
            }
            let acceptable = same
                || match &seen {
                    Some(seen) => seen.edited || self.tolerates(before, seen, rule, may_appear)?,
                    None => self.trusts(path, None)? || self.may_vanish(path, rule)?,
                };
            if acceptable {
                self.accept(path, rule, seen.as_ref())?;
                return Ok(seen);
            }
            if rule == Rule::Pointer && before.is_none() && self.has_io_failure {
                // It may name a git directory that the failed step would have found. That failure is reported.
                return Ok(None);
            }
            self.repair(path, rule, before, seen)?;
            if before.is_some_and(|node| !node.has_copy()) {
                self.accept(path, rule, None)?;
                return Ok(None);
            }
        }
        Err(Error::Unsettled { path: path.into() })
    }

    fn read(&self, path: &Path, rule: Rule) -> Result<Option<Seen>> {
        let Some(stamp) = self.look_into(path)? else { return Ok(None) };
        let place = Place::of(path).during("inspect", path)?;
        let mut bytes = None;
        let content = match self.old.node(path) {
            _ if stamp.is_link() => Content::Link { target: place.read_link().during("read", path)? },
            _ if stamp.is_folder() => match self.new.node(path).map(|node| &node.content) {
                Some(known @ Content::Folder { .. }) => known.clone(),
                _ => Content::Folder { listed: true },
            },
            _ if !stamp.is_file() => Content::Opaque,
            Some(node @ Node { content: Content::File { .. }, .. })
                if rule == Rule::Frozen && node.matches(Some(stamp)) =>
            {
                node.content.clone()
            }
            _ => {
                let whole = self.record.baseline.thorough && rule == Rule::Frozen;
                let max_bytes = if whole { MAX_BYTES } else { BYTES_IF_MOUNTED };
                bytes = none_if_unreadable(place.read(max_bytes)).during("read", path)?;
                bytes.as_ref().map_or(Content::Opaque, |bytes| Content::File { copy: digest_name(bytes) })
            }
        };
        Ok(Some(Seen { path: path.into(), stamp, content, bytes, edited: false }))
    }

    fn may_vanish(&self, path: &Path, rule: Rule) -> Result<bool> {
        // Git replaces its configuration by renaming, which ends the mount, but never removes it.
        let in_use = rule == Rule::Config && self.look(&path.with_file_name("HEAD"))?.is_some();
        Ok(self.was_mounted(path) && !in_use)
    }

    fn tolerates(
        &self,
        before: Option<&Node>,
        seen: &Seen,
        rule: Rule,
        may_appear: &dyn Fn(&[u8]) -> bool,
    ) -> Result<bool> {
        Ok(match (rule, before.map(|node| &node.content), &seen.bytes) {
            (Rule::Hooks, None, _) => seen.stamp.is_folder(),
            (Rule::Pointer, None, Some(bytes)) => may_appear(bytes),
            (Rule::Config, None, Some(bytes)) => self.judge(&seen.path).allows(b"", bytes)?,
            (Rule::Config, Some(Content::File { copy }), Some(bytes)) => {
                let opened_up = before.and_then(|node| node.stamp).is_some_and(|old| seen.stamp.mode & !old.mode != 0);
                !opened_up && self.judge(&seen.path).allows(&self.record.read_copy(copy)?, bytes)?
            }
            _ => false,
        })
    }

    fn judge<'p>(&'p self, file: &'p Path) -> config::Judge<'p> {
        config::Judge { file, workspace: self.workspace }
    }

    fn accept(&mut self, path: &Path, rule: Rule, seen: Option<&Seen>) -> Result<()> {
        let stamp = seen.map(|seen| seen.stamp);
        if self.writable_root(path).is_none() {
            self.note(path, stamp, Content::Observed);
            return Ok(());
        }
        if let Some(bytes) = seen.and_then(|seen| seen.bytes.as_ref()) {
            self.record.keep_copy(bytes)?;
        }
        self.note(path, stamp, seen.map_or(Content::Missing(rule), |seen| seen.content.clone()));
        Ok(())
    }

    fn repair(&mut self, path: &Path, rule: Rule, before: Option<&Node>, seen: Option<Seen>) -> Result<()> {
        let place = Place::of(path).during("restore", path)?;
        let content = before.map(|node| &node.content);
        let permissions = before.and_then(|node| node.stamp).map_or(0o644, |stamp| stamp.mode & 0o1777);
        let restored = Finding { path: path.into(), outcome: Outcome::Restored };
        if content == Some(&Content::Folder { listed: true })
            && seen.as_ref().is_some_and(|seen| seen.stamp.is_folder())
        {
            self.findings.push(restored);
            return place.set_permissions(permissions).during("restore", path);
        }
        let mut bytes = match content {
            Some(Content::File { copy }) => Some(self.record.read_copy(copy)?),
            _ => None,
        };
        if let Some(changed) = seen.as_ref().and_then(|seen| seen.bytes.as_ref())
            && rule == Rule::Config
            && (before.is_none() || bytes.is_some())
        {
            let kept = self.judge(path).keep_harmless(bytes.as_deref().unwrap_or_default(), changed)?;
            bytes = Some(kept).filter(|kept| before.is_some() || !kept.is_empty());
        }
        let restorable = before.is_some_and(Node::has_copy);
        if seen.is_some() {
            self.move_aside(path, restorable)?;
        } else if restorable && !self.findings.iter().any(|finding| path.starts_with(finding.path())) {
            self.findings.push(restored);
        }
        let put_back = || match (content, &bytes) {
            (_, Some(bytes)) => place.create(permissions)?.write_all(bytes),
            (Some(Content::Link { target }), _) => Ok(rustix::fs::symlinkat(target, &place.folder, place.name)?),
            (Some(Content::Folder { listed: true }), _) => place.create_folder(permissions),
            _ => Ok(()),
        };
        place.unlocked(put_back).during("restore", path)
    }
}

fn is_same(before: Option<&Node>, seen: Option<&Seen>) -> bool {
    let (Some(Node { stamp: Some(old), content, .. }), Some(seen)) = (before, seen) else {
        return before.is_none() && seen.is_none();
    };
    // The setuid and setgid bits are never put back.
    let same_mode = seen.stamp.mode == old.mode || seen.stamp.mode == old.mode & !0o6000;
    same_mode
        && match content {
            Content::Opaque => *old == seen.stamp,
            Content::Folder { listed } => *listed || old.identity == seen.stamp.identity,
            _ => *content == seen.content,
        }
}
