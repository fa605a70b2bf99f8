//! Encoding and folding the headers that hold a caller's text.
//!
//! lettre folds neither address lists nor long words, and passes on text that a reader would decode as an RFC 2047
//! encoded word. Here a value becomes a list of short words, and lines are folded between them.

use base64::prelude::{BASE64_STANDARD, Engine};
use lettre::message::header::{HeaderName, HeaderValue};
use lettre::message::{Mailbox, Mailboxes};

/// The limit for a line with an encoded word (RFC 2047). Only an address can exceed it, as none can be folded.
const MAX_LINE_BYTES: usize = 76;
/// A word of this length fits after `Subject: `, or in quotes after `From: `.
const MAX_WORD_BYTES: usize = 64;
/// The most text whose encoded word has at most `MAX_WORD_BYTES`.
const MAX_ENCODED_TEXT_BYTES: usize = 39;

pub(super) fn build_subject_header(subject: &str) -> HeaderValue {
    let words = if needs_encoding(subject) { encode_words(subject) } else { split_words(subject) };
    fold_header("Subject", subject.into(), &words)
}

pub(super) fn build_address_header(header_name: &'static str, mailboxes: &[Mailbox]) -> HeaderValue {
    let mut words = Vec::new();
    for (index, mailbox) in mailboxes.iter().enumerate() {
        let separator = if index + 1 < mailboxes.len() { "," } else { "" };
        match mailbox.name.as_deref().map(str::trim).filter(|name| !name.is_empty()) {
            Some(name) => {
                words.extend(encode_display_name(name));
                words.push(format!("<{}>{separator}", mailbox.email));
            }
            None => words.push(format!("{}{separator}", mailbox.email)),
        }
    }
    fold_header(header_name, Mailboxes::from(mailboxes.to_vec()).to_string(), &words)
}

fn encode_display_name(name: &str) -> Vec<String> {
    let escaped = name.replace('\\', r"\\").replace('"', "\\\"");
    if needs_encoding(&escaped) { encode_words(name) } else { split_words(&format!("\"{escaped}\"")) }
}

/// Whether `text` would be too long for a line, or be read as other text, if it were only folded at its spaces.
fn needs_encoding(text: &str) -> bool {
    text.bytes().any(|byte| !matches!(byte, b' '..=b'~'))
        || text.contains("=?")
        || text.contains("  ")
        || text.split(' ').any(|word| word.len() > MAX_WORD_BYTES)
}

fn split_words(text: &str) -> Vec<String> {
    text.split(' ').map(String::from).collect()
}

/// `text` as RFC 2047 encoded words, which a reader joins without the spaces between them.
fn encode_words(mut text: &str) -> Vec<String> {
    let mut words = Vec::new();
    while !text.is_empty() {
        let (part, rest) = text.split_at(text.floor_char_boundary(MAX_ENCODED_TEXT_BYTES));
        words.push(format!("=?utf-8?b?{}?=", BASE64_STANDARD.encode(part)));
        text = rest;
    }
    words
}

fn fold_header(name: &'static str, raw_value: String, words: &[String]) -> HeaderValue {
    let (mut folded, mut line_length) = (String::new(), name.len() + ": ".len());
    for (index, word) in words.iter().enumerate() {
        if index > 0 {
            if line_length + 1 + word.len() > MAX_LINE_BYTES {
                folded.push_str("\r\n");
                line_length = 0;
            }
            folded.push(' ');
            line_length += 1;
        }
        folded.push_str(word);
        line_length += word.len();
    }
    // No word holds a line break: text with one is encoded, and an address has none.
    HeaderValue::dangerous_new_pre_encoded(HeaderName::new_from_ascii_str(name), raw_value, folded)
}
