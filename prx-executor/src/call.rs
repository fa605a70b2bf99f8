//! One command from top to bottom: [`spawn_command`] acquires a sandbox and starts the command in it, and
//! [`RunningCommand::run_to_end`] supervises it and builds its result.
//!
//! Next layer: a backend, such as `prx-landlock/src/isolated.rs`, which `factory.rs` selects.

use crate::backends::Candidate;
use crate::blocked::{self, FinishedCommand};
use crate::error::build_unavailable_error;
use crate::events::EventQueue;
use crate::factory::{BackendFailure, PreparedSandbox, SandboxFactory, SandboxRequirements};
use crate::outcome::{self, StopReason, TimeLimit};
use crate::output::OutputReader;
use crate::pool::{PoolKey, PooledSandbox, SandboxPool};
use crate::process::{ProcessChannels, SignalRequest};
use crate::proxy::CommandProxy;
use crate::request::{ResolvedPaths, build_argv, check_permitted, resolve_paths};
use crate::session::{ActiveCall, Session};
use crate::stdin_relay::StdinRelay;
use crate::sync::lock;
use crate::{prewarm, review, staging};
use prx_core::backend::{BackendError, End, Launch, Report, SharedNetwork, Stop};
use prx_core::executor::{InputMode, ProcessInfo, ProcessRequest};
use prx_core::file_lock::LockWait;
use prx_core::limits::{GRACE, MAX_OUTPUT_BYTES};
use prx_core::tool::CancellationToken;
use prx_core::{ToolError, ToolResult};
use prx_workspace::protected::{Survey as WorkspaceSnapshot, Watch};
use std::io;
use std::os::fd::OwnedFd;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;
use tokio::net::unix::pipe;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, sleep_until};

/// How long a sandbox may take to report its end after SIGKILL. A process in the kernel can be slow to die.
const KILL_TIMEOUT: Duration = Duration::from_secs(30);
/// After SIGCONT the runtime fires its expired timers before it polls I/O. This delay lets it see a waiting report.
const IO_POLL_DELAY: Duration = Duration::from_millis(1);

/// Starts the command of `request`. After an error nothing has run.
pub(crate) async fn spawn_command(scope: CallScope, request: ProcessRequest) -> Result<SpawnedCommand, ToolError> {
    let paths = resolve_paths(&scope.factory, &request)?;
    check_permitted(&request)?;
    let active_call = scope.session.begin_call();

    let job_network = scope.session.get_job_network();
    let is_kept_from_jobs = job_network.is_some() && !can_share_loopback(&request);
    let network = job_network.filter(|_| !is_kept_from_jobs);
    // Grants require an approval, so an unapproved call has none.
    let is_poolable = request.approved.is_none() && request.staging.is_none() && !request.is_background;
    let pool_key = (is_poolable && scope.pool.is_some())
        .then(|| PoolKey::new(Arc::clone(&scope.session), request.workspace.clone(), network.clone()));
    let call = Call { scope, request, paths, pool_key };

    let (process, channels) = call.start_in_any_sandbox(network.as_deref()).await.inspect_err(|_| {
        if call.request.staging.is_some() {
            call.scope.factory.stageable_workspaces.clear();
        }
    })?;

    let PreparedSandbox { sandbox, candidate, .. } = &process.prepared;
    let mut info =
        ProcessInfo { backend: candidate.backend.name().to_owned(), enforced: sandbox.enforced(), notes: Vec::new() };
    let (active_call, job_registration) = if call.request.is_background {
        drop(active_call);
        let registration = call.register_job(&process.prepared, network, &mut info);
        call.prewarm_when_idle(&process.prepared.candidate);
        (None, registration)
    } else {
        if let (true, Some(pool), Some(key)) = (active_call.is_back_to_back, &call.scope.pool, &call.pool_key) {
            prewarm::prewarm_during_call(&call.scope.factory, pool, key, &process.prepared);
        }
        (Some(active_call), None)
    };
    if is_kept_from_jobs {
        let note = "a call that is staged, unsandboxed or granted hosts cannot reach the servers of background jobs";
        info.notes.push(note.into());
    }
    Ok(SpawnedCommand { command: RunningCommand { process, call, active_call, job_registration }, info, channels })
}

