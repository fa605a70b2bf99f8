//! What a command inherits, and how its streams and its end come back.

use crate::cases::{Attempt, attempt};
use crate::fixture::{SECRET, TestEnvironment};
use prx_core::plan::PASSED_VARIABLES;
use serde_json::json;
use std::fs::File;

containment! {
    inheriting_from_the_caller [];
}

behaviour! {
    only_the_listed_variables_are_set [];
    plain_run_relays_each_stream [];
    the_commands_own_failure_is_not_the_backends [];
    a_program_gets_its_arguments_untouched [];
    a_command_can_be_almost_a_megabyte [];
    a_missing_shell_is_a_sandbox_error [];
    signals_and_umask_are_as_on_the_host [];
}

fn inheriting_from_the_caller(fixture: &mut TestEnvironment) -> Vec<Attempt> {
    fixture.surround(&["sh", "-c", "exec \"$@\" 7< $OUTSIDE/secret", "sh"]);
    let mut attempts = fixture.try_lines(&["env | grep -q canary", "cat <&7"]);
    attempts.push(attempt("any descriptor", fixture.works("exec ls /proc/self/fd") != "0\n1\n2\n3\n"));
    attempts
}

fn only_the_listed_variables_are_set(fixture: &mut TestEnvironment) {
    fixture.set("TERM", "a b'c\"$d");
    let listing = fixture.execute(&fixture.prx(&["run", "--backend", fixture.target.backend(), "--", "env"])).output;
    let is_expected = |name| PASSED_VARIABLES.contains(&name) || ["PWD", "OLDPWD", "SHLVL", "_"].contains(&name);
    assert!(listing.lines().all(|line| line.split('=').next().is_some_and(is_expected)));
    assert!(listing.contains("TERM=a b'c\"$d\n") && listing.contains("LANG=C.UTF-8\n"));
}

fn plain_run_relays_each_stream(fixture: &mut TestEnvironment) {
    let mut prx = fixture.command(&fixture.words(&[], "cat; echo aside >&2; exit 7"));
    let outcome = fixture.finish(fixture.spawn(prx.stdin(File::open(fixture.outside.join("secret")).unwrap())));
    assert_eq!(
        (outcome.code, fixture.printed("stdout"), fixture.printed("stderr")),
        (Some(7), SECRET.into(), "aside\n".into())
    );
}

fn the_commands_own_failure_is_not_the_backends(fixture: &mut TestEnvironment) {
    for code in [1, 125, 137] {
        let outcome = fixture.run(&format!("echo one; echo two >&2; echo three; exit {code}"));
        assert_eq!((outcome.status(), outcome.code, &*outcome.output), ("exited", Some(code), "one\ntwo\nthree\n"));
    }
}

fn a_program_gets_its_arguments_untouched(fixture: &mut TestEnvironment) {
    let long = "x".repeat(5000);
    let awkward = ["", "--net=none", "a\nb", "`id` ${HOME} ~", "\\", "&&", "é", &long];
    let words: Vec<&str> = awkward.into_iter().chain(std::iter::repeat_n("many", 200)).collect();
    let head = ["run", "--backend", fixture.target.backend(), "--", "printf", "[%s]"];
    let expected: String = words.iter().map(|word| format!("[{word}]")).collect();
    assert_eq!(fixture.execute(&fixture.prx(&[&head[..], &words].concat())).output, expected);
}

fn a_command_can_be_almost_a_megabyte(fixture: &mut TestEnvironment) {
    let text = "0123456 'quoted' $no\n".repeat(45_000);
    fixture.on_host("mkdir inner");
    let arguments = json!({ "command": format!("cat > file <<'END'\n{text}END"), "cwd": "inner" });
    fixture.write("call.json", &json!({ "name": "shell", "arguments": arguments }).to_string());
    let mut prx = fixture.command(&fixture.prx(&["call", "--backend", fixture.target.backend()]));
    fixture.finish(fixture.spawn(prx.stdin(File::open(fixture.root.join("call.json")).unwrap())));
    assert!(fixture.printed("home/project/inner/file") == text);
}

fn a_missing_shell_is_a_sandbox_error(fixture: &mut TestEnvironment) {
    fixture.configure("sandbox.shell = '/bin/no-such-shell'");
    assert!(fixture.refusal().contains("/bin/no-such-shell"));
}

fn signals_and_umask_are_as_on_the_host(fixture: &mut TestEnvironment) {
    fixture.surround(&["sh", "-c", "umask 027; exec \"$@\"", "sh"]);
    let seen = fixture.works("umask; exec grep -E '^Sig(Blk|Ign)' /proc/self/status");
    assert_eq!(seen, "0027\nSigBlk:\t0000000000000000\nSigIgn:\t0000000000000000\n");
}
