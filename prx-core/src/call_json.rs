//! Reading a tool call from JSON text.

use crate::json::{decode_text, parse_strict};
use crate::text::truncate_for_display;
use crate::{ToolCall, ToolError};
use serde_json::{Map, Value};

const EXAMPLE: &str = r#"{"name": "shell", "arguments": {"command": "ls"}}"#;

/// Fields that model APIs put beside a call, and that ask nothing of prx.
const LABELS: [&str; 5] = ["id", "call_id", "type", "index", "status"];

impl ToolCall {
    /// The most that [`Self::from_json`] reads: room for the longest command with every character escaped.
    pub const MAX_JSON_BYTES: usize = 8 << 20;

    /// Reads `{"name": …, "arguments": {…}}`. The arguments may also be a string that holds the object.
    ///
    /// A key that appears twice is refused, since whoever checked the text may have read the other value.
    pub fn from_json(json: &[u8]) -> Result<Self, ToolError> {
        Self::from_json_with(json, []).map(|(call, [])| call)
    }

    /// As [`Self::from_json`], for an interface that takes the keys `extra` beside the call. Gives their values too.
    pub fn from_json_with<const N: usize>(json: &[u8], extra: [&str; N]) -> Result<(Self, [Value; N]), ToolError> {
        Self::read_json(json, extra).map_err(|problem| ToolError::Invalid(format!("the tool call {problem}")))
    }

    fn read_json<const N: usize>(json: &[u8], extra: [&str; N]) -> Result<(Self, [Value; N]), String> {
        if json.len() > Self::MAX_JSON_BYTES {
            return Err("is larger than 8 MiB; send less in one call".to_owned());
        }
        let text = decode_text(json).map_err(|error| error.to_string())?;
        if text.trim().is_empty() {
            return Err(format!("is empty; send one such as {EXAMPLE}"));
        }
        if text.trim_start().starts_with("```") {
            return Err("is inside a Markdown fence; send the JSON alone".to_owned());
        }
        let mut members = parse_object(text).map_err(|problem| format!("{problem}; send one such as {EXAMPLE}"))?;
        let (name, arguments) = (members.remove("name"), members.remove("arguments"));
        let extra = extra.map(|key| members.remove(key).unwrap_or_default());
        if let Some(other) = members.keys().find(|key| !LABELS.contains(&key.as_str())) {
            return Err(format!("has the unknown key `{}`; write it as {EXAMPLE}", truncate_for_display(other)));
        }
        let Some(Value::String(name)) = name else {
            return Err(format!("needs the tool's `name` as a string, as in {EXAMPLE}"));
        };
        let arguments = match arguments {
            None | Some(Value::Null) => Map::new(),
            Some(Value::Object(arguments)) => arguments,
            Some(Value::String(text)) => parse_object(&text)
                .map_err(|problem| format!("has a string for `arguments` that {problem}; write it as {EXAMPLE}"))?,
            Some(_) => return Err(format!("needs an object for `arguments`, as in {EXAMPLE}")),
        };
        Ok((Self::new(name, arguments.into()), extra))
    }
}

fn parse_object(text: &str) -> Result<Map<String, Value>, String> {
    match parse_strict(text).map_err(|error| error.to_string())? {
        Value::Object(members) => Ok(members),
        _ => Err("is not one JSON object".to_owned()),
    }
}
