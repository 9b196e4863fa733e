//! The Unix socket and the mutual-TLS port, as streams of connections.

use std::collections::HashMap;
use std::convert::Infallible;
use std::fs::{self, Permissions};
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use futures::stream::{self, BoxStream, StreamExt};
use tokio::net::{TcpListener, TcpStream, UnixListener, UnixSocket, UnixStream};
use tokio::sync::watch;
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;

use super::connection::Connection;
use super::connections::Connections;
use crate::config::ServerTls;

const BACKLOG: u32 = 1024;
const HANDSHAKE_LIMIT: Duration = Duration::from_secs(10);
/// `accept` fails when descriptors run out, and would fail again at once.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

pub type Accepted = BoxStream<'static, Result<Connection, Infallible>>;

/// A listening socket whose file goes when it does.
pub struct SocketFile {
    listener: UnixListener,
    path: PathBuf,
}

impl SocketFile {
    pub async fn bind(path: &Path) -> io::Result<Self> {
        remove_if_stale(path).await?;
        let socket = UnixSocket::new_stream()?;
        socket.bind(path)?;
        // Nobody can connect before `listen`, so the mode is right from the first connection.
        fs::set_permissions(path, Permissions::from_mode(0o600))?;
        Ok(Self { listener: socket.listen(BACKLOG)?, path: path.into() })
    }

    pub fn connections(self, open: Connections) -> Accepted {
        stream::unfold((self, open), |(socket, open)| async {
            loop {
                match socket.listener.accept().await {
                    Ok((io, _)) => {
                        return Some((Ok(open.add(Box::new(io), None).await), (socket, open)));
                    }
                    Err(error) => pause_after(&error).await,
                }
            }
        })
        .boxed()
    }
}

impl Drop for SocketFile {
    fn drop(&mut self) {
        fs::remove_file(&self.path).ok();
    }
}

/// A killed gateway leaves its socket behind. Anything else at the path is left alone.
async fn remove_if_stale(path: &Path) -> io::Result<()> {
    let Ok(file) = path.symlink_metadata() else { return Ok(()) };
    if !file.file_type().is_socket() {
        return Err(io::Error::other("a file that is not a socket is in the way"));
    }
    match UnixStream::connect(path).await {
        Err(error) if error.kind() == io::ErrorKind::ConnectionRefused => fs::remove_file(path),
        Err(error) => Err(error),
        Ok(_) => Err(io::Error::other("another process is listening there")),
    }
}

pub struct TlsPort {
    listener: TcpListener,
    /// Each handshake uses the certificates that are configured when it begins.
    tls: watch::Receiver<ServerTls>,
    max_handshakes: usize,
    handshakes: JoinSet<Option<TlsStream<TcpStream>>>,
    oldest_first: Vec<(IpAddr, AbortHandle)>,
}

impl TlsPort {
    pub fn new(
        listener: TcpListener,
        tls: watch::Receiver<ServerTls>,
        max_handshakes: usize,
    ) -> Self {
        let (handshakes, oldest_first) = Default::default();
        Self { listener, tls, max_handshakes, handshakes, oldest_first }
    }

    /// Only connections whose client has shown a certificate from the trusted authority.
    pub fn connections(self, open: Connections) -> Accepted {
        stream::unfold((self, open), |(mut port, open)| async {
            let io = port.next_handshake().await;
            let chain = Arc::new(io.get_ref().1.peer_certificates().unwrap_or_default().to_vec());
            Some((Ok(open.add(Box::new(io), Some(chain)).await), (port, open)))
        })
        .boxed()
    }

    async fn next_handshake(&mut self) -> TlsStream<TcpStream> {
        loop {
            // A handshake that was aborted keeps its descriptor until its task has ended.
            let has_room = self.handshakes.len() <= self.max_handshakes;
            tokio::select! {
                biased;
                Some(ended) = self.handshakes.join_next() => {
                    if let Ok(Some(connection)) = ended {
                        return connection;
                    }
                }
                accepted = self.listener.accept(), if has_room => match accepted {
                    Ok((connection, peer)) => self.begin_handshake(connection, peer),
                    Err(error) => pause_after(&error).await,
                },
            }
        }
    }

    fn begin_handshake(&mut self, connection: TcpStream, peer: SocketAddr) {
        self.oldest_first.retain(|(_, handshake)| !handshake.is_finished());
        if self.oldest_first.len() >= self.max_handshakes {
            self.abort_a_handshake();
        }
        connection.set_nodelay(true).ok();
        let acceptor = TlsAcceptor::from(self.tls.borrow().config.clone());
        let handshake = timeout(HANDSHAKE_LIMIT, acceptor.accept(connection));
        let task = self.handshakes.spawn(async move {
            let connection = handshake.await.ok()?.inspect_err(|error| {
                // A port probe connects and leaves; that is not worth a line.
                if error.kind() == io::ErrorKind::InvalidData {
                    tracing::warn!("refused a TLS connection from {peer}: {error}");
                }
            });
            connection.ok()
        });
        self.oldest_first.push((peer.ip(), task));
    }

    /// The oldest of the host that has the most, so that one host cannot keep the others out.
    fn abort_a_handshake(&mut self) {
        let mut counts = HashMap::<_, usize>::new();
        self.oldest_first.iter().for_each(|(host, _)| *counts.entry(*host).or_default() += 1);
        let most = counts.values().max();
        if let Some(at) = self.oldest_first.iter().position(|(host, _)| counts.get(host) == most) {
            self.oldest_first.remove(at).1.abort();
        }
    }
}

async fn pause_after(error: &io::Error) {
    tracing::warn!("cannot accept a connection: {error}");
    sleep(ACCEPT_PAUSE).await;
}
