//! The JSON-RPC transport on stdin and stdout.
//!
//! It replaces rmcp's own, which sends no response to a request that it cannot parse and needs threads for some kinds
//! of stream.

mod decoder;
mod envelope;
mod stdio;

use decoder::{DecodeError, Decoded, LineDecoder};
use rmcp::RoleServer;
use rmcp::model::{ClientJsonRpcMessage, ServerJsonRpcMessage};
use rmcp::transport::Transport;
use std::io::{self, BufRead};
use std::ops::Range;
use std::sync::{Arc, OnceLock};
use std::time::Duration;
use stdio::StdioStream;
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

const READ_BUFFER_BYTES: usize = 64 << 10;
const OUTPUT_QUEUE_LENGTH: usize = 16;
/// How long the client has to read the remaining responses after the connection has ended.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(5);

/// The half that rmcp drives. All state is in fields, since rmcp cancels `receive` whenever another event is ready.
pub(super) struct StdioTransport {
    stdin: StdioStream,
    buffer: Box<[u8]>,
    /// The bytes of `buffer` that the decoder has not seen.
    unread: Range<usize>,
    is_at_end: bool,
    decoder: LineDecoder,
    read_error: Arc<OnceLock<io::Error>>,
    /// An error response that waits for capacity in `output_queue`.
    unsent_response: Option<ServerJsonRpcMessage>,
    /// Whole messages are queued, so a cancelled `send` never leaves a partial line on stdout.
    output_queue: mpsc::Sender<ServerJsonRpcMessage>,
}

/// The half that outlives the connection, to flush stdout and report I/O errors.
pub(super) struct TransportHandle {
    writer: JoinHandle<io::Result<()>>,
    read_error: Arc<OnceLock<io::Error>>,
}

/// Opens stdin and stdout. `disconnect` is cancelled when stdout can no longer be written.
pub(super) fn open_stdio(disconnect: CancellationToken) -> io::Result<(StdioTransport, TransportHandle)> {
    let stdin = StdioStream::open_stdin()?;
    let stdout = StdioStream::open_stdout()?;
    let (output_queue, messages) = mpsc::channel(OUTPUT_QUEUE_LENGTH);
    let writer =
        tokio::spawn(async move { write_messages(stdout, messages).await.inspect_err(|_| disconnect.cancel()) });
    let handle = TransportHandle { writer, read_error: Arc::default() };
    let transport = StdioTransport {
        stdin,
        buffer: vec![0; READ_BUFFER_BYTES].into(),
        unread: 0..0,
        is_at_end: false,
        decoder: LineDecoder::default(),
        read_error: Arc::clone(&handle.read_error),
        unsent_response: None,
        output_queue,
    };
    Ok((transport, handle))
}

async fn write_messages(stdout: StdioStream, mut messages: mpsc::Receiver<ServerJsonRpcMessage>) -> io::Result<()> {
    while let Some(message) = messages.recv().await {
        let mut line = serde_json::to_vec(&message)?;
        line.push(b'\n');
        stdout.write_all(&line).await?;
    }
    Ok(())
}

impl TransportHandle {
    /// Waits until the transport has been dropped and its queue written. A client that has disconnected is no error.
    pub async fn flush_output(mut self) -> io::Result<()> {
        let Ok(write_result) = tokio::time::timeout(FLUSH_TIMEOUT, &mut self.writer).await else {
            self.writer.abort();
            return Err(io::Error::new(io::ErrorKind::TimedOut, "the client did not read the last responses"));
        };
        let read_error = Arc::into_inner(self.read_error).and_then(OnceLock::into_inner);
        let mut errors = read_error.into_iter().chain(write_result?.err());
        errors
            .find(|error| !matches!(error.kind(), io::ErrorKind::BrokenPipe | io::ErrorKind::ConnectionReset))
            .map_or(Ok(()), Err)
    }
}

impl StdioTransport {
    /// Decodes the next line that is not blank. Returns `None` at the end of input.
    async fn decode_next_line(&mut self) -> io::Result<Option<Decoded>> {
        while !self.is_at_end {
            if self.unread.is_empty() {
                self.unread = 0..self.stdin.read(&mut self.buffer).await?;
                self.is_at_end = self.unread.is_empty();
            }
            let mut available = &self.buffer[self.unread.clone()];
            let chunk = &self.buffer[self.unread.start..][..available.skip_until(b'\n')?];
            self.unread.start += chunk.len();
            let line_end = chunk.strip_suffix(b"\n");
            self.decoder.append_chunk(line_end.unwrap_or(chunk));
            if (line_end.is_some() || self.is_at_end)
                && let Some(decoded) = self.decoder.finish_line()
            {
                return Ok(Some(decoded));
            }
        }
        Ok(None)
    }
}

impl Transport<RoleServer> for StdioTransport {
    type Error = io::Error;

    fn send(&mut self, message: ServerJsonRpcMessage) -> impl Future<Output = io::Result<()>> + Send + 'static {
        let output_queue = self.output_queue.clone();
        async move { output_queue.send(message).await.map_err(|_| io::ErrorKind::BrokenPipe.into()) }
    }

    async fn receive(&mut self) -> Option<ClientJsonRpcMessage> {
        loop {
            if self.unsent_response.is_some() {
                // The queue closes after a write error, which `flush_output` reports.
                let permit = self.output_queue.reserve().await.ok()?;
                permit.send(self.unsent_response.take()?);
            }
            let DecodeError { envelope, error } = match self.decode_next_line().await {
                Ok(Some(Ok(message))) => return Some(message),
                Ok(Some(Err(invalid))) => *invalid,
                Ok(None) => return None,
                Err(error) => {
                    self.read_error.get_or_init(|| error);
                    return None;
                }
            };
            tracing::warn!("invalid MCP message: {}", error.message);
            if envelope.is_response() {
                // Fail the server's own request, which would otherwise wait forever.
                if envelope.id.is_some() {
                    return Some(ClientJsonRpcMessage::error(error, envelope.id));
                }
            } else if !envelope.is_notification() {
                self.unsent_response = Some(ServerJsonRpcMessage::error(error, envelope.id));
            }
        }
    }

    async fn close(&mut self) -> io::Result<()> {
        Ok(())
    }
}
