//! Reading request bodies in bounded memory, such that a stalled upload delays no other request.
//!
//! Memory is charged as bytes arrive, never for a declared length, and the first [`UNMETERED_BYTES`] of a body are free.
//! When the budget is exhausted, one upload at a time may exceed it, so that partial bodies cannot deadlock. While any
//! upload waits for the budget, those that hold part of it and have stalled are aborted.

use super::problem::{Answer, Problem};
use axum::body::{Body, Bytes};
use axum::http::StatusCode;
use http_body_util::BodyExt;
use std::time::Duration;
use tokio::sync::{Mutex, MutexGuard, Semaphore, SemaphorePermit, watch};
use tokio::time::{Instant, sleep_until, timeout};

/// The total of unmetered bytes is bounded by the number of connections.
const UNMETERED_BYTES: usize = 64 << 10;
const BUDGET_BYTES: usize = 64 << 20;
/// How long a client may take to send a body, excluding the time for which the server does not read it.
const UPLOAD_TIMEOUT: Duration = Duration::from_secs(60);
/// An upload has stalled if it sends less than [`MIN_PROGRESS_BYTES`] in this time.
const STALL_TIMEOUT: Duration = Duration::from_secs(1);
const MIN_PROGRESS_BYTES: usize = 64 << 10;
/// How long the remainder of an oversized body is read and discarded.
const DISCARD_TIMEOUT: Duration = Duration::from_secs(1);

/// The memory that all incomplete bodies share.
pub(super) struct UploadBudget {
    available_bytes: Semaphore,
    overdraft: Mutex<()>,
    waiter_count: watch::Sender<usize>,
}

/// A body, which holds its share of the budget until it is dropped.
#[derive(Default)]
pub(super) struct Upload<'a> {
    pub bytes: Vec<u8>,
    permit: Option<SemaphorePermit<'a>>,
    overdraft: Option<MutexGuard<'a, ()>>,
}

impl UploadBudget {
    pub fn new() -> Self {
        Self {
            available_bytes: Semaphore::new(BUDGET_BYTES),
            overdraft: Mutex::new(()),
            waiter_count: watch::Sender::new(0),
        }
    }

    /// Reads all of `body`, if it has at most `max_bytes`. `limit_label` is that size in error messages.
    pub async fn read_body(&self, mut body: Body, max_bytes: usize, limit_label: &str) -> Answer<Upload<'_>> {
        let mut upload = Upload::default();
        let mut deadline = Instant::now() + UPLOAD_TIMEOUT;
        let (mut progress_time, mut progress_bytes) = (Instant::now(), 0);
        loop {
            let is_metered = upload.bytes.len() > UNMETERED_BYTES;
            let chunk = tokio::select! {
                biased;
                chunk = read_chunk(&mut body) => chunk?,
                () = sleep_until(deadline) => return Err(build_timeout_problem("did not arrive within a minute")),
                () = self.wait_for_contention(progress_time + STALL_TIMEOUT), if is_metered => {
                    return Err(build_timeout_problem("stalled while other uploads waited for memory"));
                }
            };
            let Some(chunk) = chunk else { return Ok(upload) };
            let total_bytes = upload.bytes.len() + chunk.len();
            if total_bytes > max_bytes {
                drop(upload);
                discard_body(body).await;
                let message = format!("the body is larger than {limit_label}; send less");
                return Err(Problem::new(StatusCode::PAYLOAD_TOO_LARGE, message));
            }
            if total_bytes > UNMETERED_BYTES {
                let wait_start = Instant::now();
                self.reserve_bytes(&mut upload, chunk.len()).await?;
                deadline += wait_start.elapsed();
                progress_time += wait_start.elapsed();
            }
            upload.bytes.extend_from_slice(&chunk);
            if total_bytes - progress_bytes >= MIN_PROGRESS_BYTES {
                (progress_time, progress_bytes) = (Instant::now(), total_bytes);
            }
        }
    }

    async fn reserve_bytes<'a>(&'a self, upload: &mut Upload<'a>, byte_count: usize) -> Answer<()> {
        if upload.overdraft.is_some() {
            return Ok(());
        }
        let byte_count = u32::try_from(byte_count).map_err(Problem::internal)?;
        let permit = match self.available_bytes.try_acquire_many(byte_count) {
            Ok(permit) => permit,
            Err(_) => {
                let _waiter = WaiterGuard::register(&self.waiter_count);
                tokio::select! {
                    permit = self.available_bytes.acquire_many(byte_count) => permit.map_err(Problem::internal)?,
                    overdraft = self.overdraft.lock() => {
                        upload.overdraft = Some(overdraft);
                        return Ok(());
                    }
                }
            }
        };
        match &mut upload.permit {
            Some(held) => held.merge(permit),
            None => upload.permit = Some(permit),
        }
        Ok(())
    }

    /// Returns when an upload waits for the budget, but not before `earliest`.
    async fn wait_for_contention(&self, earliest: Instant) {
        sleep_until(earliest).await;
        // `self` owns the sender, so `wait_for` cannot fail.
        drop(self.waiter_count.subscribe().wait_for(|count| *count > 0).await);
    }
}

/// Counts one upload as waiting for the budget until it is dropped.
struct WaiterGuard<'a>(&'a watch::Sender<usize>);

impl<'a> WaiterGuard<'a> {
    fn register(waiter_count: &'a watch::Sender<usize>) -> Self {
        waiter_count.send_modify(|count| *count += 1);
        Self(waiter_count)
    }
}

impl Drop for WaiterGuard<'_> {
    fn drop(&mut self) {
        self.0.send_modify(|count| *count -= 1);
    }
}

/// Returns the next data of `body`, or `None` at its end. Trailers count as empty data.
async fn read_chunk(body: &mut Body) -> Answer<Option<Bytes>> {
    let frame = body.frame().await.transpose();
    let frame = frame.map_err(|error| Problem::invalid(format!("the body cannot be read: {error}")))?;
    Ok(frame.map(|frame| frame.into_data().unwrap_or_default()))
}

/// Many clients read no response until they have sent everything, and would otherwise see only a broken pipe.
async fn discard_body(mut body: Body) {
    let _ = timeout(DISCARD_TIMEOUT, async { while let Some(Ok(_)) = body.frame().await {} }).await;
}

fn build_timeout_problem(cause: &str) -> Problem {
    Problem::new(StatusCode::REQUEST_TIMEOUT, format!("the body {cause}; send the request again"))
}
