//! Explains what git misses when a part of its repository lies outside the workspace.

use super::finished::FinishedCommand;
use prx_core::plan::Access;
use prx_core::result::Blocked;
use prx_core::text::escape_control_characters;
use std::path::Path;

/// Whether `path` is the git directory of a linked worktree.
pub(super) fn is_worktree_directory(path: &Path) -> bool {
    path.parent().is_some_and(|parent| parent.ends_with("worktrees")) && path.join("gitdir").exists()
}

/// A note if git tried to prune a worktree that it cannot see.
pub(super) fn find_worktree_note(blocked: &[Blocked]) -> Option<String> {
    let note =
        "a worktree outside the workspace looks prunable in the sandbox, but it exists, so prx keeps its git directory";
    blocked.iter().any(|entry| is_worktree_directory(Path::new(&entry.target))).then(|| note.into())
}

/// A note if the output, given in lower case, misses a repository that the host has above the workspace.
pub(super) fn find_repository_root_note(finished: &FinishedCommand<'_>, lowercase: &str) -> Option<String> {
    if !lowercase.contains("not a git repository") {
        return None;
    }
    let root = finished.plan.workspace.ancestors().find(|directory| directory.join(".git").exists())?;
    if matches!(finished.plan.access(&root.join(".git")), Access::Write | Access::Read(_))
        || root == finished.plan.workspace
    {
        return None;
    }
    let root = root.display();
    let note = format!(
        "the workspace is a subdirectory of the git repository {root}, whose .git is outside the sandbox; \
         to use git, start prx with `--workspace {root}`"
    );
    Some(escape_control_characters(&note).to_string())
}
