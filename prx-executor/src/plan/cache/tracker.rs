//! Decides whether the result of a computation over the host is still current.
//!
//! A change between a read and the start of its watch would be missed, and the reads are known only afterwards. So each
//! run first watches what the previous run read, and its result counts as current only if it read nothing else.

use super::subscription::Subscription;
use crate::plan::host::{Dependency, HostReader};
use std::collections::BTreeSet;
use std::time::{Duration, Instant};

/// Bounds what no event reports: the expiry of prx's own files, and the host's memory size and processor count.
pub(super) const MAX_AGE: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(super) struct DependencyTracker {
    /// What the last run read.
    dependencies: BTreeSet<Dependency>,
    state: WatchState,
}

#[derive(Default)]
enum WatchState {
    #[default]
    Unwatched,
    /// Every dependency has been watched since before the last run, which started at `since`.
    Watched { subscription: Subscription, since: Instant },
    /// Watching `dependencies` failed. Retrying on each run would only add to its cost.
    Unwatchable { since: Instant },
}

impl DependencyTracker {
    /// Whether another run would give the last result, as of the last `watcher::process_events`.
    pub fn is_current(&self) -> bool {
        matches!(&self.state, WatchState::Watched { subscription, since }
            if !subscription.is_stale() && since.elapsed() < MAX_AGE)
    }

    /// Runs `compute`, and tracks what it reads.
    pub fn track<T, E>(&mut self, compute: impl FnOnce(&HostReader) -> Result<T, E>) -> Result<T, E> {
        let now = Instant::now();
        // An old subscription lives until the new one exists, so that the kernel keeps the watches that they share.
        let state = match &std::mem::take(&mut self.state) {
            _ if self.dependencies.is_empty() => WatchState::Unwatched,
            &WatchState::Unwatchable { since } if since.elapsed() < MAX_AGE => WatchState::Unwatchable { since },
            _ => match Subscription::watch_dependencies(&self.dependencies) {
                Ok(subscription) => WatchState::Watched { subscription, since: now },
                Err(error) => {
                    tracing::debug!("planning on each call, since a dependency cannot be watched: {error}");
                    WatchState::Unwatchable { since: now }
                }
            },
        };
        let host = HostReader::new_recording();
        let result = compute(&host)?;
        if let Some(dependencies) = host.into_dependencies() {
            let still_applies = match state {
                WatchState::Watched { .. } => dependencies.is_subset(&self.dependencies),
                _ => dependencies == self.dependencies,
            };
            if still_applies {
                self.state = state;
            }
            self.dependencies = dependencies;
        }
        Ok(result)
    }

    #[cfg(test)]
    pub fn advance_age(&mut self, age: Duration) {
        if let WatchState::Watched { since, .. } = &mut self.state {
            *since -= age;
        }
    }
}
