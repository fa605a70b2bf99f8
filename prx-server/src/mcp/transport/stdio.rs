//! Async I/O on stdin and stdout without a helper thread.
//!
//! tokio's own handles need a thread, and panic when none can be started. Setting `O_NONBLOCK` is no alternative: the
//! flag is shared with every process that has the same terminal or pipe, and reopening a pipe through `/proc` fails if
//! another user created it. So the descriptors stay blocking, and each operation is preceded by a `poll`.

use nix::libc::PIPE_BUF;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use tokio::net::unix::pipe::{Receiver, Sender};

/// A duplicate of stdin or stdout.
pub(super) struct StdioStream {
    file: File,
    readiness: Readiness,
}

/// The stream's registration with the reactor. tokio's pipe types register any pollable descriptor, and unlike
/// `AsyncFd` need no `unsafe`.
enum Readiness {
    Readable(Receiver),
    Writable(Sender),
    /// A regular file or `/dev/null`, which epoll refuses with `EPERM`.
    Always,
}

impl StdioStream {
    pub fn open_stdin() -> io::Result<Self> {
        Self::open(io::stdin(), |file| Receiver::from_file_unchecked(file).map(Readiness::Readable))
    }

    pub fn open_stdout() -> io::Result<Self> {
        Self::open(io::stdout(), |file| Sender::from_file_unchecked(file).map(Readiness::Writable))
    }

    fn open(stream: impl AsFd, register: fn(File) -> io::Result<Readiness>) -> io::Result<Self> {
        let file = File::from(stream.as_fd().try_clone_to_owned()?);
        let readiness = match register(file.try_clone()?) {
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => Readiness::Always,
            result => result?,
        };
        Ok(Self { file, readiness })
    }

    /// Reads into `buffer`, and returns 0 at the end of input. It is cancel safe.
    pub async fn read(&self, buffer: &mut [u8]) -> io::Result<usize> {
        self.run_when_ready(PollFlags::POLLIN, |mut file| file.read(buffer)).await
    }

    pub async fn write_all(&self, mut bytes: &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            // `POLLOUT` guarantees capacity for `PIPE_BUF` bytes. A larger write could block the runtime.
            let chunk = &bytes[..bytes.len().min(PIPE_BUF)];
            match self.run_when_ready(PollFlags::POLLOUT, |mut file| file.write(chunk)).await? {
                0 => return Err(io::ErrorKind::WriteZero.into()),
                byte_count => bytes = &bytes[byte_count..],
            }
        }
        Ok(())
    }

    async fn run_when_ready(
        &self,
        events: PollFlags,
        mut operation: impl FnMut(&File) -> io::Result<usize>,
    ) -> io::Result<usize> {
        // A stream that is always ready must not starve other tasks.
        tokio::task::coop::consume_budget().await;
        let mut run_if_ready = || match poll(&mut [PollFd::new(self.file.as_fd(), events)], PollTimeout::ZERO)? {
            0 => Err(io::ErrorKind::WouldBlock.into()),
            _ => operation(&self.file),
        };
        loop {
            let result = match &self.readiness {
                Readiness::Readable(receiver) => {
                    receiver.readable().await.and_then(|()| receiver.try_io(&mut run_if_ready))
                }
                Readiness::Writable(sender) => sender.writable().await.and_then(|()| sender.try_io(&mut run_if_ready)),
                Readiness::Always => run_if_ready(),
            };
            match result {
                Err(error) if matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted) => {}
                result => return result,
            }
        }
    }
}
