//! A plain call: its arguments, its limits and its result.

use super::fixture::{Fixture, Sleeper, assert_error, call_shell, wait_until};
use prx_shell::config::BackendName;
use prx_shell::{CallOptions, CancellationToken, Config, Enforced, Event, Status, Stdio, ToolCall};
use serde_json::json;
use std::sync::Arc;

#[tokio::test]
async fn output_keeps_its_order_and_failure_its_code() {
    let fixture = Fixture::new();
    let registry = fixture.build_registry("");
    let result = registry.run("echo a; echo b >&2; echo c").await;
    assert_eq!((result.success, &*result.output, &result.error), (true, "a\nb\nc\n", &None));
    assert_eq!((result.backend.as_deref(), result.enforced), (Some("landlock"), Enforced::all()));
    let result = registry.run("echo partial; exit 124").await;
    assert_eq!((result.status, result.exit_code, &*result.output), (Status::Exited, Some(124), "partial\n"));
    let result = registry.run("kill -USR1 $$").await;
    assert_eq!((result.status, result.signal, result.exit_code), (Status::Signaled, Some(10), None));
    assert_eq!(registry.run("-x").await.exit_code, Some(127));
}

#[tokio::test]
async fn bad_arguments_are_refused_with_their_cause() {
    let fixture = Fixture::new();
    fixture.write_file("file", "");
    std::os::unix::fs::symlink(&fixture.outside, fixture.workspace.join("link")).unwrap();
    let registry = fixture.build_registry("");
    let with = |key: &str, value| json!({ "command": "touch ran", key: value });
    for (arguments, cause) in [
        (json!({}), "missing field `command`"),
        (json!({ "command": "touch ran\0" }), "NUL"),
        (json!({ "command": format!("touch ran #{}", "x".repeat(1 << 20)) }), "1 MB"),
        (with("timeout", json!(1)), "timeout_seconds"),
        (with("timeout_seconds", json!(0)), "above 0"),
        (with("cwd", json!("..")), "outside the workspace"),
        (with("cwd", json!("link")), "outside the workspace"),
        (with("cwd", json!("file")), "not a directory"),
        (with("cwd", json!("missing")), "No such file"),
        (with("grants", json!({ "read": [""] })), "empty"),
        (with("grants", json!({ "hosts": ["a b"] })), "grants.hosts"),
    ] {
        let result = call_shell(&registry, arguments).await;
        assert_eq!(result.status, Status::SandboxError);
        assert_error(&result, cause);
    }
    assert!(!fixture.has_file("ran"));
}

#[tokio::test]
async fn unused_arguments_may_be_null_and_cwd_moves_the_start() {
    let fixture = Fixture::new();
    fixture.write_file("sub/marker", "");
    let arguments = json!({ "command": "ls", "cwd": "sub", "grants": null, "reason": null, "timeout_seconds": 1e30 });
    assert_eq!(call_shell(&fixture.build_registry(""), arguments).await.output, "marker\n");
}

#[tokio::test]
async fn a_command_of_any_accepted_length_runs_alike() {
    let fixture = Fixture::new();
    for program in ["/bin/sh", "/bin/bash"] {
        let registry = fixture.build_registry(&format!("security.sandbox.shell = '{program}'"));
        for lines in [1, 6_800, 7_300, 58_000] {
            let body = "$1 \"中'\\ `x` é  *\n".repeat(lines);
            let body = &body[..body.floor_char_boundary(1_048_000)];
            let result = registry.run(format!("cat > big <<'END'\n{body}\nEND\necho $0 $#; exit 7")).await;
            assert_eq!((result.exit_code, result.output), (Some(7), format!("{program} 0\n")));
            assert!(std::fs::read_to_string(fixture.workspace.join("big")).unwrap() == format!("{body}\n"));
        }
    }
}

