//! Connections made under host rules: the one way out for the proxy and for `http_request`.

use crate::normalize::{MAX_HEADER_COUNT, MAX_RESPONSE_HEAD_BYTES, MessageKind, NormalizingStream};
use crate::record::Record;
use crate::upstream::Hop;
use crate::{ConnectError, Destination, HostRules, Origin, Upstream, dial, tls, with_causes};
use bytes::Bytes;
use http_body_util::Empty;
use hyper::body::{Body, Incoming};
use hyper::client::conn::http1::{Builder, SendRequest};
use hyper::header::{HOST, HeaderValue, PROXY_AUTHORIZATION};
use hyper::{Method, Request, Response, Version};
use hyper_util::rt::TokioIo;
use prx_core::result::Blocked;
use prx_core::tool::{CancellationToken, Observer};
use rustls::pki_types::CertificateDer;
use std::error::Error;
use std::io;
use std::net::SocketAddr;
use std::time::Duration;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::time::timeout;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
/// Behind an upstream proxy, the local resolver often knows no outside name, and may not answer at all.
const LOOKUP_TIMEOUT_BEHIND_PROXY: Duration = Duration::from_secs(2);

pub(crate) trait Duplex: AsyncRead + AsyncWrite + Send + Unpin {}
impl<S: AsyncRead + AsyncWrite + Send + Unpin> Duplex for S {}
pub(crate) type Stream = Box<dyn Duplex>;

enum Route {
    /// To these very addresses, which have been checked.
    Direct(Vec<SocketAddr>),
    Through(Hop),
}

/// Makes the connections of one call, and records them. Dropping it ends them.
pub struct Connector {
    rules: HostRules,
    upstream: Upstream,
    extra_roots: Vec<CertificateDer<'static>>,
    record: Record,
    closed: CancellationToken,
}

impl Connector {
    /// A connector that goes through the upstream proxy of this process's environment, if there is one.
    pub fn new(rules: HostRules, observer: Option<Observer>) -> Self {
        Self {
            rules,
            upstream: Upstream::from_env(),
            extra_roots: Vec::new(),
            record: Record::new(observer),
            closed: CancellationToken::new(),
        }
    }

    /// Uses `upstream` in place of what the environment names.
    pub fn with_upstream(mut self, upstream: Upstream) -> Self {
        self.upstream = upstream;
        self
    }

    /// Trusts these certificates besides the host's.
    pub fn with_roots(mut self, roots: Vec<CertificateDer<'static>>) -> Self {
        self.extra_roots = roots;
        self
    }

    /// The first destinations that were refused, each once.
    pub fn blocked(&self) -> Vec<Blocked> {
        self.record.blocked()
    }

    /// Connects to `origin` for one request.
    pub async fn open<B>(&self, origin: &Origin) -> Result<HttpConnection<B>, ConnectError>
    where
        B: Body<Data: Send, Error: Into<Box<dyn Error + Send + Sync>>> + Send + 'static,
    {
        let route = self.route(origin).await?;
        within_time(&origin.destination, async {
            let (mut stream, forwarder) = match route {
                Route::Through(hop) if !origin.tls => (self.connect_to_proxy(&hop).await?, Some(hop)),
                route => (self.follow(route, &origin.destination).await?, None),
            };
            if origin.tls {
                stream = Box::new(tls::handshake(stream, &origin.destination.host, &self.extra_roots).await?);
            }
            Ok(HttpConnection {
                sender: self.start_http_client(stream, MessageKind::Response).await?,
                origin: origin.clone(),
                forwarder,
            })
        })
        .await
    }

    /// Connects to `destination` for any protocol.
    pub(crate) async fn tunnel(&self, destination: &Destination) -> Result<Stream, ConnectError> {
        // Tunnels are what `https_proxy` is for.
        let route = self.route(&Origin { destination: destination.clone(), tls: true }).await?;
        within_time(destination, self.follow(route, destination)).await
    }

    /// Runs `task` on the current runtime until it ends or the connector closes.
    pub(crate) fn spawn(&self, task: impl Future<Output = io::Result<()>> + Send + 'static) {
        // Each wrapping future would otherwise reserve space for `task` twice, in every idle connection.
        let task = Box::pin(task);
        tokio::spawn(self.closed.clone().run_until_cancelled_owned(async {
            // The peer sees the connection end, and a client that disconnects is routine.
            if let Err(error) = task.await {
                tracing::debug!("a connection ended with an error: {}", with_causes(&error));
            }
        }));
    }

    pub(crate) fn close(&self) {
        self.closed.cancel();
        self.record.finish();
    }

    async fn route(&self, origin: &Origin) -> Result<Route, ConnectError> {
        let attempt = self.record.start_attempt(&origin.destination);
        let route = self.check_and_resolve(origin).await;
        let refusal = if let Err(ConnectError::Refused(refusal)) = &route { Some(refusal) } else { None };
        attempt.complete(refusal);
        route
    }

