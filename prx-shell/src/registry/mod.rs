//! Assembling a registry from the gate, the built-in tools and an executor.

mod builder;
mod catalog;
mod handle;

pub use builder::{RegistryBuilder, SetupError, all_tools, default_tools};
pub use catalog::BUILT_IN_TOOLS;
pub use handle::Registry;
