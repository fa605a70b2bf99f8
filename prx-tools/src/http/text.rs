//! Converting a response body to UTF-8 text.

use encoding_rs::{CoderResult, Decoder, Encoding, UTF_8};
use hyper::header::{CONTENT_TYPE, HeaderMap};
use prx_core::text::truncate_for_display;

/// Decodes a body by its byte order mark, or else by the charset in `Content-Type`, or else as UTF-8.
pub(super) struct TextDecoder {
    decoder: Decoder,
    /// The declared charset, if it is not one of the WHATWG Encoding Standard.
    unknown_charset: Option<String>,
    has_invalid_bytes: bool,
    byte_count: u64,
    text: String,
}

/// What a body turned out to be.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Content {
    /// `note` says why `text` may differ from what the server meant.
    Text {
        text: String,
        note: Option<String>,
    },
    Binary {
        byte_count: u64,
    },
    UnsupportedCharset {
        charset: String,
        byte_count: u64,
    },
}

impl TextDecoder {
    pub fn new(headers: &HeaderMap) -> Self {
        let charset = parse_charset(headers);
        let encoding = charset.as_ref().and_then(|label| Encoding::for_label_no_replacement(label.as_bytes()));
        Self {
            decoder: encoding.unwrap_or(UTF_8).new_decoder(),
            unknown_charset: charset.filter(|_| encoding.is_none()).as_deref().map(truncate_for_display),
            has_invalid_bytes: false,
            byte_count: 0,
            text: String::new(),
        }
    }

    pub fn get_text_length(&self) -> usize {
        self.text.len()
    }

    pub fn push(&mut self, bytes: &[u8]) {
        self.byte_count += bytes.len() as u64;
        self.decode(bytes, false);
    }

    /// Unless `is_complete`, a partial character at the end is dropped and does not count as invalid.
    pub fn finish(mut self, is_complete: bool) -> Content {
        if is_complete {
            self.decode(&[], true);
        }
        let (encoding, byte_count) = (self.decoder.encoding(), self.byte_count);
        // Valid UTF-8 is returned even with NUL in it, as nothing is lost. A single-byte charset accepts any bytes.
        let is_lossless = encoding == UTF_8 && !self.has_invalid_bytes;
        let has_nul = self.text.contains('\0');
        let note = match self.unknown_charset {
            Some(charset) if charset.eq_ignore_ascii_case("binary") && !is_lossless => {
                return Content::Binary { byte_count };
            }
            Some(charset) if has_nul || self.has_invalid_bytes => {
                return Content::UnsupportedCharset { charset, byte_count };
            }
            _ if has_nul && !is_lossless => return Content::Binary { byte_count },
            _ if self.has_invalid_bytes => {
                Some(format!("the body is not valid {}; U+FFFD replaces the invalid bytes", encoding.name()))
            }
            Some(charset) if byte_count > 0 => {
                Some(format!("the charset `{charset}` is unknown; the body was read as {}", encoding.name()))
            }
            _ => None,
        };
        Content::Text { text: self.text, note }
    }

    fn decode(&mut self, mut bytes: &[u8], is_last: bool) {
        loop {
            // The decoder writes only into spare capacity, and needs enough for one character.
            self.text.reserve(bytes.len() + 16);
            let (result, length, has_replaced) = self.decoder.decode_to_string(bytes, &mut self.text, is_last);
            self.has_invalid_bytes |= has_replaced;
            if result == CoderResult::InputEmpty {
                return;
            }
            bytes = &bytes[length..];
        }
    }
}

/// The `charset` parameter of the last `Content-Type` that has one.
fn parse_charset(headers: &HeaderMap) -> Option<String> {
    headers.get_all(CONTENT_TYPE).iter().rev().find_map(|value| {
        let value = String::from_utf8_lossy(value.as_bytes());
        let mut is_quoted = false;
        let parameters = value.split(|character| {
            is_quoted ^= character == '"';
            !is_quoted && matches!(character, ';' | ',')
        });
        parameters
            .filter_map(|parameter| parameter.split_once('='))
            .filter(|(name, _)| name.trim().eq_ignore_ascii_case("charset"))
            .map(|(_, label)| label.trim().trim_matches(['"', '\'']).to_owned())
            .find(|label| !label.is_empty())
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), ..Config::default() })]

        #[test]
        fn text_survives_any_chunk_boundary(text in "[a é日😀]{0,40}", chunk_size in 1..9_usize) {
            let utf16 = format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_be_bytes).collect();
            let gb18030 = encoding_rs::GB18030.encode(&text).0.into_owned();
            for (charset, bytes) in [("utf-8", text.clone().into_bytes()), ("latin1", utf16), ("gb18030", gb18030)] {
                let content_type = format!("text/plain; charset={charset}").parse().unwrap();
                let mut decoder = TextDecoder::new(&HeaderMap::from_iter([(CONTENT_TYPE, content_type)]));
                for chunk in bytes.chunks(chunk_size) {
                    decoder.push(chunk);
                }
                prop_assert_eq!(decoder.finish(true), Content::Text { text: text.clone(), note: None });
            }
        }
    }
}
