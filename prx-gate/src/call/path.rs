//! The path of every call, in order:
//!
//! 1. `dispatch` finds the tool and the workspace, and picks a route.
//! 2. `evaluate_policy` parses the arguments, once, and gets the verdict.
//! 3. `run_through_ledger` takes a call that has a key or needs a reviewer, and returns to the ledger after each wait
//!    until it may start or has its result. `run_staged` executes first, on an overlay, and asks about the changes.
//! 4. `execute` writes the start record, runs the tool, and writes the end record.
//!
//! An allowed call without a key skips step 3, so it opens no database, starts no thread and flushes nothing.
//!
//! Next layer: `prx-tools/src/shell/tool.rs`.

use super::options::CallOptions;
use super::results::{build_cancelled_result, with_approval_id};
use super::services::Services;
use crate::audit::CallLog;
use crate::id::random_id;
use crate::policy::Verdict;
use crate::reserve_file::{allocate_reserve_file, release_reserve_file};
use prx_core::file_lock::LockWait;
use prx_core::result::Mistake;
use prx_core::tool::{Event, ParsedCall};
use prx_core::{CallContext, Decision, Status, Tool, ToolCall, ToolError, ToolResult};
#[cfg(feature = "approvals")]
use {
    super::options::Wait,
    super::results::build_ledger_failure,
    super::staging::{self, StagedAttempt},
    super::waiter::{WaitOutcome, Waiter},
    crate::ledger::{Admission, ApprovalRequirement, Ledger, LedgerError, NewCall, Request, Run, State},
    prx_core::tool::Stdio,
    prx_workspace::staged::Stage,
};

/// The state of one call.
struct Call<'a> {
    services: &'a Services,
    tool_call: &'a ToolCall,
    options: &'a CallOptions,
    /// The approved request that this call resumes.
    resumed: Option<ResumedRequest<'a>>,
    context: CallContext,
    lock_wait: LockWait,
    log: CallLog<'a>,
}

#[derive(Clone, Copy)]
struct ResumedRequest<'a> {
    id: &'a str,
    needs_approval: bool,
}

/// How [`Call::execute`] ended.
enum Execution {
    Finished(ToolResult),
    /// The start record could not be written, so the tool did not run.
    NotStarted(ToolResult),
}

impl Execution {
    fn into_result(self) -> ToolResult {
        let (Self::Finished(result) | Self::NotStarted(result)) = self;
        result
    }
}

/// Takes a new call to its result.
pub(crate) async fn handle_call(
    services: &Services,
    tool_call: &ToolCall,
    options: &CallOptions,
    session: String,
) -> ToolResult {
    match random_id() {
        Ok(call_id) => Call::new(services, tool_call, options, session, call_id).run().await,
        Err(error) => ToolResult::failed(Status::SandboxError, error),
    }
}

impl<'a> Call<'a> {
    fn new(
        services: &'a Services,
        tool_call: &'a ToolCall,
        options: &'a CallOptions,
        session: String,
        call_id: String,
    ) -> Self {
        let mut context = CallContext::new(options.workspace.as_ref().unwrap_or(&services.workspace).clone());
        context.session = session;
        context.call_id = call_id;
        context.cancel = options.cancel.clone();
        context.stdio = options.stdio;
        let lock_wait = LockWait::for_call(&services.config, &options.cancel);
        let log = CallLog::new(services.auditor.as_ref(), tool_call, options.get_caller_name());
        Self { services, tool_call, options, resumed: None, context, lock_wait, log }
    }

    async fn run(mut self) -> ToolResult {
        release_reserve_file(&self.services.dirs.state);
        // No call may see, or build on, changes that are half applied.
        let recovery_error = self.finish_interrupted_applies().await;
        let mut result = self.dispatch().await;
        tracing::debug!(call_id = self.context.call_id, status = %result.status, backend = result.backend, "call ended");
        result.notes.extend(recovery_error);
        result.notes.extend(self.log.collect_failures(&self.context, &self.lock_wait).await);
        result
    }

