//! Masking secrets of well-known shapes, in one pass and with no pattern to compile.
//!
//! A mask must not become a place to hide a command, so it never covers a substitution or a second command.

use std::borrow::Cow;
use std::ops::Range;

/// What stands in place of a secret.
pub(super) const MASK: &str = "[masked]";

const MAX_USER_BYTES: usize = 128;
/// How far into a text its quotes are counted. Each count starts at the beginning.
const MAX_COUNTED_BYTES: usize = 4096;

/// How tokens start, and how many characters must follow.
#[rustfmt::skip]
const TOKEN_PREFIXES: &[(&str, usize)] = &[
    ("AKIA", 16), ("ASIA", 16), ("AIza", 30), ("ya29.", 20), ("GOCSPX-", 20), ("AGE-SECRET-KEY-", 20),
    ("ghp_", 16), ("gho_", 16), ("ghu_", 16), ("ghs_", 16), ("ghr_", 16), ("github_pat_", 16), ("glpat-", 16),
    ("sk-", 16), ("sk_live_", 10), ("sk_test_", 10), ("rk_live_", 10), ("rk_test_", 10), ("whsec_", 16),
    ("xoxa-", 10), ("xoxb-", 10), ("xoxp-", 10), ("xoxr-", 10), ("xoxs-", 10), ("xapp-", 10),
    ("npm_", 30), ("pypi-", 30), ("hf_", 30), ("dop_v1_", 30), ("dckr_pat_", 20), ("hvs.", 20), ("SG.", 30),
    ("eyJ", 30),
];

/// How the names of variables, options, headers and fields that hold a secret end.
#[rustfmt::skip]
const SECRET_NAME_ENDINGS: &[&str] = &[
    "password", "passwd", "passphrase", "_pass", "_pwd", "secret", "token", "credential", "credentials",
    "authorization", "cookie", "apikey", "api_key", "access_key", "accesskey", "secret_key", "secretkey",
    "private_key", "privatekey", "account_key", "accountkey",
];

/// `text` with `[masked]` in place of tokens, private keys, passwords in URLs and the values of secret names.
pub fn mask_secrets(text: &str) -> Cow<'_, str> {
    mask_until(text, usize::MAX)
}

/// The first `limit` bytes of the masked text. A secret that lies across the cut is masked too.
pub(super) fn masked_start(text: &str, limit: usize) -> String {
    let masked = mask_until(text, limit);
    masked[..masked.floor_char_boundary(limit)].to_owned()
}

/// Masks `text` until the result has `enough` bytes; the rest is left out or left as it is.
fn mask_until(text: &str, enough: usize) -> Cow<'_, str> {
    let mut masked = String::new();
    let (mut copied, mut at) = (0, 0);
    while at < text.len() && masked.len() + (at - copied) < enough {
        let word_end = at + run(&text.as_bytes()[at..], is_word);
        if word_end == at {
            // The letter of an escape such as `\n` is no part of the next word.
            at += if matches!(text.as_bytes()[at..], [b'\\', b'n' | b'r' | b't', ..]) { 2 } else { 1 };
        } else if let Some(secret) = secret_at(text, at..word_end).filter(|secret| !secret.is_empty()) {
            let is_cookie = text[at..word_end].eq_ignore_ascii_case("cookie");
            let next = |last: &Range<usize>| next_cookie(text, last.end).filter(|_| is_cookie);
            for secret in std::iter::successors(Some(secret), next) {
                masked.extend([&text[copied..secret.start], MASK]);
                (copied, at) = (secret.end, secret.end);
            }
        } else {
            at = word_end;
        }
    }
    if copied == 0 { text.into() } else { (masked + &text[copied..text.ceil_char_boundary(at)]).into() }
}

