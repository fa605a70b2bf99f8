//! One `tools/call`, from its start to a result or a question.

use super::connection::Connection;
use super::open_calls::Repeat;
use super::progress::Progress;
use super::question::{self, FormResponse, Manner};
use super::{text, tools};
use crate::requests::{awaited, current};
use crate::secret::random_secret;
use prx_core::text::truncate_for_display;
use prx_core::{Status, ToolResult};
use prx_shell::approvals::{Approvals, LedgerError, Request, State};
use prx_shell::{CallOptions, Wait};
use rmcp::RoleServer;
use rmcp::model::{CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, ElicitRequest};
use rmcp::service::RequestContext;
use serde_json::json;
use std::time::Duration;

const DECLINED_NOTE: &str = "the client declined the approval form, so the request stays open for other reviewers";

pub(super) struct Call<'a> {
    connection: &'a Connection,
    context: &'a RequestContext<RoleServer>,
    /// Only if the client wants to be told.
    progress: Option<Progress>,
    /// The request that the user has been asked about. Nobody is asked twice in one call.
    asked_about: Option<String>,
}

/// What became of a wait.
enum Waited {
    MovedOn,
    GaveUp,
    NeedsAnswer(Box<ElicitRequest>),
}

pub(super) async fn answer(
    connection: &Connection,
    parameters: CallToolRequestParams,
    context: &RequestContext<RoleServer>,
) -> CallToolResponse {
    let reporting = context.meta.get_progress_token().map(|token| (Progress::default(), token));
    let progress = reporting.as_ref().map(|(progress, _)| progress.clone());
    let work = async {
        let failed = |error| complete(&ToolResult::failed(Status::SandboxError, error));
        Call { connection, context, progress, asked_about: None }.make(parameters).await.unwrap_or_else(failed)
    };
    let Some((progress, token)) = reporting else { return work.await };
    tokio::select! {
        biased;
        response = work => response,
        never = progress.report(&context.peer, token) => match never {},
    }
}

fn complete(result: &ToolResult) -> CallToolResponse {
    let content = vec![ContentBlock::text(text::render(result))];
    // A job that runs, or that `kill` has stopped, has neither succeeded nor failed.
    let is_ok = result.success || (result.job_id.is_some() && result.error.is_none());
    let mut response = if is_ok { CallToolResult::success(content) } else { CallToolResult::error(content) };
    response.structured_content = Some(json!(result));
    response.into()
}

