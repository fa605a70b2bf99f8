//! The one path that every call takes: policy, approvals, the ledger and the audit log.
//!
//! A [`Registry`] puts tools behind that path, and `call/path.rs` has all of it, in order. The gate knows no tool by
//! name and resolves no workspace itself: it gets both in [`Services`]. It stores its state through two traits,
//! [`audit::AuditSink`] and, with the `approvals` feature, `ledger::LedgerStore`.
//!
//! Programs depend on `prx-shell`, which assembles a registry and re-exports what they need from here.
#![forbid(unsafe_code)]

#[cfg(feature = "approvals")]
pub mod approvals;
pub mod audit;
mod call;
mod catalog;
mod digest;
mod id;
#[cfg(feature = "approvals")]
pub mod ledger;
pub mod policy;
mod registry;
mod reserve_file;
mod scan;
mod sessions;
mod simple_commands;
mod state;

pub use call::{CallOptions, Services, Wait};
pub use catalog::CatalogEntry;
pub use digest::sha256_hex;
pub use id::random_id;
pub use registry::Registry;
pub use simple_commands::list_simple_commands;
pub use state::create_state_dir;
