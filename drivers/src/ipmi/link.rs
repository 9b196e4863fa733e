//! A session on its socket, shared by all calls.
//!
//! Calls do not take turns: each sends its own requests, and a task hands out the
//! replies. The task closes the session once it is *retired* and no call has a
//! [`Lease`] on it. It is retired when it is idle, when a request goes unanswered,
//! and when it runs out of sequence numbers.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use ipmi_rs_core::connection::{Message, Response};
use parking_lot::Mutex;
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep, timeout};

use super::commands::{ChassisControl, Request, close_session, turned_away};
use super::guid::{Guid, GuidQuery};
use super::session::{RequestId, Session};
use super::suite::Suite;
use super::wire::{FIRST_WAIT, LATER_WAIT, LONGEST_WAIT, SendPermit, Wire};
use crate::{Call, Error, ErrorKind, Gate, Switch, Urgency, descriptors};

/// Outlasts the pause in the watch on a held machine, but is a small part of that between probes.
const IDLE_TIME: Duration = Duration::from_secs(3);
/// A slow BMC is read less often, and its login costs more. BMCs end an idle session after 60 s.
const MAX_IDLE_TIME: Duration = Duration::from_secs(45);
/// A logout must not hold up a shutdown; the session lapses anyway.
pub(super) const LOGOUT_TIME: Duration = Duration::from_secs(3);
/// A BMC ignores a session that it has forgotten. Two unanswered copies suggest that.
pub(super) const PATIENCE: Duration = FIRST_WAIT.saturating_add(LATER_WAIT);
const BUSY_RETRIES: u32 = 2;
const BUSY_PAUSE: Duration = Duration::from_millis(250);

pub(super) enum Failure {
    /// The session is of no more use, but a new one may be.
    Lapsed,
    /// No copy of a request was answered in time, which most often means the same.
    Unanswered,
    Error(Error),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Error(error)
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Error(error) => error,
            Failure::Lapsed | Failure::Unanswered => {
                Self::new(ErrorKind::Unreachable, "the session with the BMC broke")
                    .with_remedy("try again; if this recurs, check the network and the BMC")
            }
        }
    }
}

pub(super) struct Link {
    wire: Wire,
    state: Mutex<State>,
    usage: watch::Sender<Usage>,
    guid: GuidQuery,
}

struct State {
    session: Session,
    waiting: HashMap<RequestId, Waiter>,
}

/// Where the reply to one copy of a request goes.
struct Waiter {
    sent: Instant,
    replies: mpsc::UnboundedSender<Response>,
}

struct Usage {
    leases: usize,
    retired: bool,
}

/// One call's use of a link.
pub(super) struct Lease {
    link: Arc<Link>,
    /// After how much silence the session counts as lapsed. `None` waits for the whole call.
    pub(super) patience: Option<Duration>,
}

impl Link {
    /// Starts the link's task, which keeps `token` until the session is closed.
    pub(super) fn start(wire: Wire, session: Session, token: watch::Receiver<()>) -> Lease {
        let state = State { session, waiting: HashMap::new() };
        let usage = watch::Sender::new(Usage { leases: 1, retired: false });
        let link = Arc::new(Self { wire, state: state.into(), usage, guid: GuidQuery::default() });
        let lease = Lease { link: link.clone(), patience: None };
        tokio::spawn(async move {
            tokio::select! {
                () = link.dispatch_replies() => {}
                () = link.close_when_unused() => {}
            }
            drop(token);
        });
        lease
    }

    /// `None` once it is retired.
    pub(super) fn lease(self: Arc<Self>) -> Option<Lease> {
        let granted = self.usage.send_if_modified(|usage| {
            usage.leases += usize::from(!usage.retired);
            !usage.retired
        });
        let patience = Some(PATIENCE.max(self.wire.times.timeout()));
        granted.then(|| Lease { link: self, patience })
    }

    pub(super) fn retire(&self) {
        self.usage.send_modify(|usage| usage.retired = true);
    }

    async fn dispatch_replies(&self) {
        loop {
            let Ok(datagram) = self.wire.receive().await else {
                self.retire();
                self.state.lock().waiting.clear();
                // An error that does not go away must not spin.
                sleep(FIRST_WAIT).await;
                continue;
            };
            let mut state = self.state.lock();
            if let Some((request_id, reply)) = state.session.unseal(&datagram)
                && let Some(waiter) = state.waiting.remove(&request_id)
            {
                self.wire.times.note(waiter.sent.elapsed());
                waiter.replies.send(reply).ok();
            }
        }
    }