    async fn check_and_resolve(&self, origin: &Origin) -> Result<Route, ConnectError> {
        let destination = &origin.destination;
        // This comes first because a DNS query is itself a way out.
        self.rules.check(destination)?;
        let check = |address: &SocketAddr| self.rules.check_address(destination, address.ip());
        if let Some(hop) = self.upstream.hop(origin)? {
            // The upstream proxy picks the address, so all that are known here must pass.
            if let Ok(Ok(addresses)) = timeout(LOOKUP_TIMEOUT_BEHIND_PROXY, dial::resolve(destination)).await {
                addresses.iter().try_for_each(check)?;
            }
            return Ok(Route::Through(hop));
        }
        let addresses = within_time(destination, dial::resolve(destination)).await?;
        let (allowed, refused): (Vec<_>, Vec<_>) = addresses.into_iter().partition(|address| check(address).is_ok());
        if allowed.is_empty() {
            // IPv4 sorts first, and is what a local server most often listens on.
            refused.iter().min().map_or(Ok(()), check)?;
        }
        Ok(Route::Direct(allowed))
    }

    async fn follow(&self, route: Route, destination: &Destination) -> io::Result<Stream> {
        let hop = match route {
            Route::Direct(addresses) => return Ok(Box::new(dial::connect(addresses).await?)),
            Route::Through(hop) => hop,
        };
        let target = destination.to_string();
        let mut request = Request::builder().method(Method::CONNECT).uri(&target).header(HOST, &target);
        if let Some(authorization) = &hop.authorization {
            request = request.header(PROXY_AUTHORIZATION, authorization);
        }
        let request = request.body(Empty::<Bytes>::new()).map_err(io::Error::other)?;
        let mut sender =
            self.start_http_client(self.connect_to_proxy(&hop).await?, MessageKind::ConnectResponse).await?;
        let response =
            sender.send_request(request).await.map_err(|error| hop_failed(&hop, describe_http_error(&error)))?;
        if !response.status().is_success() {
            return Err(hop_failed(&hop, format!("it answered {}", response.status())));
        }
        Ok(Box::new(TokioIo::new(hyper::upgrade::on(response).await.map_err(io::Error::other)?)))
    }

    async fn connect_to_proxy(&self, hop: &Hop) -> io::Result<Stream> {
        let Origin { destination, tls } = &hop.origin;
        let connect = async {
            let stream = dial::connect(dial::resolve(destination).await?).await?;
            if *tls {
                return Ok(Box::new(tls::handshake(stream, &destination.host, &self.extra_roots).await?) as Stream);
            }
            io::Result::Ok(Box::new(stream))
        };
        connect.await.map_err(|error| hop_failed(hop, error))
    }

    async fn start_http_client<B>(&self, stream: Stream, kind: MessageKind) -> io::Result<SendRequest<B>>
    where
        B: Body<Data: Send, Error: Into<Box<dyn Error + Send + Sync>>> + Send + 'static,
    {
        let mut builder = Builder::new();
        builder.preserve_header_case(true).title_case_headers(true).ignore_invalid_headers_in_responses(true);
        builder.max_headers(MAX_HEADER_COUNT).max_header_size(MAX_RESPONSE_HEAD_BYTES);
        let stream = TokioIo::new(NormalizingStream::new(stream, kind));
        let (sender, connection) = builder.handshake(stream).await.map_err(io::Error::other)?;
        self.spawn(async { connection.with_upgrades().await.map_err(io::Error::other) });
        Ok(sender)
    }
}

impl Drop for Connector {
    fn drop(&mut self) {
        self.close();
    }
}

fn describe_http_error(error: &hyper::Error) -> String {
    if error.is_parse_too_large() {
        let max_kib = MAX_RESPONSE_HEAD_BYTES / 1024;
        return format!("the response exceeds the limit of {MAX_HEADER_COUNT} headers or {max_kib} KiB of headers");
    }
    with_causes(error)
}

fn hop_failed(hop: &Hop, cause: impl std::fmt::Display) -> io::Error {
    io::Error::other(format!("the upstream proxy {} failed: {cause}", hop.origin))
}

async fn within_time<T>(
    destination: &Destination,
    step: impl Future<Output = io::Result<T>>,
) -> Result<T, ConnectError> {
    let result = timeout(CONNECT_TIMEOUT, step).await.unwrap_or_else(|_| Err(io::ErrorKind::TimedOut.into()));
    result.map_err(|source| ConnectError::Failed { destination: destination.clone(), source })
}

/// A connection on which one request can be sent.
pub struct HttpConnection<B> {
    sender: SendRequest<B>,
    origin: Origin,
    /// The upstream proxy, when it is handed the request itself and not a tunnel.
    forwarder: Option<Hop>,
}

impl<B: Body + 'static> HttpConnection<B> {
    /// Sends `request`, once. Of its URL only the path and query count, and its `Host` header is replaced: a server
    /// that answers for many sites is asked for the one that was checked.
    pub async fn send(mut self, mut request: Request<B>) -> io::Result<Response<Incoming>> {
        let query = request.uri().query().map(|query| format!("?{query}")).unwrap_or_default();
        let mut target = format!("{}{query}", request.uri().path());
        let headers = request.headers_mut();
        headers.insert(HOST, HeaderValue::try_from(self.origin.authority()).map_err(io::Error::other)?);
        headers.remove(PROXY_AUTHORIZATION);
        if let Some(hop) = self.forwarder {
            target.insert_str(0, &self.origin.to_string());
            headers.extend(hop.authorization.map(|value| (PROXY_AUTHORIZATION, value)));
        }
        *request.uri_mut() = target.parse().map_err(io::Error::other)?;
        *request.version_mut() = Version::HTTP_11;
        self.sender.send_request(request).await.map_err(|error| io::Error::other(describe_http_error(&error)))
    }
}
