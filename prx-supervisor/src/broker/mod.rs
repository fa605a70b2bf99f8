//! Decides the system calls that seccomp passes on where there are no namespaces: signals and connections.
//!
//! A call continues only when the decision rests on its registers, which the command cannot change meanwhile.
//! Whatever depends on an address in memory is performed here, from a copy.
//! The broker runs in threads of the supervisor, so that a call which blocks cannot stall the limits.

mod connections;
mod listeners;
mod notification;
mod signals;
mod threads;

pub use threads::BrokerThreads;
