//! The OpenAPI document and Swagger UI. Neither holds anything of this server's settings or state.
//!
//! The paths come from the handlers. The schemas come from the `JsonSchema` that the types already have for MCP and
//! `prx schema`, as OpenAPI 3.1 takes JSON Schema as it is.

use super::app::App;
use super::problem::{Answer, InPath, Problem, no_such_path};
use super::{calls, review};
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Redirect};
use axum::routing::get;
use axum::{Json, Router};
use prx_core::ToolResult;
use prx_gate::audit::Entry;
use prx_shell::approvals::{Diff, Request};
use schemars::generate::SchemaSettings;
use serde_json::{Map, Value, json};
use std::sync::Arc;
use utoipa::OpenApi;

#[derive(OpenApi)]
#[openapi(
    info(title = "prx", description = "Runs an agent's tool calls in a sandbox, with approvals, at most once."),
    tags(
        (name = "calls", description = "For agents, with `PRX_AGENT_TOKEN`."),
        (name = "review", description = "For reviewers, with `PRX_ADMIN_TOKEN`."),
    ),
    paths(
        calls::make_call, calls::get_call, calls::delete_call, calls::list_tools, calls::health,
        review::list_requests, review::show_request, review::approve, review::reject, review::resolve,
        review::show_diff, review::show_file, review::list_audit,
    )
)]
struct Api;

pub(super) fn routes() -> Router<Arc<App>> {
    Router::new()
        .route("/openapi.json", get(|| async { Json(document()) }))
        .route("/docs", get(Redirect::permanent("docs/")))
        .route("/docs/", get(|| swagger_ui(InPath("index.html".to_owned()))))
        .route("/docs/{file}", get(swagger_ui))
}

async fn swagger_ui(InPath(name): InPath<String>) -> Answer<impl IntoResponse> {
    // By default the page would send the document's address to a validator on the internet.
    let config = utoipa_swagger_ui::Config::from("../openapi.json").validator_url("none").use_base_layout();
    let file = utoipa_swagger_ui::serve(&name, Arc::new(config)).map_err(Problem::internal)?;
    file.map(|file| ([(CONTENT_TYPE, file.content_type)], file.bytes)).ok_or_else(|| no_such_path(&name))
}

fn document() -> Value {
    let mut document = json!(Api::openapi());
    let bearer = json!({ "type": "http", "scheme": "bearer" });
    document["components"] = json!({ "schemas": schemas(), "securitySchemes": { "agent": bearer, "admin": bearer } });
    for (path, operations) in document["paths"].as_object_mut().into_iter().flatten() {
        for (method, operation) in operations.as_object_mut().into_iter().flatten() {
            add_what_is_common(path, method, operation);
        }
    }
    document
}

/// Adds the token that an operation needs, and the refusals that follow from its shape.
fn add_what_is_common(path: &str, method: &str, operation: &mut Value) {
    if path == "/health" {
        return;
    }
    let token = if operation["tags"][0] == "review" { "admin" } else { "agent" };
    operation["security"] = json!([{ token: [] }]);
    if method == "post" {
        operation["requestBody"]["required"] = (!path.ends_with("/approve") && !path.ends_with("/reject")).into();
    }
    let refusals = [
        ("400", "A parameter or the body is malformed.", true),
        ("401", "The token is missing or unknown.", true),
        ("403", "The token has another role, or the request comes from another site.", true),
        ("404", "There is no such thing, or it is another agent's.", path.contains('{')),
        ("408", "The body did not arrive in time.", method == "post"),
        ("413", "The body is too large.", method == "post"),
        ("500", "The state folder cannot be used.", true),
    ];
    let content = json!({ "application/json": { "schema": { "$ref": "#/components/schemas/Problem" } } });
    for (status, description, applies) in refusals {
        if applies && operation["responses"].get(status).is_none() {
            operation["responses"][status] = json!({ "description": description, "content": content });
        }
    }
}

fn schemas() -> Map<String, Value> {
    let settings = SchemaSettings::draft2020_12().with(|it| it.definitions_path = "/components/schemas".into());
    let mut sent = settings.clone().for_serialize().into_generator();
    let lists = [
        ("Requests", sent.subschema_for::<Vec<Request>>()),
        ("Entries", sent.subschema_for::<Vec<Entry>>()),
        ("Tools", sent.subschema_for::<Vec<calls::ToolInfo>>()),
    ];
    sent.subschema_for::<(ToolResult, Diff, Problem, calls::Health)>();
    let mut received = settings.into_generator();
    received.subschema_for::<(review::Approval, review::Rejection, review::Resolution)>();

    let mut schemas = sent.take_definitions(true);
    schemas.extend(received.take_definitions(true));
    schemas.insert("Call".to_owned(), call_schema());
    schemas.extend(lists.map(|(name, schema)| (name.to_owned(), schema.to_value())));
    schemas
}

/// A call is read by [`prx_core::ToolCall::from_json_with`], so no derived schema fits it.
fn call_schema() -> Value {
    let label = json!({ "description": "Ignored. Model APIs put it beside a call." });
    json!({
        "type": "object",
        "properties": {
            "name": { "type": "string", "description": "The tool's name." },
            "arguments": {
                "type": ["object", "null"],
                "description": "They must fit the tool's schema in `/v1/tools`.",
            },
            "workspace": { "type": ["string", "null"], "description": "A folder beneath the server's workspace." },
        },
        "patternProperties": { "^(id|call_id|type|index|status)$": label },
        "required": ["name"],
        "additionalProperties": false,
        "examples": [{ "name": "shell", "arguments": { "command": "ls -la" } }],
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_reference_leads_to_a_schema() {
        let document = document();
        let text = document.to_string();
        let references: Vec<_> =
            text.split(r##""$ref":"#"##).skip(1).filter_map(|rest| rest.split('"').next()).collect();
        assert!(references.len() > 50);
        for reference in references {
            assert!(document.pointer(reference).is_some(), "{reference}");
        }
    }
}
