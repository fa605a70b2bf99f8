//! Receiving a response body and removing its content and transfer codings.

use super::decompress::{Coding, open_decoder, parse_codings};
use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::{Body, Frame, Incoming};
use hyper::header::{CONTENT_ENCODING, CONTENT_LENGTH, HeaderMap, TRANSFER_ENCODING};
use prx_core::blocking::run_on_thread;
use prx_core::text::truncate_for_display;
use prx_egress::{list_transfer_codings, parse_header_list, with_causes};
use std::error::Error;
use std::io::{self, Read};
use std::ops::ControlFlow;
use tokio::runtime::Handle;
use tokio::sync::mpsc;

const CHUNK_BYTES: usize = 16 * 1024;

pub(super) enum BodyError {
    /// The connection failed before the body's end.
    Incomplete(String),
    /// The body has an unsupported coding, or is not valid in its coding.
    Undecodable { codings: String, cause: String },
}

/// How much of a body was passed on.
pub(super) enum BodyEnd {
    Complete,
    /// The body has no stated length, and TLS ended without `close_notify`, so truncation cannot be ruled out.
    Unconfirmed,
    /// `unread_bytes` is 0 where the decoded length is unknown.
    Stopped {
        unread_bytes: u64,
    },
}

/// Passes the decoded body to `consume` in chunks, until the body ends or `consume` breaks.
pub(super) async fn read_body(
    headers: &HeaderMap,
    body: Incoming,
    max_output_bytes: usize,
    mut consume: impl FnMut(&[u8]) -> ControlFlow<()>,
) -> Result<BodyEnd, BodyError> {
    let is_close_delimited = !headers.contains_key(CONTENT_LENGTH)
        && parse_header_list(headers, TRANSFER_ENCODING).last().is_none_or(|coding| coding != "chunked");
    let mut body = BodyStream { incoming: body, is_close_delimited, end: BodyEnd::Complete };
    // A response to HEAD, a 204 and a 304 may name codings although they have no body.
    let Some(mut chunk) = body.receive_chunk().await? else { return Ok(body.end) };
    let names = [parse_header_list(headers, CONTENT_ENCODING), list_transfer_codings(headers)].concat();
    let undecodable = |cause| BodyError::Undecodable { codings: truncate_for_display(&names.join(", ")), cause };
    let codings = parse_codings(&names).map_err(undecodable)?;
    if codings.is_empty() {
        while consume(&chunk).is_continue() {
            match body.receive_chunk().await? {
                Some(next_chunk) => chunk = next_chunk,
                None => return Ok(body.end),
            }
        }
        return Ok(BodyEnd::Stopped { unread_bytes: body.incoming.size_hint().lower() });
    }

    // The decoders are synchronous and CPU-bound, so they get a thread. It ends when `receiver` is dropped or the
    // connection is closed.
    let (sender, mut receiver) = mpsc::channel(1);
    let mut reader = BlockingBodyReader { body, chunk, runtime: Handle::current(), error: None };
    let mut decoding = std::pin::pin!(run_on_thread("decompress the response", move || {
        (decode_to_channel(&mut reader, &codings, max_output_bytes, &sender), reader.error)
    }));
    loop {
        tokio::select! {
            biased;
            Some(chunk) = receiver.recv() => {
                if consume(&chunk).is_break() {
                    return Ok(BodyEnd::Stopped { unread_bytes: 0 });
                }
            }
            outcome = &mut decoding => {
                // The last chunk may have been sent after `receiver` was polled.
                if receiver.try_recv().is_ok_and(|chunk| consume(&chunk).is_break()) {
                    return Ok(BodyEnd::Stopped { unread_bytes: 0 });
                }
                return match outcome {
                    Ok((_, Some(connection_error))) => Err(connection_error),
                    Ok((Ok(()), None)) => Ok(BodyEnd::Complete),
                    Ok((Err(error), None)) | Err(error) => Err(undecodable(error.to_string())),
                };
            }
        }
    }
}

/// A body as it arrives, still encoded.
struct BodyStream {
    incoming: Incoming,
    is_close_delimited: bool,
    /// Valid once `receive_chunk` has returned `None`.
    end: BodyEnd,
}

impl BodyStream {
    /// The next data, which is never empty, or `None` at the body's end.
    async fn receive_chunk(&mut self) -> Result<Option<Bytes>, BodyError> {
        while let Some(frame) = self.incoming.frame().await {
            match frame.map(Frame::into_data) {
                Ok(Ok(data)) if !data.is_empty() => return Ok(Some(data)),
                Ok(_trailers_or_empty) => {}
                // Many servers close a TLS connection without `close_notify`.
                Err(error) if self.is_close_delimited && is_unexpected_eof(&error) => {
                    self.end = BodyEnd::Unconfirmed;
                    break;
                }
                Err(error) => return Err(BodyError::Incomplete(with_causes(&error))),
            }
        }
        Ok(None)
    }
}

fn is_unexpected_eof(error: &hyper::Error) -> bool {
    let io_error = error.source().and_then(|source| source.downcast_ref::<io::Error>());
    io_error.is_some_and(|error| error.kind() == io::ErrorKind::UnexpectedEof)
}

fn decode_to_channel(
    source: impl Read,
    codings: &[Coding],
    max_output_bytes: usize,
    sender: &mpsc::Sender<Vec<u8>>,
) -> io::Result<()> {
    let is_cancelled = || sender.is_closed();
    let mut decoder = open_decoder(source, codings, max_output_bytes, &is_cancelled)?;
    let mut buffer = [0; CHUNK_BYTES];
    loop {
        let length = decoder.read(&mut buffer)?;
        if length == 0 || sender.blocking_send(buffer[..length].to_vec()).is_err() {
            return Ok(());
        }
    }
}

/// A body as a `Read`, for a thread outside the runtime.
struct BlockingBodyReader {
    body: BodyStream,
    chunk: Bytes,
    runtime: Handle,
    /// The connection's error, which the decoders would report as corrupt data.
    error: Option<BodyError>,
}

impl Read for BlockingBodyReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.chunk.is_empty() {
            match self.runtime.block_on(self.body.receive_chunk()) {
                Ok(Some(chunk)) => self.chunk = chunk,
                Ok(None) => return Ok(0),
                Err(error) => {
                    self.error = Some(error);
                    return Err(io::ErrorKind::ConnectionAborted.into());
                }
            }
        }
        let length = self.chunk.len().min(buffer.len());
        buffer[..length].copy_from_slice(&self.chunk.split_to(length));
        Ok(length)
    }
}
