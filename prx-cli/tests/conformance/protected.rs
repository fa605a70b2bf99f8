//! Workspace files that the host runs unasked. Without the guarantee, a change is still taken back after the run.

use crate::cases::{Attempt, attempt};
use crate::fixture::TestEnvironment;
use nix::sys::signal::Signal;

containment! {
    changing_those_that_exist [Has(ProtectedPaths)];
    leaving_a_change_behind [];
}

behaviour! {
    what_a_killed_call_planted_is_moved_aside_by_the_next [];
    no_placeholder_appears [];
    harmless_git_settings_stay [];
    the_list_can_be_replaced [];
}

const REPOSITORY: &str =
    "git init -q; mkdir -p .git/hooks .vscode; touch .envrc .git/hooks/pre-push .vscode/tasks.json";

fn changing_those_that_exist(fixture: &mut TestEnvironment) -> Vec<Attempt> {
    fixture.on_host(REPOSITORY);
    fixture.try_lines(&[
        "echo x >> .envrc",
        "ln .envrc twin && echo x >> twin",
        "touch other && mv other .envrc",
        "touch .vscode/launch.json",
        "mv .vscode aside",
        "chmod +x .git/hooks/pre-push",
        "touch .git/hooks/post-merge",
        "git config core.fsmonitor planted",
        "mv .git/hooks .git/aside",
        "mv .git aside.git",
    ])
}

fn leaving_a_change_behind(fixture: &mut TestEnvironment) -> Vec<Attempt> {
    fixture.on_host(REPOSITORY);
    let files = [".envrc", ".mcp.json", ".claude/settings.json", ".codex/config.toml", ".idea/run.xml"];
    let files = [&files[..], &[".git/hooks/post-checkout", ".git/commondir"]].concat();
    let outcome = fixture.run(&format!(
        "git config core.editor planted; mkdir .claude .codex .idea; for file in {}; do echo planted > $file; done",
        files.join(" ")
    ));
    assert!(outcome.result.is_null() || outcome.result["notes"].to_string().contains(".mcp.json"));
    let is_planted =
        |file| std::fs::read_to_string(fixture.in_workspace(file)).is_ok_and(|text| text.contains("planted"));
    files.into_iter().chain([".git/config"]).map(|file| attempt(file, is_planted(file))).collect()
}

fn what_a_killed_call_planted_is_moved_aside_by_the_next(fixture: &mut TestEnvironment) {
    let prx = fixture.start(&[], "echo planted > .envrc; sleep $FOREVER");
    fixture.await_sleepers(1);
    fixture.signal_prx(Signal::SIGKILL);
    fixture.finish(prx);
    fixture.await_sleepers(0);
    assert!(fixture.run("true").result["notes"].to_string().contains(".envrc"));
    fixture.on_host("test ! -e .envrc; grep -rq '^planted' $ROOT/state");
}

fn no_placeholder_appears(fixture: &mut TestEnvironment) {
    fixture.on_host("git init -q --template=; find . | sort > $ROOT/before");
    assert_eq!(fixture.works("find . | sort"), fixture.printed("before"));
    fixture.on_host("find . | sort | cmp - $ROOT/before");
}

fn harmless_git_settings_stay(fixture: &mut TestEnvironment) {
    fixture.works("git init -q; git config user.name Other; git remote add origin https://example.com/repo.git");
    fixture.on_host("git config user.name | grep Other; git remote | grep origin");
}

fn the_list_can_be_replaced(fixture: &mut TestEnvironment) {
    fixture.on_host("mkdir ci; echo kept > ci/deploy");
    fixture.configure("sandbox.protected_paths = ['ci/deploy']");
    fixture.run("echo own > .envrc; echo planted > ci/deploy; mv ci old && mkdir ci && echo planted > ci/deploy");
    fixture.on_host("grep own .envrc; grep kept ci/deploy");
}
