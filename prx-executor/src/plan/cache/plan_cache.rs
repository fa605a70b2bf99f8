//! The cached plans, by workspace and backend profile.

use super::tracker::DependencyTracker;
use super::watcher;
use crate::plan::cargo_seed::CargoSeed;
use crate::plan::host::HostReader;
use crate::plan::planner::{Planner, Protection};
use crate::sync::lock;
use prx_core::backend::BackendProfile;
use prx_core::plan::{Environment, Plan};
use prx_core::result::Grants;
use prx_core::tool::Staging;
use prx_core::{Config, Dirs, ToolError};
use prx_workspace::protected::Survey;
use prx_workspace::{GitSettings, read_git_settings};
use std::convert::Infallible;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

/// The least recently used plan is evicted beyond this, and its watches are released.
pub(super) const MAX_PLAN_COUNT: usize = 512;

/// Maintenance that git detaches would be killed with the call, and a worktree that git cannot see is not gone.
const GIT_MAINTENANCE_SETTINGS: &str =
    "[maintenance]\n\tautoDetach = false\n[gc]\n\tautoDetach = false\n\tworktreePruneExpire = never\n";
/// Makes `git gc` skip the reflogs, since it fails on a worktree's reflog that it cannot lock.
const GIT_REFLOG_SETTINGS: &str = "[gc]\n\treflogExpire = never\n\treflogExpireUnreachable = never\n";

/// The inputs of a plan that differ between calls.
#[derive(Debug, Clone, Copy)]
pub struct PlanRequest<'a> {
    /// The workspace, absolute and with no symlink in it.
    pub workspace: &'a Path,
    /// What a reviewer has granted to this call, with each path resolved.
    pub grants: &'a Grants,
    /// For a staged call, the directories that take its writes.
    pub staging: Option<&'a Staging>,
    /// The backend that the plan is for.
    pub profile: &'a BackendProfile,
}

/// The source of plans for one configuration and environment.
pub struct PlanCache {
    config: Arc<Config>,
    dirs: Arc<Dirs>,
    environment: Environment,
    is_enabled: bool,
    /// The most recently used comes last.
    slots: Mutex<Vec<Arc<Slot>>>,
}

struct Slot {
    workspace: PathBuf,
    profile: BackendProfile,
    /// It is locked while planning, so that concurrent requests share the result.
    state: Mutex<SlotState>,
}

#[derive(Default)]
struct SlotState {
    cached: Option<CachedPlan>,
    plan_tracker: DependencyTracker,
    /// The seed depends on the workspace's listing, which changes far more often than the plan's dependencies do.
    seed_tracker: DependencyTracker,
}

struct CachedPlan {
    plan: Arc<Plan>,
    cargo_seed: Option<CargoSeed>,
    read_only: Vec<PathBuf>,
    git_dirs: Vec<PathBuf>,
}

impl CachedPlan {
    fn matches_survey(&self, survey: &Survey) -> bool {
        self.read_only == survey.read_only() && self.git_dirs == survey.git_dirs()
    }
}

impl PlanCache {
    /// An empty cache. It watches nothing until a plan is requested for the second time.
    pub fn new(config: Arc<Config>, dirs: Arc<Dirs>, environment: Environment) -> Self {
        Self { config, dirs, environment, is_enabled: true, slots: Mutex::default() }
    }

    /// A cache that plans on each request, for a short-lived process: closing an inotify descriptor takes milliseconds.
    pub fn new_disabled(config: Arc<Config>, dirs: Arc<Dirs>, environment: Environment) -> Self {
        Self { is_enabled: false, ..Self::new(config, dirs, environment) }
    }

    /// The plan for `request` on the host as it is now, with prx's own directories created and populated for it.
    ///
    /// Without grants or staging, an enabled cache returns the same `Arc` for as long as the plan is equal.
    pub fn get_plan(&self, request: &PlanRequest<'_>, survey: &Survey) -> Result<Arc<Plan>, ToolError> {
        if !self.is_enabled || !request.grants.is_empty() || request.staging.is_some() {
            let host = HostReader::default();
            let (plan, cargo_seed) = self.compute_plan(request, survey, &host)?;
            if let Some(seed) = cargo_seed {
                seed.copy_locked_packages(&host);
            }
            return Ok(Arc::new(plan));
        }

        let slot = self.get_slot(request);
        let mut state = lock(&slot.state);
        let SlotState { cached, plan_tracker, seed_tracker } = &mut *state;
        watcher::process_events();
        let current = match cached.take() {
            Some(previous) if plan_tracker.is_current() && previous.matches_survey(survey) => cached.insert(previous),
            previous => {
                let (plan, cargo_seed) = plan_tracker.track(|host| self.compute_plan(request, survey, host))?;
                *seed_tracker = DependencyTracker::default();
                let equal_plan = previous.map(|previous| previous.plan).filter(|previous| **previous == plan);
                cached.insert(CachedPlan {
                    plan: equal_plan.unwrap_or_else(|| Arc::new(plan)),
                    cargo_seed,
                    read_only: survey.read_only().to_vec(),
                    git_dirs: survey.git_dirs().to_vec(),
                })
            }
        };
        if let Some(seed) = current.cargo_seed.as_ref().filter(|_| !seed_tracker.is_current()) {
            let Ok(()) = seed_tracker.track(|host| {
                seed.copy_locked_packages(host);
                Ok::<_, Infallible>(())
            });
        }
        Ok(Arc::clone(&current.plan))
    }

    fn get_slot(&self, request: &PlanRequest<'_>) -> Arc<Slot> {
        let mut slots = lock(&self.slots);
        let is_match = |slot: &Arc<Slot>| {
            slot.workspace.as_os_str() == request.workspace.as_os_str() && slot.profile == *request.profile
        };
        let slot = match slots.iter().rposition(is_match) {
            Some(index) => slots.remove(index),
            None => {
                let (workspace, profile) = (request.workspace.to_owned(), request.profile.clone());
                Arc::new(Slot { workspace, profile, state: Mutex::default() })
            }
        };
        if slots.len() == MAX_PLAN_COUNT {
            slots.remove(0);
        }
        slots.push(Arc::clone(&slot));
        slot
    }

    fn compute_plan(
        &self,
        request: &PlanRequest<'_>,
        survey: &Survey,
        host: &HostReader,
    ) -> Result<(Plan, Option<CargoSeed>), ToolError> {
        let PlanRequest { workspace, grants, staging, profile } = *request;
        let Self { config, dirs, environment, .. } = self;
        let git_dir = survey.git_dirs().first().cloned().unwrap_or_else(|| workspace.join(".git"));
        let GitSettings { mut gitconfig, excludes } =
            read_git_settings(host, environment, &dirs.home, workspace, &git_dir)
                .map_err(|error| ToolError::Unavailable(error.to_string()))?;
        gitconfig += GIT_MAINTENANCE_SETTINGS;
        if survey.shields_a_worktree() {
            gitconfig += GIT_REFLOG_SETTINGS;
        }
        let protection = Protection {
            read_only: survey.read_only(),
            git_dirs: survey.git_dirs(),
            gitconfig: &gitconfig,
            git_excludes: &excludes,
        };
        let planner = Planner { config, dirs, environment, workspace, grants, staging };
        Ok(planner.prepare_unseeded_plan(profile, protection, host)?)
    }

    /// Applies `operation` to the tracker of the most recently requested plan.
    #[cfg(test)]
    pub(super) fn with_last_tracker<T>(&self, operation: impl FnOnce(&mut DependencyTracker) -> T) -> T {
        operation(&mut lock(&lock(&self.slots).last().unwrap().state).plan_tracker)
    }
}
