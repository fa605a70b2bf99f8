//! The limits that the supervisor enforces by sampling.

mod disk;
mod drain;
mod memory;
mod monitor;

pub use drain::Drain;
pub use monitor::LimitMonitor;
