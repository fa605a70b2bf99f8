//! The states of an entry, and every way from one to another.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::fmt;

/// Where an entry stands. A new one is `pending` if it needs a reviewer, and else `running`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum State {
    /// It waits for a reviewer.
    Pending,
    /// It may start, once.
    Approved,
    /// A live process is running it.
    Running,
    /// It ran.
    Done,
    /// It never runs.
    Rejected,
    /// It started, and whether its effect took place is not known.
    Unknown,
}

/// What happens to an entry.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    /// A reviewer approved it.
    Approved,
    /// A reviewer rejected it.
    Rejected,
    /// It was taken back.
    Withdrawn,
    /// It went undecided or unused for too long.
    Expired,
    /// What the reviewer saw has changed, and a new request replaced it.
    Replaced,
    /// Its run is about to begin.
    Started,
    /// Its run failed before anything took effect.
    Released,
    /// Its staged run left changes for a reviewer.
    Proposed,
    /// Its approved changes are in the workspace.
    Applied,
    /// Its approved changes could not be applied, and none is.
    NotApplied,
    /// Its run ended.
    Finished,
    /// Its run was interrupted, or could not determine its own outcome.
    Interrupted,
    /// A person found that its effect took place.
    Ran,
    /// A person found that its effect did not take place.
    NotRun,
}

impl State {
    /// Every state.
    pub const ALL: [Self; 6] =
        [Self::Pending, Self::Approved, Self::Running, Self::Done, Self::Rejected, Self::Unknown];
    /// The states of an open request: one that still needs a person, or a caller.
    pub const OPEN: [Self; 3] = [Self::Pending, Self::Approved, Self::Unknown];

    /// The state that `action` leads to, or `None` if it cannot happen in this one.
    pub fn after(self, action: Action) -> Option<Self> {
        Some(match (self, action) {
            (Self::Pending, Action::Approved) => Self::Approved,
            (Self::Pending, Action::Rejected) => Self::Rejected,
            (Self::Pending | Self::Approved, Action::Withdrawn | Action::Expired | Action::Replaced) => Self::Rejected,
            (Self::Approved, Action::Started) => Self::Running,
            (Self::Running, Action::Released) => Self::Approved,
            (Self::Running, Action::Proposed) => Self::Pending,
            (Self::Approved, Action::Applied) => Self::Done,
            (Self::Approved, Action::NotApplied) => Self::Rejected,
            (Self::Running, Action::Finished) => Self::Done,
            (Self::Running, Action::Interrupted) => Self::Unknown,
            (Self::Unknown, Action::Ran) => Self::Done,
            (Self::Unknown, Action::NotRun) => Self::Approved,
            _ => return None,
        })
    }

    /// Whether a caller has nothing more to wait for.
    pub fn is_settled(self) -> bool {
        matches!(self, Self::Done | Self::Rejected | Self::Unknown)
    }

    /// The name used in JSON and in the database.
    pub fn name(self) -> &'static str {
        match self {
            Self::Pending => "pending",
            Self::Approved => "approved",
            Self::Running => "running",
            Self::Done => "done",
            Self::Rejected => "rejected",
            Self::Unknown => "unknown",
        }
    }

    /// The state with this name.
    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|state| state.name() == name)
    }
}

impl Action {
    /// The name used in JSON and in the audit log.
    pub fn name(self) -> &'static str {
        match self {
            Self::Approved => "approved",
            Self::Rejected => "rejected",
            Self::Withdrawn => "withdrawn",
            Self::Expired => "expired",
            Self::Replaced => "replaced",
            Self::Started => "started",
            Self::Released => "released",
            Self::Proposed => "proposed",
            Self::Applied => "applied",
            Self::NotApplied => "not_applied",
            Self::Finished => "finished",
            Self::Interrupted => "interrupted",
            Self::Ran => "ran",
            Self::NotRun => "not_run",
        }
    }
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}
