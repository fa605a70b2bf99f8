//! What is wrong with a configuration, and where.

use crate::text::{escape_control_characters, truncate_for_display};
use std::fmt;
use std::path::PathBuf;

/// Why a configuration cannot be used. It prints as one line: file, line, key, cause and way out.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub struct ConfigError {
    /// The file, unless the configuration was built in code.
    pub file: Option<PathBuf>,
    /// The line, counted from 1.
    pub line: Option<usize>,
    /// The keys that lead to the setting from the top of the file. An item of a list is its index.
    pub key: Vec<String>,
    /// The cause and the way out.
    pub problem: String,
}

impl ConfigError {
    pub(super) fn new(problem: impl fmt::Display) -> Self {
        Self { file: None, line: None, key: Vec::new(), problem: problem.to_string() }
    }

    /// An error in the setting that `key` leads to from `[security]`.
    pub(super) fn in_setting(key: &[&str], problem: impl fmt::Display) -> Self {
        Self { key: ["security"].iter().chain(key).map(|&part| part.to_owned()).collect(), ..Self::new(problem) }
    }
}

impl fmt::Display for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.file, self.line) {
            (Some(file), Some(line)) => {
                write!(f, "{}, line {line}: ", escape_control_characters(&file.to_string_lossy()))?
            }
            (Some(file), None) => write!(f, "{}: ", escape_control_characters(&file.to_string_lossy()))?,
            (None, Some(line)) => write!(f, "line {line}: ")?,
            (None, None) => {}
        }
        if !self.key.is_empty() {
            let names: Vec<_> = self.key.iter().filter(|part| part.parse::<usize>().is_err()).cloned().collect();
            write!(f, "{}: ", truncate_for_display(&names.join(".")))?;
        }
        f.write_str(&escape_control_characters(&self.problem))
    }
}
