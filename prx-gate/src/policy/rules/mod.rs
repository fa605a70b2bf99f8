//! Command rules: the decision on one shell line.
//!
//! The two directions have opposite needs. To loosen, a rule needs certainty: the [scanner](crate::scan) must find nothing but plain
//! words, and [`grammar`] must read the same commands. To tighten, it must see into any text, valid or not, so
//! [`reach`] gathers whatever might run and [`rule`] matches that generously.

mod grammar;
mod reach;
mod rule;

use super::verdict::Verdict;
use crate::scan::{Command, Dialect, scan_commands};
use prx_core::config::ConfigError;
use prx_core::text::truncate_for_display;
use prx_core::{Config, Decision};
use reach::Reach;
use rule::Rule;

/// The shells that are known to read a plain line as we do.
const KNOWN_SHELLS: [&str; 4] = ["sh", "dash", "bash", "ash"];

/// The rules of one configuration.
#[derive(Debug, Clone)]
pub(super) struct Rules(Vec<Rule>);

impl Rules {
    /// Reads the rules, and checks their examples. `setting` is the decision that they refine.
    pub fn new(config: &Config, setting: Decision) -> Result<Self, ConfigError> {
        let mut rules = Vec::new();
        for (index, written) in config.tool_policy.rules.iter().enumerate() {
            let rule = Rule::new(index + 1, written);
            for (key, examples) in [("matches", &written.matches), ("not_matches", &written.not_matches)] {
                for (position, example) in examples.iter().enumerate() {
                    let problem = match (key, try_example(&rule, example)) {
                        ("matches", Err(why)) => format!("does not match {rule}: {why}"),
                        ("not_matches", Ok(())) => format!("matches {rule}"),
                        _ => continue,
                    };
                    return Err(config.error_at(
                        &["tool_policy", "rules", &index.to_string(), key, &position.to_string()],
                        format!("`{}` {problem}; change the example or the prefix", truncate_for_display(example)),
                    ));
                }
            }
            rules.push(rule);
        }
        let is_known = KNOWN_SHELLS.iter().any(|name| config.sandbox.shell.ends_with(name));
        match rules.iter().find(|rule| rule.decision < setting && setting != Decision::Deny) {
            Some(rule) if !is_known => Err(config.error_at(
                &["sandbox", "shell"],
                format!("{rule} cannot vouch for what this shell runs; use sh, dash, bash or ash, or remove the rule"),
            )),
            _ => Ok(Self(rules)),
        }
    }

    /// The verdict on `line`, given the tool's own.
    pub fn refine(&self, setting: Verdict, line: &str) -> Verdict {
        if self.0.is_empty() || setting.decision == Decision::Deny {
            return setting;
        }
        let verdict = self.loosen(setting, line);
        let reach = Reach::of(line);
        let matches = reach.matcher();
        let stricter = self.0.iter().filter(|rule| rule.decision >= verdict.decision.max(Decision::Staged));
        match strictest(stricter.filter(|rule| matches(rule))) {
            Some(rule) => {
                let doubt = if reach.is_guessed() { "; the line is hard to read, so all its words count" } else { "" };
                Verdict { decision: rule.decision, reason: format!("{}{doubt}", reason(rule)) }
            }
            None => verdict,
        }
    }

    /// What the rules that spell out each command of `line` say. Unless each has one, `setting` stands.
    fn loosen(&self, setting: Verdict, line: &str) -> Verdict {
        if self.0.iter().all(|rule| rule.decision >= setting.decision) {
            return setting;
        }
        match covering(&self.0, line) {
            Ok(rule) => Verdict { decision: rule.decision, reason: reason(rule) },
            Err(why) => Verdict { reason: format!("{}, and {why}", setting.reason), ..setting },
        }
    }
}

fn reason(rule: &Rule) -> String {
    format!("{rule} of security.tool_policy.rules is \"{}\"", rule.decision)
}

/// The first of the strictest.
fn strictest<'a>(rules: impl IntoIterator<Item = &'a Rule>) -> Option<&'a Rule> {
    rules.into_iter().min_by_key(|rule| std::cmp::Reverse(rule.decision))
}

/// The strictest rule behind the commands of `line`, if the line is fully understood and each command has one.
fn covering<'a>(rules: &'a [Rule], line: &str) -> Result<&'a Rule, String> {
    let uncovered = |obstacle| format!("no rule covers a line with {obstacle}");
    if line.len() > grammar::MAX_LINE_BYTES {
        return Err(uncovered("more than 16 KiB"));
    }
    let script = scan_commands(line, Dialect::Posix);
    if let Some(obstacle) = script.obstacle {
        return Err(uncovered(obstacle));
    }
    let rule_of = |command: &Command| {
        strictest(rules.iter().filter(|rule| rule.spells_out(&command.words)))
            .ok_or_else(|| format!("no rule covers `{}`", truncate_for_display(&line[command.get_span()])))
    };
    let found = script.commands.iter().map(rule_of).collect::<Result<Vec<_>, _>>()?;
    let rule = strictest(found).ok_or_else(|| uncovered("no command"))?;
    grammar::confirm(line, &script.commands).map(|()| rule).map_err(uncovered)
}

/// Whether `rule` alone matches `line`; the error says why not.
fn try_example(rule: &Rule, line: &str) -> Result<(), String> {
    match rule.decision {
        Decision::Allow => covering(std::slice::from_ref(rule), line).map(drop),
        _ if Reach::of(line).matcher()(rule) => Ok(()),
        _ => Err("no command in it has those words".to_owned()),
    }
}

#[cfg(test)]
mod real_shells;
