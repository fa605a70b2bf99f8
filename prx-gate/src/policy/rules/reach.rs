//! Whatever a line might run: its own commands, and those that they are told to run.

use super::rule::{Rule, base_name, has_option};
use crate::scan::{Dialect, scan_commands};

/// Programs that run a command which their arguments name. Which argument starts it differs, so any may.
#[rustfmt::skip]
const WRAPPERS: &[&str] = &[
    ".", "builtin", "bundle", "bunx", "busybox", "chroot", "chrt", "command", "coproc", "doas", "env", "exec",
    "fakeroot", "function", "ionice", "ltrace", "nice", "nohup", "npx", "nsenter", "pipenv", "poetry", "prlimit",
    "setpriv", "setsid", "source", "stdbuf", "strace", "sudo", "taskset", "time", "timeout", "unshare", "uv", "uvx",
    "xargs",
];
const SHELLS: &[&str] = &["sh", "ash", "bash", "dash", "fish", "ksh", "mksh", "zsh"];
/// Programs that hand their arguments to a shell.
const EVALUATORS: &[&str] = &["alias", "eval", "flock", "parallel", "runuser", "script", "ssh", "su", "trap", "watch"];
const FIND_ACTIONS: &[&str] = &["-exec", "-execdir", "-ok", "-okdir"];

/// How many scripts deep a line is followed, and for how much text read and words kept in all.
const MAX_SCRIPT_DEPTH: usize = 8;
const MAX_SCRIPT_BYTES: usize = 4 << 20;

#[derive(Default)]
pub(super) struct Reach {
    /// Each command's words, and how many of the first may be a program.
    commands: Vec<(Vec<String>, usize)>,
    /// The line without its quoting, if part of it could not be followed. Then any word may be a program.
    loose_text: Option<String>,
}

/// Part of a line that cannot be followed.
struct Lost;

impl Reach {
    pub fn of(line: &str) -> Self {
        let mut reach = Self::default();
        if reach.follow(line, 0, &mut { MAX_SCRIPT_BYTES }).is_err() {
            reach.loose_text = Some(line.replace("\\\n", "").replace(['\\', '\'', '"'], ""));
        }
        reach
    }

    pub fn is_guessed(&self) -> bool {
        self.loose_text.is_some()
    }

    /// Tells whether a rule matches generously.
    pub fn matcher(&self) -> impl Fn(&Rule) -> bool {
        let is_break = |character: char| character.is_whitespace() || ";&|()<>{},`".contains(character);
        let loose_words: Vec<_> =
            self.loose_text.iter().flat_map(|text| text.split(is_break)).filter(|word| !word.is_empty()).collect();
        move |rule| {
            self.commands.iter().any(|(words, programs)| rule.resembles(words, *programs))
                || rule.resembles(&loose_words, usize::MAX)
        }
    }

    fn follow(&mut self, text: &str, depth: usize, bytes_left: &mut usize) -> Result<(), Lost> {
        let mut outcome = Ok(());
        for &dialect in Dialect::list_distinct(text) {
            *bytes_left = bytes_left.checked_sub(text.len()).filter(|_| depth <= MAX_SCRIPT_DEPTH).ok_or(Lost)?;
            let script = scan_commands(text, dialect);
            outcome = outcome.and(if script.is_incomplete { Err(Lost) } else { Ok(()) });
            for command in script.commands {
                let words = command.words;
                *bytes_left = bytes_left.checked_sub((words.len() + 2) * size_of::<String>()).ok_or(Lost)?;
                let programs = if runs_its_arguments(&words) { words.len() } else { 1 };
                let inner = scripts_in(&words, programs)
                    .and_then(|scripts| scripts.iter().try_for_each(|it| self.follow(it, depth + 1, bytes_left)));
                outcome = outcome.and(inner);
                self.commands.push((words, programs));
            }
        }
        outcome
    }
}

fn runs_its_arguments(words: &[String]) -> bool {
    let has_any = |expected: &[&str]| words.iter().any(|word| expected.contains(&word.as_str()));
    match base_name(&words[0]) {
        "find" => has_any(FIND_ACTIONS),
        "command" if words.get(1).is_some_and(|option| option.eq_ignore_ascii_case("-v")) => false,
        name => [WRAPPERS, SHELLS, EVALUATORS].iter().any(|list| list.contains(&name)),
    }
}

/// The arguments that a shell will read, where one of the first `programs` of `words` is one or starts one.
fn scripts_in(words: &[String], programs: usize) -> Result<Vec<String>, Lost> {
    let after = |names: &[&str]| {
        let at = words.iter().take(programs).position(|word| names.contains(&base_name(word)))?;
        Some(&words[at + 1..])
    };
    let has = |arguments: &[String], option| has_option(arguments.iter().map(String::as_str), option);
    if after(&["env"]).is_some_and(|arguments| has(arguments, "-S") || has(arguments, "--split-string")) {
        return Err(Lost);
    }
    let mut scripts = Vec::new();
    if let Some(arguments) = after(EVALUATORS) {
        let values = arguments.iter().filter_map(|argument| Some(argument.split_once('=')?.1.to_owned()));
        scripts.extend(arguments.iter().cloned().chain(values).chain([arguments.join(" ")]));
    }
    match after(SHELLS) {
        Some(arguments) if has(arguments, "-c") => scripts.extend_from_slice(arguments),
        // It reads its script from a pipe or a here-document.
        Some(arguments) if has(arguments, "-s") || !names_script(arguments) => return Err(Lost),
        _ => {}
    }
    Ok(scripts)
}

/// Whether the arguments of a shell name a script file.
fn names_script(arguments: &[String]) -> bool {
    let mut arguments = arguments.iter();
    while let Some(argument) = arguments.next() {
        let values = match argument.as_str() {
            "--rcfile" | "--init-file" => 1,
            long if long.starts_with("--") => 0,
            short if short.starts_with(['-', '+']) => short.matches(['o', 'O']).count(),
            file => return !file.starts_with("/dev/") && !file.starts_with("/proc/"),
        };
        arguments.by_ref().take(values).for_each(drop);
    }
    false
}
