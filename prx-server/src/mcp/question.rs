//! Asking the client's user about a request, in both generations of the protocol.
//!
//! Up to 2025 a server sends the question as a request of its own. From 2026-07-28 on it returns the question in
//! place of a result, and the client repeats the call with the answer.

use prx_core::blocking::run_blocking;
use prx_core::text::truncate_for_display;
use prx_shell::approvals::{Answer, Approvals, Body, Changes, Diff, Request, render};
use rmcp::RoleServer;
use rmcp::model::{
    CancelledNotificationParam, ElicitRequest, ElicitRequestParams, InputRequest, InputRequiredResult, InputResponses,
    ProtocolVersion,
};
use rmcp::service::{PeerRequestOptions, RequestContext};
use serde_json::{Value, json};
use std::error::Error;

/// A client's dialog is small, and what it cuts off would be approved unseen. Longer requests go to other reviewers.
const MAX_QUESTION_BYTES: usize = 16 << 10;
const QUESTION_NAME: &str = "approval";

/// How a client takes a question.
pub(super) enum Manner {
    Request,
    InResult,
}

impl Manner {
    /// `None` if the client cannot show a form.
    pub fn of(context: &RequestContext<RoleServer>) -> Option<Self> {
        // A capability that names no mode stands for forms.
        context.client_capabilities()?.elicitation.filter(|modes| modes.form.is_some() || modes.url.is_none())?;
        let is_modern = context.protocol_version().is_some_and(|version| version >= ProtocolVersion::V_2026_07_28);
        Some(if is_modern { Self::InResult } else { Self::Request })
    }
}

/// What a client returned for a form.
pub(super) enum FormResponse {
    /// The form was submitted or dismissed, or the client failed.
    Answered(Answer),
    /// This is no rejection: clients that run without a user decline every form by themselves.
    Declined,
}

impl FormResponse {
    const UNDECIDED: Self = Self::Answered(Answer::Undecided);
}

/// Builds the form that decides `request`. Returns `None` if a form cannot show all of it.
pub(super) async fn build_form(
    request: &Request,
    approvals: &Approvals,
) -> Result<Option<ElicitRequest>, Box<dyn Error + Send + Sync>> {
    let mut message = format!("Approve this call?\n\n{}", render::full(request));
    if let Some(changes) = approvals.changes(request).await? {
        let Some(diff) = run_blocking(move || whole_diff(&changes)).await? else { return Ok(None) };
        message += &format!("changes: {diff}");
    }
    // The choice has no default, so a client that accepts forms unasked approves nothing.
    let form = json!({
        "type": "object",
        "properties": {
            "decision": { "type": "string", "title": "Decision", "enum": ["approve", "reject"] },
            "reason": { "type": "string", "title": "Reason", "description": "If you reject, the agent is told this." },
        },
        "required": ["decision"],
    });
    let requested_schema = serde_json::from_value(form)?;
    Ok((message.len() <= MAX_QUESTION_BYTES).then(|| {
        ElicitRequest::new(ElicitRequestParams::FormElicitationParams { meta: None, message, requested_schema })
    }))
}

/// The diff, if it can show all new content. That includes binary files, since one NUL does not stop a script.
fn whole_diff(changes: &Changes) -> Option<Diff> {
    let mut diff = Some(changes.diff(0)).filter(|diff| diff.next.is_none())?;
    let mut room = MAX_QUESTION_BYTES as u64;
    for file in &mut diff.files {
        let size = file.after.as_ref().map_or(0, |side| side.size);
        if matches!(file.body, Body::Binary { .. }) && size > 0 && !file.path.starts_with(".git/") {
            room = room.checked_sub(size)?;
            *file = changes.file(file.index)?;
        }
        if matches!(file.body, Body::Folded | Body::Unshown { .. }) {
            return None;
        }
    }
    Some(diff)
}

fn parse_form_response(response: &Value) -> FormResponse {
    let content = &response["content"];
    match (response["action"].as_str(), content["decision"].as_str()) {
        (Some("accept"), Some("approve")) => FormResponse::Answered(Answer::Approve),
        (Some("accept"), Some("reject")) => {
            let reason = content["reason"].as_str().unwrap_or_default();
            FormResponse::Answered(Answer::Reject(reason[..reason.floor_char_boundary(4000)].to_owned()))
        }
        (Some("decline"), _) => FormResponse::Declined,
        _ => FormResponse::UNDECIDED,
    }
}

/// Sends `question` and waits for the answer. If `needless` comes first, the question is taken back.
pub(super) async fn send(
    context: &RequestContext<RoleServer>,
    question: ElicitRequest,
    needless: impl Future<Output = ()>,
) -> FormResponse {
    let exchange = async {
        let sent = context.peer.send_cancellable_request(question.into(), PeerRequestOptions::no_options()).await?;
        let id = sent.id.clone();
        tokio::select! {
            response = sent.await_response() => response.map(|response| parse_form_response(&json!(response))),
            () = needless => {
                let reason = "the answer is no longer needed".to_owned();
                let notice = CancelledNotificationParam::new(Some(id), Some(reason));
                context.peer.notify_cancelled(notice).await.map(|()| FormResponse::UNDECIDED)
            }
        }
    };
    exchange.await.unwrap_or_else(|error| {
        tracing::warn!("the approval form got no response: {}", truncate_for_display(&error.to_string()));
        FormResponse::UNDECIDED
    })
}

/// The result that carries `question`. The client repeats the call with `handle` and the answer.
pub(super) fn in_result(question: ElicitRequest, handle: String) -> InputRequiredResult {
    let questions = [(QUESTION_NAME.to_owned(), InputRequest::Elicitation(question))];
    InputRequiredResult::new(Some(questions.into()), Some(handle))
}

/// The answer that came with such a repeat.
pub(super) fn answer_in(answers: Option<&InputResponses>) -> FormResponse {
    answers.and_then(|answers| answers.get(QUESTION_NAME)).map_or(FormResponse::UNDECIDED, parse_form_response)
}
