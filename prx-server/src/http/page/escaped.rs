//! An agent's text as HTML that shows it and does nothing else.

use askama::filters::{Escaper, Html, HtmlSafe};
use prx_core::text::escape_multiline_text;
use std::borrow::Cow;
use std::fmt;

/// Text in which markup is inert, and each hidden character is a marked escape.
///
/// The mark tells a real escape character from the letters that spell one.
pub(super) struct Escaped<'a>(pub Cow<'a, str>);

impl<'a> Escaped<'a> {
    pub fn new(text: impl Into<Cow<'a, str>>) -> Self {
        Self(text.into())
    }

    /// For templates, which add references of their own to an argument.
    pub fn of(text: &'a str) -> Self {
        Self::new(text)
    }
}

impl HtmlSafe for Escaped<'_> {}

impl fmt::Display for Escaped<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let is_hidden =
            |character: char| matches!(escape_multiline_text(character.encode_utf8(&mut [0; 4])), Cow::Owned(_));
        let mut rest = &*self.0;
        while let Some(start) = rest.find(is_hidden) {
            let (plain, tail) = rest.split_at(start);
            let (hidden, tail) = tail.split_at(tail.find(|character| !is_hidden(character)).unwrap_or(tail.len()));
            Html.write_escaped_str(&mut *f, plain)?;
            write!(f, r#"<span class="escape">{}</span>"#, escape_multiline_text(hidden))?;
            rest = tail;
        }
        Html.write_escaped_str(f, rest)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(5), ..Default::default() })]

        #[test]
        fn the_html_reads_as_the_visible_text_and_holds_no_markup(text in "([<>&\"'\n\r\0\u{1b}\u{202e}a]|\\PC){0,40}") {
            let html = Escaped::new(&*text).to_string().replace(r#"<span class="escape">"#, "").replace("</span>", "");
            prop_assert!(!html.contains(['<', '>', '"', '\'']));
            let entities = [("&#60;", "<"), ("&#62;", ">"), ("&#34;", "\""), ("&#39;", "'"), ("&#38;", "&")];
            let read = entities.iter().fold(html, |html, (entity, character)| html.replace(entity, character));
            prop_assert_eq!(read, escape_multiline_text(&text));
        }
    }
}
