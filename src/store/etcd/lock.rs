//! The key `leader`: a lock that lasts as long as its holder's lease, and guards every write.

use fencegate_drivers::printable;

use super::wire::{Condition, KeepAlive, Op, Pair, Range, Txn};
use super::writer::turn_value;
use super::{Etcd, check_format, corrupt};
use crate::engine::StoreError;
use crate::store::FORMAT;
use crate::store::shared::LockError;

/// One process's view of the lock, and of the state that it guards.
pub struct Lock {
    etcd: Etcd,
    /// The revision at which the state was created, once it has been seen to exist.
    state_created: Option<i64>,
    /// Whether the state has been seen to vanish or go back in time. Only a restart clears it.
    is_state_replaced: bool,
}

/// Who holds the lock.
#[derive(Clone)]
pub struct Holder {
    pub name: String,
    pub lease: i64,
    /// The revision that created the key. No two terms share one.
    pub(super) revision: i64,
}

impl Lock {
    pub fn new(etcd: Etcd) -> Self {
        Self { etcd, state_created: None, is_state_replaced: false }
    }

    /// Takes the lock if it is free, creates the state if there is none, and returns the holder.
    pub async fn try_acquire(
        &mut self,
        name: &str,
        lease: i64,
    ) -> Result<Option<Holder>, StoreError> {
        let keys = &self.etcd.keys;
        let created = self.state_created.unwrap_or(0);
        let claim = Txn {
            conditions: vec![
                Condition::created_at(&keys.leader, 0),
                Condition::created_at(&keys.format, created),
            ],
            then: [Op::put_leased(&keys.leader, name, lease), Op::put(&keys.turn, turn_value(0))]
                .into_iter()
                .chain((created == 0).then(|| Op::put(&keys.format, FORMAT.to_string())))
                .collect(),
            otherwise: Vec::new(),
        };
        self.etcd.call(&claim).await?;
        // The reply cannot tell who won: if the request was sent twice, the second copy fails.
        self.holder().await
    }

    /// Also checks that the state is fit to be led.
    pub async fn holder(&mut self) -> Result<Option<Holder>, StoreError> {
        let keys = &self.etcd.keys;
        let reads = vec![Op::get(&keys.format), Op::get(&keys.leader), Op::get(&keys.turn)];
        let reply = self.etcd.call(&Txn { then: reads, ..Txn::default() }).await?;
        let format = reply.found(&keys.format);
        let created = format.map(|format| format.create_revision);
        self.is_state_replaced |= !self.etcd.note_latest_write(reply.found(&keys.turn))
            || (self.state_created.is_some() && created != self.state_created);
        if self.is_state_replaced {
            return Err(StoreError(
                "the state in etcd was deleted, or replaced by an older one, so holds may be \
                 missing. Import a backup if you have a newer one; then restart this gateway"
                    .into(),
            ));
        }
        match format {
            Some(format) => check_format(&format.value)?,
            None => {
                let revision = reply.header.unwrap_or_default().revision;
                let any = Range { limit: 1, revision, ..Range::under(&keys.records) };
                if !self.etcd.call(&any).await?.pairs.is_empty() {
                    return Err(corrupt("it states no format"));
                }
            }
        }
        self.state_created = created;
        Ok(reply.found(&keys.leader).map(|key| Holder {
            name: printable(&String::from_utf8_lossy(&key.value)),
            lease: key.lease,
            revision: key.create_revision,
        }))
    }
}

impl Holder {
    pub async fn renew(&self, etcd: &Etcd) -> Result<(), LockError> {
        if etcd.call(&KeepAlive { id: self.lease }).await?.seconds <= 0 {
            return Err(LockError::Lost);
        }
        // A member that has lost its quorum renews leases until it notices. A read needs a quorum.
        self.verify(etcd).await
    }

    pub(super) async fn verify(&self, etcd: &Etcd) -> Result<(), LockError> {
        let found = etcd.call(&Range::one(&etcd.keys.leader)).await?;
        if self.owns(found.pairs.first()) { Ok(()) } else { Err(LockError::Lost) }
    }

    pub(super) fn owns(&self, key: Option<&Pair>) -> bool {
        key.is_some_and(|key| key.create_revision == self.revision)
    }
}
