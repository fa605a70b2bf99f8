//! What an agent can do: `/v1/calls` and `/v1/tools`.

use super::app::App;
use super::auth::{Agent, Anyone};
use super::problem::{Answer, InPath, InQuery, Problem};
use super::runs::Order;
use crate::requests::{awaited, current};
use axum::body::Body;
use axum::extract::State;
use axum::http::header::LOCATION;
use axum::http::{HeaderMap, HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use prx_core::portable_schema::to_portable_schema;
use prx_core::result::Mistake;
use prx_core::{Status, ToolCall, ToolResult};
use prx_shell::approvals::{self, Decider, LedgerError, MAX_KEY_BYTES, Request};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::sync::Arc;
use std::time::Duration;
use utoipa::IntoParams;

const MAX_WAIT_SECONDS: u32 = 3600;
/// How long a run that the ledger shows may take to turn up in this server, or to leave the ledger after its end.
const HANDOVER_TIME: Duration = Duration::from_secs(2);

pub(super) fn routes() -> Router<Arc<App>> {
    Router::new()
        .route("/v1/calls", post(make_call))
        .route("/v1/calls/{id}", get(get_call).delete(delete_call))
        .route("/v1/tools", get(list_tools))
        .route("/health", get(health))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct WaitQuery {
    /// How many seconds to wait for a reviewer and the run that follows; 0 if left out.
    #[param(maximum = 3600)]
    wait: Option<u32>,
}

impl WaitQuery {
    fn time(&self) -> Answer<Duration> {
        let seconds = Some(self.wait.unwrap_or(0)).filter(|seconds| *seconds <= MAX_WAIT_SECONDS);
        let too_long = || Problem::invalid(format!("wait can be at most {MAX_WAIT_SECONDS}; ask again after that"));
        seconds.map(|seconds| Duration::from_secs(seconds.into())).ok_or_else(too_long)
    }
}

/// A result, under the status that says whether it is final.
fn respond(result: &ToolResult) -> Response {
    let status = match (awaited(result), result.mistake) {
        (Some(id), _) => {
            return (StatusCode::ACCEPTED, [(LOCATION, format!("/v1/calls/{id}"))], Json(result)).into_response();
        }
        (None, Some(Mistake::KeyReused)) => StatusCode::CONFLICT,
        (None, Some(Mistake::NoSuchTool)) => StatusCode::NOT_FOUND,
        (None, Some(Mistake::Workspace)) => StatusCode::FORBIDDEN,
        (None, _) => StatusCode::OK,
    };
    (status, Json(result)).into_response()
}

/// Make a call
///
/// A call that needs a reviewer returns `pending`. The server holds it, also across a restart, and runs it once it is
/// approved. A disconnect cancels only a call that has no key and no request.
#[utoipa::path(post, path = "/v1/calls", tag = "calls", request_body = ref("#/components/schemas/Call"),
    params(
        ("Idempotency-Key" = Option<String>, Header, nullable = false, pattern = "^[!-~]([ -~]*[!-~])?$", max_length = 1024,
            description = "With a key, the call starts at most once, and a repeat gets the stored result."),
        WaitQuery,
    ),
    responses(
        (status = 200, description = "The call is over, or its tool or the policy refused it: see `status`.", body = ref("#/components/schemas/ToolResult")),
        (status = 202, description = "It waits for a reviewer, or still runs.", body = ref("#/components/schemas/ToolResult"),
            headers(("Location" = String, description = "Where to ask for its result."))),
        (status = 400, description = "The request is not a tool call.", body = ref("#/components/schemas/ToolResult")),
        (status = 403, description = "The workspace, the token's role or the request's origin is refused.", body = ref("#/components/schemas/Problem")),
        (status = 404, description = "There is no such tool.", body = ref("#/components/schemas/ToolResult")),
        (status = 409, description = "The key belongs to another call.", body = ref("#/components/schemas/ToolResult")),
        (status = 413, description = "The body is larger than 8 MiB.", body = ref("#/components/schemas/ToolResult")),
        (status = 503, description = "The server is stopping, and the call did not start.", body = ref("#/components/schemas/ToolResult")),
    ),
)]
pub(super) async fn make_call(
    Agent(agent): Agent,
    State(app): State<Arc<App>>,
    query: Answer<InQuery<WaitQuery>>,
    headers: HeaderMap,
    body: Body,
) -> Response {
    let start = async {
        let wait = query?.0.time()?;
        let upload = app.uploads.read_body(body, ToolCall::MAX_JSON_BYTES, "8 MiB").await?;
        let byte_count = u32::try_from(upload.bytes.len()).map_err(Problem::internal)?;
        let permit = Arc::clone(&app.body_bytes).acquire_many_owned(byte_count).await.map_err(Problem::internal)?;
        let order = read_order(agent, &headers, &upload.bytes)?;
        drop(upload);
        let stopped = || Problem::new(StatusCode::SERVICE_UNAVAILABLE, "the server is stopping; repeat the call later");
        Ok((app.runs.make(order, permit).await.ok_or_else(stopped)?, wait))
    };
    match start.await {
        Ok((result, wait)) => respond(&see_through(&app, result, wait).await),
        Err(Problem { status, error }) => {
            (status, Json(ToolResult::failed(Status::SandboxError, error))).into_response()
        }
    }
}

