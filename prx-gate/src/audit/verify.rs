//! Checking the chain.

use super::append::HEAD_LOST;
use super::error::AuditError;
use super::head::Head;
use super::line::{self, Link};
use super::log::{AuditLog, map_io_error};
use std::fmt;
use std::path::PathBuf;

/// What [`AuditLog::verify`] found.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Verification {
    /// No line was altered or removed.
    Intact {
        /// How many lines the log holds.
        entries: u64,
        /// The hash of the last, which vouches for all before it. `None` for an empty log.
        last_hash: Option<String>,
    },
    /// The chain is broken, first at this position.
    Broken(Fault),
}

/// The first position where the log is not as prx wrote it.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Fault {
    /// What is wrong.
    pub kind: FaultKind,
    /// The number of the entry that belongs at this position.
    pub seq: u64,
    /// The file.
    pub path: PathBuf,
    /// The line in that file, counted from 1.
    pub line: u64,
}

/// A way in which the log can be wrong.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum FaultKind {
    /// The line is not the one that was written here.
    Altered,
    /// Entries are missing.
    Removed {
        /// The number of the last that is missing.
        through: u64,
    },
    /// The file with the last hash was missing or damaged when the log ended here.
    HeadLost,
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { kind, seq, path, line } = self;
        write!(f, "{}, line {line}: ", path.display())?;
        match kind {
            FaultKind::Altered => write!(f, "entry {seq} was altered"),
            FaultKind::Removed { through } if through == seq => write!(f, "entry {seq} was removed"),
            FaultKind::Removed { through } => write!(f, "entries {seq} to {through} were removed"),
            FaultKind::HeadLost => {
                write!(f, "audit.head was removed or damaged, so entries from {seq} on may have been removed")
            }
        }
    }
}

impl AuditLog {
    /// Checks every line against its hash, the line before it and the head. A log that does not exist is intact.
    pub fn verify(&self) -> Result<Verification, AuditError> {
        let (head, files) = self.snapshot()?;
        let mut chain = Chain::new(head);
        let (mut path, mut number) = (self.path(), 1);
        let mut last_line = (self.path(), 0);
        let mut bytes = Vec::new();
        let broken = |kind, seq, path, line| Ok(Verification::Broken(Fault { kind, seq, path, line }));
        for file in files {
            let mut reader;
            (path, reader) = file.into_reader();
            number = 1;
            while line::read_next(&mut reader, &mut bytes).map_err(map_io_error("read", &path))? {
                match Link::parse(&bytes).map(|link| chain.follow(&link)) {
                    Some(Ok(Step::Next)) => {
                        if number == 1 {
                            last_line.0.clone_from(&path);
                        }
                        last_line.1 = number;
                        number += 1;
                    }
                    Some(Ok(Step::PreviousHashMismatch)) => {
                        return broken(FaultKind::Altered, chain.next_seq - 1, last_line.0, last_line.1);
                    }
                    Some(Err(kind)) => return broken(kind, chain.next_seq, path, number),
                    None if path == self.path() && chain.is_uncounted_torn_line(&bytes) => {}
                    // An unreadable line under a head of this version is damage, whatever version it claims.
                    None if chain.head.is_some() => return broken(FaultKind::Altered, chain.next_seq, path, number),
                    None => {
                        line::refuse_newer(&bytes, &path)?;
                        return broken(FaultKind::Altered, chain.next_seq, path, number);
                    }
                }
            }
        }
        match chain.fault_at_end() {
            Some(kind) => broken(kind, chain.next_seq, path, number),
            None => Ok(Verification::Intact { entries: chain.entries, last_hash: chain.last_hash }),
        }
    }
}

/// The chain as far as it has been read.
struct Chain {
    head: Option<Head>,
    entries: u64,
    next_seq: u64,
    last_hash: Option<String>,
}

/// What a line that is sound in itself does to the chain.
enum Step {
    Next,
    /// It was written after another line than the one before it, which must have been altered and hashed again.
    PreviousHashMismatch,
}

impl Chain {
    fn new(head: Option<Head>) -> Self {
        Self { next_seq: head.as_ref().map_or(1, |head| head.first), head, entries: 0, last_hash: None }
    }

    fn follow(&mut self, link: &Link<'_>) -> Result<Step, FaultKind> {
        // Without a head nothing says where the log starts. With one, a kill during rotation leaves older lines.
        if self.entries == 0 && (self.head.is_none() || link.seq < self.next_seq) {
            self.next_seq = link.seq;
        }
        if link.seq > self.next_seq {
            return Err(FaultKind::Removed { through: link.seq - 1 });
        }
        if link.event == HEAD_LOST {
            return Err(FaultKind::HeadLost);
        }
        let fits_head = self.head.as_ref().is_none_or(|head| head.seq != link.seq || head.hash == link.hash);
        if link.seq < self.next_seq || !fits_head {
            return Err(FaultKind::Altered);
        }
        if self.last_hash.as_ref().is_some_and(|hash| hash != link.prev) {
            return Ok(Step::PreviousHashMismatch);
        }
        self.entries += 1;
        self.next_seq = link.seq.saturating_add(1);
        self.last_hash = Some(link.hash.to_owned());
        Ok(Step::Next)
    }

    /// Whether `bytes` are the start of a line that its writer never finished, and that the head does not count.
    fn is_uncounted_torn_line(&self, bytes: &[u8]) -> bool {
        self.head.as_ref().is_some_and(|head| head.seq < self.next_seq) && line::is_torn(bytes, self.next_seq)
    }

    fn fault_at_end(&self) -> Option<FaultKind> {
        match &self.head {
            Some(head) => (head.seq >= self.next_seq).then_some(FaultKind::Removed { through: head.seq }),
            None => (self.entries > 0).then_some(FaultKind::HeadLost),
        }
    }
}
