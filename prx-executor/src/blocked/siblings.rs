//! Reports writes outside the workspace that succeed and never reach the host, because programs need `/tmp` and the
//! private home to be writable.

use super::finished::FinishedCommand;
use prx_core::plan::{Plan, is_within};
use prx_core::text::truncate_for_display;
use std::ffi::OsString;
use std::path::Path;

/// A note for those of `home_names`, at the top of the private home, that the command created.
pub fn describe_discarded_names(plan: &Plan, home_names: &[OsString]) -> Option<String> {
    let is_planned = |name: &OsString| {
        let path = plan.home.join(name);
        plan.entries.iter().any(|entry| is_within(&entry.path, &path))
    };
    let created = home_names.iter().filter(|name| !is_planned(name));
    let paths: Vec<_> = created.map(|name| format!("~/{}", name.display())).collect();
    (!paths.is_empty()).then(|| {
        format!(
            "the sandbox's private home was discarded, and with it {}; keep lasting files in the workspace, or ask for \
             a write grant",
            truncate_for_display(&paths.join(", "))
        )
    })
}

/// A note if the command names `../NAME`, and that exists in the workspace's private `/tmp`.
pub(super) fn find_private_sibling_note(finished: &FinishedCommand<'_>) -> Option<String> {
    let (workspace, temp_directory) = (&finished.plan.workspace, Path::new("/tmp"));
    let source = finished.plan.temp_source().filter(|source| *source != temp_directory)?;
    if workspace.parent() != Some(temp_directory) {
        return None;
    }
    let words =
        finished.command.split(|character: char| character.is_whitespace() || ";&|()<>='\"".contains(character));
    let mut names =
        words.filter(|word| word.starts_with("../")).filter_map(|word| word.split('/').find(|name| *name != ".."));
    let is_private_sibling = |name: &&str| {
        !matches!(*name, "" | ".") && !workspace.ends_with(name) && source.join(name).symlink_metadata().is_ok()
    };
    let path = temp_directory.join(names.find(is_private_sibling)?);
    Some(format!(
        "{path:?} lies in the sandbox's own /tmp, which later calls see and the host does not; keep lasting files in \
         the workspace"
    ))
}
