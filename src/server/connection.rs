//! A client's connection, which the gateway can close from outside the HTTP/2 server.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures::FutureExt;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::{Sleep, sleep};
use tokio_util::sync::{CancellationToken, WaitForCancellationFutureOwned};
use tonic::transport::server::Connected;

use crate::api::Peer;

/// For a new connection to say anything, and for a refused one to hear why. Until HTTP/2 has
/// begun there are no pings, so nothing else would notice a client that has vanished.
const GRACE: Duration = Duration::from_secs(10);

/// A Unix socket or a TLS stream. As one type, both share one copy of the HTTP/2 server.
pub trait Socket: AsyncRead + AsyncWrite + Send + Unpin {}

impl<Io: AsyncRead + AsyncWrite + Send + Unpin> Socket for Io {}

pub struct Connection {
    io: Box<dyn Socket>,
    peer: Peer,
    evicted: Pin<Box<WaitForCancellationFutureOwned>>,
    deadline: Option<Pin<Box<Sleep>>>,
    /// Last, so that it is given back only once the descriptor is closed.
    _slot: Box<dyn Send + Sync>,
}

impl Connection {
    pub fn new(
        io: Box<dyn Socket>,
        peer: Peer,
        evict: CancellationToken,
        slot: impl Send + Sync + 'static,
    ) -> Self {
        let (evicted, deadline) = (Box::pin(evict.cancelled_owned()), Some(Box::pin(sleep(GRACE))));
        Self { io, peer, evicted, deadline, _slot: Box::new(slot) }
    }

    /// Fails once the connection has been evicted, or if it has to wait past its deadline.
    fn poll_io<T>(
        &mut self,
        context: &mut Context<'_>,
        poll: impl FnOnce(Pin<&mut dyn Socket>, &mut Context<'_>) -> Poll<io::Result<T>>,
    ) -> Poll<io::Result<T>> {
        if self.evicted.poll_unpin(context).is_pending() {
            if let Poll::Ready(outcome) = poll(Pin::new(&mut *self.io), context) {
                return Poll::Ready(outcome);
            }
            ready!(self.deadline.as_mut().map_or(Poll::Pending, |it| it.poll_unpin(context)));
        }
        Poll::Ready(Err(io::ErrorKind::ConnectionAborted.into()))
    }
}

impl Connected for Connection {
    type ConnectInfo = Peer;

    fn connect_info(&self) -> Peer {
        self.peer.clone()
    }
}

impl AsyncRead for Connection {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        ready!(self.poll_io(context, |io, context| io.poll_read(context, buffer)))?;
        if self.peer.refusal.is_none() {
            self.deadline = None;
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Connection {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_io(context, |io, context| io.poll_write(context, bytes))
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.poll_io(context, |io, context| io.poll_write_vectored(context, slices))
    }

    fn is_write_vectored(&self) -> bool {
        self.io.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.poll_io(context, |io, context| io.poll_flush(context))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.poll_io(context, |io, context| io.poll_shutdown(context))
    }
}
