//! Decoding newline-delimited JSON-RPC messages, with an error for each line that is not one.

use super::envelope::{Envelope, EnvelopeScanner};
use prx_core::json::{decode_text, parse_strict};
use rmcp::ErrorData;
use rmcp::model::ClientJsonRpcMessage;
use serde_json::Value;

const MAX_MESSAGE_MIB: usize = 16;
const MAX_MESSAGE_BYTES: usize = MAX_MESSAGE_MIB << 20;

/// A line that is not a valid message.
pub(super) struct DecodeError {
    pub envelope: Envelope,
    pub error: ErrorData,
}

pub(super) type Decoded = Result<ClientJsonRpcMessage, Box<DecodeError>>;

/// The part of the current line that has been received.
pub(super) enum LineDecoder {
    Buffering(Vec<u8>),
    /// The line exceeds [`MAX_MESSAGE_BYTES`], and only its envelope is kept.
    Discarding(EnvelopeScanner),
}

impl Default for LineDecoder {
    fn default() -> Self {
        Self::Buffering(Vec::new())
    }
}

impl LineDecoder {
    /// Appends `chunk`, which contains no line feed, to the current line.
    pub fn append_chunk(&mut self, chunk: &[u8]) {
        match self {
            Self::Buffering(line) if line.len() + chunk.len() <= MAX_MESSAGE_BYTES => line.extend_from_slice(chunk),
            Self::Buffering(line) => {
                let mut scanner = EnvelopeScanner::default();
                scanner.scan_chunk(line);
                scanner.scan_chunk(chunk);
                *self = Self::Discarding(scanner);
            }
            Self::Discarding(scanner) => scanner.scan_chunk(chunk),
        }
    }

    /// Decodes the current line and starts the next. Returns `None` for a blank line.
    pub fn finish_line(&mut self) -> Option<Decoded> {
        let (envelope, error) = match std::mem::take(self) {
            Self::Buffering(line) if line.trim_ascii().is_empty() => return None,
            Self::Buffering(line) => match parse_message(&line) {
                Ok(message) => return Some(Ok(message)),
                Err(error) => (Envelope::scan(&line), error),
            },
            Self::Discarding(scanner) => {
                let message = format!(
                    "the message is larger than the limit of {MAX_MESSAGE_MIB} MiB ({MAX_MESSAGE_BYTES} bytes); \
                     send less in one call"
                );
                (scanner.envelope, ErrorData::invalid_request(message, None))
            }
        };
        Some(Err(Box::new(DecodeError { envelope, error })))
    }
}

fn parse_message(line: &[u8]) -> Result<ClientJsonRpcMessage, ErrorData> {
    let value = decode_text(line)
        .and_then(parse_strict)
        .map_err(|error| ErrorData::parse_error(format!("the message {error}"), None))?;
    let cause = match &value {
        Value::Array(_) => "is a batch, which is not supported; send each request on its own line",
        _ if !value.is_object() => "is not a JSON object",
        _ if value["jsonrpc"] != "2.0" => "needs `\"jsonrpc\": \"2.0\"`",
        // rmcp would take a request with such an `id` for a notification, and send no response.
        _ if value.get("method").and(value.get("id")).is_some_and(|id| !id.is_string() && !id.is_i64()) => {
            "needs a string or an integer as its `id`"
        }
        _ => match serde_json::from_value(value) {
            Ok(message) => return Ok(message),
            // The message type is an untagged enum, so serde's error names no field.
            Err(_) => "needs a string as its `method`, and objects as its `params` and `params._meta`",
        },
    };
    Err(ErrorData::invalid_request(format!("the message {cause}"), None))
}
