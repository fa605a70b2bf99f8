//! The storage operations as SQL. `INDEXED BY` keeps the planner from scanning a large ledger by a worse index.

use super::liveness::{self, ByteLock};
use crate::audit::{AuditLog, LockedHead, Record};
use crate::ledger::entry::{Entry, EntryDetails, StandingDecision};
use crate::ledger::error::Result;
use crate::ledger::filter::Filter;
use crate::ledger::state::State;
use crate::ledger::store::{EntryQuery, LivenessLock, StoreTransaction};
use crate::ledger::time::Timestamp;
use rusqlite::types::{Assign, FromSql, FromSqlError, FromSqlResult, ValueRef};
use rusqlite::{Connection, OptionalExtension, Params, Row, ToSql, params};
use std::cell::OnceCell;
use std::path::Path;

const SELECT_ENTRIES: &str = "SELECT seq, id, call_id, agent, key, tool, identity, effect, binding, state, steps, \
    holder, replaced_by, staged, change, audited, created_at, updated_at, expires_at, prune_at FROM entries";

const MATCHES_FILTER: &str =
    "state = ?1 AND (?2 IS NULL OR tool = ?2) AND (?3 IS NULL OR agent = ?3) AND (?4 IS NULL OR holder = ?4)";

pub(super) struct SqliteTransaction<'a> {
    sql: &'a Connection,
    lock_path: &'a Path,
    audit_log: &'a AuditLog,
    /// Taken at the first record and then kept, so that a transaction which is retried has logged nothing.
    audit_lock: OnceCell<LockedHead>,
}

impl<'a> SqliteTransaction<'a> {
    pub fn new(sql: &'a Connection, lock_path: &'a Path, audit_log: &'a AuditLog) -> Self {
        Self { sql, lock_path, audit_log, audit_lock: OnceCell::new() }
    }

    fn execute(&self, statement: &str, values: impl Params) -> Result<()> {
        self.sql.prepare_cached(statement)?.execute(values)?;
        Ok(())
    }

    fn select_entries(&self, clauses: &str, values: &[&dyn ToSql]) -> Result<Vec<Entry>> {
        self.sql.prepare_cached(&format!("{SELECT_ENTRIES} {clauses}"))?.query_and_then(values, parse_entry)?.collect()
    }

    fn select_count(&self, statement: &str, values: &[&dyn ToSql]) -> Result<u64> {
        Ok(self.sql.prepare_cached(statement)?.query_row(values, |row| row.get::<_, i64>(0))?.unsigned_abs())
    }
}

