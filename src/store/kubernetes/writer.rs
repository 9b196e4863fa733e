//! Writes the ConfigMap for one term, in order, and never after a later term has claimed it.

use super::client::Object;
use super::{Cluster, Stored, room};
use crate::engine::StoreError;
use crate::rules::{Changes, Records};
use crate::store::shared::LockError;

/// A write is repeated if an earlier one has landed late, or someone has changed a label.
const MAX_TRIES: usize = 4;

pub struct Writer {
    cluster: Cluster,
    term: String,
    /// The latest version that is known, and what the next write will store.
    own: Stored,
}

impl Writer {
    /// `found` was read before the Lease was won.
    pub fn new(cluster: Cluster, found: Stored) -> Self {
        Self { cluster, term: uuid::Uuid::new_v4().to_string(), own: found }
    }

    pub fn records(&self) -> &Records {
        &self.own.snapshot.records
    }

    /// Writes this term into the state, which voids every write of an earlier one that is still
    /// on its way. One that has landed meanwhile is taken up.
    pub async fn claim(&mut self) -> Result<(), LockError> {
        let predecessor = self.own.snapshot.term.clone();
        for _ in 0..MAX_TRIES {
            let snapshot = &mut self.own.snapshot;
            snapshot.term.clone_from(&self.term);
            if snapshot.state.is_empty() {
                snapshot.state.clone_from(&self.term);
            }
            let Some(found) = self.write().await? else { return Ok(()) };
            if found.snapshot.term != predecessor {
                return Err(LockError::Lost);
            }
            self.own = found;
        }
        Err(contended())
    }

    /// Writes all of the changes or none. With no changes, it still checks the claim.
    pub async fn commit(&mut self, changes: &Changes) -> Result<(), LockError> {
        if changes.is_empty() {
            let version = self.cluster.client.version(Object::State).await?;
            return self.verify(version).await;
        }
        let records = &mut self.own.snapshot.records;
        for (key, value) in changes {
            match value {
                Some(value) => records.insert(key.clone(), value.clone()),
                None => records.remove(key),
            };
        }
        room::trim(records).map_err(LockError::Unwritable)?;
        for _ in 0..MAX_TRIES {
            let Some(found) = self.write().await? else { return Ok(()) };
            self.go_on_from(found)?;
        }
        Err(contended())
    }

    /// Checks that the state, which was just seen to have this `version`, is still this term's.
    pub async fn verify(&mut self, version: Option<String>) -> Result<(), LockError> {
        if version.as_ref() == Some(&self.own.version) {
            return Ok(());
        }
        let found = self.read().await?;
        self.go_on_from(found)
    }

    fn go_on_from(&mut self, found: Stored) -> Result<(), LockError> {
        if found.snapshot.term != self.term {
            return Err(LockError::Lost);
        }
        self.own.version = found.version;
        Ok(())
    }

    /// One try at the next commit. If it has not been stored, returns what is there instead.
    async fn write(&mut self) -> Result<Option<Stored>, LockError> {
        let Stored { version, snapshot } = &mut self.own;
        snapshot.commit = snapshot.commit.saturating_add(1);
        let (commit, fields) = (snapshot.commit, snapshot.fields());
        self.own.version = match self.cluster.client.update(Object::State, version, fields).await? {
            Some(version) => version,
            None => {
                let found = self.read().await?;
                if (&found.snapshot.term, found.snapshot.commit) != (&self.term, commit) {
                    return Ok(Some(found));
                }
                found.version
            }
        };
        if let Some(mark) = self.own.snapshot.mark() {
            self.cluster.note(mark);
        }
        Ok(None)
    }

    /// A state that cannot be trusted ends the term. The next vote says what is wrong with it.
    async fn read(&self) -> Result<Stored, LockError> {
        let found = self.cluster.client.get(Object::State).await?.ok_or(LockError::Lost)?;
        self.cluster.examine(&found).map_err(|_| LockError::Lost)
    }
}

fn contended() -> LockError {
    LockError::Store(StoreError(
        "something else keeps changing the ConfigMap fencegate-state. Find it by the ConfigMap's \
         managedFields, and make it stop"
            .into(),
    ))
}
