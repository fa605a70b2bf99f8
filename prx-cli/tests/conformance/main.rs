//! The conformance suite: every case, written once, on every backend, through the `prx` binary.
//!
//! A case runs as the current user, and as an ordinary one too when that is root. `docs/backends.md` lists what it
//! needs. Hostile commands aim only at the files, listeners and processes of their own [`fixture::TestEnvironment`].
#![forbid(unsafe_code)]

#[macro_use]
mod cases;
mod canary;
mod fixture;
mod mcp_session;
mod prerequisites;
mod target;
mod user;

mod ancestors;
mod credentials;
mod docker;
mod environment;
mod files;
mod firejail;
mod git_ignore;
mod home;
mod hosts;
mod lifetime;
mod limits;
mod network;
mod processes;
mod protected;
mod reuse;
mod session;
mod work;
