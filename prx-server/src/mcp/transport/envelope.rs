//! Recovering the `id` and the kind of a JSON-RPC message that cannot be parsed.
//!
//! A client waits forever for a request unless the error response has its `id`. Some clients write `id` after `params`,
//! so it can follow the invalid text or 100 MB of it. The scanner therefore tracks only strings and nesting depth, in
//! constant memory.

use rmcp::model::RequestId;
use serde::de::DeserializeOwned;

/// A top-level key or value that is longer than this is not captured.
const MAX_TOKEN_BYTES: usize = 1024;

/// The top-level members that identify a message.
#[derive(Debug, Default, PartialEq)]
pub(super) struct Envelope {
    pub id: Option<RequestId>,
    /// Whether there is an `id` member, valid or not.
    has_id: bool,
    has_method: bool,
    has_result_or_error: bool,
    /// Whether the top-level value was closed. Otherwise the `id` may have been truncated.
    is_complete: bool,
}

impl Envelope {
    pub fn scan(line: &[u8]) -> Self {
        let mut scanner = EnvelopeScanner::default();
        scanner.scan_chunk(line);
        scanner.envelope
    }

    pub fn is_notification(&self) -> bool {
        self.has_method && !self.has_id && self.is_complete
    }

    pub fn is_response(&self) -> bool {
        self.has_result_or_error && !self.has_method
    }
}

/// Builds an [`Envelope`] from the chunks of one line.
#[derive(Default)]
pub(super) struct EnvelopeScanner {
    pub envelope: Envelope,
    depth: usize,
    is_in_string: bool,
    is_escaped: bool,
    is_in_id_value: bool,
    /// The text since the last top-level delimiter.
    token: Vec<u8>,
}

impl EnvelopeScanner {
    pub fn scan_chunk(&mut self, chunk: &[u8]) {
        for &byte in chunk {
            if self.envelope.is_complete || (self.envelope.id.is_some() && self.envelope.has_method) {
                return;
            }
            self.scan_byte(byte);
        }
    }

    fn scan_byte(&mut self, byte: u8) {
        if self.is_in_string {
            self.is_in_string = self.is_escaped || byte != b'"';
            self.is_escaped = !self.is_escaped && byte == b'\\';
        } else {
            match (byte, self.depth) {
                (b'{' | b'[', 0) => return self.depth = 1,
                (_, 0) | (b' ' | b'\t' | b'\r', _) => return,
                (b':', 1) => return self.finish_key(),
                (b',', 1) => return self.finish_value(),
                (b'}' | b']', 1) => {
                    self.envelope.is_complete = true;
                    return self.finish_value();
                }
                (b'{' | b'[', _) => self.depth += 1,
                (b'}' | b']', _) => self.depth -= 1,
                (b'"', _) => self.is_in_string = true,
                _ => {}
            }
        }
        if self.token.len() <= MAX_TOKEN_BYTES {
            self.token.push(byte);
        }
    }

    fn finish_key(&mut self) {
        match self.take_token::<String>().as_deref() {
            Some("id") => (self.envelope.has_id, self.is_in_id_value) = (true, true),
            Some("method") => self.envelope.has_method = true,
            Some("result" | "error") => self.envelope.has_result_or_error = true,
            _ => {}
        }
    }

    fn finish_value(&mut self) {
        if std::mem::take(&mut self.is_in_id_value) {
            self.envelope.id = self.take_token();
        }
        self.token.clear();
    }

    fn take_token<T: DeserializeOwned>(&mut self) -> Option<T> {
        let token = std::mem::take(&mut self.token);
        serde_json::from_slice(&token).ok().filter(|_| token.len() <= MAX_TOKEN_BYTES)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use serde_json::json;

    #[test]
    fn messages_are_classified_without_being_parsed() {
        assert!(Envelope::scan(br#"{"method": "a", "params": {"id": 1, "b": "\ud83d"}}"#).is_notification());
        assert!(!Envelope::scan(br#"{"method": "a", "params": {"#).is_notification());
        assert!(!Envelope::scan(br#"{"method": "a", "id": null}"#).is_notification());
        assert!(Envelope::scan(br#"{"result": {"method": NaN}, "id": 1}"#).is_response());
        assert_eq!(Envelope::scan(br#"{"method": "a", "id": 12"#).id, None);
        assert_eq!(Envelope::scan(br#"[{"id": 1, "method": "a"}]"#).id, None);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn the_id_is_found_in_any_position_and_chunking(
            id in prop_oneof![any::<i64>().prop_map(|id| json!(id)), r#"[a ",:}\\é]{0,9}"#.prop_map(|id| json!(id))],
            text in r#"["\\{}\[\]:, id]{0,30}"#,
            id_index in 0..3_usize,
            chunk_size in 1..40_usize,
        ) {
            let params = json!({ "id": 0, "text": [text, { "id": text }] });
            let mut members = vec![r#""method": "a""#.to_owned(), format!(r#""params": {params}"#)];
            members.insert(id_index, format!(r#""id" : {id} "#));
            let mut scanner = EnvelopeScanner::default();
            for chunk in format!("{{{}}}", members.join(",")).as_bytes().chunks(chunk_size) {
                scanner.scan_chunk(chunk);
            }
            prop_assert_eq!(json!(scanner.envelope.id), id);
        }
    }
}
