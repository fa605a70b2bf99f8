//! Large and irregular messages through the proxy.

use crate::client::{Client, exchange, get, status};
use crate::irregular_responses::{build_irregular_responses, build_unreadable_responses};
use crate::server::{Server, header, read_message};
use prx_core::text::truncate_for_display;
use std::io::{self, Write};

/// Sends a GET with the HTTP `version` to a server that sends `response`, and returns all that the proxy sends back.
fn forward_response(response: String, version: &str) -> String {
    let server = Server::responding(move |_| response.clone());
    let client = Client::allowed(&[&server.address]);
    let mut stream = client.connect();
    write!(stream, "GET {} HTTP/{version}\r\nConnection: close\r\n\r\n", server.url("/")).unwrap();
    io::read_to_string(stream).unwrap()
}

#[test]
fn irregular_responses_are_forwarded() {
    for (response, expected_value) in build_irregular_responses() {
        let received = forward_response(response.clone(), "1.0");
        let context = format!("{} became {}", truncate_for_display(&response), truncate_for_display(&received));
        assert!(status(&received) == "200" && received.ends_with("\r\n\r\nok"), "{context}");
        assert!(header(&received, "x-test") == Some(&expected_value), "{context}");
    }
}

#[test]
fn an_unreadable_response_gives_502_with_the_cause() {
    for (response, expected_error) in build_unreadable_responses() {
        let received = forward_response(response, "1.1");
        assert!(status(&received) == "502" && received.contains(expected_error), "{}", truncate_for_display(&received));
    }
}

#[test]
fn a_transfer_coding_stays_declared() {
    let response = "HTTP/1.1 200 OK\r\nTransfer-Encoding: gzip, chunked\r\n\r\n2\r\nab\r\n0\r\n\r\n";
    assert_eq!(header(&forward_response(response.into(), "1.1"), "transfer-encoding"), Some("gzip, chunked"));
    assert_eq!(status(&forward_response(response.into(), "1.0")), "502");
}

#[test]
fn irregular_requests_are_forwarded_on_one_connection() {
    let server = Server::saying("ok");
    let client = Client::allowed(&[&server.address]);
    let stream = client.connect();
    let (body, large_value) = ("GET / HTTP/1.1\nX: a\n b\n\n", "v".repeat(127 * 1024));
    for (headers, expected_value) in [
        (format!("{}X-Test: a b", "X: value\r\n".repeat(4998)), "a b"),
        (format!("X-Test: {large_value}"), &large_value),
        ("X-Test : a\r\n\tb".into(), "a b"),
    ] {
        let request =
            format!("PUT {} HTTP/1.1\r\n{headers}\r\nContent-Length: {}\r\n\r\n{body}", server.url("/"), body.len());
        assert_eq!(status(&exchange(&stream, &request)), "200");
        let received = server.requests().pop().unwrap();
        assert!(header(&received, "x-test") == Some(expected_value) && received.ends_with(body));
    }
}

#[test]
fn a_request_with_too_many_headers_gives_431() {
    let server = Server::saying("ok");
    let client = Client::allowed(&[&server.address]);
    let request = get(&server.url("/")).replacen("\r\n", &"\r\nX: value".repeat(5001), 1) + "\r\n";
    let mut stream = client.connect();
    stream.write_all(request.as_bytes()).unwrap();
    assert_eq!(status(&read_message(&stream)), "431");
    assert!(server.requests().is_empty());
}
