//! Grants, and what an approval is bound to. The tests play the reviewer's part on the tool itself.

use super::fixture::{Fixture, assert_error};
use prx_shell::{CallContext, Registry, Status, ToolError, ToolResult};
use serde_json::{Value, json};
use std::fs;
use std::os::unix::fs::symlink;

pub(super) async fn review_call(registry: &Registry, arguments: &Value) -> Value {
    registry.tools()[0].review(arguments, &CallContext::new(registry.workspace().into())).await.unwrap()
}

async fn run_with_approval(registry: &Registry, arguments: &Value, approved: Option<Value>) -> ToolResult {
    let mut context = CallContext::new(registry.workspace().into());
    context.approved = approved;
    registry.tools()[0].execute(arguments, &context).await
}

pub(super) async fn run_approved(registry: &Registry, arguments: Value) -> ToolResult {
    run_with_approval(registry, &arguments, Some(review_call(registry, &arguments).await)).await
}

fn inspect_grants(registry: &Registry, grants: Value) -> Result<Option<String>, ToolError> {
    let (arguments, context) =
        (json!({ "command": "true", "grants": grants }), CallContext::new(registry.workspace().into()));
    registry.tools()[0].inspect(&arguments, &context).map(|inspection| inspection.needs_approval)
}

#[tokio::test]
async fn a_grant_needs_approval_and_lasts_for_one_call() {
    let fixture = Fixture::new();
    let registry = fixture.build_registry("");
    let command = format!("echo started; cat {0}/file; touch {0}/new", fixture.outside.display());
    let asking = |kind: &str| json!({ "command": command, "grants": { kind: [fixture.outside] } });
    assert!(inspect_grants(&registry, json!({ "read": [fixture.outside] })).unwrap().is_some());
    assert!(inspect_grants(&registry, json!({ "read": [] })).unwrap().is_none());
    assert_eq!(run_with_approval(&registry, &asking("read"), None).await.status, Status::Denied);

    assert!(run_approved(&registry, asking("read")).await.output.contains("canary"));
    assert!(!fixture.outside.join("new").exists());
    assert!(run_approved(&registry, asking("write")).await.success);
    fs::remove_file(fixture.outside.join("new")).unwrap();

    let next = registry.run(&command).await;
    assert!(next.output.starts_with("started") && !next.output.contains("canary"));
    assert!(!fixture.outside.join("new").exists());
}

#[tokio::test]
async fn a_granted_path_that_becomes_a_symlink_does_not_run() {
    let fixture = Fixture::new();
    let (registry, notes) = (fixture.build_registry(""), fixture.dirs.home.join("notes"));
    fs::create_dir(&notes).unwrap();
    let arguments = json!({ "command": "touch ran", "grants": { "write": ["~/notes"] } });
    let approved = review_call(&registry, &arguments).await;
    assert_eq!(approved["grants"], json!({ "write": [notes] }));

    fs::remove_dir(&notes).unwrap();
    symlink(&fixture.outside, &notes).unwrap();
    let result = run_with_approval(&registry, &arguments, Some(approved)).await;
    assert_error(&result, "`grants` changed after it was approved");
    assert!(result.status == Status::SandboxError && !fixture.has_file("ran"));
    assert_eq!(review_call(&registry, &arguments).await["grants"], json!({ "write": [fixture.outside] }));
}

#[tokio::test]
async fn a_write_grant_exempts_a_protected_path() {
    let fixture = Fixture::new();
    fixture.write_file(".envrc", "old");
    let registry = fixture.build_registry("");
    assert!(!registry.run("echo new > .envrc").await.success);
    let result = run_approved(&registry, json!({ "command": "echo new > .envrc", "grants": { "write": [".envrc"] } }));
    assert!(result.await.success);
    assert_eq!(registry.run("echo newer > .envrc 2>&-; cat .envrc").await.output.lines().last(), Some("new"));
}

#[tokio::test]
async fn some_things_cannot_be_granted() {
    let fixture = Fixture::new();
    let is_denied = |settings, grants| {
        matches!(inspect_grants(&fixture.build_registry(settings), grants), Err(ToolError::Denied(_)))
    };
    assert!(is_denied("", json!({ "unsandboxed": true })));
    fixture.build_registry("").run("true").await;
    assert!(is_denied("", json!({ "read": [fixture.dirs.state] })));
    assert!(is_denied("security.network.air_gap = true", json!({ "hosts": ["example.com"] })));
}

#[tokio::test]
async fn an_unsandboxed_call_is_unmistakable_and_keeps_its_limits() {
    let fixture = Fixture::new();
    let registry = fixture.build_registry("[security.sandbox]\nallow_unsandboxed = true\nrequire = ['loopback']");
    let command = format!("cat {}/file; echo $CARGO_PKG_NAME; sleep 300", fixture.outside.display());
    let arguments = json!({ "command": command, "timeout_seconds": 2, "grants": { "unsandboxed": true } });
    assert!(review_call(&registry, &arguments).await["unsandboxed"].as_str().unwrap().contains("OUTSIDE THE SANDBOX"));
    let result = run_approved(&registry, arguments).await;
    assert_eq!((result.status, &*result.output), (Status::TimedOut, "canary\n"));
    assert!(result.backend.as_deref() == Some("none") && !result.enforced.files);
}

