//! HTTP/1.1 to one origin.
//!
//! It sits directly on hyper's connection type, because a command's gate must
//! open between the handshake and the write, and because it must be known whether
//! a command went out. So a command gets a new connection: on a stale one its fate
//! would be unknown. Only an off, which can be repeated, does without one when many
//! machines are fenced at once. No task writes to a connection, so a dropped call
//! sends nothing later. No proxy is used, and no error quotes the device.

mod body;
mod connection;
mod endpoint;
mod handshake_throttle;
mod request;
mod response;
mod socket;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::CONNECTION;
use http::{HeaderValue, Version};
use hyper::body::Incoming;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout};
use url::Url;

pub(crate) use self::body::is_too_large;
use self::connection::{Connection, MAX_AGE, Origin};
use self::endpoint::{Endpoint, InFlight};
use self::handshake_throttle::{HandshakeThrottle, Lane};
use self::request::Wire;
pub(crate) use self::request::{Request, secret_header};
pub(crate) use self::response::Response;
use crate::descriptors;
use crate::limiter::Limiter;
use crate::tls::Tls;
use crate::{Call, Error, ErrorKind, Registry, Urgency};

const MAX_REDIRECTS: u32 = 5;
/// After broken connections and busy replies together. The gateway tries again in any case.
const MAX_RETRIES: u32 = 2;
/// Before a retry, where the device names no time.
const RETRY_PAUSE: Duration = Duration::from_millis(100);
/// An off to a slower device gets a long limit, all of which is lost if the device ignores a
/// reused connection.
const QUICK_REPLY: Duration = Duration::from_millis(500);

/// Statuses that show that a command did nothing: the resource has moved, or the request is
/// unacceptable. A 302 may follow a command that was carried out, and a proxy can answer 429
/// or any 5xx after it has passed the command on.
const REFUSALS: [u16; 14] = [301, 307, 308, 401, 403, 404, 405, 406, 411, 412, 413, 414, 415, 428];

/// What a server may answer if it has misread a second request on one connection.
const MISREAD: [u16; 6] = [400, 403, 404, 405, 408, 501];

pub(crate) struct Client {
    origin: Arc<Origin>,
    limiter: Arc<Limiter>,
    endpoint: Arc<Endpoint>,
    throttle: Arc<HandshakeThrottle>,
    /// The IP address that gave the latest reply, and when.
    answered: Mutex<Option<(SocketAddr, Instant)>>,
}

struct Failure {
    error: Error,
    retry: bool,
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self { error, retry: false }
    }
}

impl Client {
    /// A client that connects to `origin` and nowhere else, whatever a request's URL says.
    pub(crate) fn new(origin: &Url, tls: Tls, limiter: Arc<Limiter>) -> Self {
        let host = origin.host_str().unwrap_or_default().trim_matches(['[', ']']).into();
        let port = origin.port_or_known_default().unwrap_or_default();
        let tls = (origin.scheme() != "http").then_some(tls);
        let (endpoint, throttle, answered) = Default::default();
        Self { origin: Arc::new(Origin { host, port, tls }), limiter, endpoint, throttle, answered }
    }

    /// Shares the endpoint's idle connection and the handshake throttle with the registry's
    /// other clients. Every client that uses [`send`](Self::send) needs this.
    #[must_use]
    pub(crate) fn among_others(self, endpoint: &str, registry: &mut Registry) -> Self {
        let endpoint = registry.shared(&[endpoint.as_bytes()], Endpoint::default);
        Self { endpoint, throttle: registry.shared(&[], HandshakeThrottle::default), ..self }
    }

    /// How long the endpoint's latest reply took.
    pub(crate) fn reply_time(&self) -> Duration {
        self.endpoint.reply_time()
    }

    /// Whether the endpoint's latest reply took so long that every request should count.
    pub(crate) fn is_slow(&self) -> bool {
        self.endpoint.is_slow()
    }

    /// Whether a request that is not needed now would delay a fence.
    pub(crate) fn would_delay_fencing(&self) -> bool {
        self.endpoint.is_slow() && self.endpoint.is_fencing()
    }

    /// Closes the connection that is kept for a next request, unless a fence may want it.
    /// Returns whether the endpoint is so at rest.
    pub(crate) fn hang_up(&self) -> bool {
        let is_at_rest = !self.endpoint.is_fencing();
        if is_at_rest {
            self.endpoint.hang_up(&self.origin);
        }
        is_at_rest
    }

