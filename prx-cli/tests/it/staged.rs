//! Staged calls from start to end, on each backend that has an overlay.

use crate::support::{World, eventually, finish};
use serde_json::{Value, json};
use std::net::TcpListener;

const BACKENDS: [&str; 2] = ["landlock", "bubblewrap"];

const REPOSITORY: &str = "git config --global user.name Test; git config --global user.email test@example.com
    git init -q; mkdir src; for n in 1 2 3; do echo \"old $n\" > src/$n; done; echo old > README; chmod +x src/1
    git add .; git commit -qm first";

impl World {
    /// A world that stages every command, after `setup` has run in its workspace.
    pub fn staging(backend: &str, setup: &str) -> Self {
        let world = Self::new("");
        world.stage_with(backend, "");
        world.sh(setup);
        world
    }

    fn stage_with(&self, backend: &str, more: &str) {
        self.configure(&format!(
            "[security.tool_policy.tools]\nshell = 'staged'\n[security.sandbox]\nbackend = '{backend}'\n{more}"
        ));
    }

    /// Runs a script outside prx. It must succeed.
    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        let ran = finish(self.command("sh").args(["-ec", script]).spawn().unwrap());
        assert_eq!(ran.code, Some(0), "{script}: {ran:?}");
        ran.stdout.trim_end().to_owned()
    }

    /// Every path of the workspace, with its type, mode and checksum.
    pub fn tree(&self) -> String {
        self.sh(r"(find . -printf '%p %y %m %l\n'; find . -type f -exec cksum {} +) | sort")
    }

    /// How many sets of changes are kept.
    pub fn held(&self) -> usize {
        std::fs::read_dir(self.state.join("staged/held")).map_or(0, Iterator::count)
    }
}

fn on_each_backend(setup: &str, test: impl Fn(&World)) {
    BACKENDS.iter().for_each(|backend| test(&World::staging(backend, setup)));
}

#[test]
fn a_command_that_changes_nothing_asks_nobody_and_opens_no_ledger() {
    on_each_backend(&format!("{REPOSITORY}; touch -d yesterday README"), |world| {
        let before = world.tree();
        for command in ["true", "grep -r old src", "git status && git diff && git log", "echo x > /tmp/x; touch README"]
        {
            let result = world.result(&[command]);
            assert_eq!((&result["success"], &result["changes"]), (&json!(true), &json!([])), "{result}");
            assert_eq!(result["approval_id"], Value::Null);
        }
        assert_eq!(world.run(&["run", "exit 3"]).code, Some(3));
        assert_eq!(world.tree(), before);
        assert!(!world.state.join("ledger.db").exists());
    });
}

#[test]
fn sed_over_a_repository_is_shown_and_applied() {
    on_each_backend(REPOSITORY, |world| {
        let result = world.result(&["git ls-files | xargs sed -i s/old/new/; echo done"]);
        assert_eq!((&result["status"], &result["output"]), (&json!("pending"), &json!("done\n")));
        let modified = ["README", "src/1", "src/2", "src/3"].map(|path| json!({"path": path, "kind": "modified"}));
        assert_eq!(result["changes"], json!(modified));
        assert_eq!(world.sh("git status --porcelain"), "");

        let id = result["approval_id"].as_str().unwrap();
        assert!(world.approvals(&["show", id]).contains("-old 2\n+new 2\n"));
        assert!(world.approvals(&["show", id, "--file", "src/3"]).ends_with("+new 3\n"));
        assert!(!world.approvals(&["show", id, "--from", "3"]).contains("+new 2"));
        assert_eq!(world.run(&["approvals", "show", id, "--file", "9"]).code, Some(125));
        assert_eq!(world.run(&["approvals", "show", id, "--json"]).json()["diff"]["modified"], 4);

        assert!(world.approvals(&["approve", id]).contains("was applied"));
        assert_eq!(
            world.sh("git diff --shortstat; git diff --summary"),
            " 4 files changed, 4 insertions(+), 4 deletions(-)"
        );
        assert_eq!((world.held(), world.open_requests().len()), (0, 0));
        assert_eq!(world.run(&["approvals", "approve", id]).code, Some(125));
    });
}

