//! The HTTP and CONNECT proxy that one sandbox talks to.

use crate::normalize::{MAX_HEADER_COUNT, MAX_REQUEST_HEAD_BYTES, MessageKind, NormalizingStream};
use crate::{BadDestination, ConnectError, Connector, Destination, HostRules, Origin};
use crate::{list_transfer_codings, parse_header_list};
use bytes::Bytes;
use http_body_util::{Either, Full};
use hyper::body::Incoming;
use hyper::ext::ReasonPhrase;
use hyper::header::{CONNECTION, CONTENT_TYPE, HeaderMap, HeaderValue, TRANSFER_ENCODING};
use hyper::server::conn::http1::Builder;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode, Version};
use hyper_util::rt::TokioIo;
use prx_core::result::Blocked;
use prx_core::tool::Observer;
use std::convert::Infallible;
use std::io::{self, Write};
use std::sync::Arc;
use tokio::net::TcpStream;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// How many connections one proxy serves at once. Each takes two descriptors of the usual 1024.
pub const MAX_CONNECTIONS: usize = 256;
const BUFFER_BYTES: usize = 128 * 1024;
/// For what a tunnel brings in. Each write wakes the command, so a fast download needs large ones.
const DOWNLOAD_BUFFER_BYTES: usize = 512 * 1024;

type Reply = Response<Either<Incoming, Full<Bytes>>>;

/// A proxy with no listener of its own: it serves the connections that it is handed. Dropping it ends them all.
pub struct Proxy {
    connector: Arc<Connector>,
    slots: Arc<Semaphore>,
}

impl Proxy {
    /// A proxy to the hosts of `rules`; with no rules it refuses every host, and says so.
    /// `observer` hears of each connection. Nothing is started until the first one.
    pub fn new(rules: HostRules, observer: Option<Observer>) -> Self {
        Connector::new(rules, observer).into()
    }

    /// Serves `stream` in a task of the current tokio runtime, which needs its I/O and time drivers.
    pub fn serve(&self, stream: std::net::TcpStream) {
        if let Err(error) = self.try_serve(stream) {
            tracing::warn!("the proxy cannot serve a connection: {error}");
        }
    }

    fn try_serve(&self, mut stream: std::net::TcpStream) -> io::Result<()> {
        stream.set_nonblocking(true)?;
        let Ok(slot) = Arc::clone(&self.slots).try_acquire_owned() else {
            let reply = format!(
                "HTTP/1.1 503 prx: over {MAX_CONNECTIONS} connections at once\r\n\
                 Content-Length: 0\r\nConnection: close\r\n\r\n"
            );
            return stream.write_all(reply.as_bytes());
        };
        stream.set_nodelay(true)?;
        let client = Arc::new(Client { connector: Arc::clone(&self.connector), _slot: slot });
        self.connector.spawn(async move {
            let stream = TokioIo::new(NormalizingStream::new(TcpStream::from_std(stream)?, MessageKind::Requests));
            let service = service_fn(|request| Arc::clone(&client).answer(request));
            let mut server = Builder::new();
            server.preserve_header_case(true).title_case_headers(true).auto_date_header(false);
            server.max_headers(MAX_HEADER_COUNT).max_header_size(MAX_REQUEST_HEAD_BYTES);
            server
                .max_buf_size(BUFFER_BYTES)
                .serve_connection(stream, service)
                .with_upgrades()
                .await
                .map_err(io::Error::other)
        });
        Ok(())
    }

    /// The first destinations that were refused, each once, with what grants them.
    pub fn blocked(&self) -> Vec<Blocked> {
        self.connector.blocked()
    }
}

impl From<Connector> for Proxy {
    fn from(connector: Connector) -> Self {
        Self { connector: Arc::new(connector), slots: Arc::new(Semaphore::new(MAX_CONNECTIONS)) }
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.connector.close();
    }
}

#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error("this is a proxy, and cannot read the request's target: {0}")]
    BadTarget(#[from] BadDestination),
    #[error(transparent)]
    Connect(#[from] ConnectError),
    #[error("{origin} gave no valid answer: {source}")]
    NoAnswer { origin: Origin, source: io::Error },
    #[error("{origin} applied a transfer coding that HTTP/1.0 cannot carry; send the request as HTTP/1.1")]
    TransferCoding { origin: Origin },
}

impl Failure {
    fn reply(&self) -> Reply {
        let message = format!("prx: {self}");
        let mut reply = Response::new(Either::Right(Full::from(format!("{message}\n"))));
        *reply.status_mut() = match self {
            Self::BadTarget(_) => StatusCode::BAD_REQUEST,
            Self::Connect(ConnectError::Refused(_)) => StatusCode::FORBIDDEN,
            Self::Connect(_) | Self::NoAnswer { .. } | Self::TransferCoding { .. } => StatusCode::BAD_GATEWAY,
        };
        reply.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8"));
        // Of a failed CONNECT, clients show the status line at most.
        if let Ok(reason) = ReasonPhrase::try_from(message) {
            reply.extensions_mut().insert(reason);
        }
        reply
    }
}

/// One connection from the sandbox.
struct Client {
    connector: Arc<Connector>,
    _slot: OwnedSemaphorePermit,
}

impl Client {
    async fn answer(self: Arc<Self>, request: Request<Incoming>) -> Result<Reply, Infallible> {
        let reply =
            if request.method() == Method::CONNECT { self.tunnel(request).await } else { self.forward(request).await };
        Ok(reply.unwrap_or_else(|failure| failure.reply()))
    }

    async fn tunnel(self: Arc<Self>, request: Request<Incoming>) -> Result<Reply, Failure> {
        let destination = Destination::parse(&request.uri().to_string(), None)?;
        let mut server = self.connector.tunnel(&destination).await?;
        let client = Arc::clone(&self);
        self.connector.spawn(async move {
            let _holds_the_slot = client;
            let mut stream = TokioIo::new(hyper::upgrade::on(request).await.map_err(io::Error::other)?);
            tokio::io::copy_bidirectional_with_sizes(&mut stream, &mut server, BUFFER_BYTES, DOWNLOAD_BUFFER_BYTES)
                .await?;
            Ok(())
        });
        Ok(Response::new(Either::Right(Full::default())))
    }

    /// Each request is checked and gets a connection of its own, whatever came before it on the client's.
    async fn forward(&self, mut request: Request<Incoming>) -> Result<Reply, Failure> {
        let origin = Origin::of(request.uri())?;
        let connection = self.connector.open(&origin).await?;
        remove_hop_headers(request.headers_mut());
        let client_version = request.version();
        let mut response =
            connection.send(request).await.map_err(|source| Failure::NoAnswer { origin: origin.clone(), source })?;
        let headers = response.headers_mut();
        let is_still_encoded = !list_transfer_codings(headers).is_empty();
        remove_hop_headers(headers);
        if !is_still_encoded {
            // The body is framed anew for the client, which may not know chunks.
            headers.remove(TRANSFER_ENCODING);
        } else if client_version == Version::HTTP_10 {
            return Err(Failure::TransferCoding { origin });
        }
        *response.version_mut() = Version::HTTP_11;
        Ok(response.map(Either::Left))
    }
}

/// Removes the headers that speak of one connection, and not of the message.
fn remove_hop_headers(headers: &mut HeaderMap) {
    let listed = parse_header_list(headers, CONNECTION);
    for name in
        listed.iter().map(String::as_str).chain(["connection", "keep-alive", "proxy-connection", "te", "upgrade"])
    {
        headers.remove(name);
    }
}
