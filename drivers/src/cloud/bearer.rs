//! OAuth access tokens, and the JSON APIs that take them.

use std::time::Duration;

use async_trait::async_trait;
use http::header::{AUTHORIZATION, CONTENT_LENGTH, CONTENT_TYPE};
use http::{HeaderValue, Method, StatusCode};
use serde_json::Value;
use url::{Url, form_urlencoded};

use super::{Api, CredentialCache, Expiring, Issuer, check_trust_applies, service_url};
use crate::http::{Request, Response, secret_header};
use crate::json::text;
use crate::login::LoginGuard;
use crate::secrets::Secrets;
use crate::{Call, Command, DeviceSpec, Error, ErrorKind, Registry, SpecError, SpecField};

/// The value of an `Authorization` header.
pub(crate) type Token = Expiring<HeaderValue>;

/// One way to an access token.
#[async_trait]
pub(crate) trait TokenSource: Send + Sync {
    async fn fetch(&self, secrets: &Secrets, call: &Call) -> Result<Token, Error>;

    /// Whether it presents the same secret each time, so that a rejection will last.
    fn has_fixed_secret(&self) -> bool;
}

/// Sends requests in the name of one account.
pub(crate) struct Bearer {
    source: Box<dyn TokenSource>,
    cache: CredentialCache<HeaderValue>,
    guard: LoginGuard,
}

