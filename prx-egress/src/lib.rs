//! Host rules, and the proxy that is a sandbox's only way out.
//!
//! [`HostRules`] say which hosts may be reached. A [`Connector`] makes connections under those rules and keeps a
//! record of them. A [`Proxy`] offers a connector to a command as an HTTP and CONNECT proxy.
#![forbid(unsafe_code)]

mod address;
mod connector;
mod destination;
mod dial;
mod error;
mod headers;
mod normalize;
mod proxy;
mod record;
mod rules;
mod tls;
mod upstream;

pub use connector::{Connector, HttpConnection};
pub use destination::{BadDestination, Destination, Host, Origin};
pub use dial::resolve;
pub use error::ConnectError;
pub use headers::{list_transfer_codings, parse_header_list};
pub use proxy::{MAX_CONNECTIONS, Proxy};
pub use rules::{BadPattern, HostRules, Refusal};
pub use rustls::pki_types::CertificateDer;
pub use tls::{BadCaFile, read_ca_file};
pub use upstream::Upstream;

/// `error` and its causes in one line. The HTTP and TLS libraries keep the useful part in the cause.
pub fn with_causes(error: &dyn std::error::Error) -> String {
    let mut text = error.to_string();
    for cause in std::iter::successors(error.source(), |cause| cause.source()).map(ToString::to_string) {
        if !text.contains(&cause) {
            text = format!("{text}: {cause}");
        }
    }
    text
}
