//! Where a contender works, and what its calls must report.

use crate::program::{self, find};
use anyhow::{Context, Result, ensure};
use prx_core::config::BackendName;
use prx_gate::audit::AuditLog;
use prx_shell::plan::{Environment, Plan, Planner, Protection};
use prx_shell::{Config, Dirs, Enforced, Grants, ToolResult};
use prx_workspace::protected::Survey;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use tempfile::TempDir;

/// A scratch git repository, with a configuration, state and cache of its own. The home folder and the toolchains in
/// it stay the user's, since they are part of what a call costs.
pub struct Site {
    /// The repository.
    pub workspace: PathBuf,
    /// prx's folders.
    pub dirs: Dirs,
    /// Exactly the guarantees that every call must report.
    pub expected: Enforced,
    root: TempDir,
}

impl Site {
    /// A site in `scratch` with these lines of configuration. With none, there is no file.
    pub fn new(scratch: &Path, settings: &str) -> Result<Self> {
        let root = tempfile::Builder::new().prefix("site-").tempdir_in(scratch)?;
        let [workspace, state, cache, default_config] =
            ["workspace", "state", "cache/prx", "config/prx/config.toml"].map(|name| root.path().join(name));
        fs::create_dir(&workspace)?;
        init_repository(&workspace)?;
        if !settings.is_empty() {
            fs::create_dir_all(root.path().join("config/prx"))?;
            fs::write(&default_config, settings)?;
        }
        let dirs = Dirs { state, cache, default_config, ..Dirs::from_env()? };
        Ok(Self { workspace, dirs, expected: Enforced::all(), root })
    }

    /// A site whose calls run on `backend`.
    pub fn on(scratch: &Path, backend: BackendName) -> Result<Self> {
        let mut site = Self::new(scratch, &format!("security.sandbox.backend = '{backend}'"))?;
        match backend {
            BackendName::None => site.expected = Enforced { limits: true, ..Enforced::default() },
            BackendName::Firejail => site.expected.private_tmp = nix::unistd::geteuid().is_root(),
            _ => {}
        }
        Ok(site)
    }

    /// The configuration that prx reads here.
    pub fn config(&self) -> Result<Config> {
        let file = &self.dirs.default_config;
        Ok(if file.exists() { Config::from_file(file)? } else { Config::default() })
    }

    /// `program` in the workspace, with the environment that makes prx use this site.
    pub fn command(&self, program: &Path) -> Command {
        let mut command = program::quiet(program, &self.workspace);
        for name in ["PRX_CONFIG", "PRX_APPROVAL_TOOLS", "AIHUMMER_APPROVAL_TOOLS"] {
            command.env_remove(name);
        }
        command.env("PRX_STATE_DIR", &self.dirs.state).env("XDG_CACHE_HOME", self.root.path().join("cache"));
        command.env("XDG_CONFIG_HOME", self.root.path().join("config"));
        command
    }

    /// The plan of a plain call here.
    pub fn plan(&self) -> Result<Plan> {
        let (config, environment, grants) = (&self.config()?, &Environment::of_process(), &Grants::default());
        let survey = Survey::take(&self.workspace, None, &[], &self.dirs)?;
        let planner =
            Planner { config, dirs: &self.dirs, environment, workspace: &self.workspace, grants, staging: None };
        let protection =
            Protection { read_only: survey.read_only(), git_dirs: survey.git_dirs(), ..Protection::default() };
        Ok(planner.prepare_plan(&Default::default(), protection)?)
    }

    /// Checks that a call ran, succeeded and had the expected guarantees.
    pub fn check(&self, result: &ToolResult) -> Result<()> {
        ensure!(result.success, "a call failed: {} {}", result.error.as_deref().unwrap_or_default(), result.output);
        ensure!(!result.replayed, "a call was replayed, and did not run");
        self.check_guarantees(result.enforced)
    }

    /// Checks the guarantees of the last `calls` calls in the audit log. Plain `prx run` reports them nowhere else.
    pub fn check_log(&self, calls: usize) -> Result<()> {
        let page = AuditLog::new(&self.dirs.state).page(None, calls * 2)?;
        let ends: Vec<_> = page.entries.iter().filter(|entry| entry.event == "end").collect();
        ensure!(ends.len() == calls, "the audit log has the end of {} calls out of {calls}", ends.len());
        ends.into_iter().try_for_each(|end| {
            let enforced = end.details.get("enforced").context("the audit log names no guarantees")?;
            self.check_guarantees(serde_json::from_value(enforced.clone())?)
        })
    }

    fn check_guarantees(&self, enforced: Enforced) -> Result<()> {
        ensure!(enforced == self.expected, "a call had {enforced:?}, not {:?}", self.expected);
        Ok(())
    }
}

impl Drop for Site {
    /// A staged call's overlay leaves folders of mode 0, which only root could remove as they are.
    fn drop(&mut self) {
        let _ = Command::new("chmod").args(["-Rf", "u+rwX"]).arg(self.root.path()).status();
    }
}

/// Initializes a git repository in `directory`, and commits all of its files.
pub(crate) fn init_repository(directory: &Path) -> Result<()> {
    let settings = ["-c", "user.name=bench", "-c", "user.email=bench@example.com", "-c", "maintenance.auto=false"];
    for arguments in
        [&["init", "-q", "-b", "main"][..], &["add", "."], &["commit", "-q", "--allow-empty", "-m", "Start"]]
    {
        let mut git = program::quiet(find("git")?, directory);
        program::time(git.env_clear().args(settings).args(arguments))?;
    }
    Ok(())
}