fn read_order(agent: String, headers: &HeaderMap, body: &[u8]) -> Answer<Order> {
    let (call, [workspace]) = ToolCall::from_json_with(body, ["workspace"]).map_err(Problem::invalid)?;
    let workspace = match workspace {
        Value::Null => None,
        Value::String(path) => Some(path.into()),
        _ => return Err(Problem::invalid("`workspace` must be a path, as a string")),
    };
    let mut keys = headers.get_all("idempotency-key").iter().map(HeaderValue::to_str);
    let key = match (keys.next(), keys.next()) {
        (None, _) => None,
        (Some(Ok(key)), None) if (1..=MAX_KEY_BYTES).contains(&key.len()) && !key.contains('\t') => {
            Some(key.to_owned())
        }
        _ => return Err(Problem::invalid("send one Idempotency-Key header, of 1 to 1024 printable ASCII characters")),
    };
    Ok(Order { call, agent, key, workspace })
}

/// Waits out a run that another caller started, as this one would have waited for its own, and then for `wait`.
async fn see_through(app: &App, result: ToolResult, wait: Duration) -> ToolResult {
    let Some(id) = awaited(&result).filter(|_| result.status == Status::Running || !wait.is_zero()) else {
        return result;
    };
    let final_result = async {
        let run_end = app.approvals().wait_until(id, |state| state != approvals::State::Running);
        app.stopping.run_until_cancelled(run_end).await.transpose()?;
        outcome(app, id, wait).await
    };
    final_result.await.unwrap_or_else(|error| {
        let mut result = result.clone();
        result.notes.push(format!("cannot wait for the call: {error}"));
        result
    })
}

/// The result of the request `id` once it is final, or else after `wait`.
async fn outcome(app: &App, id: &str, wait: Duration) -> Result<ToolResult, LedgerError> {
    let settled = async {
        loop {
            let failure = app.runs.next_failure();
            let request = current(app.approvals(), id).await?;
            let result = request.to_result();
            if awaited(&result).is_none() {
                return Ok(result);
            }
            tokio::select! {
                settled = app.approvals().wait_until(&request.id, approvals::State::is_settled) => settled?,
                () = failure => {}
            }
        }
    };
    if !wait.is_zero()
        && let Some(result) = app.run_with_timeout(wait, settled).await
    {
        return result;
    }
    Ok(current(app.approvals(), id).await?.to_result())
}

/// The request behind `id`. Another agent's is answered as one that does not exist.
async fn own_request(app: &App, agent: &str, id: &str) -> Answer<Request> {
    match current(app.approvals(), id).await {
        Ok(request) if request.agent == agent => Ok(request),
        Ok(_) | Err(LedgerError::NotFound { .. }) => {
            Err(Problem::not_found("this token has no call with that id; give the `approval_id` of a result"))
        }
        Err(error) => Err(error.into()),
    }
}

