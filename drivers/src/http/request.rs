//! A request, and what may be done with it: whether it is repeated, redirected or kept alive.

use bytes::Bytes;
use http::header::{CONNECTION, HOST, USER_AGENT};
use http::{HeaderMap, HeaderValue, Method, StatusCode};
use http_body_util::Full;
use url::{Position, Url};

use crate::{Command, Error, ErrorKind, Gate, Switch};

pub(super) type Wire = http::Request<Full<Bytes>>;

#[derive(Clone)]
pub(crate) struct Request<'a> {
    method: Method,
    pub(crate) url: Url,
    pub(crate) headers: HeaderMap,
    body: Bytes,
    pub(super) gate: Option<&'a dyn Gate>,
    /// Whether it may be sent again when its fate is unknown.
    pub(super) repeatable: bool,
    pub(super) may_keep_alive: bool,
    pub(super) is_prelude: bool,
    pub(super) leaves_open: bool,
    names_its_machine: bool,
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
            names_its_machine: false,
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

    /// For a command whose reply can do without a body. Its connection is kept for the next
    /// reading, if one was being kept before.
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

    /// For a command that would do nothing on any other server.
    #[must_use]
    pub(crate) fn naming_its_machine(self) -> Self {
        Self { names_its_machine: true, ..self }
    }

    /// Whether it may go to whoever has the address after a connection has broken. One cause of
    /// a break is that the address has moved to another machine.
    pub(super) fn may_follow_a_break(&self) -> bool {
        self.gate.is_none() || self.names_its_machine
    }

    /// Whether a second copy may follow a reply that leaves the fate of the first unknown.
    pub(super) fn may_resend(&self) -> bool {
        self.repeatable || self.gate.is_none()
    }

    pub(super) fn follows_redirect(&self, status: StatusCode) -> bool {
        match status.as_u16() {
            301 | 307 | 308 => true,
            302 => self.may_resend(),
            303 => self.method.is_safe(),
            _ => false,
        }
    }

    pub(super) fn to_wire(&self, url: &Url, keep_alive: bool) -> Result<Wire, Error> {
        let user_agent = HeaderValue::from_static(concat!("fencegate/", env!("CARGO_PKG_VERSION")));
        let connection = HeaderValue::from_static(if keep_alive { "keep-alive" } else { "close" });
        let mut request = http::Request::builder()
            .method(&self.method)
            .uri(&url[Position::BeforePath..Position::AfterQuery])
            .header(HOST, &url[Position::BeforeHost..Position::AfterPort])
            .header(USER_AGENT, user_agent)
            .header(CONNECTION, connection)
            .body(Full::new(self.body.clone()))
            .map_err(|error| Error::new(ErrorKind::Device, format!("unusable link: {error}")))?;
        request.headers_mut().extend(self.headers.clone());
        Ok(request)
    }
}

/// A header value that `Debug` does not show.
pub(crate) fn secret_header(value: &str) -> Option<HeaderValue> {
    let mut value = HeaderValue::from_str(value).ok()?;
    value.set_sensitive(true);
    Some(value)
}
