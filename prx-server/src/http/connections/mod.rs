//! Accepting a bounded number of connections until the server stops.
//!
//! At the limit, a new client evicts the connection that has waited longest for its own client: one that is idle, has
//! stalled in its headers or body, or does not read its response. A connection whose request is being handled is never
//! evicted.

mod activity;

use activity::{Activity, TrackedBody};
use axum::Router;
use hyper::Request;
use hyper::body::{Body, Incoming};
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use nix::sys::resource::{Resource, getrlimit};
use nix::sys::socket::{setsockopt, sockopt};
use std::io;
use std::pin::pin;
use std::sync::{Arc, Weak};
use std::time::Duration;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

const MAX_CONNECTIONS: usize = 2048;
const MAX_HEADER_BYTES: usize = 64 << 10;
/// How long a client may send no request, or read nothing of a response. It exceeds the keep-alive timeout of common
/// clients, so that none sends a call into a connection that is closing.
const IDLE_TIMEOUT_MS: u32 = 120_000;
const RETRY_INTERVAL: Duration = Duration::from_millis(50);

/// Serves `router` until `stopping` fires. Each connection runs in `tasks`, and finishes its current request.
pub(super) async fn accept_connections(
    listener: TcpListener,
    router: Router,
    stopping: &CancellationToken,
    tasks: &TaskTracker,
) {
    let mut pool = ConnectionPool::new(compute_connection_limit());
    let accept_loop = async {
        loop {
            match listener.accept().await {
                Ok((stream, _)) => {
                    let (activity, permit) = pool.admit_connection().await;
                    tasks.spawn(serve_connection(stream, router.clone(), activity, permit, stopping.clone()));
                }
                // The usual cause is `EMFILE`, which closing a connection resolves.
                Err(error) => {
                    tracing::warn!("cannot accept a connection: {error}");
                    pool.evict_oldest();
                    tokio::time::sleep(RETRY_INTERVAL).await;
                }
            }
        }
    };
    stopping.run_until_cancelled(accept_loop).await;
}

/// Connections may use half of the file descriptors, so that calls can still open theirs.
fn compute_connection_limit() -> usize {
    match getrlimit(Resource::RLIMIT_NOFILE) {
        Ok((soft_limit, _)) => usize::try_from(soft_limit / 2).unwrap_or(usize::MAX).min(MAX_CONNECTIONS),
        Err(error) => {
            tracing::warn!("cannot read RLIMIT_NOFILE: {error}");
            MAX_CONNECTIONS
        }
    }
}

struct ConnectionPool {
    permits: Arc<Semaphore>,
    connections: Vec<Weak<Activity>>,
}

impl ConnectionPool {
    fn new(connection_limit: usize) -> Self {
        Self { permits: Arc::new(Semaphore::new(connection_limit)), connections: Vec::new() }
    }

    async fn admit_connection(&mut self) -> (Arc<Activity>, OwnedSemaphorePermit) {
        loop {
            if self.permits.available_permits() == 0 {
                self.evict_oldest();
            }
            if let Ok(Ok(permit)) = tokio::time::timeout(RETRY_INTERVAL, self.permits.clone().acquire_owned()).await {
                let activity = Arc::new(Activity::new());
                self.connections.retain(|connection| connection.strong_count() > 0);
                self.connections.push(Arc::downgrade(&activity));
                return (activity, permit);
            }
        }
    }

    fn evict_oldest(&self) {
        let connections = self.connections.iter().filter_map(Weak::upgrade);
        let evictable = connections.filter_map(|activity| Some((activity.get_evictable_since()?, activity)));
        if let Some((_, activity)) = evictable.min_by_key(|(since, _)| *since) {
            activity.request_eviction();
        }
    }
}

async fn serve_connection(
    stream: TcpStream,
    router: Router,
    activity: Arc<Activity>,
    _permit: OwnedSemaphorePermit,
    stopping: CancellationToken,
) {
    if let Err(error) = configure_socket(&stream) {
        tracing::warn!("cannot set a connection's socket options: {error}");
    }
    let router = TowerToHyperService::new(router);
    let service = service_fn(|request: Request<Incoming>| {
        activity.mark_busy();
        let response = router.call(request.map(|body| TrackedBody::new(body, Arc::clone(&activity))));
        async { response.await.inspect(|response| activity.mark_responding(response.size_hint().lower())) }
    });
    let mut connection = pin!(
        http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(Duration::from_millis(IDLE_TIMEOUT_MS.into()))
            .max_buf_size(MAX_HEADER_BYTES)
            .serve_connection(TokioIo::new(stream), service)
    );
    let result = tokio::select! {
        biased;
        result = connection.as_mut() => result,
        () = activity.wait_for_eviction() => {
            tracing::info!("closed a stalled or idle connection to accept a new one");
            return;
        }
        () = stopping.cancelled() => {
            connection.as_mut().graceful_shutdown();
            connection.await
        }
    };
    if let Err(error) = result {
        tracing::debug!("a connection ended with an error: {error}");
    }
}

fn configure_socket(stream: &TcpStream) -> io::Result<()> {
    stream.set_nodelay(true)?;
    // hyper has no write timeout. This one also covers a client whose receive window stays at zero.
    Ok(setsockopt(stream, sockopt::TcpUserTimeout, &IDLE_TIMEOUT_MS)?)
}
