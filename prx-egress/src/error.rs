//! The error of a connection attempt.

use crate::{Destination, Refusal};
use std::io;

/// Why no connection was made. In every case, nothing of the request was sent.
#[derive(Debug, thiserror::Error)]
pub enum ConnectError {
    /// The host rules refuse the destination.
    #[error(transparent)]
    Refused(#[from] Refusal),
    /// The environment names a proxy with an invalid or unsupported URL.
    #[error("{variable} in prx's environment is not the URL of an http:// or https:// proxy; correct or unset it")]
    UnusableUpstream {
        /// The variable's name. Its value is omitted, as it may contain a password.
        variable: &'static str,
    },
    /// The host rules allow the destination, but connecting failed.
    #[error("cannot connect to {destination}: {source}")]
    Failed {
        /// The requested destination.
        destination: Destination,
        /// The I/O error.
        source: io::Error,
    },
}
