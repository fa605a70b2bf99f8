//! The outcome of policy for one call.

use prx_core::Decision;
use serde::Serialize;

/// What policy does with a call, and why.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Verdict {
    /// What happens to the call.
    pub decision: Decision,
    /// The rule or setting that decided, on one line that is safe to print.
    pub reason: String,
}
