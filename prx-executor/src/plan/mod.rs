//! Resolves the configuration and the state of the host into a [`Plan`].
//!
//! [`Planner::prepare_plan`] has three steps, of which only the first and the last change the host: it creates prx's own
//! directories, computes the plan, and writes the files that the plan needs. Every read of the host goes through one
//! `HostReader`, which records the plan's dependencies. [`PlanCache`] watches those, and reuses a plan until one changes.

mod ancestors;
mod cache;
mod cargo_seed;
mod credentials;
mod draft;
mod error;
mod git_files;
mod grant_history;
mod granted_paths;
mod host;
mod layout;
mod own_directories;
mod path_map;
mod planner;
mod private_etc;
mod restrictions;
pub mod scratch;
mod system;
mod toolchain_table;
mod toolchains;

pub use cache::{PlanCache, PlanRequest};
pub use error::PlanError;
pub use planner::{Planner, Protection};
pub use prx_core::plan::*;

#[cfg(test)]
mod fixture;
#[cfg(test)]
mod tests;
