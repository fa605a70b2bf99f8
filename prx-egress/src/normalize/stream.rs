//! The normalizer as a stream adapter.

use super::{MessageKind, Normalizer};
use bytes::Bytes;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

/// Normalizes what is read from a stream, and writes to it unchanged. It holds no buffer while idle.
pub(crate) struct NormalizingStream<S> {
    inner: S,
    normalizer: Normalizer,
    /// Normalized bytes that did not fit in the reader's buffer.
    unread: Bytes,
}

impl<S> NormalizingStream<S> {
    pub fn new(inner: S, kind: MessageKind) -> Self {
        Self { inner, normalizer: Normalizer::new(kind), unread: Bytes::new() }
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for NormalizingStream<S> {
    fn poll_read(self: Pin<&mut Self>, context: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let this = self.get_mut();
        let start = buffer.filled().len();
        while this.unread.is_empty() {
            ready!(Pin::new(&mut this.inner).poll_read(context, buffer))?;
            let input = &buffer.filled()[start..];
            if input.is_empty() || this.normalizer.skip_data(input.len()) {
                return Poll::Ready(Ok(()));
            }
            let mut output = Vec::new();
            this.normalizer.push(input, &mut output);
            this.unread = output.into();
            buffer.set_filled(start);
        }
        // A split of the whole length releases the allocation.
        buffer.put_slice(&this.unread.split_to(this.unread.len().min(buffer.remaining())));
        Poll::Ready(Ok(()))
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for NormalizingStream<S> {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context<'_>, data: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.inner).poll_write(context, data)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.inner).poll_write_vectored(context, slices)
    }

    fn is_write_vectored(&self) -> bool {
        self.inner.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.inner).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.inner).poll_shutdown(context)
    }
}
