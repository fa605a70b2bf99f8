//! The supervisor: the one process inside a sandbox that is prx's own.
//!
//! It builds the sandbox from batches of system calls that prx sends, and then runs commands in it, one at a time. It
//! enforces each command's limits and kills its processes, also if prx dies. Between two commands it verifies that the
//! first has left nothing behind, and exits otherwise.
//!
//! It handles what a hostile command does, so it is a program of its own and shares no memory with prx. The build
//! script compiles this crate a second time into that program, [`EXECUTABLE`]. The library gives prx's side the
//! [`protocol`]. The code uses neither an allocator nor a C library, and cannot panic: a test checks that the linker
//! has dropped the panic handler. Every stack has a guard page.
//!
//! Start at `supervise.rs`, which has the request loop.
#![no_std]
#![cfg_attr(standalone, no_main, no_builtins, allow(dead_code, reason = "only prx's side encodes requests"))]
#![warn(clippy::cast_possible_truncation, clippy::cast_possible_wrap, clippy::cast_sign_loss)]
#![cfg_attr(not(test), warn(clippy::indexing_slicing, clippy::unwrap_used, clippy::expect_used, clippy::panic))]

#[cfg(test)]
extern crate std;

#[macro_use]
pub mod kernel;
pub mod protocol;

mod batch;
mod broker;
mod command;
mod command_process;
#[cfg(standalone)]
mod entry;
mod limits;
mod process_tree;
mod procfs;
#[cfg(standalone)]
mod relocate;
mod shared_state;
mod snapshot;
mod supervise;

#[doc(hidden)]
pub use supervise::supervise;

/// The supervisor as a static program. Its control socket is its standard input, or else the Unix socket at the path
/// in its one argument.
#[cfg(not(standalone))]
pub const EXECUTABLE: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/supervisor"));

/// What the panic handler writes. It is in [`EXECUTABLE`] only if some code can panic.
#[cfg(any(standalone, test))]
const PANIC_MESSAGE: &[u8] = b"the supervisor panicked";

#[cfg(test)]
mod tests {
    use super::{EXECUTABLE, PANIC_MESSAGE};

    fn contains_bytes(needle: &[u8]) -> bool {
        EXECUTABLE.windows(needle.len()).any(|window| window == needle)
    }

    #[test]
    fn executable_has_no_panic_path() {
        assert!(contains_bytes(b"/proc\0"), "the control: string constants must be findable");
        assert!(!contains_bytes(PANIC_MESSAGE));
    }

    #[test]
    fn executable_is_position_independent() {
        const ET_DYN: [u8; 2] = 3_u16.to_le_bytes();
        assert_eq!(EXECUTABLE[16..18], ET_DYN);
    }
}
