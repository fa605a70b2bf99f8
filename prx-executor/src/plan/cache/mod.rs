//! Reuses a plan for as long as nothing that it was computed from has changed.
//!
//! A plan is a function of the cache's fixed settings, the request, the survey's paths, and the reads that `HostReader`
//! records. The request and the survey are compared, and the reads are watched: `tracker` decides when a result is
//! current, `subscription` maps reads to watches, and `watcher` owns the process's inotify instance. Whatever cannot be
//! watched is planned again on each request.

mod plan_cache;
mod subscription;
mod tracker;
mod watcher;

pub use plan_cache::{PlanCache, PlanRequest};

#[cfg(test)]
mod tests;
