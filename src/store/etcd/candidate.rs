//! Takes the lock under a lease of etcd's, and keeps that lease alive.

use std::process;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use tokio::sync::Mutex;
use tokio::time::Instant;

use super::Etcd;
use super::lock::{Holder, Lock};
use super::writer::Writer;
use crate::engine::StoreError;
use crate::rules::{Changes, Records};
use crate::store::shared::{Candidate, LockError, Session, Vote, host_name};

/// Long enough to outlast an election within etcd, short enough for a takeover within 5 s.
const LEASE: Duration = Duration::from_secs(3);
const RENEWAL_INTERVAL: Duration = Duration::from_millis(300);
const POLL_INTERVAL: Duration = Duration::from_millis(200);

pub struct EtcdCandidate {
    etcd: Etcd,
    lock: Lock,
    /// How the other gateways name this one while it leads.
    name: String,
    /// The latest lease that this process has stood with.
    lease: Option<i64>,
}

impl EtcdCandidate {
    pub fn new(etcd: Etcd) -> Self {
        let name = format!("{} (process {})", host_name(), process::id()).trim().into();
        Self { lock: Lock::new(etcd.clone()), etcd, name, lease: None }
    }
}

#[async_trait]
impl Candidate for EtcdCandidate {
    async fn stand(&mut self) -> Result<Vote, StoreError> {
        match self.lock.holder().await? {
            Some(holder) if Some(holder.lease) != self.lease => return Ok(Vote::Lost(holder.name)),
            Some(_) => self.resign().await,
            None => {}
        }
        let asked = Instant::now();
        let lease = self.etcd.grant_lease(LEASE.as_secs().cast_signed()).await?;
        self.lease = Some(lease);
        Ok(match self.lock.try_acquire(&self.name, lease).await? {
            Some(holder) if holder.lease == lease => {
                let writer = Mutex::new(Writer::new(self.etcd.clone(), holder.clone()));
                let session = EtcdSession { etcd: self.etcd.clone(), holder, writer };
                Vote::Won(Arc::new(session), asked + LEASE)
            }
            Some(holder) => Vote::Lost(holder.name),
            None => Vote::Lost("nobody".into()),
        })
    }

    fn pause(&self) -> Duration {
        POLL_INTERVAL
    }

    async fn resign(&mut self) {
        if let Some(lease) = self.lease {
            self.etcd.revoke_lease(lease).await.ok();
        }
    }
}

struct EtcdSession {
    etcd: Etcd,
    holder: Holder,
    writer: Mutex<Writer>,
}

#[async_trait]
impl Session for EtcdSession {
    fn renewal_interval(&self) -> Duration {
        RENEWAL_INTERVAL
    }

    async fn renew(&self) -> Result<Instant, LockError> {
        let asked = Instant::now();
        self.holder.renew(&self.etcd).await.map(|()| asked + LEASE)
    }

    async fn open(&self) -> Result<Records, LockError> {
        Ok(self.etcd.read().await?)
    }

    async fn commit(&self, changes: &Changes) -> Result<(), LockError> {
        self.writer.lock().await.commit(changes).await
    }

    fn alarm(&self) -> Option<StoreError> {
        self.etcd.alarm()
    }
}
