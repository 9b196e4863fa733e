//! Leader election on a Lease. Every claim names the version that it replaces,
//! and time is measured only on this process's monotonic clock.

mod holder;

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures::FutureExt;
use futures::future::Fuse;
use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::ResourceExt;
use kube::api::{Api, Patch, PatchParams, PostParams};
use parking_lot::Mutex;
use serde_json::json;
use tokio::time::{Instant, sleep, sleep_until, timeout_at};

pub use self::holder::LEASE_TIME;
pub use self::holder::identity;
use self::holder::{OtherHolder, holder};
use super::cluster::{ApiError, limited, renewal_stored_at};
use crate::metrics::Readiness;

pub const LEASE_NAME: &str = "fencegate-controller";
/// A leader stops this long after it began its last successful renewal.
const RENEW_DEADLINE: Duration = Duration::from_secs(8);
const RENEW_INTERVAL: Duration = Duration::from_secs(2);
const POLL_INTERVAL: Duration = Duration::from_secs(1);
/// Enough for an API server that takes 3 s, and short enough for a second try within
/// `RENEW_DEADLINE` with one that is quick.
const CALL_TIME: Duration = Duration::from_secs(4);

/// A leader that should make way sets this annotation to `WANTED`, and a standby answers with
/// `READY` and the leader's name. To leave without an answer would only start the silence of all nodes anew.
const SUCCESSOR: &str = "fencegate.io/successor";
const WANTED: &str = "wanted";
const READY: &str = "ready to follow";
/// Two controllers on silent nodes must not pass the lead back and forth.
const TIME_ASIDE: Duration = Duration::from_secs(10 * 60);

/// What a standby has seen counts for this long before its term. That covers a takeover.
const MAX_HINDSIGHT: Duration = Duration::from_secs(15);

/// Until when this process may act as leader. It passes by itself, even in a frozen process.
pub struct LeaseDeadline {
    until: Mutex<Instant>,
    in_touch_since: Mutex<Instant>,
    /// When the election was won, by the API server's clock.
    pub won_at: Option<Timestamp>,
    wants_successor: AtomicBool,
}

impl LeaseDeadline {
    /// A standby's.
    pub fn past() -> Self {
        let (until, in_touch_since) = (Instant::now().into(), Instant::now().into());
        Self { until, in_touch_since, won_at: None, wants_successor: false.into() }
    }

    pub fn is_valid(&self) -> bool {
        Instant::now() < *self.until.lock()
    }

    /// While this is asked for, the term ends as soon as a standby can take over.
    pub fn ask_for_successor(&self, wanted: bool) {
        self.wants_successor.store(wanted, Ordering::Relaxed);
    }

    /// Since when every renewal, and each look as a standby before, has reached the API server.
    pub fn in_touch_since(&self) -> Instant {
        *self.in_touch_since.lock()
    }
}

pub struct Election {
    leases: Api<Lease>,
    identity: String,
    other_holder: OtherHolder,
    deadline: Option<Arc<LeaseDeadline>>,
    /// The Lease as this process has just written it, so that a renewal is a single request.
    written: Option<Lease>,
    /// When it last made way for a successor.
    made_way: Option<Instant>,
    /// How the latest look at the Lease went.
    readiness: Arc<Mutex<Readiness>>,
}

impl Election {
    pub fn new(client: kube::Client, namespace: &str, identity: &str) -> Self {
        let leases = Api::namespaced(client, namespace);
        let readiness = Arc::new(Mutex::new(Err("it has not reached the API server yet".into())));
        Self {
            leases,
            identity: identity.into(),
            other_holder: OtherHolder::default(),
            deadline: None,
            written: None,
            made_way: None,
            readiness,
        }
    }

    /// Tells whether this process leads or could.
    pub fn readiness(&self) -> impl Fn() -> Readiness + Clone + use<> {
        let readiness = Arc::clone(&self.readiness);
        move || readiness.lock().clone()
    }

    /// Waits until this process leads. `until_off` returns once the node that it is given is
    /// known to be off. A leader there will not renew, so its Lease need not run out.
    pub async fn win<F: Future<Output = ()>>(
        &mut self,
        until_off: impl Fn(String) -> F,
    ) -> Arc<LeaseDeadline> {
        let (mut last_error, mut in_touch_since) = (None, Instant::now());
        let (mut watched, mut death) = (None, pin!(Fuse::terminated()));
        loop {
            if self.made_way.is_some_and(|since| since.elapsed() < LEASE_TIME) {
                self.vacate().await;
                sleep(LEASE_TIME).await;
            }
            match self.claim().await {
                Ok(Some(began)) => {
                    let earliest = began.checked_sub(MAX_HINDSIGHT).unwrap_or(in_touch_since);
                    let deadline = LeaseDeadline {
                        until: (began + RENEW_DEADLINE).into(),
                        in_touch_since: in_touch_since.max(earliest).into(),
                        won_at: self
                            .written
                            .as_ref()
                            .and_then(|it| renewal_stored_at(&it.metadata)),
                        wants_successor: false.into(),
                    };
                    return Arc::clone(self.deadline.insert(Arc::new(deadline)));
                }
                Ok(None) | Err(ApiError::Conflict) => last_error = None,
                Err(error) => {
                    if last_error.as_ref() != Some(&error) {
                        tracing::warn!("cannot take part in the election: {error}");
                    }
                    (last_error, in_touch_since) = (Some(error), Instant::now());
                }
            }
            if watched != self.other_holder.whereabouts() {
                watched = self.other_holder.whereabouts();
                death.set(watched.clone().map_or_else(Fuse::terminated, |(node, last_change)| {
                    let off = until_off(node);
                    sleep_until(last_change + RENEW_INTERVAL).then(|()| off).fuse()
                }));
            }
            tokio::select! {
                () = sleep(POLL_INTERVAL) => {}
                () = &mut death => self.other_holder.mark_off(),
            }
        }
    }