#[test]
fn a_commit_is_applied_whole() {
    on_each_backend(REPOSITORY, |world| {
        let id = world.request(&["echo more >> README; git commit -qam second"]);
        assert_eq!(world.sh("git status --porcelain; git log --format=%s"), "first");
        world.approvals(&["approve", &id]);
        assert_eq!(world.sh("git fsck --strict; git status --porcelain; git log --format=%s"), "second\nfirst");
    });
}

#[test]
fn removing_everything_and_rejecting_loses_nothing() {
    on_each_backend(REPOSITORY, |world| {
        let (before, command) = (world.tree(), "rm -rf * .[a-z]*");
        let id = world.request(&[command]);
        assert!(world.approvals(&["show", &id]).contains("README  deleted"));
        world.approvals(&["reject", &id, "--reason", "too much"]);
        let again = world.result(&[command]);
        assert_eq!((&again["status"], &again["approval_id"]), (&json!("rejected"), &json!(id)));
        assert!(again["error"].as_str().unwrap().contains("too much"));
        assert_eq!((world.tree(), world.held()), (before, 0));
    });
}

#[test]
fn a_waiting_caller_gets_the_commands_own_result_and_it_ran_once() {
    on_each_backend("", |world| {
        let caller = world.spawn(&["run", "cat /proc/sys/kernel/random/uuid | tee token; exit 3"]);
        world.approvals(&["approve", &world.next_request()]);
        let ran = finish(caller);
        assert_eq!((ran.code, ran.stdout.trim_end()), (Some(3), &*world.sh("cat token")), "{ran:?}");
    });
}

#[test]
fn a_conflict_applies_nothing_and_names_the_file() {
    let world = World::staging(BACKENDS[0], REPOSITORY);
    let command = "sed -i s/old/new/ README src/*";
    let caller = world.spawn(&["run", "--json", command]);
    let id = world.next_request();
    world.sh("echo 'old and mine' > src/2");
    let before = world.tree();
    assert!(world.approvals(&["show", &id]).contains("CONFLICT"));
    let approved = world.run(&["approvals", "approve", &id]);
    assert!(approved.code == Some(126) && approved.stderr.contains("src/2"), "{approved:?}");
    let result = finish(caller).json();
    assert!(result["status"] == "rejected" && result["error"].as_str().unwrap().contains("src/2"), "{result}");
    assert_eq!((world.tree(), world.held()), (before, 0));

    world.approvals(&["approve", &world.request(&[command])]);
    assert_eq!(world.sh("cat src/2"), "new and mine");
}

#[test]
fn identical_calls_share_a_request_while_it_can_be_applied() {
    let world = World::staging(BACKENDS[0], "echo one > log");
    let first = world.request(&["echo two >> log"]);
    assert_eq!((world.request(&["echo two >> log"]), world.held()), (first.clone(), 1));
    world.sh("echo mine > log");
    let second = world.request(&["echo two >> log"]);
    assert_ne!(first, second);
    assert_eq!((world.open_requests().len(), world.held()), (1, 1));
    world.approvals(&["approve", &second]);
    assert_eq!(world.sh("cat log"), "mine\ntwo");
}

#[test]
fn a_repeat_with_other_changes_takes_the_place_of_the_open_request() {
    let world = World::staging(BACKENDS[0], "echo old > source");
    let first = world.request(&["cp source copy"]);
    world.sh("echo new > source");
    let second = world.request(&["cp source copy"]);
    assert_ne!(first, second);
    assert_eq!((world.open_requests().len(), world.held()), (1, 1));
    world.approvals(&["approve", &second]);
    assert_eq!(world.sh("cat copy"), "new");
}

