//! Who is asking. A handler that serves data takes one of these, so it cannot run without a token.

use super::app::App;
use super::problem::{Answer, Problem};
use super::tokens::{Holder, Role};
use axum::extract::FromRequestParts;
use axum::http::StatusCode;
use axum::http::header::AUTHORIZATION;
use axum::http::request::Parts;
use std::sync::Arc;

/// The holder of any token.
pub(super) struct Anyone;

/// The holder of an agent's token, by the name that the ledger knows.
pub(super) struct Agent(pub String);

/// The holder of a reviewer's token, by the name that the audit log gives.
pub(super) struct Reviewer(pub String);

fn holder<'a>(parts: &Parts, app: &'a App) -> Answer<&'a Holder> {
    let refuse = |why| Problem::new(StatusCode::UNAUTHORIZED, why);
    let header = parts.headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
    let Some((_, token)) = header.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")) else {
        return Err(refuse("a token is needed; send it as `Authorization: Bearer TOKEN`"));
    };
    app.tokens.holder_of(token.trim().as_bytes()).ok_or_else(|| {
        refuse(
            "this token is not known; `prx serve` prints where its tokens are, and a new sign-in link, when it starts",
        )
    })
}

fn identity(parts: &Parts, app: &App, role: Role) -> Answer<String> {
    let holder = holder(parts, app)?;
    if holder.role == role {
        return Ok(holder.identity());
    }
    let why = match role {
        Role::Agent => "a reviewer's token makes no calls, so that none is handed to an agent",
        Role::Reviewer => "an agent's token can neither see requests nor decide them",
    };
    Err(Problem::new(StatusCode::FORBIDDEN, format!("{why}; use {}", role.variable())))
}

impl FromRequestParts<Arc<App>> for Anyone {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, app: &Arc<App>) -> Answer<Self> {
        holder(parts, app).map(|_| Self)
    }
}

impl FromRequestParts<Arc<App>> for Agent {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, app: &Arc<App>) -> Answer<Self> {
        identity(parts, app, Role::Agent).map(Self)
    }
}

impl FromRequestParts<Arc<App>> for Reviewer {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, app: &Arc<App>) -> Answer<Self> {
        identity(parts, app, Role::Reviewer).map(Self)
    }
}
