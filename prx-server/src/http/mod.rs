//! The HTTP API and the review page.

mod app;
mod auth;
mod body;
mod calls;
mod connections;
mod openapi;
mod origin;
mod page;
mod problem;
mod review;
mod runs;
mod tokens;

pub use tokens::{Holder, Role, Source, TokenError};

use app::App;
use axum::Router;
use axum::body::HttpBody;
use axum::extract::{Request, State};
use axum::http::header::{CACHE_CONTROL, CONNECTION, CONTENT_SECURITY_POLICY, REFERRER_POLICY, X_CONTENT_TYPE_OPTIONS};
use axum::http::{HeaderValue, StatusCode, Uri};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use problem::Problem;
use prx_shell::Registry;
use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;
use tokens::Tokens;
use tokio::net::{TcpListener, TcpSocket};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

/// How long a stopping server lets calls run on before it cancels them.
pub const DRAIN_TIME: Duration = Duration::from_secs(20);
/// How long clients then have to take their answers.
const FAREWELL_TIME: Duration = Duration::from_secs(2);
/// Connections that the kernel holds until they are accepted.
const BACKLOG: u32 = 4096;

/// Nothing but this server's own files can load or run in its pages, and no other page can frame them.
const CONTENT_POLICY: &str =
    "default-src 'self'; img-src 'self' data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

/// Why the server cannot start.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum BindError {
    /// The address cannot be had.
    #[error("cannot listen on {address}: {cause}; name another address or port with --listen")]
    Listen {
        /// The address.
        address: SocketAddr,
        /// The system's error.
        cause: io::Error,
    },
    /// A token cannot be used.
    #[error(transparent)]
    Token(#[from] TokenError),
    /// The system gives no random numbers.
    #[error("cannot make the sign-in link: {0}")]
    Random(io::Error),
}

/// A server that has its address, and serves once it is [run](Self::run).
pub struct Server {
    app: Arc<App>,
    listener: TcpListener,
    address: SocketAddr,
    sign_in: String,
}

impl Server {
    /// Listens on `address`, with the tokens that the environment and the state folder hold. It needs a runtime.
    pub fn bind(registry: Registry, address: SocketAddr) -> Result<Self, BindError> {
        let mut tokens =
            Tokens::load(&registry.config().server, &registry.dirs().state, |name| std::env::var_os(name))?;
        if !address.ip().to_canonical().is_loopback() {
            tokens.require_strong()?;
        }
        let sign_in = tokens.mint_sign_in().map_err(BindError::Random)?;
        let (listener, address) = listen(address).map_err(|cause| BindError::Listen { address, cause })?;
        Ok(Self { app: Arc::new(App::new(registry, tokens)), listener, address, sign_in })
    }

    /// The address that it listens on.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// The URL at which this host reaches it, with no slash at the end.
    pub fn url(&self) -> String {
        let mut address = self.address;
        if address.ip().is_unspecified() {
            address.set_ip(if address.is_ipv4() { Ipv4Addr::LOCALHOST.into() } else { Ipv6Addr::LOCALHOST.into() });
        }
        format!("http://{address}")
    }

    /// A link that opens the review page as the first reviewer, until the server stops.
    pub fn sign_in_link(&self) -> String {
        format!("{}/#token={}", self.url(), self.sign_in)
    }

    /// The holder of each token.
    pub fn holders(&self) -> impl Iterator<Item = &Holder> {
        self.app.tokens.holders()
    }

    /// Serves until `stop` fires. Calls that run then have until [`DRAIN_TIME`] is over or `hurry` fires, and are
    /// cancelled after that. Requests stay in the ledger for the next server in this workspace.
    pub async fn run(self, stop: CancellationToken, hurry: CancellationToken) {
        let Self { app, listener, .. } = self;
        let connections = TaskTracker::new();
        tokio::join!(
            connections::accept_connections(listener, router(&app), &app.stopping, &connections),
            app.runs.start_approved_calls(),
            async {
                stop.cancelled().await;
                app.stopping.cancel();
            }
        );
        hurry.run_until_cancelled(tokio::time::timeout(DRAIN_TIME, app.runs.finished())).await;
        app.runs.cancel_all();
        app.runs.finished().await;
        app.registry.close().await;
        connections.close();
        let _ = tokio::time::timeout(FAREWELL_TIME, connections.wait()).await;
    }
}

fn listen(address: SocketAddr) -> io::Result<(TcpListener, SocketAddr)> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    let bound = socket.local_addr()?;
    Ok((socket.listen(BACKLOG)?, bound))
}

fn router(app: &Arc<App>) -> Router {
    let wrong_method =
        || async { Problem::new(StatusCode::METHOD_NOT_ALLOWED, "wrong method; /docs describes the API") };
    Router::new()
        .merge(calls::routes())
        .merge(review::routes())
        .merge(page::routes())
        .merge(openapi::routes())
        .method_not_allowed_fallback(wrong_method)
        .fallback(|uri: Uri| async move { problem::no_such_path(uri.path()) })
        .layer(middleware::from_fn_with_state(app.clone(), guard))
        .with_state(app.clone())
}

/// Keeps other sites from using the server through a browser.
async fn guard(State(app): State<Arc<App>>, request: Request, next: Next) -> Response {
    let has_body = !request.body().is_end_stream();
    let mut response = match origin::check(request.headers(), &app.registry.config().server.host_names) {
        Ok(()) => next.run(request).await,
        Err(why) => Problem::new(StatusCode::FORBIDDEN, why).into_response(),
    };
    if has_body && response.status().is_client_error() {
        // The body may be unread, and the connection then closes. A client that is not told sends its next call into it.
        response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
    }
    let headers = [
        (CONTENT_SECURITY_POLICY, CONTENT_POLICY),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (REFERRER_POLICY, "same-origin"),
        (CACHE_CONTROL, "no-store"),
    ];
    response.headers_mut().extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}
