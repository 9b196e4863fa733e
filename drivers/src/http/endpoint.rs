//! What the requests to one `host:port` know of each other: how fast it answers, and whether
//! a connection may be kept for the next reading.
//!
//! Some BMCs serve one connection at a time, and one that is kept open would make
//! them look silent to all others. So one is kept only while it is the gateway's
//! sole connection to its endpoint, and any other request closes it.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};

use super::connection::{Connection, Origin};
use crate::observed::Observed;
use crate::{Call, Urgency, descriptors};

/// Outlasts the pause between a fence's readings, also on a busy gateway, where a
/// new handshake for each would make it busier still. A held machine is read less often.
const MAX_IDLE: Duration = Duration::from_millis(1500);
/// How long an endpoint that failed under keep-alive gets a new connection for each request.
const NO_REUSE_TIME: Duration = Duration::from_secs(10 * 60);
/// From this reply time on, an endpoint counts as slow. Its connections are not kept: that would
/// save little, and a slow reply could be mistaken for a device that ignores a reused connection.
const SLOW_REPLY: Duration = Duration::from_secs(2);
/// Covers the pause between two of a fence's requests.
const FENCING_GAP: Duration = Duration::from_secs(2);
/// About how long a machine takes to carry a command out.
const SWITCHING_TIME: Duration = Duration::from_secs(2);

/// What all clients of one `host:port` share.
#[derive(Default)]
pub(super) struct Endpoint {
    state: Mutex<State>,
    /// When the request was sent that got the latest slow reply.
    slow_replies: Observed<Option<Instant>>,
}

#[derive(Default)]
struct State {
    in_flight: usize,
    idle: Option<Idle>,
    /// A task is waiting to close the idle connection.
    has_closer: bool,
    reuse_failed_at: Option<Instant>,
    /// How long the latest reply took.
    reply_time: Duration,
    fencing_in_flight: usize,
    last_fencing_reply: Option<Instant>,
    last_command: Option<Instant>,
}

impl Endpoint {
    pub(super) fn reply_time(&self) -> Duration {
        self.state.lock().reply_time
    }

    pub(super) fn is_slow(&self) -> bool {
        self.reply_time() >= SLOW_REPLY
    }

    /// Renews `call`'s limit with each slow reply to a request from before `sent`. A device that
    /// serves one request at a time is not silent while it works through those ahead of this one.
    pub(super) async fn renew_while_queued(&self, sent: Instant, call: &Call) -> Infallible {
        let mut changed = self.slow_replies.changed();
        loop {
            changed.await;
            changed = self.slow_replies.changed();
            if self.slow_replies.lock().is_some_and(|other| other <= sent) {
                call.answered();
            }
        }
    }

    /// Closes the idle connection, if it is `owner`'s.
    pub(super) fn hang_up(&self, owner: &Arc<Origin>) {
        self.state.lock().idle.take_if(|idle| Arc::ptr_eq(&idle.owner, owner));
    }

    async fn close_when_idle(self: Arc<Self>, first_look: Instant) {
        let mut next_look = Some(first_look);
        while let Some(due) = next_look {
            sleep_until(due).await;
            let mut state = self.state.lock();
            state.idle.take_if(|idle| idle.since.elapsed() >= MAX_IDLE);
            next_look = state.idle.as_ref().map(|idle| idle.since + MAX_IDLE);
            state.has_closer = next_look.is_some();
        }
    }

    /// Gives each request a new connection, for a while.
    pub(super) fn stop_reuse(&self) {
        self.state.lock().reuse_failed_at = Some(Instant::now());
    }

    pub(super) fn note_command(&self) {
        self.state.lock().last_command = Some(Instant::now());
    }

    pub(super) fn was_just_commanded(&self) -> bool {
        self.state.lock().last_command.is_some_and(|at| at.elapsed() < SWITCHING_TIME)
    }

    /// Whether a fencing request is under way, or has just ended.
    pub(super) fn is_fencing(&self) -> bool {
        let state = self.state.lock();
        state.fencing_in_flight > 0
            || state.last_fencing_reply.is_some_and(|at| at.elapsed() < FENCING_GAP)
    }
}

struct Idle {
    connection: Box<Connection>,
    /// Another client may not trust the certificate that this one has accepted.
    owner: Arc<Origin>,
    since: Instant,
}

impl State {
    fn may_keep(&self) -> bool {
        self.in_flight == 1
            && self.reply_time < SLOW_REPLY
            && self.reuse_failed_at.is_none_or(|since| since.elapsed() > NO_REUSE_TIME)
            && !descriptors::are_scarce()
    }
}

/// One request in flight to an endpoint, from before it connects until it has its reply.
pub(super) struct InFlight<'a> {
    endpoint: &'a Arc<Endpoint>,
    origin: &'a Arc<Origin>,
    is_fencing: bool,
    pub(super) keep_alive: bool,
    /// If the request is dropped while this is set, the device may be unable to do keep-alive.
    pub(super) awaits_reply: bool,
}

impl<'a> InFlight<'a> {
    /// Also gives the idle connection, if the request `may_share` one and it is fit for use.
    pub(super) fn begin(
        endpoint: &'a Arc<Endpoint>,
        origin: &'a Arc<Origin>,
        may_share: bool,
        urgency: Urgency,
    ) -> (Self, Option<Box<Connection>>) {
        let is_fencing = urgency == Urgency::Fencing;
        let (keep_alive, idle) = {
            let mut state = endpoint.state.lock();
            state.in_flight += 1;
            state.fencing_in_flight += usize::from(is_fencing);
            (may_share && state.may_keep(), state.idle.take())
        };
        let fits =
            |idle: &Idle| Arc::ptr_eq(&idle.owner, origin) && idle.since.elapsed() < MAX_IDLE;
        let mut connection = idle.filter(fits).map(|idle| idle.connection);
        let connection = connection.take_if(|it| keep_alive && it.is_reusable());
        (Self { endpoint, origin, is_fencing, keep_alive, awaits_reply: false }, connection)
    }

    /// Ends it with a connection that has just given its reply.
    pub(super) fn end(mut self, mut connection: Box<Connection>, sent: Instant) {
        self.awaits_reply = false;
        connection.replies += 1;
        self.endpoint.state.lock().reply_time = sent.elapsed();
        if self.endpoint.is_slow() {
            self.endpoint.slow_replies.change(|latest| *latest = Some(sent));
        }
        if !(self.keep_alive && connection.is_reusable()) {
            return;
        }
        let mut state = self.endpoint.state.lock();
        if state.may_keep() {
            let (owner, since) = (Arc::clone(self.origin), Instant::now());
            state.idle = Some(Idle { connection, owner, since });
            if !std::mem::replace(&mut state.has_closer, true) {
                tokio::spawn(Arc::clone(self.endpoint).close_when_idle(since + MAX_IDLE));
            }
        }
    }
}

impl Drop for InFlight<'_> {
    fn drop(&mut self) {
        let mut state = self.endpoint.state.lock();
        state.in_flight -= 1;
        if self.is_fencing {
            state.fencing_in_flight -= 1;
            state.last_fencing_reply = Some(Instant::now());
        }
        if self.keep_alive && self.awaits_reply {
            state.reuse_failed_at = Some(Instant::now());
        }
    }
}
