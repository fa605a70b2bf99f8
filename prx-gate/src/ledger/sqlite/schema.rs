//! The format of the database, and the way from each version to the next.

use crate::ledger::error::{LedgerError, Result};
use rusqlite::Connection;
use std::path::PathBuf;

/// Step N takes a database from version N to N + 1. A step that has been released never changes.
///
/// Every process parses the statements again when it opens the database, so the comments stand here:
///
/// - `entries` holds what decides whether a call may start. `identity` is the hash of the agent, tool, arguments and
///   workspace. `binding` adds what the reviewer saw, and is null when no reviewer was needed. Times are milliseconds
///   since 1970. `effect` is `identity` without the comment argument.
/// - `details` holds what is large, and is pruned.
/// - `standing` holds the decisions that also answer identical calls: a rejection, or an approval for a time.
const MIGRATIONS: [&str; 1] = ["
CREATE TABLE entries (
    seq INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, call_id TEXT NOT NULL,
    agent TEXT NOT NULL, key TEXT, tool TEXT NOT NULL, identity TEXT NOT NULL, effect TEXT NOT NULL,
    binding TEXT, state TEXT NOT NULL, steps TEXT NOT NULL, holder TEXT, replaced_by TEXT,
    staged INTEGER NOT NULL, change TEXT, audited INTEGER NOT NULL,
    created_at INTEGER NOT NULL, updated_at INTEGER NOT NULL, expires_at INTEGER, prune_at INTEGER
);
CREATE UNIQUE INDEX by_key ON entries (agent, key) WHERE key IS NOT NULL;
CREATE INDEX by_effect ON entries (effect, state);
CREATE INDEX by_state ON entries (state);
CREATE INDEX by_expiry ON entries (expires_at) WHERE expires_at IS NOT NULL;
CREATE INDEX by_pruning ON entries (prune_at) WHERE prune_at IS NOT NULL;
CREATE TABLE details (seq INTEGER PRIMARY KEY, result TEXT, context TEXT NOT NULL, arguments TEXT NOT NULL);
CREATE TABLE standing (
    binding TEXT PRIMARY KEY, effect TEXT NOT NULL, id TEXT NOT NULL, approves INTEGER NOT NULL, until INTEGER NOT NULL
) WITHOUT ROWID;
CREATE INDEX standing_by_effect ON standing (effect, until);
"];

/// Whether the database has this prx's format. An older one needs [`migrate`], and any other is an error.
pub(super) fn is_current(sql: &Connection) -> Result<bool> {
    match read_version(sql)? {
        ..=0 => Err(LedgerError::damaged("it is not a ledger of prx")),
        version if version > MIGRATIONS.len() as i64 => Err(LedgerError::Newer { path: PathBuf::new(), version }),
        version => Ok(version == MIGRATIONS.len() as i64),
    }
}

/// Brings a new or older database to this prx's format, inside the caller's transaction.
pub(super) fn migrate(sql: &Connection) -> Result<()> {
    let current_version = read_version(sql)?;
    for (version, step) in (1..).zip(MIGRATIONS).filter(|&(version, _)| version > current_version) {
        sql.execute_batch(step)?;
        sql.pragma_update(None, "user_version", version)?;
    }
    Ok(())
}

fn read_version(sql: &Connection) -> Result<i64> {
    Ok(sql.prepare_cached("PRAGMA user_version")?.query_row([], |row| row.get(0))?)
}
