//! Content codings, charsets and binary bodies in `http_request`.

use crate::http::tool;
use crate::server::Server;
use crate::{assert_failed, context};
use flate2::Compression;
use flate2::read::{DeflateEncoder, GzEncoder, ZlibEncoder};
use prx_core::{Status, Tool, ToolResult};
use serde_json::json;
use std::io::{Read, Write};

const MAX_OUTPUT_BYTES: usize = 4000;
/// The header of a zstd frame with a 128 KiB window and no checksum.
const ZSTD_HEADER: &[u8] = b"\x28\xb5\x2f\xfd\x00\x38";
const GZIP_HEADER: &[u8] = b"\x1f\x8b\x08\0\0\0\0\0\0\x03";
/// `build_text()` from the reference encoders: libbrotlienc at quality 11, and `zstd -19`.
const BROTLI_TEXT: &[u8] = b"\x1b\xb5\x03\xf8\x9d\x07\x76\xc3\x8b\x2a\xf2\x7e\x39\xce\x6b\x18\xd4\xc3\x47\x72\x6c\x1b\
    \xc4\xa5\xac\x6e\x7e\xda\xf2\xf6\x52\x98\xdb\x9c\xa8\x30\x44\x48\xd7\x6e\xc6\x0f\xad\x00";
const ZSTD_TEXT: &[u8] = b"\x28\xb5\x2f\xfd\x04\x68\xd5\x00\x00\x98\x47\x72\xc3\xbc\xc3\x9f\x65\x20\x61\x75\x73\x20\
    \x4b\xc3\xb6\x6c\x6e\x2e\x20\x01\x00\x41\x5b\x35\xc3\xa0\x0a\xbc\x7f";
/// 64 MiB of `a`, from libbrotlienc.
const BROTLI_BOMB: &[u8] = b"\xcb\xff\xff\x3f\x00\x24\xc2\xe2\xb1\x40\x72\xef\xff\xf8\xff\xff\x07\x80\x04\x40\x1c\x16\
    \x80\xee\xfd\x1f\xff\xff\xff\x00\x90\x00\x88\xc3\x02\xd0\xbd\xff\xe3\xff\xff\x1f\x00\x12\
    \x00\x71\x58\x00\xba\xf7\x7f\xfc\xff\xff\x03\x40\x02\x20\x0e\x0b\x40\xf7\xfe\x8f\xff\xff\
    \x7f\x00\x48\x00\xc4\x61\x01\xe8\xde\xff\xf1\xff\xff\x0f\x00\x09\x80\x38\x2c\x00\xdd\xfb\
    \xbf\xfc\xff\xff\x03\x20\x01\x10\x87\x05\xa0\x7b\xff\x07";

fn build_text() -> String {
    "Grüße aus Köln. ".repeat(50)
}

fn read_all(mut reader: impl Read) -> Vec<u8> {
    let mut bytes = Vec::new();
    reader.read_to_end(&mut bytes).unwrap();
    bytes
}

fn compress_gzip(bytes: &[u8]) -> Vec<u8> {
    read_all(GzEncoder::new(bytes, Compression::fast()))
}

fn compress_raw_deflate(bytes: &[u8]) -> Vec<u8> {
    read_all(DeflateEncoder::new(bytes, Compression::fast()))
}

