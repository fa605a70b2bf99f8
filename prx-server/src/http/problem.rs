//! Requests that cannot be answered, and reading the parts of one that can.

use axum::Json;
use axum::extract::{FromRequestParts, Path, Query};
use axum::http::header::WWW_AUTHENTICATE;
use axum::http::request::Parts;
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use prx_core::blocking::run_blocking;
use prx_core::text::truncate_for_display;
use prx_shell::approvals::LedgerError;
use schemars::JsonSchema;
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::fmt::Display;

/// Why a request was not carried out.
#[derive(Debug, Serialize, JsonSchema)]
pub(super) struct Problem {
    #[serde(skip)]
    pub status: StatusCode,
    /// The cause, and the way out.
    pub error: String,
}

pub(super) type Answer<T> = Result<T, Problem>;

impl Problem {
    pub fn new(status: StatusCode, error: impl Display) -> Self {
        Self { status, error: error.to_string() }
    }

    pub fn invalid(error: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, error)
    }

    pub fn not_found(error: impl Display) -> Self {
        Self::new(StatusCode::NOT_FOUND, error)
    }

    pub fn internal(error: impl Display) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, error)
    }
}

impl From<LedgerError> for Problem {
    fn from(error: LedgerError) -> Self {
        match error {
            LedgerError::NotFound { .. } => Self::not_found(error),
            LedgerError::Invalid(_) => Self::invalid(error),
            LedgerError::WrongState { .. } => Self::new(StatusCode::CONFLICT, error),
            _ => Self::internal(error),
        }
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let mut response = (self.status, Json(&self)).into_response();
        if self.status == StatusCode::UNAUTHORIZED {
            response.headers_mut().insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        response
    }
}

/// The query string, with a mistake in it answered as every other is.
pub(super) struct InQuery<T>(pub T);

impl<S: Sync, T: DeserializeOwned> FromRequestParts<S> for InQuery<T> {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Answer<Self> {
        let query = Query::try_from_uri(&parts.uri).map_err(|error| Problem::invalid(error.body_text()))?;
        Ok(Self(query.0))
    }
}

/// The variable parts of the path. What cannot be read names nothing.
pub(super) struct InPath<T>(pub T);

impl<S: Send + Sync, T: DeserializeOwned + Send> FromRequestParts<S> for InPath<T> {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Answer<Self> {
        let path = Path::from_request_parts(parts, state).await;
        path.map(|path| Self(path.0)).map_err(|_| no_such_path(parts.uri.path()))
    }
}

pub(super) fn no_such_path(path: &str) -> Problem {
    Problem::not_found(format!("there is nothing at `{}`; /docs describes the API", truncate_for_display(path)))
}

/// Runs work that waits for the disk where it holds up no other request.
pub(super) async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Answer<T> + Send + 'static) -> Answer<T> {
    run_blocking(work).await.map_err(Problem::internal)?
}
