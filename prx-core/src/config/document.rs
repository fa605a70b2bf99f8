//! A parsed TOML document, which knows the line of each key.

use super::{Config, ConfigError, diagnose};
use crate::suggest::normalized;
use crate::text::truncate_for_display;
use serde::Deserialize;
use toml::Spanned;
use toml::de::{DeTable, DeValue, ValueDeserializer};

/// The tables that restrict commands. One that lacks its `security.` would be ignored, and restrict nothing.
const RESTRICTING_TABLES: [&str; 4] = ["sandbox", "resources", "tool_policy", "network"];

/// Settings that restrict commands and that no other application would have, each with its table.
const RESTRICTING_KEYS: [(&str, &str); 7] = [
    ("air_gap", "network"),
    ("hidden_paths", "sandbox"),
    ("protected_paths", "sandbox"),
    ("firejail_args", "sandbox"),
    ("max_memory_mb", "resources"),
    ("max_cpu_time_seconds", "resources"),
    ("max_subprocesses", "resources"),
];

pub(super) struct Document<'a> {
    text: &'a str,
    root: DeTable<'a>,
}

impl<'a> Document<'a> {
    pub fn parse(text: &'a str) -> Result<Self, ConfigError> {
        let text = text.trim_start_matches('\u{feff}');
        match DeTable::parse(text) {
            Ok(root) => Ok(Self { text, root: root.into_inner() }),
            Err(error) => Err(syntax_error(text, &error)),
        }
    }

    /// The `[security]` table, not yet validated.
    pub fn config(&self) -> Result<Config, ConfigError> {
        self.check_other_tables()?;
        let Some(security) = self.root.get("security") else { return Ok(Config::default()) };
        let config = Config::deserialize(ValueDeserializer::from(security.clone()));
        // serde would take a list for a table, its items as the values of the keys in order.
        let has_lists =
            security.get_ref().as_table().is_none_or(|table| table.values().any(|it| it.get_ref().is_array()));
        if (config.is_err() || has_lists)
            && let Some(error) = diagnose::first_problem(security.get_ref())
        {
            return Err(error);
        }
        config.map_err(|error| ConfigError {
            line: error.span().map(|span| line_at(self.text.as_bytes(), span.start)),
            ..ConfigError::new(truncate_for_display(error.message()))
        })
    }

    /// Top-level tables and keys are the host application's, except those that were surely meant for prx.
    fn check_other_tables(&self) -> Result<(), ConfigError> {
        for (key, value) in self.root.iter().filter(|(key, _)| key.get_ref() != "security") {
            let name: &str = key.get_ref();
            let first_part = normalized(name.split('.').next().unwrap_or_default());
            let is_table = value.get_ref().is_table() || value.get_ref().is_array() || name.contains('.');
            let problem = if is_table && strsim::damerau_levenshtein(&first_part, "security") <= 2 {
                "prx would ignore this table; did you mean `security`?".to_owned()
            } else if RESTRICTING_TABLES.contains(&name) && holds_only_our_settings(name, value) {
                format!("prx would ignore this table; did you mean `security.{name}`?")
            } else if let Some((_, table)) = RESTRICTING_KEYS.iter().find(|(key, _)| *key == name) {
                format!("prx would ignore this key; put it below a [security.{table}] line")
            } else {
                continue;
            };
            return Err(ConfigError { key: vec![name.to_owned()], ..ConfigError::new(problem) });
        }
        Ok(())
    }

    /// `error` with the line of its key, or else of the nearest table above it.
    pub fn locate(&self, error: ConfigError) -> ConfigError {
        let nearest = || (1..=error.key.len()).rev().find_map(|length| self.line_of(&error.key[..length]));
        ConfigError { line: error.line.or_else(nearest), ..error }
    }

    pub fn line_of(&self, key: &[String]) -> Option<usize> {
        let (first, rest) = key.split_first()?;
        let value = rest.iter().try_fold(self.root.get(first.as_str())?, |value, part| match value.get_ref() {
            DeValue::Array(items) => items.get(part.parse::<usize>().ok()?),
            other => other.get(part.as_str()),
        })?;
        Some(line_at(self.text.as_bytes(), value.span().start))
    }
}

fn holds_only_our_settings(name: &str, value: &Spanned<DeValue<'_>>) -> bool {
    // Any application's table may have `enabled`.
    let says_more = value.get_ref().as_table().is_some_and(|table| table.keys().any(|key| key.get_ref() != "enabled"));
    let security = DeTable::from_iter([(Spanned::new(value.span(), name.into()), value.clone())]);
    says_more
        && Config::deserialize(ValueDeserializer::from(Spanned::new(value.span(), DeValue::Table(security)))).is_ok()
}

fn syntax_error(text: &str, error: &toml::de::Error) -> ConfigError {
    let line = error.span().map(|span| line_at(text.as_bytes(), span.start));
    let written = line.and_then(|line| text.lines().nth(line - 1)).unwrap_or_default();
    let problem = if error.message().contains("recurs") {
        "tables or lists are nested more than 80 deep; flatten them".to_owned()
    } else if written.trim_start().starts_with("```") {
        "this line is a Markdown fence; remove it and its partner".to_owned()
    } else if written.contains('\0') {
        "the text is not UTF-8; save the file with the UTF-8 encoding".to_owned()
    } else {
        // The line itself is not quoted: it may hold a password, and an agent may read the message.
        let at = error.span().and_then(|span| text.get(span.start..)).unwrap_or_default();
        let odd = at.chars().take_while(|&it| it != '\n').take(2).find(|it| !it.is_ascii() || *it == '\r');
        let found = odd.map(|it| format!(" (found `{it}`, U+{:04X})", u32::from(it))).unwrap_or_default();
        format!("not valid TOML: {}{found}", error.message())
    };
    ConfigError { line, ..ConfigError::new(problem) }
}

/// The number of the line that holds byte `offset`.
pub(super) fn line_at(text: &[u8], offset: usize) -> usize {
    text.iter().take(offset).filter(|&&byte| byte == b'\n').count() + 1
}
