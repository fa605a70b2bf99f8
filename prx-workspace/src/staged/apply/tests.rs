//! An apply that is cut short at each of its steps. The upper layer is written by hand, so no mount is needed.

use super::*;
use crate::staged::Stage;
use std::fs;

const NAMES: [&str; 3] = ["a", "b", "c"];

struct Scene {
    _root: tempfile::TempDir,
    workspace: PathBuf,
    dirs: Dirs,
    changes: Changes,
}

impl Scene {
    /// Changes that rewrite each of [`NAMES`], with the journal ready to swap and `done` swaps performed.
    fn cut_after(done: usize) -> Self {
        let root = tempfile::tempdir().unwrap();
        let at = |name| root.path().canonicalize().unwrap().join(name);
        let dirs = Dirs { home: at("home"), state: at("state"), cache: at("cache"), default_config: at("config") };
        let workspace = at("workspace");
        fs::create_dir(&workspace).unwrap();
        NAMES.iter().for_each(|name| fs::write(workspace.join(name), "old").unwrap());
        let stage = Stage::create(&dirs.state, &workspace).unwrap();
        NAMES.iter().for_each(|name| fs::write(stage.staging().upper.join(name), "new").unwrap());
        let changes = stage.collect(None, 1, &dirs).unwrap().changes.unwrap();
        let mut attempt = Attempt::new(&changes, &dirs).unwrap();
        assert_eq!(attempt.advance().unwrap(), None);
        attempt.swaps[..done].iter().for_each(|swap| swap.perform().unwrap());
        Self { _root: root, workspace, dirs, changes }
    }

    fn resume(&self) -> Ending {
        self.changes.apply(&Turn::wait(&self.dirs.state).unwrap(), &self.dirs).unwrap()
    }

    fn contents(&self) -> [String; 3] {
        NAMES.map(|name| fs::read_to_string(self.workspace.join(name)).unwrap())
    }

    fn kept(&self, name: &str) -> String {
        fs::read_to_string(self.dirs.state.join("aside").join(self.changes.id()).join(name)).unwrap()
    }
}

#[test]
fn an_apply_is_finished_from_any_step_and_not_repeated() {
    for done in 0..=NAMES.len() {
        let scene = Scene::cut_after(done);
        assert_eq!(scene.resume(), Ending { outcome: Outcome::Applied, notes: Vec::new() });
        assert_eq!(scene.contents(), ["new"; 3]);
        fs::write(scene.workspace.join("a"), "later").unwrap();
        assert_eq!(scene.resume().outcome, Outcome::Applied);
        assert_eq!(scene.contents(), ["later", "new", "new"]);
    }
}

#[test]
fn an_edit_to_a_file_that_was_applied_before_the_crash_stays() {
    let scene = Scene::cut_after(1);
    fs::write(scene.workspace.join("a"), "mine").unwrap();
    assert_eq!(scene.resume().outcome, Outcome::Applied);
    assert_eq!(scene.contents(), ["mine", "new", "new"]);
}

#[test]
fn an_edit_to_a_file_that_was_still_to_come_takes_the_apply_back() {
    let scene = Scene::cut_after(1);
    fs::write(scene.workspace.join("a"), "mine too").unwrap();
    fs::write(scene.workspace.join("c"), "mine").unwrap();
    let ending = scene.resume();
    assert_eq!(ending.outcome, Outcome::Conflict { paths: vec!["c".into()] });
    assert_eq!(scene.contents(), ["old", "old", "mine"]);
    assert_eq!(scene.kept("new-0"), "mine too");
    assert!(ending.notes[0].contains(scene.changes.id()), "{:?}", ending.notes);
}

#[test]
fn a_file_made_in_the_gap_of_a_swap_stays_and_the_original_is_kept() {
    let scene = Scene::cut_after(1);
    fs::rename(scene.workspace.join("b"), scene.changes.folder.join("exchange/old-1")).unwrap();
    fs::write(scene.workspace.join("b"), "mine").unwrap();
    assert!(matches!(scene.resume().outcome, Outcome::Failed { .. }));
    assert_eq!(scene.contents(), ["old", "mine", "old"]);
    assert_eq!(scene.kept("old-1"), "old");
}

#[test]
fn an_edit_between_the_check_and_the_swap_is_a_conflict() {
    let scene = Scene::cut_after(0);
    let mut attempt =
        Attempt { verified_time: Some(stamp::now()), ..Attempt::new(&scene.changes, &scene.dirs).unwrap() };
    fs::write(scene.workspace.join("b"), "mine").unwrap();
    let outcome = std::iter::repeat_with(|| attempt.advance().unwrap()).flatten().next();
    assert_eq!(outcome, Some(Outcome::Conflict { paths: vec!["b".into()] }));
    assert_eq!(scene.contents(), ["old", "mine", "old"]);
}

#[test]
fn the_originals_outlive_a_workspace_that_was_moved_away() {
    let scene = Scene::cut_after(1);
    fs::rename(&scene.workspace, scene.workspace.with_extension("moved")).unwrap();
    assert_ne!(scene.resume().outcome, Outcome::Applied);
    assert_eq!(scene.kept("old-0"), "old");
}

#[test]
fn a_journal_from_a_later_version_is_left_alone() {
    let scene = Scene::cut_after(1);
    fs::write(scene.changes.journal_path(), [200]).unwrap();
    let turn = Turn::wait(&scene.dirs.state).unwrap();
    assert!(matches!(scene.changes.apply(&turn, &scene.dirs), Err(Error::NewerFormat { .. })));
    assert_eq!(scene.contents(), ["new", "old", "old"]);
}

#[test]
fn an_exchange_whose_slot_was_not_renamed_is_not_repeated() {
    let scene = Scene::cut_after(1);
    let (slot, path) = (scene.changes.folder.join("exchange/new-1"), scene.workspace.join("b"));
    rustix::fs::renameat_with(CWD, &slot, CWD, &path, rustix::fs::RenameFlags::EXCHANGE).unwrap();
    // As an editor saves it.
    fs::write(scene.workspace.join("b.tmp"), "user").unwrap();
    fs::rename(scene.workspace.join("b.tmp"), &path).unwrap();
    assert_eq!(scene.resume().outcome, Outcome::Applied);
    assert_eq!(scene.contents(), ["new", "user", "new"]);
}

#[test]
fn an_undo_moves_nothing_out_of_a_directory_that_replaced_the_original() {
    let scene = Scene::cut_after(1);
    fs::rename(&scene.workspace, scene.workspace.with_extension("old")).unwrap();
    fs::create_dir(&scene.workspace).unwrap();
    for name in NAMES {
        fs::write(scene.workspace.join(name), "user").unwrap();
    }
    assert_eq!(scene.resume().outcome, Outcome::Conflict { paths: vec!["b".into(), "c".into()] });
    assert_eq!(scene.contents(), ["user"; 3]);
    assert_eq!(scene.kept("old-0"), "old");
}

#[test]
fn an_edit_to_an_applied_file_survives_an_undo_without_a_crash() {
    let scene = Scene::cut_after(1);
    let verified_time = Some(stamp::now());
    let mut attempt = Attempt { verified_time, ..Attempt::new(&scene.changes, &scene.dirs).unwrap() };
    fs::write(scene.workspace.join("a"), "user a").unwrap();
    fs::write(scene.workspace.join("c"), "user c").unwrap();
    while attempt.advance().unwrap().is_none() {}
    assert_eq!(scene.resume().outcome, Outcome::Conflict { paths: vec!["c".into()] });
    assert_eq!(scene.kept("new-0"), "user a");
}
