//! Every built-in tool: `shell` and `shell_job`, and behind the features `mail` and `http`, `mail` and `http_request`.
//!
//! The shell tools hand commands to an executor, and never touch the workspace themselves.
//!
//! The other two run in prx's own process, and neither retries. A send that may or may not have taken effect is
//! `unknown`.
#![forbid(unsafe_code)]

#[cfg(feature = "http")]
mod http;
#[cfg(feature = "mail")]
mod mail;
#[cfg(any(feature = "http", feature = "mail"))]
mod sending;
mod shell;

#[cfg(feature = "http")]
pub use http::HttpRequest;
#[cfg(feature = "mail")]
pub use mail::Mail;
pub use shell::create_shell_tools;