    async fn dispatch(&mut self) -> ToolResult {
        let tool = match self.services.find_tool(&self.tool_call.name) {
            Ok(tool) => tool,
            Err(message) => return self.refuse(ToolResult::from_mistake(Mistake::NoSuchTool, message)),
        };
        if let Err(refusal) = self.resolve_workspace().await {
            return self.refuse(*refusal);
        }
        // The inspection can wait for a remote executor. It is polled first, so that a cancellation hides no denial.
        let evaluation = tokio::select! {
            biased;
            evaluation = self.evaluate_policy(tool) => evaluation,
            () = self.options.cancel.cancelled() => return self.refuse(build_cancelled_result(None)),
        };
        let (parsed, verdict) = match evaluation {
            Ok(evaluated) => evaluated,
            Err(error) => return self.refuse_or_replay(error).await,
        };
        let is_new = self.resumed.is_none();
        match verdict.decision {
            Decision::Allow if is_new && self.options.key.is_none() => self.execute(&*parsed, None).await.into_result(),
            #[cfg(feature = "approvals")]
            Decision::Staged if is_new => self.run_staged(&*parsed, &verdict.reason).await,
            _ => self.run_through_ledger(&*parsed, &verdict).await,
        }
    }

    /// Replaces the workspace that the call names with its real path.
    async fn resolve_workspace(&mut self) -> Result<(), Box<ToolResult>> {
        let Some(requested_path) = &self.options.workspace else { return Ok(()) };
        let root = self.options.stays_beneath.then_some(self.services.workspace.as_path());
        let resolution = self.services.workspace_resolver.resolve_workspace(requested_path, root);
        let refusal = match self.options.cancel.run_until_cancelled(resolution).await {
            None => build_cancelled_result(None),
            Some(Err(error)) => ToolResult::from_mistake(Mistake::Workspace, error),
            Some(Ok(real_path)) if self.resumed.is_some() && real_path != *requested_path => {
                ToolError::Invalid("the workspace now resolves to another directory; make the call again".into()).into()
            }
            Some(Ok(real_path)) => {
                self.context.workspace = real_path;
                return Ok(());
            }
        };
        Err(Box::new(refusal))
    }

    /// Parses the arguments, and combines what the policy, the tool and the caller ask for. A denial is an error, and
    /// takes precedence over an error in the arguments.
    async fn evaluate_policy(&self, tool: &'a dyn Tool) -> Result<(Box<dyn ParsedCall + 'a>, Verdict), ToolError> {
        let inspected = match tool.parse_call(&self.tool_call.arguments) {
            Ok(parsed) => parsed.inspect(&self.context).await.map(|inspection| (parsed, inspection)),
            Err(error) => Err(error),
        };
        let command = inspected.as_ref().ok().and_then(|(_, inspection)| inspection.command.as_deref());
        let mut verdict = self.services.policy.decide(tool.name(), command);
        tracing::debug!(call_id = self.context.call_id, tool = tool.name(), ?verdict, "policy evaluated");
        if verdict.decision == Decision::Deny {
            return Err(ToolError::Denied(format!("policy denies this call: {}", verdict.reason)));
        }
        let (parsed, inspection) = inspected?;
        if let Some(reason) = inspection.needs_approval {
            verdict = Verdict { decision: Decision::Supervised, reason };
        } else if self.resumed.is_some_and(|request| request.needs_approval) {
            // It runs as it was reviewed, also if the policy has since become looser.
            verdict.decision = Decision::Supervised;
        } else if self.options.staged && verdict.decision == Decision::Allow {
            verdict = Verdict { decision: Decision::Staged, reason: "the caller asked for a staged run".to_owned() };
        }
        Ok((parsed, verdict))
    }

    /// Runs the tool between its two records in the audit log. Every route ends here.
    async fn execute(&self, parsed: &dyn ParsedCall, approval_id: Option<&str>) -> Execution {
        let end_guard = match self.log.log_start(&self.context, approval_id, &self.lock_wait).await {
            Ok(end_guard) => end_guard,
            Err(result) => return Execution::NotStarted(*result),
        };
        let mut context = self.context.clone();
        context.observer = end_guard.wrap_observer(self.options.observer.clone());
        context.observes_output = self.options.observer.is_some();
        allocate_reserve_file(&self.services.dirs.state);
        context.report(Event::Started { approval_id });
        let mut result = parsed.execute(&context).await;
        result.approval_id = approval_id.map(str::to_owned);
        end_guard.log_end(&result);
        Execution::Finished(result)
    }

