//! The SQLite files: creating and opening them, transactions, and getting a commit onto the disk.
//!
//! Most callers are short-lived processes, and SQLite's defaults would cost each of them five flushes or more: one of
//! the directory, and a checkpoint at exit. So the write-ahead log stays between processes, is checkpointed here when it
//! has grown, and is flushed here after each commit. That is the durability of `synchronous=FULL` at one flush for a
//! commit, and the flush holds up no other writer.

use super::schema;
use crate::ledger::error::{LedgerError, Result};
use crate::state::create_state_dir;
use prx_core::durability::sync_with_ancestors;
use prx_core::file_lock::LockWait;
use rusqlite::config::DbConfig;
use rusqlite::{Connection, OpenFlags, Transaction, TransactionBehavior};
use std::fs::{self, File, TryLockError};
use std::io;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

/// The size at which the log is checkpointed. A process that opens the database alone first reads all of the log.
const MAX_LOG_BYTES: u64 = 256 << 10;

#[derive(Debug)]
pub(super) struct Database {
    dir: PathBuf,
    path: PathBuf,
    open: Mutex<Option<OpenDatabase>>,
}

#[derive(Debug)]
struct OpenDatabase {
    sql: Connection,
    inode: u64,
    /// SQLite keeps no lock on the log, so closing this second descriptor releases none.
    log: Arc<File>,
}

/// A commit that a power cut could still undo.
#[must_use]
pub(super) struct Unsynced<'a> {
    log: Arc<File>,
    path: &'a Path,
}

impl Unsynced<'_> {
    pub(super) fn sync(self) -> Result<()> {
        self.log.sync_data().map_err(|error| LedgerError::storage(self.path, error))
    }
}

impl Database {
    pub(super) fn new(dir: PathBuf) -> Self {
        Self { path: dir.join("ledger.db"), dir, open: Mutex::new(None) }
    }

    pub(super) fn read<T>(&self, wait: &LockWait, mut work: impl FnMut(&Connection) -> Result<T>) -> Result<Option<T>> {
        self.with_connection(wait, |open| {
            let snapshot = Transaction::new_unchecked(&open.sql, TransactionBehavior::Deferred)?;
            schema::is_current(&snapshot)?;
            work(&snapshot)
        })
    }

    pub(super) fn write<T>(
        &self,
        wait: &LockWait,
        mut work: impl FnMut(&Connection) -> Result<T>,
    ) -> Result<(T, Option<Unsynced<'_>>)> {
        let mut attempt = |open: &OpenDatabase| {
            if open.log.metadata().is_ok_and(|log| log.len() > MAX_LOG_BYTES) {
                // Only a write by a connection that is open during the checkpoint starts the log afresh, so it
                // comes before the write. If it fails, the log just grows.
                let _ = open.sql.execute_batch("PRAGMA wal_checkpoint(PASSIVE)");
            }
            let transaction = Transaction::new_unchecked(&open.sql, TransactionBehavior::Immediate)?;
            schema::is_current(&transaction)?;
            let changes = open.sql.total_changes();
            let value = work(&transaction)?;
            transaction.commit()?;
            let has_changed = open.sql.total_changes() != changes;
            Ok((value, has_changed.then(|| Unsynced { log: Arc::clone(&open.log), path: &self.path })))
        };
        loop {
            match self.with_connection(wait, &mut attempt)? {
                Some(written) => return Ok(written),
                None => wait
                    .retry(|| self.create(), LedgerError::is_lock_contention)
                    .map_err(|error| error.with_path(&self.path))?,
            }
        }
    }

    /// Runs `work`, again if another process held a lock. `None` if there is no database.
    fn with_connection<T>(
        &self,
        wait: &LockWait,
        mut work: impl FnMut(&OpenDatabase) -> Result<T>,
    ) -> Result<Option<T>> {
        // SQLite's own waiting would hold the mutex, and each thread behind it would then wait in full.
        let attempt = || {
            let mut open = self.open.lock().unwrap_or_else(PoisonError::into_inner);
            self.refresh(&mut open).and_then(|()| open.as_ref().map(&mut work).transpose())
        };
        wait.retry(attempt, LedgerError::is_lock_contention).map_err(|error| error.with_path(&self.path))
    }

