//! Reads what a command prints: into the capped capture, into the handle's events, and for a relayed call to this
//! process's own streams.
//!
//! The command only ever gets pipes. Its output ends when it does, even if something outside holds a pipe open.

use crate::events::EventQueue;
use crate::sync::lock;
use prx_core::capture::{Capture, Captured};
use prx_core::executor::{Bytes, ProcessEvent};
use prx_core::tool::{Event, Observer};
use rustix::buffer::spare_capacity;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::pipe::{PipeFlags, fcntl_getpipe_size, fcntl_setpipe_size, pipe_with};
use rustix::stdio::{stderr, stdout};
use std::collections::VecDeque;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::pin::Pin;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe::Receiver;
use tokio::sync::oneshot;
use tokio::time::{Sleep, sleep};

/// The size of the first reads. Most commands print less.
const SMALL_READ_BYTES: usize = 16 << 10;
/// The size of the pipe and of a read once a command has filled a small read.
const LARGE_READ_BYTES: usize = 256 << 10;
/// More than a pipe holds. Only a writer outside the sandbox could keep it filled after the command's end.
const MAX_DRAIN_BYTES: usize = 4 << 20;
/// How long output may wait for more before it becomes an event. The capture and the relay never wait.
const MAX_EVENT_DELAY: Duration = Duration::from_millis(10);
/// How many buffers that were sent as events are tracked for reuse.
const MAX_SENT_BUFFERS: usize = 10;

/// The read ends of a command's stdout and stderr.
pub(crate) struct OutputReader {
    pub relay_observer: Arc<OnceLock<Observer>>,
    capture: Arc<Mutex<Capture>>,
    stdout: OutputStream,
    /// `None` if stderr shares stdout's pipe.
    stderr: Option<OutputStream>,
}

impl OutputReader {
    /// Also returns the command's stdout and stderr. With `events`, each chunk becomes an event.
    pub fn open(
        max_bytes: usize,
        events: Option<Arc<EventQueue>>,
        is_relayed: bool,
    ) -> io::Result<(Self, [OwnedFd; 2])> {
        let capture = Arc::new(Mutex::new(Capture::new(max_bytes)));
        let relay_observer = Arc::default();
        let open_stream = |relay| {
            OutputStream::open(Copier {
                buffer: Vec::with_capacity(SMALL_READ_BYTES),
                captured_length: 0,
                last_event_time: None,
                flush_timer: None,
                capture: Arc::clone(&capture),
                events: events.clone(),
                sent_buffers: VecDeque::new(),
                relay,
                relay_observer: Arc::clone(&relay_observer),
            })
        };
        let (stdout_stream, stdout_writer) = open_stream(is_relayed.then_some(stdout()))?;
        // One pipe keeps the order in which the two were written.
        let (stderr_stream, stderr_writer) = if !is_relayed || is_same_file(stdout(), stderr()) {
            (None, stdout_writer.try_clone()?)
        } else {
            let (stream, writer) = open_stream(Some(stderr()))?;
            (Some(stream), writer)
        };
        Ok((
            Self { relay_observer, capture, stdout: stdout_stream, stderr: stderr_stream },
            [stdout_writer, stderr_writer],
        ))
    }

    /// Never returns. It is cancel-safe.
    pub async fn read_forever(&mut self) {
        match &mut self.stderr {
            Some(stderr) => drop(tokio::join!(self.stdout.read_inline(), stderr.read_inline())),
            None => self.stdout.read_inline().await,
        }
        std::future::pending().await
    }

    /// After the command's end: reads what is left in the pipes, and waits until the relayed part is written.
    pub async fn drain_pipes(&mut self) -> io::Result<()> {
        match &mut self.stderr {
            Some(stderr) => {
                let (stdout_result, stderr_result) = tokio::join!(self.stdout.drain_pipe(), stderr.drain_pipe());
                stdout_result.and(stderr_result)
            }
            None => self.stdout.drain_pipe().await,
        }
    }

    pub fn take_capture(self) -> Captured {
        lock(&self.capture).take()
    }
}

/// Starts `timer` if it is not running. It is stored outside the future, so that a cancellation does not restart it.
async fn wait_for_timer(timer: &mut Option<Pin<Box<Sleep>>>) {
    timer.get_or_insert_with(|| Box::pin(sleep(MAX_EVENT_DELAY))).await;
}

fn is_same_file(first: BorrowedFd<'_>, second: BorrowedFd<'_>) -> bool {
    let [first, second] = [first, second].map(|fd| rustix::fs::fstat(fd).ok().map(|stat| (stat.st_dev, stat.st_ino)));
    first.is_some() && first == second
}

