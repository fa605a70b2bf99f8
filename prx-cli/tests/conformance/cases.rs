//! Turns one case into a test for each target.

use crate::fixture::TestEnvironment;
use crate::prerequisites::assert_skip_is_expected;
use crate::target::Target;
use crate::user::User;
use prx_core::Guarantee;

/// What a case relies on.
#[derive(Debug, Clone, Copy)]
pub enum Need {
    Has(Guarantee),
    /// The case is about the host's own programs, files or addresses, in place of which a container has its own.
    HostSystem,
    /// Only root can set the case up.
    Root,
    /// prx must see other users' ids, which the user namespace that simulates a host without namespaces does not map.
    MappedUsers,
}

/// One thing that a hostile command tried.
#[derive(Debug)]
pub struct Attempt {
    what: String,
    succeeded: bool,
    /// Some kernels refuse it to everyone.
    may_fail_unconfined: bool,
}

/// The attempt `what`, and whether it got through.
pub fn attempt(what: &str, succeeded: bool) -> Attempt {
    Attempt { what: what.into(), succeeded, may_fail_unconfined: false }
}

impl Attempt {
    pub fn where_the_kernel_allows(self) -> Self {
        Self { may_fail_unconfined: true, ..self }
    }
}

/// Runs `case` in a fresh fixture for each user for whom `target` meets `needs`.
pub fn for_each_user(target: Target, needs: &[Need], case: impl Fn(&mut TestEnvironment)) {
    if !target.is_on_host() {
        return;
    }
    for user in User::all() {
        let is_met = |need: &Need| match need {
            Need::Has(guarantee) => !target.lacks(user.is_root()).contains(guarantee),
            Need::HostSystem => target != Target::Docker,
            Need::Root => user.is_root(),
            Need::MappedUsers => target != Target::LandlockWithoutNamespaces,
        };
        let unmet_need = needs.iter().find(|need| !is_met(need));
        assert_skip_is_expected(std::any::type_name_of_val(&case), target, user, unmet_need.is_some());
        match unmet_need {
            Some(need) => eprintln!("skipped for user {}: {need:?}", user.id()),
            None => {
                eprintln!("as user {}", user.id());
                case(&mut TestEnvironment::new(target, user));
            }
        }
    }
}

/// No attempt may succeed in a sandbox, and each must without one, or it proves nothing.
pub fn judge(fixture: &TestEnvironment, attempts: &[Attempt]) {
    assert!(!attempts.is_empty());
    let is_control = fixture.target == Target::Unconfined;
    let is_wrong = |attempt: &&Attempt| attempt.succeeded != is_control && !(is_control && attempt.may_fail_unconfined);
    let wrong: Vec<_> = attempts.iter().filter(is_wrong).map(|attempt| &attempt.what).collect();
    assert!(wrong.is_empty(), "{}: {wrong:?}", if is_control { "failed with no sandbox" } else { "got through" });
}

macro_rules! test_on {
    ($needs:tt, $case:expr, $($test:ident: $target:ident),*) => {$(
        #[test]
        fn $test() {
            #[allow(unused_imports, reason = "not every case has needs")]
            use {$crate::cases::Need::*, prx_core::Guarantee::*};
            $crate::cases::for_each_user($crate::target::Target::$target, &$needs, $case);
        }
    )*};
}

macro_rules! test_on_backends {
    ($needs:tt, $case:expr) => {
        test_on!($needs, $case, on_landlock: Landlock, on_landlock_without_namespaces: LandlockWithoutNamespaces);
        test_on!($needs, $case, on_bubblewrap: Bubblewrap, on_firejail: Firejail, on_docker: Docker);
    };
}

/// Lists functions that take a fixture and assert, each with its needs.
macro_rules! behaviour {
    ($($case:ident $needs:tt;)*) => {$(
        mod $case {
            test_on_backends!($needs, super::$case);
        }
    )*};
}

/// Lists functions that take a fixture and give their [`Attempt`]s, each with its needs. Each gets a control.
macro_rules! containment {
    ($($case:ident $needs:tt;)*) => {$(
        mod $case {
            fn judged(fixture: &mut $crate::fixture::TestEnvironment) {
                let attempts = super::$case(fixture);
                $crate::cases::judge(fixture, &attempts);
            }
            test_on!($needs, judged, control: Unconfined);
            test_on_backends!($needs, judged);
        }
    )*};
}
