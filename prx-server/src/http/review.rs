//! What a reviewer can do: `/v1/admin`.

use super::app::App;
use super::auth::Reviewer;
use super::problem::{Answer, InPath, InQuery, Problem, blocking};
use axum::body::Body;
use axum::extract::State;
use axum::http::header::LINK;
use axum::http::{HeaderName, Uri};
use axum::response::{AppendHeaders, IntoResponse};
use axum::routing::{get, post};
use axum::{Json, Router};
use prx_core::json::{decode_text, parse_strict};
use prx_core::text::truncate_for_display;
use prx_gate::audit::AuditLog;
use prx_shell::approvals::{self, Changes, Decider, Diff, FileDiff, Filter, LedgerError, Request};
use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;
use utoipa::IntoParams;

const DEFAULT_LIMIT: u32 = 100;
const MAX_LIMIT: u32 = 1000;
const MAX_REASON_CHARACTERS: usize = 4000;

pub(super) fn routes() -> Router<Arc<App>> {
    Router::new()
        .route("/v1/admin/approvals", get(list_requests))
        .route("/v1/admin/approvals/{id}", get(show_request))
        .route("/v1/admin/approvals/{id}/approve", post(approve))
        .route("/v1/admin/approvals/{id}/reject", post(reject))
        .route("/v1/admin/approvals/{id}/resolve", post(resolve))
        .route("/v1/admin/approvals/{id}/diff", get(show_diff))
        .route("/v1/admin/approvals/{id}/diff/{index}", get(show_file))
        .route("/v1/admin/audit", get(list_audit))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct RequestsQuery {
    /// One state, or `all`. The default, `open`, stands for `pending`, `approved` and `unknown`.
    #[param(pattern = "^(open|all|pending|approved|running|done|rejected|unknown)$")]
    state: Option<String>,
    /// Only calls of this tool.
    tool: Option<String>,
    /// Only the calls of this agent, such as `http:agent`.
    agent: Option<String>,
    /// Where the page starts. The `Link` header of the page before gives it.
    before: Option<i64>,
    /// The most requests on the page; 100 if left out.
    #[param(minimum = 1, maximum = 1000)]
    limit: Option<u32>,
}

/// List requests, newest first
#[utoipa::path(get, path = "/v1/admin/approvals", tag = "review", params(RequestsQuery), responses(
    (status = 200, description = "One page.", body = ref("#/components/schemas/Requests"),
        headers(("Link" = String, description = "The next page, with `rel=\"next\"`, if there is one."))),
))]
pub(super) async fn list_requests(
    _: Reviewer,
    State(app): State<Arc<App>>,
    uri: Uri,
    InQuery(query): InQuery<RequestsQuery>,
) -> Answer<impl IntoResponse> {
    let states = match query.state.as_deref().unwrap_or("open") {
        "open" => approvals::State::OPEN.to_vec(),
        "all" => approvals::State::ALL.to_vec(),
        name => vec![approvals::State::from_name(name).ok_or_else(|| {
            let names = approvals::State::ALL.map(approvals::State::name).join(", ");
            Problem::invalid(format!(
                "`{}` is not a state; use open, all, or one of {names}",
                truncate_for_display(name)
            ))
        })?],
    };
    let (cursor, limit) = (query.before, page_size(query.limit)?);
    let filter = Filter { states, tool: query.tool, agent: query.agent, cursor, limit, ..Filter::all() };
    let page = app.approvals().list(filter).await?;
    Ok((link_to_next(&uri, page.next), Json(page.requests)))
}

fn page_size(limit: Option<u32>) -> Answer<u32> {
    let limit = Some(limit.unwrap_or(DEFAULT_LIMIT)).filter(|limit| (1..=MAX_LIMIT).contains(limit));
    limit.ok_or_else(|| Problem::invalid(format!("limit must be from 1 to {MAX_LIMIT}")))
}

/// The header that leads to the same list from `before` on.
fn link_to_next(uri: &Uri, before: Option<impl Display>) -> AppendHeaders<Option<(HeaderName, String)>> {
    let others =
        uri.query().unwrap_or_default().split('&').filter(|pair| !pair.is_empty() && !pair.starts_with("before="));
    let others: String = others.flat_map(|pair| ["&", pair]).collect();
    AppendHeaders(before.map(|before| (LINK, format!("<{}?before={before}{others}>; rel=\"next\"", uri.path()))))
}

