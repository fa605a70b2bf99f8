//! One call, from its arguments to its result. Start with `path`: it has every step, and the other files serve it.

#[cfg(not(feature = "approvals"))]
mod no_ledger;
mod options;
mod path;
mod results;
mod services;
#[cfg(feature = "approvals")]
mod staging;
#[cfg(feature = "approvals")]
mod waiter;

#[cfg(not(feature = "approvals"))]
pub(crate) use no_ledger::check_no_reviewer_needed;
pub use options::{CallOptions, Wait};
pub(crate) use path::handle_call;
#[cfg(feature = "approvals")]
pub(crate) use path::resume_call;
pub use services::Services;
