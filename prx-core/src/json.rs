//! Strict parsing of untrusted JSON text, shared by `prx call`, MCP and HTTP so that all three refuse the same input
//! with the same message.

use crate::text::truncate_for_display;
use serde::de::{self, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::Value;
use std::collections::BTreeSet;
use std::fmt;

/// The maximum nesting of arrays and objects. It is below serde_json's limit of 128, so that a stored record that
/// embeds an accepted value can still be parsed.
pub const MAX_DEPTH: usize = 100;

/// Why text was refused. Each message is a predicate, to follow a subject such as "the message".
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum JsonError {
    /// The bytes are not UTF-8, or contain NUL as UTF-16 text does.
    #[error("is not UTF-8 text; send it in the UTF-8 encoding")]
    Encoding,
    /// A `\u` escape is half of a surrogate pair, as when a client truncates a string inside an emoji.
    #[error(
        "is not valid JSON: a string has a lone UTF-16 surrogate at line {line} column {column}; \
         send both halves of the pair, or neither"
    )]
    LoneSurrogate {
        /// The line, from 1.
        line: usize,
        /// The column, from 1.
        column: usize,
    },
    /// A syntax error, a duplicate key, or nesting beyond [`MAX_DEPTH`].
    #[error("is not valid JSON: {cause}")]
    Invalid {
        /// The parser's error.
        cause: serde_json::Error,
    },
}

impl From<serde_json::Error> for JsonError {
    fn from(cause: serde_json::Error) -> Self {
        // serde_json has no public error codes. It uses these two messages for unpaired surrogates only.
        let message = cause.to_string();
        if message.starts_with("lone leading surrogate") || message.starts_with("unexpected end of hex escape") {
            return Self::LoneSurrogate { line: cause.line(), column: cause.column() };
        }
        Self::Invalid { cause }
    }
}

/// Decodes `bytes` as UTF-8, without a leading byte-order mark.
pub fn decode_text(bytes: &[u8]) -> Result<&str, JsonError> {
    match str::from_utf8(bytes) {
        Ok(text) if !text.contains('\0') => Ok(text.trim_start_matches('\u{feff}')),
        _ => Err(JsonError::Encoding),
    }
}

/// Parses `text` as one JSON value.
///
/// A duplicate key is refused, since another program that validated `text` may have used the other value.
pub fn parse_strict(text: &str) -> Result<Value, JsonError> {
    Validator { depth: 0 }.deserialize(&mut serde_json::Deserializer::from_str(text))?;
    Ok(serde_json::from_str(text)?)
}

/// Visits a value that is inside `depth` containers, and fails on duplicate keys and excessive nesting.
#[derive(Clone, Copy)]
struct Validator {
    depth: usize,
}

impl Validator {
    fn enter_container<E: de::Error>(self) -> Result<Self, E> {
        if self.depth == MAX_DEPTH {
            return Err(E::custom(format_args!("nesting exceeds the depth limit of {MAX_DEPTH} levels")));
        }
        Ok(Self { depth: self.depth + 1 })
    }
}

impl<'de> DeserializeSeed<'de> for Validator {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

macro_rules! accept_scalars {
    ($($method:ident($($scalar:ty)?)),*) => {
        $(fn $method<E>(self $(, _: $scalar)?) -> Result<(), E> { Ok(()) })*
    };
}

impl<'de> Visitor<'de> for Validator {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a JSON value")
    }

    accept_scalars!(visit_unit(), visit_bool(bool), visit_i64(i64), visit_u64(u64), visit_f64(f64), visit_str(&str));

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        let nested = self.enter_container()?;
        while items.next_element_seed(nested)?.is_some() {}
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<(), A::Error> {
        let nested = self.enter_container()?;
        let mut keys = BTreeSet::new();
        while let Some(key) = members.next_key::<String>()? {
            members.next_value_seed(nested)?;
            if let Some(key) = keys.replace(key) {
                return Err(de::Error::custom(format_args!("the key `{}` appears twice", truncate_for_display(&key))));
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nesting_is_accepted_up_to_the_limit() {
        let build_nested = |depth| "[".repeat(depth) + &"]".repeat(depth);
        assert!(parse_strict(&build_nested(MAX_DEPTH)).is_ok());
        let message = parse_strict(&build_nested(MAX_DEPTH + 1)).unwrap_err().to_string();
        assert!(message.contains("limit of 100 levels"), "{message}");
    }

    #[test]
    fn every_form_of_lone_surrogate_is_identified() {
        for text in [r#""\ud83d""#, r#""\ud83d x""#, r#""\ud83d\n""#, r#""\ud83d\u0041""#, r#"{"\ude00": 1}"#] {
            assert!(matches!(parse_strict(text), Err(JsonError::LoneSurrogate { line: 1, .. })), "{text}");
        }
        assert_eq!(parse_strict(r#""\ud83d\ude00""#).unwrap(), "\u{1f600}");
        assert!(matches!(parse_strict(r#""\u12""#), Err(JsonError::Invalid { .. })));
    }
}
