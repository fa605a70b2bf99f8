//! Background jobs, by session.

use super::process::ObservedProcess;
use prx_core::capture::Capture;
use prx_core::config::ResourcesConfig;
use prx_core::executor::ProcessHandle;
use prx_core::limits::MAX_OUTPUT_BYTES;
use prx_core::text::truncate_for_display;
use prx_core::tool::{CancellationToken, Event, Observer};
use prx_core::{CallContext, Status, ToolError, ToolResult};
use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll};
use tokio::runtime::{self, Handle};
use tokio::sync::OwnedMutexGuard;
use tokio::time::Instant;

/// How many ended jobs of a session can still be read.
const MAX_ENDED_JOBS: usize = 16;

/// The jobs of every session. Dropping this kills them.
pub(super) struct Jobs {
    sessions: Mutex<HashMap<String, Arc<SessionJobs>>>,
    max_running_jobs: usize,
    max_unread_bytes: usize,
}

#[derive(Default)]
struct SessionJobs {
    /// Oldest first.
    jobs: Mutex<Vec<Arc<Job>>>,
    /// Jobs start one at a time, so that they keep to the cap and share one network.
    start_lock: Arc<tokio::sync::Mutex<()>>,
    ended: CancellationToken,
}

pub(super) struct Job {
    id: String,
    unread_output: Mutex<Capture>,
    start_time: Instant,
    /// Its result so far, without the output.
    result: Mutex<ToolResult>,
    /// Waits for the command's end. It is stored here and not in its task, so that it can be dropped, and the command
    /// with it, when nothing drives that task's runtime any more.
    future: Mutex<Option<Pin<Box<dyn Future<Output = ()> + Send>>>>,
    runtime: runtime::Id,
    pub stop: CancellationToken,
    pub ended: CancellationToken,
}

/// The permit to start one job.
pub(super) struct JobPermit {
    session: Arc<SessionJobs>,
    max_unread_bytes: usize,
    _start_guard: OwnedMutexGuard<()>,
}

impl Jobs {
    pub fn new(resources: &ResourcesConfig) -> Self {
        let max_unread_bytes = resources.max_output_bytes.unwrap_or(MAX_OUTPUT_BYTES).min(MAX_OUTPUT_BYTES);
        Self { sessions: Mutex::default(), max_running_jobs: resources.max_jobs, max_unread_bytes }
    }

    pub async fn acquire_permit(&self, session: &str) -> Result<JobPermit, ToolError> {
        let session = Arc::clone(lock(&self.sessions).entry(session.to_owned()).or_default());
        let _start_guard = Arc::clone(&session.start_lock).lock_owned().await;
        let running_ids: Vec<_> =
            lock(&session.jobs).iter().filter(|job| job.is_running()).map(|job| job.id.clone()).collect();
        if running_ids.len() >= self.max_running_jobs {
            return Err(ToolError::Unavailable(format!(
                "this session already runs as many background jobs as it may ({}); kill one with shell_job, or raise \
                 security.resources.max_jobs",
                running_ids.join(", ")
            )));
        }
        Ok(JobPermit { session, max_unread_bytes: self.max_unread_bytes, _start_guard })
    }

    /// Another session's job gives the same error as a missing one, so that ids cannot be probed.
    pub fn find_job(&self, session: &str, id: &str) -> Result<Arc<Job>, ToolError> {
        let jobs = lock(&self.sessions).get(session).map(|session| lock(&session.jobs).clone()).unwrap_or_default();
        jobs.iter().find(|job| job.id == id.trim()).cloned().ok_or_else(|| {
            let ids: Vec<_> = jobs.iter().map(|job| job.id.as_str()).collect();
            let remedy = if ids.is_empty() {
                "start one by calling shell with `background: true`".into()
            } else {
                format!("use one of {}", ids.join(", "))
            };
            ToolError::Invalid(format!("this session has no job `{}`; {remedy}", truncate_for_display(id)))
        })
    }

    /// Stops the session's jobs, and waits until they have ended.
    pub async fn end_session(&self, session: &str) {
        let Some(session) = lock(&self.sessions).remove(session) else { return };
        session.ended.cancel();
        let _start_guard = session.start_lock.lock().await;
        let jobs = std::mem::take(&mut *lock(&session.jobs));
        for job in jobs {
            if !Handle::try_current().is_ok_and(|current| current.id() == job.runtime) {
                job.abort();
            }
            job.ended.cancelled().await;
        }
    }
}