    /// Logs that the call does not run, and returns `result`.
    fn refuse(&self, result: ToolResult) -> ToolResult {
        let result = with_approval_id(result, self.resumed.map(|request| request.id));
        if result.status == Status::Denied {
            self.log.log_denial(&self.context, &result);
        } else {
            self.log.log_failed_start(&self.context, &result);
        }
        result
    }
}

/// The routes through the ledger.
#[cfg(feature = "approvals")]
impl Call<'_> {
    async fn run_through_ledger(&mut self, parsed: &dyn ParsedCall, verdict: &Verdict) -> ToolResult {
        let mut waiter = Waiter::new(self.services, self.options);
        let mut request_id = self.resumed.map(|request| request.id.to_owned());
        loop {
            // The review is repeated after each wait, and the ledger compares it with the one that was approved.
            let requirement = match self.options.cancel.run_until_cancelled(self.review(parsed, verdict)).await {
                None => return build_cancelled_result(request_id.as_deref()),
                Some(Err(error)) => return with_approval_id(self.refuse_or_replay(error).await, request_id.as_deref()),
                Some(Ok(requirement)) => requirement,
            };
            let new_call = self.build_new_call(requirement.clone(), request_id.clone());
            let request = match self.get_ledger().run_blocking(move |ledger| ledger.admit(&new_call)).await {
                Ok(Admission::Start(run)) => {
                    return self.execute_admitted(parsed, run, requirement, request_id.as_deref()).await;
                }
                Ok(Admission::Follow(request)) if request.state.is_settled() && request.replaced_by.is_none() => {
                    return self.replay(&request);
                }
                Ok(Admission::Follow(request)) => *request,
                Err(_) if self.options.cancel.is_cancelled() => return build_cancelled_result(request_id.as_deref()),
                Err(error) => {
                    return self.refuse(with_approval_id(build_ledger_failure(&error), request_id.as_deref()));
                }
            };
            request_id = match waiter.wait_for(request).await {
                WaitOutcome::Finished(result) => return *result,
                WaitOutcome::Approved(id) => Some(id),
                WaitOutcome::RequestRemoved => None,
            };
        }
    }

    /// What a reviewer must approve before the call runs.
    async fn review(&self, parsed: &dyn ParsedCall, verdict: &Verdict) -> Result<ApprovalRequirement, ToolError> {
        if verdict.decision == Decision::Allow {
            return Ok(ApprovalRequirement::None);
        }
        Ok(ApprovalRequirement::Review { reason: verdict.reason.clone(), review: parsed.review(&self.context).await? })
    }

    /// Executes the call that the ledger has admitted as `run`, and stores its result.
    async fn execute_admitted(
        &mut self,
        parsed: &dyn ParsedCall,
        mut run: Run,
        requirement: ApprovalRequirement,
        request_id: Option<&str>,
    ) -> ToolResult {
        if self.options.cancel.is_cancelled() {
            return self.release_cancelled_run(run, request_id).await;
        }
        let id = run.id().to_owned();
        self.context.call_id = run.call_id().to_owned();
        if let ApprovalRequirement::Review { review, .. } = requirement {
            self.context.approved = Some(review);
            // The reviewer has not seen the input.
            self.disable_stdin();
        }
        run.begin();
        let mut result = match self.execute(parsed, self.context.approved.is_some().then_some(&id)).await {
            Execution::NotStarted(result) if result.status == Status::Cancelled => {
                return self.release_cancelled_run(run, request_id).await;
            }
            execution => execution.into_result(),
        };

        release_reserve_file(&self.services.dirs.state);
        let (ledger, stored_result) = (self.get_ledger(), result.clone());
        if let Err(error) = ledger.run_blocking(move |_| run.finish(&stored_result)).await {
            result.notes.push(format!("the end is not recorded, so {id} will be `unknown`: {error}"));
        } else if result.status == Status::Unknown
            && let Ok(Some(request)) = ledger.run_blocking(move |ledger| ledger.get(&id)).await
        {
            // Its message says how a person resolves the call.
            return request.to_result();
        }
        result
    }

    async fn release_cancelled_run(&self, run: Run, request_id: Option<&str>) -> ToolResult {
        let (mut result, id) = (build_cancelled_result(request_id), run.id().to_owned());
        if let Err(error) = self.get_ledger().run_blocking(move |_| run.release()).await {
            result.notes.push(format!("nothing ran, but that is not recorded, so {id} will be `unknown`: {error}"));
        }
        result
    }

    /// Executes the call on an overlay, then waits for the decision on its changes.
    async fn run_staged(&mut self, parsed: &dyn ParsedCall, reason: &str) -> ToolResult {
        // Calls that differ only in their input would share one request.
        self.disable_stdin();
        let mut waiter = Waiter::new(self.services, self.options);
        let obstacle = loop {
            let (request, is_own_request) = match self.attempt_staged(parsed, reason).await {
                Err(error) => return build_ledger_failure(&error),
                Ok(StagedAttempt::Finished(result)) => return *result,
                Ok(StagedAttempt::Unstageable(obstacle)) => break obstacle,
                Ok(StagedAttempt::Existing(request)) if request.state.is_settled() => return self.replay(&request),
                Ok(StagedAttempt::Existing(request)) => (request, false),
                Ok(StagedAttempt::Proposed(request)) => (request, true),
            };
            if let WaitOutcome::Finished(mut result) = waiter.wait_for(*request).await {
                result.replayed &= !is_own_request;
                return *result;
            }
        };
        let note = format!("the call is supervised, as it cannot be staged: {obstacle}");
        let verdict = Verdict { decision: Decision::Supervised, reason: format!("{reason}; {note}") };
        let mut result = self.run_through_ledger(parsed, &verdict).await;
        if result.approval_id.is_some() {
            result.notes.push(note);
        }
        result
    }

    /// Without a key, this opens the ledger only if the tool changes something.
    async fn attempt_staged(&mut self, parsed: &dyn ParsedCall, reason: &str) -> Result<StagedAttempt, LedgerError> {
        match self.options.cancel.run_until_cancelled(parsed.can_stage(&self.context)).await {
            None => return Ok(StagedAttempt::Finished(Box::new(build_cancelled_result(None)))),
            Some(Err(obstacle)) => return Ok(StagedAttempt::Unstageable(obstacle)),
            Some(Ok(())) => {}
        }
        let (ledger, Services { config, dirs, .. }) = (self.get_ledger(), self.services);
        let new_call = self.build_new_call(ApprovalRequirement::Staged { reason: reason.to_owned() }, None);
        let mut run = None;
        if self.options.key.is_some() {
            match staging::admit_keyed(&ledger, new_call.clone()).await? {
                None => return Ok(StagedAttempt::Unstageable("its key already stands for a request to run it".into())),
                Some(Admission::Follow(request)) => return Ok(StagedAttempt::Existing(request)),
                Some(Admission::Start(admitted)) => self.context.call_id = run.insert(admitted).call_id().to_owned(),
            }
        }

        let stage = match Stage::create(&dirs.state, &self.context.workspace) {
            Ok(stage) => stage,
            Err(error) => return staging::abandon(&ledger, run, error.to_string()).await,
        };
        self.context.staging = Some(stage.staging().clone());
        let mut result = self.execute(parsed, None).await.into_result();
        self.context.staging = None;
        release_reserve_file(&dirs.state);
        if result.status == Status::SandboxError {
            drop(stage);
            return staging::abandon(&ledger, run, result.error.unwrap_or_default()).await;
        }

        match staging::collect_changes(stage, &mut result, config, dirs).await {
            None => staging::finish_unchanged(&ledger, run, result).await,
            Some(changes) => {
                let proposal = staging::Proposal { new_call, call_id: self.context.call_id.clone(), changes, result };
                proposal.submit(&ledger, dirs, run).await
            }
        }
    }

    /// The result of a call whose outcome was in the ledger before it arrived.
    fn replay(&self, request: &Request) -> ToolResult {
        let result = request.to_result();
        if request.state == State::Rejected {
            self.log.log_denial(&self.context, &result);
        }
        result
    }

    /// Refuses the call with `error`, unless the ledger has an earlier run of it. A refusal says that nothing ran,
    /// which is false of a repeat that the first run made invalid, by removing a directory for example.
    async fn refuse_or_replay(&mut self, error: ToolError) -> ToolResult {
        if !matches!(error, ToolError::Invalid(_) | ToolError::Unavailable(_)) {
            return self.refuse(error.into());
        }
        let new_call = self.build_new_call(ApprovalRequirement::None, None);
        let find_request = move |ledger: &Ledger| match new_call.key {
            Some(_) => ledger.find_existing(&new_call),
            None => ledger.find_approved(&new_call),
        };
        match self.get_ledger().run_blocking(find_request).await {
            Ok(Some(request)) if request.state.is_settled() || request.state == State::Running => self.replay(&request),
            Ok(Some(request)) if request.state == State::Approved => {
                self.context.call_id = request.call_id;
                self.refuse(with_approval_id(error.into(), Some(&request.id)))
            }
            Ok(_) | Err(LedgerError::KeyReused { .. } | LedgerError::Invalid(_)) => self.refuse(error.into()),
            Err(ledger_error) => {
                let mut result = self.refuse(error.into());
                result.notes.push(format!("an earlier attempt at this call cannot be ruled out: {ledger_error}"));
                result
            }
        }
    }

    /// Returns the error's message, if there is one.
    async fn finish_interrupted_applies(&self) -> Option<String> {
        let recovery = self.services.approvals.finish_interrupted_applies();
        self.options.cancel.run_until_cancelled(recovery).await?.err().map(|error| error.to_string())
    }

    fn build_new_call(&self, requirement: ApprovalRequirement, followed_id: Option<String>) -> NewCall {
        let catalog_entry = self.services.find_catalog_entry(&self.tool_call.name);
        NewCall {
            call: self.tool_call.clone(),
            comment_argument: catalog_entry.and_then(|entry| entry.comment_argument),
            workspace: self.context.workspace.clone(),
            executor: self.services.workspace_resolver.get_executor_name().map(str::to_owned),
            agent: self.options.agent.clone(),
            key: self.options.key.clone(),
            caller: self.options.get_caller_name().to_owned(),
            requirement,
            holder: self.options.holder.clone(),
            audited: self.services.auditor.is_some(),
            followed_id,
        }
    }

    /// The ledger, with this call's lock timeout.
    fn get_ledger(&self) -> Ledger {
        self.services.approvals.ledger().with_lock_wait(self.lock_wait.clone())
    }

    fn disable_stdin(&mut self) {
        if let Stdio::Relay { stdin } = &mut self.context.stdio {
            *stdin = false;
        }
    }
}

