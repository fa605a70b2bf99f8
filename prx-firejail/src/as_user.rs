//! The sandbox of an ordinary user, in which every mount is Firejail's. It has no `/tmp` that lasts.

use crate::{layout, profile, verification};
use prx_core::backend::BackendError;
use prx_core::plan::{Origin, Plan, What};
use prx_core::{Enforced, Guarantee};
use prx_linux::batch::Handle;
use prx_linux::hosted::{Expectation, HostedSupervisor, Invocation, count_as_memory};
use prx_linux::{Confinement, HomeDirectory, SandboxDirectory, SandboxProperties, SyscallBatch};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

const ARGUMENTS: [&str; 3] = ["--private-dev", "--caps.drop=all", "--nonewprivs"];
const NO_PRIVATE_TMP: &str = "Firejail mounts a directory at another path only for root, so /tmp is emptied for each call \
                              and only $TMPDIR lasts; use landlock or bubblewrap";

/// Writes the profile and the private home, and adds them to `invocation`. Gives the home's path.
pub fn describe_mounts(invocation: &mut Invocation, plan: &Plan) -> Result<PathBuf, BackendError> {
    let cannot_write = |error| BackendError::NotStarted(format!("cannot prepare {:?}: {error}", plan.scratch));
    let home = HomeDirectory::new(plan).map_err(cannot_write)?;
    let directory = SandboxDirectory::new(plan, "firejail").map_err(cannot_write)?;
    let profile =
        profile::write(directory.path(), plan, &layout::list_host_paths(plan, home.path())?).map_err(cannot_write)?;
    // With a profile named, Firejail looks for none in the home directory.
    invocation.arguments.push([OsString::from("--profile="), profile.into()].into_iter().collect());
    invocation.arguments.extend(ARGUMENTS.map(OsString::from));
    let path = home.path().to_owned();
    invocation.resources.extend([Box::new(home) as _, Box::new(directory) as _]);
    Ok(path)
}

/// Checks Firejail's mounts, and counts those in memory towards the limit.
pub fn finish(
    hosted: &mut HostedSupervisor,
    plan: &Plan,
    home: PathBuf,
    confinement: Confinement,
) -> Result<SandboxProperties, BackendError> {
    let host_paths = layout::list_host_paths(plan, &home)?;
    let tmpfs_directories =
        hosted.root.verify_rename_guards(plan).and_then(|()| verification::verify_mounts(&hosted.root, &host_paths));
    if let Some(ancestor) = layout::find_read_only_ancestor(plan) {
        hosted
            .root
            .verify_path(&ancestor, Expectation::READ_ONLY)
            .map_err(|mismatch| hosted.explain_mismatch(&mismatch))?;
    }
    let mut batch = SyscallBatch::default();
    let counted =
        tmpfs_directories.and_then(|directories| count_as_memory(&mut batch, directories.iter().map(PathBuf::as_path)));
    counted.map_err(|mismatch| hosted.explain_mismatch(&mismatch))?;
    add_links(&mut batch, plan);
    hosted.supervisor.run_batch(batch);
    // Only root can start Firejail in another sandbox's network.
    hosted.withhold_network();
    Ok(SandboxProperties {
        enforced: Enforced::all().with(Guarantee::PrivateTmp, false),
        gaps: vec![(Guarantee::PrivateTmp, NO_PRIVATE_TMP.into())],
        home: Some(home),
        temp: plan.temp_source().map(Path::to_owned),
        ..SandboxProperties::with_full_isolation(plan, confinement)
    })
}

/// Makes the symlinks by which grants and `PATH` entries were named, where Firejail could not and the user can.
fn add_links(batch: &mut SyscallBatch<'_>, plan: &Plan) {
    for entry in plan.entries.iter().filter(|entry| !matches!(entry.origin, Origin::Private | Origin::System)) {
        let What::Symlink(target) = &entry.what else { continue };
        if entry.path.starts_with(&plan.home) && !entry.path.is_symlink() {
            continue;
        }
        let directories: Vec<_> = entry.path.ancestors().skip(1).collect();
        for directory in directories.into_iter().rev() {
            batch.try_create_directory(directory);
        }
        batch.ignore_errors(|batch| batch.create_symlink((Handle::CWD, &entry.path), target));
    }
}
