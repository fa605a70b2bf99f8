//! The servers through which agents in any language, and their reviewers, use prx.
//!
//! [`mcp`] speaks the Model Context Protocol on stdio. [`http`] has the HTTP API and the review page. Both only
//! translate: every call takes the one path of a [`prx_shell::Registry`].
#![forbid(unsafe_code)]

pub mod http;
pub mod mcp;
mod requests;
mod secret;
