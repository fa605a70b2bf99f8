//! What a check reports.

use prx_core::text::escape_control_characters;
use serde::{Deserialize, Serialize};
use std::ffi::OsString;
use std::fmt;
use std::path::Path;

/// A change to a protected path, and what was done about it. It displays as one sentence.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Finding {
    pub(super) path: OsString,
    pub(super) outcome: Outcome,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Outcome {
    MovedAside { to: OsString, restored: bool },
    Restored,
    Unchecked { reason: String },
}

impl Finding {
    /// The protected path, absolute.
    pub fn path(&self) -> &Path {
        Path::new(&self.path)
    }

    /// Where the change now lies, if there was something to move.
    pub fn moved_to(&self) -> Option<&Path> {
        match &self.outcome {
            Outcome::MovedAside { to, .. } => Some(Path::new(to)),
            _ => None,
        }
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let path = self.path().display();
        let way_out = "a write grant for the path allows such a change";
        let sentence = match &self.outcome {
            Outcome::MovedAside { to, restored } => format!(
                "the protected path {path} was written while a command ran, so prx moved the change to {}{}; {way_out}",
                to.display(),
                if *restored { " and put the original back" } else { "" },
            ),
            Outcome::Restored => {
                format!(
                    "the protected path {path} was removed or changed while a command ran, so prx put it back; {way_out}"
                )
            }
            Outcome::Unchecked { reason } => {
                format!("the protected paths of {path} are not checked yet, and the next call tries again: {reason}")
            }
        };
        f.write_str(&escape_control_characters(&sentence))
    }
}
