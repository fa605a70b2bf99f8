//! Calls that run on a copy-on-write view of the workspace.
//!
//! A [`Stage`] gives the folders of the overlay. Afterwards it yields the [`Changes`], which wait in the state
//! folder, show themselves as a [`Diff`], and are applied through a [`Turn`] or [discarded](discard).

mod apply;
mod build;
mod changes;
mod collect;
mod conflict;
mod diff;
mod directory_mode;
mod fingerprint;
mod folders;
mod item;
mod journal;
mod pool;
mod protect;
mod render;
mod scratch;
mod snapshot;
mod stage;
mod swap;
mod turn;

pub use apply::Ending;
pub use changes::{Changes, discard, held};
pub use diff::{Body, Diff, FileDiff, Hunk, Line, LineKind, Side};
pub use folders::disk_usage;
pub use item::Kind;
pub use journal::Outcome;
pub use pool::remove_leftovers;
pub use scratch::clear_scratch;
pub use stage::{Collected, Stage};
pub use turn::{Turn, is_apply_due};
