//! HTTP/1.1 to one origin.
//!
//! It sits directly on hyper's connection type, because a command's gate must
//! open between the handshake and the write, and because it must be known whether
//! a command went out. So a command always gets a new connection: on a stale one
//! its fate would be unknown. No task writes to a connection, so a dropped call
//! sends nothing later. No proxy is used, and no error quotes the device.

mod body;
mod connection;
mod endpoint;
mod handshake_throttle;
mod socket;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::{CONNECTION, HOST, LOCATION, RETRY_AFTER, USER_AGENT};
use http::{HeaderMap, HeaderValue, Method, StatusCode, Version};
use http_body_util::Full;
use hyper::body::Incoming;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout};
use url::{Position, Url};

pub(crate) use self::body::is_too_large;
use self::connection::{Connection, MAX_AGE, Origin};
use self::endpoint::{Endpoint, InFlight};
use self::handshake_throttle::HandshakeThrottle;
use crate::descriptors;
use crate::limiter::Limiter;
use crate::tls::Tls;
use crate::{Call, Command, Error, ErrorKind, Gate, Registry, Switch};

const MAX_REDIRECTS: u32 = 5;
/// After broken connections and busy replies together. The gateway tries again in any case.
const MAX_RETRIES: u32 = 2;
/// Before a retry, where the device names no time.
const RETRY_PAUSE: Duration = Duration::from_millis(100);

/// Statuses that show that a command did nothing: the resource has moved, or the request is
/// unacceptable. A 302 may follow a command that was carried out, and a proxy can answer 429
/// or any 5xx after it has passed the command on.
const REFUSALS: [u16; 14] = [301, 307, 308, 401, 403, 404, 405, 406, 411, 412, 413, 414, 415, 428];

type Wire = http::Request<Full<Bytes>>;

#[derive(Clone)]
pub(crate) struct Request<'a> {
    method: Method,
    pub(crate) url: Url,
    pub(crate) headers: HeaderMap,
    body: Bytes,
    gate: Option<&'a dyn Gate>,
    /// Whether it may be sent again when its fate is unknown.
    repeatable: bool,
    may_keep_alive: bool,
    is_prelude: bool,
    leaves_open: bool,
}

impl<'a> Request<'a> {
    pub(crate) fn new(method: Method, url: Url, body: impl Into<Bytes>) -> Self {
        let repeatable = method.is_idempotent();
        let (headers, body) = (HeaderMap::new(), body.into());
        Self {
            method,
            url,
            headers,
            body,
            gate: None,
            repeatable,
            may_keep_alive: true,
            is_prelude: false,
            leaves_open: false,
        }
    }

    /// Marks it as safe to send twice, whatever its method.
    #[must_use]
    pub(crate) fn repeatable(self) -> Self {
        Self { repeatable: true, ..self }
    }

    /// Gives it a connection of its own, which is closed after the reply.
    #[must_use]
    pub(crate) fn without_keep_alive(self) -> Self {
        Self { may_keep_alive: false, ..self }
    }

    /// Marks it as a request that the next one can do without. A busy reply is neither retried
    /// nor holds the next one up, and its connection is left open for that one.
    #[must_use]
    pub(crate) fn prelude(self) -> Self {
        Self { is_prelude: true, ..self }
    }

    /// For a command whose reply can do without a body. It still gets a new connection, but that
    /// is kept for the next reading if it takes the place of one that was being kept.
    #[must_use]
    pub(crate) fn leaving_open(self) -> Self {
        Self { leaves_open: true, ..self }
    }

    /// Marks it as carrying `command`: each copy opens the gate, and is declined
    /// if its status shows that it did nothing. Only an off is ever sent twice blindly.
    #[must_use]
    pub(crate) fn carrying(self, command: Command<'a>) -> Self {
        Self { gate: Some(command.gate), repeatable: command.to == Switch::Off, ..self }
    }

    /// The same for a command that is never sent twice blindly.
    #[must_use]
    pub(crate) fn carrying_once(self, gate: &'a dyn Gate) -> Self {
        Self { gate: Some(gate), repeatable: false, ..self }
    }

    /// Whether a second copy may follow a reply that leaves the fate of the first unknown.
    fn may_resend(&self) -> bool {
        self.repeatable || self.gate.is_none()
    }

    fn follows_redirect(&self, status: StatusCode) -> bool {
        match status.as_u16() {
            301 | 307 | 308 => true,
            302 => self.may_resend(),
            303 => self.method.is_safe(),
            _ => false,
        }
    }

    fn to_wire(&self, url: &Url, keep_alive: bool) -> Result<Wire, Error> {
        let mut request = http::Request::builder()
            .method(&self.method)
            .uri(&url[Position::BeforePath..Position::AfterQuery])
            .header(HOST, &url[Position::BeforeHost..Position::AfterPort])
            .header(USER_AGENT, concat!("fencegate/", env!("CARGO_PKG_VERSION")))
            .header(CONNECTION, if keep_alive { "keep-alive" } else { "close" })
            .body(Full::new(self.body.clone()))
            .map_err(|error| Error::new(ErrorKind::Device, format!("unusable link: {error}")))?;
        request.headers_mut().extend(self.headers.clone());
        Ok(request)
    }
}

