//! One rule, and the two ways in which it matches a command's words.

use prx_core::Decision;
use prx_core::config::RuleConfig;
use prx_core::text::truncate_for_display;
use std::fmt;

#[derive(Debug, Clone)]
pub(super) struct Rule {
    /// Its place in the configuration, counted from 1.
    number: usize,
    prefix: Vec<String>,
    pub decision: Decision,
}

impl Rule {
    pub fn new(number: usize, written: &RuleConfig) -> Self {
        Self { number, prefix: written.prefix.clone(), decision: written.decision }
    }

    /// Whether `words` start with exactly the rule's.
    pub fn spells_out(&self, words: &[String]) -> bool {
        !self.prefix.is_empty() && words.starts_with(&self.prefix)
    }

    /// Whether one of the first `programs` of `words` is the rule's program, and the rule's other words come after
    /// it: options anywhere, the rest in order.
    pub fn resembles(&self, words: &[impl AsRef<str>], programs: usize) -> bool {
        let Some((program, wanted)) = self.prefix.split_first() else { return false };
        let program = base_name(program);
        let Some(at) = words.iter().take(programs).position(|word| base_name(word.as_ref()) == program) else {
            return false;
        };
        let arguments = words[at + 1..].iter().map(AsRef::as_ref);
        let mut unused = arguments.clone();
        wanted.iter().all(|wanted| {
            if wanted.starts_with('-') {
                has_option(arguments.clone(), wanted)
            } else {
                unused.any(|argument| argument == wanted)
            }
        })
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "rule {} (`{}`)", self.number, truncate_for_display(&self.prefix.join(" ")))
    }
}

pub(super) fn base_name(program: &str) -> &str {
    program.rsplit('/').next().unwrap_or(program)
}

/// Whether `arguments` give `option` in any spelling that getopt takes: bundled, shortened, or with its value attached.
pub(super) fn has_option<'a>(mut arguments: impl Iterator<Item = &'a str> + Clone, option: &str) -> bool {
    let name_of = |argument: &'a str| argument.split('=').next().unwrap_or(argument);
    if arguments.clone().any(|argument| argument == option || name_of(argument) == option) {
        return true;
    }
    if option.starts_with("--") {
        return arguments.any(|argument| name_of(argument).len() > 2 && option.starts_with(name_of(argument)));
    }
    // More letters than `-fdx` has are a word, as in `find -delete`.
    let letters = &option[1..];
    let bundles = arguments.filter(|argument| argument.starts_with('-') && !argument.starts_with("--"));
    (1..=3).contains(&letters.len()) && letters.chars().all(|letter| bundles.clone().any(|it| it.contains(letter)))
}
