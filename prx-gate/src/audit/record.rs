//! What can be logged, and the fields that each event gets.

use super::mask::{MASK, is_secret_name, mask_secrets, masked_start};
use crate::sha256_hex;
use prx_core::ToolResult;
use prx_core::text::escape_json;
use serde::Serialize;
use serde_json::Value;
use std::borrow::Cow;
use std::path::Path;

/// The version of the log's format.
pub(super) const VERSION: u32 = 1;

/// How much of the output is logged.
const EXCERPT_BYTES: usize = 256;
/// How much of a name, path, reason or error is logged.
const TEXT_BYTES: usize = 4096;
/// How much of one argument is logged.
const ARGUMENT_BYTES: usize = 64 << 10;
/// How much of all arguments together is logged, as JSON.
const ARGUMENTS_BYTES: usize = 128 << 10;

/// Something to log. Every text in it is masked and bounded on its way to the file.
#[derive(Debug, Clone, Copy)]
pub enum Record<'a> {
    /// A call is about to start.
    Start {
        /// The call.
        call_id: &'a str,
        /// The tool's name.
        tool: &'a str,
        /// The tool's arguments.
        arguments: &'a Value,
        /// Where it runs.
        workspace: &'a Path,
        /// Who made the call.
        caller: &'a str,
        /// The approved request behind it.
        approval_id: Option<&'a str>,
    },
    /// A call, or the background job that it started, has ended.
    End {
        /// The call.
        call_id: &'a str,
        /// The tool's name.
        tool: &'a str,
        /// How it ended.
        result: &'a ToolResult,
    },
    /// A call was denied.
    Denial {
        /// The call.
        call_id: &'a str,
        /// The tool's name.
        tool: &'a str,
        /// The tool's arguments.
        arguments: &'a Value,
        /// Who made the call.
        caller: &'a str,
        /// The rule or setting that denied it.
        reason: &'a str,
    },
    /// A call became a request for approval.
    Request {
        /// The call.
        call_id: &'a str,
        /// The tool's name.
        tool: &'a str,
        /// The tool's arguments.
        arguments: &'a Value,
        /// Who made the call.
        caller: &'a str,
        /// The request.
        approval_id: &'a str,
    },
    /// A request was decided.
    Decision {
        /// The call.
        call_id: &'a str,
        /// The request.
        approval_id: &'a str,
        /// What was decided, such as `approved` or `rejected`.
        decision: &'a str,
        /// Who decided.
        by: &'a str,
        /// Why, if they said.
        reason: Option<&'a str>,
    },
    /// A connection was allowed or refused.
    Connection {
        /// The call.
        call_id: &'a str,
        /// The host and port.
        target: &'a str,
        /// Why it was refused; `None` when it was allowed.
        refused: Option<&'a str>,
    },
}

impl Record<'_> {
    /// The record as the members of a JSON object, without the braces, masked and bounded.
    pub fn to_json_fields(&self) -> String {
        let fields = match *self {
            Self::Start { call_id, tool, arguments, workspace, caller, approval_id } => Fields::new("start", call_id)
                .call(tool, arguments, caller)
                .text("workspace", &*workspace.to_string_lossy())
                .text("approval_id", approval_id),
            Self::End { call_id, tool, result } => Fields::new("end", call_id).text("tool", tool).result(result),
            Self::Denial { call_id, tool, arguments, caller, reason } => {
                Fields::new("denial", call_id).call(tool, arguments, caller).text("reason", reason)
            }
            Self::Request { call_id, tool, arguments, caller, approval_id } => {
                Fields::new("request", call_id).call(tool, arguments, caller).text("approval_id", approval_id)
            }
            Self::Decision { call_id, approval_id, decision, by, reason } => Fields::new("decision", call_id)
                .text("approval_id", approval_id)
                .text("decision", decision)
                .text("by", by)
                .text("reason", reason),
            Self::Connection { call_id, target, refused } => Fields::new("connection", call_id)
                .text("target", target)
                .value("allowed", &refused.is_none())
                .text("reason", refused),
        };
        escape_json(fields.0)
    }
}

struct Fields(String);

impl Fields {
    fn new(event: &str, call_id: &str) -> Self {
        let mut json = String::with_capacity(1024);
        json.extend(["\"event\":\"", event, "\""]);
        Self(json).text("call_id", call_id)
    }

    fn json(mut self, name: &str, json: &str) -> Self {
        self.0.extend([",\"", name, "\":", json]);
        self
    }

    fn value(self, name: &str, value: &impl Serialize) -> Self {
        self.json(name, &serde_json::to_string(value).expect("plain data always serializes"))
    }

    fn text<'a>(self, name: &str, text: impl Into<Option<&'a str>>) -> Self {
        match text.into() {
            Some(text) => self.value(name, &shorten(&mask_secrets(text), TEXT_BYTES)),
            None => self,
        }
    }

    fn call(self, tool: &str, arguments: &Value, caller: &str) -> Self {
        let fields = self.text("tool", tool).text("caller", caller);
        let json = sanitize_value(arguments, 0).to_string();
        if json.len() <= ARGUMENTS_BYTES {
            fields.json("arguments", &json)
        } else {
            fields.value("arguments", &shorten(&json, ARGUMENT_BYTES))
        }
    }

    fn result(self, result: &ToolResult) -> Self {
        self.value("status", &result.status)
            .value("exit_code", &result.exit_code)
            .value("signal", &result.signal)
            .value("duration_ms", &result.duration_ms)
            .value("peak_memory_bytes", &result.peak_memory_bytes)
            .text("backend", result.backend.as_deref())
            .value("enforced", &result.enforced)
            .text("approval_id", result.approval_id.as_deref())
            .text("job_id", result.job_id.as_deref())
            .text("error", result.error.as_deref())
            .value("output_bytes", &result.output.len())
            .value("omitted_bytes", &result.omitted_bytes)
            .value("output_sha256", &sha256_hex(result.output.as_bytes()))
            .value("excerpt", &masked_start(&result.output, EXCERPT_BYTES))
    }
}

/// `value` with its secrets masked and its long texts shortened.
fn sanitize_value(value: &Value, depth: usize) -> Value {
    match value {
        Value::String(text) => shorten(&mask_secrets(text), ARGUMENT_BYTES).into(),
        // A JSON reader gives up at some depth, and the line must stay readable.
        Value::Array(_) | Value::Object(_) if depth == 32 => "[nested too deeply]".into(),
        Value::Array(items) => items.iter().map(|item| sanitize_value(item, depth + 1)).collect(),
        Value::Object(members) => {
            let member = |(name, value): (&String, &Value)| {
                let is_secret = is_secret_name(name) && (value.is_string() || value.is_number());
                (
                    mask_secrets(name).into_owned(),
                    if is_secret { MASK.into() } else { sanitize_value(value, depth + 1) },
                )
            };
            members.iter().map(member).collect()
        }
        scalar => scalar.clone(),
    }
}

/// `text`, or its head and tail if it is longer than `limit`.
fn shorten(text: &str, limit: usize) -> Cow<'_, str> {
    if text.len() <= limit {
        return text.into();
    }
    let (head, tail) = (text.floor_char_boundary(limit / 2), text.ceil_char_boundary(text.len() - limit / 2));
    format!("{}[{} bytes omitted]{}", &text[..head], tail - head, &text[tail..]).into()
}
