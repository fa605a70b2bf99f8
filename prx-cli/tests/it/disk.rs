//! A command cannot fill the disk, and prx still works on one that is full.

use crate::support::{PRX, World, finish};
use serde_json::Value;

/// Runs `script` with the workspace, the state and the cache on one tmpfs, and returns the JSON lines that it prints.
fn run_on_tmpfs(world: &World, mount_options: &str, script: &str) -> Vec<Value> {
    let prelude = format!(
        r#"mkdir "$DISK" && mount -t tmpfs -o {mount_options} tmpfs "$DISK" && mkdir "$DISK/project" && cd "$DISK/project" || exit
        export PRX_STATE_DIR="$DISK/state" XDG_CACHE_HOME="$DISK/cache"
        call() {{ "$PRX" run --json "$@"; }}
        print_free_bytes() {{ echo $(($(stat -f -c '%a * %S' .))); }}
        "#
    );
    let mut command = world.command("unshare");
    command.args(["--map-root-user", "--mount", "sh", "-c", &(prelude + script)]);
    let output = finish(command.env("PRX", PRX).env("DISK", world.root.join("disk")).spawn().unwrap());
    output.stdout.lines().map(|line| line.parse().unwrap_or_else(|_| panic!("{output:?}"))).collect()
}

/// About 100 MB/s, so that the outcome does not depend on how promptly a loaded host schedules the supervisor.
const WRITE_FOREVER: &str = "while head -c 1M /dev/zero >> big; do sleep 0.01; done";

#[test]
fn a_writer_is_stopped_at_the_reserve_and_its_result_is_stored() {
    let script = format!(
        "call --key k '{WRITE_FOREVER}'; print_free_bytes; call --key k '{WRITE_FOREVER}'
        call 'sleep 0.2; head -c 20M /dev/zero; sleep 0.2; rm big' | tail -c 1000 | grep -o '\"exit_code\":0' | wc -l
        print_free_bytes"
    );
    let lines = run_on_tmpfs(&World::new(""), "size=128m", &script);
    let [stopped, free_bytes, replayed, success_count, free_bytes_after] = &lines[..] else { panic!("{lines:?}") };
    let error = stopped["error"].as_str().unwrap();
    assert_eq!(stopped["status"], "memory_limit");
    assert!(error.contains("reserve of 16.0 MiB") && error.contains("min_free_disk_mb"), "{error}");
    assert!((4 << 20..16 << 20).contains(&free_bytes.as_u64().unwrap()), "{free_bytes}");
    assert_eq!((&replayed["replayed"], &replayed["error"]), (&Value::Bool(true), &stopped["error"]));
    assert_eq!(success_count, 1, "output is no disk write, so the cleanup runs below the reserve");
    assert!(free_bytes_after.as_u64().unwrap() > 100 << 20);
}

#[test]
fn without_a_reserve_the_writer_reaches_the_end_of_the_disk() {
    let world = World::new("security.resources.min_free_disk_mb = 0");
    let lines = run_on_tmpfs(&world, "size=16m", &format!("call '{WRITE_FOREVER}'"));
    assert!(lines[0]["output"].as_str().unwrap().contains("No space left"), "{lines:?}");
}

#[test]
fn a_call_that_takes_the_last_byte_at_once_is_stored_and_can_be_cleaned_up() {
    let fill = r#"'fallocate -l $(($(stat -f -c "%a * %S" .))) big; seq 100000'"#;
    let script = format!("call --key k {fill}; call --key k {fill}; call --key cleanup 'rm big'; ls | wc -l");
    let lines = run_on_tmpfs(&World::new(""), "size=64m", &script);
    let [filled, replayed, removed, file_count] = &lines[..] else { panic!("{lines:?}") };
    assert!(filled["success"] == true && filled["notes"][0].as_str().unwrap().contains("nearly full"));
    assert!(replayed["replayed"] == true && replayed["output"] == filled["output"]);
    assert_eq!((&removed["success"], file_count), (&Value::Bool(true), &Value::from(0)), "{removed}");
}

#[test]
fn an_ungated_call_that_fills_the_disk_has_its_end_logged() {
    // The padding and the escaped output make the `end` line cross a page boundary of the log, so it needs new space.
    let padding = "x".repeat(2500);
    let fill = format!(
        r#"'fallocate -l $(($(stat -f -c "%a * %S" .))) big; head -c 256 /dev/zero | tr -c 1 "\1" # {padding}'"#
    );
    let script =
        format!(r#"call {fill} >/dev/null; cat "$PRX_STATE_DIR/audit.jsonl"; ls "$PRX_STATE_DIR" | grep -c reserve"#);
    let lines = run_on_tmpfs(&World::new(""), "size=64m", &script);
    let [start, end, reserve_file_count] = &lines[..] else { panic!("{lines:?}") };
    assert!(start["event"] == "start" && end["event"] == "end", "{lines:?}");
    assert_eq!(reserve_file_count, 0);
}

#[test]
fn a_call_is_spared_while_another_program_fills_the_disk() {
    let script = format!(
        "(until test -e started; do sleep 0.01; done; {WRITE_FOREVER} 2>/dev/null; rm big; touch finished) &
        call 'touch started; until test -e finished; do sleep 0.05; done'"
    );
    let lines = run_on_tmpfs(&World::new(""), "size=64m", &script);
    assert_eq!(lines[0]["success"], true, "{lines:?}");
}

#[test]
fn a_command_that_uses_up_inodes_is_stopped() {
    let script = "call --key k 'n=0; while touch $n; do n=$((n + 1)); done'; call --key cleanup 'rm *'";
    let lines = run_on_tmpfs(&World::new(""), "size=64m,nr_inodes=1600", script);
    assert!(
        lines[0]["status"] == "memory_limit" && lines[0]["error"].as_str().unwrap().contains("inodes"),
        "{lines:?}"
    );
    assert_eq!(lines[1]["success"], true, "{lines:?}");
}
