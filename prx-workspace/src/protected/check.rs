//! Bringing a workspace's record up to date.

use super::baseline::{Report, Tree};
use super::record::{Exposure, Record};
use super::scan::Scan;
use crate::error::{During, Result};
use crate::files::stamp_below;
use crate::io_errors::none_if_unreadable;
use rustix::fs::CWD;
use rustix::process::{Pid, test_kill_process};
use std::ffi::OsString;
use std::path::Path;

/// A command can plant any number of files. All are moved aside; this many are named.
const MAX_REPORTS: usize = 32;

impl Record {
    /// Undoes what commands did to protected paths, and takes in what the user did. `names` are to be protected
    /// from now on. Only a call whose command does not run may ask.
    pub fn check(&mut self, names: &[OsString]) -> Result<()> {
        let exposed = self.exposure != Exposure::Idle;
        // Asked first: a command that ends during the scan may have written behind it.
        let deserted = exposed && self.is_deserted()?;
        let mut added_from = self.baseline.names.len();
        let mut stale = false;
        if exposed {
            let added: Vec<_> = names.iter().filter(|name| !self.baseline.names.contains(name)).cloned().collect();
            stale = !added.is_empty();
            self.baseline.names.extend(added);
        } else if self.baseline.names != names || self.baseline.tree.mounts.iter().any(|mount| mount.exposed) {
            self.baseline.names = names.to_vec();
            stale = true;
        }
        if stale || !self.baseline.tree.is_current() {
            if exposed && self.is_another_workspace()? {
                added_from = 0;
                self.baseline.tree = Tree::default();
            }
            self.scan(added_from)?;
        }
        let lifts = self.baseline.lifts.len();
        let is_alive = |process| Pid::from_raw(process).is_some_and(|process| test_kill_process(process).is_ok());
        self.baseline.lifts.retain(|lift| exposed && !deserted && is_alive(lift.process));
        if lifts != self.baseline.lifts.len() {
            self.save()?;
        }
        if deserted { self.rest() } else { Ok(()) }
    }

    /// Whether the user has removed the folder that the baseline describes, or put another in its place.
    fn is_another_workspace(&self) -> Result<bool> {
        let workspace = Path::new(&self.baseline.workspace);
        let before = self.baseline.tree.node(workspace).and_then(|node| node.stamp).map(|stamp| stamp.identity);
        let current = none_if_unreadable(stamp_below(CWD, workspace)).during("inspect", workspace)?;
        Ok(current.is_some_and(|stamp| stamp.map(|stamp| stamp.identity) != before))
    }

    /// Scans afresh. The names from `added_from` on are taken as they are found.
    pub fn scan(&mut self, added_from: usize) -> Result<()> {
        let mut attempts = 0;
        loop {
            let Scan { new, findings, failure, .. } = Scan::run(self, added_from);
            let (generation, reports) = (self.generation + 1, &mut self.baseline.reports);
            if self.exposure == Exposure::Idle || reports.len() + findings.len() > MAX_REPORTS {
                reports.retain(|report| !report.delivered);
            }
            reports.extend(findings.into_iter().map(|finding| Report { finding, generation, delivered: false }));
            reports.truncate(MAX_REPORTS);
            attempts += 1;
            match failure {
                None => {
                    self.baseline.tree = new;
                    return self.save();
                }
                // A running command may have removed a file under the scan.
                Some(_) if attempts < 3 => {}
                Some(failure) => {
                    self.baseline.names.truncate(added_from);
                    self.baseline.tree.nodes.values_mut().for_each(|node| node.settled = false);
                    return self.save().and(Err(failure));
                }
            }
        }
    }
}
