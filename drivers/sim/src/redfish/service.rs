//! How a BMC answers requests.

use std::collections::{HashMap, VecDeque};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};
use uuid::Uuid;

use super::latency::Latency;
use super::tree::{ROOT, SESSIONS, Tree};
use super::{Counts, Login};
use crate::http::Handler;
use crate::{Command, Machine, Reply, Request};

const LOGGED_REQUESTS: usize = 1000;

type Hook = Box<dyn FnMut(&Request) -> Option<Reply> + Send>;

pub(super) struct Account {
    pub(super) username: String,
    pub(super) password: String,
    pub(super) read_only: bool,
    pub(super) login: Login,
    pub(super) session_slots: usize,
}

pub(super) struct Service {
    pub(super) state: Mutex<State>,
}

pub(super) struct State {
    pub(super) tree: Tree,
    pub(super) account: Account,
    /// Tokens by the session's path.
    pub(super) sessions: HashMap<String, String>,
    pub(super) hooks: Vec<Hook>,
    pub(super) counts: Counts,
    pub(super) log: VecDeque<Request>,
    pub(super) latency: Latency,
    pub(super) refuses_on_for: Duration,
    /// By the path of the reset action.
    last_offs: HashMap<String, Instant>,
}

impl Service {
    pub(super) fn new(tree: Tree, account: Account) -> Self {
        let (sessions, hooks, counts, log, latency, refuses_on_for, last_offs) = Default::default();
        let state = State {
            tree,
            account,
            sessions,
            hooks,
            counts,
            log,
            latency,
            refuses_on_for,
            last_offs,
        };
        Self { state: Mutex::new(state) }
    }
}

impl Handler for Service {
    async fn handle(&self, request: Request) -> Reply {
        let path = request.path.trim_end_matches('/');
        let (machines, due) = {
            let mut state = self.state.lock();
            state.counts.requests += 1;
            if state.log.len() == LOGGED_REQUESTS {
                state.log.pop_front();
            }
            state.log.push_back(request.clone());
            (state.tree.machines_behind(path), state.latency.enqueue(&request))
        };
        if let Some(due) = due {
            sleep_until(due).await;
        }
        if !any_answers(machines).await {
            return Reply::hang_up();
        }
        let mut state = self.state.lock();
        match state.hooks.iter_mut().rev().find_map(|hook| hook(&request)) {
            Some(reply) if reply.after_acting => {
                state.answer(&request, path);
                reply
            }
            Some(reply) => reply,
            None => state.answer(&request, path),
        }
    }
}

/// What machines share fails only when all of them do.
async fn any_answers(machines: Vec<Machine>) -> bool {
    // The usual case needs no task, whose cost would show in the benchmarks.
    if let [only] = &machines[..] {
        return only.answers().await;
    }
    let mut waits: JoinSet<bool> =
        machines.into_iter().map(|machine| async move { machine.answers().await }).collect();
    let mut answers = waits.is_empty();
    while !answers && let Some(result) = waits.join_next().await {
        answers = matches!(result, Ok(true));
    }
    answers
}

impl State {
    fn answer(&mut self, request: &Request, path: &str) -> Reply {
        let body: Value = serde_json::from_str(&request.body).unwrap_or_default();
        let method = request.method.as_str();
        if (method, path) == ("POST", SESSIONS) {
            return self.log_in(&body);
        }
        if (method, path) != ("GET", ROOT) && !self.admits(request) {
            let reply = error(401, "NoValidSession");
            return match self.account.login {
                Login::Sessions => reply,
                _ => reply.header("www-authenticate", "Basic realm=\"BMC\""),
            };
        }
        let reply = match method {
            "GET" => self.tree.get(path).map(|resource| Reply::new(200).json(&resource)),
            "POST" => self.reset(path, &body["ResetType"]).or_else(|| self.control(path, &body)),
            "DELETE" => self.sessions.remove(path).map(|_| Reply::new(204)),
            _ => Some(error(405, "OperationNotAllowed")),
        };
        reply.unwrap_or_else(|| error(404, "ResourceMissingAtURI"))
    }

    fn admits(&mut self, request: &Request) -> bool {
        let Account { username, password, login, .. } = &self.account;
        if *login == Login::None {
            return true;
        }
        if let Some(token) = request.header("x-auth-token") {
            return self.sessions.values().any(|known| known == token);
        }
        let Some(sent) = request.header("authorization").filter(|_| *login != Login::Sessions)
        else {
            return false;
        };
        let right =
            sent == format!("Basic {}", BASE64_STANDARD.encode(format!("{username}:{password}")));
        self.counts.failed_logins += usize::from(!right);
        right
    }

    fn log_in(&mut self, body: &Value) -> Reply {
        let account = &self.account;
        if matches!(account.login, Login::Basic | Login::None) {
            return error(404, "ResourceMissingAtURI");
        }
        if body["UserName"] != account.username || body["Password"] != account.password {
            self.counts.failed_logins += 1;
            return error(401, "ResourceAtUriUnauthorized");
        }
        if self.sessions.len() >= account.session_slots {
            return error(503, "SessionLimitExceeded");
        }
        self.counts.logins += 1;
        let path = format!("{SESSIONS}/{}", self.counts.logins);
        let token = Uuid::new_v4().simple().to_string();
        let reply = Reply::new(201).header("location", &path).header("x-auth-token", &token);
        let reply = reply.json(&json!({"@odata.id": path, "UserName": account.username}));
        self.sessions.insert(path, token);
        reply
    }

    fn control(&mut self, path: &str, body: &Value) -> Option<Reply> {
        let (outlet, resource) = self.tree.outlet_action(path)?;
        if self.account.read_only {
            return Some(error(403, "InsufficientPrivilege"));
        }
        Some(match outlet.control(resource, body) {
            Ok(()) => Reply::new(204),
            Err((status, id)) => error(status, id),
        })
    }

    fn reset(&mut self, path: &str, reset_type: &Value) -> Option<Reply> {
        let (machine, allowed) = self.tree.reset_action(path)?;
        if self.account.read_only {
            return Some(error(403, "InsufficientPrivilege"));
        }
        if allowed.is_some_and(|allowed| !allowed.contains(reset_type)) {
            return Some(error(400, "ActionParameterValueNotInList"));
        }
        let command = match reset_type.as_str() {
            Some("ForceOff") => Command::Off,
            Some("On" | "ForceOn") => Command::On,
            Some("Nmi") => Command::Nmi,
            _ => Command::Other,
        };
        let since_off = self.last_offs.get(path).map(Instant::elapsed);
        if command == Command::On && since_off.is_some_and(|time| time < self.refuses_on_for) {
            return Some(error(409, "ActionParameterValueConflict"));
        }
        if command == Command::Off {
            self.last_offs.insert(path.into(), Instant::now());
        }
        machine.accept(command);
        Some(Reply::new(204))
    }
}

fn error(status: u16, id: &str) -> Reply {
    let info = json!({"MessageId": format!("Base.1.12.{id}")});
    let error = json!({"code": "Base.1.12.GeneralError", "@Message.ExtendedInfo": [info]});
    Reply::new(status).json(&json!({"error": error}))
}