    /// Runs requests that the call can do without. It gives `None`, while the call still has
    /// time, if one of them hangs or the next could not be answered in the time that is left.
    pub(crate) async fn optional<T>(
        &self,
        call: &Call,
        work: impl Future<Output = T>,
    ) -> Option<T> {
        let mut work = std::pin::pin!(work);
        loop {
            let (usual, most) = (self.endpoint.reply_time(), call.remaining().mul_f32(0.9));
            if usual >= most {
                return None;
            }
            let patience = (call.remaining() / 2).max(2 * usual).min(most);
            match timeout(patience, &mut work).await {
                Ok(done) => return Some(done),
                Err(_) if call.silence() >= patience.mul_f32(0.9) => return None,
                Err(_) => {}
            }
        }
    }

    /// Sends a request, following redirects and retrying where that is safe. A
    /// redirect that is not followed, and a last busy reply, are returned as they are.
    #[expect(clippy::manual_async_fn, reason = "or each driver method proves `Send` anew")]
    pub(crate) fn send(
        &self,
        request: &Request<'_>,
        call: &Call,
    ) -> impl Future<Output = Result<Response, Error>> + Send {
        async move {
            let (mut url, mut redirects, mut retries) = (request.url.clone(), 0, 0);
            loop {
                let is_rush = self.throttle.is_rush();
                self.throttle.pass(self.lane(request, call), call).await;
                self.limiter.admit(call).await?;
                let Some(outcome) = self.attempt(request, &url, is_rush, call).await.transpose()
                else {
                    continue;
                };
                if outcome.is_ok() {
                    call.answered();
                }
                let pause = RETRY_PAUSE * 2u32.pow(retries);
                let may_retry = retries < MAX_RETRIES && pause < call.remaining();
                match outcome {
                    Ok(response) if matches!(response.status.as_u16(), 429 | 503) => {
                        if request.is_prelude {
                            return Ok(response);
                        }
                        self.limiter
                            .pause_mainly_routine(response.retry_after().unwrap_or_default());
                        if !may_retry || !request.may_resend() || self.limiter.turns_away(call) {
                            return Ok(response);
                        }
                    }
                    Ok(response) => {
                        let follow = request.follows_redirect(response.status);
                        match response.location() {
                            Some(next) if follow && redirects < MAX_REDIRECTS => url = next,
                            _ => return Ok(response),
                        }
                        redirects += 1;
                        continue;
                    }
                    Err(failure) if failure.retry && may_retry && request.may_follow_a_break() => {}
                    Err(failure) => return Err(failure.error),
                }
                retries += 1;
                sleep(pause).await;
            }
        }
    }

    fn lane(&self, request: &Request<'_>, call: &Call) -> Lane {
        match call.urgency() {
            _ if request.gate.is_some() => Lane::Command,
            Urgency::Fencing if self.endpoint.was_just_commanded() => Lane::AfterCommand,
            Urgency::Fencing => Lane::Fencing,
            Urgency::Routine => Lane::Routine,
        }
    }

    /// Sends one copy of a request that the caller has taken through the limiter.
    #[expect(clippy::manual_async_fn, reason = "or each driver method proves `Send` anew")]
    pub(crate) fn send_once(
        &self,
        request: &Request<'_>,
        call: &Call,
    ) -> impl Future<Output = Result<Response, Error>> + Send {
        async move {
            let wire = request.to_wire(&request.url, false)?;
            let send = async {
                // A cloud's API has many addresses, and names its machine in every request.
                let mut connection = self.connect(None, call).await?;
                exchange(&mut connection, request, wire, &request.url).await
            };
            send.await.map_err(|failure| failure.error)
        }
    }

    /// Puts at most one copy of the request on the wire. `None` means that it failed on
    /// a reused connection, which costs the device neither a retry nor any of its time.
    async fn attempt(
        &self,
        request: &Request<'_>,
        url: &Url,
        is_rush: bool,
        call: &Call,
    ) -> Result<Option<Response>, Failure> {
        let is_command = request.gate.is_some();
        let may_share = match is_command {
            true => request.leaves_open,
            false => (request.repeatable || request.is_prelude) && request.may_keep_alive,
        };
        let (mut in_flight, mut idle) =
            InFlight::begin(&self.endpoint, &self.origin, may_share, call.urgency());
        if is_command {
            self.endpoint.note_command();
            in_flight.keep_alive = idle.is_some();
            // In a rush, a second handshake for each machine would double the time to the last off.
            let is_worth_it = is_rush && self.reply_time() < QUICK_REPLY;
            idle = idle.filter(|_| is_worth_it && request.repeatable);
        }
        let wire = request.to_wire(url, in_flight.keep_alive)?;
        // A prelude is not repeated, so its connection must have shown that it can be reused.
        let Some(connection) = idle.filter(|it| request.repeatable || it.replies > 1) else {
            // A command goes to the address that has just answered. That reply showed which
            // machine this is, and may have come on a connection from before the name moved.
            let answered = self.answered.lock().filter(|(_, at)| at.elapsed() < MAX_AGE);
            let peer = answered.filter(|_| is_command).map(|(peer, _)| peer);
            let connection = self.connect(peer, call).await?;
            return self
                .round_trip(in_flight, connection, request, wire, url, call)
                .await
                .map(Some);
        };
        let (start, reply) =
            (Instant::now(), self.round_trip(in_flight, connection, request, wire, url, call));
        if !request.repeatable {
            return reply.await.map(Some);
        }
        if is_command {
            let response = reply.await?;
            if !MISREAD.contains(&response.status.as_u16()) {
                return Ok(Some(response));
            }
            self.endpoint.stop_reuse();
            return Ok(None);
        }
        match timeout(call.remaining() / 2, reply).await {
            Ok(Ok(response)) => Ok(Some(response)),
            Ok(Err(failure)) if !failure.retry => Err(failure),
            failed => {
                call.give_back(start.elapsed());
                if failed.is_err() {
                    call.repeating();
                }
                Ok(None)
            }
        }
    }

