//! `poll` on one descriptor.

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use std::os::fd::BorrowedFd;
use std::time::Instant;

/// Whether `fd` has one of `events` now. A hang-up or a failure of the check counts as one.
pub(crate) fn has_events(fd: BorrowedFd<'_>, events: PollFlags) -> bool {
    poll(&mut [PollFd::new(fd, events)], PollTimeout::ZERO) != Ok(0)
}

/// Blocks until `fd` is readable or hung up. Returns false at `deadline`.
pub(crate) fn wait_until_readable(fd: BorrowedFd<'_>, deadline: Instant) -> bool {
    loop {
        let timeout = PollTimeout::try_from(deadline.saturating_duration_since(Instant::now()));
        match poll(&mut [PollFd::new(fd, PollFlags::POLLIN)], timeout.unwrap_or(PollTimeout::MAX)) {
            Err(Errno::EINTR) => {}
            ready_count => return ready_count == Ok(1),
        }
    }
}
