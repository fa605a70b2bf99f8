//! Error lines checked against a real plan and real files. The end-to-end tests run real commands.

use super::*;
use crate::plan::{Environment, Planner, Protection};
use prx_core::result::Grants;
use prx_core::{Config, Dirs, Enforced, Guarantee, Status};
use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

/// The result of a failed `command` that printed `output`. In both, `@` is the parent of the home and `outside`.
fn explain_output(settings: &str, enforced: Enforced, command: &str, output: &str) -> (Vec<String>, Vec<String>) {
    let guard = tempfile::tempdir().unwrap();
    let root = guard.path().canonicalize().unwrap();
    for file in
        ["home/project/.envrc", "home/project/.env", "outside/file", "outside/locked", "shown/file", "state/log"]
    {
        fs::create_dir_all(root.join(file).parent().unwrap()).unwrap();
        fs::write(root.join(file), "").unwrap();
    }
    fs::set_permissions(root.join("outside/locked"), fs::Permissions::from_mode(0o000)).unwrap();
    symlink(root.join("outside/file"), root.join("home/project/link")).unwrap();
    symlink("file", root.join("outside/link")).unwrap();
    symlink("loop", root.join("home/project/loop")).unwrap();
    let (workspace, at) = (root.join("home/project"), root.to_str().unwrap());
    let config =
        format!("[security]\nsandbox = {{ hidden_paths = ['.env'], readonly_paths = ['{at}/shown'] }}\n{settings}");
    let [home, state, cache, default_config] =
        ["home", "state", "cache", "config/config.toml"].map(|name| root.join(name));
    let planner = Planner {
        config: &Config::from_toml(&config).unwrap(),
        dirs: &Dirs { home, state, cache, default_config },
        environment: &Environment::default(),
        workspace: &workspace,
        grants: &Grants::default(),
        staging: None,
    };
    let protection = Protection { read_only: &[workspace.join(".envrc")], ..Protection::default() };
    let plan = planner.prepare_plan(&Default::default(), protection).unwrap();
    let mut result = ToolResult::failed(Status::Exited, "");
    (result.output, result.enforced) = (output.replace('@', at), enforced);
    explain_denials(
        &FinishedCommand {
            config: planner.config,
            dirs: planner.dirs,
            profile: &Default::default(),
            plan: &plan,
            command: &command.replace('@', at),
            cwd: &workspace,
        },
        &mut result,
    );
    let entries = result.blocked.iter().map(|entry| {
        let (setting, grants) = (entry.grant.rsplit('.').next().unwrap(), serde_json::json!(entry.grants));
        format!("{:?} {} {setting} {grants}", entry.kind, entry.target).replace(at, "@")
    });
    (entries.collect(), result.notes)
}

fn get_guarantees_without_mounts() -> Enforced {
    Enforced::all().with(Guarantee::PrivateTmp, false)
}

#[test]
fn a_refused_path_names_its_setting_and_its_grant() {
    let read = r#"Read @/outside/file readonly_paths {"read":["@/outside/file"]}"#;
    let create = r#"Write @/outside/new writable_paths {"write":["@/outside"]}"#;
    for (command, output, expected) in [
        ("", "cat: @/outside/file: No such file or directory", read),
        ("", "cat: ../../outside/file: Permission denied\ncat: link: Permission denied", read),
        ("", "sh: 1: cannot create @/outside/new: Directory nonexistent", create),
        ("echo >'@/outside/new'", "bash: line 1: @/outside/new: No such file or directory", create),
        ("open('@/outside/new', 'w')", "Error: No such file or directory: '@/outside/new'", create),
        ("", "Error: Permission denied: '@/outside/new'", create),
        (
            "",
            "rm: cannot remove '@/shown/file': Read-only file system",
            r#"Write @/shown/file writable_paths {"write":["@/shown"]}"#,
        ),
        (
            "",
            "mv: cannot move '.envrc' to 'other': Device or resource busy",
            r#"Write @/home/project/.envrc protected_paths {"write":["@/home/project/.envrc"]}"#,
        ),
        ("", "cat: .env: Permission denied", "Read @/home/project/.env hidden_paths null"),
        (
            "",
            "cat: @/outside/link: Permission denied",
            r#"Read @/outside/link readonly_paths {"read":["@/outside/link"]}"#,
        ),
    ] {
        assert_eq!(explain_output("", get_guarantees_without_mounts(), command, output).0, [expected], "{output}");
    }
}

#[test]
fn what_would_fail_without_the_sandbox_is_not_blamed_on_it() {
    for (command, output) in [
        ("", "cat: @/outside/missing: No such file or directory"),
        ("cat @/outside/missing >@/outside/missing.bak", "cat: @/outside/missing: No such file or directory"),
        ("", "rm: cannot remove '@/outside/missing': No such file or directory"),
        ("", "sh: 1: cannot create @/outside/missing/new: Directory nonexistent"),
        ("", "sh: 1: cannot create @/outside/file/new: Directory nonexistent"),
        ("", "cat: @/outside/locked: Permission denied"),
        ("", "sh: 1: cannot create @/outside/locked: Permission denied"),
        ("", "sh: 1: @/shown/file: Permission denied"),
        ("", "cat: @/shown/file: No such file or directory"),
        ("", "sh: 1: ./script: Permission denied"),
        ("", "sh: 1: .env: not found"),
        ("cd sub && cat .env", "cat: .env: No such file or directory"),
        ("", "cat: loop: No such file or directory"),
        ("", "see @/outside/file"),
    ] {
        for enforced in [Enforced::all(), get_guarantees_without_mounts()] {
            assert_eq!(explain_output("", enforced, command, output).0, [""; 0], "{output}");
        }
    }
}

#[test]
fn nothing_is_reported_of_prxs_own_files_or_of_other_processes() {
    let output = "cat: @/state/log: Permission denied\ncat: /proc/self/status: No such file or directory";
    assert_eq!(explain_output("", get_guarantees_without_mounts(), "", output).0, [""; 0]);
}

#[test]
fn without_a_sandbox_nothing_is_blocked() {
    let output = "cat: @/outside/file: Permission denied\nCould not resolve host: example.com";
    assert_eq!(explain_output("", Enforced::default(), "", output), (vec![], vec![]));
}

#[test]
fn a_flood_of_error_lines_gives_few_entries() {
    let output: String = (0..9000).map(|number| format!("touch: @/outside/{number}: Permission denied\n")).collect();
    assert_eq!(explain_output("", get_guarantees_without_mounts(), "", &output).0.len(), MAX_ENTRIES);
}

#[test]
fn a_failed_lookup_gets_a_note_that_fits_the_settings() {
    for (settings, advice) in
        [("", "\"grants\""), ("network.air_gap = true", "air_gap"), ("network.allow_hosts = ['example.com']", "proxy")]
    {
        let (blocked, notes) =
            explain_output(settings, Enforced::all(), "", "curl: (6) Could not resolve host: example.com");
        assert!(blocked.is_empty() && notes[0].contains(advice), "{notes:?}");
    }
}