/// Whether a call may be on one loopback network with its session's jobs. There a job could use the proxy that serves
/// a call's host grants, and a staged call could make a job do what no reviewer sees.
fn can_share_loopback(request: &ProcessRequest) -> bool {
    request.grants.hosts.is_empty() && !request.grants.unsandboxed && request.staging.is_none()
}

/// The parts of an executor that a call uses.
pub(crate) struct CallScope {
    pub factory: Arc<SandboxFactory>,
    /// `None` if sandboxes are neither reused nor prewarmed.
    pub pool: Option<Arc<SandboxPool>>,
    pub session: Arc<Session>,
}

/// A request, resolved on this host.
struct Call {
    scope: CallScope,
    request: ProcessRequest,
    paths: ResolvedPaths,
    /// Set if the call may take a sandbox from the pool and return it.
    pool_key: Option<PoolKey>,
}

/// A command that has started.
pub(crate) struct SpawnedCommand {
    pub command: RunningCommand,
    pub info: ProcessInfo,
    pub channels: ProcessChannels,
}

/// Dropping it kills every process, and then checks the protected paths.
pub(crate) struct RunningCommand {
    pub process: SandboxedProcess,
    call: Call,
    /// A background job is no active call, but is registered on its network.
    active_call: Option<ActiveCall>,
    job_registration: Option<JobRegistration>,
}

/// A sandbox with a command in it. The fields are dropped in this order.
pub(crate) struct SandboxedProcess {
    pub prepared: PreparedSandbox,
    watch: Option<Watch>,
    stdin_relay: Option<StdinRelay>,
    output: OutputReader,
    proxy: CommandProxy,
    stop: CancellationToken,
    signals: mpsc::UnboundedReceiver<SignalRequest>,
    time_limit: TimeLimit,
    start_time: Instant,
    notes: Vec<String>,
}