/// `build_text()` in each single coding.
fn build_encoded_bodies() -> [(&'static str, Vec<u8>); 5] {
    let text = build_text().into_bytes();
    [
        ("gzip", compress_gzip(&text)),
        ("deflate", read_all(ZlibEncoder::new(&text[..], Compression::fast()))),
        ("deflate", compress_raw_deflate(&text)),
        ("br", BROTLI_TEXT.into()),
        ("zstd", ZSTD_TEXT.into()),
    ]
}

/// Fetches a response whose body is `body`, followed by `repeated` without end unless that is empty.
async fn fetch_repeating(headers: &str, body: &[u8], repeated: &[u8]) -> ToolResult {
    let response = [format!("HTTP/1.1 200 OK\r\n{headers}\r\n\r\n").as_bytes(), body].concat();
    let repeated = repeated.repeat(1000);
    let server = Server::new(move |_, mut stream| {
        let mut written = stream.write_all(&response);
        while written.is_ok() && !repeated.is_empty() {
            written = stream.write_all(&repeated);
        }
    });
    let tool = tool(&[&server], &format!("resources.max_output_bytes = {MAX_OUTPUT_BYTES}"));
    tool.execute(&json!({"url": server.url("/")}), &context()).await
}

async fn fetch(headers: &str, body: &[u8]) -> ToolResult {
    fetch_repeating(headers, body, b"").await
}

fn get_body(result: &ToolResult) -> &str {
    result.output.split_once("\n\n").unwrap().1
}

#[track_caller]
fn assert_body(result: &ToolResult, expected: &str) {
    assert!(result.success && result.notes.is_empty() && result.omitted_bytes == Some(0), "{result:?}");
    assert_eq!(get_body(result), expected);
}

#[tokio::test]
async fn each_coding_is_decoded_alone_and_stacked() {
    for (coding, body) in build_encoded_bodies() {
        assert_body(&fetch(&format!("Content-Encoding: {coding}"), &body).await, &build_text());
        for headers in [
            format!("Content-Encoding: {coding}, identity,GZIP"),
            format!("Content-Encoding: {coding}\r\nContent-Encoding: x-gzip"),
            format!("Transfer-Encoding: gzip\r\nContent-Encoding: {coding}"),
        ] {
            assert_body(&fetch(&headers, &compress_gzip(&body)).await, &build_text());
        }
    }
}

#[tokio::test]
async fn every_gzip_member_and_zstd_frame_is_decoded() {
    assert_body(&fetch("Content-Encoding: gzip", &[compress_gzip(b"a"), compress_gzip(b"b")].concat()).await, "ab");
    let frames = [ZSTD_TEXT, b"\x50\x2a\x4d\x18\x04\0\0\0skip", ZSTD_TEXT].concat();
    assert_body(&fetch("Content-Encoding: zstd", &frames).await, &build_text().repeat(2));
}

#[tokio::test]
async fn an_empty_body_is_not_decoded() {
    for coding in ["gzip", "compress"] {
        assert_body(&fetch(&format!("Content-Encoding: {coding}\r\nContent-Length: 0"), b"").await, "");
    }
}

#[tokio::test]
async fn a_truncated_extended_or_mislabelled_body_fails() {
    for (coding, body) in build_encoded_bodies() {
        let headers = format!("Content-Encoding: {coding}");
        let truncated = (1..body.len()).step_by(3).chain([body.len() - 1]).map(|length| body[..length].to_vec());
        for invalid in truncated.chain([[&body[..], b"trailing"].concat(), b"plain text".into()]) {
            assert_failed(&fetch(&headers, &invalid).await, Status::Exited, &format!("decoded from `{coding}`"));
        }
        let headers = format!("{headers}\r\nContent-Length: {}", body.len() + 1);
        assert_failed(&fetch(&headers, &body).await, Status::Exited, "the response is incomplete");
    }
}

#[tokio::test]
async fn a_wrong_checksum_fails_in_any_layer() {
    let stacked = compress_gzip(&compress_raw_deflate(b"text"));
    for (codings, mut body) in
        [("gzip", compress_gzip(b"text")), ("zstd", ZSTD_TEXT.into()), ("deflate, gzip", stacked)]
    {
        *body.last_mut().unwrap() ^= 1;
        assert_failed(&fetch(&format!("Content-Encoding: {codings}"), &body).await, Status::Exited, "checksum");
    }
}

#[tokio::test]
async fn an_unsupported_coding_or_window_fails_without_a_body() {
    for (codings, body, expected_error) in [
        ("compress", &b"data"[..], "not `compress`"),
        ("gzip,gzip,gzip,gzip,gzip,gzip", b"data", "at most 5"),
        ("zstd", b"\x28\xb5\x2f\xfd\x00\x70\x01\0\0", "8388608"),
        // An empty stream with a 1 GiB window.
        ("br", b"\x11\xde", "decoded from `br`"),
    ] {
        let result = fetch(&format!("Content-Encoding: {codings}"), body).await;
        assert_failed(&result, Status::Exited, expected_error);
        assert_eq!(get_body(&result), "");
    }
}

#[tokio::test]
async fn decompression_stops_at_the_output_limit() {
    let gzip_member = compress_gzip(&[b'a'; 1 << 16]);
    let stacked_member = compress_gzip(&gzip_member.repeat(100));
    for (codings, body, repeated) in [
        ("gzip", &b""[..], &gzip_member[..]),
        ("gzip, gzip", b"", &stacked_member),
        ("br", BROTLI_BOMB, b""),
        // Run-length blocks of 128 KiB.
        ("zstd", ZSTD_HEADER, b"\x02\x00\x10a"),
    ] {
        let result = fetch_repeating(&format!("Content-Encoding: {codings}"), body, repeated).await;
        assert!(result.success && get_body(&result).starts_with("aaaa"), "{result:?}");
        assert!(result.output.len() == MAX_OUTPUT_BYTES && result.notes[0].contains("was cut"), "{result:?}");
        assert!((1..1 << 16).contains(&result.omitted_bytes.unwrap()), "{:?}", result.omitted_bytes);
    }
}

#[tokio::test]
async fn an_endless_stream_without_output_fails_before_the_timeout() {
    let empty_block = b"\0\0\0\xff\xff";
    let stacked = (compress_gzip(GZIP_HEADER), compress_gzip(&empty_block.repeat(10_000)));
    for (codings, body, repeated) in [("gzip", GZIP_HEADER, &empty_block[..]), ("gzip, gzip", &stacked.0, &stacked.1)] {
        let result = fetch_repeating(&format!("Content-Encoding: {codings}"), body, repeated).await;
        assert_failed(&result, Status::Exited, "too little output");
    }
}

#[tokio::test]
async fn the_byte_order_mark_or_charset_selects_the_encoding() {
    for (content_type, body, expected) in [
        ("text/plain; charset=iso-8859-1", &b"caf\xe9"[..], "café"),
        ("text/html;CHARSET = \"Windows-1251\" ; x=y", b"\xe4\xe0", "да"),
        ("text/plain; x=\"; charset=koi8-r\"; charset=Shift_JIS", b"\x93\xfa\x96\x7b", "日本"),
        ("text/plain; charset=utf-16be", b"\0a\0\xe9", "aé"),
        ("text/plain", b"\xff\xfea\0\xe9\0", "aé"),
        ("text/plain; charset=iso-8859-1", b"\xef\xbb\xbf\xc3\xa9", "é"),
        ("application/octet-stream", b"a\0\xc3\xa9", "a\0é"),
    ] {
        let headers = format!("Content-Type: {content_type}");
        assert_body(&fetch(&headers, body).await, expected);
        assert_body(&fetch(&format!("{headers}\r\nContent-Encoding: gzip"), &compress_gzip(body)).await, expected);
    }
}

#[tokio::test]
async fn the_limit_applies_to_the_decoded_text() {
    let result = fetch("Content-Type: text/plain; charset=utf-16le", &b"a\0".repeat(3000)).await;
    assert_body(&result, &"a".repeat(3000));
    let result = fetch_repeating("Content-Type: text/plain", b"", "日".as_bytes()).await;
    assert!(result.output.len() <= MAX_OUTPUT_BYTES && result.notes.len() == 1, "{result:?}");
    assert!(!result.output.contains('\u{fffd}'));
}

#[tokio::test]
async fn a_body_that_is_not_valid_text_is_reported() {
    let png = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR";
    for content_type in ["image/png", "image/png; charset=iso-8859-1", "image/png; charset=binary"] {
        let result = fetch(&format!("Content-Type: {content_type}"), png).await;
        assert!(result.success && result.notes[0].contains("binary"), "{result:?}");
        assert_eq!(
            (get_body(&result), result.omitted_bytes),
            ("[prx: the body is binary and was omitted]\n", Some(16))
        );
    }
    let result = fetch("Content-Type: text/plain", b"caf\xe9").await;
    assert!(get_body(&result) == "caf\u{fffd}" && result.notes[0].contains("not valid UTF-8"), "{result:?}");
    let headers = "Content-Type: text/plain; charset=cp850";
    assert_failed(&fetch(headers, b"caf\x82").await, Status::Exited, "charset `cp850`");
    let result = fetch(headers, b"cafe").await;
    assert!(result.success && get_body(&result) == "cafe" && result.notes[0].contains("cp850"), "{result:?}");
}
