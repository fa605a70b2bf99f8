//! Tests with real git and real mounts. They need `git`, `unshare`, `setpriv`, `strace` and user namespaces.

mod git_formats;
mod io_failures;
mod protected;
mod protected_calls;
#[cfg(feature = "staged")]
mod staged;
#[cfg(feature = "staged")]
mod staged_conflicts;
#[cfg(feature = "staged")]
mod staged_random;
mod support;