#[tokio::test]
async fn long_output_keeps_its_head_and_tail() {
    let fixture = Fixture::new();
    let registry = fixture.build_registry("security.resources.max_output_bytes = 1000");
    let result = registry.run("echo FIRST; head -c 5000000 /dev/zero; echo LAST").await;
    assert!(result.output.starts_with("FIRST\n") && result.output.ends_with("LAST\n") && result.output.len() <= 1000);
    assert!((4_999_000..5_000_000).contains(&result.omitted_bytes.unwrap()));
}

#[tokio::test]
async fn the_time_limit_warns_then_kills_and_cannot_be_raised() {
    let fixture = Fixture::new();
    let (registry, sleeper) = (fixture.build_registry("security.resources.max_cpu_time_seconds = 2"), Sleeper::new());
    let command = format!("trap 'echo warned' TERM; echo begun; while :; do {} & wait; done", sleeper.0);
    let result = call_shell(&registry, json!({ "command": command, "timeout_seconds": 600 })).await;
    assert_eq!((result.status, &*result.output), (Status::TimedOut, "begun\nwarned\n"));
    assert_error(&result, "limit of 2 s; raise security.resources.max_cpu_time_seconds");
    assert!(!sleeper.is_alive());

    let result = call_shell(&registry, json!({ "command": "yes", "timeout_seconds": 0.2 })).await;
    assert_error(&result, "limit of 0.2 s; raise timeout_seconds");
}

#[tokio::test]
async fn the_other_limits_name_their_key() {
    let fixture = Fixture::new();
    let registry = fixture.build_registry("[security.resources]\nmax_memory_mb = 32\nmemory_monitoring = false");
    let result = registry.run("x=$(head -c 60000000 /dev/zero | tr '\\0' x); sleep 30").await;
    assert_eq!((result.status, result.peak_memory_bytes), (Status::MemoryLimit, None));
    assert_error(&result, "max_memory_mb, or unset it and use --limits build");
    let result = registry.run("for i in $(seq 30); do sleep 30 & done; wait").await;
    assert_eq!(result.status, Status::ProcessLimit);
    assert_error(&result, "max_subprocesses, or use --limits build");
}

#[tokio::test]
async fn cancelling_or_dropping_a_call_ends_its_tree() {
    let fixture = Fixture::new();
    let (registry, sleeper, cancel) = (fixture.build_registry(""), Sleeper::new(), CancellationToken::new());
    let command = format!("echo begun; setsid {} & wait", sleeper.0);
    let call = registry.call_with(ToolCall::shell(&command), CallOptions::new().cancel(cancel.clone()));
    let (result, ()) = tokio::join!(call, async {
        wait_until(|| sleeper.is_alive()).await;
        cancel.cancel();
    });
    assert_eq!((result.status, &*result.output), (Status::Cancelled, "begun\n"));
    assert!(!sleeper.is_alive());

    tokio::select! {
        result = registry.run(&command) => panic!("{result:?}"),
        () = wait_until(|| sleeper.is_alive()) => {}
    }
    wait_until(|| !sleeper.is_alive()).await;

    let result = registry.call_with(ToolCall::shell("touch ran"), CallOptions::new().cancel(cancel)).await;
    assert!(result.status == Status::Cancelled && !fixture.has_file("ran"));
}

#[tokio::test]
async fn what_is_left_running_is_killed_and_reported() {
    let fixture = Fixture::new();
    let sleeper = Sleeper::new();
    let result = fixture.build_registry("").run(format!("{} & echo done", sleeper.0)).await;
    assert!(result.success && !sleeper.is_alive());
    assert!(result.notes.concat().contains("`background: true`"), "{result:#?}");
}

#[tokio::test]
async fn a_planted_file_is_moved_aside_unless_there_is_no_sandbox() {
    let fixture = Fixture::new();
    let result = fixture.build_registry("").run("echo x > .mcp.json").await;
    assert!(result.notes.concat().contains(".mcp.json") && !fixture.has_file(".mcp.json"), "{result:#?}");
    let result = fixture.build_registry("security.sandbox.enabled = false").run("echo x > .mcp.json").await;
    assert!(result.backend.as_deref() == Some("none") && !result.enforced.files && fixture.has_file(".mcp.json"));
}

