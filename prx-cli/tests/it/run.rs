//! `prx run` and `prx call`: arguments, streams, signals and exit codes.

use crate::support::{PRX, World, eventually, finish};
use serde_json::json;

#[test]
fn a_command_may_use_every_processor_that_prx_may() {
    let allowed = |status: &str| status.lines().find(|line| line.starts_with("Cpus_allowed:")).map(str::to_owned);
    let own = allowed(&std::fs::read_to_string("/proc/self/status").unwrap());
    let result = World::new("").run(&["run", "--json", "cat /proc/self/status"]).json();
    assert_eq!(allowed(result["output"].as_str().unwrap()), own);
}

#[test]
fn a_plain_run_relays_the_streams_and_adds_nothing() {
    let ran = World::new("").run_with_input(&["run", "cat; echo complaint >&2; exit 7"], "input");
    assert_eq!((ran.code, &*ran.stdout, &*ran.stderr), (Some(7), "input", "complaint\n"));
}

#[test]
fn a_program_gets_its_arguments_as_they_are() {
    let ran = World::new("").run(&["run", "--", "printf", "[%s]", "a b", "$HOME", "it's", "", "--json", "*"]);
    assert_eq!(ran.stdout, "[a b][$HOME][it's][][--json][*]");
}

#[test]
fn each_ending_has_its_exit_code() {
    let world = World::new("[[security.tool_policy.rules]]\nprefix = [\"rm\"]\ndecision = \"deny\"");
    for (arguments, code, status) in [
        (&["true"][..], 0, "exited"),
        (&["kill -USR1 $$"], 138, "signaled"),
        (&["--timeout", "1", "sleep 600"], 124, "timed_out"),
        (&["rm x"], 126, "denied"),
        (&["--grant-read", "/usr", "--no-wait", "true"], 75, "pending"),
    ] {
        let ran = world.run(&[&["run", "--json"], arguments].concat());
        assert_eq!((ran.code, &ran.json()["status"]), (Some(code), &json!(status)), "{ran:?}");
        let plain = world.run(&[&["run"], arguments].concat());
        assert_eq!((plain.code, plain.stderr.starts_with("prx: ")), (Some(code), code != 0), "{plain:?}");
    }
}

#[test]
fn a_mistake_is_a_result_too() {
    let world = World::new("");
    let home = world.home.to_str().unwrap();
    for (arguments, complaint) in [
        (&["--frobnicate", "true"][..], "--frobnicate"),
        (&["--backend", "landlok", "true"], "landlock"),
        (&["--timeout", "-1", "true"], "seconds"),
        (&["--config", "missing.toml", "true"], "missing.toml"),
        (&["--workspace", home, "true"], "home directory"),
        (&["--workspace", "/", "true"], "home directory"),
        (&["--workspace", "missing", "true"], "missing"),
        (&["echo", "unquoted"], "quoted"),
        (&["ls", "-l"], "-l"),
        (&[], "no command"),
    ] {
        let ran = world.run(&[&["run", "--json"], arguments].concat());
        assert_eq!((ran.code, &ran.json()["status"]), (Some(125), &json!("sandbox_error")), "{ran:?}");
        assert!(ran.json()["error"].as_str().unwrap().contains(complaint), "{ran:?}");
        let plain = world.run(&[&["run"], arguments].concat());
        assert!(plain.code == Some(125) && plain.stdout.is_empty() && plain.stderr.contains(complaint), "{plain:?}");
    }
}

#[test]
fn a_call_is_read_from_standard_input() {
    let world = World::new("");
    let ran = world.run_with_input(&["call"], r#"{"name": "shell", "arguments": {"command": "cat; echo hi"}}"#);
    assert_eq!((ran.code, &ran.json()["output"]), (Some(0), &json!("hi\n")));
    for (call, complaint) in [
        ("", "empty"),
        (r#"{"name": "shel", "arguments": {}}"#, "did you mean `shell`"),
        (r#"{"name": "mail", "arguments": {}}"#, "[security.tools.mail]"),
        (r#"{"name": "shell", "arguments": {}}"#, "command"),
        (r#"{"name": "shell", "arguments": {"command": "true", "background": true}}"#, "prx mcp"),
        (r#"{"name": "shell", "arguments": {"command": "true", "background": "true"}}"#, "prx mcp"),
    ] {
        let ran = world.run_with_input(&["call"], call);
        assert!(ran.code == Some(125) && ran.json()["error"].as_str().unwrap().contains(complaint), "{ran:?}");
    }
}

#[test]
fn a_signal_cancels_the_call_and_its_key_keeps_that() {
    let world = World::new("");
    for (signal, code) in [("INT", 130), ("TERM", 143), ("HUP", 129)] {
        let call = ["--key", signal, &format!("echo before; echo x > {signal}; sleep 600")];
        // The tests themselves may run under `nohup`.
        let caller = world.command("env").args(["--default-signal", PRX, "run", "--json"]).args(call).spawn().unwrap();
        eventually("the start", || (world.lines_in(signal) == 1).then_some(()));
        world.command("kill").args(["-s", signal, &caller.id().to_string()]).status().unwrap();
        let ran = finish(caller);
        assert_eq!((ran.code, &ran.json()["status"]), (Some(code), &json!("cancelled")));
        let repeat = world.result(&call);
        assert_eq!((&repeat["output"], &repeat["replayed"]), (&json!("before\n"), &json!(true)));
    }
}

#[test]
fn a_run_under_nohup_outlives_a_hangup() {
    let world = World::new("");
    let command = "echo x > started; until test -e go; do sleep 0.05; done";
    let caller = world.command("nohup").args([PRX, "run", command]).spawn().unwrap();
    eventually("the start", || (world.lines_in("started") == 1).then_some(()));
    world.command("kill").args(["-s", "HUP", &caller.id().to_string()]).status().unwrap();
    std::fs::write(world.workspace.join("go"), "").unwrap();
    assert_eq!(finish(caller).code, Some(0));
}
