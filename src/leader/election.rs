//! Stands by while another gateway leads, and leads when none does.

use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::leadership::LeaderStatus;
use super::runner::TermRunner;
use super::term::Term;
use crate::engine::{Lease, StoreError};
use crate::store::shared::{Candidate, SharedStore, Vote};

const RETRY_PAUSE: Duration = Duration::from_millis(500);
/// After this gateway has won but could not start its term, so that another gets its chance.
const YIELD_PAUSE: Duration = Duration::from_secs(3);

pub struct Election {
    runner: Arc<TermRunner>,
    store: SharedStore,
    candidate: Box<dyn Candidate>,
    stop: CancellationToken,
    /// The latest line in the log, which is not repeated.
    last_logged: String,
}

impl Election {
    pub fn new(runner: Arc<TermRunner>, store: SharedStore, stop: CancellationToken) -> Self {
        Self { runner, candidate: store.candidate(), store, stop, last_logged: String::new() }
    }

    pub async fn run(mut self) {
        let _probes =
            AbortOnDropHandle::new(tokio::spawn(self.store.clone().probe_writes().boxed()));
        while let Some(vote) = self.stop.run_until_cancelled(self.candidate.stand()).await {
            let pause = match vote {
                Ok(Vote::Won(session, ends)) => self.lead(Term::begin(session, ends)).await,
                // It could not take over: that needs a write.
                Ok(Vote::Lost(_) | Vote::Undecided(_)) if let Some(alarm) = self.store.alarm() => {
                    self.report_unable(alarm).await;
                    self.candidate.pause()
                }
                Ok(Vote::Lost(leader) | Vote::Undecided(leader)) => {
                    if self.differs_from_last_logged(&leader) {
                        tracing::info!("standing by; the leader is {leader}");
                    }
                    self.runner.step_down(LeaderStatus::Standby(leader)).await;
                    self.candidate.pause()
                }
                Err(error) => {
                    self.report_unable(error).await;
                    RETRY_PAUSE
                }
            };
            self.stop.run_until_cancelled(sleep(pause)).await;
        }
        self.candidate.resign().await;
    }

    /// Returns how long to wait before standing again.
    async fn lead(&mut self, term: Term) -> Duration {
        let (deadline, runner, store) = (term.deadline(), &self.runner, &self.store);
        let beginning = async {
            let (term, records) = term.open().await?;
            runner.begin_term(Box::new(term), records).await.map_err(|cause| store.corrupt(cause))
        };
        if let Some(Err(error)) = self.stop.run_until_cancelled(beginning).await {
            // A lease that ran out is no fault of this gateway's, so it may stand again soon.
            let pause = if deadline.holds() { YIELD_PAUSE } else { RETRY_PAUSE };
            self.report_unable(error).await;
            self.candidate.resign().await;
            return pause;
        }
        self.last_logged.clear();
        tracing::info!("leading");
        let cause = match self.stop.run_until_cancelled(deadline.ended()).await {
            Some(()) => {
                tracing::warn!(
                    "lost the lead: the store has ended it, or has not renewed it in time"
                );
                "it has just lost the lead"
            }
            None => "it is stopping",
        };
        self.runner.step_down(LeaderStatus::Unable(cause.into())).await;
        deadline.end();
        Duration::ZERO
    }

    async fn report_unable(&mut self, error: StoreError) {
        if self.differs_from_last_logged(&error.0) {
            tracing::error!("cannot lead: {error}");
        }
        self.runner.step_down(LeaderStatus::Unable(error.0)).await;
    }

    fn differs_from_last_logged(&mut self, line: &str) -> bool {
        std::mem::replace(&mut self.last_logged, line.into()) != line
    }
}
