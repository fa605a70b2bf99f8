//! Reading list-valued headers.

use hyper::header::{HeaderMap, HeaderName};

/// The lower-case items of every `name` header, in order, without empty ones.
pub fn parse_header_list(headers: &HeaderMap, name: HeaderName) -> Vec<String> {
    let items = headers.get_all(name).into_iter().flat_map(|value| value.as_bytes().split(|&byte| byte == b','));
    let items = items.map(<[u8]>::trim_ascii).filter(|item| !item.is_empty());
    items.map(|item| String::from_utf8_lossy(item).to_ascii_lowercase()).collect()
}

/// The transfer codings that a received body still has, since hyper removes only a final `chunked`.
pub fn list_transfer_codings(headers: &HeaderMap) -> Vec<String> {
    let mut codings = parse_header_list(headers, hyper::header::TRANSFER_ENCODING);
    // A server that names `chunked` twice has still applied it once.
    while codings.pop_if(|coding| coding == "chunked").is_some() {}
    codings.retain(|coding| coding != "identity");
    codings
}
