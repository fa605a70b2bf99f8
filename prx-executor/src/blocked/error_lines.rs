//! Finds the lines in which a program says that it could not use a file. They are candidates, and prove nothing.

/// Longer than a message with two paths of the greatest length.
const MAX_LINE_BYTES: usize = 9000;
const MAX_PATHS_IN_LINE: usize = 4;

/// The error that a program reports.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Symptom {
    Missing,
    Denied,
    ReadOnly,
    /// What renaming or removing a mount gives.
    Busy,
}

/// In lower case. The first that a line holds counts.
const SYMPTOMS: [(&str, Symptom); 10] = [
    ("read-only file system", Symptom::ReadOnly),
    ("permission denied", Symptom::Denied),
    ("device or resource busy", Symptom::Busy),
    ("no such file", Symptom::Missing),
    ("directory nonexistent", Symptom::Missing),
    ("does not exist", Symptom::Missing),
    (": not found", Symptom::Missing),
    ("can't cd to", Symptom::Missing),
    ("cannot find module", Symptom::Missing),
    ("could not be found", Symptom::Missing),
];

/// What a program says that it was doing.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Action {
    /// Writing a file, which need not exist.
    Write,
    /// Changing the mode or times of a file that exists.
    Alter,
    /// Removing or renaming a file that exists, which changes its directory.
    Remove,
    /// A shell's bare error, which is the same for a program and a redirect.
    RunOrRedirect,
    Unstated,
}

/// The first that a line holds counts: `cp: cannot stat` is a failed read.
const ACTIONS: [(&[&str], Action); 5] = [
    (&["stat", "read", "reading", "access"], Action::Unstated),
    (&["remove", "unlink", "rmdir", "delete"], Action::Remove),
    (&["chmod", "changing", "setting"], Action::Alter),
    (&["create", "creating", "write", "writing", "touch", "mkdir", "tee", "lock", "move", "output"], Action::Write),
    (&["sh", "bash", "dash", "zsh", "env", "exec"], Action::RunOrRedirect),
];

#[derive(Debug, PartialEq, Eq)]
pub(super) struct ParsedErrorLine<'a> {
    pub path: &'a str,
    pub symptom: Symptom,
    pub action: Action,
}

/// The error lines in `text`, the last first. `lower` is `text` in ASCII lower case.
pub(super) fn find_error_lines<'a>(text: &'a str, lowercase: &'a str) -> impl Iterator<Item = ParsedErrorLine<'a>> {
    let present: Vec<_> = SYMPTOMS.into_iter().filter(|(phrase, _)| lowercase.contains(phrase)).collect();
    let mut lines = if present.is_empty() { "" } else { text }.lines().rev().zip(lowercase.lines().rev());
    let next_line = move || {
        let (line, lowercase) = lines.next()?;
        let found =
            present.iter().find_map(|&(phrase, symptom)| Some((lowercase.find(phrase)?, phrase.len(), symptom)));
        let Some((start, length, symptom)) = found else { return Some(Vec::new()) };
        let (mut before, after) = (&line[..start], &line[start + length..]);
        if before.trim().is_empty() {
            // Rust programs give the cause on a line of its own, below the step that failed.
            let mut above = lines.clone().take(3).map(|(line, _)| line);
            before = if above.next() == Some("Caused by:") { above.find(|line| !line.is_empty()) } else { None }
                .unwrap_or_default();
        }
        Some(if before.len() + after.len() > MAX_LINE_BYTES { Vec::new() } else { parse_line(before, after, symptom) })
    };
    std::iter::from_fn(next_line).flatten()
}

/// Reads the text on both sides of a symptom's phrase.
fn parse_line<'a>(before: &'a str, after: &'a str, symptom: Symptom) -> Vec<ParsedErrorLine<'a>> {
    let mut paths: Vec<_> = find_quoted_texts(before).chain(find_quoted_texts(after)).take(MAX_PATHS_IN_LINE).collect();
    if paths.is_empty() {
        paths.extend(find_first_path(after).or_else(|| find_last_field(before)));
    }
    let prose = paths.iter().fold(format!("{before} {after}"), |prose, path| remove_last_match(&prose, path));
    // A program may call itself by its path.
    let words = || prose.split(' ').map(|word| word.trim_end_matches([':', ',']).rsplit('/').next().unwrap_or(word));
    let says = |verbs: &[&str]| words().any(|word| verbs.iter().any(|verb| verb.eq_ignore_ascii_case(word)));
    let action = ACTIONS.iter().find(|(verbs, _)| says(verbs)).map_or(Action::Unstated, |&(_, action)| action);
    paths.iter().map(|path| ParsedErrorLine { path, symptom, action }).collect()
}

