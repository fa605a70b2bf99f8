//! Policy: whether a call runs, is staged, waits for a reviewer or is denied.

mod approval_tools;
mod error;
mod evaluate;
#[cfg(feature = "rules")]
mod rules;
mod verdict;

pub use approval_tools::ApprovalTools;
pub use error::PolicyError;
pub use evaluate::Policy;
pub use verdict::Verdict;
