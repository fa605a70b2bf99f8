//! Decides whether the sandbox is to blame for an error line: the plan must refuse what the host would have allowed.
//!
//! A command can print any error line it likes. So of what lies outside the sandbox, an entry tells only that the
//! path as named exists and is the user's to use: never a symlink's target, and nothing of prx's own directories.

use super::error_lines::{Action, ParsedErrorLine, Symptom};
use super::finished::FinishedCommand;
use super::repository::is_worktree_directory;
use crate::plan::{Access, Entry, Environment, Origin, Plan, PlanError, Planner, What, is_within};
use nix::unistd::{AccessFlags, access, getegid, geteuid};
use prx_core::Enforced;
use prx_core::result::{Blocked, BlockedKind, Grants};
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

/// The sandbox has its own of the first two. Under the others, merely looking for a name can ask the network for it.
const EXCLUDED_ROOTS: [&str; 5] = ["/proc", "/dev", "/net", "/afs", "/smb"];
/// Names in a path, with those of the symlinks in it.
const MAX_STEPS: usize = 128;
/// How often a path is looked for in the command's text.
const MAX_MENTIONS: usize = 16;

pub(super) fn check_error_line(
    finished: &FinishedCommand<'_>,
    enforced: Enforced,
    error_line: &ParsedErrorLine<'_>,
) -> Option<Blocked> {
    let path = locate_path(finished, error_line)?;
    let access = finished.plan.access(&path);
    if access == Access::Write || finished.plan.is_from_image(&path) || is_prx_path(finished, &path) {
        return None;
    }
    let exists = match path.metadata() {
        // To call a socket or a device readable would understate what a grant of it gives.
        Ok(metadata) if !metadata.is_file() && !metadata.is_dir() => return None,
        found => found.is_ok(),
    };
    let action = match error_line.action {
        Action::RunOrRedirect | Action::Unstated if writes_to(finished.command, error_line.path) => Action::Write,
        action => action,
    };
    let kind = classify_denial(access, enforced, error_line.symptom, action, exists)?;
    // A new name, or the loss of one, is a change to the directory.
    let mut needed = if exists && action != Action::Remove { &path } else { path.parent()? };
    // `git worktree add` names the deepest path, although the first of its missing parents was refused.
    if kind == BlockedKind::Write && error_line.symptom != Symptom::Missing {
        needed = needed.ancestors().find(|ancestor| ancestor.exists())?;
    }
    let is_permitted = match kind {
        BlockedKind::Write => (needed == path || needed.is_dir()) && is_permitted_on_host(needed, AccessFlags::W_OK),
        _ => is_permitted_on_host(needed, AccessFlags::R_OK),
    };
    if !is_permitted {
        return None;
    }
    let (setting, grants) = find_remedy(finished, kind, needed, &path)?;
    let target = path.to_str()?.to_owned();
    Some(Blocked { kind, target, grant: format!("security.sandbox.{setting}"), grants })
}

/// The access that the plan refuses and that would give this symptom, if there is one.
fn classify_denial(
    access: Access,
    enforced: Enforced,
    symptom: Symptom,
    action: Action,
    exists: bool,
) -> Option<BlockedKind> {
    let (is_readable, has_own_mounts) = (matches!(access, Access::Read(_)), enforced.private_tmp);
    let is_write = matches!(action, Action::Write | Action::Alter | Action::Remove);
    match symptom {
        _ if !exists && matches!(action, Action::Alter | Action::Remove) => None,
        Symptom::ReadOnly => Some(BlockedKind::Write),
        Symptom::Busy => matches!(access, Access::Read(_) | Access::Hidden(_)).then_some(BlockedKind::Write),
        Symptom::Missing if is_readable => None,
        // The file was the sandbox's own, and only shares its name with the host's.
        Symptom::Denied if access == Access::Private && has_own_mounts => None,
        _ if is_write => Some(BlockedKind::Write),
        // Only making a file that is not there can be denied.
        Symptom::Denied if !exists => (!matches!(access, Access::Hidden(_))).then_some(BlockedKind::Write),
        // It was no read. A mount would have said "read-only"; a shell may have met a file that is no program.
        Symptom::Denied if is_readable => {
            (!has_own_mounts && action != Action::RunOrRedirect).then_some(BlockedKind::Write)
        }
        Symptom::Denied | Symptom::Missing => exists.then_some(BlockedKind::Read),
    }
}