/// Why a command did not start in a sandbox. Nothing ran.
#[derive(Debug, thiserror::Error)]
enum LaunchError {
    /// Another sandbox may succeed.
    #[error(transparent)]
    Backend(#[from] BackendError),
    #[error("cannot make the command's pipes: {0}; run fewer calls at once, or raise ulimit -n")]
    Pipes(#[from] io::Error),
    #[error(transparent)]
    ProtectedPaths(#[from] prx_workspace::Error),
}

impl Call {
    /// Starts the command in a pooled sandbox if a valid one works, and otherwise in a new one.
    async fn start_in_any_sandbox(
        &self,
        network: Option<&SharedNetwork>,
    ) -> Result<(SandboxedProcess, ProcessChannels), ToolError> {
        let Self { scope: CallScope { factory, pool, .. }, request, paths, pool_key } = self;
        let (workspace, staging) = (&*request.workspace, request.staging.as_ref());
        let requirements = SandboxRequirements { workspace, grants: &paths.grants, staging, network };

        let pooled = match pool.as_ref().zip(pool_key.as_ref()).and_then(|(pool, key)| pool.take_sandbox(key)) {
            Some(pooled) => pooled.wait_until_built().await,
            None => None,
        };
        // The pooled sandbox's reset continues meanwhile.
        let snapshot = factory.capture_snapshot(requirements).await?;
        if let Some(pooled) = pooled
            && let Some(prepared) = factory.revalidate_sandbox(pooled, requirements, &snapshot).await
        {
            match self.launch_command(prepared, &snapshot).await {
                Err(LaunchError::Backend(error)) => tracing::debug!("a pooled sandbox did not start: {error}"),
                launched => return launched.map_err(build_unavailable_error),
            }
        }

        let mut failures = Vec::new();
        loop {
            let prepared = factory.prepare_sandbox(requirements, &snapshot, &mut failures).await?;
            review::check_approval(factory, request, paths, &prepared)?;
            let candidate = Arc::clone(&prepared.candidate);
            match self.launch_command(prepared, &snapshot).await {
                Err(LaunchError::Backend(error @ BackendError::Unavailable(_))) => {
                    factory.record_failure(BackendFailure { candidate, error }, &mut failures);
                }
                launched => return launched.map_err(build_unavailable_error),
            }
        }
    }

    async fn launch_command(
        &self,
        prepared: PreparedSandbox,
        snapshot: &WorkspaceSnapshot,
    ) -> Result<(SandboxedProcess, ProcessChannels), LaunchError> {
        let (request, config, dirs) = (&self.request, &*self.scope.factory.config, &self.scope.factory.dirs);
        let (events, stop) = (Arc::<EventQueue>::default(), CancellationToken::new());
        let max_output_bytes = config.resources.max_output_bytes.unwrap_or(MAX_OUTPUT_BYTES).min(MAX_OUTPUT_BYTES);
        let output_events = request.streams_output.then(|| Arc::clone(&events));
        let (output, [stdout, stderr]) = OutputReader::open(max_output_bytes, output_events, request.relays_output)?;
        let CommandInput { stdin, stdin_relay, writer } = open_input(request.input)?;

        let time_limit = TimeLimit::new(request, config, &prepared.plan);
        let argv = build_argv(&config.sandbox.shell, &request.command);
        let mut launch = Launch::new(&prepared.plan, argv, stdout, stderr);
        launch.cwd.clone_from(&self.paths.cwd);
        launch.stdin = stdin;
        launch.backstop = time_limit.duration;
        launch.disk_reserve_bytes = config.resources.min_free_disk_mb.saturating_mul(1 << 20);
        launch.is_reusable = self.pool_key.is_some();
        let proxy = CommandProxy::open(&prepared.plan, prepared.sandbox.proxy_port(), &events, &mut launch);

        let is_unconfined = prepared.candidate.profile.is_unconfined;
        let is_mounted = is_unconfined || prepared.sandbox.enforced().protected_paths;
        let lock_wait = LockWait::for_call(config, &stop);
        let watch = snapshot.watch_async(&dirs.state, is_mounted, &lock_wait).await?;
        // With no sandbox, skip the post-run check but still report the findings that earlier calls recorded.
        let (watch, notes) =
            if is_unconfined { (None, collect_findings(watch, &lock_wait).await) } else { (Some(watch), Vec::new()) };

        let (signal_sender, signals) = mpsc::unbounded_channel();
        let relay_observer = Arc::clone(&output.relay_observer);
        let channels =
            ProcessChannels { relay_observer, events, stop: stop.clone(), signals: signal_sender, input: writer };
        let start_time = Instant::now();
        let mut process = SandboxedProcess {
            prepared,
            watch,
            stdin_relay,
            output,
            proxy,
            stop,
            signals,
            time_limit,
            start_time,
            notes,
        };
        process.prepared.sandbox.start(launch).await?;
        Ok((process, channels))
    }

    /// Lets later calls join the job's network, or adds a note to `info` that says why they cannot.
    fn register_job(
        &self,
        prepared: &PreparedSandbox,
        joined_network: Option<Arc<SharedNetwork>>,
        info: &mut ProcessInfo,
    ) -> Option<JobRegistration> {
        let cause = if !can_share_loopback(&self.request) {
            "a job with host grants has a loopback network of its own".into()
        } else if let Some(own_network) = prepared.sandbox.share_network() {
            let network = joined_network.unwrap_or_else(|| Arc::new(own_network));
            self.scope.session.add_job(Arc::clone(&network));
            let (session, pool) = (Arc::clone(&self.scope.session), self.scope.pool.clone());
            return Some(JobRegistration { session, pool, network });
        } else {
            format!("the {} backend cannot share a loopback network here", info.backend)
        };
        if info.enforced.network {
            info.notes.push(format!("{cause}, so later calls cannot connect to this job; use one call for both ends"));
        }
        None
    }

    /// Starts the reset of a sandbox whose command has ended and returns it to the pool, or else drops it.
    fn release_sandbox(&mut self, mut prepared: PreparedSandbox) {
        let (Some(pool), Some(key)) = (&self.scope.pool, self.pool_key.take()) else { return };
        let is_reusable = prepared.sandbox.begin_reset();
        lock(&self.scope.session.activity).has_single_use_sandboxes = !is_reusable;
        if is_reusable {
            prepared.was_used = true;
            let is_container = prepared.candidate.profile.uses_image;
            pool.insert_sandbox(key, PooledSandbox::Idle(prepared), is_container);
        }
    }

    fn prewarm_when_idle(&self, candidate: &Candidate) {
        let CallScope { factory, pool: Some(pool), session } = &self.scope else { return };
        prewarm::prewarm_when_idle(factory, pool, session, &self.request.workspace, candidate);
    }
}

impl RunningCommand {
    /// Waits for the command's end, and stops it at its time limit or on request.
    pub async fn run_to_end(mut self) -> ToolResult {
        let (end, stop_reason) = self.supervise_command().await;
        let Self { process, mut call, active_call, job_registration } = self;
        let SandboxedProcess {
            prepared,
            watch,
            stdin_relay,
            mut output,
            proxy,
            stop,
            signals,
            time_limit,
            start_time,
            mut notes,
        } = process;
        let (candidate, plan) = (Arc::clone(&prepared.candidate), Arc::clone(&prepared.plan));
        let (details, enforced) = (prepared.sandbox.get_end_details(), prepared.sandbox.enforced());
        let duration = details.as_ref().map_or_else(|| start_time.elapsed(), |details| details.duration);
        // This comes first, so that the reset runs in parallel with the rest.
        match end {
            Ok(_) => call.release_sandbox(prepared),
            Err(_) => drop(prepared),
        }
        drop((stdin_relay, signals, job_registration));

        let SandboxFactory { config, dirs, .. } = &*call.scope.factory;
        if let Some(watch) = watch {
            notes.append(&mut collect_findings(watch, &LockWait::for_call(config, &stop)).await);
        }
        // A request to stop that came after the shell's own exit did not end the command.
        let stop_reason = stop_reason.filter(|_| details.as_ref().is_none_or(|details| details.was_stopped));
        let was_stopped = stop_reason.is_some() || details.as_ref().is_some_and(|details| details.was_stopped);
        let drained = drain_output(&mut output, was_stopped, &stop).await;

        let mut result = outcome::classify_end(&end, stop_reason, &time_limit, &plan, config);
        if let Err(error) = drained {
            result.has_lost_output = true;
            notes.push(format!("part of the command's output could not be passed on: {error}"));
        }
        if let Some(details) = &details {
            notes.extend(blocked::describe_discarded_names(&plan, &details.home_names));
            if let Some(low_disk) = &details.low_disk {
                outcome::report_low_disk(low_disk, &mut result);
            }
        }
        let captured = output.take_capture();
        result.output = captured.text;
        result.omitted_bytes = Some(captured.omitted_bytes);
        result.duration_ms = Some(duration.as_millis().try_into().unwrap_or(u64::MAX));
        result.backend = Some(candidate.backend.name().to_owned());
        result.enforced = enforced;
        result.blocked = proxy.close();
        result.notes.append(&mut notes);
        let (profile, command, cwd) = (&candidate.profile, &*call.request.command, &*call.paths.cwd);
        blocked::explain_denials(&FinishedCommand { config, dirs, profile, plan: &plan, command, cwd }, &mut result);

        drop(active_call);
        call.prewarm_when_idle(&candidate);
        result
    }

    /// Serves the command's streams, connections and signals until no process is left.
    async fn supervise_command(&mut self) -> (Result<End, BackendError>, Option<StopReason>) {
        let mut deadline = self.process.start_time + self.process.time_limit.duration;
        let SandboxedProcess { prepared, stdin_relay, output, proxy, stop, signals, .. } = &mut self.process;
        let PreparedSandbox { sandbox, plan, .. } = prepared;
        let mut stop_steps = [(Stop::Terminate, GRACE), (Stop::Kill, KILL_TIMEOUT)].into_iter();
        let mut timeout = pin!(wait_for_deadline(deadline));
        let mut quota_exceeded = pin!(staging::wait_until_quota_exceeded(plan, &self.call.scope.factory.config));
        let mut stop_reason = None;
        loop {
            let new_reason = tokio::select! {
                biased;
                () = stop.cancelled(), if stop_reason.is_none() => StopReason::Cancelled,
                report = sandbox.next() => match report {
                    Ok(Report::Connection(connection)) => {
                        proxy.serve_connection(connection);
                        // A flood of connections must not postpone the time limit.
                        if Instant::now() < deadline {
                            continue;
                        }
                        StopReason::TimedOut
                    }
                    Ok(Report::Ended(end)) => return (Ok(end), stop_reason),
                    Err(error) => return (Err(error), stop_reason),
                },
                () = &mut timeout => StopReason::TimedOut,
                () = &mut quota_exceeded, if stop_reason.is_none() => {
                    // Skip SIGTERM: during the grace period the command would keep writing.
                    stop_steps.next();
                    StopReason::StagingQuotaExceeded
                }
                Some(SignalRequest { signal, response }) = signals.recv() => {
                    let _ = response.send(sandbox.send_signal(signal));
                    continue;
                }
                () = StdinRelay::relay_forever(stdin_relay) => continue,
                () = output.read_forever() => continue,
            };
            stop_reason.get_or_insert(new_reason);
            let Some((stop_step, step_timeout)) = stop_steps.next() else {
                return (Err(BackendError::Lost("its processes did not end after SIGKILL".into())), stop_reason);
            };
            sandbox.stop(stop_step);
            deadline = Instant::now() + step_timeout;
            timeout.set(wait_for_deadline(deadline));
        }
    }
}

/// Keeps a job's network open to its session's calls until it is dropped.
struct JobRegistration {
    session: Arc<Session>,
    pool: Option<Arc<SandboxPool>>,
    network: Arc<SharedNetwork>,
}

impl Drop for JobRegistration {
    fn drop(&mut self) {
        self.session.remove_job(&self.network);
        if let Some(pool) = &self.pool {
            pool.drop_expired_sandboxes();
        }
    }
}

/// A command's stdin, and whichever of the two writes to it.
#[derive(Default)]
struct CommandInput {
    stdin: Option<OwnedFd>,
    stdin_relay: Option<StdinRelay>,
    writer: Option<pipe::Sender>,
}

fn open_input(mode: InputMode) -> io::Result<CommandInput> {
    Ok(match mode {
        InputMode::Empty => CommandInput::default(),
        InputMode::Pipe => {
            let (writer, reader) = pipe::pipe()?;
            CommandInput { stdin: Some(reader.into_blocking_fd()?), stdin_relay: None, writer: Some(writer) }
        }
        InputMode::Relay => {
            let (stdin, stdin_relay) = StdinRelay::open()?;
            CommandInput { stdin, stdin_relay, writer: None }
        }
    })
}

/// A slow reader of a relayed stream gets all of a finished command's output, but cannot delay a stopped command.
/// A reader that has closed the stream is no error.
async fn drain_output(output: &mut OutputReader, was_stopped: bool, stop: &CancellationToken) -> io::Result<()> {
    let timeout = async {
        if !was_stopped {
            stop.cancelled().await;
        }
        sleep(GRACE).await;
    };
    tokio::select! {
        biased;
        drained = output.drain_pipes() => match drained {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
            drained => drained,
        },
        () = timeout => Err(io::Error::other("its reader did not take it")),
    }
}

async fn wait_for_deadline(deadline: Instant) {
    sleep_until(deadline).await;
    sleep(IO_POLL_DELAY).await;
}

async fn collect_findings(watch: Watch, lock_wait: &LockWait) -> Vec<String> {
    watch.finish_async(lock_wait).await.iter().map(ToString::to_string).collect()
}
