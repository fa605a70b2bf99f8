//! Collecting, showing and applying what a command did on a real overlay.

use crate::support::{REPOSITORY, Scene};
use prx_workspace::Error;
use prx_workspace::staged::{Body, Changes, Outcome, Stage, discard};

impl Scene {
    #[track_caller]
    fn changes(&self, script: &str) -> Changes {
        self.stage(script).changes.expect("no changes")
    }

    #[track_caller]
    fn approve(&self, script: &str) {
        assert_eq!(self.apply(&self.changes(script)).outcome, Outcome::Applied);
    }
}

#[test]
fn looking_and_rewriting_the_same_is_no_change() {
    let scene = Scene::new(&format!("{REPOSITORY}; touch -d yesterday file"));
    for script in ["git status; git diff; git log", "touch file", "echo one > file", "mkdir d; touch d/f; rm -r d"] {
        assert!(scene.stage(script).changes.is_none(), "{script}");
    }
    assert!(scene.stage("git rm -q --cached file").changes.is_some());
    assert!(scene.stage("git update-index --assume-unchanged file").changes.is_some());
}

#[test]
fn the_diff_shows_every_kind_of_change() {
    let scene =
        Scene::new("seq 9 > text; printf 'a\\0' > data; touch tool; mkdir gone swap; echo x > gone/x; ln -s a link");
    let changes = scene.changes(
        r"sed -i s/5/five/ text; printf 'b\0\n' > data; chmod +x tool; rm -r gone swap; printf 'x\033[2K\r' > swap
        ln -sfn /etc/passwd link; touch $(printf 'bad\033name\377')",
    );
    assert_eq!(changes.diff(0).to_string(), include_str!("every_kind.diff"));
    assert!(changes.file(1).unwrap().to_string().contains("+b\\u{0}"));
    assert!(format!("{:#}", changes.diff(0)).contains("\x1b[32m+five"));
}

#[test]
fn a_large_change_is_paged_and_every_file_can_be_opened() {
    let scene = Scene::new("");
    let changes = scene.changes("seq 100000 > 0big; for n in $(seq 600); do echo $n > f$n; done");
    let (first, second) = (changes.diff(0), changes.diff(500));
    assert_eq!((first.added, first.files.len(), first.next), (601, 500, Some(500)));
    assert_eq!((second.files.len(), second.next), (101, None));
    assert_eq!(first.files[0].body, Body::Folded);
    assert!(changes.file(0).unwrap().to_string().ends_with("+100000\n"));
    assert!(changes.file(601).is_none());
}

#[test]
fn an_edit_meanwhile_stops_the_whole_apply_and_is_named() {
    let script = "echo new > edited; echo new > added; rm -r folder deleted; echo new > inside/new; echo new > other";
    for (edit, named) in [
        ("echo mine > edited", "edited"),
        ("chmod +x edited", "edited"),
        ("rm edited", "edited"),
        ("echo mine > added", "added"),
        ("echo mine >> deleted", "deleted"),
        ("echo mine > folder/new", "folder"),
        ("echo mine > folder/file", "folder/file"),
        ("rmdir inside; ln -s $ROOT/home inside", "inside/new"),
    ] {
        let scene = Scene::new("mkdir folder inside; echo old | tee edited deleted folder/file other");
        let changes = scene.changes(script);
        scene.user(edit);
        let before = scene.tree();
        assert!(changes.diff(0).files.iter().any(|file| file.conflict && file.path == named), "{edit}");
        assert_eq!(scene.apply(&changes).outcome, Outcome::Conflict { paths: vec![named.into()] }, "{edit}");
        assert_eq!(scene.tree(), before);
        assert!(!scene.dirs.home.join("new").exists());
    }
}

#[test]
fn an_edit_while_the_command_runs_is_a_conflict() {
    let scene = Scene::new("echo old > file");
    let stage = Stage::create(&scene.dirs.state, &scene.workspace).unwrap();
    std::fs::write(stage.staging().upper.join("file"), "old, extended").unwrap();
    scene.user("sleep 0.02; echo mine > file");
    let changes = stage.collect(None, 1, &scene.dirs).unwrap().changes.unwrap();
    assert_eq!(scene.apply(&changes).outcome, Outcome::Conflict { paths: vec!["file".into()] });
}

