//! A lock that another process never releases delays a call for a bounded time, and a signal ends the wait.

use crate::support::{SUPERVISED, World, eventually, finish};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;
use std::fs::{self, File};
use std::process::Child;

fn lock_audit_log(world: &World) -> File {
    assert_eq!(world.result(&["true"])["success"], true);
    let head = File::open(world.state.join("audit.head")).unwrap();
    head.lock().unwrap();
    head
}

/// A call starts a second thread only when it blocks or uses the ledger, and by then it handles signals.
fn wait_until_blocked(prx: &Child) {
    let has_worker = || (fs::read_dir(format!("/proc/{}/task", prx.id())).unwrap().count() > 1).then_some(());
    eventually("a worker thread", has_worker);
}

fn terminate(prx: Child) -> Value {
    wait_until_blocked(&prx);
    kill(Pid::from_raw(prx.id().cast_signed()), Signal::SIGTERM).unwrap();
    finish(prx).json()
}

fn assert_names_lock(result: &Value) {
    assert!(result["status"] == "sandbox_error" && result["error"].as_str().unwrap().contains("lock"), "{result}");
}

#[test]
fn a_held_audit_lock_fails_a_call_at_its_time_limit_and_uses_no_key() {
    let world = World::new("");
    let lock = lock_audit_log(&world);
    assert_names_lock(&world.result(&["--timeout", "1", "--key", "k", "echo ran >> effects"]));
    world.configure(SUPERVISED);
    assert_names_lock(&world.result(&["--timeout", "1", "echo ran >> effects"]));
    assert_eq!((world.lines_in("effects"), world.open_requests().len()), (0, 0));

    lock.unlock().unwrap();
    world.configure("");
    assert_eq!(world.result(&["--key", "k", "echo ran >> effects"])["replayed"], false);
    assert_eq!(world.lines_in("effects"), 1);
}

#[test]
fn sigterm_ends_the_wait_for_the_audit_lock() {
    let world = World::new("");
    let lock = lock_audit_log(&world);
    for (config, options) in [("", &[][..]), ("", &["--key", "k"]), (SUPERVISED, &[])] {
        world.configure(config);
        let result = terminate(world.spawn(&[&["run", "--json"], options, &["echo ran >> effects"]].concat()));
        assert_eq!(result["status"], "cancelled", "{result}");
    }
    lock.unlock().unwrap();
    world.configure("");
    assert_eq!(world.result(&["--key", "k", "echo ran >> effects"])["success"], true);
    assert_eq!(world.lines_in("effects"), 1);
}

#[test]
fn a_call_proceeds_once_the_audit_lock_is_released() {
    let world = World::new("");
    let lock = lock_audit_log(&world);
    let prx = world.spawn(&["run", "--json", "true"]);
    wait_until_blocked(&prx);
    lock.unlock().unwrap();
    let result = finish(prx).json();
    assert!(result["success"] == true && result["notes"] == Value::Array(Vec::new()), "{result}");
    assert!(world.run(&["audit", "verify"]).stdout.starts_with("ok: 4 entries"));
}

#[test]
fn a_finished_command_keeps_its_result_when_its_end_cannot_be_logged() {
    let world = World::new("");
    let prx =
        world.spawn(&["run", "--json", "--timeout", "3", "touch started; until test -e locked; do sleep 0.02; done"]);
    eventually("the command's start", || world.workspace.join("started").exists().then_some(()));
    let _lock = lock_audit_log(&world);
    fs::write(world.workspace.join("locked"), "").unwrap();
    let output = finish(prx);
    assert!(output.json()["success"] == true && output.json()["notes"][0].as_str().unwrap().contains("audit"));
    assert!(output.stderr.contains("audit entries are lost"), "{output:?}");
}

#[test]
fn a_held_lock_on_the_protected_path_record_fails_a_call_at_its_time_limit() {
    let world = World::new("");
    assert_eq!(world.result(&["true"])["success"], true);
    let record = File::open(fs::read_dir(world.state.join("protected")).unwrap().next().unwrap().unwrap().path());
    let record = record.unwrap();
    record.lock().unwrap();
    let result = world.result(&["--timeout", "1", "echo ran >> effects"]);
    assert!(result["error"].as_str().unwrap().contains("holds the lock after 1s"), "{result}");
    assert_eq!(world.lines_in("effects"), 0);
}
