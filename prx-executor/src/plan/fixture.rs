//! A temporary host for the tests of the planner and of its cache.

use super::error::PlanError;
use super::planner::{Planner, Protection};
use prx_core::backend::BackendProfile;
use prx_core::plan::{Access, Environment, Plan};
use prx_core::result::Grants;
use prx_core::{Config, Dirs};
use std::fs;
use std::path::PathBuf;

pub(super) struct HostFixture {
    _guard: tempfile::TempDir,
    pub root: PathBuf,
    pub workspace: PathBuf,
    pub config: Config,
    pub dirs: Dirs,
    pub grants: Grants,
    pub variables: Vec<(&'static str, PathBuf)>,
}

impl HostFixture {
    /// A host with `directories`, the workspace `home/project`, and `outside`.
    pub fn new(directories: &[&str]) -> Self {
        let guard = tempfile::tempdir().unwrap();
        let root = guard.path().canonicalize().unwrap();
        for directory in directories.iter().chain(&["home/project", "outside"]) {
            fs::create_dir_all(root.join(directory)).unwrap();
        }
        let dirs = Dirs {
            home: root.join("home"),
            state: root.join("state"),
            cache: root.join("cache"),
            default_config: root.join("home/.config/prx/config.toml"),
        };
        let (workspace, config, grants) = (root.join("home/project"), Config::default(), Grants::default());
        Self { _guard: guard, root, workspace, config, dirs, grants, variables: Vec::new() }
    }

    pub fn get_environment(&self) -> Environment {
        self.variables.iter().cloned().collect()
    }

    pub fn get_planner<'a>(&'a self, environment: &'a Environment) -> Planner<'a> {
        let Self { config, dirs, workspace, grants, .. } = self;
        Planner { config, dirs, environment, workspace, grants, staging: None }
    }

    pub fn prepare_plan(&self) -> Result<Plan, PlanError> {
        self.get_planner(&self.get_environment()).prepare_plan(&BackendProfile::default(), Protection::default())
    }

    pub fn get_access(&self, path: &str) -> Access {
        self.prepare_plan().unwrap().access(&self.root.join(path))
    }

    /// Runs the shell `script` in the fixture's root, and returns its output if it succeeded.
    pub fn run_script(&self, script: &str) -> Option<String> {
        let output = std::process::Command::new("sh").args(["-ec", script]).current_dir(&self.root).output().unwrap();
        output.status.success().then(|| String::from_utf8(output.stdout).unwrap())
    }
}
