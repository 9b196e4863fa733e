//! One account on one endpoint, and the way in which it is logged in.

use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use http::HeaderValue;
use parking_lot::Mutex;
use secrecy::{ExposeSecret, SecretString};
use tokio::time::Instant;

use super::service::Link;
use crate::http::secret_header;
use crate::login::LoginGuard;
use crate::secrets::Secrets;

/// How long Basic authentication goes on after a session could not be opened, or did not work.
const SESSION_RETRY: Duration = Duration::from_secs(10 * 60);

/// A user name and its password, which many BMCs may have in common.
pub(super) struct User {
    pub(super) name: String,
    pub(super) password: SecretString,
    pub(super) basic: Option<HeaderValue>,
    secrets: Secrets,
}

impl User {
    pub(super) fn new(name: &str, password: &SecretString) -> Self {
        let encoded = BASE64_STANDARD.encode(format!("{name}:{}", password.expose_secret()));
        Self {
            name: name.into(),
            password: password.clone(),
            basic: secret_header(&format!("Basic {encoded}")),
            secrets: Secrets::default()
                .with(password.expose_secret())
                .with(encoded.trim_end_matches('=')),
        }
    }
}

#[derive(Default)]
pub(super) struct Account {
    pub(super) user: Option<Arc<User>>,
    pub(super) secrets: Secrets,
    pub(super) guard: LoginGuard,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    login: Login,
    basic_works: bool,
    /// A session that the BMC has turned away. If it did so by mistake, the slot is still taken.
    abandoned: Option<Arc<Session>>,
    /// When a session was last asked for in place of Basic, unless it has worked since.
    session_tried: Option<Instant>,
}

#[derive(Clone, Default, PartialEq)]
pub(super) enum Login {
    #[default]
    Basic,
    /// Basic failed, and a session has yet to work.
    TrySession,
    Session(Arc<Session>),
    /// Only sessions work, and none is open.
    Lapsed,
}

#[derive(PartialEq)]
pub(super) struct Session {
    pub(super) token: HeaderValue,
    pub(super) link: Option<Link>,
}

impl Account {
    pub(super) fn new(user: Option<Arc<User>>) -> Self {
        let secrets = user.as_ref().map(|user| user.secrets.without_tokens()).unwrap_or_default();
        Self { user, secrets, ..Self::default() }
    }

    pub(super) fn login(&self) -> Login {
        self.state.lock().login.clone()
    }

    /// Changes the way of logging in, unless another call already has.
    pub(super) fn replace_login(&self, old: &Login, new: Login) {
        let mut state = self.state.lock();
        if state.login == *old {
            state.login = new;
        }
    }

    /// Notes that a request has succeeded with `login`.
    pub(super) fn has_worked(&self, login: &Login) {
        let mut state = self.state.lock();
        match login {
            Login::Basic => state.basic_works = true,
            _ => state.session_tried = None,
        }
    }

    /// Keeps a new session, unless another call has opened one too. Returns the login in force.
    pub(super) fn adopt(&self, session: &Arc<Session>) -> Login {
        let mut state = self.state.lock();
        state.basic_works &= state.login != Login::TrySession;
        if !matches!(state.login, Login::Session(_)) {
            state.login = Login::Session(session.clone());
        }
        state.login.clone()
    }

    /// Stops using a session, unless another call already has.
    pub(super) fn abandon(&self, session: &Arc<Session>) {
        let mut state = self.state.lock();
        if matches!(&state.login, Login::Session(own) if own == session) {
            state.login = if state.basic_works { Login::Basic } else { Login::Lapsed };
            state.abandoned = Some(Arc::clone(session));
        }
    }

    pub(super) fn take_abandoned(&self) -> Option<Arc<Session>> {
        self.state.lock().abandoned.take()
    }

    /// Stops using any session, and returns those that are left to delete.
    pub(super) fn take_sessions(&self) -> Vec<Arc<Session>> {
        let earlier = self.take_abandoned();
        if let Login::Session(session) = self.login() {
            self.abandon(&session);
        }
        self.take_abandoned().into_iter().chain(earlier).collect()
    }

    /// Whether there is a session to delete or to open.
    pub(super) fn has_session_to_tend(&self) -> bool {
        let has_abandoned = self.state.lock().abandoned.is_some();
        has_abandoned || self.is_session_due()
    }

    /// Whether to ask for a session in place of Basic now. If so, that counts as a try.
    pub(super) fn try_session(&self) -> bool {
        let is_due = self.is_session_due();
        if is_due {
            self.state.lock().session_tried = Some(Instant::now());
        }
        is_due
    }

    fn is_session_due(&self) -> bool {
        let is_accepted = self.guard.is_accepted();
        let state = self.state.lock();
        is_accepted
            && state.login == Login::Basic
            && state.session_tried.is_none_or(|at| at.elapsed() >= SESSION_RETRY)
    }
}