    async fn close_when_unused(&self) {
        let mut changes = self.usage.subscribe();
        // A call that takes a lease just as the link is retired keeps it open.
        while !changes.wait_for(|usage| usage.leases == 0).await.is_ok_and(|usage| usage.retired) {
            let idle_time = MAX_IDLE_TIME.min(IDLE_TIME + 2 * self.wire.times.timeout());
            if descriptors::are_scarce() || timeout(idle_time, changes.changed()).await.is_err() {
                self.retire();
            }
        }
        let call = Call::new(Urgency::Routine, LOGOUT_TIME);
        let request = close_session(self.state.lock().session.bmc_id);
        if self.repeat(request, Some(LOGOUT_TIME), &call).await.is_err() {
            tracing::debug!("an IPMI session is left to lapse");
        }
    }

    /// Sends copies of a harmless request until one is answered.
    async fn repeat(
        &self,
        request: Message,
        patience: Option<Duration>,
        call: &Call,
    ) -> Result<Response, Failure> {
        let mut waited = Duration::ZERO;
        let within_patience = |wait: &Duration| {
            let goes_on = patience.is_none_or(|patience| waited < patience);
            waited += *wait;
            goes_on
        };
        let waits = self.waits(FIRST_WAIT).take_while(within_patience);
        Exchange::new(self, request).run(waits, None, call).await
    }

    /// Sends copies of a request that the BMC may ignore, for exactly `limit`. Silence then says
    /// nothing about the session, which stays open.
    async fn repeat_optional(
        &self,
        request: Message,
        mut limit: Duration,
        call: &Call,
    ) -> Result<Response, Failure> {
        let waits = self.waits(FIRST_WAIT).map_while(|wait| {
            let wait = wait.min(limit);
            limit -= wait;
            (!wait.is_zero()).then_some(wait)
        });
        let mut exchange = Exchange::new(self, request);
        let reply = exchange.run(waits, None, call).await;
        exchange.keeps_session |= matches!(reply, Err(Failure::Unanswered));
        reply
    }

    /// The wait after each copy of a request. They double, from at least `first`.
    fn waits(&self, first: Duration) -> impl Iterator<Item = Duration> + use<> {
        let first = first.max(self.wire.times.timeout());
        std::iter::successors(Some(first), move |wait| {
            Some(LONGEST_WAIT.min(wait.saturating_mul(2)).max(first))
        })
    }
}

impl Lease {
    pub(super) fn link(&self) -> &Arc<Link> {
        &self.link
    }

    pub(super) fn suite(&self) -> Suite {
        self.link.state.lock().session.suite()
    }

    pub(super) fn offers_ipmi_1_5(&self) -> bool {
        self.link.wire.offers_ipmi_1_5
    }

    /// How long this BMC's reply may take before it counts as lost.
    pub(super) fn reply_timeout(&self) -> Duration {
        self.link.wire.times.timeout()
    }

    pub(super) fn has_asked_for_guid(&self) -> bool {
        !self.link.guid.is_new()
    }

    pub(super) async fn ask_for_guid(&self, call: &Call) -> Result<Guid, Failure> {
        self.link.guid.ask(self, call).await
    }

    /// Asks something that switches nothing.
    pub(super) async fn ask<R: Request>(
        &self,
        request: R,
        call: &Call,
    ) -> Result<R::Output, Failure> {
        Ok(self.try_ask(request, None, call).await??)
    }

    /// The same, with an error in the BMC's reply kept apart from a failure to get a reply.
    /// A `limit` on the wait is for a request that the BMC may ignore.
    pub(super) async fn try_ask<R: Request>(
        &self,
        request: R,
        limit: Option<Duration>,
        call: &Call,
    ) -> Result<Result<R::Output, Error>, Failure> {
        let mut retries = 0;
        loop {
            let reply = match limit {
                Some(limit) => self.link.repeat_optional(request.into(), limit, call).await?,
                None => self.link.repeat(request.into(), self.patience, call).await?,
            };
            match R::interpret(&reply) {
                Err(error) if error.kind() == ErrorKind::Busy && retries < BUSY_RETRIES => {}
                answer => return Ok(answer),
            }
            retries += 1;
            sleep(BUSY_PAUSE * retries).await;
        }
    }

