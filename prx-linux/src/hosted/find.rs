//! Finds a sandboxing tool on `PATH`. The tool runs unconfined, so no command may have had a say in which file it is.

use prx_core::backend::BackendError;
use prx_core::plan::{Origin, Plan, What, is_within};
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

/// As many symlinks as the kernel follows for one path.
const MAX_LINKS: u32 = 40;

/// The first program called `name` on the plan's `PATH` that no command can have written or redirected.
/// `package` is what the error tells the user to install.
pub fn find_tool(name: &str, package: &str, plan: &Plan) -> Result<PathBuf, BackendError> {
    let search_path = plan.env.iter().find(|(variable, _)| variable == "PATH").map(|(_, value)| value.as_os_str());
    match find_trusted_program(name, search_path.unwrap_or_default(), &list_writable_paths(plan)) {
        Ok(program) => Ok(program),
        Err(None) => Err(BackendError::Unavailable(format!(
            "there is no {name} on PATH; install the {package} package, or choose another backend"
        ))),
        Err(Some(program)) => Err(BackendError::NotStarted(format!(
            "prx does not run {program:?}, because a command can change it; put a {name} on PATH that lies outside the \
             workspace and writable_paths"
        ))),
    }
}

/// The error holds the first program that was passed over.
fn find_trusted_program(name: &str, search_path: &OsStr, writable: &[&Path]) -> Result<PathBuf, Option<PathBuf>> {
    let mut passed_over = None;
    for directory in std::env::split_paths(search_path).filter(|directory| directory.is_absolute()) {
        let Ok(program) = which::which_in(name, Some(&directory), &directory) else { continue };
        let mut links_left = MAX_LINKS;
        if resolve_outside(&program, writable, &mut links_left).is_some() {
            return Ok(program);
        }
        passed_over.get_or_insert(program);
    }
    Err(passed_over)
}

/// The real path behind `path`, unless any step on the way to it lies in a writable path.
fn resolve_outside(path: &Path, writable: &[&Path], links_left: &mut u32) -> Option<PathBuf> {
    let mut real = PathBuf::from("/");
    for name in path.iter().skip(1) {
        if name == ".." {
            real.pop();
            continue;
        }
        let next = real.join(name);
        if writable.iter().any(|path| is_within(&next, path)) {
            return None;
        }
        real = match next.read_link() {
            Ok(target) => {
                *links_left = links_left.checked_sub(1)?;
                resolve_outside(&real.join(target), writable, links_left)?
            }
            Err(_) => next,
        };
    }
    Some(real)
}

fn list_writable_paths(plan: &Plan) -> Vec<&Path> {
    // A staged call only reads what other calls may write, and its plan does not say which grants those are.
    let may_be_written = |source: &Path, origin| {
        plan.staging.is_some()
            && matches!(origin, Origin::Granted | Origin::Workspace)
            && !["/usr", "/bin"].iter().any(|system| source == Path::new(system))
    };
    let granted = plan.entries.iter().filter_map(|entry| match &entry.what {
        What::Bind { source, writable, .. } if *writable || may_be_written(source, entry.origin) => Some(&**source),
        _ => None,
    });
    // That is the cache, with the private directories of every workspace.
    granted.chain(plan.scratch.parent()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::fs;
    use std::os::unix::fs::{PermissionsExt, symlink};

    #[test]
    fn a_program_within_a_commands_reach_is_passed_over() {
        let scratch = tempfile::tempdir().unwrap();
        let root = scratch.path().canonicalize().unwrap();
        let [workspace, system, alias, detour] = ["workspace", "system", "alias", "detour"].map(|name| root.join(name));
        for directory in [&workspace, &system] {
            fs::create_dir(directory).unwrap();
            fs::write(directory.join("tool"), "").unwrap();
            fs::set_permissions(directory.join("tool"), fs::Permissions::from_mode(0o755)).unwrap();
        }
        symlink("system/../workspace", &alias).unwrap();
        // It ends outside, but a command can point the link in the middle anywhere.
        symlink(&system, workspace.join("hop")).unwrap();
        symlink(workspace.join("hop"), &detour).unwrap();

        let find = |directories: &[&PathBuf], writable: &[&Path]| {
            find_trusted_program("tool", &std::env::join_paths(directories).unwrap(), writable)
        };
        for directory in [&workspace, &alias, &detour] {
            assert_eq!(find(&[directory, &system], &[]), Ok(directory.join("tool")));
            assert_eq!(find(&[directory, &system], &[&workspace]), Ok(system.join("tool")));
            assert_eq!(find(&[directory], &[&workspace]), Err(Some(directory.join("tool"))));
        }
        assert_eq!(find(&[&root], &[]), Err(None));
    }
}
