//! Writes a registry's records to the audit log, and reports each one that could not be written.
//!
//! Only a call's start waits for its own record, since the call must not run without it. Any other failure is logged
//! as a warning, and becomes a note in the session's next result, which is usually that of the same call.

use super::error::AuditError;
use super::record::Record;
use super::sink::AuditSink;
use prx_core::ToolResult;
use prx_core::file_lock::LockWait;
use std::collections::VecDeque;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;
use tokio::sync::oneshot;
use tokio::time::sleep;

/// How long a cancelled call or a closing registry still waits. It covers ordinary contention for the lock.
const SHORT_TIMEOUT: Duration = Duration::from_millis(250);
/// How many unreported failures are kept, for all sessions together.
const MAX_FAILURES: usize = 64;

/// How the wait for one record ended.
pub(super) enum WriteOutcome {
    Written,
    Failed(AuditError),
    /// The wait timed out, and the record may still be written.
    StillQueued(AuditError),
}

pub(crate) struct Auditor {
    sink: Arc<dyn AuditSink>,
    failures: Mutex<VecDeque<Failure>>,
}

#[derive(PartialEq)]
struct Failure {
    session: String,
    message: String,
}

impl Auditor {
    pub fn new(sink: Arc<dyn AuditSink>) -> Arc<Self> {
        Arc::new(Self { sink, failures: Mutex::default() })
    }

    /// Appends `record` without waiting.
    pub fn append(self: &Arc<Self>, session: &str, record: &Record<'_>) {
        let (auditor, session) = (Arc::clone(self), session.to_owned());
        let subject = match record {
            Record::Start { .. } => "the start of a call",
            Record::End { result: ToolResult { job_id: Some(_), .. }, .. } => "the end of a call or its job",
            Record::End { .. } => "the end of a call",
            Record::Denial { .. } => "a denial",
            Record::Connection { .. } => "a connection",
            Record::Request { .. } | Record::Decision { .. } => "a request",
        };
        self.sink.submit(
            record,
            Box::new(move |outcome| {
                if let Err(error) = outcome {
                    auditor.add_failure(Failure { session, message: format!("{subject} is not logged: {error}") });
                }
            }),
        );
    }

    /// Appends `record` and waits until it is written.
    pub(super) async fn append_and_wait(&self, record: &Record<'_>, wait: &LockWait) -> WriteOutcome {
        let (sender, receiver) = oneshot::channel();
        self.sink.submit(record, Box::new(move |outcome| drop(sender.send(outcome))));
        match receive_within(receiver, wait).await {
            Some(Ok(())) => WriteOutcome::Written,
            Some(Err(error)) => WriteOutcome::Failed(error),
            None => WriteOutcome::StillQueued(self.sink.build_timeout_error()),
        }
    }

    /// Waits for the queued records, and returns a note for each failure in `session`.
    pub async fn collect_failures(&self, session: &str, wait: &LockWait) -> Vec<String> {
        let delay = self.flush(wait).await.err().map(|error| format!("audit entries are not written yet: {error}"));
        let mut failures = self.failures.lock().unwrap_or_else(PoisonError::into_inner);
        let own_failures;
        (own_failures, *failures) = failures.drain(..).partition(|failure| failure.session == session);
        own_failures.into_iter().map(|failure| failure.message).chain(delay).collect()
    }

    /// Waits briefly for the queued records, before the program exits.
    pub async fn close(&self) {
        if let Err(error) = self.flush(&LockWait::new(SHORT_TIMEOUT)).await {
            tracing::warn!("audit entries are lost if this program exits now: {error}");
        }
    }

    async fn flush(&self, wait: &LockWait) -> Result<(), AuditError> {
        let (sender, receiver) = oneshot::channel();
        let Some(oldest_age) = self.sink.add_barrier(Box::new(move || _ = sender.send(()))) else { return Ok(()) };
        // A lock that is stuck costs a call one timeout, and not one for each of its records.
        let wait = wait.with_timeout(wait.timeout.saturating_sub(oldest_age));
        receive_within(receiver, &wait).await.ok_or_else(|| self.sink.build_timeout_error())
    }

    fn add_failure(&self, failure: Failure) {
        let mut failures = self.failures.lock().unwrap_or_else(PoisonError::into_inner);
        if failures.contains(&failure) {
            return;
        }
        if failures.len() == MAX_FAILURES {
            failures.pop_front();
        }
        let message = failure.message.clone();
        failures.push_back(failure);
        drop(failures);
        tracing::warn!("{message}");
    }
}

async fn receive_within<T>(receiver: oneshot::Receiver<T>, wait: &LockWait) -> Option<T> {
    let cancellation = async {
        wait.cancel.cancelled().await;
        sleep(SHORT_TIMEOUT).await;
    };
    tokio::select! {
        biased;
        received = receiver => received.ok(),
        () = cancellation => None,
        () = sleep(wait.timeout) => None,
    }
}
