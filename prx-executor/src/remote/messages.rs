//! The messages of the protocol.
//!
//! The client numbers its requests, and the server answers each at most once, in any order. A process has the id of the
//! request that spawned it, and lives until that request is cancelled.
//!
//! Each process has its own window of events. The server sends an event only while fewer than [`EVENT_WINDOW_BYTES`] of
//! that process's frames are unacknowledged, and the client acknowledges what its caller has consumed. So the client can
//! always read the stream, and a slow caller stalls only its own command. Input has one chunk in flight at a time.

use prx_core::executor::{ExecutorInfo, ProcessError, ProcessEvent, ProcessInfo, ProcessRequest, TerminalSize};
use prx_core::{ToolError, serde_bytes};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::path::PathBuf;

pub(super) const EVENT_WINDOW_BYTES: usize = 512 << 10;

/// Output and input are split into payloads of at most this size, so that no process monopolizes the stream.
pub(super) const MAX_CHUNK_BYTES: usize = 64 << 10;

pub(super) type RequestId = u64;

/// A path that need not be UTF-8.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct WirePath(#[serde(with = "serde_bytes::path")] pub PathBuf);

#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub(super) enum ClientMessage {
    Request {
        id: RequestId,
        request: Request,
    },
    /// Abandons a request, and kills its process if it has one.
    Cancel {
        id: RequestId,
    },
    Stop {
        id: RequestId,
    },
    /// Returns the size of consumed event frames to a process's window.
    Acknowledge {
        id: RequestId,
        byte_count: usize,
    },
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub(super) enum Request {
    ResolveWorkspace { path: WirePath, root: Option<WirePath> },
    CheckProcess(Box<ProcessRequest>),
    DescribeSandbox(Box<ProcessRequest>),
    SpawnProcess(Box<ProcessRequest>),
    EndSession(String),
    ControlProcess { process_id: RequestId, operation: ProcessOperation },
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum ProcessOperation {
    /// The frame's payload is the input.
    WriteInput,
    CloseInput,
    ResizeTerminal(TerminalSize),
    SendSignal(i32),
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub(super) enum ServerMessage {
    /// The first message, and only the first.
    Info(ExecutorInfo),
    Response {
        id: RequestId,
        response: Response,
    },
    /// The frame's payload is a [`ProcessEvent::Output`].
    Output {
        id: RequestId,
    },
    Event {
        id: RequestId,
        event: ProcessEvent,
    },
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Response {
    Done,
    Workspace(WirePath),
    Description(Value),
    Spawned(ProcessInfo),
    ToolError(ToolError),
    ProcessError(ProcessError),
}

/// The caller of a staged command reads its changes from the staging directories, which the protocol does not transfer.
pub(super) fn build_staging_error() -> ToolError {
    ToolError::Unavailable(
        "a remote executor cannot stage a call, since the changes would stay on its host; supervise the call instead"
            .into(),
    )
}
