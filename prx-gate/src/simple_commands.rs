//! Lists the simple commands in which an executor looks for the scripts that an approval is bound to.
//!
//! A command too many only asks the reviewer again, so every text that could be a command line is scanned as one: a
//! quoted word, a here-document, even a comment.

use crate::scan::scan_operands;
use prx_core::executor::SimpleCommand;

/// How deeply text inside text, as in `sh -c '...'`, is scanned.
const MAX_DEPTH: usize = 5;

/// The simple commands of `line`, and of the texts inside it. Any text gives a result.
pub fn list_simple_commands(line: &str) -> Vec<SimpleCommand> {
    let mut commands = Vec::new();
    collect_commands(line, 0, &mut commands);
    commands
}

/// The `words` that could be command lines themselves.
fn list_nested_lines(words: &[String]) -> Vec<String> {
    words.iter().filter(|word| word.contains([' ', '\t', '\n', ';', '|', '&', '(', '`'])).cloned().collect()
}

fn collect_commands(text: &str, depth: usize, commands: &mut Vec<SimpleCommand>) {
    let script = scan_operands(text);
    let collect_nested = |nested: &str, commands: &mut Vec<SimpleCommand>| {
        if depth < MAX_DEPTH {
            collect_commands(nested, depth + 1, commands);
        }
    };
    for command in script.commands {
        let nested_lines = list_nested_lines(&command.words);
        commands.push(SimpleCommand { words: command.words, piped_to: command.piped_to });
        for line in &nested_lines {
            collect_nested(line, commands);
        }
    }
    for skipped_text in &script.skipped_texts {
        collect_nested(skipped_text, commands);
    }
    if script.is_incomplete {
        // The scanner may have missed commands, so the text also counts without its quoting.
        for segment in text.replace(['\\', '\'', '"'], "").split(['\n', ';', '&', '|', '(', ')', '`']) {
            let words: Vec<_> =
                segment.split([' ', '\t', '<']).filter(|word| !word.is_empty()).map(Into::into).collect();
            if !words.is_empty() {
                commands.push(SimpleCommand { words, piped_to: None });
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn quoted_words_read_back(words in proptest::collection::vec(r#"[a é;|&<>()`"\\$\n]{1,6}"#, 1..5)) {
            let escape = |word: &String| word.chars().flat_map(|character| {
                "\\\"$`".contains(character).then_some('\\').into_iter().chain([character])
            }).collect::<String>();
            let single_quoted: Vec<_> = words.iter().map(|word| format!("'{word}'")).collect();
            let double_quoted: Vec<_> = words.iter().map(|word| format!("\"{}\"", escape(word))).collect();
            for line in [single_quoted.join(" "), double_quoted.join("\t")] {
                prop_assert_eq!(&list_simple_commands(&line)[0].words, &words);
            }
        }

        #[test]
        fn a_last_line_is_found_after_any_text(text in r#"[a é;|&<>()`"'#\\\n]{0,30}"#) {
            let commands = list_simple_commands(&format!("{text} a\n\nsh job"));
            prop_assert!(commands.iter().any(|command| command.words == ["sh", "job"]), "{:?}", commands);
        }
    }
}