    async fn connect(
        &self,
        peer: Option<SocketAddr>,
        call: &Call,
    ) -> Result<Box<Connection>, Failure> {
        let permit = match descriptors::free_permit(call) {
            Some(permit) => permit,
            None => {
                let permit = descriptors::permit(call).await;
                // Requests that have piled up here must not reach the device all at once.
                self.limiter.admit(call).await?;
                permit
            }
        };
        Connection::open(&self.origin, peer, permit, call).await
    }

    async fn round_trip(
        &self,
        mut in_flight: InFlight<'_>,
        mut connection: Box<Connection>,
        request: &Request<'_>,
        wire: Wire,
        url: &Url,
        call: &Call,
    ) -> Result<Response, Failure> {
        in_flight.awaits_reply = true;
        let sent = Instant::now();
        let response = tokio::select! {
            biased;
            response = exchange(&mut connection, request, wire, url) => response?,
            never = self.endpoint.renew_while_queued(sent, call) => match never {},
        };
        *self.answered.lock() = Some((connection.peer, Instant::now()));
        in_flight.end(connection, sent);
        Ok(response)
    }
}

/// Whether only a hang-up could end the reply, and the device has announced none.
fn is_endless(reply: &http::Response<Incoming>) -> bool {
    let connection = reply.headers().get(CONNECTION).map(HeaderValue::as_bytes);
    body::has_no_length(reply)
        && reply.version() == Version::HTTP_11
        && !connection.is_some_and(|value| value.eq_ignore_ascii_case(b"close"))
}

async fn exchange(
    connection: &mut Connection,
    request: &Request<'_>,
    wire: Wire,
    url: &Url,
) -> Result<Response, Failure> {
    if let Some(gate) = request.gate {
        gate.open().await?;
    }
    let keep_alive = wire.headers().get(CONNECTION).is_some_and(|value| value != "close");
    let reply = connection.sender.send_request(wire);
    let receive = async {
        let mut reply = reply.await.map_err(|error| broken(&error, request.repeatable))?;
        let is_endless = keep_alive && is_endless(&reply);
        if is_endless && request.repeatable && request.gate.is_none() {
            // The retry asks it to close.
            return Err(broken(&std::io::Error::other("the reply has no length"), true));
        }
        let status = reply.status();
        if let Some(gate) = request.gate
            && REFUSALS.contains(&status.as_u16())
        {
            gate.declined();
        }
        let body = match is_endless {
            true => Ok(Bytes::new()),
            false => body::read(&mut reply, request.repeatable).await,
        };
        let body = match body {
            // The status is the answer; the body would only have explained it.
            Err(_) if request.gate.is_some() || !status.is_success() => Bytes::new(),
            body => body?,
        };
        Ok(Response { url: url.clone(), status, headers: reply.into_parts().0.headers, body })
    };
    tokio::pin!(receive);
    tokio::select! {
        result = &mut receive => result,
        // Whatever ended the connection reaches the reply or its body.
        () = &mut connection.io => receive.await,
    }
}

const CHECK_THE_ADDRESS: &str = "check the address's scheme, host and port";

fn broken(error: &(dyn std::error::Error + 'static), retry: bool) -> Failure {
    if error.downcast_ref().is_some_and(hyper::Error::is_parse) {
        let message = format!("the reply is not usable HTTP: {error}");
        return Error::new(ErrorKind::Device, message).with_remedy(CHECK_THE_ADDRESS).into();
    }
    let cause = error.source().unwrap_or(error);
    let error = Error::new(ErrorKind::Unreachable, format!("the connection broke: {cause}"))
        .with_remedy("check the device, and that the address's scheme suits its port");
    Failure { error, retry }
}