    /// Makes `open` the file that is at the path now, so that a long-lived process never writes to a removed ledger.
    fn refresh(&self, open: &mut Option<OpenDatabase>) -> Result<()> {
        match fs::metadata(&self.path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound && !self.path.is_symlink() => *open = None,
            Err(error) => return Err(LedgerError::storage(&self.path, error)),
            // SQLite would take this for a new database, and every key would be forgotten unnoticed.
            Ok(file) if file.len() == 0 => return Err(LedgerError::damaged("the file is empty")),
            Ok(file) if open.as_ref().is_some_and(|open| open.inode == file.ino()) => {}
            Ok(file) => {
                *open = None;
                *open = Some(self.connect(file.ino())?);
            }
        }
        Ok(())
    }

    fn connect(&self, inode: u64) -> Result<OpenDatabase> {
        let sql = open_existing(&self.path)?;
        sql.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
        sql.set_prepared_statement_cache_capacity(48);
        let is_current = schema::is_current(&sql)?;
        sql.execute_batch(&format!(
            "PRAGMA journal_mode=WAL; PRAGMA synchronous=NORMAL; PRAGMA secure_delete=FAST;
             PRAGMA wal_autocheckpoint=0; PRAGMA journal_size_limit={MAX_LOG_BYTES}"
        ))?;
        if !is_current {
            let transaction = Transaction::new_unchecked(&sql, TransactionBehavior::Immediate)?;
            schema::migrate(&transaction)?;
            transaction.commit()?;
        }
        // A database that was restored from a dump gets its log at the first read in this mode.
        schema::is_current(&sql)?;
        // SQLite follows a symlink, and keeps the log beside the file that it leads to.
        let log_path =
            sql.path().map_or_else(|| self.path.with_extension("db-wal"), |path| format!("{path}-wal").into());
        let log = File::open(&log_path).map_err(|error| LedgerError::storage(&log_path, error))?;
        Ok(OpenDatabase { sql, inode, log: Arc::new(log) })
    }

    /// Builds the database under another name and renames it, so that nobody sees half of one.
    fn create(&self) -> Result<()> {
        let to_error = |error| LedgerError::storage(&self.path, error);
        let directory = create_state_dir(&self.dir).and_then(|()| File::open(&self.dir)).map_err(to_error)?;
        match directory.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => return Err(LedgerError::Locked { path: self.path.clone() }),
            Err(TryLockError::Error(error)) => return Err(to_error(error)),
        }
        let created = if self.path.exists() { Ok(()) } else { self.create_while_locked() };
        // Closing would not unlock it while a forked child still has the descriptor.
        directory.unlock().and_then(|()| directory.sync_all()).map_err(to_error)?;
        created
    }

    fn create_while_locked(&self) -> Result<()> {
        let to_error = |error| LedgerError::storage(&self.path, error);
        // SQLite would replay the log of a removed database into the new one.
        for extension in ["db-wal", "db-shm", "new", "new-journal", "new-wal", "new-shm"] {
            match fs::remove_file(self.path.with_extension(extension)) {
                Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(to_error(error)),
                _ => {}
            }
        }
        let new = self.path.with_extension("new");
        File::options().write(true).create_new(true).mode(0o600).open(&new).map_err(to_error)?;
        let sql = open_existing(&new)?;
        // A commit logs some ten pages, however few bytes of each it changes.
        sql.execute_batch("PRAGMA page_size=2048; PRAGMA synchronous=OFF")?;
        schema::migrate(&sql)?;
        sql.execute_batch("PRAGMA journal_mode=WAL")?;
        sql.close().map_err(|(_, error)| error)?;
        File::open(&new).and_then(|file| file.sync_all()).map_err(to_error)?;
        // Before the rename, since another process may use the database as soon as it has its name.
        sync_with_ancestors(&self.dir).map_err(to_error)?;
        fs::rename(&new, &self.path).map_err(to_error)
    }
}

fn open_existing(path: &Path) -> Result<Connection> {
    let sql = Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX)?;
    sql.busy_timeout(Duration::ZERO)?;
    Ok(sql)
}
