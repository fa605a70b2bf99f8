//! An I/O error is never evidence about a file. strace makes each `open` of a child process fail in turn.

use crate::support::{Scene, is_full_scale};
use prx_core::Dirs;
use prx_workspace::protected::Survey;
use rustix::fs::{CWD, Mode, OFlags, ResolveFlags, openat, openat2};
use std::path::PathBuf;
use std::process::Command;

/// Set in the child process, to the test's root directory.
const ROOT_VARIABLE: &str = "PRX_TEST_FAILURE_ROOT";

/// strace counts each thread's calls. The test's thread makes this many first, so that none of the loader's fails.
const SKIPPED_CALL_COUNT: usize = 32;

/// In the child process, the workspace and the directories of the parent's test.
fn get_child_environment() -> Option<(PathBuf, Dirs)> {
    let root = PathBuf::from(std::env::var_os(ROOT_VARIABLE)?);
    let [workspace, home, state, cache, default_config] =
        ["workspace", "home", "state", "cache", "config"].map(|name| root.join(name));
    for _ in 0..SKIPPED_CALL_COUNT {
        openat(CWD, "/", OFlags::PATH, Mode::empty()).unwrap();
        openat2(CWD, "/", OFlags::PATH, Mode::empty(), ResolveFlags::empty()).unwrap();
    }
    Some((workspace, Dirs { home, state, cache, default_config }))
}

/// Runs the current test in a child process whose `call_number`th `system_call` fails with `EMFILE`. Returns whether
/// it made that many calls.
fn run_child_with_failure(scene: &Scene, system_call: &str, call_number: usize) -> bool {
    let output = Command::new("strace")
        .args(["-f", "--seccomp-bpf", "-e", &format!("trace={system_call}"), "-e"])
        .arg(format!("inject={system_call}:error=EMFILE:when={}", SKIPPED_CALL_COUNT + call_number))
        .arg(std::env::current_exe().unwrap())
        .args(["--exact", "--nocapture", "--test-threads=2", &get_test_name()])
        .env(ROOT_VARIABLE, &scene.root)
        .env_remove("LD_LIBRARY_PATH")
        .output()
        .expect("strace is installed");
    let trace = String::from_utf8_lossy(&output.stderr);
    assert!(!trace.contains("panicked"), "{trace}");
    trace.contains("(INJECTED)")
}

/// The distance between the calls that fail. `openat2` only opens parent directories, and is much more frequent.
fn get_stride(system_call: &str) -> usize {
    if system_call == "openat2" && !is_full_scale() { 5 } else { 1 }
}

fn get_test_name() -> String {
    std::thread::current().name().unwrap().to_owned()
}

#[test]
fn a_failed_open_moves_and_reverts_nothing_in_a_check() {
    if let Some((workspace, dirs)) = get_child_environment() {
        if let Err(error) = Survey::take(&workspace, Some(&[".git/config".into(), ".idea".into()]), &[], &dirs) {
            assert!(error.to_string().contains("ulimit -n"), "{error}");
        }
        return;
    }
    let scene = Scene::new("git init -q --template= --object-format=sha256; mkdir .idea; echo a | tee file .idea/a");
    let survey = Survey::take(&scene.workspace, Some(&[".git/config".into(), ".idea".into()]), &[], &scene.dirs);
    let watch = survey.unwrap().watch(&scene.dirs.state, true).unwrap();
    scene.user("git add file; git config user.name Other; echo b > .idea/a; cp -a $ROOT/state $ROOT/saved");
    let list_files = "find . -type f -exec cksum {} + | sort";
    let expected_files = scene.user(list_files);
    for system_call in ["openat", "openat2"] {
        let mut call_number = 1;
        while run_child_with_failure(&scene, system_call, call_number) {
            let files = scene.user(&format!("cp -a $ROOT/saved/. $ROOT/state; {list_files}"));
            assert_eq!(files, expected_files, "{system_call} {call_number}");
            call_number += get_stride(system_call);
        }
        scene.user("cp -a $ROOT/saved/. $ROOT/state");
        assert!(call_number > 8, "only {call_number} calls of {system_call}");
    }
    assert_eq!(watch.finish(), []);
}

#[cfg(feature = "staged")]
#[test]
fn a_failed_open_neither_ends_an_apply_nor_is_a_conflict() {
    use prx_workspace::staged::{Changes, Outcome, Stage, Turn};
    if let Some((_, dirs)) = get_child_environment() {
        let id = std::fs::read_to_string(dirs.state.with_file_name("id"));
        let Ok(id) = id else { return };
        match Turn::wait(&dirs.state).and_then(|turn| Changes::open(&dirs.state, &id)?.apply(&turn, &dirs)) {
            Ok(ending) => assert_eq!(ending.outcome, Outcome::Applied),
            Err(error) => assert!(error.to_string().contains("ulimit -n"), "{error}"),
        }
        return;
    }
    let scene = Scene::new("");
    for system_call in ["openat", "openat2"] {
        for call_number in (1..).step_by(get_stride(system_call)) {
            std::fs::write(scene.workspace.join("file"), "old").unwrap();
            let stage = Stage::create(&scene.dirs.state, &scene.workspace).unwrap();
            std::fs::write(stage.staging().upper.join("file"), "new").unwrap();
            let changes = stage.collect(Some(&[]), 1, &scene.dirs).unwrap().changes.unwrap();
            std::fs::write(scene.root.join("id"), changes.id()).unwrap();
            let has_failed = run_child_with_failure(&scene, system_call, call_number);
            assert_eq!(scene.apply(&changes).outcome, Outcome::Applied, "{system_call} {call_number}");
            assert_eq!(scene.read("file").unwrap(), "new");
            if !has_failed {
                assert!(call_number > 8, "only {call_number} calls of {system_call}");
                break;
            }
        }
    }
}
