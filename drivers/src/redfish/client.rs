//! Requests to a Redfish service, logged in.
//!
//! Basic authentication goes first and unasked, since it needs no session slot and newer
//! iDRACs offer no challenge. One session then serves all devices that share the endpoint and
//! the account. Where Basic works, it fills in whenever no session is open.

use std::sync::Arc;

use http::{HeaderValue, Method};
use secrecy::ExposeSecret;
use serde_json::{Value, json};
use url::Url;

use super::account::{Login, Session};
use super::reply::{Reply, bad_reply};
use super::service::{Link, Root, SESSIONS, Service};
use crate::http::{Request, secret_header};
use crate::login::Attempt;
use crate::secrets::Secrets;
use crate::{Call, Error, ErrorKind, Switch};

/// Tried after the root's own link. iDRAC8 takes logins only at the second.
const SESSION_PATHS: [&str; 2] = [SESSIONS, "/redfish/v1/Sessions"];

/// How often a driver sends an off again that was lost or turned away for the moment.
pub(super) const OFF_RETRIES: u32 = 2;

/// How a request that presented the credentials ended.
enum Outcome {
    Answered(Box<Reply>),
    Rejected(String),
    Lapsed,
}

pub(super) struct Client {
    pub(super) http: crate::http::Client,
    pub(super) service: Arc<Service>,
}

pub(super) fn request<'a>(method: Method, url: &Url, body: Option<Value>) -> Request<'a> {
    let json = HeaderValue::from_static("application/json");
    let text = body.as_ref().map(Value::to_string).unwrap_or_default();
    let mut request = Request::new(method, url.clone(), text);
    request.headers.insert("accept", json.clone());
    request.headers.insert("odata-version", HeaderValue::from_static("4.0"));
    request.headers.insert("cache-control", HeaderValue::from_static("no-cache"));
    if body.is_some() {
        request.headers.insert("content-type", json);
    }
    request
}

/// Whether to send a command again that has ended in `error`, once the device has shown that it
/// is still the same.
pub(super) fn is_lost_off(to: Switch, error: &Error) -> bool {
    to == Switch::Off && error.kind() == ErrorKind::Unreachable
}

impl Client {
    pub(super) fn secrets(&self) -> &Secrets {
        &self.service.account.secrets
    }

    pub(super) fn username(&self) -> Option<&str> {
        self.service.account.user.as_ref().map(|user| user.name.as_str())
    }

    pub(super) fn url(&self, link: Option<&Link>) -> Option<Url> {
        Some(link?.on(&self.service))
    }

    /// Reads a resource.
    pub(super) async fn get(&self, url: &Url, call: &Call) -> Result<Reply, Error> {
        self.send(&request(Method::GET, url, None), call).await?.into_resource(self.secrets())
    }

    /// Asks for something right after a request that worked.
    /// Some BMCs deny a resource with a 401, which here does not count against the password.
    pub(super) async fn peek(&self, url: &Url, call: &Call) -> Result<Reply, Error> {
        let login = self.service.account.login();
        self.send_as(&login, &request(Method::GET, url, None), call).await
    }

    /// The service root's links. The root needs no login, so it proves nothing about the password.
    pub(super) async fn root(&self, call: &Call) -> Result<Arc<Root>, Error> {
        match self.open_root(call).await {
            Err(error) if matches!(error.kind(), ErrorKind::Auth | ErrorKind::Refused) => {
                Ok(self.keep_root(&self.get(&self.service.root_url, call).await?))
            }
            result => result,
        }
    }

    /// Where the chassis are listed. The standard path saves a request for the root.
    pub(super) fn chassis_list(&self) -> Option<Url> {
        match &*self.service.root.lock() {
            Some(root) => self.url(root.chassis.as_ref()),
            None => self.service.root_url.join("Chassis").ok(),
        }
    }

    /// Makes a request, unless it would delay a fence or outlast the call.
    pub(super) async fn in_spare_time<T>(
        &self,
        call: &Call,
        request: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        let postponed = || Error::new(ErrorKind::Busy, "postponed to the next check");
        if self.http.would_delay_fencing() {
            return Err(postponed());
        }
        self.http.optional(call, request).await.ok_or_else(postponed)?
    }

