//! Watches the Lease, takes it once it has stood still, and then leads under it.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::ConfigMap;
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep};

use super::client::Object;
use super::lease::{Entry, Identity, Renewer};
use super::writer::Writer;
use super::{Cluster, Stored, room};
use crate::engine::StoreError;
use crate::rules::{Changes, Records};
use crate::store::shared::{Candidate, LockError, Session, Vote, host_name};

const RENEWAL_INTERVAL: Duration = Duration::from_secs(1);
const POLL_INTERVAL: Duration = Duration::from_millis(500);
/// How often an idle leader looks whether the state is still there.
const CHECK_INTERVAL: Duration = Duration::from_secs(3);

pub struct LeaseCandidate {
    cluster: Cluster,
    identity: Identity,
    sighting: Option<Sighting>,
    /// The version of a state that cannot be led, and why. It is not read again until it changes.
    refused: Option<(Option<String>, StoreError)>,
    may_hold_lease: bool,
}

/// One version of the Lease.
struct Sighting {
    version: String,
    /// When it has stood still for its whole length.
    expires: Instant,
    /// It has followed an earlier version, so its writer was alive a moment ago.
    is_renewal: bool,
}

impl LeaseCandidate {
    pub fn new(cluster: Cluster) -> Self {
        let identity = Identity { host: host_name(), process: uuid::Uuid::new_v4().to_string() };
        Self { cluster, identity, sighting: None, refused: None, may_hold_lease: false }
    }

    /// The state, if it is fit to be led. It is made only if nothing tells of an earlier one.
    async fn state(&mut self) -> Result<Stored, StoreError> {
        let client = &self.cluster.client;
        if let Some((version, cause)) = &self.refused
            && client.version(Object::State).await? == *version
        {
            return Err(cause.clone());
        }
        let mut found: Option<ConfigMap> = client.get(Object::State).await?;
        if found.is_none() && self.cluster.newest.lock().is_none() {
            found = Some(client.create(Object::State).await?);
        }
        let found = found.unwrap_or_default();
        let stored = self.cluster.examine(&found);
        let cause = stored.as_ref().err().cloned();
        self.refused = cause.map(|cause| (found.metadata.resource_version, cause));
        stored
    }

    /// Notes the version that was just read. `None` once it has expired; until then, whether it
    /// is a renewal.
    fn sight(&mut self, lease: &Entry) -> Option<bool> {
        let now = Instant::now();
        let earlier = self.sighting.take_if(|known| known.version != lease.version);
        let sighting = self.sighting.get_or_insert_with(|| Sighting {
            version: lease.version.clone(),
            // Deleting or editing the Lease does not stop its holder any sooner.
            expires: earlier.as_ref().map_or(now, |it| it.expires).max(now + lease.length),
            is_renewal: earlier.is_some(),
        });
        (now < sighting.expires).then_some(sighting.is_renewal)
    }
}

#[async_trait]
impl Candidate for LeaseCandidate {
    async fn stand(&mut self) -> Result<Vote, StoreError> {
        let lease = match Entry::read(&self.cluster).await? {
            Some(lease) => lease,
            None => {
                self.state().await?;
                self.cluster.client.create::<Lease>(Object::Lease).await?.into()
            }
        };
        let is_running = self.sight(&lease);
        let is_known = lease.witness.clone().is_none_or(|mark| self.cluster.note(mark));
        let other = lease.holder.as_ref().filter(|_| !lease.is_held_by(&self.identity));
        if let (Some(other), Some(is_renewal)) = (other, is_running) {
            self.may_hold_lease = false;
            // A standby that would refuse the state must not look ready.
            if !is_known || self.refused.is_some() {
                self.state().await?;
            }
            let name = other.host.clone();
            return Ok(if is_renewal { Vote::Lost(name) } else { Vote::Undecided(name) });
        }

        let found = self.state().await?;
        // A leader that resigns leaves a witness. Without one, the Lease was deleted under it.
        let is_blank = lease.holder.is_none() && lease.witness.is_none();
        if is_blank && found.snapshot.mark().is_some() && is_running.is_some() {
            return Ok(Vote::Undecided("nobody".into()));
        }
        self.may_hold_lease = true;
        let cluster = self.cluster.clone();
        let mut renewer = Renewer::new(cluster.clone(), self.identity.clone(), lease.version);
        let ends = match renewer.renew().await {
            Ok(ends) => ends,
            Err(LockError::Lost) => return Ok(Vote::Undecided("another gateway".into())),
            Err(LockError::Store(error) | LockError::Unwritable(error)) => return Err(error),
        };
        let writer = Mutex::new(Writer::new(cluster.clone(), found));
        let (renewer, lasting_bytes) = (Mutex::new(renewer), AtomicUsize::new(0));
        Ok(Vote::Won(Arc::new(LeaseSession { cluster, renewer, writer, lasting_bytes }), ends))
    }

    fn pause(&self) -> Duration {
        let left = |it: &Sighting| it.expires.checked_duration_since(Instant::now());
        self.sighting.as_ref().and_then(left).map_or(POLL_INTERVAL, |it| it.min(POLL_INTERVAL))
    }

    async fn resign(&mut self) {
        // Twice, since a last renewal may land between the read and the write.
        for _ in 0..2 {
            if !self.may_hold_lease {
                return;
            }
            let Ok(Some(lease)) = Entry::read(&self.cluster).await else { return };
            self.may_hold_lease = lease.is_held_by(&self.identity)
                && matches!(lease.vacate(&self.cluster).await, Ok(false));
        }
    }
}

struct LeaseSession {
    cluster: Cluster,
    renewer: Mutex<Renewer>,
    writer: Mutex<Writer>,
    lasting_bytes: AtomicUsize,
}

#[async_trait]
impl Session for LeaseSession {
    fn renewal_interval(&self) -> Duration {
        RENEWAL_INTERVAL
    }

    async fn renew(&self) -> Result<Instant, LockError> {
        self.renewer.lock().await.renew().await
    }

    async fn open(&self) -> Result<Records, LockError> {
        let mut writer = self.writer.lock().await;
        writer.claim().await?;
        self.lasting_bytes.store(room::lasting_bytes(writer.records()), Ordering::Relaxed);
        Ok(writer.records().clone())
    }

    async fn commit(&self, changes: &Changes) -> Result<(), LockError> {
        let mut writer = self.writer.lock().await;
        let outcome = writer.commit(changes).await;
        self.lasting_bytes.store(room::lasting_bytes(writer.records()), Ordering::Relaxed);
        outcome
    }

    async fn disturbed(&self) {
        loop {
            sleep(CHECK_INTERVAL).await;
            // Not under the lock, so that a slow read holds up no commit.
            let Ok(version) = self.cluster.client.version(Object::State).await else { continue };
            let Ok(mut writer) = self.writer.try_lock() else { continue };
            if let Err(LockError::Lost) = writer.verify(version).await {
                return;
            }
        }
    }

    fn alarm(&self) -> Option<StoreError> {
        self.cluster.alarm()
    }

    fn check_room(&self) -> Result<(), StoreError> {
        room::check(self.lasting_bytes.load(Ordering::Relaxed))
    }

    fn latency(&self) -> Duration {
        self.cluster.client.latency()
    }
}