pub(crate) struct Response {
    /// Where it came from, after any redirects.
    pub(crate) url: Url,
    pub(crate) status: StatusCode,
    pub(crate) headers: HeaderMap,
    pub(crate) body: Bytes,
}

impl Response {
    pub(crate) fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    /// Resolves a link that came with this response, unless it leaves the origin.
    pub(crate) fn resolve(&self, link: &str) -> Option<Url> {
        let mut url = self.url.join(link).ok()?;
        url.set_fragment(None);
        let same = url.scheme() == self.url.scheme() && url.origin() == self.url.origin();
        (same && !link.is_empty()).then_some(url)
    }

    pub(crate) fn location(&self) -> Option<Url> {
        self.resolve(self.header(LOCATION.as_str())?)
    }

    pub(crate) fn retry_after(&self) -> Option<Duration> {
        let text = self.header(RETRY_AFTER.as_str())?.trim();
        if let Ok(seconds) = text.parse() {
            return Some(Duration::from_secs(seconds));
        }
        let date = |text| jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(text).ok();
        // A BMC's clock is often wrong, so its dates are compared with each other.
        let now = self.header("date").and_then(date).unwrap_or_else(jiff::Timestamp::now);
        date(text)?.duration_since(now).try_into().ok()
    }
}

/// A header value that `Debug` does not show.
pub(crate) fn secret_header(value: &str) -> Option<HeaderValue> {
    let mut value = HeaderValue::from_str(value).ok()?;
    value.set_sensitive(true);
    Some(value)
}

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
    pub(crate) async fn send(&self, request: &Request<'_>, call: &Call) -> Result<Response, Error> {
        let (mut url, mut redirects, mut retries) = (request.url.clone(), 0, 0);
        loop {
            self.throttle.pass(request.gate.is_some(), call).await;
            self.limiter.admit(call).await?;
            let Some(outcome) = self.attempt(request, &url, call).await.transpose() else {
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
                    self.limiter.pause_mainly_routine(response.retry_after().unwrap_or_default());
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
                Err(failure) if failure.retry && may_retry => {}
                Err(failure) => return Err(failure.error),
            }
            retries += 1;
            sleep(pause).await;
        }
    }

    /// Sends one copy of a request that the caller has taken through the limiter.
    pub(crate) async fn send_once(
        &self,
        request: &Request<'_>,
        call: &Call,
    ) -> Result<Response, Error> {
        let wire = request.to_wire(&request.url, false)?;
        let send = async {
            // A cloud's API has many addresses, and names its machine in every request.
            let mut connection = self.connect(None, call).await?;
            exchange(&mut connection, request, wire, &request.url).await
        };
        send.await.map_err(|failure| failure.error)
    }

    /// Puts at most one copy of the request on the wire. `None` means that it failed on
    /// a reused connection, which costs the device neither a retry nor any of its time.
    async fn attempt(
        &self,
        request: &Request<'_>,
        url: &Url,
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
            in_flight.keep_alive = idle.take().is_some();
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

#[cfg(test)]
mod tests {
    use super::*;

    fn response(headers: &[(&'static str, &str)]) -> Response {
        let pair = |&(name, value): &(&str, &str)| (name.parse().unwrap(), value.parse().unwrap());
        Response {
            url: "https://bmc.example/a/b".parse().unwrap(),
            status: StatusCode::SERVICE_UNAVAILABLE,
            headers: headers.iter().map(pair).collect(),
            body: Bytes::new(),
        }
    }

    #[test]
    fn retry_after_is_seconds_or_a_date_on_the_devices_own_clock() {
        let date = ("date", "Thu, 01 Jan 1998 00:00:00 GMT");
        let seconds = |text| response(&[date, ("retry-after", text)]).retry_after();
        assert_eq!(seconds("7"), Some(Duration::from_secs(7)));
        assert_eq!(seconds("Thu, 01 Jan 1998 00:00:30 GMT"), Some(Duration::from_secs(30)));
        assert_eq!(seconds("Wed, 31 Dec 1997 00:00:00 GMT"), None);
        assert_eq!(seconds("-1"), None);
    }

    #[test]
    fn links_resolve_only_within_the_origin() {
        let response = response(&[]);
        let inside = response.resolve("https://BMC.example:443/c#d").unwrap();
        assert_eq!(inside.as_str(), "https://bmc.example/c");
        for link in [
            "",
            "//other.example/c",
            "\\\\other.example/c",
            "http://bmc.example/c",
            "https://bmc.example:8443/c",
            "https://bmc.example@other.example/c",
            "blob:https://bmc.example/c",
        ] {
            assert_eq!(response.resolve(link), None, "{link}");
        }
    }
}
