use crate::irregular_responses::{build_irregular_responses, build_unreadable_responses};
use crate::server::{Server, header, response};
use crate::{assert_failed, context};
use prx_core::{Config, Status, Tool, ToolError, ToolResult};
use prx_tools::HttpRequest;
use serde_json::{Value, json};
use std::io::{self, Write};

pub fn tool(listed: &[&Server], settings: &str) -> HttpRequest {
    let hosts: Vec<_> = listed.iter().map(|server| server.address.to_string()).collect();
    let text = format!("[security]\nnetwork.allow_hosts = {hosts:?}\n{settings}");
    let mut config = Config::from_toml(&text).unwrap();
    config.tools.http_request.get_or_insert_default();
    HttpRequest::from_config(&config).unwrap()
}

async fn call(listed: &[&Server], arguments: Value) -> ToolResult {
    tool(listed, "").execute(&arguments, &context()).await
}

fn redirecting(status: u16, url: String) -> Server {
    Server::responding(move |_| response(&format!("{status} Moved\r\nLocation: {url}"), ""))
}

#[tokio::test]
async fn a_request_is_sent_as_given_with_the_calls_key() {
    let server = Server::responding(|_| response("201 Created\r\nX-Id: 7", "made"));
    let arguments = json!({"method": "post", "url": server.url("/ü?a=b#c"), "headers": {"X-Key": "k"}, "body": "é"});
    let result = call(&[&server], arguments).await;
    assert!(result.success, "{result:?}");
    assert_eq!(result.output, "HTTP 201 Created\nx-id: 7\ncontent-length: 4\n\nmade");
    let request = server.requests().remove(0);
    assert!(request.starts_with("POST /%C3%BC?a=b HTTP/1.1\r\n") && request.ends_with("\r\n\r\né"), "{request}");
    assert_eq!((header(&request, "x-key"), header(&request, "idempotency-key")), (Some("k"), Some("call1")));
}

#[tokio::test]
async fn an_error_status_fails_keeps_its_body_and_is_not_retried() {
    let server = Server::responding(|_| response("503 Service Unavailable\r\nRetry-After: 0", "later"));
    let result = call(&[&server], json!({"url": server.url("/")})).await;
    assert_failed(&result, Status::Exited, "503");
    assert!(result.output.ends_with("later") && server.requests().len() == 1);
}

#[tokio::test]
async fn loopback_is_refused_unless_listed() {
    let (server, other) = (Server::saying(""), Server::saying(""));
    for listed in [&[][..], &[&other]] {
        for host in ["127.0.0.1", "localhost", "0x7f.1"] {
            let result = call(listed, json!({"url": format!("http://{host}:{}/", server.address.port())})).await;
            assert_failed(&result, Status::Denied, "security.network.allow_hosts");
            assert_eq!(result.blocked.len(), 1);
        }
    }
    assert!(server.requests().is_empty());
}

#[tokio::test]
async fn a_redirect_is_checked_and_carries_no_credential_to_another_server() {
    let last = Server::saying("arrived");
    let first = redirecting(302, last.url("/next"));
    let arguments = json!({"url": first.url("/"), "headers": {"Authorization": "secret", "X-Api-Key": "secret"}});
    let refused = call(&[&first], arguments.clone()).await;
    assert_failed(&refused, Status::Exited, "redirect was not followed");
    assert_eq!((&refused.blocked[0].target, last.requests()), (&last.address.to_string(), vec![]));
    assert!(call(&[&first, &last], arguments).await.output.ends_with("arrived"));
    assert!(first.requests()[1].contains("secret") && !last.requests()[0].contains("secret"));
}

#[tokio::test]
async fn a_body_is_not_sent_on_to_another_server() {
    let last = Server::saying("");
    let (repeats, shows) = (redirecting(307, last.url("/")), redirecting(303, last.url("/")));
    let post = |server: &Server| json!({"method": "POST", "url": server.url("/"), "body": "reviewed"});
    assert_failed(&call(&[&repeats, &last], post(&repeats)).await, Status::Exited, "another server");
    assert!(call(&[&shows, &last], post(&shows)).await.success);
    let [request] = &last.requests()[..] else { panic!("{:?}", last.requests()) };
    assert!(request.starts_with("GET ") && !request.contains("reviewed"));
}

#[tokio::test]
async fn a_redirect_repeats_no_request_that_may_have_had_its_effect() {
    for (status, method) in [(301, "PUT"), (302, "PATCH"), (302, "DELETE")] {
        let server = redirecting(status, "/again".into());
        let result = call(&[&server], json!({"method": method, "url": server.url("/")})).await;
        assert_failed(&result, Status::Exited, "would repeat");
        assert_eq!(server.requests().len(), 1);
    }
}

#[tokio::test]
async fn an_answered_request_is_not_unknown_for_a_redirect_that_fails() {
    let silent = Server::new(|_, _| {});
    let server = redirecting(303, silent.url("/"));
    let result = call(&[&server, &silent], json!({"method": "POST", "url": server.url("/")})).await;
    assert_failed(&result, Status::Exited, "the request was sent");
}

#[tokio::test]
async fn redirects_end() {
    for (location, cause, requests) in [("/again", "at most 10", 11), ("file:///notes.txt", "must start with http", 1)]
    {
        let server = redirecting(302, location.into());
        assert_failed(&call(&[&server], json!({"url": server.url("/")})).await, Status::Exited, cause);
        assert_eq!(server.requests().len(), requests);
    }
}