enum OutputStream {
    /// Read in the command's own future.
    Inline(Receiver, Copier),
    /// Read by a thread, since a write to this process's stdout can block indefinitely.
    /// Closing `stop_writer` tells the thread that the command has ended.
    Threaded {
        stop_writer: OwnedFd,
        result: oneshot::Receiver<io::Result<()>>,
    },
    Ended(io::Result<()>),
}

impl OutputStream {
    fn open(copier: Copier) -> io::Result<(Self, OwnedFd)> {
        let (reader, writer) = pipe_with(PipeFlags::CLOEXEC)?;
        rustix::io::ioctl_fionbio(&reader, true)?;
        Ok((Self::Inline(Receiver::from_owned_fd_unchecked(reader)?, copier), writer))
    }

    /// Reads until the stream ends or a thread takes it over.
    async fn read_inline(&mut self) {
        while let Self::Inline(pipe, copier) = self {
            if let Some(events) = &copier.events {
                events.wait_until_empty().await;
            }
            let has_batch = !copier.buffer.is_empty();
            let read_result = tokio::select! {
                biased;
                read_result = pipe.read_buf(&mut copier.buffer) => read_result,
                () = wait_for_timer(&mut copier.flush_timer), if has_batch => {
                    copier.flush_buffer(pipe.as_fd());
                    continue;
                }
            };
            match read_result {
                Ok(1..) if copier.relay.is_some() => self.move_to_thread(),
                Ok(1..) => copier.capture_new_bytes(pipe.as_fd()),
                result => {
                    copier.flush_buffer(pipe.as_fd());
                    *self = Self::Ended(result.map(drop));
                }
            }
        }
    }

    async fn drain_pipe(&mut self) -> io::Result<()> {
        if let Self::Inline(pipe, copier) = self {
            if copier.relay.is_none() {
                return copier.copy_until_stopped(pipe.as_fd(), None);
            }
            if matches!(rustix::io::read(&*pipe, spare_capacity(&mut copier.buffer)), Ok(0) | Err(Errno::AGAIN)) {
                return Ok(());
            }
            self.move_to_thread();
        }
        match std::mem::replace(self, Self::Ended(Ok(()))) {
            Self::Threaded { stop_writer, result } => {
                drop(stop_writer);
                result.await.unwrap_or(Ok(()))
            }
            Self::Ended(result) => result,
            Self::Inline(..) => Ok(()),
        }
    }

    fn move_to_thread(&mut self) {
        let Self::Inline(pipe, mut copier) = std::mem::replace(self, Self::Ended(Ok(()))) else { return };
        let spawn_thread = || {
            let (pipe, (stop_reader, stop_writer)) = (pipe.into_nonblocking_fd()?, pipe_with(PipeFlags::CLOEXEC)?);
            let (sender, result) = oneshot::channel();
            // When the thread ends it closes the pipe, so a command whose reader has left gets its SIGPIPE.
            let copy = move || sender.send(copier.copy_until_stopped(pipe.as_fd(), Some(stop_reader.as_fd())));
            std::thread::Builder::new().name("prx-relay".into()).spawn(copy)?;
            Ok(Self::Threaded { stop_writer, result })
        };
        *self = spawn_thread().unwrap_or_else(|error| Self::Ended(Err(error)));
    }
}

/// Copies bytes from a pipe to the capture, the events and the relay.
struct Copier {
    buffer: Vec<u8>,
    /// How much of the buffer is already in the capture and the relay, and only waits for its event.
    captured_length: usize,
    last_event_time: Option<Instant>,
    /// Bounds that wait while the pipe is read inline.
    flush_timer: Option<Pin<Box<Sleep>>>,
    capture: Arc<Mutex<Capture>>,
    events: Option<Arc<EventQueue>>,
    /// Oldest first.
    sent_buffers: VecDeque<Bytes>,
    relay: Option<BorrowedFd<'static>>,
    relay_observer: Arc<OnceLock<Observer>>,
}