impl Call<'_> {
    async fn make(mut self, parameters: CallToolRequestParams) -> Result<CallToolResponse, LedgerError> {
        let CallToolRequestParams { name, arguments, request_state, input_responses, .. } = parameters;
        let (call, key) = match tools::read_call(&name, arguments.unwrap_or_default()) {
            Ok(read) => read,
            Err(error) => return Ok(complete(&error.into())),
        };
        let (open_calls, repeat) =
            (&self.connection.open_calls, Repeat { call: &call, key: key.as_deref(), handle: None });
        let answered = request_state.and_then(|handle| open_calls.take(Repeat { handle: Some(&handle), ..repeat }));
        let mut result = match answered {
            Some(id) => {
                self.record(&id, question::answer_in(input_responses.as_ref())).await?;
                self.resume(&id).await?
            }
            None => self.start(repeat).await?,
        };
        while let Some(id) = awaited(&result) {
            let request = current(self.approvals(), id).await?;
            match self.wait_for(&request).await? {
                Waited::MovedOn => result = self.resume(&request.id).await?,
                Waited::GaveUp => {
                    if request.change.is_some() {
                        open_calls.expect(repeat, &request.id);
                    }
                    if result.status == Status::Pending && self.connection.declined_forms.contains(&request.id) {
                        result.notes.push(DECLINED_NOTE.to_owned());
                    }
                    break;
                }
                Waited::NeedsAnswer(question) => {
                    let handle = match random_secret() {
                        Ok(handle) => handle,
                        Err(error) => {
                            result.notes.push(format!("cannot send the approval form: {error}"));
                            break;
                        }
                    };
                    open_calls.expect(Repeat { handle: Some(&handle), ..repeat }, &request.id);
                    return Ok(question::in_result(*question, handle).into());
                }
            }
        }
        Ok(complete(&result))
    }

    async fn start(&self, repeat: Repeat<'_>) -> Result<ToolResult, LedgerError> {
        // Approving a staged call applies it, so the repeat that asks for the decision must not run the command on top.
        if let Some(id) = self.connection.open_calls.take(repeat)
            && self.approvals().get(&id).await?.is_some_and(|request| request.state != State::Pending)
        {
            let mut result = self.resume(&id).await?;
            if awaited(&result).is_none() {
                result.replayed = true;
                let again = "this is the outcome of the earlier, identical call; send it once more to run it anew";
                result.notes.extend(repeat.key.is_none().then(|| again.to_owned()));
            }
            return Ok(result);
        }
        let mut options = self.options();
        options.key = repeat.key.map(str::to_owned);
        Ok(self.run_with_permit(self.connection.registry.call_with(repeat.call.clone(), options)).await)
    }

    fn approvals(&self) -> &Approvals {
        self.connection.registry.approvals()
    }

    /// The client, as reviewers and the audit log know it.
    fn client(&self) -> String {
        self.context
            .client_info()
            .map_or_else(|| "mcp".to_owned(), |client| format!("mcp:{}", truncate_for_display(&client.name)))
    }

    /// The registry never waits: a call that waits for a person must not hold a permit.
    fn options(&self) -> CallOptions {
        let options = CallOptions::new().caller(self.client()).cancel(self.context.ct.clone()).wait(Wait::No);
        match self.progress.clone() {
            Some(progress) => options.observer(move |event| progress.observe(event)),
            None => options,
        }
    }

    async fn run_with_permit(&self, run: impl Future<Output = ToolResult>) -> ToolResult {
        match self.context.ct.run_until_cancelled(self.connection.call_permits.acquire()).await {
            Some(_permit) => run.await,
            None => ToolResult::failed(Status::Cancelled, "the call was cancelled before it started"),
        }
    }

    /// Runs the request if it is approved, and otherwise says where it stands.
    async fn resume(&self, id: &str) -> Result<ToolResult, LedgerError> {
        let request = current(self.approvals(), id).await?;
        let mut result = self.run_with_permit(self.connection.registry.resume(&request.id, self.options())).await;
        // A staged run's result comes from the ledger even for the caller that made it.
        result.replayed &= request.change.is_none();
        Ok(result)
    }

    async fn record(&mut self, id: &str, response: FormResponse) -> Result<(), LedgerError> {
        self.asked_about = Some(id.to_owned());
        match response {
            FormResponse::Answered(answer) => self.approvals().answer(id, &self.client(), answer).await,
            FormResponse::Declined => {
                self.connection.declined_forms.insert(id);
                Ok(())
            }
        }
    }

    async fn wait_for(&mut self, request: &Request) -> Result<Waited, LedgerError> {
        let registry = &self.connection.registry;
        let Request { id, state, .. } = request;
        if state.is_settled() || (*state == State::Approved && request.change.is_none()) {
            return Ok(Waited::MovedOn);
        }
        if let Some(progress) = &self.progress {
            progress.say(&format!("waiting for request {id}, which is {state}"));
        }
        let (settings, context) = (&registry.config().server, self.context);
        let moves_on = || context.ct.run_until_cancelled(registry.approvals().wait_until(id, |now| now != *state));

        let may_ask = settings.ask_client
            && *state == State::Pending
            && self.asked_about.as_ref() != Some(id)
            && !self.connection.declined_forms.contains(id);
        let manner = Manner::of(context).filter(|_| may_ask);
        let question = match manner {
            Some(_) => question::build_form(request, registry.approvals()).await.unwrap_or_else(|error| {
                tracing::warn!("cannot build the approval form for request {id}: {error}");
                None
            }),
            None => None,
        };
        match manner.zip(question) {
            Some((Manner::Request, question)) => {
                let answer = question::send(context, question, async { drop(moves_on().await) }).await;
                self.record(id, answer).await?;
                return Ok(if context.ct.is_cancelled() { Waited::GaveUp } else { Waited::MovedOn });
            }
            Some((Manner::InResult, question)) => return Ok(Waited::NeedsAnswer(Box::new(question))),
            None => {}
        }

        // A run is bounded by its own time limit.
        let time =
            if *state == State::Running { Duration::MAX } else { Duration::from_secs(settings.approval_wait_seconds) };
        match tokio::time::timeout(time, moves_on()).await {
            Ok(Some(moved)) => moved.map(|()| Waited::MovedOn),
            Ok(None) | Err(_) => Ok(Waited::GaveUp),
        }
    }
}