    /// Sends a power command, opening `gate` for each copy.
    pub(super) async fn control(
        &self,
        command: ChassisControl,
        gate: &dyn Gate,
        call: &Call,
    ) -> Result<(), Error> {
        // Every copy of a power-on delays the next fence, so only the gateway repeats one.
        // A second NMI can ruin the dump that the first has begun.
        let wait = match command {
            ChassisControl::Power(Switch::Off) => LATER_WAIT,
            ChassisControl::Power(Switch::On) | ChassisControl::Nmi => Duration::MAX,
        };
        let mut exchange = Exchange::new(&self.link, command.into());
        let reply = exchange.run(self.link.waits(wait), Some(gate), call).await?;
        // Of several copies, another may have been carried out.
        if exchange.copies.len() == 1 && turned_away(&reply) {
            gate.declined();
        }
        ChassisControl::interpret(&reply)
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.link.usage.send_modify(|usage| usage.leases -= 1);
    }
}

/// A request that waits for the reply to any of its copies.
struct Exchange<'a> {
    link: &'a Link,
    request: Message,
    /// Each has a number of its own, so that a reply shows how long the BMC took.
    copies: Vec<RequestId>,
    first_sent: Option<Instant>,
    /// It was answered, or need not be.
    keeps_session: bool,
}

impl<'a> Exchange<'a> {
    fn new(link: &'a Link, request: Message) -> Self {
        Self { link, request, copies: Vec::new(), first_sent: None, keeps_session: false }
    }

    /// Sends a copy before each of the `waits`, until a reply comes.
    async fn run(
        &mut self,
        mut waits: impl Iterator<Item = Duration>,
        gate: Option<&dyn Gate>,
        call: &Call,
    ) -> Result<Response, Failure> {
        let link = self.link;
        let (sender, mut replies) = mpsc::unbounded_channel();
        // Only the link keeps senders, so the channel closes if the link drops its waiters.
        let weak_sender = sender.downgrade();
        let mut first_sender = Some(sender);
        let reply = loop {
            let wait = waits.next().ok_or(Failure::Unanswered)?;
            let turn = tokio::select! {
                biased;
                late = replies.recv() => break late,
                turn = link.wire.turn(call) => turn?,
            };
            let Some(sender) = first_sender.take().or_else(|| weak_sender.upgrade()) else {
                break replies.recv().await;
            };
            let fresh = link.state.lock().session.assign_id(&self.request);
            let Some(request_id) = fresh.or(self.copies.last().copied()) else {
                link.retire();
                break None;
            };
            if let Some(gate) = gate {
                gate.open().await?;
            }
            if !self.send(request_id, sender, turn) {
                gate.inspect(|gate| gate.declined());
                link.retire();
                break None;
            }
            if let Ok(in_time) = timeout(wait, replies.recv()).await {
                break in_time;
            }
        };
        let reply = reply.ok_or(Failure::Lapsed)?;
        self.keeps_session = true;
        call.answered();
        Ok(reply)
    }

    /// Says whether the copy went out.
    fn send(
        &mut self,
        request_id: RequestId,
        replies: mpsc::UnboundedSender<Response>,
        turn: SendPermit,
    ) -> bool {
        // Sealed and sent under one lock, so that packets leave in the order of their numbers.
        let mut state = self.link.state.lock();
        let datagram = state.session.seal(&self.request, request_id);
        let went_out = datagram.is_ok_and(|datagram| turn.send(&datagram).is_ok());
        if went_out {
            let sent = Instant::now();
            state.waiting.insert(request_id, Waiter { sent, replies });
            self.copies.push(request_id);
            self.first_sent.get_or_insert(sent);
        }
        went_out
    }
}

impl Drop for Exchange<'_> {
    fn drop(&mut self) {
        self.link.state.lock().waiting.retain(|request_id, _| !self.copies.contains(request_id));
        // If every call is dropped before its `patience` ends, only this retires a dead session.
        let is_overdue = |sent: Instant| sent.elapsed() >= self.link.wire.times.timeout();
        if !self.keeps_session && self.first_sent.is_some_and(is_overdue) {
            self.link.retire();
        }
    }
}
