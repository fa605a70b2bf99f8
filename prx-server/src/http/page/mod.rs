//! The review page: a fixed shell that holds no data, and the parts that its script fetches with a token.

mod escaped;
mod views;

use super::app::App;
use super::auth::Reviewer;
use super::problem::{Answer, InPath, InQuery, Problem, blocking};
use super::review::{DiffQuery, diff_of, file_of, request_of};
use askama::Template;
use axum::Router;
use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::Html;
use axum::routing::get;
use prx_shell::approvals::{self, Filter, Summary};
use serde::Deserialize;
use std::sync::Arc;
use std::time::Duration;

const ROWS: u32 = 50;
/// Below the minute after which proxies commonly drop a silent request.
const POLL_TIME: Duration = Duration::from_secs(25);

const ASSETS: [(&str, &str, &str); 4] = [
    ("/", "text/html; charset=utf-8", include_str!("../../../assets/index.html")),
    ("/review/page.css", "text/css; charset=utf-8", include_str!("../../../assets/page.css")),
    ("/review/page.js", "text/javascript; charset=utf-8", include_str!("../../../assets/page.js")),
    ("/review/icon.svg", "image/svg+xml", include_str!("../../../assets/icon.svg")),
];

pub(super) fn routes() -> Router<Arc<App>> {
    let parts = Router::new()
        .route("/review/version", get(version))
        .route("/review/list", get(list))
        .route("/review/requests/{id}", get(detail))
        .route("/review/requests/{id}/diff", get(more_files))
        .route("/review/requests/{id}/diff/{index}", get(one_file));
    ASSETS
        .into_iter()
        .fold(parts, |router, (path, kind, content)| router.route(path, get(([(CONTENT_TYPE, kind)], content))))
}

fn html(part: &impl Template) -> Answer<Html<String>> {
    part.render().map(Html).map_err(Problem::internal)
}

/// The version that the page already has.
#[derive(Deserialize)]
struct Unless {
    #[serde(default)]
    unless: String,
}

/// The ledger's version, as soon as it is another.
async fn version(_: Reviewer, State(app): State<Arc<App>>, InQuery(seen): InQuery<Unless>) -> String {
    let mut changes = app.runs.changes();
    app.run_with_timeout(POLL_TIME, changes.wait_for(|count| count.to_string() != seen.unless)).await;
    changes.borrow().to_string()
}

#[derive(Deserialize)]
struct ListQuery {
    #[serde(default)]
    view: View,
    before: Option<i64>,
}

#[derive(Deserialize, Default, PartialEq)]
#[serde(rename_all = "snake_case")]
enum View {
    #[default]
    Open,
    History,
}

async fn list(_: Reviewer, State(app): State<Arc<App>>, InQuery(query): InQuery<ListQuery>) -> Answer<Html<String>> {
    let is_history = query.view == View::History;
    let states = approvals::State::ALL.into_iter().filter(|state| approvals::State::OPEN.contains(state) != is_history);
    let filter = Filter { states: states.collect(), cursor: query.before, limit: ROWS, ..Filter::all() };
    let (page, open) = (app.approvals().list(filter).await?, app.approvals().count(Filter::open()).await?);
    let has_newer = query.before.is_some();
    html(&views::List { requests: &page.requests, open, is_history, has_newer, older: page.next })
}

/// One request, or nothing if the page shows it as it is.
async fn detail(
    _: Reviewer,
    State(app): State<Arc<App>>,
    InPath(id): InPath<String>,
    InQuery(seen): InQuery<Unless>,
) -> Answer<Html<String>> {
    let request = request_of(&app, &id).await?;
    let has_start_failure = Summary::new(&request).start_failure.is_some();
    let earlier: String = request.earlier.iter().map(|earlier| earlier.id.as_str()).collect();
    let version = format!("{} {} {} {earlier}", request.state, request.updated_at, has_start_failure);
    if version == seen.unless {
        return Ok(Html(String::new()));
    }
    let has_changes = request.change.is_some() && !request.state.is_settled();
    let diff = if has_changes { Some(diff_of(&app, &request, None).await) } else { None };
    blocking(move || {
        let changes = diff.map(|diff| diff.map(|diff| views::Changes { id: &id, diff }).map_err(|it| it.error));
        html(&views::Detail { request: &request, version: &version, summary: Summary::new(&request), changes })
    })
    .await
}

async fn more_files(
    _: Reviewer,
    State(app): State<Arc<App>>,
    InPath(id): InPath<String>,
    InQuery(query): InQuery<DiffQuery>,
) -> Answer<Html<String>> {
    let diff = diff_of(&app, &request_of(&app, &id).await?, query.from).await?;
    blocking(move || html(&views::Changes { id: &id, diff })).await
}

async fn one_file(
    _: Reviewer,
    State(app): State<Arc<App>>,
    InPath((id, index)): InPath<(String, usize)>,
) -> Answer<Html<String>> {
    let file = file_of(&app, &request_of(&app, &id).await?, index).await?;
    blocking(move || html(&views::File { id: &id, file: &file, is_asked_for: true })).await
}
