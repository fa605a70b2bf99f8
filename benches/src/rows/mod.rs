//! What is measured. The rows of a group come from contenders that take turns.

mod backends;
mod bench;
mod calls;
mod features;
mod memory;
mod scale;
mod sessions;
mod streams;
mod work;

pub use bench::Bench;
pub(crate) use bench::count_cores;

use crate::report::Row;
use anyhow::Result;

/// Rows that are measured together.
pub struct Group {
    /// The name by which it is chosen.
    pub name: &'static str,
    /// Measures it.
    pub measure: fn(&Bench) -> Result<Vec<Row>>,
}

/// Every group, in the order of the table.
pub const GROUPS: &[Group] = &[
    Group { name: "call", measure: calls::back_to_back },
    Group { name: "large-host", measure: calls::from_a_large_host },
    Group { name: "replaced", measure: calls::measure_replaced_sandboxes },
    Group { name: "pause", measure: calls::after_a_pause },
    Group { name: "at-once", measure: calls::at_once },
    Group { name: "sessions", measure: sessions::measure_idle_sessions },
    Group { name: "none", measure: backends::none },
    Group { name: "no-namespaces", measure: backends::without_namespaces },
    Group { name: "bubblewrap", measure: backends::bubblewrap },
    Group { name: "firejail", measure: backends::firejail },
    Group { name: "docker", measure: backends::docker },
    Group { name: "rules", measure: features::rules },
    Group { name: "keyed", measure: features::keyed },
    Group { name: "staged", measure: features::staged },
    Group { name: "proxied", measure: features::proxied },
    Group { name: "build", measure: work::build },
    Group { name: "processes", measure: work::processes },
    Group { name: "search", measure: work::search },
    Group { name: "output", measure: streams::output },
    Group { name: "download", measure: streams::download },
    Group { name: "large-workspace", measure: scale::workspace },
    Group { name: "long-history", measure: scale::history },
    Group { name: "overshoot", measure: memory::overshoot },
];