/// Get a call's result
#[utoipa::path(get, path = "/v1/calls/{id}", tag = "calls",
    params(("id" = String, Path, description = "The `approval_id` of a result."), WaitQuery),
    responses(
        (status = 200, description = "The final result.", body = ref("#/components/schemas/ToolResult")),
        (status = 202, description = "It waits for a reviewer, or still runs.", body = ref("#/components/schemas/ToolResult")),
    ),
)]
pub(super) async fn get_call(
    Agent(agent): Agent,
    State(app): State<Arc<App>>,
    InPath(id): InPath<String>,
    InQuery(query): InQuery<WaitQuery>,
) -> Answer<Response> {
    let wait = query.time()?;
    let result = own_request(&app, &agent, &id).await?.to_result();
    Ok(respond(&match awaited(&result).filter(|_| !wait.is_zero()) {
        Some(id) => outcome(&app, id, wait).await?,
        None => result,
    }))
}

/// Withdraw or cancel a call
///
/// A request that has not started ends as `rejected`, and a run as `cancelled`.
#[utoipa::path(delete, path = "/v1/calls/{id}", tag = "calls",
    params(("id" = String, Path, description = "The `approval_id` of a result.")),
    responses(
        (status = 200, description = "The final result.", body = ref("#/components/schemas/ToolResult")),
        (status = 409, description = "It was already over, or is under way where this server cannot stop it.", body = ref("#/components/schemas/Problem")),
    ),
)]
pub(super) async fn delete_call(
    Agent(agent): Agent,
    State(app): State<Arc<App>>,
    InPath(id): InPath<String>,
) -> Answer<Response> {
    let (id, approvals) = (own_request(&app, &agent, &id).await?.id, app.approvals());
    match approvals.withdraw(&id, Decider::new(agent)).await {
        Ok(_) | Err(LedgerError::WrongState { .. }) => {}
        Err(error) => return Err(error.into()),
    }
    let deadline = tokio::time::Instant::now() + HANDOVER_TIME;
    loop {
        let is_stopping = app.runs.cancel(&id);
        match approvals.wait(&id, Duration::from_millis(50)).await? {
            Some(request) if request.state.is_settled() => return deletion_of(&request),
            _ if is_stopping || tokio::time::Instant::now() < deadline => {}
            _ => {
                let why = "the call is under way where this server cannot stop it; wait for its end";
                return Err(Problem::new(StatusCode::CONFLICT, why));
            }
        }
    }
}

/// Success only if the call never runs or was stopped: an agent must not take one that ran for one that did not.
fn deletion_of(request: &Request) -> Answer<Response> {
    let result = request.to_result();
    if matches!(result.status, Status::Rejected | Status::Cancelled) {
        return Ok(Json(result).into_response());
    }
    let why = format!("the call is already over, with the status `{}`; GET gives its result", result.status);
    Err(Problem::new(StatusCode::CONFLICT, why))
}

/// A tool, as a model is told about it.
#[derive(Serialize, JsonSchema)]
pub(super) struct ToolInfo {
    /// The name by which it is called.
    name: String,
    /// What it does, and its limits.
    description: String,
    /// The JSON Schema of its arguments.
    parameters: Value,
}

/// List the tools
#[utoipa::path(get, path = "/v1/tools", tag = "calls",
    responses((status = 200, description = "Every configured tool.", body = ref("#/components/schemas/Tools"))),
)]
pub(super) async fn list_tools(_: Anyone, State(app): State<Arc<App>>) -> Json<Vec<ToolInfo>> {
    let describe = |tool: &Arc<dyn prx_core::Tool>| ToolInfo {
        name: tool.name().to_owned(),
        description: tool.description(),
        parameters: to_portable_schema(&tool.parameters_schema()).into(),
    };
    Json(app.registry.tools().iter().map(describe).collect())
}

/// The answer of a server that is up.
#[derive(Serialize, JsonSchema)]
pub(super) struct Health {
    /// Always `ok`.
    status: &'static str,
}

/// Check that the server is up
#[utoipa::path(get, path = "/health", tag = "calls",
    responses((status = 200, description = "It is.", body = ref("#/components/schemas/Health"))),
)]
pub(super) async fn health() -> Json<Health> {
    Json(Health { status: "ok" })
}