/// The setting that opens `needed`, and the `grants` argument that does, which the planner has accepted.
fn find_remedy(
    finished: &FinishedCommand<'_>,
    kind: BlockedKind,
    needed: &Path,
    path: &Path,
) -> Option<(&'static str, Option<Grants>)> {
    let mount = finished.plan.entries.iter().rev().find(|entry| entry.is_mount() && is_within(path, &entry.path));
    let (setting, needed) = match mount.map(|entry| (entry.access(), entry.path.as_path())) {
        Some((Access::Hidden(Origin::Hidden), _)) => return Some(("hidden_paths", None)),
        Some((Access::Hidden(Origin::Own) | Access::Read(Origin::Own), _)) => return None,
        // Password hashes and keys stay hidden inside every grant.
        Some((Access::Hidden(_), _)) => return Some(("allow_unsandboxed", None)),
        // Git takes an unseen worktree for a stale one, and a grant would let it delete the user's index and HEAD.
        Some((Access::Read(Origin::Protected), _)) if is_worktree_directory(path) => {
            return Some(("protected_paths", None));
        }
        Some((Access::Read(Origin::Protected), protected)) => ("protected_paths", protected),
        _ if kind == BlockedKind::Write => ("writable_paths", needed),
        _ => ("readonly_paths", needed),
    };
    let list = vec![needed.to_str()?.to_owned()];
    let grants = match kind {
        BlockedKind::Write => Grants { write: list, ..Grants::default() },
        _ => Grants { read: list, ..Grants::default() },
    };
    let (FinishedCommand { config, dirs, plan, .. }, environment) = (finished, &Environment::default());
    let planner = Planner { config, dirs, environment, workspace: &plan.workspace, grants: &grants, staging: None };
    match planner.resolve_grants(finished.profile) {
        // The root directory itself is the sandbox's own.
        Ok(_) => Some((setting, needed.parent().map(|_| grants))),
        Err(PlanError::Hidden { .. }) => Some(("hidden_paths", None)),
        Err(_) => None,
    }
}

/// The absolute path that an error line is about.
fn locate_path(finished: &FinishedCommand<'_>, error_line: &ParsedErrorLine<'_>) -> Option<PathBuf> {
    let named = Path::new(error_line.path);
    if named.is_relative() && error_line.symptom == Symptom::Missing {
        let is_program = error_line.action == Action::RunOrRedirect && !error_line.path.contains('/');
        if is_program || changes_directory(finished.command, error_line.path) {
            return None;
        }
    }
    let meant = translate_to_real_home(finished, named, error_line.symptom);
    // Git names its files from the top of the checkout, in whichever directory it was started.
    let top =
        named.starts_with(".git").then(|| finished.cwd.ancestors().find(|directory| directory.join(".git").exists()));
    let mut path =
        top.flatten().filter(|top| is_within(top, &finished.plan.workspace)).unwrap_or(finished.cwd).to_owned();
    resolve_visible_path(finished.plan, meant.as_deref().unwrap_or(named), &mut path, &mut 0)?;
    Some(path)
}

/// After a change of directory, a relative `path` may name another file, which really is missing.
fn changes_directory(command: &str, path: &str) -> bool {
    let is_gap = |character: char| character.is_whitespace() || ";&|()'\"".contains(character);
    let words = command.split(is_gap).filter(|word| !word.is_empty());
    words.clone().zip(words.skip(1)).any(|(word, next)| matches!(word, "cd" | "pushd" | "-C") && next != path)
}

