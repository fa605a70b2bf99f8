//! The gate through its public interface.

mod audit;
#[cfg(feature = "approvals")]
mod ledger;
mod masking;
mod policy;
#[cfg(feature = "rules")]
mod rules;
mod stores;

use prx_gate::CatalogEntry;

const CATALOG: &[CatalogEntry] =
    &[CatalogEntry { runs_commands: true, ..CatalogEntry::new("shell") }, CatalogEntry::new("mail")];
