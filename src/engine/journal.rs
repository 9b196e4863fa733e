//! Writes the state's changes to the store, many calls' worth in one commit.
//!
//! The state in memory is ahead of the store. Nothing is acknowledged, and no
//! command sent, until a [`flush`](Journal::flush) has caught the store up.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use futures::FutureExt;
use tokio::sync::{Notify, watch};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::store::{Lease, Store, StoreError};
use crate::rules::Changes;
use crate::views::{METERS, Outcome, not_leader, store_failure};

/// A healthy disk takes milliseconds; callers should hear of a stuck one.
const FLUSH_LIMIT: Duration = Duration::from_secs(10);
const RETRY_INTERVAL: Duration = Duration::from_secs(1);
/// After a commit that so many calls have waited for, the next gathers changes for a while.
/// Most of a commit's cost is the same whatever its size.
const RUSH: u64 = 8;
const GATHER_TIME: Duration = Duration::from_millis(10);
/// How long changes that may wait are gathered. Quick devices answer a batch of probes within it.
const UNHURRIED_TIME: Duration = Duration::from_millis(100);
/// A failed commit of more changes than this takes on no further ones until it is written.
pub(super) const MAX_BACKLOG: usize = 1000;

#[derive(Default)]
pub struct Journal {
    requested: AtomicU64,
    wake: Notify,
    wake_soon: Notify,
    progress: watch::Sender<Progress>,
    closing: CancellationToken,
    lease: Option<Arc<dyn Lease>>,
}

/// How the latest commit went.
#[derive(Clone, Default)]
pub struct Progress {
    /// The flush requests that it answered.
    answered: u64,
    error: Option<StoreError>,
    /// The newest event that is durable, and so may be shown.
    pub last_event: u64,
}

impl Journal {
    pub fn new(last_event: u64, lease: Option<Arc<dyn Lease>>) -> Self {
        let progress = watch::Sender::new(Progress { last_event, ..Progress::default() });
        Self { progress, lease, ..Self::default() }
    }

    pub fn wake(&self) {
        self.wake.notify_one();
    }

    /// For changes that may wait for others. Any commit in the meantime has them too.
    pub fn wake_soon(&self) {
        self.wake_soon.notify_one();
    }

    /// Whether another gateway could have taken over, and know things that this one does not.
    pub fn is_shared(&self) -> bool {
        without!(ProofOfLead => return false);
        self.lease.is_some()
    }

    pub fn close(&self) {
        self.closing.cancel();
    }

    pub fn progress(&self) -> watch::Receiver<Progress> {
        self.progress.subscribe()
    }

    /// Waits until every change made so far is durable, and this gateway has proved to lead.
    pub async fn flush(&self) -> Outcome<()> {
        without!(DurableWrite => return self.check_lease());
        let request = self.requested.fetch_add(1, Ordering::SeqCst) + 1;
        self.wake();
        let mut progress = self.progress();
        let answer = timeout(FLUSH_LIMIT, progress.wait_for(|p| p.answered >= request)).await;
        let error = match answer {
            Ok(Ok(progress)) => progress.error.clone(),
            _ => Some(StoreError(format!("a write has taken over {FLUSH_LIMIT:?}"))),
        };
        self.check_lease()?;
        error.map_or(Ok(()), |error| Err(store_failure(error)))
    }

    /// Fails once another gateway may have taken over.
    pub fn check_lease(&self) -> Outcome<()> {
        without!(LeaseDeadline => return Ok(()));
        match &self.lease {
            Some(lease) if !lease.holds() => Err(not_leader("it has just lost the lead")),
            _ => Ok(()),
        }
    }

    /// Fails if the latest write did, or if the store has said that the next one would.
    pub fn health(&self) -> Outcome<()> {
        let failed = self.progress.borrow().error.clone();
        let error = failed.or_else(|| self.lease.as_ref()?.alarm());
        error.map_or(Ok(()), |error| Err(store_failure(error)))
    }

    /// Fails while the store is too full for a new hold or maintenance.
    pub fn check_room(&self) -> Outcome<()> {
        self.lease.as_ref().map_or(Ok(()), |lease| lease.check_room().map_err(store_failure))
    }

    /// What a slow store is known to add to a flush: the commit under way, and the flush's own.
    pub fn expected_delay(&self) -> Duration {
        self.lease.as_ref().map_or(Duration::ZERO, |lease| lease.latency() * 2)
    }

    /// Commits until it is closed. `take` adds the latest changes, and returns the newest event.
    pub async fn write(&self, mut store: Box<dyn Store>, take: impl Fn(&mut Changes) -> u64) {
        let mut unwritten = Changes::new();
        loop {
            let Progress { answered: before, error: failed, .. } = self.progress.borrow().clone();
            tokio::select! {
                () = self.wake.notified() => {}
                () = self.wake_soon.notified().then(|()| sleep(UNHURRIED_TIME)) => {}
                () = self.closing.cancelled() => {}
                () = sleep(RETRY_INTERVAL), if failed.is_some() => {}
            }
            let (is_last, answered) =
                (self.closing.is_cancelled(), self.requested.load(Ordering::SeqCst));
            let must_prove_lead = self.is_shared() && (answered > before || self.health().is_err());
            let result = catch_up(store.as_mut(), &mut unwritten, &take, must_prove_lead).await;
            match (failed, &result) {
                (None, Err(error)) => tracing::error!("cannot write the state: {error}"),
                (Some(_), Ok(_)) => tracing::info!("the state can be written again"),
                _ => {}
            }
            self.progress.send_modify(|progress| {
                progress.last_event = *result.as_ref().unwrap_or(&progress.last_event);
                (progress.answered, progress.error) = (answered, result.err());
            });
            if is_last {
                return;
            }
            if answered - before >= RUSH {
                sleep(GATHER_TIME).await;
            }
        }
    }
}

/// Returns the number of the newest event that it has written.
async fn catch_up(
    store: &mut dyn Store,
    unwritten: &mut Changes,
    take: impl Fn(&mut Changes) -> u64,
    must_prove_lead: bool,
) -> Result<u64, StoreError> {
    // Any key of a failed commit may be in the store, so none can be dropped from the retry.
    if unwritten.len() > MAX_BACKLOG {
        METERS.write(store.commit(unwritten)).await?;
        unwritten.clear();
    }
    let last_event = take(unwritten);
    if must_prove_lead || !unwritten.is_empty() {
        METERS.write(store.commit(unwritten)).await?;
        unwritten.clear();
    }
    Ok(last_event)
}
