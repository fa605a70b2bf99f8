//! Judging a change to the workspace before it is made.

use super::Survey;
use super::baseline::{Content, Node, Rule, Tree};
use super::git::config::Judge;
use super::guard::is_sample;
use crate::error::Result;
use std::path::{Path, PathBuf};
use std::sync::PoisonError;

/// What a change would leave at a path.
#[derive(Clone, Copy)]
pub(crate) enum Proposed<'a> {
    Nothing,
    Folder,
    /// A regular file, with a way to read it.
    File(&'a dyn Fn() -> Result<Option<Vec<u8>>>),
    Other,
}

/// The protected paths as a survey found them.
pub(crate) struct Preview {
    workspace: PathBuf,
    tree: Tree,
    covers_git: bool,
}

impl Survey {
    /// Call it before [`Survey::watch`].
    pub(crate) fn preview(&self) -> Preview {
        let record = self.record.lock().unwrap_or_else(PoisonError::into_inner);
        let tree = record.as_ref().map(|record| record.baseline.tree.clone()).unwrap_or_default();
        let covers_git = self.names.iter().any(|name| super::stands_for_git(&self.workspace, name));
        Preview { workspace: self.workspace.clone(), tree, covers_git }
    }
}

impl Preview {
    /// Whether the change of `relative` would write, plant, remove or redirect a protected path.
    pub fn forbids(&self, relative: &Path, proposed: Proposed<'_>) -> Result<bool> {
        let path = self.workspace.join(relative);
        let guarded = |above| Some((above, self.tree.node(above).filter(|node| node.is_protected())?));
        let rule = match path.ancestors().find_map(guarded) {
            Some((above, Node { content: Content::Missing(rule), .. })) => Some((*rule, above == path)),
            Some(_) => return Ok(true),
            None => self.rule_in_new_repository(relative),
        };
        let mut below = self.tree.below(&path).filter(|(_, node)| node.is_protected());
        Ok(match (rule, proposed) {
            (Some((Rule::Hooks, true)), Proposed::Folder) | (Some(_), Proposed::Nothing) | (None, Proposed::Folder) => {
                false
            }
            (Some((Rule::Hooks, false)), Proposed::File(_)) => !path.file_name().is_some_and(is_sample),
            (Some((Rule::Config, true)), Proposed::File(read)) => match read()? {
                Some(text) => !Judge { file: &path, workspace: &self.workspace }.allows(b"", &text)?,
                None => true,
            },
            (Some(_), _) => true,
            (None, _) if self.covers_git && relative == Path::new(".git") => true,
            (None, Proposed::Other) => below.next().is_some(),
            (None, _) => below.any(|(_, node)| node.stamp.is_some()),
        })
    }

    /// A survey knows only the repositories that exist, so others go by their names. Returns the rule, and
    /// whether it is for this very path and not a folder above.
    fn rule_in_new_repository(&self, relative: &Path) -> Option<(Rule, bool)> {
        let mut names = relative.iter().skip_while(|name| *name != ".git").skip(1).peekable();
        let nested = names.next_if(|name| *name == "modules").is_some() && names.next().is_some();
        while let Some(name) = names.next().filter(|_| self.covers_git) {
            let rule = match name.to_str() {
                Some("hooks") => Rule::Hooks,
                // A submodule's `core.worktree` can be judged only once its checkout exists.
                Some("config" | "config.worktree") if !nested => Rule::Config,
                Some("commondir") => Rule::Frozen,
                Some("refs" | "logs") => return None,
                _ if nested => continue,
                _ => return None,
            };
            return Some((rule, names.peek().is_none()));
        }
        None
    }
}
