//! One term as leader in a shared store: it renews the lease, and writes only while it has it.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

use super::deadline::LeaseDeadline;
use crate::engine::{Lease, Store, StoreError};
use crate::rules::{Changes, Records};
use crate::store::shared::{LockError, Session};

/// This process stops relying on its lease this long before the end, since clocks differ in rate.
const MARGIN: Duration = Duration::from_millis(200);

pub struct Term {
    lease: Arc<TermLease>,
    /// They end with the term.
    tasks: JoinSet<()>,
}

struct TermLease {
    session: Arc<dyn Session>,
    deadline: LeaseDeadline,
}

impl Term {
    /// Unless it is renewed, the session's lease `ends` at that time.
    pub fn begin(session: Arc<dyn Session>, ends: Instant) -> Self {
        let lease = Arc::new(TermLease { session, deadline: LeaseDeadline::at(ends - MARGIN) });
        let mut tasks = JoinSet::new();
        tasks.spawn(Arc::clone(&lease).keep_renewed());
        Self { lease, tasks }
    }

    pub fn deadline(&self) -> LeaseDeadline {
        self.lease.deadline.clone()
    }

    /// Reads all that earlier leaders wrote.
    pub async fn open(mut self) -> Result<(Self, Records), StoreError> {
        let lease = Arc::clone(&self.lease);
        let records = lease.while_held(lease.session.open()).await?;
        self.tasks.spawn(async move {
            lease.session.disturbed().await;
            lease.deadline.end();
        });
        Ok((self, records))
    }
}

#[async_trait]
impl Store for Term {
    async fn commit(&mut self, changes: &Changes) -> Result<(), StoreError> {
        self.lease.while_held(self.lease.session.commit(changes)).await
    }

    fn lease(&self) -> Option<Arc<dyn Lease>> {
        Some(self.lease.clone())
    }
}

impl Lease for TermLease {
    fn holds(&self) -> bool {
        self.deadline.holds()
    }

    fn alarm(&self) -> Option<StoreError> {
        self.session.alarm().or_else(|| self.check_room().err())
    }

    fn check_room(&self) -> Result<(), StoreError> {
        self.session.check_room()
    }

    fn latency(&self) -> Duration {
        self.session.latency()
    }
}

impl TermLease {
    async fn keep_renewed(self: Arc<Self>) {
        while self.holds() {
            let asked = Instant::now();
            match self.while_held(self.session.renew()).await {
                Ok(ends) => self.deadline.extend(ends - MARGIN),
                Err(error) => tracing::debug!("cannot renew the lead: {error}"),
            }
            sleep_until(asked + self.session.renewal_interval()).await;
        }
    }

    /// Abandons `work` at the deadline, and ends the term if `work` finds that it is over.
    async fn while_held<T>(
        &self,
        work: impl Future<Output = Result<T, LockError>>,
    ) -> Result<T, StoreError> {
        let outcome = tokio::select! {
            biased;
            () = self.deadline.ended() => Err(LockError::Lost),
            outcome = work => outcome,
        };
        let cause = match outcome {
            Ok(done) => return Ok(done),
            Err(LockError::Store(error)) => return Err(error),
            Err(LockError::Unwritable(error)) => error,
            Err(LockError::Lost) => StoreError("this process has lost the lead".into()),
        };
        self.deadline.end();
        Err(cause)
    }
}
