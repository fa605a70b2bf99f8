//! Responses that are large or irregular, but unambiguous. The tests of prx-tools use them too.

/// Each response has status 200 and the body `ok`, and comes with the expected value of its `X-Test` header.
pub fn build_irregular_responses() -> Vec<(String, String)> {
    let with_length = |head: &str| format!("{head}\r\nContent-Length: 2\r\n\r\nok");
    let with_headers = |headers: &str| with_length(&format!("HTTP/1.1 200 OK\r\n{headers}"));
    let with_status = |line: &str| with_length(&format!("{line}\r\nX-Test: a b"));
    let with_chunks =
        |head: &str| format!("{head}\r\nX-Test: a b\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nok\r\n0\r\n\r\n");
    let many_headers: String = (0..4998).map(|index| format!("X-{index}: value\r\n")).collect();
    let responses = [
        with_headers(&format!("{many_headers}X-Test: a b")),
        with_headers("X-Test: a\r\n \t b"),
        with_headers("X-Test:\r\n\ta\r\n \r\n b"),
        with_headers(" X-Test: a b"),
        with_headers("X-Test : a b"),
        with_headers("X-Test: a\x01b\r"),
        with_headers("no colon\r\nBad (name): value\r\n: no name\r\nX-Test: a b"),
        with_headers("X-Test: a b\r\nContent-Length: 2"),
        with_headers("X-Test: a b").replace('\r', ""),
        with_status("HTTP/1.1 200"),
        with_status("HTTP/1.1  200  OK"),
        with_status("http/1.1 200OK"),
        with_status("HTTP/2 200"),
        with_status("\r\nHTTP/1.1 103 Early Hints\r\nLink: a\r\n b\r\n\r\nHTTP/1.1  200 OK"),
        with_chunks("HTTP/1.0 200 OK"),
        with_chunks("HTTP/1.1 200 OK").replace('\r', ""),
        with_chunks("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked"),
        with_chunks("HTTP/1.1 200 OK\r\nContent-Length: 99"),
    ];
    let large_value = "v".repeat(399 * 1024);
    let large_response = (with_headers(&format!("X-Test: {large_value}")), large_value);
    responses.into_iter().map(|response| (response, "a b".into())).chain([large_response]).collect()
}

/// Responses that must be refused, each with a part of the expected error.
pub fn build_unreadable_responses() -> [(String, &'static str); 5] {
    let with_headers = |headers: &str| format!("HTTP/1.1 200 OK\r\n{headers}Content-Length: 2\r\n\r\nok");
    [
        (with_headers(&"X: value\r\n".repeat(5000)), "limit of 5000 headers or 400 KiB"),
        (with_headers(&format!("X: {}\r\n", "v".repeat(400 * 1024))), "limit of 5000 headers or 400 KiB"),
        (with_headers("Content-Length: 1\r\n"), "content-length"),
        ("220 ready\r\n".into(), "invalid HTTP"),
        ("HTTP/1.1 200 OK\r\nX: value".into(), "closed"),
    ]
}
