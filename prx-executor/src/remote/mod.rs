//! An [`Executor`](prx_core::executor::Executor) over a byte stream.
//!
//! [`RemoteExecutor`] is the client, and [`serve_executor`] serves another executor to it. Neither trusts its peer:
//! a malformed or oversized frame closes the connection with an error. The stream is neither authenticated nor
//! encrypted, so whoever can write to it can run commands and approve grants.
//!
//! `frame.rs` has the wire format, and `messages.rs` the messages and their flow control.

mod client;
mod connection;
mod error;
mod event_filter;
mod frame;
mod messages;
mod process;
mod server;

pub use client::RemoteExecutor;
pub use error::RemoteError;
pub use frame::{MAX_FRAME_BYTES, PROTOCOL_VERSION};
pub use server::serve_executor;

/// How long a peer may take for what involves no command: the handshake, the end of a session, and the result of a
/// command that was killed.
const DEFAULT_RESPONSE_TIMEOUT: std::time::Duration = std::time::Duration::from_secs(30);