/// The request with exactly this id. A program has no use for a part of one, and could hit another with it.
pub(super) async fn request_of(app: &App, id: &str) -> Answer<Request> {
    Ok(app.approvals().get(id).await?.ok_or_else(|| LedgerError::NotFound { id: id.to_owned() })?)
}

/// Show one request
#[utoipa::path(get, path = "/v1/admin/approvals/{id}", tag = "review", params(("id" = String, Path)), responses(
    (status = 200, description = "The request.", body = ref("#/components/schemas/Request")),
))]
pub(super) async fn show_request(
    _: Reviewer,
    State(app): State<Arc<App>>,
    InPath(id): InPath<String>,
) -> Answer<Json<Request>> {
    request_of(&app, &id).await.map(Json)
}

/// An approval.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Approval {
    /// Why, for the audit log.
    #[schemars(length(max = MAX_REASON_CHARACTERS))]
    reason: Option<String>,
    /// Also approve identical calls for this long.
    #[schemars(range(min = 1, max = 2_592_000))]
    for_seconds: Option<f64>,
}

/// A rejection.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Rejection {
    /// Why. The caller is told.
    #[schemars(length(max = MAX_REASON_CHARACTERS))]
    reason: Option<String>,
}

/// What a person found out about an unknown call.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Resolution {
    /// Whether it took effect. If not, it may start once more.
    ran: bool,
    /// How that is known, for the audit log.
    #[schemars(length(max = MAX_REASON_CHARACTERS))]
    reason: Option<String>,
}

/// The JSON object in `body`. No body at all is an empty object.
async fn read_decision<T: DeserializeOwned>(app: &App, body: Body) -> Answer<T> {
    let upload = app.uploads.read_body(body, 64 << 10, "64 KiB").await?;
    let decision = decode_text(&upload.bytes)
        .and_then(|text| parse_strict(if text.trim_ascii().is_empty() { "{}" } else { text }))
        .map_err(|error| Problem::invalid(format!("the body {error}")))?;
    if !decision.is_object() {
        return Err(Problem::invalid("the body must be a JSON object, or empty"));
    }
    serde_json::from_value(decision)
        .map_err(|error| Problem::invalid(format!("the body is not a valid decision: {error}")))
}

fn decider(by: String, reason: Option<String>) -> Answer<Decider> {
    if reason.as_ref().is_some_and(|reason| reason.chars().count() > MAX_REASON_CHARACTERS) {
        return Err(Problem::invalid(format!("the reason is over {MAX_REASON_CHARACTERS} characters; shorten it")));
    }
    Ok(Decider { by, reason })
}

/// Approve a request
///
/// A call that a server holds then runs. Any other runs when its caller is waiting, or next makes the same call.
#[utoipa::path(post, path = "/v1/admin/approvals/{id}/approve", tag = "review", params(("id" = String, Path)),
    request_body = ref("#/components/schemas/Approval"), responses(
    (status = 200, description = "The request after the decision.", body = ref("#/components/schemas/Request")),
    (status = 409, description = "It is no longer pending.", body = ref("#/components/schemas/Problem")),
))]
pub(super) async fn approve(
    Reviewer(by): Reviewer,
    State(app): State<Arc<App>>,
    InPath(id): InPath<String>,
    body: Body,
) -> Answer<Json<Request>> {
    let Approval { reason, for_seconds } = read_decision(&app, body).await?;
    let (id, decider) = (request_of(&app, &id).await?.id, decider(by, reason)?);
    let Some(seconds) = for_seconds else { return Ok(Json(app.approvals().approve(&id, decider).await?)) };
    let time = Duration::try_from_secs_f64(seconds).ok().filter(|time| time.as_secs() > 0);
    let time = time.ok_or_else(|| Problem::invalid("for_seconds must be from 1 to 2592000, which is 30 days"))?;
    Ok(Json(app.approvals().approve_for(&id, decider, time).await?))
}

/// Reject a request
#[utoipa::path(post, path = "/v1/admin/approvals/{id}/reject", tag = "review", params(("id" = String, Path)),
    request_body = ref("#/components/schemas/Rejection"), responses(
    (status = 200, description = "The request after the decision.", body = ref("#/components/schemas/Request")),
    (status = 409, description = "It is no longer pending.", body = ref("#/components/schemas/Problem")),
))]
pub(super) async fn reject(
    Reviewer(by): Reviewer,
    State(app): State<Arc<App>>,
    InPath(id): InPath<String>,
    body: Body,
) -> Answer<Json<Request>> {
    let Rejection { reason } = read_decision(&app, body).await?;
    Ok(Json(app.approvals().reject(&request_of(&app, &id).await?.id, decider(by, reason)?).await?))
}