/// The path in the real home that `named` stands for, if it lies in a private home at another path. That is so for a
/// file that the private home lacks, and for one that its symlinks lead to.
fn translate_to_real_home(finished: &FinishedCommand<'_>, named: &Path, symptom: Symptom) -> Option<PathBuf> {
    // A backend without mounts keeps the private home in the scratch directory, which may lie in the real home.
    let relative = match named.strip_prefix(&finished.plan.scratch).map(Path::iter) {
        Ok(mut components) => components.next()?.to_str()?.starts_with("home").then_some(components.as_path())?,
        Err(_) => named.strip_prefix(&finished.plan.home).ok()?,
    };
    let private_path = finished.plan.home.join(relative);
    let is_link_to_host = |entry: &Entry| {
        matches!(entry.what, What::Symlink(_))
            && entry.origin != Origin::Private
            && is_within(&private_path, &entry.path)
    };
    let is_host_path = symptom == Symptom::Missing || finished.plan.entries.iter().any(is_link_to_host);
    Some(finished.dirs.home.canonicalize().ok().filter(|_| is_host_path)?.join(relative))
}

/// Follows `named` from `path`, through those symlinks alone that the command can read for itself.
fn resolve_visible_path(plan: &Plan, named: &Path, path: &mut PathBuf, steps: &mut usize) -> Option<()> {
    for component in named.components() {
        *steps += 1;
        match component {
            Component::CurDir => {}
            Component::ParentDir => drop(path.pop()),
            _ => path.push(component),
        }
        if *steps > MAX_STEPS || EXCLUDED_ROOTS.iter().any(|directory| path == Path::new(directory)) {
            return None;
        }
        let is_visible = matches!(plan.access(path), Access::Write | Access::Read(_))
            || plan.entries.iter().any(|entry| entry.path == *path && entry.origin != Origin::Private);
        if is_visible && let Ok(target) = path.read_link() {
            path.pop();
            resolve_visible_path(plan, &target, path, steps)?;
        }
    }
    Some(())
}

fn is_prx_path(finished: &FinishedCommand<'_>, path: &Path) -> bool {
    let real = |path: &Path| path.ancestors().find_map(|path| path.canonicalize().ok()).unwrap_or_default();
    let (path, dirs) = (real(path), finished.dirs);
    [&dirs.state, &dirs.cache].iter().any(|own| own.canonicalize().is_ok_and(|own| is_within(&path, &own)))
}

/// Whether the command's own text redirects to `path`, or opens it as in `open('path', 'w')`.
fn writes_to(command: &str, path: &str) -> bool {
    let is_filler = |character: char| character.is_whitespace() || "'\"\\".contains(character);
    command.match_indices(path).take(MAX_MENTIONS).any(|(start, _)| {
        let (before, after) = (&command[..start], &command[start + path.len()..]);
        let is_whole = after.chars().next().is_none_or(|next| is_filler(next) || ";&|)".contains(next));
        let mode = after.trim_start_matches(is_filler).strip_prefix(',').map(str::trim_start);
        let opens = |mode: &str| mode.strip_prefix(['\'', '"']).is_some_and(|mode| mode.starts_with(['w', 'a', 'x']));
        is_whole && (before.trim_end_matches(is_filler).ends_with('>') || mode.is_some_and(opens))
    })
}

/// Whether a command could use `path` this way if it were granted. Even root's has no capability to pass a file's mode.
fn is_permitted_on_host(path: &Path, requested: AccessFlags) -> bool {
    let mode_permits = |metadata: std::fs::Metadata| {
        let class = [metadata.uid() == 0, metadata.gid() == getegid().as_raw(), true].iter().position(|&is| is);
        class.is_some_and(|class| (metadata.mode() >> (6 - 3 * class)) & requested.bits().cast_unsigned() != 0)
    };
    access(path, requested).is_ok() && (!geteuid().is_root() || path.metadata().is_ok_and(mode_permits))
}
