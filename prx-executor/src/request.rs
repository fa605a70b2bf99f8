//! Resolves a request's working directory and grants on this host, and builds its command line.

use crate::error::build_feature_error;
use crate::factory::{SandboxFactory, SandboxRequirements};
use crate::proxy;
use crate::workspace::check_excludes_home;
use prx_core::ToolError;
use prx_core::executor::ProcessRequest;
use prx_core::plan::is_within;
use prx_core::result::Grants;
use prx_core::text::truncate_for_display;
use std::ffi::OsString;
use std::fmt::Write;
use std::path::{Path, PathBuf};

/// The kernel takes at most 128 KiB in one argument.
const MAX_ARGUMENT_BYTES: usize = 120 << 10;
/// More than a reviewer can read, and few enough to resolve at once.
const MAX_GRANTS: usize = 256;
const MAX_PATH_BYTES: usize = 4096;

/// The paths of a request, as they resolve now.
pub(crate) struct ResolvedPaths {
    /// Absolute, inside the workspace, and with no symlink in it.
    pub cwd: PathBuf,
    pub grants: Grants,
}

pub(crate) fn resolve_paths(factory: &SandboxFactory, request: &ProcessRequest) -> Result<ResolvedPaths, ToolError> {
    check_workspace(factory, &request.workspace)?;
    let grants = resolve_grants(factory, &request.grants, &request.workspace)?;
    let cwd = match &request.cwd {
        Some(cwd) => resolve_cwd(cwd, &request.workspace)?,
        None => request.workspace.clone(),
    };
    Ok(ResolvedPaths { cwd, grants })
}

/// Refuses grants that no reviewer has approved, and what cannot be staged.
pub(crate) fn check_permitted(request: &ProcessRequest) -> Result<(), ToolError> {
    let has_grants = !request.grants.is_empty();
    if has_grants && request.approved.is_none() {
        return Err(ToolError::Denied("grants need a reviewer's approval; call shell through a registry".into()));
    }
    match request.staging {
        Some(_) if request.is_background || has_grants => {
            Err(ToolError::Invalid("a background job or a call with grants cannot be staged".into()))
        }
        Some(_) if !cfg!(feature = "staging") => Err(build_feature_error("a staged call", "approvals")),
        _ => Ok(()),
    }
}

/// Refuses what `resolve_workspace` cannot have returned, without a system call per request. The planner refuses a
/// path with a symlink in it.
fn check_workspace(factory: &SandboxFactory, workspace: &Path) -> Result<(), ToolError> {
    let mut names = workspace.as_os_str().as_encoded_bytes().split(|&byte| byte == b'/').skip(1);
    let is_normalized = workspace.is_absolute() && names.all(|name| !matches!(name, b"" | b"." | b".."));
    let canonical_home = factory.canonical_home.get_or_init(|| factory.dirs.home.canonicalize().ok());
    check_excludes_home(workspace, &factory.dirs.home, canonical_home.as_deref())
        .map_err(|error| ToolError::Invalid(error.to_string()))?;
    if !is_normalized {
        return Err(ToolError::Invalid(format!(
            "the workspace {workspace:?} is not an absolute, normalized path; pass one from resolve_workspace"
        )));
    }
    Ok(())
}

fn resolve_cwd(cwd: &str, workspace: &Path) -> Result<PathBuf, ToolError> {
    let cause = match workspace.join(cwd).canonicalize() {
        Ok(directory) if !is_within(&directory, workspace) => "it is outside the workspace".into(),
        Ok(directory) if !directory.is_dir() => "it is not a directory".into(),
        Ok(directory) => return Ok(directory),
        Err(error) => error.to_string(),
    };
    let (cwd, workspace) = (truncate_for_display(cwd), workspace.display());
    Err(ToolError::Invalid(format!("cannot use `{cwd}` as cwd: {cause}; name a directory inside {workspace}")))
}

pub(crate) fn resolve_grants(factory: &SandboxFactory, grants: &Grants, workspace: &Path) -> Result<Grants, ToolError> {
    if grants.is_empty() {
        return Ok(Grants::default());
    }
    if grants.read.len() + grants.write.len() + grants.hosts.len() > MAX_GRANTS {
        return Err(ToolError::Invalid(format!(
            "a call may ask for at most {MAX_GRANTS} grants; ask for a directory above the paths"
        )));
    }
    if grants.read.iter().chain(&grants.write).any(|path| path.is_empty() || path.len() > MAX_PATH_BYTES) {
        return Err(ToolError::Invalid(format!(
            "a path in grants is empty or longer than {MAX_PATH_BYTES} bytes; name a file or directory"
        )));
    }
    let planner = factory.create_planner(SandboxRequirements { grants, ..SandboxRequirements::new(workspace) });
    let resolved = planner.resolve_grants(&factory.choice.get_first_profile())?;
    proxy::check_hosts(&grants.hosts).map_err(|cause| ToolError::Invalid(format!("grants.hosts: {cause}")))?;
    Ok(resolved)
}

/// The program and arguments that make `shell` run `command`, however long it is.
pub(crate) fn build_argv(shell: &Path, command: &str) -> Vec<OsString> {
    let mut argv = vec![shell.into(), "-c".into()];
    if command.len() <= MAX_ARGUMENT_BYTES {
        // The shell would take a leading sign for one more option of its own.
        argv.push(if command.starts_with(['-', '+']) { format!(" {command}") } else { command.to_owned() }.into());
        return argv;
    }
    // The shell joins the chunks again, and drops them before the command sees any positional parameter.
    let (mut script, mut chunks, mut rest) = (String::from("eval \"set --; "), Vec::new(), command);
    while !rest.is_empty() {
        let (chunk, after) = rest.split_at(rest.floor_char_boundary(MAX_ARGUMENT_BYTES));
        chunks.push(chunk.into());
        let _ = write!(script, "${{{}}}", chunks.len());
        rest = after;
    }
    argv.extend([(script + "\"").into(), shell.into()]);
    argv.append(&mut chunks);
    argv
}
