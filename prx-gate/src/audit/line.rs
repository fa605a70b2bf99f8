//! The format of one line: `{"v":1,"seq":…,"time":…,"event":…,…,"prev":…,"hash":…}`.

use super::error::AuditError;
use super::record::VERSION;
use crate::sha256_hex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use std::io::{self, BufRead, Read};
use std::path::Path;
use std::time::{SystemTime, UNIX_EPOCH};

pub(super) const HASH_DIGITS: usize = 64;
const HASH_KEY: &str = ",\"hash\":\"";
const ENDING: &str = "\"}\n";

/// The most that [`format_line`] adds to the fields.
pub(super) const FRAME_BYTES: usize = 224;

/// No line that prx writes is this long, so a reader never holds more.
pub(super) const MAX_LINE_BYTES: u64 = 1 << 20;

/// One line of the log.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Entry {
    /// The version of the format.
    pub v: u32,
    /// The line's number, counted from 1 across all files.
    pub seq: u64,
    /// When it was written, in UTC (RFC 3339).
    pub time: String,
    /// `start`, `end`, `denial`, `request`, `decision`, `connection` or `head_lost`.
    pub event: String,
    /// The call that it belongs to.
    #[serde(default)]
    pub call_id: String,
    /// The event's own fields.
    #[serde(flatten)]
    pub details: Map<String, Value>,
    /// The hash of the line before.
    pub prev: String,
    /// The SHA-256 of this line up to the comma before this field.
    pub hash: String,
}

impl Entry {
    /// The entry as one line of JSON that is safe to print.
    pub fn to_json(&self) -> String {
        prx_core::text::escape_json(serde_json::to_string(self).expect("plain data always serializes"))
    }
}

/// What ties an intact line into the chain.
#[derive(Deserialize)]
pub(super) struct Link<'a> {
    v: u32,
    pub seq: u64,
    pub event: &'a str,
    pub prev: &'a str,
    pub hash: &'a str,
}

impl<'a> Link<'a> {
    /// The link of `line`, if the line is complete and has the hash that it states.
    pub fn parse(line: &'a [u8]) -> Option<Self> {
        let (hashed, ending) = line.split_at(line.len().checked_sub(HASH_KEY.len() + HASH_DIGITS + ENDING.len())?);
        let stated = ending.strip_prefix(HASH_KEY.as_bytes())?.strip_suffix(ENDING.as_bytes())?;
        let link: Self = serde_json::from_slice(line).ok()?;
        (link.v == VERSION && sha256_hex(hashed).as_bytes() == stated).then_some(link)
    }
}

fn format_prefix(seq: u64) -> String {
    format!("{{\"v\":{VERSION},\"seq\":{seq},")
}

/// The line number `seq`, which holds `fields` (the members of a JSON object), with its hash.
pub(super) fn format_line(seq: u64, previous_hash: &str, fields: &str) -> (String, String) {
    let time = humantime::format_rfc3339_millis(SystemTime::now().max(UNIX_EPOCH));
    let mut line = format!("{}\"time\":\"{time}\",{fields},\"prev\":\"{previous_hash}\"", format_prefix(seq));
    let hash = sha256_hex(line.as_bytes());
    line.extend([HASH_KEY, &hash, ENDING]);
    (line, hash)
}

/// Whether `bytes` are what an interrupted write of line number `seq` leaves.
pub(super) fn is_torn(bytes: &[u8], seq: u64) -> bool {
    !bytes.ends_with(b"\n")
        && (bytes.len() as u64) < MAX_LINE_BYTES
        && bytes.iter().zip(format_prefix(seq).as_bytes()).all(|(found, expected)| found == expected)
}

pub(super) fn is_hash(text: &str) -> bool {
    text.len() == HASH_DIGITS && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// Fails if `json`, which could not be read, is of a later format.
pub(super) fn refuse_newer(json: &[u8], path: &Path) -> Result<(), AuditError> {
    #[derive(Deserialize)]
    struct Versioned {
        v: u32,
    }
    match serde_json::from_slice(json) {
        Ok(Versioned { v }) if v > VERSION => Err(AuditError::NewerVersion { path: path.to_owned(), version: v }),
        _ => Ok(()),
    }
}

/// Reads the next line, with its line feed, into `line`. False at the end.
pub(super) fn read_next(reader: &mut impl BufRead, line: &mut Vec<u8>) -> io::Result<bool> {
    line.clear();
    Ok(reader.take(MAX_LINE_BYTES).read_until(b'\n', line)? > 0)
}