impl StoreTransaction for SqliteTransaction<'_> {
    fn get_time(&self) -> Timestamp {
        Timestamp::now()
    }

    fn get_revision(&self) -> Result<u64> {
        // `data_version` counts only the commits of other connections.
        Ok(self.select_count("PRAGMA data_version", &[])? + self.sql.total_changes())
    }

    fn find_entries(&self, query: EntryQuery<'_>) -> Result<Vec<Entry>> {
        match query {
            EntryQuery::Id(id) => self.select_entries("WHERE id = ?", params![id]),
            EntryQuery::IdPrefix(prefix) => {
                self.select_entries("WHERE id >= ?1 AND id < ?1 || 'g' LIMIT 2", params![prefix])
            }
            EntryQuery::Key { agent, key } => self.select_entries("WHERE agent = ? AND key = ?", params![agent, key]),
            EntryQuery::Identical { effect, state, identity, key } => self.select_entries(
                "INDEXED BY by_effect WHERE effect = ? AND state = ? AND identity = ? AND key IS ? ORDER BY seq",
                params![effect, state, identity, key],
            ),
            EntryQuery::PendingWithBinding { effect, binding } => self.select_entries(
                "INDEXED BY by_effect WHERE effect = ? AND state = 'pending' AND binding = ?",
                params![effect, binding],
            ),
            EntryQuery::LatestWithEffect { effect, state, excluded_seq } => self.select_entries(
                "INDEXED BY by_effect WHERE effect = ? AND state = ? AND seq != ? ORDER BY seq DESC LIMIT 1",
                params![effect, state, excluded_seq],
            ),
            EntryQuery::StandingRejections { effect, now } => self.select_entries(
                "WHERE id IN (SELECT id FROM standing WHERE effect = ? AND until > ? AND NOT approves) ORDER BY seq",
                params![effect, now],
            ),
            EntryQuery::Expired(now) => {
                self.select_entries("INDEXED BY by_expiry WHERE expires_at <= ? AND state != 'running'", params![now])
            }
            EntryQuery::Running => self.select_entries("WHERE state = 'running'", &[]),
            EntryQuery::OpenWithChanges => self.select_entries(
                "INDEXED BY by_state WHERE state IN ('pending', 'approved') AND change IS NOT NULL",
                &[],
            ),
            EntryQuery::Prunable { now, limit } => {
                self.select_entries("WHERE prune_at <= ? LIMIT ?", params![now, limit])
            }
            EntryQuery::Page { filter, state, limit } => {
                let (operator, order, start) =
                    if filter.newest_first { ("<", "DESC", i64::MAX) } else { (">", "ASC", 0) };
                self.select_entries(
                    &format!("WHERE {MATCHES_FILTER} AND seq {operator} ?5 ORDER BY seq {order} LIMIT ?6"),
                    params![state, filter.tool, filter.agent, filter.holder, filter.cursor.unwrap_or(start), limit],
                )
            }
        }
    }

    fn count_entries(&self, filter: &Filter, state: State) -> Result<u64> {
        let statement = format!("SELECT count(*) FROM entries WHERE {MATCHES_FILTER}");
        self.select_count(&statement, params![state, filter.tool, filter.agent, filter.holder])
    }

    fn insert_entry(&self, entry: &Entry, details: &EntryDetails) -> Result<i64> {
        self.execute(
            "INSERT INTO entries (id, call_id, agent, key, tool, identity, effect, binding, state, steps, holder,
                replaced_by, staged, change, audited, created_at, updated_at, expires_at, prune_at)
             VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            params![
                entry.id,
                entry.call_id,
                entry.agent,
                entry.key,
                entry.tool,
                entry.identity,
                entry.effect,
                entry.binding,
                entry.state,
                serde_json::to_string(&entry.steps)?,
                entry.holder,
                entry.replaced_by,
                entry.staged,
                entry.change,
                entry.audited,
                entry.created_at,
                entry.updated_at,
                entry.expires_at,
                entry.prune_at,
            ],
        )?;
        let seq = self.sql.last_insert_rowid();
        self.execute(
            "INSERT INTO details (seq, result, context, arguments) VALUES (?, ?, ?, ?)",
            params![seq, details.result, details.context, details.arguments],
        )?;
        Ok(seq)
    }

    fn update_entry(&self, entry: &Entry) -> Result<()> {
        let Entry { seq, call_id, state, holder, replaced_by, change, updated_at, expires_at, prune_at, .. } = entry;
        let steps = serde_json::to_string(&entry.steps)?;
        self.execute(
            "UPDATE entries SET call_id = ?, state = ?, steps = ?, holder = ?, replaced_by = ?, change = ?,
                updated_at = ?, expires_at = ?, prune_at = ? WHERE seq = ?",
            params![call_id, state, steps, holder, replaced_by, change, updated_at, expires_at, prune_at, seq],
        )
    }

    fn clear_key(&self, seq: i64) -> Result<()> {
        self.execute("UPDATE entries SET key = NULL WHERE seq = ?", [seq])
    }

    fn delete_entry(&self, seq: i64) -> Result<()> {
        self.delete_details(seq)?;
        self.execute("DELETE FROM entries WHERE seq = ?", [seq])
    }

    fn get_details(&self, seq: i64) -> Result<Option<EntryDetails>> {
        let mut statement = self.sql.prepare_cached("SELECT arguments, context, result FROM details WHERE seq = ?")?;
        let parse =
            |row: &Row<'_>| Ok(EntryDetails { arguments: row.get(0)?, context: row.get(1)?, result: row.get(2)? });
        Ok(statement.query_row([seq], parse).optional()?)
    }

    fn set_result(&self, seq: i64, result: Option<&str>) -> Result<()> {
        self.execute("UPDATE details SET result = ? WHERE seq = ?", params![result, seq])
    }

    fn delete_details(&self, seq: i64) -> Result<()> {
        self.execute("DELETE FROM details WHERE seq = ?", [seq])
    }

    fn get_standing_decision(&self, binding: &str) -> Result<Option<StandingDecision>> {
        let mut statement = self.sql.prepare_cached("SELECT id, approves, until FROM standing WHERE binding = ?")?;
        let parse =
            |row: &Row<'_>| Ok(StandingDecision { entry_id: row.get(0)?, approves: row.get(1)?, until: row.get(2)? });
        Ok(statement.query_row([binding], parse).optional()?)
    }

    fn set_standing_decision(&self, entry: &Entry, approves: bool, until: Timestamp) -> Result<()> {
        self.execute(
            "REPLACE INTO standing (binding, effect, id, approves, until) VALUES (?, ?, ?, ?, ?)",
            params![entry.binding, entry.effect, entry.id, approves, until],
        )
    }

    fn delete_standing_decision(&self, entry: &Entry) -> Result<()> {
        self.execute("DELETE FROM standing WHERE binding = ? AND id = ?", params![entry.binding, entry.id])
    }

    fn acquire_liveness_lock(&self, seq: i64) -> Result<Box<dyn LivenessLock>> {
        Ok(Box::new(ByteLock::acquire(self.lock_path, seq)?))
    }

    fn is_live(&self, seq: i64) -> Result<bool> {
        liveness::is_live(self.lock_path, seq)
    }

    fn append_audit_record(&self, record: &Record<'_>) -> Result<()> {
        let lock = match self.audit_lock.get() {
            Some(lock) => lock,
            // Waiting here would hold the database's lock too. The whole transaction is retried instead.
            None => self.audit_log.try_lock().map(|lock| self.audit_lock.get_or_init(|| lock))?,
        };
        Ok(self.audit_log.append_fields(lock, &record.to_json_fields())?)
    }
}

