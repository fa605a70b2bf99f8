//! The `prx` binary, run as a user runs it.
#![forbid(unsafe_code)]

mod access;
mod approvals;
mod audit;
mod configuration;
mod crash;
mod disk;
mod git;
mod locks;
mod process;
mod prompt;
mod run;
mod sandbox_tools;
mod staged;
mod staged_crash;
mod storage;
mod streams;
mod support;