#[test]
fn a_commit_applies_though_the_user_looked_around_meanwhile() {
    let scene = Scene::new(REPOSITORY);
    let changes = scene.changes("echo two > file; git commit -qam two");
    assert_eq!(changes.list().next().unwrap().path, "file");
    assert_eq!(changes.diff(0).to_string().matches(".git/objects").count(), 1);
    scene.user("touch -d yesterday file; git status; echo mine > unrelated");
    assert_eq!(scene.apply(&changes).outcome, Outcome::Applied);
    assert_eq!(scene.user("git fsck; git log --format=%s; git status --porcelain"), "two\none\n?? unrelated");
}

#[test]
fn a_new_repository_applies() {
    let scene = Scene::new("");
    let collected = scene.stage(&format!("{REPOSITORY}; git clone -q . clone"));
    assert_eq!(collected.notes, [""; 0]);
    assert_eq!(scene.apply(&collected.changes.unwrap()).notes, [""; 0]);
    assert_eq!(scene.user("git log --format=%s; git -C clone log --format=%s"), "one\none");
}

#[test]
fn protected_paths_are_left_out_and_named() {
    for (setup, plant) in [
        ("", "echo x > .envrc"),
        ("", "mkdir .vscode; echo x > .vscode/tasks.json"),
        ("", "git init -q; cp $TRAP .git/hooks/pre-commit"),
        ("", "git init -q; git config core.fsmonitor $TRAP"),
        (REPOSITORY, "cp -r .git copy; git config -f copy/config core.fsmonitor $TRAP; echo ../copy > .git/commondir"),
        (REPOSITORY, "git clone -q . in; git add in; git -C in config core.fsmonitor $TRAP"),
    ] {
        let scene = Scene::new(setup);
        let collected = scene.stage(&format!("{plant}; echo x > plain"));
        assert!(collected.notes[0].contains("protected path"), "{plant}");
        assert_eq!(scene.apply(&collected.changes.unwrap()).outcome, Outcome::Applied);
        assert!(scene.read("plain").is_some() && scene.read(".envrc").is_none());
        assert!(!scene.workspace.join(".vscode").exists() && !scene.git_runs_the_trap(), "{plant}");
    }
}

#[test]
fn a_move_to_a_protected_path_loses_nothing() {
    let scene = Scene::new("mkdir -p a/b; echo one > a/b/env; echo two > a/other; echo three > tasks.json");
    let collected = scene.stage("mv a/b/env .envrc; rm -r a; mkdir .vscode; mv tasks.json .vscode");
    assert!(collected.notes.iter().any(|note| note.starts_with("a/b/env stays")), "{:?}", collected.notes);
    assert_eq!(scene.apply(&collected.changes.unwrap()).outcome, Outcome::Applied);
    assert_eq!(scene.user("find . -type f | sort"), "./a/b/env\n./tasks.json");
}

#[test]
fn a_repository_under_another_name_is_caught_once_it_is_applied() {
    let scene = Scene::new(REPOSITORY);
    let plant = "git clone -q --separate-git-dir=real . in; git add in; git -C in config core.fsmonitor $TRAP";
    let ending = scene.apply(&scene.changes(plant));
    assert!(ending.notes[0].contains("protected path"));
    assert!(!scene.git_runs_the_trap());
}

#[test]
fn a_path_that_became_protected_meanwhile_is_not_written() {
    let scene = Scene::new(REPOSITORY);
    let changes = scene.changes("echo x > local");
    scene.user("git config include.path ../local");
    assert_eq!(scene.apply(&changes).outcome, Outcome::Conflict { paths: vec!["local".into()] });
}

#[test]
fn a_symlink_is_replaced_and_never_followed() {
    let scene = Scene::new("echo outside > $ROOT/home/file; ln -s $ROOT/home out; ln -s $ROOT/home/file link");
    scene.approve("rm out link; mkdir out; echo x > out/file; echo x > link");
    assert_eq!(scene.user("cat $ROOT/home/file out/file link"), "outside\nx\nx");
}

#[test]
fn no_setuid_file_or_device_is_made() {
    let scene = Scene::new("");
    let collected = scene.stage("touch tool; chmod 6755 tool; mknod device c 0 0");
    assert!(collected.notes[0].contains("setuid"));
    scene.apply(&collected.changes.unwrap());
    assert_eq!(scene.user("stat -c '%n %a' *"), "tool 755");
}

#[test]
fn new_hard_links_times_and_attributes_arrive() {
    let scene = Scene::new("echo old | tee old tagged");
    let tagged = scene.workspace.join("tagged");
    rustix::fs::setxattr(&tagged, "user.tag", b"kept", rustix::fs::XattrFlags::empty()).unwrap();
    scene.approve("echo new > new; ln new new2; ln old old2; touch -d @1000 new; echo more >> tagged");
    assert_eq!(scene.user("stat -c %h new old; stat -c %Y new"), "2\n2\n1000");
    assert_eq!(rustix::fs::getxattr(&tagged, "user.tag", &mut [0; 8]), Ok(4));
}

