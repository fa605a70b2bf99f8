//! `firejail_args` against the installed Firejail.

use crate::cases::for_each_user;
use crate::target::Target;

/// The documented arguments that are passed on, and that no version or system configuration rejects.
const PASSED_ARGUMENTS: &str = "--apparmor --blacklist=/usr/share/doc --cpu=0 --dbus-system=none --dbus-user=none \
    --disable-mnt --hostname=box --machine-id --memory-deny-write-execute --name=box --nice=5 --nodbus \
    --noexec=/usr/share --nogroups --noprinters --noroot --private-bin=sh,uname --private-opt=none \
    --protocol=unix,inet --read-only=/usr/share --rlimit-as=4g --rlimit-cpu=100 --rlimit-fsize=100m \
    --rlimit-nofile=500 --rlimit-nproc=4000 --rlimit-sigpending=100 --seccomp-error-action=EPERM --x11=none";

#[test]
fn passed_arguments_work() {
    for_each_user(Target::Firejail, &[], |fixture| {
        for filter in ["--seccomp", "--seccomp=swapon", "--seccomp.drop=@default"] {
            let arguments: Vec<_> = PASSED_ARGUMENTS.split(' ').chain([filter]).collect();
            fixture.configure(&format!("sandbox.firejail_args = {arguments:?}"));
            assert_eq!(fixture.works("uname -n"), "box\n");
        }
    });
}

#[test]
fn other_documented_arguments_work_or_the_error_names_the_setting() {
    for_each_user(Target::Firejail, &[], |fixture| {
        for (argument, name) in [
            ("--private-etc", "private-etc"),
            ("--private-etc=passwd,group", "private-etc"),
            ("--private-lib", "private-lib"),
            ("--seccomp.keep=read", "seccomp.keep"),
            ("--dns=127.0.0.1", "dns"),
            ("--mtu=1400", "network"),
        ] {
            fixture.configure(&format!("sandbox.allow_network = true\nsandbox.firejail_args = ['{argument}']"));
            let outcome = fixture.finish(fixture.start(&[], "echo ran"));
            let is_explained = outcome.error().contains("firejail_args") && outcome.error().contains(name);
            assert!(outcome.output == "ran\n" || (outcome.code == Some(125) && is_explained), "{argument}");
        }
    });
}
