//! The patterns of git's `includeIf` conditions: `**`, `*`, `?`, `[…]` and backslash escapes, without named classes.

/// Longer than any real pattern, path or URL. Matching takes time in the product of both lengths.
const MAX_BYTES: usize = 4096;

enum Token<'a> {
    Star,
    AnyByte,
    Byte(u8),
    Class { members: &'a [u8], is_negated: bool },
}

/// Whether `text` matches `pattern`. Only a `**` component matches across a `/`.
pub(super) fn is_match(pattern: &[u8], text: &[u8]) -> bool {
    if pattern.len().max(text.len()) > MAX_BYTES {
        return false;
    }
    let [mut patterns, names] = [pattern, text].map(|bytes| bytes.split(|&byte| byte == b'/').collect::<Vec<_>>());
    // A trailing `**` needs at least one component.
    if patterns.last().is_some_and(|last| *last == b"**") {
        patterns.push(b"*");
    }
    match_sequence(&patterns, &names, |pattern| *pattern == b"**", |pattern, name| is_name_match(pattern, name))
}

fn is_name_match(pattern: &[u8], name: &[u8]) -> bool {
    let accepts_byte = |token: &Token<'_>, byte: &u8| match *token {
        Token::Star | Token::AnyByte => true,
        Token::Byte(expected) => expected == *byte,
        Token::Class { members, is_negated } => is_class_member(members, *byte) != is_negated,
    };
    match_sequence(&tokenize_pattern(pattern), name, |token| matches!(token, Token::Star), accepts_byte)
}

fn tokenize_pattern(mut pattern: &[u8]) -> Vec<Token<'_>> {
    let mut tokens = Vec::new();
    loop {
        let (token, rest) = match pattern {
            [] => return tokens,
            [b'*', rest @ ..] => (Token::Star, rest),
            [b'?', rest @ ..] => (Token::AnyByte, rest),
            [b'[', rest @ ..] => parse_class(rest).unwrap_or((Token::Byte(b'['), rest)),
            [b'\\', byte, rest @ ..] | [byte, rest @ ..] => (Token::Byte(*byte), rest),
        };
        tokens.push(token);
        pattern = rest;
    }
}

/// The class whose `[` precedes `pattern`, and the rest after its `]`.
fn parse_class(pattern: &[u8]) -> Option<(Token<'_>, &[u8])> {
    let is_negated = matches!(pattern.first()?, b'!' | b'^');
    let pattern = &pattern[usize::from(is_negated)..];
    let end = 1 + pattern.get(1..)?.iter().position(|&byte| byte == b']')?;
    Some((Token::Class { members: &pattern[..end], is_negated }, &pattern[end + 1..]))
}

fn is_class_member(mut members: &[u8], byte: u8) -> bool {
    loop {
        members = match members {
            [] => return false,
            [first, b'-', last, ..] if (*first..=*last).contains(&byte) => return true,
            [_, b'-', _, rest @ ..] => rest,
            [member, ..] if *member == byte => return true,
            [_, rest @ ..] => rest,
        };
    }
}

/// Whether `items` match `pattern`, in which an element that `is_repetition` stands for any number of them.
fn match_sequence<P, I>(
    pattern: &[P],
    items: &[I],
    is_repetition: impl Fn(&P) -> bool,
    accepts: impl Fn(&P, &I) -> bool,
) -> bool {
    // `matched[count]`: the pattern so far matches the first `count` items.
    let mut matched = vec![false; items.len() + 1];
    matched[0] = true;
    for element in pattern {
        if is_repetition(element) {
            for count in 1..matched.len() {
                matched[count] |= matched[count - 1];
            }
        } else {
            for count in (1..matched.len()).rev() {
                matched[count] = matched[count - 1] && accepts(element, &items[count - 1]);
            }
            matched[0] = false;
        }
    }
    matched[items.len()]
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn an_escaped_text_matches_only_itself(text in r"[ab/*?\[\]!\\-]{0,10}", other in r"[ab/*?\[\]!\\-]{0,10}") {
            let escaped: String = text.chars().map(|it| if it == '/' { it.to_string() } else { format!("\\{it}") }).collect();
            prop_assert!(is_match(escaped.as_bytes(), text.as_bytes()));
            prop_assert_eq!(is_match(escaped.as_bytes(), other.as_bytes()), text == other);
            let at_any_depth = format!("**/{other}");
            prop_assert!(is_match(at_any_depth.as_bytes(), text.as_bytes()) || !is_match(other.as_bytes(), text.as_bytes()));
        }
    }
}
