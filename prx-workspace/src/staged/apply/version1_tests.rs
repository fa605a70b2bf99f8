//! Recovery from the manifest and journals that prx 0.1.0 wrote, after each of its renames.

use super::*;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;

const FIXTURE_ROOT: &[u8] = b"/tmp/example";
const CHANGES_ID: &str = "e5e7728492d44480";

/// The renames of version 1, in order. Names with a hyphen are slots.
const APPLY_RENAMES: [(&str, &str); 8] = [
    ("a", "old-0"),
    ("new-0", "a"),
    ("b", "old-1"),
    ("c", "old-2"),
    ("new-2", "c"),
    ("d", "old-3"),
    ("new-3", "d"),
    ("new-4", "n"),
];

struct Fixture {
    root: tempfile::TempDir,
    dirs: Dirs,
}

impl Fixture {
    /// The state just before the first rename, with the journal in the fixture file `journal_name`.
    fn create(journal_name: &str) -> Self {
        // As long as `FIXTURE_ROOT`, so that replacing it changes no length prefix.
        let root = tempfile::Builder::new().prefix("").rand_bytes(7).tempdir_in("/tmp").unwrap();
        let [home, state, cache, default_config] = ["home", "state", "cache", "config"].map(|it| root.path().join(it));
        let fixture = Self { root, dirs: Dirs { home, state, cache, default_config } };
        fs::create_dir_all(fixture.get_held_directory().join("exchange")).unwrap();
        for name in ["d", "k"] {
            fs::create_dir_all(fixture.get_path(name)).unwrap();
            fs::set_permissions(fixture.get_path(name), fs::Permissions::from_mode(0o755)).unwrap();
        }
        for name in ["a", "b", "c", "d/f", "new-0", "new-2", "new-3", "new-4"] {
            fs::write(fixture.get_path(name), if name.contains('-') { "changed\n" } else { "old\n" }).unwrap();
            fs::set_permissions(fixture.get_path(name), fs::Permissions::from_mode(0o644)).unwrap();
        }
        fixture.install_record("manifest", MANIFEST);
        fixture.install_record(journal_name, JOURNAL);
        fixture
    }

    fn install_record(&self, fixture_name: &str, record_name: &str) {
        let fixtures = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/version1");
        let mut bytes = fs::read(fixtures.join(fixture_name)).unwrap();
        for index in 0..bytes.len() {
            if bytes[index..].starts_with(FIXTURE_ROOT) {
                bytes[index..][..FIXTURE_ROOT.len()].copy_from_slice(self.root.path().as_os_str().as_bytes());
            }
        }
        fs::write(self.get_held_directory().join(record_name), bytes).unwrap();
    }

    fn get_held_directory(&self) -> PathBuf {
        self.dirs.state.join("staged/held").join(CHANGES_ID)
    }

    fn get_path(&self, name: &str) -> PathBuf {
        let directory = if name.contains('-') {
            self.get_held_directory().join("exchange")
        } else {
            self.root.path().join("workspace")
        };
        directory.join(name)
    }

    fn perform_renames(&self, renames: impl IntoIterator<Item = (&'static str, &'static str)>) {
        for (source, target) in renames {
            fs::rename(self.get_path(source), self.get_path(target)).unwrap();
        }
    }

    fn resume_apply(&self) -> Outcome {
        let changes = Changes::open(&self.dirs.state, CHANGES_ID).unwrap();
        changes.apply(&Turn::wait(&self.dirs.state).unwrap(), &self.dirs).unwrap().outcome
    }

    /// Each file that exists, with its content.
    fn describe_files(&self) -> String {
        let describe = |name| Some(format!("{name}={}", fs::read_to_string(self.get_path(name)).ok()?.trim()));
        Vec::from_iter(["a", "b", "c", "d", "d/f", "n"].into_iter().filter_map(describe)).join(" ")
    }
}

#[test]
fn an_interrupted_apply_is_finished() {
    for rename_count in 0..=APPLY_RENAMES.len() {
        let fixture = Fixture::create("journal.swapping");
        fixture.perform_renames(APPLY_RENAMES.into_iter().take(rename_count));
        assert_eq!(fixture.resume_apply(), Outcome::Applied, "after {rename_count} renames");
        assert_eq!(fixture.describe_files(), "a=changed c=changed d=changed n=changed", "after {rename_count} renames");
        assert_eq!(fs::metadata(fixture.get_path("k")).unwrap().permissions().mode() & 0o777, 0o700);
    }
}

#[test]
fn an_interrupted_apply_with_a_conflict_is_undone() {
    for rename_count in 0..APPLY_RENAMES.len() {
        let fixture = Fixture::create("journal.swapping");
        fixture.perform_renames(APPLY_RENAMES.into_iter().take(rename_count));
        fs::write(fixture.get_path("n"), "user").unwrap();
        assert_eq!(fixture.resume_apply(), Outcome::Conflict { paths: vec!["n".into()] });
        assert_eq!(fixture.describe_files(), "a=old b=old c=old d/f=old n=user", "after {rename_count} renames");
    }
}

#[test]
fn an_interrupted_undo_is_finished() {
    let applied_renames = &APPLY_RENAMES[..7];
    for rename_count in 0..=applied_renames.len() {
        let fixture = Fixture::create("journal.undoing");
        fixture.perform_renames(applied_renames.iter().copied());
        fs::write(fixture.get_path("n"), "user").unwrap();
        fixture
            .perform_renames(applied_renames.iter().rev().take(rename_count).map(|&(source, target)| (target, source)));
        assert_eq!(fixture.resume_apply(), Outcome::Conflict { paths: vec!["n".into()] });
        assert_eq!(fixture.describe_files(), "a=old b=old c=old d/f=old n=user", "after {rename_count} renames");
    }
}

#[test]
fn an_ended_apply_is_not_repeated() {
    let fixture = Fixture::create("journal.applied");
    fixture.perform_renames(APPLY_RENAMES);
    fs::write(fixture.get_path("a"), "user").unwrap();
    assert_eq!(fixture.resume_apply(), Outcome::Applied);
    assert_eq!(fixture.describe_files(), "a=user c=changed d=changed n=changed");
}

#[test]
fn pending_changes_are_applied() {
    let fixture = Fixture::create("journal.swapping");
    let held_directory = fixture.get_held_directory();
    fs::remove_file(held_directory.join(JOURNAL)).unwrap();
    fs::create_dir(held_directory.join("upper")).unwrap();
    for name in ["a", "c", "d", "n"] {
        fs::write(held_directory.join("upper").join(name), "changed\n").unwrap();
    }
    assert_eq!(fixture.resume_apply(), Outcome::Applied);
    assert_eq!(fixture.describe_files(), "a=changed c=changed d=changed n=changed");
}
