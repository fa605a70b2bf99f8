//! What can be wrong with a policy.

use prx_core::config::ConfigError;
use prx_core::text::escape_control_characters;

/// Why a policy cannot be used.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum PolicyError {
    /// A setting or rule is wrong.
    #[error(transparent)]
    Config(#[from] ConfigError),
    /// A list of tools that need approval names something else.
    #[error("{variable} names `{}`, which is no tool; {hint}", escape_control_characters(name))]
    UnknownApprovalTool {
        /// The environment variable.
        variable: String,
        /// The name.
        name: String,
        /// The nearest name, or all of them.
        hint: String,
    },
}
