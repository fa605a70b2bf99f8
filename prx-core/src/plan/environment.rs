//! The host's environment: the little that passes to a command, and what the planner looks up.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

/// The only variables that reach a command. No setting widens this.
pub const PASSED_VARIABLES: [&str; 9] =
    ["PATH", "HOME", "TERM", "LANG", "LC_ALL", "LC_CTYPE", "USER", "SHELL", "TMPDIR"];

const DEFAULT_PATH: &str = "/usr/local/bin:/usr/bin:/bin";

/// A snapshot of environment variables.
#[derive(Clone, Default)]
pub struct Environment(Vec<(OsString, OsString)>);

impl Environment {
    /// This process's variables.
    pub fn of_process() -> Self {
        Self(std::env::vars_os().collect())
    }

    /// The value of `name`, unless it is unset or empty.
    pub fn get(&self, name: &str) -> Option<&OsStr> {
        self.0.iter().find(|(key, value)| key == name && !value.is_empty()).map(|(_, value)| value.as_os_str())
    }

    /// The value of `name`, if it is an absolute path.
    pub fn path(&self, name: &str) -> Option<&Path> {
        self.get(name).map(Path::new).filter(|path| path.is_absolute())
    }

    /// The absolute entries of `PATH`.
    pub fn search_path(&self) -> Vec<PathBuf> {
        let path = self.get("PATH").unwrap_or(OsStr::new(DEFAULT_PATH));
        std::env::split_paths(path).filter(|entry| entry.is_absolute()).collect()
    }

    /// The [`PASSED_VARIABLES`] that are set, and a default `PATH`.
    pub fn get_passed_variables(&self) -> Vec<(OsString, OsString)> {
        let value = |name| self.get(name).or((name == "PATH").then_some(OsStr::new(DEFAULT_PATH)));
        PASSED_VARIABLES.iter().filter_map(|&name| Some((name.into(), value(name)?.to_owned()))).collect()
    }
}

impl<K: Into<OsString>, V: Into<OsString>> FromIterator<(K, V)> for Environment {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(variables: I) -> Self {
        Self(variables.into_iter().map(|(key, value)| (key.into(), value.into())).collect())
    }
}
