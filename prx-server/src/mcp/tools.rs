//! The tools as a client lists them, and a client's call as the registry takes it.

use prx_core::portable_schema::to_portable_schema;
use prx_core::tool::Annotations;
use prx_core::{ToolCall, ToolError, ToolResult};
use prx_shell::Registry;
use rmcp::model::{JsonObject, Tool, ToolAnnotations};
use schemars::Schema;
use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use serde_json::{Value, json};
use std::sync::Arc;

/// The argument that every tool gains, since MCP has no other place for a key that a model can fill.
const KEY: &str = "idempotency_key";

pub(super) fn list(registry: &Registry) -> Vec<Tool> {
    let result = Arc::new(result_schema());
    let describe = |tool: &Arc<dyn prx_core::Tool>| {
        let mut arguments = to_portable_schema(&tool.parameters_schema());
        if let Some(Value::Object(properties)) = arguments.get_mut("properties") {
            let description = "Any unique text, for an effect that must not happen twice. \
                A repeat of the call with the same key gives the first result, and runs nothing.";
            properties.insert(KEY.into(), json!({ "type": "string", "description": description }));
        }
        Tool::new(tool.name().to_owned(), tool.description(), arguments)
            .with_raw_output_schema(result.clone())
            .with_annotations(convert_annotations(tool.annotations()))
    };
    registry.tools().iter().map(describe).collect()
}

fn convert_annotations(annotations: Annotations) -> ToolAnnotations {
    let Annotations { read_only, destructive, idempotent, open_world } = annotations;
    ToolAnnotations::new().read_only(read_only).destructive(destructive).idempotent(idempotent).open_world(open_world)
}

/// In the plainest form, as the validators of some clients know neither references nor formats such as `uint64`.
fn result_schema() -> JsonObject {
    let settings = SchemaSettings::draft2020_12().with(|it| (it.inline_subschemas, it.meta_schema) = (true, None));
    let settings = settings.with_transform(RecursiveTransform(|schema: &mut Schema| drop(schema.remove("format"))));
    settings.into_generator().into_root_schema_for::<ToolResult>().as_object().cloned().unwrap_or_default()
}

/// The call, and its key.
pub(super) fn read_call(name: &str, mut arguments: JsonObject) -> Result<(ToolCall, Option<String>), ToolError> {
    let key = match arguments.remove(KEY) {
        // Models fill the optional arguments that they do not use with one of these.
        None | Some(Value::Null) => None,
        Some(Value::String(key)) => Some(key).filter(|key| !key.is_empty()),
        Some(_) => {
            return Err(ToolError::Invalid(format!("{KEY} must be a string; put it in quotes, or leave it out")));
        }
    };
    Ok((ToolCall::new(name, arguments.into()), key))
}
