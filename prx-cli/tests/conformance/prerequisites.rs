//! What CI demands of its host, so that a missing prerequisite fails the suite and no case is skipped unnoticed.

use crate::target::Target::{self, Bubblewrap, Docker, Firejail, Landlock, LandlockWithoutNamespaces, Unconfined};
use crate::user::User;

/// The Landlock ABI that CI expects: a number, or a minimum such as `6+`.
const ABI_VARIABLE: &str = "PRX_TEST_LANDLOCK_ABI";

/// The runs of a case that are skipped: on these targets for every user, and on those for an ordinary one.
struct Skips {
    for_every_user: &'static [Target],
    for_ordinary_user: &'static [Target],
}

const ALL_TARGETS: &[Target] = &[Unconfined, Landlock, LandlockWithoutNamespaces, Bubblewrap, Firejail, Docker];
const NEEDS_ROOT: Skips = Skips { for_every_user: &[], for_ordinary_user: ALL_TARGETS };
const NEEDS_MOUNTS: Skips = Skips { for_every_user: &[LandlockWithoutNamespaces], for_ordinary_user: &[] };
const NEEDS_PRIVATE_TMP: Skips = Skips { for_ordinary_user: &[Firejail], ..NEEDS_MOUNTS };
const NEEDS_HOST_SYSTEM: Skips = Skips { for_every_user: &[Docker], for_ordinary_user: &[] };

/// Every skip that CI accepts. A case that is not listed must run on every target, for both users.
const EXPECTED_SKIPS: &[(&str, Skips)] = &[
    ("ancestors::the_accounts_home_is_read_only_above_the_workspace", NEEDS_ROOT),
    ("credentials::reading_credentials_in_toolchains", NEEDS_HOST_SYSTEM),
    ("credentials::toolchains_keep_their_other_settings", NEEDS_HOST_SYSTEM),
    ("docker::a_daemon_that_sees_other_files_is_refused", NEEDS_ROOT),
    ("files::a_grant_inside_a_system_folder_is_shown", NEEDS_ROOT),
    ("files::changing_a_mount_beneath_a_read_only_grant", NEEDS_ROOT),
    ("files::changing_metadata_in_a_read_only_grant", NEEDS_MOUNTS),
    ("files::changing_metadata_outside", NEEDS_MOUNTS),
    ("files::reading_password_hashes", Skips { for_every_user: &[Docker], ..NEEDS_ROOT }),
    ("git_ignore::hidden_paths_are_ignored_besides_the_users_patterns", NEEDS_MOUNTS),
    ("home::reading_beside_toolchains", NEEDS_HOST_SYSTEM),
    ("home::redirecting_the_next_call_by_symlinks_in_tmp", NEEDS_PRIVATE_TMP),
    ("home::shared_places_are_its_own", NEEDS_PRIVATE_TMP),
    ("home::toolchains_have_their_default_names", NEEDS_HOST_SYSTEM),
    ("hosts::supervisor_starts_where_neither_memory_nor_tmpdir_is_executable", NEEDS_ROOT),
    ("limits::holding_memory_in_dev_shm", NEEDS_PRIVATE_TMP),
    ("network::a_granted_network_is_reported", NEEDS_HOST_SYSTEM),
    ("protected::changing_those_that_exist", NEEDS_MOUNTS),
    ("reuse::session_outlives_a_removed_mount_point", NEEDS_PRIVATE_TMP),
    ("reuse::session_sees_its_workspace_remounted_read_only", NEEDS_ROOT),
    ("reuse::session_sees_a_changed_toolchain", NEEDS_HOST_SYSTEM),
    ("work::python_runs_a_pool", NEEDS_PRIVATE_TMP),
    (
        "work::root_works_in_another_users_checkout",
        Skips { for_every_user: &[LandlockWithoutNamespaces], ..NEEDS_ROOT },
    ),
];

pub fn is_ci() -> bool {
    std::env::var_os("CI").is_some()
}

/// In CI, asserts that this run is skipped exactly if `EXPECTED_SKIPS` lists it. `case_path` is the Rust path of the
/// case's function, or of an item inside it.
pub fn assert_skip_is_expected(case_path: &str, target: Target, user: User, is_skipped: bool) {
    let is_listed = |(case, skips): &(&str, Skips)| {
        format!("{case_path}::").contains(&format!("::{case}::"))
            && (skips.for_every_user.contains(&target)
                || (!user.is_root() && skips.for_ordinary_user.contains(&target)))
    };
    assert!(
        !is_ci() || EXPECTED_SKIPS.iter().any(is_listed) == is_skipped,
        "{case_path} on {target:?} for user {} has is_skipped = {is_skipped}, against EXPECTED_SKIPS",
        user.id()
    );
}

#[test]
fn ci_runs_as_root_and_as_an_ordinary_user() {
    let are_root: Vec<_> = User::all().into_iter().map(User::is_root).collect();
    assert!(!is_ci() || are_root == [true, false], "with CI set, run the suite as root, which switches users itself");
}

#[test]
fn the_kernel_has_the_expected_landlock_abi() {
    let actual = prx_linux::host::get_landlock_abi().expect("the suite needs Landlock");
    let Ok(expected) = std::env::var(ABI_VARIABLE) else {
        return assert!(!is_ci(), "with CI set, {ABI_VARIABLE} must name the Landlock ABI; this kernel has {actual}");
    };
    let version: i32 =
        expected.trim_end_matches('+').parse().expect("the expected ABI is a number, or one followed by +");
    let is_met = if expected.ends_with('+') { actual >= version } else { actual == version };
    assert!(is_met, "{ABI_VARIABLE} is {expected}, but this kernel has Landlock ABI {actual}");
}
