//! Keeps the records in a cluster's own API server, where several gateways take turns to lead.
//!
//! | Object | Holds |
//! |---|---|
//! | ConfigMap `fencegate-state` | All records, the term that wrote them, and the commit's number |
//! | Lease `fencegate-gateway` | Who leads, and a recent commit's number as a witness |
//!
//! Kubernetes has no transaction across objects, so the ConfigMap alone decides who may write.
//! Each write names the version that it replaces, and a new leader begins by writing its own term
//! into it. The Lease only says when a standby may do that. It is apart because it is written
//! every second, and the ConfigMap can be large.

mod candidate;
mod client;
mod lease;
mod room;
mod snapshot;
mod writer;

use std::sync::Arc;

use fencegate_drivers::printable;
use k8s_openapi::api::core::v1::ConfigMap;
use parking_lot::Mutex;

pub use self::candidate::LeaseCandidate;
use self::client::{Client, Object};
pub use self::room::{MAX_DEVICES, trim};
use self::snapshot::{Mark, Snapshot};
use crate::engine::StoreError;
use crate::rules::Records;

/// One state in one namespace. Clones share their connections.
#[derive(Clone)]
pub struct Cluster {
    client: Arc<Client>,
    /// The newest commit that this process has made, read or seen witnessed.
    newest: Arc<Mutex<Option<Mark>>>,
    /// Why the API server refused the latest [`probe`](Self::probe_writes), if it did.
    alarm: Arc<Mutex<Option<StoreError>>>,
}

/// The state as it was read.
struct Stored {
    version: String,
    snapshot: Snapshot,
}

impl Cluster {
    /// It connects at the first call.
    pub fn new(namespace: &str) -> Result<Self, StoreError> {
        let client = Arc::new(Client::new(namespace)?);
        Ok(Self { client, newest: Arc::default(), alarm: Arc::default() })
    }

    /// The records of one commit, even if the Lease knows of a later one.
    pub async fn read(&self) -> Result<Records, StoreError> {
        let found = self.client.get(Object::State).await?.unwrap_or_default();
        let snapshot = Snapshot::of(&found)?;
        if snapshot.mark().is_none() {
            return Err(StoreError(
                "this namespace holds no state. Check `state.kubernetes` and KUBECONFIG".into(),
            ));
        }
        Ok(snapshot.records)
    }

    /// Finds out by a dry run whether the role and the cluster's admission rules allow a write.
    pub async fn probe_writes(&self) {
        if let Some(outcome) = self.client.accepts_patch(Object::State).await {
            *self.alarm.lock() = outcome.err();
        }
    }

    pub fn alarm(&self) -> Option<StoreError> {
        self.alarm.lock().clone()
    }

    /// Remembers that this commit was made. False if it is of another state than the known one.
    fn note(&self, mark: Mark) -> bool {
        let mut newest = self.newest.lock();
        let known = newest.get_or_insert_with(|| mark.clone());
        if known.state == mark.state {
            known.commit = known.commit.max(mark.commit);
        }
        known.state == mark.state
    }

    /// Accepts only a state that is whole, and has every commit that was noted before it was read.
    fn examine(&self, found: &ConfigMap) -> Result<Stored, StoreError> {
        let snapshot = Snapshot::of(found)?;
        let known = self.newest.lock().clone();
        let is_behind =
            |known: Mark| known.state != snapshot.state || known.commit > snapshot.commit;
        if known.is_some_and(is_behind) {
            return Err(StoreError(
                "the ConfigMap fencegate-state was deleted, or replaced by an older one, so holds \
                 may be missing. Put its latest copy back; or stop all gateways, delete the Lease \
                 fencegate-gateway, import a backup if you have one, and start them"
                    .into(),
            ));
        }
        if let Some(mark) = snapshot.mark() {
            self.note(mark);
        }
        Ok(Stored {
            version: found.metadata.resource_version.clone().unwrap_or_default(),
            snapshot,
        })
    }
}

pub fn corrupt(cause: impl ToString) -> StoreError {
    StoreError(format!(
        "the ConfigMap fencegate-state is corrupt ({}). It was not reset, because it may hold \
         machines that must stay off. Undo the edit; or stop all gateways, delete it and the Lease \
         fencegate-gateway, and import a backup",
        printable(&cause.to_string())
    ))
}
