//! Prepares a session's next sandbox in the background, so that the call does not wait for it.
//!
//! Once a session is idle, its pooled sandbox is revalidated, and replaced if it is dirty or stale. A session that
//! calls back to back is never idle: it reuses its sandbox or, if sandboxes are single-use, gets the next one built
//! while the command runs. Errors are left for the next call to meet and report.

use crate::backends::Candidate;
use crate::factory::{PreparedSandbox, SandboxFactory};
use crate::pool::{PoolKey, PooledSandbox, SandboxPool};
use crate::session::{IDLE_DELAY, Session};
use crate::sync::lock;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;
use tokio::runtime::Handle;
use tokio::sync::oneshot;

/// The idle check backs off to this interval, so that back-to-back calls share one task and few timers.
const MAX_CHECK_INTERVAL: Duration = Duration::from_millis(32);

/// Builds another sandbox like `running`, if the session will need one and has no other call to keep the host busy.
/// That slows the running command a little, so it is only for back-to-back calls.
pub(crate) fn prewarm_during_call(
    factory: &Arc<SandboxFactory>,
    pool: &Arc<SandboxPool>,
    key: &PoolKey,
    running: &PreparedSandbox,
) {
    let is_needed = {
        let activity = lock(&key.session.activity);
        activity.has_single_use_sandboxes && activity.active_call_count == 1
    };
    if !is_needed || !running.candidate.backend.prepares_ahead() || pool.contains(key) {
        return;
    }
    let (factory, key) = (Arc::clone(factory), key.clone());
    let (candidate, plan) = (Arc::clone(&running.candidate), Arc::clone(&running.plan));
    let sender = reserve_entry(pool, key.clone(), candidate.profile.uses_image);
    let build = async move { factory.build_sandbox(&candidate, plan, key.get_requirements()).await.ok() };
    tokio::spawn(fill_entry(sender, build));
}

/// After a call on `candidate` in `workspace`: ensures that `session` has a usable sandbox once it is idle.
pub(crate) fn prewarm_when_idle(
    factory: &Arc<SandboxFactory>,
    pool: &Arc<SandboxPool>,
    session: &Arc<Session>,
    workspace: &Path,
    candidate: &Candidate,
) {
    if !candidate.backend.prepares_ahead() {
        return;
    }
    let runtime = Handle::current().id();
    let mut activity = lock(&session.activity);
    workspace.clone_into(&mut activity.workspace);
    activity.uses_image = candidate.profile.uses_image;
    if activity.prewarm_runtime.replace(runtime) == Some(runtime) {
        return;
    }
    drop(activity);
    let (factory, pool, session) = (Arc::clone(factory), Arc::clone(pool), Arc::clone(session));
    tokio::spawn(async move {
        if wait_until_idle(&session).await {
            refresh_sandbox(&factory, &pool, session).await;
        }
    });
}

/// Returns false if the session has ended, or is in a long call, whose end starts another wait.
async fn wait_until_idle(session: &Session) -> bool {
    let mut interval = IDLE_DELAY;
    loop {
        tokio::time::sleep(interval).await;
        let mut activity = lock(&session.activity);
        let time_since_call = activity.last_call_end.map_or(Duration::MAX, |end| end.elapsed());
        let is_idle = activity.active_call_count == 0 && time_since_call >= IDLE_DELAY;
        if is_idle || time_since_call >= MAX_CHECK_INTERVAL {
            activity.prewarm_runtime = None;
            return is_idle && !session.ended.is_cancelled();
        }
        interval = MAX_CHECK_INTERVAL.min(interval * 2);
    }
}

async fn refresh_sandbox(factory: &SandboxFactory, pool: &Arc<SandboxPool>, session: Arc<Session>) {
    let (workspace, uses_image) = {
        let activity = lock(&session.activity);
        (activity.workspace.clone(), activity.uses_image)
    };
    let network = session.get_job_network();
    let key = PoolKey::new(session, workspace, network);
    let pooled = pool.take_sandbox(&key);
    let sender = reserve_entry(pool, key.clone(), uses_image);
    let refresh = async {
        let requirements = key.get_requirements();
        let previous = match pooled {
            Some(pooled) => pooled.wait_until_built().await,
            None => None,
        };
        let snapshot = factory.capture_snapshot(requirements).await.ok()?;
        if let Some(previous) = previous
            && let Some(prepared) = factory.revalidate_sandbox(previous, requirements, &snapshot).await
        {
            return Some(prepared);
        }
        factory.prepare_sandbox(requirements, &snapshot, &mut Vec::new()).await.ok()
    };
    fill_entry(sender, refresh).await;
}

fn reserve_entry(pool: &Arc<SandboxPool>, key: PoolKey, is_container: bool) -> oneshot::Sender<PreparedSandbox> {
    let (sender, receiver) = oneshot::channel();
    pool.insert_sandbox(key, PooledSandbox::Prewarming(receiver), is_container);
    sender
}

/// Runs `build`, unless the pool drops the entry first.
async fn fill_entry(
    mut sender: oneshot::Sender<PreparedSandbox>,
    build: impl Future<Output = Option<PreparedSandbox>>,
) {
    let prepared = tokio::select! {
        biased;
        () = sender.closed() => None,
        prepared = build => prepared,
    };
    if let Some(prepared) = prepared {
        drop(sender.send(prepared));
    }
}
