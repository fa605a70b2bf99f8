//! The proxy, against real servers on loopback.

mod client;
mod forwarding;
mod irregular_responses;
mod refusals;
mod server;
mod syntax;
mod upstream;
