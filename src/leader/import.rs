//! Fills an empty store, as its only writer.

use tokio::time::sleep;

use super::term::Term;
use crate::engine::{Store, StoreError};
use crate::rules::{Changes, Records};
use crate::store::etcd::Etcd;
use crate::store::kubernetes::Cluster;
use crate::store::shared::{Candidate, SharedStore, Vote};
use crate::store::{FolderStore, Location};

/// Writes all of the records or none, into a store that has none and that no gateway uses.
pub async fn import(location: &Location, records: Records) -> Result<(), StoreError> {
    let shared = match location {
        Location::Folder(folder) => {
            let (store, found) = FolderStore::open(folder)?;
            return fill_if_empty(location, store, &found, records).await;
        }
        Location::Etcd(settings) => SharedStore::Etcd(Etcd::new(settings)?),
        Location::Kubernetes { namespace } => SharedStore::Kubernetes(Cluster::new(namespace)?),
    };
    let mut candidate = shared.candidate();
    let filling = async {
        let (term, found) = win(location, candidate.as_mut()).await?.open().await?;
        fill_if_empty(location, term, &found, records).await
    };
    let outcome = filling.await;
    candidate.resign().await;
    outcome
}

async fn win(location: &Location, candidate: &mut dyn Candidate) -> Result<Term, StoreError> {
    loop {
        let vote = candidate.stand().await?;
        match vote {
            Vote::Won(session, ends) => return Ok(Term::begin(session, ends)),
            Vote::Undecided(_) => sleep(candidate.pause()).await,
            Vote::Lost(leader) => {
                return Err(StoreError(format!(
                    "the state in {location} is in use by {leader}. Stop the gateways, or point \
                     `state` at a new `prefix` or `namespace`"
                )));
            }
        }
    }
}

async fn fill_if_empty(
    location: &Location,
    mut store: impl Store,
    found: &Records,
    records: Records,
) -> Result<(), StoreError> {
    if !found.is_empty() {
        let remedy = match location {
            Location::Kubernetes { .. } => {
                "To replace it, export it, and delete the ConfigMap fencegate-state and the Lease \
                 fencegate-gateway"
            }
            _ => "Point `state` at a new folder or `prefix`",
        };
        return Err(StoreError(format!(
            "{location} holds a state already, which was left as it is. {remedy}"
        )));
    }
    let changes: Changes = records.into_iter().map(|(key, value)| (key, Some(value))).collect();
    store.commit(&changes).await
}