impl Drop for Jobs {
    fn drop(&mut self) {
        for session in lock(&self.sessions).values() {
            for job in lock(&session.jobs).iter() {
                job.abort();
            }
        }
    }
}

impl JobPermit {
    pub async fn wait_for_session_end(&self) {
        self.session.ended.cancelled().await;
    }

    /// Lets the process continue as a job, and returns the result of the call that started it.
    pub fn start_job(self, handle: Box<dyn ProcessHandle>, context: &CallContext) -> ToolResult {
        let id = format!("job-{:012x}", RandomState::new().hash_one(&context.call_id) >> 16);
        let mut result = ToolResult::with_status(Status::Running);
        result.job_id = Some(id.clone());
        result.backend = Some(handle.get_info().backend.clone());
        result.enforced = handle.get_info().enforced;
        let job = Arc::new(Job {
            id,
            unread_output: Mutex::new(Capture::new(self.max_unread_bytes)),
            start_time: Instant::now(),
            result: Mutex::new(result.clone()),
            future: Mutex::default(),
            runtime: Handle::current().id(),
            stop: self.session.ended.child_token(),
            ended: CancellationToken::new(),
        });
        result.notes.push(format!("the command runs on as {}; use shell_job to read, wait for or kill it", job.id));

        let mut jobs = lock(&self.session.jobs);
        if jobs.iter().filter(|job| !job.is_running()).count() >= MAX_ENDED_JOBS
            && let Some(oldest_index) = jobs.iter().position(|job| !job.is_running())
        {
            jobs.remove(oldest_index);
        }
        jobs.push(Arc::clone(&job));
        let end_guard = JobEndGuard {
            process: Some(ObservedProcess::new(handle, context.observer.clone())),
            job: Arc::clone(&job),
            observer: context.observer.clone(),
            result: None,
        };
        *lock(&job.future) = Some(Box::pin(end_guard.wait_for_end()));
        tokio::spawn(JobTask(job));
        result
    }
}

/// Polls a job's future.
struct JobTask(Arc<Job>);

impl Future for JobTask {
    type Output = ();

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<()> {
        lock(&self.0.future).as_mut().map_or(Poll::Ready(()), |future| future.as_mut().poll(context))
    }
}

impl Drop for JobTask {
    fn drop(&mut self) {
        self.0.abort();
    }
}

impl Job {
    fn is_running(&self) -> bool {
        !self.ended.is_cancelled()
    }

    /// Kills the job at once, with no grace period.
    fn abort(&self) {
        // This also wakes the task, which then finds no future and ends.
        self.stop.cancel();
        *lock(&self.future) = None;
    }

    /// The job's result so far, with what it has printed since the last read.
    pub fn read_result(&self) -> ToolResult {
        let mut result = lock(&self.result).clone();
        let mut unread_output = lock(&self.unread_output);
        let unread = if result.status == Status::Running { unread_output.take_so_far() } else { unread_output.take() };
        result.output = unread.text;
        result.omitted_bytes = Some(unread.omitted_bytes);
        result.duration_ms.get_or_insert_with(|| self.start_time.elapsed().as_millis().try_into().unwrap_or(u64::MAX));
        result
    }
}

/// Publishes a job's end, even when its task is dropped with the runtime.
struct JobEndGuard {
    /// `None` once the wait has begun.
    process: Option<ObservedProcess>,
    job: Arc<Job>,
    observer: Option<Observer>,
    result: Option<ToolResult>,
}

impl JobEndGuard {
    async fn wait_for_end(mut self) {
        if let Some(process) = self.process.take() {
            let on_output = |bytes: &[u8]| lock(&self.job.unread_output).push(bytes);
            self.result = Some(process.wait_for_result(&self.job.stop, on_output).await);
        }
    }
}

impl Drop for JobEndGuard {
    fn drop(&mut self) {
        // The command is killed before its end is published.
        self.process = None;
        let mut result = self
            .result
            .take()
            .unwrap_or_else(|| ToolResult::failed(Status::Cancelled, "the job ended with the program that started it"));
        result.job_id = Some(self.job.id.clone());
        if let Some(observer) = &self.observer {
            observer(Event::JobEnded(&result));
        }
        result.output = String::new();
        *lock(&self.job.result) = result;
        self.job.ended.cancel();
    }
}

/// Locks data that stays consistent even if a holder panicked.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