#[test]
fn a_key_applies_its_changes_once() {
    let world = World::staging(BACKENDS[0], "");
    let call = ["--key", "k", "echo line >> log"];
    let id = world.request(&call);
    assert_eq!(world.request(&call), id);
    world.approvals(&["approve", &id]);
    let repeat = world.result(&call);
    assert_eq!((&repeat["success"], &repeat["replayed"], world.lines_in("log")), (&json!(true), &json!(true), 1));

    let look = ["--key", "look", "cat /proc/sys/kernel/random/uuid"];
    assert_eq!(world.result(&look)["output"], world.result(&look)["output"]);
}

#[test]
fn the_audit_log_ties_the_run_to_its_decision_and_its_apply() {
    let world = World::staging(BACKENDS[0], "");
    world.approvals(&["approve", &world.request(&["touch a"])]);
    let log = std::fs::read_to_string(world.state.join("audit.jsonl")).unwrap();
    let lines: Vec<Value> = log.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let events = lines.iter().map(|line| line.get("decision").unwrap_or(&line["event"]).as_str().unwrap());
    assert_eq!(Vec::from_iter(events), ["start", "end", "request", "approved", "applied"]);
    assert!(lines.iter().all(|line| line["call_id"] == lines[0]["call_id"]));
}

#[test]
fn expired_changes_are_deleted() {
    let world = World::staging(BACKENDS[0], "");
    let (old, _young) = (world.request(&["touch a"]), world.request(&["touch b"]));
    let ledger = rusqlite::Connection::open(world.state.join("ledger.db")).unwrap();
    ledger.execute("UPDATE entries SET expires_at = 1 WHERE id = ?", [old]).unwrap();
    assert_eq!((world.open_requests().len(), world.held()), (1, 1));
}

#[test]
fn a_staged_run_whose_prx_is_killed_has_no_effect_and_its_files_go() {
    let world = World::staging(BACKENDS[0], "");
    let mut caller = world.spawn(&["run", "touch written; sleep 50"]);
    let written = || world.sh("find . $PRX_STATE_DIR -name written 2>/dev/null || :");
    eventually("the write", || written().contains("upper").then_some(()));
    caller.kill().unwrap();
    finish(caller);
    world.sh("touch -d '1 minute ago' $PRX_STATE_DIR/staged/running/*");
    eventually("the removal", || (world.open_requests().is_empty() && written().is_empty()).then_some(()));
}

#[test]
fn a_stage_is_used_again_without_the_folders_that_a_command_made() {
    on_each_backend("", |world| {
        for _ in 0..4 {
            let result = world.result(&["mkdir $TMPDIR/left ~/.cache/left && ls -d ~/.npm/ && mkdir ~/.npm/left"]);
            assert_eq!(result["success"], true, "{result}");
            assert_ne!(world.sh("find $PRX_STATE_DIR/staged/spare -name left"), "", "the stage was not kept");
            std::thread::sleep(std::time::Duration::from_millis(60));
        }
    });
}

#[test]
fn nothing_but_the_diff_outlives_a_staged_command() {
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let connect = format!("bash -c 'echo > /dev/tcp/127.0.0.1/{}'", server.local_addr().unwrap().port());
    for backend in BACKENDS {
        let world = World::staging(backend, "mkdir ../shared");
        let settings = "allow_network = true\nwritable_paths = ['~/shared']";
        let plain = || world.configure(&format!("[security.sandbox]\nbackend = '{backend}'\n{settings}"));
        let places = ["$TMPDIR/mark", "~/.cache/mark", "../shared/mark"]
            .map(|it| it.replace("..", &world.home.to_string_lossy()));
        let (write, look) =
            (format!("touch {}", places.join(" ")), format!("ls {} 2>/dev/null | wc -l", places.join(" ")));

        world.stage_with(backend, settings);
        assert_eq!(world.result(&[&connect])["exit_code"], 1);
        assert_eq!(world.result(&[&format!("{write} 2>/dev/null; {look}")])["output"], "2\n");
        assert_eq!(world.result(&[&look])["output"], "0\n");
        plain();
        assert_eq!(world.result(&[&look])["output"], "0\n");
        assert_eq!(world.result(&[&format!("{connect} && {write}")])["success"], true);
        assert_eq!(world.result(&[&look])["output"], "3\n");
    }
}