/// Settle an unknown call
#[utoipa::path(post, path = "/v1/admin/approvals/{id}/resolve", tag = "review", params(("id" = String, Path)),
    request_body = ref("#/components/schemas/Resolution"), responses(
    (status = 200, description = "The request after the decision.", body = ref("#/components/schemas/Request")),
    (status = 409, description = "Its outcome is not unknown.", body = ref("#/components/schemas/Problem")),
))]
pub(super) async fn resolve(
    Reviewer(by): Reviewer,
    State(app): State<Arc<App>>,
    InPath(id): InPath<String>,
    body: Body,
) -> Answer<Json<Request>> {
    let Resolution { ran, reason } = read_decision(&app, body).await?;
    Ok(Json(app.approvals().resolve(&request_of(&app, &id).await?.id, decider(by, reason)?, ran).await?))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct DiffQuery {
    /// The index of the first path. The `next` of the page before gives it.
    #[param(format = Int64, maximum = 4294967295_u32)]
    pub from: Option<u32>,
}

/// What `read` makes of the changes that wait with `request`.
async fn read_changes<T: Send + 'static>(
    app: &App,
    request: &Request,
    read: impl FnOnce(Changes) -> T + Send + 'static,
) -> Answer<T> {
    let Some(changes) = app.approvals().changes(request).await? else {
        return Err(Problem::not_found(format!("request {} has no staged changes that wait", request.id)));
    };
    blocking(move || Ok(read(changes))).await
}

pub(super) async fn diff_of(app: &App, request: &Request, from: Option<u32>) -> Answer<Diff> {
    read_changes(app, request, move |changes| changes.diff(from.unwrap_or(0) as usize)).await
}

pub(super) async fn file_of(app: &App, request: &Request, index: usize) -> Answer<FileDiff> {
    let file = read_changes(app, request, move |changes| changes.file(index)).await?;
    file.ok_or_else(|| Problem::not_found(format!("the diff has no path with the index {index}")))
}

/// Show what a staged call changes
#[utoipa::path(get, path = "/v1/admin/approvals/{id}/diff", tag = "review", params(("id" = String, Path), DiffQuery),
    responses((status = 200, description = "A summary, and one page of paths.", body = ref("#/components/schemas/Diff"))),
)]
pub(super) async fn show_diff(
    _: Reviewer,
    State(app): State<Arc<App>>,
    InPath(id): InPath<String>,
    InQuery(query): InQuery<DiffQuery>,
) -> Answer<Json<Diff>> {
    diff_of(&app, &request_of(&app, &id).await?, query.from).await.map(Json)
}

/// Show the whole change to one path
#[utoipa::path(get, path = "/v1/admin/approvals/{id}/diff/{index}", tag = "review",
    params(("id" = String, Path), ("index" = u32, Path)),
    responses((status = 200, description = "The change.", body = ref("#/components/schemas/FileDiff"))),
)]
pub(super) async fn show_file(
    _: Reviewer,
    State(app): State<Arc<App>>,
    InPath((id, index)): InPath<(String, usize)>,
) -> Answer<Json<FileDiff>> {
    file_of(&app, &request_of(&app, &id).await?, index).await.map(Json)
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct AuditQuery {
    /// Only lines whose `seq` is below this.
    #[param(minimum = 0)]
    before: Option<i64>,
    /// The most lines on the page; 100 if left out.
    #[param(minimum = 1, maximum = 1000)]
    limit: Option<u32>,
}

/// Read the audit log, newest first
#[utoipa::path(get, path = "/v1/admin/audit", tag = "review", params(AuditQuery), responses(
    (status = 200, description = "One page.", body = ref("#/components/schemas/Entries"),
        headers(("Link" = String, description = "The next page, with `rel=\"next\"`, if there is one."))),
))]
pub(super) async fn list_audit(
    _: Reviewer,
    State(app): State<Arc<App>>,
    uri: Uri,
    InQuery(query): InQuery<AuditQuery>,
) -> Answer<impl IntoResponse> {
    let before =
        query.before.map(u64::try_from).transpose().map_err(|_| Problem::invalid("before cannot be negative"))?;
    let (log, limit) = (AuditLog::new(&app.registry.dirs().state), page_size(query.limit)?);
    let page = blocking(move || log.page(before, limit as usize).map_err(Problem::internal)).await?;
    Ok((link_to_next(&uri, page.next_before), Json(page.entries)))
}