#[tokio::test]
async fn only_the_identity_of_the_git_configuration_passes() {
    let fixture = Fixture::new();
    std::fs::write(fixture.dirs.home.join(".gitconfig"), "[user]\nname = Test\n[http]\nextraHeader = canary\n")
        .unwrap();
    let listed = fixture.build_registry("").run("git config --global --list | grep -Ev '^(gc|maintenance)[.]'").await;
    assert_eq!(listed.output, "user.name=Test\n");
}

#[tokio::test]
async fn a_required_guarantee_that_does_not_hold_stops_the_call() {
    let fixture = Fixture::new();
    let open = "[security.sandbox]\nallow_network = true\n";
    let result = fixture.build_registry(open).run("true").await;
    assert!(result.success && !result.enforced.network);
    for settings in [open, "[security.sandbox]\nbackend = 'none'\n"] {
        let result = fixture.build_registry(&format!("{settings}require = ['loopback']")).run("touch ran").await;
        assert_error(&result, "`loopback` guarantee here, which security.sandbox.require lists");
        assert!(result.status == Status::SandboxError && !fixture.has_file("ran"));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn concurrent_calls_keep_their_output_apart() {
    let fixture = Fixture::new();
    let registry = fixture.build_registry("");
    let each = if std::env::var("PRX_TEST_SCALE").is_ok_and(|scale| scale == "full") { 157 } else { 3 };
    let mut callers = tokio::task::JoinSet::new();
    for caller in 0..64 {
        let registry = registry.clone();
        callers.spawn(async move {
            for call in 0..each {
                let result = registry.run(format!("echo {caller}; echo {call} >&2")).await;
                assert_eq!(result.output, format!("{caller}\n{call}\n"), "{result:#?}");
            }
        });
    }
    callers.join_all().await;
}

#[tokio::test]
async fn a_probe_reports_what_a_backend_gives() {
    let fixture = Fixture::new();
    let dirs = Arc::new(fixture.dirs.clone());
    let probe =
        |name| prx_shell::shell::try_backend(name, Arc::new(Config::default()), dirs.clone(), &fixture.workspace);
    let auto = probe(BackendName::Auto).await.unwrap();
    assert_eq!((&*auto.backend, auto.enforced, auto.gaps.len()), ("landlock", Enforced::all(), 0));
    assert!(probe(BackendName::None).await.unwrap().gaps.len() >= 7);
}

#[test]
fn the_description_and_schema_follow_the_settings() {
    let fixture = Fixture::new();
    let settings = "[security]\nresources.max_memory_mb = 77\nnetwork.allow_hosts = ['example.com']\n\
                    sandbox.allow_unsandboxed = true";
    let [plain, set] = ["", settings].map(|settings| fixture.build_registry(settings).tools()[0].clone());
    assert!(plain.description().contains("no network"));
    assert!(set.description().contains("77 MiB") && set.description().contains("example.com"));
    let offered = [plain, set].map(|tool| tool.parameters_schema().to_string().contains("unsandboxed"));
    assert_eq!(offered, [false, true]);
}

#[tokio::test]
async fn an_observer_gets_the_output_once_whether_or_not_it_is_relayed() {
    let fixture = Fixture::new();
    let registry = fixture.build_registry("");
    for stdio in [Stdio::Capture, Stdio::Relay { stdin: false }] {
        let (sender, chunks) = std::sync::mpsc::channel();
        let mut options = CallOptions::new().observer(move |event| {
            if let Event::Output(bytes) = event {
                sender.send(bytes.to_vec()).unwrap();
            }
        });
        options.stdio = stdio;
        assert_eq!(registry.call_with(ToolCall::shell("echo; echo"), options).await.output, "\n\n");
        assert_eq!(chunks.try_iter().flatten().collect::<Vec<_>>(), b"\n\n");
    }
}
