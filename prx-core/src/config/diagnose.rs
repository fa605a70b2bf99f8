//! Explaining why a table could not be read, from the JSON Schema: a new setting needs no code here.
//! This runs only after a failure.

use super::{Config, ConfigError};
use crate::suggest::{did_you_mean, nearest, normalized};
use crate::text::truncate_for_display;
use serde_json::Value;
use toml::de::{DeTable, DeValue};

/// The first key or value of `security` that the schema does not allow.
pub(super) fn first_problem(security: &DeValue<'_>) -> Option<ConfigError> {
    let schema = &Config::json_schema()["properties"]["security"];
    let mut walk = Walk { root: schema, key: vec!["security".to_owned()] };
    let problem = walk.value(security, schema).err()?;
    Some(ConfigError { key: walk.key, ..ConfigError::new(problem) })
}

struct Walk<'a> {
    root: &'a Value,
    /// Where the walk is. After a failure it leads to the culprit.
    key: Vec<String>,
}

impl Walk<'_> {
    fn value(&mut self, value: &DeValue<'_>, schema: &Value) -> Result<(), String> {
        let choices = choices(schema);
        if !choices.is_empty() {
            return match value.as_str() {
                Some(text) if choices.contains(&text) => Ok(()),
                Some(text) => Err(format!(
                    "`{}` is not a valid value; {}",
                    truncate_for_display(text),
                    did_you_mean(text, &choices)
                )),
                None => Err(format!("must be one of these, in quotes: {}", choices.join(", "))),
            };
        }
        let expected = match (schema["type"].as_str(), value) {
            (Some("object"), DeValue::Table(table)) => return self.table(table, schema),
            (Some("array"), DeValue::Array(items)) => {
                let mut items = items.iter().enumerate();
                return items.try_for_each(|(at, item)| self.child(&at.to_string(), item.get_ref(), &schema["items"]));
            }
            (Some("integer"), DeValue::Integer(number)) => {
                return in_range(i128::from_str_radix(number.as_str(), number.radix()).ok(), schema);
            }
            (Some("boolean"), DeValue::Boolean(_))
            | (Some("string"), DeValue::String(_))
            | (Some("number"), DeValue::Integer(_) | DeValue::Float(_)) => return Ok(()),
            (Some("object"), _) => "a table, with its name in single square brackets",
            (Some("array"), _) if schema["items"]["type"] == "object" => "a list of tables, each under a [[name]] line",
            (Some("array"), _) => "a list, such as [\"one\", \"two\"]",
            (Some("integer"), _) => "a whole number, without quotes or unit",
            (Some("number"), _) => "a number, without quotes",
            (Some("boolean"), _) => "true or false, without quotes",
            (Some("string"), _) => "text in quotes",
            _ => return Ok(()),
        };
        Err(format!("must be {expected} (found a TOML {})", value.type_str()))
    }

    fn child(&mut self, name: &str, value: &DeValue<'_>, schema: &Value) -> Result<(), String> {
        self.key.push(name.to_owned());
        self.value(value, schema)?;
        self.key.pop();
        Ok(())
    }

    fn table(&mut self, table: &DeTable<'_>, schema: &Value) -> Result<(), String> {
        let mut members: Vec<_> = table.iter().collect();
        members.sort_by_key(|(key, _)| key.span().start);
        for (key, value) in members {
            let name: &str = key.get_ref();
            let member = schema["properties"].get(name).unwrap_or(&schema["additionalProperties"]);
            if *member == false {
                self.key.push(name.to_owned());
                return Err(format!("unknown key; {}", self.hint(name, schema)));
            }
            self.child(name, value.get_ref(), member)?;
        }
        match strings(&schema["required"]).find(|name| !table.contains_key(*name)) {
            Some(name) => Err(format!("`{name}` is missing; add it")),
            None => Ok(()),
        }
    }

    /// What was meant by the unknown key `name` of the table that `schema` describes.
    fn hint(&self, name: &str, schema: &Value) -> String {
        let here: Vec<&str> = properties(schema).map(|(name, _)| name).collect();
        let mut all = Vec::new();
        collect_keys(self.root, "security", &mut all);
        let same = |other: &str| normalized(other) == normalized(name);
        let is_elsewhere = !here.iter().any(|key| same(key)) && all.iter().any(|(_, key)| same(key));
        if !is_elsewhere && nearest(name, &here).is_some() {
            return did_you_mean(name, &here);
        }
        let Some(meant) = nearest(name, &all.iter().map(|(_, key)| *key).collect::<Vec<_>>()) else {
            return did_you_mean(name, &here);
        };
        let tables: Vec<_> =
            all.iter().filter(|(_, key)| *key == meant).map(|(table, _)| format!("[{table}]")).collect();
        let or_here = nearest(name, &here).map(|key| format!(", or `{key}` here")).unwrap_or_default();
        format!("did you mean `{meant}` in {}{or_here}?", tables.join(" or "))
    }
}

fn in_range(number: Option<i128>, schema: &Value) -> Result<(), String> {
    let widest = if schema["format"] == "uint32" { u32::MAX.into() } else { u64::MAX };
    let most = schema["maximum"].as_u64().unwrap_or(widest);
    match number {
        Some(number) if number < 0 && schema["minimum"].is_u64() => Err("cannot be negative".to_owned()),
        Some(0) if schema["minimum"] == 1 => Err("must be at least 1".to_owned()),
        Some(number) if number <= most.into() => Ok(()),
        _ => Err(format!("is too large; use at most {most}")),
    }
}

/// Every key at or below `table`, after the table that holds it.
fn collect_keys<'a>(schema: &'a Value, table: &str, keys: &mut Vec<(String, &'a str)>) {
    keys.extend(properties(schema).map(|(name, _)| (table.to_owned(), name)));
    for (name, member) in properties(schema) {
        collect_keys(member, &format!("{table}.{name}"), keys);
        collect_keys(&member["items"], &format!("[{table}.{name}]"), keys);
    }
}

fn properties(schema: &Value) -> impl Iterator<Item = (&str, &Value)> {
    schema["properties"].as_object().into_iter().flatten().map(|(name, member)| (name.as_str(), member))
}

/// The values of an enumeration.
fn choices(schema: &Value) -> Vec<&str> {
    let variants = schema["oneOf"].as_array().into_iter().flatten().chain([schema]);
    variants.flat_map(|variant| strings(&variant["enum"]).chain(variant["const"].as_str())).collect()
}

fn strings(list: &Value) -> impl Iterator<Item = &str> {
    list.as_array().into_iter().flatten().filter_map(Value::as_str)
}