#[test]
fn protected_and_hidden_paths_hold_in_a_staged_call() {
    for backend in BACKENDS {
        let world = World::staging(backend, &format!("{REPOSITORY}; echo secret > .env"));
        world.stage_with(backend, "hidden_paths = ['.env']");
        let result = world
            .result(&["cat .env; mv .env e; echo x > .git/hooks/pre-commit; mv .git g; echo x > .envrc; echo x > a"]);
        assert_eq!(result["changes"], json!([{"path": "a", "kind": "added"}]), "{result}");
        assert!(result["notes"][0].as_str().unwrap().contains(".envrc"));
        assert!(!result["output"].as_str().unwrap().contains("secret"));
    }
}

#[test]
fn a_call_that_cannot_be_staged_is_supervised_and_says_why() {
    for key in [&[][..], &["--key", "k"]] {
        let world = World::staging("none", "");
        let call = [key, &["echo ran >> log"]].concat();
        let result = world.result(&call);
        assert!(result["notes"][0].as_str().unwrap().contains("cannot be staged: the none backend"), "{result}");
        let id = result["approval_id"].as_str().unwrap();
        assert!(world.approvals(&["show", id]).contains("cannot be staged"));
        world.approvals(&["approve", id]);
        assert_eq!(world.lines_in("log"), 0);
        assert_eq!((&world.result(&call)["success"], world.lines_in("log")), (&json!(true), 1));
    }
}

#[test]
fn a_kernel_that_refuses_the_overlay_makes_the_call_supervised() {
    on_each_backend("mkdir inner", |world| {
        assert_eq!(world.result(&["true"])["success"], true);
        // In a user namespace, a folder with another mount in it cannot be a layer.
        let script = r#"mount -t tmpfs x inner; exec "$0" run --json --no-wait 'touch ran'"#;
        let mut command = world.command("unshare");
        let result = finish(command.args(["-Urm", "sh", "-ec", script, crate::support::PRX]).spawn().unwrap()).json();
        assert_eq!((&result["status"], &result["changes"]), (&json!("pending"), &Value::Null), "{result}");
        assert!(result["notes"][0].as_str().unwrap().contains("cannot be staged"));
        assert!(!world.workspace.join("ran").exists());
    });
}

#[test]
fn the_cap_stops_a_command_and_deletes_its_changes() {
    for backend in BACKENDS {
        let world = World::staging(backend, "");
        world.stage_with(backend, "[security.resources]\nmax_staged_mb = 1");
        for command in ["head -c 2M /dev/zero > big", "head -c 2M /dev/zero > $TMPDIR/big; sleep 50"] {
            let ran = world.run(&["run", command]);
            assert!(ran.code == Some(137) && ran.stderr.contains("max_staged_mb"), "{ran:?}");
            assert_eq!(world.sh("find . $PRX_STATE_DIR -name big"), "");
        }
    }
}

#[test]
fn a_directory_that_is_replaced_while_the_command_runs_is_a_conflict() {
    let world = World::staging("landlock", "mkdir d d.new; echo old > d/f; echo user > d.new/f");
    // The overlay caches a failed lookup, but reads a file's content from the workspace.
    world.sh("touch resume");
    let command = "echo agent > d/f; until [ -s resume ]; do sleep 0.01; done";
    let call = world.spawn(&["run", "--json", "--no-wait", command]);
    let find_copy = format!("find {} -path '*/upper/d/f' 2>/dev/null || :", world.state.display());
    eventually("the command's write", || (!world.sh(&find_copy).is_empty()).then_some(()));
    world.sh("mv d d.old; mv d.new d; echo > resume");
    let id = finish(call).json()["approval_id"].as_str().unwrap().to_owned();
    let approval = world.run(&["approvals", "approve", &id]);
    assert!(approval.stderr.contains("changed meanwhile at d/f"), "{approval:?}");
    assert_eq!(world.sh("cat d/f d.old/f"), "user\nold");
}