    pub(super) fn forget_root(&self) {
        *self.service.root.lock() = None;
    }

    async fn open_root(&self, call: &Call) -> Result<Arc<Root>, Error> {
        if let Some(root) = self.service.root.lock().clone() {
            return Ok(root);
        }
        // The root may come quickly from a BMC that is slow over all that needs a login. So its
        // connection is kept only if another reply has shown the BMC's pace.
        let mut request = request(Method::GET, &self.service.root_url, None);
        if self.http.reply_time().is_zero() {
            request = request.without_keep_alive();
        }
        let response = self.http.send(&request, call).await?;
        Ok(self.keep_root(&Reply::from(response).into_resource(self.secrets())?))
    }

    fn keep_root(&self, reply: &Reply) -> Arc<Root> {
        self.service.root.lock().insert(Root::of(reply).into()).clone()
    }

    /// Sends a request, logging in as needed. Rejected credentials are an error; any other reply is not.
    pub(super) async fn send(&self, request: &Request<'_>, call: &Call) -> Result<Reply, Error> {
        let Some(username) = self.username() else {
            return Ok(self.http.send(request, call).await?.into());
        };
        self.service.account.guard.retrying(|| self.send_logged_in(username, request, call)).await
    }

    async fn send_logged_in(
        &self,
        username: &str,
        request: &Request<'_>,
        call: &Call,
    ) -> Result<Reply, Error> {
        // A session can lapse under a request, and its successor under the retry.
        for _ in 0..3 {
            let attempt = self.service.account.guard.attempt(call).await?;
            match self.present(&attempt, request, call).await {
                Ok(Outcome::Answered(reply)) => {
                    // An error may come before the login is checked.
                    if reply.http.status.is_success() {
                        attempt.accepted();
                    } else {
                        attempt.undecided();
                    }
                    return Ok(*reply);
                }
                Ok(Outcome::Rejected(why)) => {
                    let cause = format!("the device rejected the login as `{username}`{why}");
                    return Err(attempt.rejected(&cause));
                }
                Ok(Outcome::Lapsed) => attempt.lapsed(),
                Err(error) => {
                    attempt.undecided();
                    return Err(error);
                }
            }
        }
        Err(Error::new(ErrorKind::Busy, "the device keeps ending the session")
            .with_remedy("enable Basic authentication, or give the gateway an account of its own"))
    }

    async fn present(
        &self,
        attempt: &Attempt<'_>,
        request: &Request<'_>,
        call: &Call,
    ) -> Result<Outcome, Error> {
        if let Login::Session(session) = self.service.account.login() {
            let reply = self.send_as(&Login::Session(session.clone()), request, call).await?;
            if !reply.is_unauthenticated() {
                return Ok(Outcome::Answered(reply.into()));
            }
            self.service.account.abandon(&session);
        }
        if self.service.account.login() == Login::Basic {
            let reply = self.send_as(&Login::Basic, request, call).await?;
            if !reply.is_unauthenticated() {
                return Ok(Outcome::Answered(reply.into()));
            }
            // Trying a session costs a second failed login if the password is wrong. So it is
            // tried only where the BMC may have Basic authentication switched off.
            let challenge = reply.http.header("www-authenticate").unwrap_or_default();
            let offers_basic = challenge.to_ascii_lowercase().contains("basic");
            if !attempt.is_trial()
                || attempt.is_quick_retry()
                || (offers_basic && attempt.follows_rejection())
            {
                return Ok(Outcome::Rejected(reply.explanation(self.secrets())));
            }
            self.service.account.replace_login(&Login::Basic, Login::TrySession);
        }
        if !attempt.is_trial() {
            return Ok(Outcome::Lapsed);
        }
        // For its link to the sessions.
        self.open_root(call).await.ok();
        let login = match self.log_in(std::convert::identity, call).await? {
            Ok(session) => self.adopt(session, call).await,
            Err(why) => {
                self.service.account.replace_login(&Login::TrySession, Login::Basic);
                return Ok(Outcome::Rejected(why));
            }
        };
        let reply = self.send_as(&login, request, call).await?;
        Ok(match reply.is_unauthenticated() {
            true => Outcome::Rejected(reply.explanation(self.secrets())),
            false => Outcome::Answered(reply.into()),
        })
    }

