//! Writes the records on behalf of the lock's holder, in order, and never after it has lost it.

use super::lock::Holder;
use super::wire::{Condition, Op, Range, Txn};
use super::{Etcd, batch};
use crate::rules::Changes;
use crate::store::shared::LockError;

pub struct Writer {
    etcd: Etcd,
    holder: Holder,
    /// The number of this term's latest write.
    turn: u64,
    /// Whether parts of a batch may be in etcd, or on their way there.
    may_have_batch: bool,
}

/// Padded, so that etcd's comparison of bytes is one of numbers.
pub fn turn_value(number: u64) -> String {
    format!("{number:020}")
}

impl Writer {
    pub fn new(etcd: Etcd, holder: Holder) -> Self {
        Self { etcd, holder, turn: 0, may_have_batch: true }
    }

    /// Writes all of the changes or none. With no changes, it still checks the lock.
    pub async fn commit(&mut self, changes: &Changes) -> Result<(), LockError> {
        if self.may_have_batch {
            // No earlier write can land after this one, so the batch that is read next is final.
            self.write(Vec::new()).await?;
            let unfinished = self.etcd.batch(0).await?;
            self.apply_batch(&unfinished).await?;
        }
        match &batch::transactions(changes)[..] {
            [] => self.holder.verify(&self.etcd).await,
            [all] => self.write(self.operations(all)).await,
            _ => {
                self.may_have_batch = true;
                for (index, part) in batch::parts(changes).into_iter().enumerate() {
                    let key = format!("{}/{index:06}", self.etcd.keys.batch);
                    self.write(vec![Op::put(&key, part)]).await?;
                }
                self.apply_batch(changes).await
            }
        }
    }

    /// Carries a batch over to the records, and drops it.
    async fn apply_batch(&mut self, changes: &Changes) -> Result<(), LockError> {
        for group in batch::transactions(changes) {
            self.write(self.operations(&group)).await?;
        }
        self.write(vec![Op::delete(Range::under(&self.etcd.keys.batch))]).await?;
        self.may_have_batch = false;
        Ok(())
    }

    fn operations(&self, changes: &[batch::Change]) -> Vec<Op> {
        let operation = |(key, value): &batch::Change| {
            let key = format!("{}/{key}", self.etcd.keys.records);
            match value {
                Some(value) => Op::put(&key, value.as_slice()),
                None => Op::delete(Range::one(&key)),
            }
        };
        changes.iter().map(operation).collect()
    }

    /// Takes effect only in this term, only once, and never after a later write.
    async fn write(&mut self, mut operations: Vec<Op>) -> Result<(), LockError> {
        self.turn += 1;
        let (turn, keys) = (turn_value(self.turn), &self.etcd.keys);
        operations.extend([Op::put(&keys.turn, turn.as_str()), Op::get(&keys.turn)]);
        let write = Txn {
            conditions: vec![
                Condition::created_at(&keys.leader, self.holder.revision),
                Condition::sorts_before(&keys.turn, &turn),
            ],
            then: operations,
            otherwise: vec![Op::get(&keys.leader), Op::get(&keys.turn)],
        };
        let reply = self.etcd.call(&write).await?;
        self.etcd.note_latest_write(reply.found(&keys.turn));
        let was_repeated = self.holder.owns(reply.found(&keys.leader))
            && reply.found(&keys.turn).is_some_and(|stored| stored.value == turn.as_bytes());
        if reply.succeeded || was_repeated { Ok(()) } else { Err(LockError::Lost) }
    }
}
