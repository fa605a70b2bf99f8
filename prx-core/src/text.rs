//! Showing an agent's text to a person.

use std::borrow::Cow;
use std::fmt::Write;

/// `text` on one line, with control, direction and invisible characters written as escapes.
pub fn escape_control_characters(text: &str) -> Cow<'_, str> {
    escape(text, |_| false)
}

/// As [`escape_control_characters`], but line feeds and tabs stay as they are.
pub fn escape_multiline_text(text: &str) -> Cow<'_, str> {
    escape(text, |character| matches!(character, '\n' | '\t'))
}

/// The start of `text` as [`escape_control_characters`] shows it, for quoting input of any length in a message.
pub fn truncate_for_display(text: &str) -> String {
    let start = &text[..text.floor_char_boundary(120)];
    format!("{}{}", escape_control_characters(start), if start.len() < text.len() { "…" } else { "" })
}

/// Compact `json` with `\u` escapes for what would act on a terminal. It reads back as the same value.
pub fn escape_json(json: String) -> String {
    if !json.chars().any(misleads) {
        return json;
    }
    let mut escaped = String::with_capacity(json.len());
    for character in json.chars() {
        if misleads(character) {
            for unit in character.encode_utf16(&mut [0; 2]) {
                let _ = write!(escaped, "\\u{unit:04x}");
            }
        } else {
            escaped.push(character);
        }
    }
    escaped
}

fn escape(text: &str, keep: impl Fn(char) -> bool) -> Cow<'_, str> {
    let must_escape = |character| misleads(character) && !keep(character);
    if !text.chars().any(must_escape) {
        return Cow::Borrowed(text);
    }
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        if must_escape(character) {
            let _ = write!(shown, "{}", character.escape_default());
        } else {
            shown.push(character);
        }
    }
    Cow::Owned(shown)
}

/// Whether a character moves the cursor, reorders text, or shows as nothing or as a space that a shell does not split on.
fn misleads(character: char) -> bool {
    character.is_control()
        || (character.is_whitespace() && character != ' ')
        || matches!(character,
            '\u{ad}' | '\u{34f}' | '\u{61c}' | '\u{115f}'..='\u{1160}' | '\u{17b4}'..='\u{17b5}'
            | '\u{180b}'..='\u{180f}' | '\u{200b}'..='\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2060}'..='\u{206f}'
            | '\u{2800}' | '\u{3164}' | '\u{fe00}'..='\u{fe0f}' | '\u{feff}' | '\u{ffa0}' | '\u{fff0}'..='\u{fffb}'
            | '\u{1d173}'..='\u{1d17a}' | '\u{e0000}'..='\u{e0fff}')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_could_mislead_is_escaped() {
        assert_eq!(escape_control_characters("a\x1b[2K\u{202e}b\n"), r"a\u{1b}[2K\u{202e}b\n");
        assert_eq!(escape_multiline_text("ünï 中\n\tx\r"), "ünï 中\n\tx\\r");
    }
}
