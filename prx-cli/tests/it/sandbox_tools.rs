//! What is particular to bubblewrap and Firejail: finding the tool, distrusting it, and its own settings.

use crate::support::{PRX, World, eventually, finish};
use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, geteuid};
use serde_json::Value;
use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown, symlink};
use std::path::{Path, PathBuf};

/// Each backend, with its program.
const TOOLS: [(&str, &str); 2] = [("bubblewrap", "bwrap"), ("firejail", "firejail")];
/// Shell that leaves the program that a tool is to run in `$last`.
const FIND_LAST: &str = "for last; do :; done";

fn run(world: &World, backend: &str, command: &str) -> Value {
    world.result(&["--backend", backend, command])
}

/// Runs `command` with a `program` first on `PATH` that lies in `folder` and runs `script`.
fn run_with_stub(world: &World, (backend, program): (&str, &str), folder: &Path, script: &str, command: &str) -> Value {
    fs::create_dir_all(folder).unwrap();
    // A file that this process writes could be open in another test's child, and then could not be run.
    let write = r#"printf '#!/bin/sh\n%s\n' "$1" > "$0" && chmod +x "$0""#;
    assert!(world.command("sh").args(["-c", write]).arg(folder.join(program)).arg(script).status().unwrap().success());
    let mut prx = world.prx(&["run", "--json", "--backend", backend, command]);
    finish(prx.env("PATH", format!("{}:/usr/bin:/bin", folder.display())).spawn().unwrap()).json()
}

#[track_caller]
fn assert_refused(result: &Value, cause: &str) {
    assert_eq!(result["status"], "sandbox_error", "{result}");
    assert!(result["error"].as_str().unwrap().contains(cause), "{result}");
}

#[track_caller]
fn assert_printed(result: &Value, output: &str) {
    assert_eq!((&result["success"], &result["output"]), (&true.into(), &output.into()), "{result}");
}

#[test]
fn a_broken_or_lying_tool_runs_no_command() {
    let stubs = [
        ("echo 'out of order' >&2; exit 1".to_owned(), "out of order"),
        ("exit 0".to_owned(), "printed nothing"),
        (format!("{FIND_LAST}; exec $last"), "made no mount namespace"),
        (format!("{FIND_LAST}; exec /usr/bin/bwrap --dev-bind / / --unshare-pid --unshare-ipc $last"), "no network"),
    ];
    for tool in TOOLS {
        for (script, cause) in &stubs {
            let world = World::new("");
            assert_refused(&run_with_stub(&world, tool, &world.root.join("bin"), script, "touch ran"), cause);
            assert!(!world.workspace.join("ran").exists());
        }
    }
}

#[test]
fn namespaces_without_the_planned_mounts_run_no_command() {
    let script = format!("{FIND_LAST}; exec /usr/bin/bwrap --dev-bind / / --unshare-all --cap-drop ALL $last");
    for tool in TOOLS {
        let world = World::new("");
        assert_refused(&run_with_stub(&world, tool, &world.root.join("bin"), &script, "touch ran"), "");
        assert!(!world.workspace.join("ran").exists());
    }
}

#[test]
fn firejail_inside_another_sandbox_runs_no_command() {
    let world = World::new("");
    let inside = |arguments: &[&str]| {
        let outer = ["--dev-bind", "/", "/", "--unshare-user", "--unshare-pid", "--proc", "/proc"];
        finish(world.command("bwrap").args(outer).args(arguments).spawn().unwrap())
    };
    inside(&["firejail", "--quiet", "--noprofile", "--read-only=/var", "touch", "control"]);
    assert!(world.workspace.join("control").exists(), "Firejail alone runs a command unconfined here");
    assert_refused(&inside(&[PRX, "run", "--json", "--backend", "firejail", "touch ran"]).json(), "another sandbox");
    assert!(!world.workspace.join("ran").exists());
}

#[test]
fn a_tool_in_the_workspace_is_never_run() {
    for tool in TOOLS {
        let world = World::new("");
        let plant = format!("/usr/bin/touch {}/planted", world.root.display());
        assert_printed(&run_with_stub(&world, tool, &world.workspace.join("bin"), &plant, "echo ran"), "ran\n");
        assert!(!world.root.join("planted").exists());
    }
}