#[tokio::test]
async fn a_changed_script_or_setting_does_not_run() {
    let fixture = Fixture::new();
    let (registry, arguments) = (fixture.build_registry(""), json!({ "command": "sh deploy" }));
    fixture.write_file("deploy", "true");
    let approved = review_call(&registry, &arguments).await;
    assert!(run_with_approval(&registry, &arguments, Some(approved.clone())).await.success);
    let looser = fixture.build_registry("security.sandbox.protected_paths = []");
    assert_error(&run_with_approval(&looser, &arguments, Some(approved.clone())).await, "`settings` changed");
    fixture.write_file("deploy", "touch ran");
    assert_error(&run_with_approval(&registry, &arguments, Some(approved)).await, "`scripts` changed");
    assert!(!fixture.has_file("ran"));
}

#[tokio::test]
async fn scripts_are_found_however_the_line_names_them() {
    let fixture = Fixture::new();
    for file in ["job", "a b.py", "sub/job", "sub/only", "pkg/__main__.py", "Makefile", "data.txt", "out.sh", "tool"] {
        fixture.write_file(file, file);
    }
    fs::set_permissions(fixture.workspace.join("tool"), std::os::unix::fs::PermissionsExt::from_mode(0o755)).unwrap();
    symlink("job", fixture.workspace.join("link")).unwrap();
    let registry = fixture.build_registry("");
    for (command, expected) in [
        ("./tool data.txt", &["tool"][..]),
        ("X=1 env /bin/bash -e job data.txt >>out.sh 2>&1", &["job"]),
        ("python3.12 'a b.py'", &["a b.py"]),
        ("python -m pkg", &["pkg/__main__.py"]),
        (". ./job", &["job"]),
        ("sh < job", &["job"]),
        ("sh link", &["link"]),
        ("cat job | sh", &["job"]),
        ("cat data.txt || sh", &[]),
        ("cd sub && sh job", &["job", "sub/job"]),
        ("sh -c \"echo $(sh 'job')\"", &["job"]),
        ("sh \"$PWD/job\"", &["job"]),
        ("# it's a comment\nsh job", &["job"]),
        ("sh <<END\nsh job\nEND", &["job"]),
        ("sh <<'END'\nsh job", &["job"]),
        ("sh <<< 'sh job'", &["job"]),
        ("BASH_ENV=out.sh bash -c true", &["out.sh"]),
        ("sh -c 'sh ${PWD}/job'", &["job"]),
        ("echo `sh job` \"$(./tool)\"", &["job", "tool"]),
        ("if . ./job; then :; fi", &["job"]),
        ("for script in out.sh; do sh $script; done", &["out.sh"]),
        ("cat job | (sh)", &["job"]),
        (&format!("{}sh job", "(".repeat(40)), &["job"]),
        ("sh \"$PWD\"/job", &["job"]),
        ("\"${PWD}\"/tool", &["tool"]),
        ("sh \"$(pwd)\"/job", &["job"]),
        ("cd \"$PWD\"/sub && sh job", &["job", "sub/job"]),
        ("env -C \"$PWD\" ./tool", &["tool"]),
        ("env -C \"$DIRECTORY\" \"$PREFIX\"./tool", &["tool"]),
        ("python -m \"$RUNNER\" 'a b.py'", &["a b.py"]),
        ("sh -C job", &["job"]),
        ("sh \"$PREFIX\"job", &["job"]),
        ("sh ${SCRIPT:- job }", &["job"]),
        ("sh \"${SCRIPT:-job}\"", &["job"]),
        ("cat job | # comment\nsh", &["job"]),
        ("sh only -C sub job", &["job", "sub/job", "sub/only"]),
        ("make test", &["Makefile"]),
        ("grep . data.txt; /bin/true", &[]),
    ] {
        let review = review_call(&registry, &json!({ "command": command })).await;
        assert_eq!(review["scripts"].as_object().unwrap().keys().collect::<Vec<_>>(), expected, "{command}");
    }
    let review = review_call(&registry, &json!({ "command": "sh job", "cwd": "sub" })).await;
    assert!(review["scripts"]["sub/job"].as_str().unwrap().starts_with("sha256:"));
}

#[tokio::test]
async fn a_review_keeps_the_json_that_stored_approvals_are_bound_to() {
    let fixture = Fixture::new();
    fixture.write_file("job", "");
    let registry = fixture.build_registry("security.sandbox.hidden_paths = ['.env']");
    let arguments = json!({ "command": "sh job", "timeout_seconds": 1.5, "grants": { "hosts": ["example.com"] } });
    let expected = json!({
        "backend": "landlock",
        "cwd": fixture.workspace,
        "network": ["example.com"],
        "scripts": { "job": "sha256:e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855" },
        "settings": { "hidden_paths": [".env"] },
        "limits": { "memory_mb": 512, "processes": 10, "seconds": 1.5 },
        "grants": { "hosts": ["example.com"] },
    });
    assert_eq!(review_call(&registry, &arguments).await, expected);
}
