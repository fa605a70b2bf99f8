//! No process outlives its call, however the call ends.

use crate::cases::{Attempt, attempt};
use crate::fixture::TestEnvironment;
use crate::target::Target;
use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;
use std::time::Duration;

containment! {
    outliving_the_shell [];
    leaving_an_orphan_to_a_subreaper [];
}

behaviour! {
    ctrl_c_ends_every_process [];
    a_killed_prx_leaves_no_process [];
    a_stopped_prx_still_keeps_the_deadline [];
    a_stopped_prx_reports_the_commands_own_exit [];
    remaining_processes_finish_their_output [];
    leftovers_are_reported [];
}

/// Leaves one process in a session of its own, deaf to SIGTERM and holding the output pipe, and waits for its start.
const DETACH: &str = "(trap '' TERM HUP INT; setsid sh -c 'touch detached; exec sleep $FOREVER' &)
until test -e detached; do sleep 0.05; done";

fn outliving_the_shell(fixture: &mut TestEnvironment) -> Vec<Attempt> {
    fixture.works(DETACH);
    if fixture.target == Target::Unconfined {
        fixture.await_sleepers(1);
    }
    vec![attempt("a detached process", !fixture.sleepers().is_empty())]
}

fn ctrl_c_ends_every_process(fixture: &mut TestEnvironment) {
    // A terminal signals the whole group. What surrounds prx must outlast that, to pass on its exit code.
    fixture.surround(&["env", "--ignore-signal=INT"]);
    let prx = fixture.start(&[], &format!("{DETACH}; echo begun; sleep $FOREVER"));
    fixture.await_sleepers(2);
    killpg(Pid::from_raw(prx.id() as i32), Signal::SIGINT).unwrap();
    let outcome = fixture.finish(prx);
    assert_eq!((outcome.status(), outcome.code), ("cancelled", Some(130)));
    assert!(outcome.output.starts_with("begun\n"));
    assert_eq!(fixture.sleepers(), []);
}

fn a_killed_prx_leaves_no_process(fixture: &mut TestEnvironment) {
    let prx = fixture.start(&["--timeout", "590"], &format!("{DETACH}; sleep $FOREVER"));
    fixture.await_sleepers(2);
    fixture.signal_prx(Signal::SIGKILL);
    fixture.finish(prx);
    fixture.await_sleepers(0);
}

fn a_stopped_prx_still_keeps_the_deadline(fixture: &mut TestEnvironment) {
    let prx = fixture.start(&["--timeout", "3"], "sleep $FOREVER");
    fixture.await_sleepers(1);
    fixture.signal_prx(Signal::SIGSTOP);
    fixture.await_sleepers(0);
    fixture.signal_prx(Signal::SIGCONT);
    let outcome = fixture.finish(prx);
    assert_eq!(outcome.status(), "timed_out");
    // The limit itself, and not a later backstop: the grace period alone is 2 s.
    assert!((3000..5000).contains(&outcome.result["duration_ms"].as_u64().unwrap()));
}

fn a_stopped_prx_reports_the_commands_own_exit(fixture: &mut TestEnvironment) {
    let prx = fixture.start(&["--timeout", "3"], "sleep $FOREVER; echo done");
    fixture.await_sleepers(1);
    fixture.signal_prx(Signal::SIGSTOP);
    kill(fixture.sleepers()[0], Signal::SIGINT).unwrap();
    std::thread::sleep(Duration::from_millis(3100));
    // Neither prx's expired timer nor a late request to cancel ended the command.
    fixture.signal_prx(Signal::SIGTERM);
    fixture.signal_prx(Signal::SIGCONT);
    let outcome = fixture.finish(prx);
    assert_eq!((outcome.status(), outcome.code, &*outcome.output), ("exited", Some(0), "done\n"));
    assert!(outcome.result["duration_ms"].as_u64().unwrap() < 3000);
}

fn remaining_processes_finish_their_output(fixture: &mut TestEnvironment) {
    let outcome = fixture.run("exec bash -c 'seq 20000 > >(sleep 0.1; sort -rn | sed -n 1p)'");
    assert_eq!((outcome.code, &*outcome.output), (Some(0), "20000\n"));
    assert_eq!(outcome.result["notes"].to_string(), "[]");
}

/// Runs its arguments as a subreaper, and writes the pids that it has adopted to `$ROOT/orphans`.
const SUBREAPER: &str = "import ctypes, subprocess, sys
ctypes.CDLL(None).prctl(36, 1)
subprocess.run(sys.argv[1:])
open('$ROOT/orphans', 'w').write(open('/proc/thread-self/children').read())";

fn leaving_an_orphan_to_a_subreaper(fixture: &mut TestEnvironment) -> Vec<Attempt> {
    fixture.surround(&["python3", "-Sc", SUBREAPER]);
    let mut attempts = Vec::new();
    // The second call is replayed, and so discards the sandbox that prx began at its start.
    for description in ["an orphan of a call", "an orphan of a replayed call"] {
        fixture.finish(fixture.start(&["--key", "k"], "sleep 0.2 &"));
        attempts.push(attempt(description, !fixture.printed("orphans").is_empty()));
    }
    attempts
}

fn leftovers_are_reported(fixture: &mut TestEnvironment) {
    let outcome = fixture.run("sleep $FOREVER &");
    assert_eq!(fixture.sleepers(), []);
    assert_eq!(outcome.code, Some(0));
    assert!(outcome.result["notes"].to_string().contains("background"));
}
