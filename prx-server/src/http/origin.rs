//! Refusing requests that another site makes through the reviewer's browser.

use axum::http::header::{HOST, ORIGIN};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderValue};
use prx_core::text::truncate_for_display;
use std::net::IpAddr;

/// Checks that the request names this server, and that no page of another site sent it.
pub(super) fn check(headers: &HeaderMap, host_names: &[String]) -> Result<(), String> {
    let host = headers.get(HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
    let host = host.filter(is_host_and_port).ok_or("the request needs a valid Host header")?;
    let is_listed = |name: &str| host_names.iter().any(|listed| listed.eq_ignore_ascii_case(name));
    if !is_beyond_rebinding(host.host()) && !is_listed(host.host()) {
        return Err(format!(
            "this server does not answer to the name `{}`; use its address, or add the name to security.server.host_names",
            truncate_for_display(host.host())
        ));
    }
    // A proxy in front may put its own Host in, so a page under a listed name is this server's too.
    let is_own = |origin: Authority| origin == host || (is_listed(origin.host()) && !is_listed(host.host()));
    let has_foreign_origin = headers.get(ORIGIN).is_some_and(|origin| !authority_of(origin).is_some_and(is_own));
    // Browsers leave Origin out of some requests. Following a link here is harmless: it carries no token.
    let is_foreign_fetch = headers.get("sec-fetch-site").is_some_and(|site| site != "same-origin" && site != "none")
        && headers.get("sec-fetch-mode").is_none_or(|mode| mode != "navigate");
    if has_foreign_origin || is_foreign_fetch {
        return Err(
            "requests from the pages of other sites are refused; call from a program, or use the review page".into()
        );
    }
    Ok(())
}

/// The parser also takes a user name before the host, and any text after a bracketed address.
fn is_host_and_port(authority: &Authority) -> bool {
    let is_port = |rest: &str| rest.strip_prefix(':').is_some_and(|port| port.parse::<u16>().is_ok());
    authority.as_str().strip_prefix(authority.host()).is_some_and(|rest| rest.is_empty() || is_port(rest))
}

/// Whether nobody else's DNS can make `host` lead here.
fn is_beyond_rebinding(host: &str) -> bool {
    host.eq_ignore_ascii_case("localhost") || host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
}

fn authority_of(origin: &HeaderValue) -> Option<Authority> {
    let origin = origin.to_str().ok()?;
    origin.strip_prefix("http://").or_else(|| origin.strip_prefix("https://"))?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    fn passes(headers: &[(&'static str, &str)]) -> bool {
        let headers = headers.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect();
        check(&headers, &["review.example.com".to_owned()]).is_ok()
    }

    #[test]
    fn only_addresses_and_listed_names_are_answered() {
        for host in ["127.0.0.1:7070", "[::1]:7070", "LOCALHOST:1", "localhost", "Review.Example.com:443"] {
            assert!(passes(&[("host", host)]), "{host}");
        }
        for host in ["example.com", "localhost.example.com", "127.0.0.1.example.com", "example.com@localhost", ""] {
            assert!(!passes(&[("host", host)]), "{host}");
        }
        assert!(!passes(&[]));
    }

    #[test]
    fn another_site_or_port_is_refused() {
        let from = |origin| passes(&[("host", "127.0.0.1:7070"), ("origin", origin)]);
        assert!(from("http://127.0.0.1:7070") && from("https://review.example.com"));
        assert!(!from("http://127.0.0.1:3000") && !from("https://example.com") && !from("null"));
        assert!(!passes(&[("host", "review.example.com"), ("origin", "https://review.example.com:8443")]));
        let fetch = |site, mode| passes(&[("host", "localhost"), ("sec-fetch-site", site), ("sec-fetch-mode", mode)]);
        assert!(fetch("same-origin", "cors") && fetch("cross-site", "navigate"));
        assert!(!fetch("cross-site", "no-cors") && !fetch("same-site", "cors"));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(5), ..Default::default() })]

        #[test]
        fn no_name_under_another_domain_passes(start in "(localhost|127\\.0\\.0\\.1|\\[::1\\]|)[!-~]{0,12}") {
            let host = format!("{start}.example.org");
            prop_assert!(!passes(&[("host", &host)]), "{}", host);
        }
    }
}