/// How a request passes the API's quota.
#[derive(Clone, Copy)]
pub(crate) enum Admission<'a> {
    Plain,
    /// A [`Batcher`](super::Batcher) has already waited for the quota.
    Admitted,
    Command(Command<'a>),
    /// [`Api::admit`] has already waited for the quota.
    AdmittedCommand(Command<'a>),
}

impl Bearer {
    pub(crate) fn new(source: impl TokenSource + 'static, secrets: Secrets) -> Self {
        let cache = CredentialCache::new(secrets);
        Self { source: Box::new(source), cache, guard: LoginGuard::default() }
    }

    /// The cloud's text, fit for an error message.
    pub(crate) fn quote(&self, text: &str) -> String {
        self.cache.secrets.quote(text)
    }

    /// Returns any reply but a 401. A token may be revoked, so the first one fetches another.
    pub(crate) async fn send(
        &self,
        api: &Api,
        mut request: Request<'_>,
        mut admission: Admission<'_>,
        call: &Call,
    ) -> Result<Response, Error> {
        let mut renewed = false;
        loop {
            let token = self.cache.get(call, self.log_in(call)).await?;
            request.headers.insert(AUTHORIZATION, HeaderValue::clone(&token));
            let response = match admission {
                Admission::Plain => api.send(&request, call).await,
                Admission::Admitted => {
                    admission = Admission::Plain;
                    api.send_admitted(&request, call).await
                }
                Admission::Command(command) => api.command(request.clone(), command, call).await,
                Admission::AdmittedCommand(command) => {
                    admission = Admission::Command(command);
                    api.command_admitted(request.clone(), command, call).await
                }
            }?;
            if response.status != StatusCode::UNAUTHORIZED {
                return Ok(response);
            }
            let cause = self.quote(text(&json(&response)["error"]["message"]));
            let error = Error::new(ErrorKind::Auth, format!("the API rejects the token: {cause}"))
                .with_remedy("check that the `credentials` belong to this cloud and account");
            self.cache.reject(&token, &error);
            if std::mem::replace(&mut renewed, true) {
                return Err(error);
            }
        }
    }

    async fn log_in(&self, call: &Call) -> Result<Token, Error> {
        if !self.source.has_fixed_secret() {
            return self.source.fetch(&self.cache.secrets, call).await;
        }
        self.guard.retrying(|| self.present_secret(call)).await
    }

    async fn present_secret(&self, call: &Call) -> Result<Token, Error> {
        let attempt = self.guard.attempt(call).await?;
        let fetched = self.source.fetch(&self.cache.secrets, call).await;
        match &fetched {
            Ok(_) => attempt.accepted(),
            Err(error) if error.kind() == ErrorKind::Auth => {
                return Err(attempt.rejected(&error.to_string()));
            }
            Err(_) => attempt.undecided(),
        }
        fetched
    }
}

/// The token or metadata service at `url`. `what` names the setting that holds it.
pub(crate) fn issuer(
    what: &str,
    url: &str,
    spec: &DeviceSpec,
    registry: &mut Registry,
) -> Result<Issuer, SpecError> {
    let url = service_url(url).map_err(|why| SpecError::credentials(format!("{what}: {why}")))?;
    let api = spec.endpoint.as_deref().and_then(|api| Url::parse(api).ok());
    Issuer::new(url, api.as_ref(), &spec.trust, registry)
}

/// Returns only a successful reply.
pub(crate) async fn ask(
    issuer: &Issuer,
    request: &reqwest::Request,
    secrets: &Secrets,
    call: &Call,
) -> Result<Response, Error> {
    let host = issuer.url.host_str().unwrap_or_default();
    let remedy =
        "check the device's `credentials`; without any, the machine's own identity is used";
    let failed = |kind, cause: String| {
        Error::new(kind, format!("no token from {host}: {cause}")).with_remedy(remedy)
    };
    let response = issuer.send(request, call).await;
    let response = response.map_err(|error| failed(error.kind(), error.to_string()))?;
    let kind = match response.status.as_u16() {
        200 => return Ok(response),
        400 | 401 | 403 => ErrorKind::Auth,
        // Azure's metadata service says 404 and 410 while it is being updated.
        404 | 410 | 429 | 500.. => ErrorKind::Busy,
        _ => ErrorKind::Device,
    };
    let body = json(&response);
    let words = [&body["error"], &body["error_description"], &body["error"]["message"]];
    let words = secrets.quote(words.map(text).join(" ").trim());
    Err(failed(kind, format!("{} {words}", response.status.as_u16())))
}

pub(crate) async fn token_for_form(
    issuer: &Issuer,
    fields: &[(&str, &str)],
    secrets: &Secrets,
    call: &Call,
) -> Result<Token, Error> {
    let body = form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish();
    let mut request = issuer.request(Method::POST);
    let content_type = HeaderValue::from_static("application/x-www-form-urlencoded");
    request.headers_mut().insert(CONTENT_TYPE, content_type);
    *request.body_mut() = Some(body.into());
    read_token(&ask(issuer, &request, secrets, call).await?, secrets)
}

/// Reads OAuth's `access_token` and `expires_in`.
fn read_token(response: &Response, secrets: &Secrets) -> Result<Token, Error> {
    let body = json(response);
    let number = |key| body[key].as_u64().or_else(|| text(&body[key]).parse().ok());
    let now = server_time(response).unwrap_or_else(jiff::Timestamp::now).as_second();
    // A metadata service hands out a token that it has kept, so the shorter time holds.
    let until_end = number("expires_on").map(|end| end.saturating_sub(now.unsigned_abs()));
    let seconds = number("expires_in").into_iter().chain(until_end).min();
    token(text(&body["access_token"]), seconds.map(Duration::from_secs), secrets)
}

/// The identity of the machine that the gateway runs on.
pub(crate) struct MetadataService {
    pub(crate) issuer: Issuer,
    /// What the service demands of every request.
    pub(crate) header: (&'static str, &'static str),
}

#[async_trait]
impl TokenSource for MetadataService {
    async fn fetch(&self, secrets: &Secrets, call: &Call) -> Result<Token, Error> {
        let mut request = self.issuer.request(Method::GET);
        request.headers_mut().insert(self.header.0, HeaderValue::from_static(self.header.1));
        read_token(&ask(&self.issuer, &request, secrets, call).await?, secrets)
    }

    fn has_fixed_secret(&self) -> bool {
        false
    }
}

pub(crate) fn token(
    access_token: &str,
    lifetime: Option<Duration>,
    secrets: &Secrets,
) -> Result<Token, Error> {
    let header = secret_header(&format!("Bearer {access_token}"));
    let Some((value, lifetime)) = header.zip(lifetime).filter(|_| !access_token.is_empty()) else {
        return Err(Error::new(
            ErrorKind::Device,
            "the token service gave no token, or no lifetime",
        )
        .with_remedy("check the URL of the token service"));
    };
    secrets.add_token(access_token);
    Ok(Token { value, lifetime })
}

/// The URL of the API without a closing slash, from the device's `endpoint` or else `default`.
pub(crate) fn endpoint(spec: &DeviceSpec, default: &str) -> Result<Url, SpecError> {
    let wrong = |why: String| SpecError::new(SpecField::Endpoint, format!("`endpoint`: {why}"));
    let url = service_url(spec.endpoint.as_deref().unwrap_or(default)).map_err(wrong)?;
    if url.path() != "/" || url.query().is_some() {
        return Err(wrong(format!("give only the scheme, host and port, as in {default}")));
    }
    check_trust_applies(&url, &spec.trust)?;
    Ok(url)
}

/// Splits an address from its only option, which is `?NAME=true` or `?NAME=false`.
pub(crate) fn split_option<'a>(address: &'a str, name: &str) -> Result<(&'a str, bool), SpecError> {
    let Some((address, query)) = address.split_once('?') else { return Ok((address, false)) };
    match query.strip_prefix(name) {
        Some("=true") => Ok((address, true)),
        Some("=false") => Ok((address, false)),
        _ => {
            let message = format!("the only option of this address is `?{name}=true`");
            Err(SpecError::new(SpecField::Address, message))
        }
    }
}

/// A POST. Both clouds want its length, even if that is 0.
pub(crate) fn post(url: Url, content_type: &'static str, body: String) -> Request<'static> {
    let length = HeaderValue::from(body.len());
    let mut request = Request::new(Method::POST, url, body);
    request.headers.insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    request.headers.insert(CONTENT_LENGTH, length);
    request
}

/// The body, or `null` if it is not JSON.
pub(crate) fn json(response: &Response) -> Value {
    serde_json::from_slice(&response.body).unwrap_or_default()
}

/// The cloud's own clock, which is the one that its timestamps can be compared with.
pub(crate) fn server_time(response: &Response) -> Option<jiff::Timestamp> {
    jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(response.header("date")?).ok()
}
