//! The tools, against scripted servers on loopback. TLS and a real SMTP server are in the end-to-end tests.

mod decoding;
mod http;
#[path = "../../../prx-egress/tests/it/irregular_responses.rs"]
mod irregular_responses;
mod mail;
#[path = "../../../prx-egress/tests/it/server.rs"]
mod server;

use prx_core::{CallContext, Status, ToolResult};

fn context() -> CallContext {
    let mut context = CallContext::new("/".into());
    context.call_id = "call1".into();
    context
}

#[track_caller]
fn assert_failed(result: &ToolResult, status: Status, cause: &str) {
    let has_cause = result.error.as_ref().is_some_and(|error| error.contains(cause));
    assert!(!result.success && result.status == status && has_cause, "{result:?}");
}
