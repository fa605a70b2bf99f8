//! Why a connection between a remote executor's client and its server failed.

use std::io;
use std::time::Duration;

/// Why a connection between a remote executor's client and its server failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages say what each variant and field is")]
pub enum RemoteError {
    #[error("the stream failed: {0}")]
    Io(#[from] io::Error),
    #[error("the stream was closed")]
    Closed,
    #[error("the stream ended in the middle of a frame")]
    Truncated,
    #[error("the peer sent {received:?} instead of prx's handshake; check that nothing else writes to the stream")]
    Handshake { received: String },
    #[error("the peer did not complete the handshake within {timeout:?}; check that prx runs at the other end")]
    HandshakeTimeout { timeout: Duration },
    #[error("the peer has protocol version {peer} and this side has {own}; run the same version of prx on both")]
    Version { peer: u32, own: u32 },
    #[error("a frame of {size} bytes exceeds the limit of {limit}")]
    Oversized { size: usize, limit: usize },
    #[error("the peer violated the protocol: {cause}; run the same version of prx on both sides")]
    Protocol { cause: String },
}

impl RemoteError {
    /// `cause` may quote the peer, so it is truncated and its control characters are replaced.
    pub(super) fn from_violation(cause: impl ToString) -> Self {
        const MAX_CHARACTER_COUNT: usize = 200;
        let cause: String = cause.to_string().chars().take(MAX_CHARACTER_COUNT).collect();
        Self::Protocol { cause: cause.replace(char::is_control, "?") }
    }
}
