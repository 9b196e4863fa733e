//! The UDP port for kdump's messages. It answers nothing, and logs nothing of what it is sent.

use std::net::SocketAddr;
use std::time::Duration;

use futures::FutureExt;
use tokio::net::UdpSocket;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::{StartError, cannot_listen};
use crate::engine::Kdump;

const ERROR_PAUSE: Duration = Duration::from_millis(100);

/// Listens until the gateway `stops`.
pub async fn listen(at: SocketAddr, stops: &CancellationToken) -> Result<Kdump, StartError> {
    let refused = |cause| cannot_listen(format_args!("UDP {at} for `kdump`"), cause);
    let socket = UdpSocket::bind(at).await.map_err(refused)?;
    tracing::info!("hearing kdump's messages on UDP {}", socket.local_addr().map_err(refused)?);
    let kdump = Kdump::default();
    tokio::spawn(stops.clone().run_until_cancelled_owned(receive(socket, kdump.clone())).boxed());
    Ok(kdump)
}

async fn receive(socket: UdpSocket, kdump: Kdump) {
    // Longer than a message, so that a longer datagram is not cut down to one.
    let mut datagram = [0; 16];
    loop {
        match socket.recv_from(&mut datagram).await {
            Ok((length, from)) => kdump.receive(&datagram[..length], from.ip()),
            Err(_) => sleep(ERROR_PAUSE).await,
        }
    }
}
