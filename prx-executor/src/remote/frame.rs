//! The wire format.
//!
//! Each side first sends `prx-exec` and its protocol version. That handshake never changes, so any two versions can
//! report their mismatch. Frames follow: the length of a JSON message, the length of a payload, the message and the
//! payload. Numbers are big-endian and 32 bits wide. The payload carries a command's input or output unescaped.

use super::error::RemoteError;
use bytes::{Buf, Bytes, BytesMut};
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::io::ErrorKind;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

/// The version of the protocol. Both sides must have the same.
pub const PROTOCOL_VERSION: u32 = 1;

/// The size limit of a frame, header included. It fits a result whose whole output needs JSON's six-byte escapes.
pub const MAX_FRAME_BYTES: usize = 8 << 20;

const MAGIC: [u8; 8] = *b"prx-exec";
const HEADER_BYTES: usize = 8;
const READ_BYTES: usize = 64 << 10;

#[derive(Debug, PartialEq)]
pub(super) struct Frame<M> {
    pub message: M,
    pub payload: Bytes,
    /// Its size on the wire.
    pub size: usize,
}

pub(super) async fn write_handshake(writer: &mut (impl AsyncWrite + Unpin)) -> Result<(), RemoteError> {
    writer.write_all(&[&MAGIC[..], &PROTOCOL_VERSION.to_be_bytes()].concat()).await?;
    Ok(writer.flush().await?)
}

pub(super) async fn read_handshake(reader: &mut (impl AsyncRead + Unpin)) -> Result<(), RemoteError> {
    let mut handshake = [0; MAGIC.len() + 4];
    match reader.read_exact(&mut handshake).await {
        Err(error) if error.kind() == ErrorKind::UnexpectedEof => return Err(RemoteError::Closed),
        result => result?,
    };
    let [magic @ .., v0, v1, v2, v3] = handshake;
    match u32::from_be_bytes([v0, v1, v2, v3]) {
        _ if magic != MAGIC => Err(RemoteError::Handshake { received: String::from_utf8_lossy(&handshake).into() }),
        PROTOCOL_VERSION => Ok(()),
        peer => Err(RemoteError::Version { peer, own: PROTOCOL_VERSION }),
    }
}

pub(super) fn encode_frame(message: &impl Serialize, payload: &[u8]) -> Result<Vec<u8>, RemoteError> {
    let message = serde_json::to_vec(message).map_err(std::io::Error::from)?;
    let size = HEADER_BYTES + message.len() + payload.len();
    match (u32::try_from(message.len()), u32::try_from(payload.len())) {
        (Ok(message_length), Ok(payload_length)) if size <= MAX_FRAME_BYTES => {
            Ok([&message_length.to_be_bytes()[..], &payload_length.to_be_bytes(), &message, payload].concat())
        }
        _ => Err(RemoteError::Oversized { size, limit: MAX_FRAME_BYTES }),
    }
}

/// Removes the first frame from `buffer`, if it is complete. The header alone decides whether it is oversized.
fn decode_frame<M: DeserializeOwned>(buffer: &mut BytesMut) -> Result<Option<Frame<M>>, RemoteError> {
    let mut rest = &buffer[..];
    let (Ok(message_length), Ok(payload_length)) = (rest.try_get_u32(), rest.try_get_u32()) else { return Ok(None) };
    let [message_length, payload_length] =
        [message_length, payload_length].map(|length| usize::try_from(length).unwrap_or(usize::MAX));
    let size = HEADER_BYTES.saturating_add(message_length).saturating_add(payload_length);
    if size > MAX_FRAME_BYTES {
        return Err(RemoteError::Oversized { size, limit: MAX_FRAME_BYTES });
    }
    let body = rest.get(..message_length + payload_length);
    let Some((message, payload)) = body.and_then(|body| body.split_at_checked(message_length)) else { return Ok(None) };
    let message = serde_json::from_slice(message).map_err(RemoteError::from_violation)?;
    // A slice of the buffer would keep its whole allocation alive, beyond what flow control accounts for.
    let frame = Frame { message, payload: Bytes::copy_from_slice(payload), size };
    buffer.advance(size);
    Ok(Some(frame))
}

/// Reads frames. Its buffer grows with the bytes that arrive, never with a length that the peer announces.
pub(super) struct FrameReader<R> {
    reader: R,
    buffer: BytesMut,
}

impl<R: AsyncRead + Unpin> FrameReader<R> {
    pub fn new(reader: R) -> Self {
        Self { reader, buffer: BytesMut::new() }
    }

