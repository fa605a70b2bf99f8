//! The user's edits during a staged command and after it: which are conflicts, and which are not.

use crate::support::Scene;
use prx_workspace::staged::{Changes, Outcome, Stage};

/// `a` and `a.new` are equal trees, so that only their identity tells them apart.
const SETUP: &str = "mkdir -p a/b/empty; echo old | tee a/b/f a/b/g; cp -a a a.new; cp -a . ../copy";

const COMMANDS: [&str; 6] = [
    "echo agent > a/b/f",
    "echo agent > a/b/added",
    "rm a/b/f",
    "chmod 600 a/b/f",
    "chmod 700 a/b/empty",
    "rmdir a/b/empty",
];

#[derive(Debug, Clone, Copy)]
enum EditTime {
    DuringRun,
    AfterRun,
}

/// Stages `command`, and runs `edit` as the user.
fn stage_with_edit(scene: &Scene, command: &str, edit: &str, edit_time: EditTime) -> Changes {
    let stage = Stage::create(&scene.dirs.state, &scene.workspace).unwrap();
    scene.run_on_overlay(&stage, command);
    if let EditTime::DuringRun = edit_time {
        // Past the tick of the clock that gives file times.
        scene.user(&format!("sleep 0.01; {edit}"));
    }
    let changes = stage.collect(None, 64, &scene.dirs).unwrap().changes.unwrap();
    if let EditTime::AfterRun = edit_time {
        scene.user(edit);
    }
    changes
}

#[track_caller]
fn assert_conflict(command: &str, edit: &str, edit_time: EditTime) {
    let scene = Scene::new(SETUP);
    let changes = stage_with_edit(&scene, command, edit, edit_time);
    let expected_tree = scene.tree();
    assert!(changes.has_conflicts(), "{command}; {edit}; {edit_time:?}");
    assert!(matches!(scene.apply(&changes).outcome, Outcome::Conflict { .. }), "{command}; {edit}; {edit_time:?}");
    assert_eq!(scene.tree(), expected_tree, "{command}; {edit}; {edit_time:?}");
}

#[test]
fn a_replaced_ancestor_is_a_conflict_for_each_kind_of_change() {
    for command in COMMANDS.into_iter().chain(["rm -r a/b"]) {
        for edit_time in [EditTime::DuringRun, EditTime::AfterRun] {
            assert_conflict(command, "mv a a.old; mv a.new a", edit_time);
        }
    }
}

#[test]
fn an_ancestor_that_is_replaced_in_any_way_is_a_conflict() {
    for edit in [
        "mv a/b a/b.old; mv a.new/b a/b",
        "mv a a.old; mv a.new a; touch a/other a/b/other",
        "rm -r a; mv a.new a",
        "rm -r a",
        "cd ..; mv workspace old; mv copy workspace",
    ] {
        for edit_time in [EditTime::DuringRun, EditTime::AfterRun] {
            assert_conflict(COMMANDS[0], edit, edit_time);
        }
    }
}

#[test]
fn an_ancestor_that_is_moved_away_and_back_during_the_run_is_a_conflict() {
    assert_conflict(COMMANDS[0], "mv a a.old; mv a.old a", EditTime::DuringRun);
}

#[test]
fn a_file_that_is_replaced_or_removed_is_a_conflict() {
    for (command, edit) in [
        ("echo agent > a/b/f", "echo user > new; mv new a/b/f"),
        ("rm a/b/f", "echo user > new; mv new a/b/f"),
        ("sed -i s/old/agent/ a/b/f", "rm a/b/f"),
        ("rm -r a/b", "mv a.new a/b/moved"),
        ("rmdir a/b/empty", "mv -T a.new/b/empty a/b/empty"),
        ("chmod 700 a/b", "chmod 750 a/b"),
    ] {
        for edit_time in [EditTime::DuringRun, EditTime::AfterRun] {
            assert_conflict(command, edit, edit_time);
        }
    }
}

#[test]
fn unrelated_edits_in_every_ancestor_are_no_conflict() {
    let edit = "for directory in .. . a a/b; do echo user > $directory/tmp; mv $directory/tmp $directory/other
        mkdir $directory/sub; done; sed -i s/old/user/ a/b/g; mv a.new renamed";
    for command in COMMANDS.into_iter().chain(["mv a/b/f a/b/moved", "chmod 700 a"]) {
        for edit_time in [EditTime::DuringRun, EditTime::AfterRun] {
            let scene = Scene::new(SETUP);
            let changes = stage_with_edit(&scene, command, edit, edit_time);
            assert_eq!(scene.apply(&changes).outcome, Outcome::Applied, "{command}; {edit_time:?}");
            assert_eq!(scene.user("cat a/b/g a/b/other"), "user\nuser");
        }
    }
}
