//! What the end-to-end tests share.
//!
//! Simulated devices run on the test's own runtime, so nothing here blocks it.

mod api;
pub mod ceph;
pub mod etcd;
mod gateway;
pub mod ipmi;
pub mod kdump;
pub mod lab;
pub mod libvirt;
pub mod markdown;
mod process;
mod rack;
pub mod rbd;
pub mod sandbox;
mod secured;
pub mod snmpd;
pub mod sushy;

use std::net::{Ipv4Addr, UdpSocket};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpSocket, TcpStream};
use tokio::time::{sleep, timeout};

pub use api::{Api, fence_request, refused, release_request};
pub use gateway::{Client, Gateway, fencegate};
pub use process::{Output, Process, run};
pub use rack::{PASSWORD, Rack};
pub use secured::Secured;

/// How long to wait for what should take a moment, on a machine that may be overloaded.
pub const PATIENCE: Duration = Duration::from_secs(120);

/// Waits until `condition` holds.
pub async fn eventually(what: &str, mut condition: impl AsyncFnMut() -> bool) {
    eventually_some(what, async || condition().await.then_some(())).await;
}

/// Waits until `probe` finds something.
pub async fn eventually_some<T>(what: &str, mut probe: impl AsyncFnMut() -> Option<T>) -> T {
    let poll = async {
        loop {
            if let Some(found) = probe().await {
                return found;
            }
            sleep(Duration::from_millis(25)).await;
        }
    };
    in_time(what, poll).await
}

/// Fails the test instead of hanging.
pub async fn in_time<T>(what: &str, work: impl Future<Output = T>) -> T {
    timeout(PATIENCE, work).await.unwrap_or_else(|_| panic!("waited in vain for: {what}"))
}

/// A loopback TCP port that stays this test's, even while its server restarts.
///
/// It lies below the range that the kernel hands out, and the UDP port of the
/// same number is kept as a lock against other test processes.
pub fn free_port() -> u16 {
    static LOCKS: Mutex<Vec<UdpSocket>> = Mutex::new(Vec::new());
    let claim = |port: &u16| {
        let address = (Ipv4Addr::LOCALHOST, *port);
        let lock = UdpSocket::bind(address).map(|lock| LOCKS.lock().push(lock));
        // A probe that listened could linger in a child that another test is starting.
        let probe = TcpSocket::new_v4().and_then(|probe| {
            probe.set_reuseaddr(true)?;
            probe.bind(address.into())
        });
        lock.is_ok() && probe.is_ok()
    };
    (20_000..32_000).find(claim).expect("a free port")
}

/// The whole reply, headers included.
pub async fn http_get(address: &str, path: &str) -> String {
    let mut stream = TcpStream::connect(address).await.unwrap();
    let request = format!("GET {path} HTTP/1.1\r\nhost: {address}\r\nconnection: close\r\n\r\n");
    stream.write_all(request.as_bytes()).await.unwrap();
    let mut reply = String::new();
    in_time("an HTTP reply", stream.read_to_string(&mut reply)).await.unwrap();
    reply
}