#[tokio::test]
async fn an_endless_response_is_cut() {
    let server = Server::new(|_, mut stream| {
        let _ = stream.write_all(b"HTTP/1.1 200 OK\r\n\r\n");
        while stream.write_all(&[0xff; 4096]).is_ok() {}
    });
    let tool = tool(&[&server], "resources.max_output_bytes = 1000");
    let result = tool.execute(&json!({"url": server.url("/")}), &context()).await;
    assert!(result.success && result.output.len() <= 1000 && result.omitted_bytes > Some(0), "{result:?}");
}

#[tokio::test]
async fn a_response_that_breaks_off_is_no_success() {
    let server = Server::responding(|_| "HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nhalf".into());
    let result = call(&[&server], json!({"url": server.url("/")})).await;
    assert_failed(&result, Status::Exited, "incomplete");
    assert!(result.output.ends_with("half"));
}

#[tokio::test]
async fn a_request_without_an_answer_is_unknown() {
    let context = context();
    let cancel = context.cancel.clone();
    let server = Server::new(move |request, stream| {
        if request.contains("/cancel") {
            cancel.cancel();
        }
        if !request.contains("/close") {
            drop(io::read_to_string(stream));
        }
    });
    for (path, seconds, cause) in [("/close", 60, "closed"), ("/wait", 2, "timeout_seconds"), ("/cancel", 60, "cancel")]
    {
        let tool = tool(&[&server], &format!("tools.http_request.timeout_seconds = {seconds}"));
        let result = tool.execute(&json!({"method": "POST", "url": server.url(path)}), &context).await;
        assert_failed(&result, Status::Unknown, cause);
    }
    assert_eq!(server.requests().len(), 3);
}

#[tokio::test]
async fn irregular_responses_are_read() {
    for (response, expected_value) in build_irregular_responses() {
        let server = Server::responding(move |_| response.clone());
        let result = call(&[&server], json!({"url": server.url("/")})).await;
        assert!(result.success && result.output.ends_with("\n\nok"), "{result:?}");
        assert_eq!(header(&result.output, "x-test"), Some(expected_value.as_str()));
    }
}

#[tokio::test]
async fn an_unreadable_response_is_unknown_only_for_an_unsafe_method() {
    for (response, expected_error) in build_unreadable_responses() {
        let server = Server::responding(move |_| response.clone());
        for (method, expected_status) in [("GET", Status::Exited), ("DELETE", Status::Unknown)] {
            let result = call(&[&server], json!({"method": method, "url": server.url("/")})).await;
            assert_failed(&result, expected_status, expected_error);
        }
    }
}

#[tokio::test]
async fn a_safe_request_without_a_response_times_out() {
    let server = Server::new(|_, stream| drop(io::read_to_string(stream)));
    let tool = tool(&[&server], "tools.http_request.timeout_seconds = 2");
    let result = tool.execute(&json!({"method": "HEAD", "url": server.url("/")}), &context()).await;
    assert_failed(&result, Status::TimedOut, "timeout_seconds");
}

#[tokio::test]
async fn a_failure_before_sending_uses_nothing_up() {
    let server = Server::new(|_, _| {});
    let unused = std::net::TcpListener::bind("127.0.0.3:0").unwrap().local_addr().unwrap();
    let mut config = Config::default();
    (config.network.allow_hosts, config.tools.http_request) = (vec![unused.to_string()], Some(Default::default()));
    let arguments = json!({"url": format!("http://{unused}/")});
    let result = HttpRequest::from_config(&config).unwrap().execute(&arguments, &context()).await;
    assert_failed(&result, Status::SandboxError, "nothing was sent");
    let tool = tool(&[&server], "tools.http_request.ca_file = '/dev/null'");
    let result = tool.execute(&json!({"url": server.url("/")}), &context()).await;
    assert_failed(&result, Status::SandboxError, "no certificate");
    assert!(server.requests().is_empty());
}

#[tokio::test]
async fn the_air_gap_wins_over_the_list() {
    let server = Server::saying("");
    let result = tool(&[&server], "network.air_gap = true").execute(&json!({"url": server.url("/")}), &context()).await;
    assert_failed(&result, Status::Denied, "air_gap");
    assert!(server.requests().is_empty());
}

#[test]
fn bad_arguments_are_refused_before_anyone_is_asked() {
    let url = "https://example.com/";
    for (arguments, advice) in [
        (json!({}), "url"),
        (json!({"url": "example.com"}), "http://"),
        (json!({"url": "https://example.com@example.org/"}), "Authorization header"),
        (json!({"url": format!("{url}{}", "x".repeat(20_000))}), "too long"),
        (json!({"url": url, "method": "CONNECT"}), "method"),
        (json!({"url": url, "method": "GET / HTTP/1.1\r\n"}), "method"),
        (json!({"url": url, "headers": {"X": "a\r\nY: b"}}), "line break"),
        (json!({"url": url, "headers": {" HOST ": "example.org"}}), "leave it out"),
        (json!({"url": url, "body": "x".repeat(9 << 20)}), "at most"),
    ] {
        let error = tool(&[], "").inspect(&arguments, &context()).unwrap_err();
        assert!(matches!(&error, ToolError::Invalid(why) if why.contains(advice)), "{error}");
    }
}