/// Only the last, as a short name may also be part of an earlier word.
fn remove_last_match(text: &str, part: &str) -> String {
    text.rsplit_once(part).map_or_else(|| text.to_owned(), |(start, end)| format!("{start}{end}"))
}

/// What stands in quotes. The apostrophe of `can't` opens none.
fn find_quoted_texts(mut text: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let mut quotes = text.match_indices(['\'', '"', '`', '‘']);
        let (start, opening) = quotes.find(|(start, _)| text[..*start].ends_with([' ', '(', '=']))?;
        let closing: &[char] = match opening {
            "\"" => &['"'],
            "`" => &['`', '\''],
            "‘" => &['’'],
            _ => &['\''],
        };
        let (inside, rest) = text[start + opening.len()..].split_once(closing)?;
        text = rest;
        Some(inside)
    })
    .filter(|inside| !inside.is_empty())
}

/// The path in `cat: PATH: `, `sh: 1: cannot create PATH: ` or `PATH (`.
fn find_last_field(before: &str) -> Option<&str> {
    let field = before.trim_end_matches([' ', ':', '(']).rsplit(": ").next()?;
    find_first_path(field).or_else(|| field.split_whitespace().next_back())
}

/// The rest of `text` from its first word that starts with `/` or `../`, since a path may hold spaces.
fn find_first_path(text: &str) -> Option<&str> {
    let mut rests = std::iter::successors(Some(text), |rest| Some(rest.split_once(' ')?.1));
    rests.find(|rest| rest.starts_with('/') || rest.starts_with("../")).map(str::trim_end)
}

#[cfg(test)]
mod tests {
    use super::Action::*;
    use super::Symptom::*;
    use super::*;
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    #[test]
    fn common_messages_are_read() {
        for (text, path, symptom, action) in [
            ("cat: /a b/write: No such file or directory", "/a b/write", Missing, Unstated),
            ("/bin/sh: 1: cannot create /a/b: Directory nonexistent", "/a/b", Missing, Write),
            ("/bin/sh: 1: cannot create .envrc: Read-only file system\r\n", ".envrc", ReadOnly, Write),
            ("/bin/sh: 1: cd: can't cd to /a", "/a", Missing, RunOrRedirect),
            ("/bin/sh: 1: /a/run: not found", "/a/run", Missing, RunOrRedirect),
            ("bash: line 1: /a/b: Permission denied", "/a/b", Denied, RunOrRedirect),
            ("mkdir: cannot create directory ‘/a’: Permission denied", "/a", Denied, Write),
            ("rm: cannot remove \"/it's\": Read-only file system", "/it's", ReadOnly, Remove),
            ("cp: cannot stat '/a': No such file or directory", "/a", Missing, Unstated),
            ("error: could not write config file .git/config: Device or resource busy", ".git/config", Busy, Write),
            ("/usr/bin/python3: can't open file '/a.py': [Errno 13] Permission denied", "/a.py", Denied, Unstated),
            ("OSError: [Errno 30] Read-only file system: '/a'", "/a", ReadOnly, Unstated),
            ("Error: EACCES: permission denied, mkdir '/a'", "/a", Denied, Write),
            ("open /a: permission denied", "/a", Denied, Unstated),
            ("java.io.FileNotFoundException: /a (Permission denied)", "/a", Denied, Unstated),
            ("error: failed to create `/a`\n\nCaused by:\n  Permission denied (os error 13)", "/a", Denied, Write),
        ] {
            let lowercase = text.to_ascii_lowercase();
            assert_eq!(
                find_error_lines(text, &lowercase).collect::<Vec<_>>(),
                [ParsedErrorLine { path, symptom, action }],
                "{text}"
            );
        }
    }

    proptest! {
        #![proptest_config(Config { cases: 2000, rng_seed: RngSeed::Fixed(1), ..Config::default() })]

        #[test]
        fn any_text_gives_only_paths_that_it_holds(text in "(Permission denied|Caused by:|: not found|[ :/'\"`‘’İé(\r\n]){0,20}") {
            for error_line in find_error_lines(&text, &text.to_ascii_lowercase()) {
                prop_assert!(!error_line.path.is_empty() && text.contains(error_line.path));
            }
        }
    }
}