fn parse_entry(row: &Row<'_>) -> Result<Entry> {
    Ok(Entry {
        seq: row.get(0)?,
        id: row.get(1)?,
        call_id: row.get(2)?,
        agent: row.get(3)?,
        key: row.get(4)?,
        tool: row.get(5)?,
        identity: row.get(6)?,
        effect: row.get(7)?,
        binding: row.get(8)?,
        state: row.get(9)?,
        steps: serde_json::from_str(&row.get::<_, String>(10)?)?,
        holder: row.get(11)?,
        replaced_by: row.get(12)?,
        staged: row.get(13)?,
        change: row.get(14)?,
        audited: row.get(15)?,
        created_at: row.get(16)?,
        updated_at: row.get(17)?,
        expires_at: row.get(18)?,
        prune_at: row.get(19)?,
    })
}

impl ToSql for State {
    fn to_sql(&self, assign: Assign<'_>) -> rusqlite::Result<()> {
        self.name().to_sql(assign)
    }
}

impl FromSql for State {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        Self::from_name(value.as_str()?).ok_or(FromSqlError::InvalidType)
    }
}

impl ToSql for Timestamp {
    fn to_sql(&self, assign: Assign<'_>) -> rusqlite::Result<()> {
        self.0.to_sql(assign)
    }
}

impl FromSql for Timestamp {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        value.as_i64().map(Self)
    }
}
