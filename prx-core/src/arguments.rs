//! Deserializing a tool's arguments as models write them.
//!
//! Models quote numbers and booleans, and write `null` for arguments that they do not use. A value is coerced only
//! after the tool's type has rejected it, so a string field that holds `"30"` is never changed. Objects and arrays are
//! not parsed out of strings: reviewers and the audit log's masking see the arguments as sent, and rely on their
//! structure.

use crate::ToolError;
use crate::text::{escape_control_characters, truncate_for_display};
use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_path_to_error::{Path, Segment};

/// Each coercion deserializes the arguments again, so their number is bounded.
const MAX_COERCIONS: usize = 32;

type PathError = serde_path_to_error::Error<serde_json::Error>;

/// Deserializes the `arguments` of `tool` into its own type.
///
/// Where the type requires a number or a boolean, a string that holds one is accepted. A `null` member that the type
/// rejects counts as absent.
pub fn parse_arguments<T: DeserializeOwned>(tool: &str, arguments: &Value) -> Result<T, ToolError> {
    if !arguments.is_object() {
        return Err(ToolError::Invalid(format!("the arguments of {tool} must be a JSON object")));
    }
    deserialize_with_coercion(arguments)
        .map_err(|error| ToolError::Invalid(format!("bad arguments for {tool}: {}", format_error(&error))))
}

fn deserialize_with_coercion<T: DeserializeOwned>(arguments: &Value) -> Result<T, PathError> {
    let mut error = match serde_path_to_error::deserialize(arguments) {
        Ok(parsed) => return Ok(parsed),
        Err(error) => error,
    };
    let mut coerced = arguments.clone();
    for _ in 0..MAX_COERCIONS {
        if coerce_value(&mut coerced, error.path()).is_none() {
            break;
        }
        match serde_path_to_error::deserialize(&coerced) {
            Ok(parsed) => return Ok(parsed),
            // The coerced value is rejected too. Report the value that the caller sent.
            Err(next) if next.path().to_string() == error.path().to_string() => break,
            Err(next) => error = next,
        }
    }
    Err(error)
}

/// Coerces the value at `path` in `arguments`. Returns `None` if no coercion applies.
fn coerce_value(arguments: &mut Value, path: &Path) -> Option<()> {
    let mut segments = path.iter();
    let last_segment = segments.next_back()?;
    let parent = segments.try_fold(arguments, get_child)?;
    match (get_child(parent, last_segment)?, last_segment) {
        (Value::Null, Segment::Map { key }) => parent.as_object_mut()?.remove(key).map(drop),
        (value, _) => {
            *value = parse_scalar(value.as_str()?.trim())?;
            Some(())
        }
    }
}

fn get_child<'a>(parent: &'a mut Value, segment: &Segment) -> Option<&'a mut Value> {
    match segment {
        Segment::Seq { index } => parent.get_mut(index),
        Segment::Map { key } | Segment::Enum { variant: key } => parent.get_mut(key),
        Segment::Unknown => None,
    }
}

fn parse_scalar(text: &str) -> Option<Value> {
    match text.to_ascii_lowercase().parse() {
        Ok(boolean) => Some(Value::Bool(boolean)),
        Err(_) => text.parse().ok().map(Value::Number),
    }
}

/// Formats `error` with JSON's type names, and truncates the quoted value, which may be of any length.
fn format_error(error: &PathError) -> String {
    let message = error.to_string();
    let Some((actual, expected)) = message.rsplit_once(", expected ") else { return truncate_for_display(&message) };
    let expected = match expected {
        "f64" => "a number",
        "a sequence" => "an array",
        _ if expected == "a map" || expected.starts_with("struct ") => "an object",
        _ => expected,
    };
    format!("{}, expected {}", truncate_for_display(actual), escape_control_characters(expected))
}
