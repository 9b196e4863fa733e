//! What the election needs from a store that several gateways share.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use tokio::time::{Instant, sleep};

use super::etcd::{self, Etcd};
use super::kubernetes::{self, Cluster};
use crate::engine::StoreError;
use crate::rules::{Changes, Records};

/// Clones share their connections.
#[derive(Clone)]
pub enum SharedStore {
    Etcd(Etcd),
    Kubernetes(Cluster),
}

impl SharedStore {
    pub fn candidate(&self) -> Box<dyn Candidate> {
        match self {
            Self::Etcd(etcd) => Box::new(etcd::EtcdCandidate::new(etcd.clone())),
            Self::Kubernetes(cluster) => Box::new(kubernetes::LeaseCandidate::new(cluster.clone())),
        }
    }

    /// Keeps the [`alarm`](Self::alarm) up to date, and never returns. An idle gateway writes no
    /// record, so it would otherwise learn of a full store or a lost right from its next fence.
    pub async fn probe_writes(self) {
        loop {
            match &self {
                Self::Etcd(etcd) => etcd.probe_writes().await,
                Self::Kubernetes(cluster) => cluster.probe_writes().await,
            }
            let is_spared = matches!(self, Self::Kubernetes(_)) && self.alarm().is_none();
            sleep(Duration::from_secs(if is_spared { 10 } else { 1 })).await;
        }
    }

    /// Why the store would refuse a write, if it has said so.
    pub fn alarm(&self) -> Option<StoreError> {
        match self {
            Self::Etcd(etcd) => etcd.alarm(),
            Self::Kubernetes(cluster) => cluster.alarm(),
        }
    }

    pub fn corrupt(&self, cause: StoreError) -> StoreError {
        match self {
            Self::Etcd(_) => etcd::corrupt(cause),
            Self::Kubernetes(_) => kubernetes::corrupt(cause),
        }
    }
}

/// One process's attempts to take the lead when nobody has it.
#[async_trait]
pub trait Candidate: Send {
    /// Looks who leads, and stands if nobody does. Any earlier term must have stopped its work.
    async fn stand(&mut self) -> Result<Vote, StoreError>;

    /// How long to wait after a vote that it did not win.
    fn pause(&self) -> Duration;

    /// Spares the next leader the wait for the lease to end.
    async fn resign(&mut self);
}

pub enum Vote {
    /// Unless it is renewed, another may lead from this time on.
    Won(Arc<dyn Session>, Instant),
    /// To the leader of this name.
    Lost(String),
    /// The leader of this name may be dead. Only more looks can tell.
    Undecided(String),
}

/// The store as the winner of one vote uses it.
#[async_trait]
pub trait Session: Send + Sync {
    fn renewal_interval(&self) -> Duration;

    /// Returns the earliest time at which the lease can now end.
    async fn renew(&self) -> Result<Instant, LockError>;

    /// All that earlier leaders wrote. None of them can write afterwards.
    async fn open(&self) -> Result<Records, LockError>;

    /// Writes all of the changes or none. With no changes, it still checks the lead.
    async fn commit(&self, changes: &Changes) -> Result<(), LockError>;

    /// Returns if the open state is deleted or replaced in a way that no renewal would show.
    async fn disturbed(&self) {
        std::future::pending().await
    }

    fn alarm(&self) -> Option<StoreError>;

    /// Fails while the state is too large to take on more.
    fn check_room(&self) -> Result<(), StoreError> {
        Ok(())
    }

    /// How long a request has lately taken, if the lease is lengthened to match.
    fn latency(&self) -> Duration {
        Duration::ZERO
    }
}

/// Why work that needs the lead has failed.
pub enum LockError {
    /// Its lease has ended, and another process may hold it.
    Lost,
    /// What this term holds in memory can never be written, so the term must end.
    Unwritable(StoreError),
    Store(StoreError),
}

impl From<StoreError> for LockError {
    fn from(error: StoreError) -> Self {
        Self::Store(error)
    }
}

/// In a pod, this is the pod's name.
pub(super) fn host_name() -> String {
    let name = std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default();
    name.trim().into()
}