#[test]
fn a_symlink_swapped_in_after_the_plan_is_not_followed() {
    for tool in TOOLS {
        let world = World::new("[security.sandbox]\nwritable_paths = [\"~/granted\"]");
        let (granted, other) = (world.home.join("granted"), world.home.join("other"));
        [&granted, &other].into_iter().for_each(|folder| fs::create_dir(folder).unwrap());
        let granted = granted.display();
        let swap = format!("/bin/rmdir {granted}; /bin/ln -s other {granted}; exec /usr/bin/{} \"$@\"", tool.1);
        let result = run_with_stub(&world, tool, &world.root.join("bin"), &swap, &format!("touch {granted}/written"));
        assert_refused(&result, "granted");
        assert!(!other.join("written").exists());
    }
}

#[test]
fn a_bubblewrap_without_the_size_option_works() {
    let world = World::new("");
    let old =
        r#"case "$*" in *--size*) echo 'bwrap: Unknown option --size' >&2; exit 1;; esac; exec /usr/bin/bwrap "$@""#;
    assert_printed(&run_with_stub(&world, TOOLS[0], &world.root.join("bin"), old, "echo ran"), "ran\n");
}

#[test]
fn a_mount_that_goes_while_bubblewrap_starts_fails_no_call() {
    let world = World::new("");
    let (stubs, fail) = (world.root.join("bin"), "echo 'bwrap: Unable to apply mount flags' >&2; exit 1");
    let once = format!(r#"if mkdir "$0.failed" 2>/dev/null; then {fail}; fi; exec /usr/bin/bwrap "$@""#);
    assert_printed(&run_with_stub(&world, TOOLS[0], &stubs, &once, "echo ran"), "ran\n");
    assert_refused(&run_with_stub(&world, TOOLS[0], &stubs, fail, "echo ran"), "Unable to apply mount flags");
}

#[test]
fn any_name_can_be_a_workspace_and_grants_no_neighbour() {
    for (backend, _) in TOOLS {
        for name in ["it's #1, a&b  ${HOME} ", "p*", "two\nlines\\"] {
            let mut world = World::new("[security.sandbox]\nhidden_paths = [\"in/secret\"]");
            world.workspace = world.home.join(name);
            fs::create_dir_all(world.workspace.join("in")).unwrap();
            fs::write(world.workspace.join("in/secret"), "secret").unwrap();
            let result = run(&world, backend, "touch made; cat in/secret 2>/dev/null; test ! -e ../project");
            assert_printed(&result, "");
            assert!(world.workspace.join("made").exists());
        }
    }
}

#[test]
fn a_pinned_folder_stays_but_files_are_renamed_across_it() {
    for (backend, _) in TOOLS {
        let world = World::new("[security.sandbox]\nhidden_paths = [\"a/b/secret\"]");
        fs::create_dir_all(world.workspace.join("a/b/secret")).unwrap();
        // Unlike `mv`, a link has no way round a border between mounts. An ordinary user's Firejail makes one.
        let cross = if backend == "firejail" && !geteuid().is_root() { "mv" } else { "ln" };
        let command = format!("touch a/b/f && {cross} a/b/f f && ! mv a z 2>/dev/null && ! mv a/b a/z 2>/dev/null");
        assert_printed(&run(&world, backend, &command), "");
    }
}

#[test]
fn a_symlink_left_at_a_mount_point_in_the_private_tmp_is_replaced() {
    let (world, top) = (World::new(""), tempfile::tempdir_in("/tmp").unwrap());
    fs::create_dir(top.path().join("granted")).unwrap();
    let top = top.path().display();
    assert_printed(&run(&world, "bubblewrap", &format!("ln -s /usr {top}")), "");
    world.configure(&format!("[security.sandbox]\nreadonly_paths = ['{top}/granted']"));
    assert_printed(&run(&world, "bubblewrap", &format!("cd {top}/granted; pwd -P")), &format!("{top}/granted\n"));
}

#[test]
fn a_grant_above_a_private_folder_does_not_show_the_hosts() {
    for (backend, _) in TOOLS {
        let (mut world, elsewhere) = (World::new("[security.sandbox]\nreadonly_paths = [\"/var\"]"), World::new(""));
        let own = tempfile::tempdir_in("/tmp").unwrap();
        world.workspace = own.path().join("project");
        fs::create_dir(&world.workspace).unwrap();
        let command = format!("test -d /var/lib && test ! -e {}", elsewhere.root.display());
        let mut prx = world.prx(&["run", "--json", "--backend", backend, &command]);
        assert_printed(&finish(prx.env("XDG_CACHE_HOME", own.path().join("cache")).spawn().unwrap()).json(), "");
    }
}

#[test]
fn a_hidden_symlink_cannot_be_redirected() {
    for (backend, _) in TOOLS {
        let world = World::new("[security.sandbox]\nhidden_paths = [\".env\"]");
        fs::write(world.workspace.join("real"), "secret").unwrap();
        symlink("real", world.workspace.join(".env")).unwrap();
        let result = run(&world, backend, "exec 2>/dev/null; cat .env real; ! rm .env");
        if backend == "firejail" && !geteuid().is_root() {
            assert_refused(&result, "hide the symlink");
        } else {
            assert_printed(&result, "");
        }
    }
}

#[test]
fn a_staged_call_changes_the_workspace_only_when_approved() {
    for (backend, _) in TOOLS {
        let world = World::new("");
        let result = world.result(&["--backend", backend, "--staged", "echo staged > file"]);
        assert_eq!(result["status"], "pending", "{result}");
        assert!(!world.workspace.join("file").exists());
        if backend == "firejail" && !geteuid().is_root() {
            assert!(result["changes"].is_null(), "the call is supervised instead: {result}");
            continue;
        }
        world.approvals(&["approve", result["approval_id"].as_str().unwrap()]);
        assert_eq!(fs::read_to_string(world.workspace.join("file")).unwrap(), "staged\n");
    }
}

/// The process on the host that runs `sleep` with this argument.
fn find_sleep(argument: &str) -> Option<PathBuf> {
    let is_it = |process: &PathBuf| {
        fs::read(process.join("cmdline")).is_ok_and(|line| line == format!("sleep\0{argument}\0").as_bytes())
    };
    fs::read_dir("/proc").unwrap().flatten().map(|entry| entry.path()).find(is_it)
}

#[test]
fn nothing_outlives_a_killed_supervisor() {
    for (index, (backend, _)) in TOOLS.into_iter().enumerate() {
        let (world, mark) = (World::new(""), format!("10{index}.{}", std::process::id()));
        let detached = format!("(trap '' TERM; setsid sleep {mark} &); touch detached; sleep 100");
        let prx = world.spawn(&["run", "--json", "--backend", backend, &detached]);
        eventually("the orphan", || world.workspace.join("detached").exists().then_some(()));
        let status = fs::read_to_string(eventually("the command", || find_sleep(&mark)).join("status")).unwrap();
        let parent = status.lines().find_map(|line| line.strip_prefix("PPid:")).unwrap().trim();
        assert_eq!(fs::read_to_string(format!("/proc/{parent}/comm")).unwrap(), "sandbox-init\n");
        kill(Pid::from_raw(parent.parse().unwrap()), Signal::SIGKILL).unwrap();
        assert_eq!(finish(prx).json()["success"], false);
        eventually("the orphan's end", || find_sleep(&mark).is_none().then_some(()));
    }
}

#[test]
fn the_workspace_of_another_user_can_be_worked_in() {
    // For an ordinary user this is only a workspace that others cannot enter.
    let owner = if geteuid().is_root() { 12345 } else { geteuid().as_raw() };
    for (backend, _) in TOOLS {
        let world = World::new("");
        let file = world.workspace.join("file");
        fs::write(&file, "").unwrap();
        for path in [&world.workspace, &file] {
            chown(path, Some(owner), None).unwrap();
            fs::set_permissions(path, fs::Permissions::from_mode(0o700)).unwrap();
        }
        assert_printed(&run(&world, backend, "echo more >> file && chmod 600 file && touch new && cat file"), "more\n");
        assert_eq!(file.metadata().unwrap().uid(), owner);
    }
}

#[test]
fn firejail_args_are_honoured_reported_or_refused() {
    let with = |arguments: &str, command| {
        run(&World::new(&format!("[security.sandbox]\nfirejail_args = [{arguments}]")), "firejail", command)
    };
    let typical =
        r#""--net=none", "--noroot", "--nosound", "--no3d", "--seccomp", "--caps.drop=all", "--hostname=box""#;
    let result = with(typical, "uname -n");
    assert_printed(&result, "box\n");
    assert_eq!(result["enforced"]["private_tmp"], geteuid().is_root());
    assert_eq!(with(r#""--protocol=unix""#, "true")["enforced"]["loopback"], false);
    assert_refused(&with(r#""--whitelist=/srv""#, "true"), "`--whitelist=/srv`");
    assert_refused(&with(r#""--nice=much", "--cpu=none""#, "true"), "invalid cpu");
}
