//! The local [`LedgerStore`](super::LedgerStore): an SQLite database and a lock file in the state directory.

mod database;
mod error;
mod liveness;
mod notifier;
mod schema;
mod statements;
mod store;

pub use store::SqliteStore;
