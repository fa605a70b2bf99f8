//! From a response to a result, reading no more than is kept.

use super::body::{BodyEnd, BodyError, read_body};
use super::text::{Content, TextDecoder};
use crate::sending::Deadline;
use hyper::Response;
use hyper::body::Incoming;
use hyper::http::response::Parts;
use prx_core::{Status, ToolResult};
use std::ops::ControlFlow;

const TRUNCATION_MARKER: &str = "\n[prx: the rest of the response was cut]\n";

pub(super) async fn read_response(response: Response<Incoming>, max_bytes: usize, deadline: &Deadline) -> ToolResult {
    let (head, body) = response.into_parts();
    let mut output = format_head(&head);
    let mut decoder = TextDecoder::new(&head.headers);
    let reading = read_body(&head.headers, body, max_bytes, |chunk| {
        decoder.push(chunk);
        let exceeds_limit = output.len() + decoder.get_text_length() > max_bytes;
        if exceeds_limit { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    });
    let outcome = deadline.run(reading).await;
    let is_unconfirmed = matches!(outcome, Ok(Ok(BodyEnd::Unconfirmed)));
    let content = decoder.finish(is_unconfirmed || matches!(outcome, Ok(Ok(BodyEnd::Complete))));
    // Of a body with no stated length, only what was received can be counted.
    let mut omitted_bytes = if let Ok(Ok(BodyEnd::Stopped { unread_bytes })) = outcome { unread_bytes } else { 0 };

    let answered = format!("the server answered {}", head.status);
    let incomplete = |status, cause| ToolResult::failed(status, format!("the response is incomplete: {cause}"));
    let mut result = match (outcome, &content) {
        (Err(interrupted), _) => incomplete(interrupted.status, interrupted.cause),
        (Ok(Err(BodyError::Incomplete(cause))), _) => incomplete(Status::Exited, cause),
        (Ok(Err(BodyError::Undecodable { codings, cause })), _) => ToolResult::failed(
            Status::Exited,
            format!(
                "{answered}, but its body cannot be decoded from `{codings}`: {cause}; \
                 `Accept-Encoding: identity` asks for an unencoded one"
            ),
        ),
        (_, Content::UnsupportedCharset { charset, .. }) => ToolResult::failed(
            Status::Exited,
            format!("{answered}, but prx cannot decode the charset `{charset}`; download the body with a command"),
        ),
        _ if head.status.as_u16() >= 400 => ToolResult::failed(Status::Exited, answered),
        _ => ToolResult::ok(""),
    };
    if is_unconfirmed {
        result.notes.push("the body may be incomplete: it has no stated length, and TLS was not shut down".into());
    }
    match content {
        Content::Text { text, note } => {
            output.push_str(&text);
            result.notes.extend(note);
        }
        Content::Binary { byte_count } => {
            omitted_bytes = omitted_bytes.saturating_add(byte_count);
            output.push_str("[prx: the body is binary and was omitted]\n");
            result.notes.push("the body is binary and was omitted; download it with a command".into());
        }
        Content::UnsupportedCharset { byte_count, .. } => omitted_bytes = omitted_bytes.saturating_add(byte_count),
    }
    let truncated_bytes = truncate_output(&mut output, max_bytes);
    if truncated_bytes > 0 {
        result.notes.push(format!("the response was cut at {max_bytes} bytes; ask for the rest with a Range header"));
    }
    result.output = output;
    result.omitted_bytes = Some(omitted_bytes.saturating_add(truncated_bytes));
    result
}

fn format_head(head: &Parts) -> String {
    let mut text = format!("HTTP {}\n", head.status);
    for (name, value) in &head.headers {
        text.extend([name.as_str(), ": ", &String::from_utf8_lossy(value.as_bytes()), "\n"]);
    }
    text + "\n"
}

/// Shortens `output` to at most `max_bytes`, marker included, and returns the number of bytes removed.
fn truncate_output(output: &mut String, max_bytes: usize) -> u64 {
    if output.len() <= max_bytes {
        return 0;
    }
    let marker = if max_bytes >= TRUNCATION_MARKER.len() { TRUNCATION_MARKER } else { "" };
    let kept_bytes = output.floor_char_boundary(max_bytes - marker.len());
    let removed_bytes = output.len() - kept_bytes;
    output.replace_range(kept_bytes.., marker);
    removed_bytes as u64
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), ..Config::default() })]

        #[test]
        fn the_output_fits_and_the_rest_is_counted(text in ".{0,100}", max_bytes in 0..200_usize) {
            let mut output = text.clone();
            let removed_bytes = truncate_output(&mut output, max_bytes);
            let kept = output.trim_end_matches(TRUNCATION_MARKER);
            prop_assert!(output.len() <= max_bytes && text.starts_with(kept));
            prop_assert_eq!(kept.len() as u64 + removed_bytes, text.len() as u64);
        }
    }
}