/// Takes the stored request `id` along the same path, if it is approved.
#[cfg(feature = "approvals")]
pub(crate) async fn resume_call(services: &Services, id: &str, options: CallOptions, session: String) -> ToolResult {
    let request = match services.approvals.get(id).await {
        Ok(Some(request)) if request.state == State::Approved && request.change.is_none() => request,
        Ok(Some(request)) => return request.to_result(),
        Ok(None) => return build_ledger_failure(&LedgerError::NotFound { id: id.to_owned() }),
        Err(error) => return build_ledger_failure(&error),
    };
    if request.context.executor.as_deref() != services.workspace_resolver.get_executor_name() {
        let message = format!("request {id} was approved for another executor; resume it in that executor's registry");
        return with_approval_id(ToolError::Invalid(message).into(), Some(id));
    }
    let Request { call_id, tool, arguments, context, agent, key, holder, needs_approval, .. } = request;
    let (caller, workspace) = (Some(context.caller), Some(context.workspace.into()));
    let options = CallOptions { key, agent, holder, caller, workspace, wait: Wait::No, staged: false, ..options };
    let tool_call = ToolCall::new(tool, arguments);
    let mut call = Call::new(services, &tool_call, &options, session, call_id);
    call.resumed = Some(ResumedRequest { id, needs_approval });

    let result = with_approval_id(call.run().await, Some(id));
    if matches!(result.status, Status::SandboxError | Status::Denied) {
        let (request_id, failure) = (id.to_owned(), result.clone());
        let release = move |ledger: &Ledger| ledger.release_hold(&request_id, &failure);
        if let Err(error) = services.approvals.ledger().run_blocking(release).await {
            tracing::warn!("cannot record why request {id} did not start: {error}");
        }
    }
    result
}

/// A build without a ledger refuses what needs one.
#[cfg(not(feature = "approvals"))]
impl Call<'_> {
    async fn run_through_ledger(&self, _parsed: &dyn ParsedCall, verdict: &Verdict) -> ToolResult {
        let reason = if verdict.decision == Decision::Allow { "the call has a key" } else { &verdict.reason };
        self.refuse(super::no_ledger::build_no_ledger_error(reason).into())
    }

    async fn refuse_or_replay(&self, error: ToolError) -> ToolResult {
        self.refuse(error.into())
    }

    async fn finish_interrupted_applies(&self) -> Option<String> {
        None
    }
}