#[test]
fn a_staged_copy_that_was_altered_is_not_applied() {
    let scene = Scene::new("");
    let changes = scene.changes("echo reviewed | tee a b");
    scene.user("for file in $ROOT/state/staged/held/*/upper/b; do echo other > $file; done");
    assert!(matches!(scene.apply(&changes).outcome, Outcome::Failed { .. }));
    assert_eq!(scene.user("ls -A"), "");
}

#[test]
fn the_state_folder_may_be_on_another_file_system() {
    let (mut scene, state) = (Scene::new("echo old > file"), tempfile::tempdir_in("/dev/shm").unwrap());
    scene.dirs.state = state.path().into();
    let stage = Stage::create(&scene.dirs.state, &scene.workspace).unwrap();
    std::fs::write(stage.staging().upper.join("file"), "new").unwrap();
    let changes = stage.collect(None, 1, &scene.dirs).unwrap().changes.unwrap();
    assert_eq!(scene.apply(&changes).outcome, Outcome::Applied);
    assert_eq!(scene.user("ls -A; cat file"), "file\nnew");
}

#[test]
fn changes_over_the_cap_or_too_deep_are_refused_and_deleted() {
    for fill in ["truncate -s 2M sparse", "head -c 2M /dev/zero > ../scratch/temporary", "mkdir -p $(seq -s/ 300)"] {
        let scene = Scene::new("");
        let stage = Stage::create(&scene.dirs.state, &scene.workspace).unwrap();
        scene.user(&format!("cd {}; {fill}", stage.staging().upper.display()));
        assert!(matches!(stage.collect(None, 1, &scene.dirs), Err(Error::TooLarge { .. })), "{fill}");
        assert_eq!(scene.user("find $ROOT/state -name sparse -o -name temporary -o -name 2"), "");
    }
}

#[test]
fn a_later_stage_holds_nothing_of_an_earlier_one() {
    let scene = Scene::new("");
    for round in 0..8 {
        let stage = Stage::create(&scene.dirs.state, &scene.workspace).unwrap();
        let (upper, temporary) = (&stage.staging().upper, stage.staging().scratch.join("tmp"));
        scene.user(&format!("mkdir -p -m 700 {0}; test -z $(ls -A {0})", temporary.display()));
        assert_eq!(
            [upper, &temporary].map(|path| rustix::fs::getxattr(path, "user.x", &mut [0; 8]).is_ok()),
            [false; 2]
        );
        let tag = |path| rustix::fs::setxattr(path, "user.x", b"x", rustix::fs::XattrFlags::empty()).unwrap();
        match round % 4 {
            0 => std::fs::write(temporary.join("left"), "x").unwrap(),
            1 => tag(&temporary),
            2 => tag(upper),
            _ => {}
        }
        assert!(stage.unless_untouched().is_none_or(|it| it.collect(None, 1, &scene.dirs).unwrap().changes.is_none()));
        std::thread::sleep(std::time::Duration::from_millis(60));
    }
    assert_eq!(scene.user("ls $ROOT/state/staged/spare | wc -l"), "1");
}

#[test]
fn discarded_changes_are_gone_whatever_their_modes() {
    let scene = Scene::new("");
    let changes = scene.changes("mkdir -p a/b; echo x > a/b/secret; chmod 0 a/b/secret a/b a");
    discard(&scene.dirs.state, changes.id()).unwrap();
    assert_eq!(scene.user("ls $ROOT/state/staged/held"), "");
    for id in [changes.id(), "", "../running"] {
        assert!(matches!(Changes::open(&scene.dirs.state, id), Err(Error::Gone)));
    }
}

#[test]
fn a_change_to_a_file_of_many_short_lines_is_shown() {
    let scene = Scene::new("seq 1500000 > numbers");
    let diff = scene.changes("echo appended >> numbers").file(0).unwrap().to_string();
    assert!(diff.ends_with(" 1500000\n+appended\n"), "{diff}");
}

#[test]
fn content_past_a_diff_limit_names_the_limits_and_the_staged_copy() {
    let scene = Scene::new("");
    let changes = scene.changes("yes '' | head -n 5000001 > a; yes '' | head -n 2000001 > b; truncate -s 33M c");
    for index in 0..3 {
        let remark = changes.file(index).unwrap().body.remark().unwrap();
        assert!(remark.contains("32 MiB, 5000000 lines, or 2000000 lines of diff") && remark.contains("/upper/"));
    }
}
