//! What can go wrong.

use crate::io_errors::get_advice;
use std::io;
use std::path::{Path, PathBuf};

/// The result of work on the workspace.
pub type Result<T> = std::result::Result<T, Error>;

/// Why work on the workspace failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A system call failed.
    #[error("cannot {step} {path:?}: {cause}{}", get_advice(.cause))]
    Io {
        /// What was being done.
        step: &'static str,
        /// What it was done to.
        path: PathBuf,
        /// The system's reason.
        cause: io::Error,
    },
    /// A file in the state folder is from a later version.
    #[error("{path:?} was written by a newer prx; upgrade prx, or set PRX_STATE_DIR to another folder")]
    NewerFormat {
        /// The file.
        path: PathBuf,
    },
    /// A file in the state folder cannot be understood.
    #[error("{path:?} is damaged; remove the folder that holds it")]
    Damaged {
        /// The file.
        path: PathBuf,
    },
    /// A protected path can be neither mounted nor copied.
    #[error(
        "cannot protect {path:?} without a mount, as it is unreadable or too large to keep a copy of; \
         use a backend with namespaces, or leave it out of protected_paths"
    )]
    Unprotectable {
        /// The protected path.
        path: PathBuf,
    },
    /// A staged command changed more than can be reviewed.
    #[error("the staged changes were discarded, as they {excess}")]
    TooLarge {
        /// Which limit they pass, and the way out.
        excess: String,
    },
    /// The changes of a staged call are not in the state folder.
    #[error("the staged changes are no longer kept; run the command again")]
    Gone,
    /// A protected path changed again each time that it was put back.
    #[error("the protected path {path:?} keeps changing; stop the command that writes it")]
    Unsettled {
        /// The protected path.
        path: PathBuf,
    },
}

impl Error {
    /// The cause, if this is a failed system call.
    pub(crate) fn as_io_error(&self) -> Option<&io::Error> {
        match self {
            Self::Io { cause, .. } => Some(cause),
            _ => None,
        }
    }
}

/// Names the step and the object of a failed system call.
pub(crate) trait During<T> {
    fn during(self, step: &'static str, path: &Path) -> Result<T>;
}

impl<T, E: Into<io::Error>> During<T> for std::result::Result<T, E> {
    fn during(self, step: &'static str, path: &Path) -> Result<T> {
        self.map_err(|cause| Error::Io { step, path: path.to_owned(), cause: cause.into() })
    }
}
