//! Serde adapters, for `#[serde(with = ...)]`, for data that need not be UTF-8.
//!
//! Valid UTF-8 is written as a string, and anything else as bytes. Reading needs a self-describing format.

use serde::{Deserialize, Deserializer, Serializer};

fn serialize_bytes<S: Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
    match str::from_utf8(bytes) {
        Ok(text) => serializer.serialize_str(text),
        Err(_) => serializer.serialize_bytes(bytes),
    }
}

fn deserialize_bytes<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<u8>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged)]
    enum Encoded {
        Text(String),
        Bytes(Vec<u8>),
    }

    Ok(match Encoded::deserialize(deserializer)? {
        Encoded::Text(text) => text.into_bytes(),
        Encoded::Bytes(bytes) => bytes,
    })
}

/// For a `PathBuf`.
pub mod path {
    use serde::{Deserializer, Serializer};
    use std::ffi::OsString;
    use std::os::unix::ffi::{OsStrExt, OsStringExt};
    use std::path::{Path, PathBuf};

    /// Writes `path`.
    pub fn serialize<S: Serializer>(path: &Path, serializer: S) -> Result<S::Ok, S::Error> {
        super::serialize_bytes(path.as_os_str().as_bytes(), serializer)
    }

    /// Reads a path.
    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<PathBuf, D::Error> {
        super::deserialize_bytes(deserializer).map(|bytes| OsString::from_vec(bytes).into())
    }
}

/// For a buffer that converts from `Vec<u8>`.
pub mod buffer {
    use serde::{Deserializer, Serializer};

    /// Writes `bytes`.
    pub fn serialize<S: Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
        super::serialize_bytes(bytes, serializer)
    }

    /// Reads a buffer.
    pub fn deserialize<'de, D: Deserializer<'de>, T: From<Vec<u8>>>(deserializer: D) -> Result<T, D::Error> {
        super::deserialize_bytes(deserializer).map(T::from)
    }
}
