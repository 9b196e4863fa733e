//! What the engine needs from durable storage.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;

use crate::rules::Changes;

#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct StoreError(pub String);

#[async_trait]
pub trait Store: Send {
    /// Writes all of the changes or none. `Ok` means that they survive a crash.
    ///
    /// A shared store also vouches that this gateway still led after the call began, even
    /// if there are no changes. After an error the changes may yet be written, but not
    /// after those of a later commit.
    async fn commit(&mut self, changes: &Changes) -> Result<(), StoreError>;

    /// Present if gateways share the store, and take turns to lead.
    fn lease(&self) -> Option<Arc<dyn Lease>> {
        None
    }
}

/// A leader's right to a store that gateways share.
pub trait Lease: Send + Sync {
    /// False, for good, once another gateway may have taken over.
    fn holds(&self) -> bool;

    /// Why the store would refuse a write now, if it has said so without one being tried.
    fn alarm(&self) -> Option<StoreError> {
        None
    }

    /// Fails while the store is too full for a new hold or maintenance. It takes other changes.
    fn check_room(&self) -> Result<(), StoreError> {
        Ok(())
    }

    /// How long a commit has lately taken, if the store lengthens the lease to match.
    fn latency(&self) -> Duration {
        Duration::ZERO
    }
}
