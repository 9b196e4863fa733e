//! Finds out, about once a second, whether a node's kernel answers on its kubelet's port.
//!
//! A kubelet logs every connection that ends without a TLS handshake. So one idle connection is
//! kept, and TCP's keepalives are the probe. That needs no credentials and wakes neither process.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use socket2::{SockRef, TcpKeepalive};
use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep_until, timeout};

const INTERVAL: Duration = Duration::from_secs(1);
/// Long enough for the kernel to repeat its SYN.
const CONNECT_TIME: Duration = Duration::from_secs(3);
/// A port that has never answered, or has had no connection for `EAGER_TIME`, is tried this often.
const SLOW_INTERVAL: Duration = Duration::from_secs(15);
const EAGER_TIME: Duration = Duration::from_secs(60);
/// Each connection can cost the kubelet a line of log, so after a burst they are this far apart.
const CONNECTION_SPACING: Duration = Duration::from_secs(20);
const CONNECTION_BURST: u32 = 4;
/// A node that answers again this soon has only lost packets.
const FALSE_ALARM: Duration = Duration::from_secs(5);
/// Each false alarm multiplies the keepalives that may go unanswered, until `CALM_TIME` has passed.
const TOLERANCE_STEP: u32 = 4;
const MAX_TOLERANCE: u32 = 16;
const CALM_TIME: Duration = Duration::from_secs(10 * 60);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Answer {
    /// Also a refusal, as while the kubelet restarts.
    Answering,
    LostSince(Instant),
    /// It has never answered, or cannot be asked now.
    Unknown,
}

/// One try at all of a node's addresses. The later ones say more.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Failure {
    Unsent,
    Silence,
    Refusal,
}

/// Runs until it is dropped.
pub async fn watch(addresses: &[SocketAddr], report: impl Fn(Answer)) {
    let (mut answer, mut tolerance) = (Answer::Unknown, 1);
    let (mut disconnected, mut paid_until) = (Instant::now(), Instant::now());
    loop {
        let began = Instant::now();
        // Boxed, so that thousands of idle probes stay small.
        answer = match (Box::pin(connect(addresses)).await, answer) {
            (Ok(stream), before) => {
                if matches!(before, Answer::LostSince(_)) && disconnected.elapsed() < FALSE_ALARM {
                    tolerance = MAX_TOLERANCE.min(tolerance * TOLERANCE_STEP);
                }
                report(Answer::Answering);
                paid_until = paid_until.max(began) + CONNECTION_SPACING;
                answer = keep(stream, &mut tolerance).await;
                disconnected = Instant::now();
                let allowed = paid_until.checked_sub(CONNECTION_SPACING * (CONNECTION_BURST - 1));
                if let Some(allowed) = allowed.filter(|it| *it > disconnected) {
                    answer = Answer::Unknown;
                    report(answer);
                    sleep_until(allowed).await;
                }
                report(answer);
                continue;
            }
            (Err(Failure::Refusal), _) => Answer::Answering,
            (Err(Failure::Silence), Answer::Answering) => Answer::LostSince(began),
            (Err(Failure::Silence), unchanged) => unchanged,
            (Err(Failure::Unsent), _) => Answer::Unknown,
        };
        report(answer);
        let is_eager = answer != Answer::Unknown && disconnected.elapsed() < EAGER_TIME;
        sleep_until(began + if is_eager { INTERVAL } else { SLOW_INTERVAL }).await;
    }
}

async fn connect(addresses: &[SocketAddr]) -> Result<TcpStream, Failure> {
    let attempt = |address| timeout(CONNECT_TIME, TcpStream::connect(address));
    let mut attempts: FuturesUnordered<_> = addresses.iter().copied().map(attempt).collect();
    let mut failure = Failure::Unsent;
    while let Some(outcome) = attempts.next().await {
        failure = failure.max(match outcome {
            Ok(Ok(stream)) => return Ok(stream),
            Ok(Err(error)) if error.kind() == ErrorKind::ConnectionRefused => Failure::Refusal,
            Ok(Err(error)) if !is_silence(&error) => Failure::Unsent,
            _ => Failure::Silence,
        });
    }
    Err(failure)
}

/// Returns when the connection has ended.
async fn keep(mut stream: TcpStream, tolerance: &mut u32) -> Answer {
    loop {
        let keepalive = TcpKeepalive::new().with_time(INTERVAL).with_interval(INTERVAL);
        if SockRef::from(&stream).set_tcp_keepalive(&keepalive.with_retries(*tolerance)).is_err() {
            return Answer::Unknown;
        }
        match timeout(CALM_TIME, stream.read_u8()).await {
            Err(_) => *tolerance = 1,
            Ok(Err(error)) if is_silence(&error) => {
                // The kernel has waited one interval before each keepalive, and one after the last.
                let (now, unanswered) = (Instant::now(), INTERVAL * (*tolerance + 1));
                return Answer::LostSince(now.checked_sub(unanswered).unwrap_or(now));
            }
            Ok(_) => return Answer::Answering,
        }
    }
}

/// A dead neighbour, or the router in front of it, gives "host unreachable".
fn is_silence(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::TimedOut | ErrorKind::HostUnreachable)
}

#[cfg(test)]
mod tests {
    use parking_lot::Mutex;
    use tokio::net::TcpListener;
    use tokio::time::sleep;

    use super::*;

    #[tokio::test]
    async fn a_port_that_hangs_up_on_each_connection_is_left_in_peace() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (addresses, last) = ([listener.local_addr().unwrap()], Mutex::new(None));
        let hang_up = async {
            for _ in 0..CONNECTION_BURST {
                listener.accept().await.unwrap();
            }
            while *last.lock() != Some(Answer::Unknown) {
                sleep(Duration::from_millis(10)).await;
            }
            timeout(INTERVAL * 2, listener.accept()).await.is_ok()
        };
        tokio::select! {
            () = watch(&addresses, |answer| *last.lock() = Some(answer)) => unreachable!(),
            came_again = hang_up => assert!(!came_again),
        }
    }
}