    async fn send_as(
        &self,
        login: &Login,
        request: &Request<'_>,
        call: &Call,
    ) -> Result<Reply, Error> {
        let mut request = request.clone();
        let basic = self.service.account.user.as_ref().and_then(|user| user.basic.as_ref());
        match (login, basic) {
            (Login::Basic, Some(basic)) => request.headers.insert("authorization", basic.clone()),
            (Login::Session(own), _) => request.headers.insert("x-auth-token", own.token.clone()),
            _ => None,
        };
        let response = self.http.send(&request, call).await?;
        if response.status.is_success() {
            self.service.account.has_worked(login);
        }
        Ok(response.into())
    }

    /// Deletes a session that was given up, and opens one if Basic is in use. A slow BMC gets
    /// only one of the two at a time.
    pub(super) async fn replace_basic(&self, call: &Call) -> Result<(), Error> {
        if let Some(session) = self.service.account.take_abandoned() {
            self.delete(session, call).await;
            if self.http.is_slow() {
                return Ok(());
            }
        }
        if self.service.account.try_session() {
            let refused = |why| Error::new(ErrorKind::Refused, format!("no session is given{why}"));
            let session = self.log_in(Request::prelude, call).await?.map_err(refused)?;
            self.adopt(session, call).await;
        }
        Ok(())
    }

    /// Opens a session. The inner error explains a rejection.
    async fn log_in(
        &self,
        mark: fn(Request<'static>) -> Request<'static>,
        call: &Call,
    ) -> Result<Result<Arc<Session>, String>, Error> {
        let Some(user) = &self.service.account.user else {
            return Ok(Err(String::new()));
        };
        let linked =
            self.service.root.lock().as_ref().and_then(|root| self.url(root.sessions.as_ref()));
        let usual = SESSION_PATHS.iter().filter_map(|path| self.service.root_url.join(path).ok());
        let usual = usual.filter(|url| linked.as_ref() != Some(url));
        let urls: Vec<Url> = linked.clone().into_iter().chain(usual).collect();
        for url in urls {
            let body = json!({"UserName": user.name, "Password": user.password.expose_secret()});
            let request = mark(request(Method::POST, &url, Some(body)));
            let reply = Reply::from(self.http.send(&request, call).await?);
            match reply.status() {
                200..300 => return self.session(&reply).map(Ok),
                404 | 405 | 501 => {}
                _ if reply.is_busy() => return Err(reply.error(self.secrets())),
                // Until a session has worked, even a 500 may stand for a failed login.
                500.. if self.service.account.login() == Login::Lapsed => {
                    return Err(reply.error(self.secrets()));
                }
                _ => return Ok(Err(reply.explanation(self.secrets()))),
            }
        }
        Ok(Err(String::new()))
    }

    fn session(&self, reply: &Reply) -> Result<Arc<Session>, Error> {
        let text = reply.http.header("x-auth-token").unwrap_or_default();
        let token = secret_header(text).filter(|token| !token.is_empty());
        let token =
            token.ok_or_else(|| bad_reply("the device opened a session without a token"))?;
        self.secrets().add_token(text);
        let url = reply.http.location().or_else(|| reply.link(&reply.json));
        Ok(Session { token, link: url.as_ref().map(Link::to) }.into())
    }

    /// Keeps a new session, unless a call that overtook this one has opened one too.
    async fn adopt(&self, session: Arc<Session>, call: &Call) -> Login {
        let kept = self.service.account.adopt(&session);
        if kept != Login::Session(session.clone()) {
            self.delete(session, call).await;
        }
        kept
    }

    pub(super) async fn log_out(&self, call: &Call) {
        for session in self.service.account.take_sessions() {
            self.delete(session, call).await;
        }
    }

    async fn delete(&self, session: Arc<Session>, call: &Call) {
        let Some(url) = self.url(session.link.as_ref()) else { return };
        let mut request = request(Method::DELETE, &url, None).prelude();
        request.headers.insert("x-auth-token", session.token.clone());
        if let Err(error) = self.http.send(&request, call).await {
            tracing::debug!(%error, "a Redfish session is left to lapse");
        }
    }
}
