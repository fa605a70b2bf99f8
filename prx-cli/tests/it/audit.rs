//! `prx audit`, on the log that real calls write.

use crate::support::World;
use std::fs;

const DENY_RM: &str = "security.tool_policy.rules = [{ prefix = ['rm'], decision = 'deny' }]";

#[test]
fn calls_are_listed_and_a_removed_line_is_named() {
    let world = World::new(DENY_RM);
    assert_eq!(world.run(&["audit", "list", "--json"]).stdout, "[]\n");
    assert_eq!(world.run(&["audit", "verify"]).code, Some(0));

    assert_eq!(world.run(&["run", "TOKEN=hunter2; exit 3 # \u{1b}[2J\u{202e}\n"]).code, Some(3));
    assert_eq!(world.run(&["run", "rm a"]).code, Some(126));

    let (listed, as_json) = (world.run(&["audit", "list"]).stdout, world.run(&["audit", "list", "--json"]));
    let [start, end, denial] = listed.lines().collect::<Vec<_>>()[..] else { panic!("{listed}") };
    assert!(start.ends_with(r"shell: TOKEN=[masked]; exit 3 # \u{1b}[2J\u{202e}\n"), "{start}");
    assert!(end.contains("exited with 3") && denial.ends_with("shell: rm a"), "{listed}");
    assert!(as_json.stdout.is_ascii());
    assert_eq!(as_json.json()[1]["exit_code"], 3);
    assert_eq!(world.run(&["audit", "list", "--last", "2"]).stdout, format!("{end}\n{denial}\n"));
    assert!(world.run(&["audit", "verify"]).stdout.starts_with("ok: 3 entries"));

    let path = world.state.join("audit.jsonl");
    let log = fs::read_to_string(&path).unwrap();
    fs::write(&path, log.split_inclusive('\n').step_by(2).collect::<String>()).unwrap();
    let verified = world.run(&["audit", "verify"]);
    assert!(verified.code == Some(1) && verified.stdout.ends_with("line 2: entry 2 was removed\n"), "{verified:?}");
}

#[test]
fn a_command_does_not_start_unless_it_is_logged() {
    let world = World::new("");
    fs::create_dir_all(world.state.join("audit.jsonl")).unwrap();
    let ran = world.run(&["run", "echo ran >>marker"]);
    assert!(ran.code == Some(125) && ran.stderr.contains("audit log"), "{ran:?}");
    assert_eq!(world.lines_in("marker"), 0);

    world.configure("security.audit.enabled = false");
    assert_eq!(world.run(&["run", "echo ran >>marker"]).code, Some(0));
    assert_eq!(world.lines_in("marker"), 1);
}

#[test]
fn an_approved_call_that_cannot_start_is_logged_under_its_request() {
    let world = World::new(crate::support::SUPERVISED);
    let call = r#"{"name": "shell", "arguments": {"command": "true", "cwd": "directory"}}"#;
    std::fs::create_dir(world.workspace.join("directory")).unwrap();
    let approval_id = world.run_with_input(&["call", "--no-wait"], call).json()["approval_id"].clone();
    world.approvals(&["approve", approval_id.as_str().unwrap()]);
    std::fs::remove_dir(world.workspace.join("directory")).unwrap();
    assert_eq!(world.run_with_input(&["call", "--no-wait"], call).code, Some(125));

    let entries = world.run(&["audit", "list", "--json"]).json();
    let [request, _decision, start, end] = &entries.as_array().unwrap()[..] else { panic!("{entries}") };
    for entry in [start, end] {
        assert_eq!((&entry["call_id"], &entry["approval_id"]), (&request["call_id"], &approval_id));
    }
    assert_eq!(end["status"], "sandbox_error");
}