/// The secret that `word` holds or announces.
fn secret_at(text: &str, word: Range<usize>) -> Option<Range<usize>> {
    if let Some(token) = token_in(text, word.clone()) {
        return Some(token);
    }
    let (before, name, rest) = (&text[..word.start], &text[word.clone()], &text[word.end..]);
    let within_rest = match name {
        _ if rest.starts_with("://") => url_password(before, rest),
        "-----BEGIN" => private_key(rest),
        "-u" | "--user" | "--proxy-user" => login_password(rest),
        "Bearer" | "bearer" => Some(after_spaces(rest, 0)).map(|at| plain_value(rest, at)).filter(|it| it.len() >= 16),
        _ if is_secret_name(name) => named_value(before, name, rest),
        _ => None,
    }?;
    Some(word.end + within_rest.start..word.end + within_rest.end)
}

/// A token at the start of `word`, or after a `-` or `_` in it.
fn token_in(text: &str, word: Range<usize>) -> Option<Range<usize>> {
    let bytes = text.as_bytes();
    word.clone().filter(|&at| at == word.start || matches!(bytes[at - 1], b'-' | b'_')).find_map(|at| {
        let starts_here =
            |prefix: &str| prefix.as_bytes()[0] == bytes[at] && bytes[at..].starts_with(prefix.as_bytes());
        let (prefix, least) = TOKEN_PREFIXES.iter().find(|(prefix, _)| starts_here(prefix))?;
        let dotted = prefix.ends_with('.') || *prefix == "eyJ";
        let body = at + prefix.len();
        let end = body + run(&bytes[body..], |byte| is_word(byte) || (dotted && byte == b'.'));
        (end - body >= *least).then_some(at..end)
    })
}

/// Whether `name` is that of something secret, such as `GITHUB_TOKEN` or `X-Api-Key`.
pub(super) fn is_secret_name(name: &str) -> bool {
    let normal = |byte: u8| if byte == b'-' { b'_' } else { byte.to_ascii_lowercase() };
    SECRET_NAME_ENDINGS.iter().any(|ending| ending.bytes().rev().eq(name.bytes().rev().map(normal).take(ending.len())))
}

/// The value in `NAME=value`, `"name": "value"`, `Name: Bearer value` or `--name value`.
fn named_value(before: &str, name: &str, rest: &str) -> Option<Range<usize>> {
    let bytes = rest.as_bytes();
    let sign = after_spaces(rest, run(bytes, |byte| matches!(byte, b'"' | b'\'' | b'\\')));
    let mut start = match bytes.get(sign)? {
        // After `NAME= ` comes a command, not a value.
        b'=' if sign == 0 => 1,
        b'=' | b':' => after_spaces(rest, sign + 1),
        &first if name.starts_with("--") && bytes[0] == b' ' && first != b'-' => sign,
        _ => return None,
    };
    start += usize::from(matches!(bytes[start..], [b'\\', b'"', ..]));
    if let Some(&quote @ (b'"' | b'\'')) = bytes.get(start) {
        start += 1;
        let value = &rest[start..start + run(&bytes[start..], |byte| byte != quote && byte != b'\n')];
        let expands = value.contains("$(") || value.contains('`') || value.starts_with('$');
        // In `echo "token="; rm a; echo ""` the quote closes a string.
        let opens = || {
            has_open_quote([before, &rest[..start - 1]], quote) == Some(false)
                && !rest[..start - 1].ends_with('\\')
                && !value.contains(['"', '\''])
        };
        let could_be_commands = value.contains(' ') && value.contains([';', '|', '&']) && !opens();
        if !expands && !could_be_commands {
            return Some(start..start + value.len());
        }
    }
    let value = plain_value(rest, start);
    let is_scheme = ["bearer", "basic", "token"].iter().any(|scheme| rest[value.clone()].eq_ignore_ascii_case(scheme));
    let credentials = plain_value(rest, after_spaces(rest, value.end));
    let has_scheme = name.to_ascii_lowercase().ends_with("authorization") && !credentials.is_empty();
    Some(match bytes[sign] {
        b':' if is_scheme => credentials,
        b':' if has_scheme => value.start..credentials.end,
        _ => value,
    })
}

/// The value in a `; name=value` at `start`.
fn next_cookie(text: &str, start: usize) -> Option<Range<usize>> {
    let name = after_spaces(text, start + text[start..].starts_with(';').then_some(1)?);
    let sign = name + run(&text.as_bytes()[name..], |byte| is_word(byte) || byte == b'.');
    text[sign..].starts_with('=').then(|| plain_value(text, sign + 1)).filter(|value| !value.is_empty())
}

