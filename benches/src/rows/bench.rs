//! The settings and helpers that all benchmark groups share.

use crate::callers::Cli;
use crate::race::Effort;
use crate::site::Site;
use anyhow::{Context, Result};
use std::path::{Path, PathBuf};
use std::time::Duration;

/// The table's label for the reference bubblewrap command line.
pub(super) const REFERENCE_LABEL: &str = "bwrap line";

/// The settings of one benchmark run.
pub struct Bench {
    /// The directory for sites and fixtures.
    pub scratch: PathBuf,
    pub(super) prx: PathBuf,
    is_quick: bool,
}

impl Bench {
    /// Creates the directory `scratch` if it is missing.
    pub fn new(prx: PathBuf, scratch: &Path, is_quick: bool) -> Result<Self> {
        let canonical_path = std::fs::create_dir_all(scratch).and_then(|()| scratch.canonicalize());
        let scratch =
            canonical_path.with_context(|| format!("cannot make {scratch:?}; name another folder with --scratch"))?;
        Ok(Self { scratch, prx, is_quick })
    }

    pub(super) fn create_site(&self, settings: &str) -> Result<Site> {
        Site::new(&self.scratch, settings)
    }

    pub(super) fn create_cli<'a>(&'a self, site: &'a Site) -> Cli<'a> {
        Cli { prx: &self.prx, site }
    }

    /// Returns `quick` with `--quick`, and `full` otherwise.
    pub(super) fn select_size(&self, full: usize, quick: usize) -> usize {
        if self.is_quick { quick } else { full }
    }

    pub(super) fn select_effort(&self, rounds: usize, runs: usize) -> Effort {
        Effort {
            rounds: self.select_size(rounds, 1),
            runs: self.select_size(runs, runs.min(2)),
            settle: Duration::from_millis(30),
        }
    }

    /// The round and run counts for calls that take a few milliseconds.
    pub(super) fn select_short_call_effort(&self) -> Effort {
        self.select_effort(12, 25)
    }
}

/// The number of CPU cores available to this process.
pub(crate) fn count_cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}