    /// Renews the Lease, and returns once the lead is lost.
    pub async fn keep(&mut self, deadline: &LeaseDeadline) {
        let mut in_contact = true;
        loop {
            let until = *deadline.until.lock();
            let renewal = async {
                match in_contact {
                    true => sleep_until(until - RENEW_DEADLINE + RENEW_INTERVAL).await,
                    false => sleep(POLL_INTERVAL / 2).await,
                }
                match self.claim().await {
                    // Someone else has written the Lease. The next try reads it first.
                    Err(ApiError::Conflict) => self.claim().await,
                    outcome => outcome,
                }
            };
            let renewed =
                match timeout_at(until, renewal).await.ok().filter(|_| deadline.is_valid()) {
                    Some(Ok(Some(began))) => {
                        *deadline.until.lock() = began + RENEW_DEADLINE;
                        true
                    }
                    Some(Err(error)) => {
                        tracing::warn!("cannot renew the leader's Lease: {error}");
                        false
                    }
                    Some(Ok(None)) | None => return self.expire(),
                };
            if !(renewed && in_contact) {
                *deadline.in_touch_since.lock() = Instant::now();
            }
            in_contact = renewed;
        }
    }

    /// Lets a standby take over at once.
    pub async fn resign(&mut self) {
        if self.deadline.is_some() {
            self.expire();
            self.vacate().await;
        }
    }

    async fn vacate(&self) {
        let vacate = async {
            let mut lease = self.leases.get(LEASE_NAME).await?;
            if holder(&lease) == Some(&self.identity) {
                lease.spec.get_or_insert_default().holder_identity = None;
                self.leases.replace(LEASE_NAME, &PostParams::default(), &lease).await?;
            }
            Ok(())
        };
        if let Err(error) = limited(CALL_TIME * 2, vacate).await {
            tracing::warn!("cannot hand the leader's Lease over, so it must run out: {error}");
        }
    }

    fn expire(&mut self) {
        if let Some(deadline) = self.deadline.take() {
            *deadline.until.lock() = Instant::now();
        }
    }

    /// Gives the time at which the successful write began, or `None` if another should lead.
    async fn claim(&mut self) -> Result<Option<Instant>, ApiError> {
        let outcome = self.take_lease().await;
        *self.readiness.lock() = match &outcome {
            Ok(Some(_)) => Ok("leader"),
            Ok(None) | Err(ApiError::Conflict) => Ok("standby"),
            Err(error) => Err(format!("cannot take part in the election: {error}")),
        };
        outcome
    }

    /// Takes or renews the Lease, unless another holds it.
    async fn take_lease(&mut self) -> Result<Option<Instant>, ApiError> {
        let found = match self.written.take() {
            None => limited(CALL_TIME, self.leases.get_opt(LEASE_NAME)).await?,
            written => written,
        };
        let has_left = self.other_holder.has_left(found.as_ref(), &self.identity, Instant::now());
        let exists = found.is_some();
        let mut lease = found.unwrap_or_default();
        if !has_left {
            return self.offer_to_succeed(&lease).await.map(|()| None);
        }
        let answer = lease.annotations_mut().remove(SUCCESSOR);
        // A slow API server can end the term before the answer is read, so it counts without one.
        let is_holder = holder(&lease) == Some(&self.identity);
        if is_holder && answer == Some(format!("{READY} {}", self.identity)) {
            tracing::warn!("this controller's own node is to be fenced; making way for another");
            self.made_way = Some(Instant::now());
            return Ok(None);
        }
        if self.deadline.as_ref().is_some_and(|it| it.wants_successor.load(Ordering::Relaxed)) {
            lease.annotations_mut().insert(SUCCESSOR.into(), WANTED.into());
        }
        let now = Some(MicroTime(Timestamp::now()));
        lease.metadata.name = Some(LEASE_NAME.into());
        let spec = lease.spec.get_or_insert_default();
        if spec.holder_identity.replace(self.identity.clone()).as_ref() != Some(&self.identity) {
            spec.acquire_time.clone_from(&now);
            spec.lease_transitions =
                Some(spec.lease_transitions.map_or(0, |n| n.saturating_add(1)));
        }
        spec.renew_time = now;
        spec.lease_duration_seconds = LEASE_TIME.as_secs().try_into().ok();
        let (params, began) = (PostParams::default(), Instant::now());
        let written = match exists {
            true => limited(CALL_TIME, self.leases.replace(LEASE_NAME, &params, &lease)).await?,
            false => limited(CALL_TIME, self.leases.create(&params, &lease)).await?,
        };
        self.written = Some(written);
        Ok(Some(began))
    }

    async fn offer_to_succeed(&self, lease: &Lease) -> Result<(), ApiError> {
        let is_willing = self.made_way.is_none_or(|since| since.elapsed() >= TIME_ASIDE);
        let is_wanted = lease.annotations().get(SUCCESSOR).is_some_and(|it| it == WANTED);
        if let Some(leader) = holder(lease).filter(|_| is_willing && is_wanted) {
            // It names no version, since the leader may renew faster than a standby reads and writes.
            let answer =
                json!({"metadata": {"annotations": {SUCCESSOR: format!("{READY} {leader}")}}});
            let (params, patch) = (PatchParams::default(), Patch::Merge(answer));
            limited(CALL_TIME, self.leases.patch(LEASE_NAME, &params, &patch)).await?;
        }
        Ok(())
    }
}