/// Whether the pieces of a text's start hold an odd number of `quote`. `None` if they are too long to count.
fn has_open_quote(pieces: [&str; 2], quote: u8) -> Option<bool> {
    let count = || pieces.iter().flat_map(|piece| piece.bytes()).filter(|&byte| byte == quote).count();
    (pieces[0].len() + pieces[1].len() <= MAX_COUNTED_BYTES).then(|| count() % 2 == 1)
}

/// The unquoted value at `start`. A reference such as `$TOKEN` is none.
fn plain_value(text: &str, start: usize) -> Range<usize> {
    let bytes = &text.as_bytes()[start..];
    if bytes.starts_with(b"$") {
        return start..start;
    }
    start..start + run(bytes, |byte| byte > b' ' && !b"\"'`;&|<>()\\".contains(&byte))
}

/// The password in `://user:password@host`.
fn url_password(before: &str, rest: &str) -> Option<Range<usize>> {
    let is_quoted = b"\"'".iter().any(|&quote| has_open_quote([before, ""], quote) == Some(true));
    let ends: &[u8] = if is_quoted { b"/\"'`(|" } else { b"/\"'`(|;&<>" };
    let authority = &rest[..3 + run(&rest.as_bytes()[3..], |byte| byte > b' ' && !ends.contains(&byte))];
    let at_sign = authority.rfind('@')?;
    Some(3 + authority[3..at_sign].find(':')? + 1..at_sign)
}

/// The password in `-u user:password`. `1000:1000` is a user and a group.
fn login_password(rest: &str) -> Option<Range<usize>> {
    let user = run(rest.as_bytes(), |byte| b" =\"'".contains(&byte));
    // Without a bound, a long run of `-u=` would be read to its end at each repeat.
    let name = plain_value(&rest[..rest.floor_char_boundary(user + MAX_USER_BYTES)], user);
    let password = plain_value(rest, user + rest[name].find(':')? + 1);
    (!rest[password.clone()].bytes().all(|byte| byte.is_ascii_digit() || byte == b'$')).then_some(password)
}

/// The body of a PEM private key, also where its line breaks are written `\n` or its end is cut off.
fn private_key(rest: &str) -> Option<Range<usize>> {
    let bytes = rest.as_bytes();
    let label = run(bytes, |byte| byte.is_ascii_uppercase() || byte.is_ascii_digit() || byte == b' ');
    if !rest[..label].contains("PRIVATE KEY") || !rest[label..].starts_with("-----") {
        return None;
    }
    let after_breaks = |mut at: usize| loop {
        match bytes[at..] {
            [b'\\', b'n' | b'r', ..] => at += 2,
            [byte, ..] if byte.is_ascii_whitespace() => at += 1,
            _ => return at,
        }
    };
    let start = after_breaks(label + "-----".len());
    let (mut line, mut end) = (start, start);
    loop {
        let header = ["Proc-Type: ", "DEK-Info: "].iter().find(|header| rest[line..].starts_with(**header));
        let data = line + header.map_or(0, |header| header.len());
        let is_data = |byte: u8| byte.is_ascii_alphanumeric() || b"+/=".contains(&byte);
        let line_end = data + run(&bytes[data..], |byte| is_data(byte) || (header.is_some() && b",-".contains(&byte)));
        let next = after_breaks(line_end);
        let is_last = next == rest.len() || rest[next..].starts_with("-----END") || bytes[next] == b'=';
        if line_end == line || !(header.is_some() || line_end - line >= 16 || is_last) {
            return Some(start..end);
        }
        (line, end) = (next, line_end);
    }
}

fn is_word(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-')
}

fn after_spaces(text: &str, start: usize) -> usize {
    start + run(&text.as_bytes()[start..], |byte| byte == b' ')
}

/// How many leading bytes pass `test`.
fn run(bytes: &[u8], test: impl Fn(u8) -> bool) -> usize {
    bytes.iter().position(|&byte| !test(byte)).unwrap_or(bytes.len())
}
