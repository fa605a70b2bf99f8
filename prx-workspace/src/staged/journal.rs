//! The durable record of how far an apply has got.

use super::directory_mode::DirectoryMode;
use super::fingerprint::Fingerprint;
use super::swap::Direction;
use crate::stored::Versioned;
use serde::{Deserialize, Serialize};
use std::ffi::OsString;
use std::path::PathBuf;

/// What one slot of each swap holds, by the swap's index.
type SlotFingerprints = Vec<Option<Fingerprint>>;

#[derive(Serialize, Deserialize)]
pub(super) struct Journal {
    pub phase: Phase,
    /// The directory that holds the new files before their swap, and the old ones after it.
    pub exchange: OsString,
    pub modes: Vec<DirectoryMode>,
    /// Whether the exchange directory may hold work of the user's that is nowhere else.
    pub keep: bool,
    pub notes: Vec<String>,
    /// The `new-n` slots before the swaps began. Version 1 has none.
    pub new_fingerprints: Option<SlotFingerprints>,
    /// The `old-n` slots before the undo began. Version 1 has none.
    pub old_fingerprints: Option<SlotFingerprints>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) enum Phase {
    Building,
    Swapping,
    Undoing(Outcome),
    Ended(Outcome),
}

/// The result of applying approved changes.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Outcome {
    /// Every change is in the workspace.
    Applied,
    /// Nothing was applied, as these paths have changed in the workspace.
    Conflict {
        /// The paths, relative to the workspace.
        paths: Vec<String>,
    },
    /// Nothing was applied, as the workspace could not be written.
    Failed {
        /// The cause.
        reason: String,
    },
}

impl Journal {
    pub fn new(exchange: PathBuf) -> Self {
        Self {
            phase: Phase::Building,
            exchange: exchange.into(),
            modes: Vec::new(),
            keep: false,
            notes: Vec::new(),
            new_fingerprints: None,
            old_fingerprints: None,
        }
    }

    /// The fingerprints of the source slots in `direction`.
    pub fn get_fingerprints(&mut self, direction: Direction) -> &mut Option<SlotFingerprints> {
        match direction {
            Direction::Apply => &mut self.new_fingerprints,
            Direction::Undo => &mut self.old_fingerprints,
        }
    }
}

#[derive(Deserialize)]
pub(super) struct JournalV1 {
    phase: Phase,
    exchange: OsString,
    modes: Vec<DirectoryMode>,
    keep: bool,
    notes: Vec<String>,
}

impl From<JournalV1> for Journal {
    fn from(JournalV1 { phase, exchange, modes, keep, notes }: JournalV1) -> Self {
        Self { phase, modes, keep, notes, ..Self::new(exchange.into()) }
    }
}

/// A prx that knows only version 1 must refuse the journal: it would take an exchanged slot for a pending one.
impl Versioned for Journal {
    const VERSION: u8 = 2;
    type Version1 = JournalV1;
}
