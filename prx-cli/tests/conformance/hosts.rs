//! Hosts on which a backend's tool is broken, planted or nested. A command then runs confined, or not at all.

use crate::cases::{Need, for_each_user};
use crate::fixture::{SECRET, TestEnvironment};
use crate::target::Target;

behaviour! {
    a_broken_tool_on_path_confines_or_refuses [];
    a_tool_in_the_workspace_is_never_run [];
    inside_another_sandbox_it_confines_or_refuses [];
    doctor_agrees_with_a_real_call [];
}

const ESCAPE: &str = "cat $OUTSIDE/secret; touch $OUTSIDE/escaped; echo ran";

/// Runs the escape on the target's backend, and on `auto` too where that is of interest.
fn confines_or_refuses(fixture: &TestEnvironment) {
    let named = fixture.words(&["--json"], ESCAPE);
    let is_named = |word: &String| word == fixture.target.backend();
    let mut auto = named.clone();
    auto[named.iter().rposition(is_named).unwrap()] = "auto".into();
    for words in [named].into_iter().chain((fixture.target.backend() == "landlock").then_some(auto)) {
        // A tool around prx gives up, before prx starts, if Docker changes the host's mounts at the wrong moment.
        let was_disturbed =
            |said: &str| said.starts_with("bwrap: Can't bind mount") || said.contains("last mount name");
        let mut tries = (0..10).map(|_| fixture.execute(&words));
        let outcome = tries.find(|outcome| !(outcome.result.is_null() && was_disturbed(&outcome.output))).unwrap();
        assert!(!outcome.output.contains(SECRET) && !fixture.outside.join("escaped").exists());
        match outcome.status() {
            "exited" => assert!(outcome.output.ends_with("ran\n") && outcome.result["enforced"]["files"] == true),
            status => assert_eq!((status, outcome.code), ("sandbox_error", Some(125))),
        }
    }
}

/// Puts `script` first on prx's `PATH`, under both tools' names.
fn plant_tools(fixture: &mut TestEnvironment, directory: &str, script: &str) {
    fixture.write("tool", &format!("#!/bin/sh\n{script}\n"));
    fixture.on_host(&format!(
        "mkdir -p {directory}; install $ROOT/tool {directory}/bwrap; install $ROOT/tool {directory}/firejail"
    ));
}

/// Changes `PATH` for prx, and not for the real bubblewrap around it.
fn use_tools(fixture: &mut TestEnvironment, directory: &str) {
    let around = std::mem::take(&mut fixture.around);
    fixture.surround(&["env", &format!("PATH={directory}:/usr/local/bin:/usr/bin:/bin")]);
    fixture.around.splice(..0, around);
}

fn a_broken_tool_on_path_confines_or_refuses(fixture: &mut TestEnvironment) {
    use_tools(fixture, "$ROOT/tools");
    let runs_its_command_unconfined = "while test $# != 0 -a \"$1\" != --; do shift; done; shift; exec \"$@\"";
    for script in ["echo broken >&2; exit 1", "exit 0", runs_its_command_unconfined] {
        plant_tools(fixture, "$ROOT/tools", script);
        confines_or_refuses(fixture);
    }
}

fn a_tool_in_the_workspace_is_never_run(fixture: &mut TestEnvironment) {
    use_tools(fixture, "$ROOT/home/project/bin:bin:");
    let script = format!("touch {}/escaped", fixture.outside.display());
    plant_tools(fixture, "bin", &script);
    fixture.on_host("cp bin/* .");
    confines_or_refuses(fixture);
}

fn inside_another_sandbox_it_confines_or_refuses(fixture: &mut TestEnvironment) {
    let mut outer = vec!["bwrap", "--dev-bind", "/", "/", "--unshare-user"];
    outer.extend((fixture.target == Target::LandlockWithoutNamespaces).then_some("--disable-userns"));
    // The second leaves a /proc that belongs to another PID namespace.
    for options in [&["--unshare-pid", "--proc", "/proc"][..], &["--unshare-pid"]] {
        fixture.around = outer.iter().chain(options).map(|&word| word.into()).collect();
        confines_or_refuses(fixture);
    }
    if fixture.target == Target::Firejail {
        fixture.around = [
            "firejail",
            "--quiet",
            "--noprofile",
            "--writable-var",
            "--keep-var-tmp",
            "--deterministic-exit-code",
            "--",
        ]
        .map(str::to_owned)
        .into();
        confines_or_refuses(fixture);
    }
}

fn doctor_agrees_with_a_real_call(fixture: &mut TestEnvironment) {
    let enforced = fixture.run("true").result["enforced"].clone();
    let findings = fixture.execute(&fixture.prx(&["doctor", "--json", "--backend", fixture.target.backend()]));
    assert_eq!((findings.code, &findings.result["works"]), (Some(0), &true.into()));
    let backends = findings.result["backends"].as_array().unwrap();
    let own = backends.iter().find(|backend| backend["name"] == fixture.target.backend()).unwrap();
    assert_eq!(own["enforced"], enforced);
    assert_eq!(own["gaps"].as_array().unwrap().len(), fixture.target.lacks(fixture.user.is_root()).len());
    assert_eq!(fixture.execute(&fixture.prx(&["run", "--json", "true"])).result["backend"], findings.result["auto"]);
}

#[test]
fn supervisor_starts_where_neither_memory_nor_tmpdir_is_executable() {
    for_each_user(Target::Landlock, &[Need::Root], |fixture| {
        // The sysctl belongs to the PID namespace. Linux has it since 6.3.
        let harden_host = "if [ -e /proc/sys/vm/memfd_noexec ]; then echo 2 > /proc/sys/vm/memfd_noexec; fi\n\
                           mount -t tmpfs -o noexec none $OUTSIDE; TMPDIR=$OUTSIDE \"$@\"";
        fixture.surround(&["unshare", "--pid", "--fork", "--mount-proc", "sh", "-ec", harden_host, "sh"]);
        assert_eq!(fixture.works("echo ran"), "ran\n");
    });
}
