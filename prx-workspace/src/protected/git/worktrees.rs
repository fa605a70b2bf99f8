//! Keeping git from pruning the linked worktrees that a sandbox cannot see.

use super::{pointer_target, read_pointer};
use crate::error::Result;
use crate::files::normalize;
use crate::protected::baseline::Content;
use crate::protected::scan::Scan;
use crate::stamp::Stamp;
use rustix::fs::CWD;
use std::path::Path;

/// A command can write the path that is looked for, and under these a look can ask the network for a name.
const NEVER_LOOKED_AT: [&str; 3] = ["/net", "/afs", "/smb"];

impl Scan<'_> {
    /// Has a linked worktree's git folder mounted read-only if its checkout lies outside the workspace. The folder
    /// gets no copy and no check, as the user may be working in that checkout.
    pub(super) fn shield_if_checked_out_elsewhere(&mut self, git_dir: &Path) -> Result<()> {
        let pointer = git_dir.join("gitdir");
        self.note(&pointer, self.look(&pointer)?, Content::Observed);
        let Some(text) = read_pointer(&pointer)? else { return Ok(()) };
        let dot_git = normalize(&git_dir.join(pointer_target(&text)));
        if !dot_git.starts_with(self.workspace)
            && self.may_exist(&dot_git)
            && let Some(folder) = self.look(git_dir)?.filter(Stamp::is_folder)
        {
            self.mount(git_dir, folder);
        }
        Ok(())
    }

    /// A checkout that the host lacks is stale, or lies in the sandbox's own `/tmp`, where commands work in it.
    fn may_exist(&mut self, path: &Path) -> bool {
        if NEVER_LOOKED_AT.iter().any(|folder| path.starts_with(folder)) {
            return true;
        }
        let Ok(stamp) = Stamp::at(CWD, path) else { return true };
        self.note(path, stamp, Content::Passage);
        stamp.is_some()
    }
}
