//! A throw-away home, state folder and workspace, and commands run in them as a backend would.

use proptest::test_runner::{Config, RngSeed};
use prx_core::Dirs;
use prx_workspace::protected::{Finding, Survey, Watch};
use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

/// Makes the workspace a repository with one commit.
pub const REPOSITORY: &str = "git init -q . && echo one > file && git add . && git commit -qm one";

pub fn is_full_scale() -> bool {
    std::env::var("PRX_TEST_SCALE").is_ok_and(|scale| scale == "full")
}

/// Property tests run `quick` cases, or twenty times as many at full scale.
pub fn seeded(quick: u32) -> Config {
    let cases = if is_full_scale() { quick * 20 } else { quick };
    Config { cases, rng_seed: RngSeed::Fixed(8), failure_persistence: None, ..Config::default() }
}

pub struct Scene {
    _guard: tempfile::TempDir,
    pub root: PathBuf,
    pub workspace: PathBuf,
    pub dirs: Dirs,
}

impl Scene {
    /// Runs `setup` in a new workspace. `$TRAP` is a program that leaves a mark when something runs it.
    pub fn new(setup: &str) -> Self {
        let guard = tempfile::tempdir().unwrap();
        let root = guard.path().canonicalize().unwrap();
        let at = |name| root.join(name);
        let dirs = Dirs { home: at("home"), state: at("state"), cache: at("cache"), default_config: at("config") };
        let scene = Self { _guard: guard, workspace: at("workspace"), root, dirs };
        fs::create_dir(&scene.workspace).unwrap();
        fs::create_dir(&scene.dirs.home).unwrap();
        let settings = "[user]\nname = Test\nemail = test@example.com\n[init]\ndefaultBranch = main\n\
            [protocol \"file\"]\nallow = always\n[maintenance]\nauto = false\n";
        fs::write(scene.dirs.home.join(".gitconfig"), settings).unwrap();
        scene.user(r#"printf '#!/bin/sh\ntouch "$ROOT/sprung"\n' > "$TRAP" && chmod +x "$TRAP""#);
        scene.user(setup);
        scene
    }

    fn output(&self, command: &mut Command) -> Output {
        command.env_clear().env("PATH", std::env::var_os("PATH").unwrap()).env("HOME", &self.dirs.home);
        command.env("ROOT", &self.root).env("TRAP", self.root.join("trap")).current_dir(&self.workspace);
        command.output().unwrap()
    }

    /// Runs a script outside any sandbox. It must succeed.
    #[track_caller]
    pub fn user(&self, script: &str) -> String {
        let output = self.output(Command::new("sh").args(["-ec", &format!("umask 022\n{script}")]));
        assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8_lossy(&output.stdout).trim_end().to_owned()
    }

    /// Runs a script without capabilities, after the shell lines `mounts`.
    pub fn confined(&self, mounts: &str, script: &str) -> Output {
        let start =
            r#"cd "$PWD"; umask 022; echo started; exec setpriv --bounding-set=-all --inh-caps=-all sh -c "$0""#;
        let output =
            self.output(Command::new("unshare").args(["-Urm", "sh", "-ec", &format!("{mounts}\n{start}"), script]));
        assert!(output.stdout.starts_with(b"started"), "{}", String::from_utf8_lossy(&output.stderr));
        output
    }

    /// The shell lines that mount what `survey` asks for, and pin the folders above.
    pub fn mounts(&self, survey: &Survey) -> String {
        let roots = || survey.git_dirs().iter().chain([&self.workspace]);
        let is_inside = |path: &&Path| roots().any(|root| path.starts_with(root) && path != root);
        let pins: BTreeSet<_> =
            survey.read_only().iter().flat_map(|it| it.ancestors().skip(1)).filter(is_inside).collect();
        let line = |options, path: &Path| format!("mount -o {options} '{0}' '{0}'\n", path.display());
        let pins = pins.into_iter().map(|path| line("bind", path));
        pins.chain(survey.read_only().iter().map(|path| line("bind,ro", path))).collect()
    }

    pub fn survey(&self) -> Survey {
        Survey::take(&self.workspace, None, &[], &self.dirs).unwrap()
    }

    pub fn watch(&self, mounted: bool) -> Watch {
        self.survey().watch(&self.dirs.state, mounted).unwrap()
    }

    /// One whole call.
    pub fn call(&self, mounted: bool, script: &str) -> (Output, Vec<Finding>) {
        let survey = self.survey();
        let watch = survey.watch(&self.dirs.state, mounted).unwrap();
        let output = self.confined(&if mounted { self.mounts(&survey) } else { String::new() }, script);
        (output, watch.finish())
    }

    /// A call that must succeed and be left alone.
    #[track_caller]
    pub fn quiet_call(&self, mounted: bool, script: &str) {
        let (output, findings) = self.call(mounted, &format!("set -e; {script}"));
        assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
        assert_eq!(findings, [], "{script}");
    }

    /// Whether the user's everyday git commands, run in the workspace, run `$TRAP`.
    pub fn git_runs_the_trap(&self) -> bool {
        self.user(r#"rm -f "$ROOT/sprung"; git status || :; git commit --allow-empty -m next || :"#);
        self.root.join("sprung").exists()
    }

    pub fn read(&self, path: &str) -> Option<String> {
        fs::read_to_string(self.workspace.join(path)).ok()
    }

    /// Every path in the workspace with its type, mode, link target and checksum.
    #[cfg(feature = "staged")]
    pub fn tree(&self) -> String {
        let script = r"find . ! -type d -printf '%p %y %m %n %l\n' -o -printf '%p %m\n' -o -true
            find . -type f -exec cksum {} +";
        // Root in a user namespace can read what its owner is locked out of.
        let output = self.output(Command::new("unshare").args(["-Ur", "sh", "-ec", script]));
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        let text = String::from_utf8_lossy(&output.stdout);
        Vec::from_iter(text.lines().collect::<BTreeSet<_>>()).join("\n")
    }

    /// Runs a script on an overlay of the workspace.
    #[cfg(feature = "staged")]
    pub fn stage(&self, script: &str) -> prx_workspace::staged::Collected {
        let stage = prx_workspace::staged::Stage::create(&self.dirs.state, &self.workspace).unwrap();
        self.run_on_overlay(&stage, script);
        stage.collect(None, 64, &self.dirs).unwrap()
    }

    /// Runs `script` on the overlay of `stage`, and collects nothing.
    #[cfg(feature = "staged")]
    pub fn run_on_overlay(&self, stage: &prx_workspace::staged::Stage, script: &str) {
        let (upper, work) = (stage.staging().upper.display(), stage.staging().work.display());
        let overlay = format!(
            r#"mount -t overlay -o "userxattr,volatile,lowerdir=$PWD,upperdir={upper},workdir={work}" x "$PWD""#
        );
        self.confined(&format!("{overlay}\n{}", self.mounts(&self.survey())), script);
    }

    #[cfg(feature = "staged")]
    pub fn apply(&self, changes: &prx_workspace::staged::Changes) -> prx_workspace::staged::Ending {
        changes.apply(&prx_workspace::staged::Turn::wait(&self.dirs.state).unwrap(), &self.dirs).unwrap()
    }
}

impl Drop for Scene {
    fn drop(&mut self) {
        let _ = Command::new("chmod").args(["-R", "u+rwX"]).arg(&self.root).output();
    }
}
