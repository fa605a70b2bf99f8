//! Gives a command this process's stdin, without handing it a terminal or a file.

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{FileType, SeekFrom};
use rustix::io::Errno;
use rustix::pipe::{PipeFlags, pipe_with};
use rustix::stdio::stdin;
use std::io;
use std::os::fd::OwnedFd;
use std::time::Duration;
use tokio::io::AsyncWriteExt;
use tokio::net::unix::pipe::{Receiver, Sender};

const PIPEFS_MAGIC: rustix::fs::FsWord = 0x5049_5045;
const BUFFER_BYTES: usize = 64 << 10;

/// Copies stdin to the command's pipe.
pub(crate) struct StdinRelay {
    /// Tells when stdin has more. A file always has, and cannot be watched.
    stdin_readiness: Option<Receiver>,
    pipe_writer: Option<Sender>,
    /// Tells how much the command left unread.
    pipe_reader: OwnedFd,
    unsent: Vec<u8>,
}

impl StdinRelay {
    /// The command's stdin, and the relay if one is needed.
    pub fn open() -> io::Result<(Option<OwnedFd>, Option<Self>)> {
        let Ok(stat) = rustix::fs::fstat(stdin()) else { return Ok((None, None)) };
        match FileType::from_raw_mode(stat.st_mode) {
            FileType::CharacterDevice if stat.st_rdev == rustix::fs::makedev(1, 3) => return Ok((None, None)),
            // A named pipe is also a file, whose mode the command could change through the descriptor.
            FileType::Fifo if rustix::fs::fstatfs(stdin())?.f_type == PIPEFS_MAGIC => {
                return Ok((Some(stdin().try_clone_to_owned()?), None));
            }
            _ => {}
        }
        let (pipe_reader, pipe_writer) = pipe_with(PipeFlags::CLOEXEC)?;
        rustix::io::ioctl_fionbio(&pipe_writer, true)?;
        let relay = Self {
            stdin_readiness: Receiver::from_owned_fd_unchecked(stdin().try_clone_to_owned()?).ok(),
            pipe_writer: Some(Sender::from_owned_fd_unchecked(pipe_writer)?),
            pipe_reader: pipe_reader.try_clone()?,
            unsent: Vec::new(),
        };
        Ok((Some(pipe_reader), Some(relay)))
    }

    /// Copies until stdin ends, and never returns. It is cancel-safe.
    pub async fn relay_forever(relay: &mut Option<Self>) {
        if let Some(relay) = relay {
            let _ = relay.copy_until_eof().await;
            relay.pipe_writer = None;
        }
        std::future::pending().await
    }

    async fn copy_until_eof(&mut self) -> io::Result<()> {
        let Some(pipe_writer) = &mut self.pipe_writer else { return Ok(()) };
        loop {
            while !self.unsent.is_empty() {
                let sent = pipe_writer.write(&self.unsent).await?;
                self.unsent.drain(..sent);
            }
            if let Some(stdin_readiness) = &self.stdin_readiness {
                wait_until_readable(stdin_readiness).await?;
            }
            self.unsent.reserve(BUFFER_BYTES);
            match rustix::io::read(stdin(), rustix::buffer::spare_capacity(&mut self.unsent)) {
                Ok(0) => return Ok(()),
                Ok(_) | Err(Errno::AGAIN | Errno::INTR) => {}
                Err(error) => return Err(error.into()),
            }
        }
    }
}

/// Waits until a read will not block. Stdin is shared with other programs, so it cannot be made non-blocking.
async fn wait_until_readable(stdin_readiness: &Receiver) -> io::Result<()> {
    let check_readable = || match poll(&mut [PollFd::new(&stdin(), PollFlags::IN)], Some(&Timespec::default()))? {
        0 => Err(io::ErrorKind::WouldBlock.into()),
        _ => Ok(()),
    };
    loop {
        stdin_readiness.readable().await?;
        if stdin_readiness.try_io(check_readable).is_err() {
            continue;
        }
        // What is typed while prx is a background job of the user's shell is not ours, and reading it would stop us.
        if !rustix::termios::tcgetpgrp(stdin()).is_ok_and(|foreground| foreground != rustix::process::getpgrp()) {
            return Ok(());
        }
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
}

/// What the command did not read of a file is left for the next program, as in `while read line; do ...; done <file`.
impl Drop for StdinRelay {
    fn drop(&mut self) {
        if self.stdin_readiness.is_none() {
            let unread = rustix::io::ioctl_fionread(&self.pipe_reader).unwrap_or(0) + self.unsent.len() as u64;
            let _ = rustix::fs::seek(stdin(), SeekFrom::Current(-unread.cast_signed()));
        }
    }
}
