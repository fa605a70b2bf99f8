use super::*;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

fn normalize(kind: MessageKind, input: &str, read_size: usize) -> (String, Normalizer) {
    let (mut normalizer, mut output) = (Normalizer::new(kind), Vec::new());
    for part in input.as_bytes().chunks(read_size) {
        normalizer.push(part, &mut output);
    }
    (String::from_utf8(output).unwrap(), normalizer)
}

/// A request with `chunks` as its body. `newline` ends its lines, and `separator` lies inside a header's value.
fn build_request(chunks: &[String], is_chunked: bool, newline: &str, separator: &str) -> String {
    let head = format!("PUT / HTTP/1.1{newline}X: a{separator}b{newline}");
    if !is_chunked {
        let body = chunks.concat();
        return format!("{head}Content-Length:{separator}{}{newline}{newline}{body}", body.len());
    }
    let body: String = chunks.iter().map(|chunk| format!("{:x};x{newline}{chunk}{newline}", chunk.len())).collect();
    format!("{head}Transfer-Encoding:{separator}chunked{newline}{newline}{body}0{newline}T: v{newline}{newline}")
}

#[test]
fn tunnel_data_and_other_protocols_pass_unchanged() {
    for (kind, input) in [
        (MessageKind::Requests, "CONNECT example.com:80 HTTP/1.1\r\n\r\nGET / HTTP/1.1\nX: a\n b"),
        (MessageKind::ConnectResponse, "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\na\n1"),
        (MessageKind::Requests, "\x16\x03\x01"),
        (MessageKind::Response, "220 ready\n"),
    ] {
        assert_eq!(normalize(kind, input, 1).0, input);
    }
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), ..Config::default() })]

    #[test]
    fn heads_become_strict_and_bodies_are_unchanged(
        requests in vec((vec("(GET / HTTP/1\\.1|[0a :\r\n\0]){1,12}", 0..4), any::<bool>()), 1..4),
        newline in "\r?\n",
        separator in " |\r?\n[ \t]{1,3}",
        read_size in 1..200_usize,
    ) {
        let build_requests = |newline: &str, separator: &str| -> String {
            requests.iter().map(|(chunks, is_chunked)| build_request(chunks, *is_chunked, newline, separator)).collect()
        };
        let (output, normalizer) = normalize(MessageKind::Requests, &build_requests(&newline, &separator), read_size);
        prop_assert_eq!(output, build_requests("\r\n", " "));
        prop_assert_eq!(normalizer.pending.capacity(), 0, "an idle connection holds memory");
    }

    #[test]
    fn output_is_independent_of_read_boundaries(
        input in "(HTTP/1\\.0 |200|103|Transfer-Encoding: chunked\n|Content-Length: 3\n|\n\n|[02 :;\r\n\x01]){0,40}",
        read_size in 1..9_usize,
    ) {
        for kind in [MessageKind::Requests, MessageKind::Response] {
            prop_assert_eq!(normalize(kind, &input, read_size).0, normalize(kind, &input, usize::MAX).0);
        }
    }
}