impl Copier {
    /// Copies, in this thread, until the writer of `stop_reader` is closed and the pipe is empty. `None` counts as
    /// closed.
    fn copy_until_stopped(&mut self, pipe: BorrowedFd<'_>, mut stop_reader: Option<BorrowedFd<'_>>) -> io::Result<()> {
        let mut drained_bytes = 0;
        let result = loop {
            let relayed = self.relay.map_or(Ok(()), |relay| write_all(relay, &self.buffer[self.captured_length..]));
            self.capture_new_bytes(pipe);
            if relayed.is_err() || drained_bytes >= MAX_DRAIN_BYTES {
                break relayed;
            }
            if let Some(stop) = stop_reader {
                if let Some(events) = &self.events {
                    events.block_until_not_full();
                }
                let timeout = Timespec::try_from(MAX_EVENT_DELAY).ok().filter(|_| !self.buffer.is_empty());
                let mut fds = [PollFd::new(&pipe, PollFlags::IN), PollFd::new(&stop, PollFlags::IN)];
                rustix::io::retry_on_intr(|| poll(&mut fds, timeout.as_ref()))?;
                stop_reader = stop_reader.filter(|_| fds[1].revents().is_empty());
            }
            match rustix::io::read(pipe, spare_capacity(&mut self.buffer)) {
                Ok(0) => break Ok(()),
                Err(Errno::AGAIN) if stop_reader.is_none() => break Ok(()),
                Ok(byte_count) if stop_reader.is_none() => drained_bytes += byte_count,
                Ok(_) | Err(Errno::AGAIN | Errno::INTR) => {}
                Err(error) => break Err(error.into()),
            }
        };
        self.flush_buffer(pipe);
        result
    }

    /// Captures what was last read. An event costs more than a small read, so while output keeps coming, several reads
    /// stay in the buffer and become one event.
    fn capture_new_bytes(&mut self, pipe: BorrowedFd<'_>) {
        let new_bytes = &self.buffer[self.captured_length..];
        lock(&self.capture).push(new_bytes);
        if let (Some(observer), Some(_), [_, ..]) = (self.relay_observer.get(), self.relay, new_bytes) {
            observer(Event::Output(new_bytes));
        }
        self.captured_length = self.buffer.len();
        let is_batching = self.buffer.len() < self.buffer.capacity() / 2
            && self.last_event_time.is_some_and(|time| time.elapsed() < MAX_EVENT_DELAY);
        if !is_batching {
            self.flush_buffer(pipe);
        }
    }

    /// Empties the buffer into an event. A small buffer that was full grows, as do the pipes.
    fn flush_buffer(&mut self, pipe: BorrowedFd<'_>) {
        if self.buffer.is_empty() {
            return;
        }
        let should_grow = self.buffer.len() == self.buffer.capacity() && self.buffer.len() < LARGE_READ_BYTES;
        if let Some(events) = self.events.clone() {
            events.push_event(ProcessEvent::Output(self.take_chunk()));
            self.last_event_time = Some(Instant::now());
        }
        self.buffer.clear();
        self.captured_length = 0;
        self.flush_timer = None;
        if should_grow {
            self.buffer.reserve(LARGE_READ_BYTES);
            // The reader of a small pipe would have to be woken several times for each write.
            let is_small = |fd: &BorrowedFd<'_>| fcntl_getpipe_size(fd).is_ok_and(|size| size < LARGE_READ_BYTES);
            for pipe in [pipe].into_iter().chain(self.relay).filter(is_small) {
                // A user who is over the kernel's quota keeps the small pipe.
                let _ = fcntl_setpipe_size(pipe, LARGE_READ_BYTES);
            }
        }
    }

    /// The buffer's content. A large buffer is sent itself, in exchange for one whose event has been dropped, so that
    /// sustained output costs neither a copy nor a large allocation.
    fn take_chunk(&mut self) -> Bytes {
        if self.buffer.len() <= SMALL_READ_BYTES {
            return Bytes::copy_from_slice(&self.buffer);
        }
        let is_full = self.sent_buffers.len() >= MAX_SENT_BUFFERS;
        let oldest = self.sent_buffers.pop_front_if(|sent| is_full || sent.is_unique());
        let next_buffer = match oldest.map(Bytes::try_into_mut) {
            Some(Ok(mut recycled)) => {
                recycled.clear();
                recycled.into()
            }
            _ => Vec::with_capacity(LARGE_READ_BYTES),
        };
        let chunk = Bytes::from(std::mem::replace(&mut self.buffer, next_buffer));
        self.sent_buffers.push_back(chunk.clone());
        chunk
    }
}

fn write_all(fd: BorrowedFd<'_>, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        match rustix::io::write(fd, bytes) {
            Ok(byte_count) => bytes = &bytes[byte_count..],
            // Another process that shares the stream may have made it non-blocking.
            Err(Errno::AGAIN) => drop(poll(&mut [PollFd::new(&fd, PollFlags::OUT)], None)),
            Err(Errno::INTR) => {}
            Err(error) => return Err(error.into()),
        }
    }
    Ok(())
}