    /// The next frame, or [`RemoteError::Closed`] at the end of the stream. It is cancel-safe.
    pub async fn read_frame<M: DeserializeOwned>(&mut self) -> Result<Frame<M>, RemoteError> {
        loop {
            if let Some(frame) = decode_frame(&mut self.buffer)? {
                if frame.size > 8 * READ_BYTES {
                    // An idle connection must not keep the allocation of its largest frame.
                    self.buffer = BytesMut::from(&self.buffer[..]);
                }
                return Ok(frame);
            }
            self.buffer.reserve(READ_BYTES);
            if self.reader.read_buf(&mut self.buffer).await? == 0 {
                return Err(if self.buffer.is_empty() { RemoteError::Closed } else { RemoteError::Truncated });
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::remote::messages::{ClientMessage, Request, Response, ServerMessage};
    use proptest::prelude::*;
    use prx_core::ToolResult;
    use prx_core::executor::{ProcessEvent, ProcessRequest};
    use prx_core::limits::MAX_OUTPUT_BYTES;

    fn build_request(id: u64, command: &str) -> ClientMessage {
        ClientMessage::Request { id, request: Request::SpawnProcess(Box::new(ProcessRequest::new("/work", command))) }
    }

    fn build_end_event(output: String) -> ServerMessage {
        ServerMessage::Event { id: 1, event: ProcessEvent::Ended(Box::new(ToolResult::ok(output))) }
    }

    /// Decodes `bytes` to the end, and checks that each step consumes exactly one frame or nothing.
    fn check_decoding<M: DeserializeOwned>(bytes: &[u8]) {
        let mut buffer = BytesMut::from(bytes);
        loop {
            let length = buffer.len();
            match decode_frame::<M>(&mut buffer) {
                Ok(Some(frame)) => assert!(frame.size > HEADER_BYTES && buffer.len() + frame.size == length),
                Ok(None) => return assert_eq!(buffer.len(), length),
                Err(error) => {
                    let text = error.to_string();
                    return assert!(text.len() < 1000 && !text.contains(char::is_control), "{text}");
                }
            }
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn frames_survive_any_chunking(
            inputs in prop::collection::vec((any::<u64>(), any::<String>(), any::<Vec<u8>>()), 0..6),
            chunk_size in 1..300_usize,
        ) {
            let expected: Vec<_> = inputs.into_iter().map(|(id, command, payload)| (build_request(id, &command), payload)).collect();
            let bytes: Vec<u8> = expected.iter().flat_map(|(message, payload)| encode_frame(message, payload).unwrap()).collect();
            let (mut buffer, mut decoded) = (BytesMut::new(), Vec::new());
            for chunk in bytes.chunks(chunk_size) {
                buffer.extend_from_slice(chunk);
                while let Some(frame) = decode_frame::<ClientMessage>(&mut buffer).unwrap() {
                    decoded.push((frame.message, frame.payload.to_vec()));
                }
            }
            prop_assert_eq!(decoded, expected);
            prop_assert!(buffer.is_empty());
        }

        #[test]
        fn corrupted_frames_give_a_frame_or_a_short_error(
            text in any::<String>(),
            edits in prop::collection::vec(any::<(prop::sample::Index, u8)>(), 1..4),
            noise in any::<Vec<u8>>(),
        ) {
            let corrupt = |frame: Vec<u8>| {
                let mut bytes = [&frame[..], &frame, &noise].concat();
                for (index, byte) in &edits {
                    *index.get_mut(&mut bytes) = *byte;
                }
                bytes
            };
            check_decoding::<ClientMessage>(&corrupt(encode_frame(&build_request(1, &text), &noise).unwrap()));
            check_decoding::<ServerMessage>(&corrupt(encode_frame(&text.repeat(100), &[]).unwrap()));
            check_decoding::<ServerMessage>(&corrupt(encode_frame(&build_end_event(text), &[]).unwrap()));
            check_decoding::<ServerMessage>(&noise);
        }
    }

    #[test]
    fn the_size_limit_is_exact_and_fits_the_largest_result() {
        let message = ServerMessage::Response { id: 1, response: Response::Done };
        let mut payload = vec![0; MAX_FRAME_BYTES - encode_frame(&message, &[]).unwrap().len()];
        let mut frame = BytesMut::from(&encode_frame(&message, &payload).unwrap()[..]);
        assert_eq!(decode_frame::<ServerMessage>(&mut frame.clone()).unwrap().unwrap().size, MAX_FRAME_BYTES);
        payload.push(0);
        assert!(matches!(encode_frame(&message, &payload), Err(RemoteError::Oversized { .. })));
        frame.truncate(HEADER_BYTES);
        frame[3] += 1;
        assert!(matches!(decode_frame::<ServerMessage>(&mut frame), Err(RemoteError::Oversized { .. })));
        assert!(encode_frame(&build_end_event("\0".repeat(MAX_OUTPUT_BYTES)), &[]).is_ok());
    }

    #[test]
    fn deep_nesting_is_an_error() {
        let message = format!(r#"{{"response":{{"id":1,"response":{{"description":{}"#, "[".repeat(100_000));
        let header = [u32::try_from(message.len()).unwrap().to_be_bytes(), [0; 4]].concat();
        let mut buffer = BytesMut::from(&[&header, message.as_bytes()].concat()[..]);
        let error = decode_frame::<ServerMessage>(&mut buffer).unwrap_err();
        assert!(error.to_string().contains("recursion limit"), "{error}");
    }
}
