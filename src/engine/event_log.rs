//! Copies the end of a device's event log into the history, once a fence has its proof.
//!
//! That takes many requests, and a BMC may serve one at a time. So it gives way to every urgent
//! call, and on a slow device it also waits until no hold needs watching.

use std::sync::Arc;
use std::time::Duration;

use fencegate_drivers::{Call, Error, ErrorKind, LogEntry, Urgency};
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use super::{Engine, Operation, calls};
use crate::inventory::Source;
use crate::rules::{Entry, Heading, Pace, RowId};
use crate::views::causes;

/// How long the device must have been free. A caller's next steps follow its fence closely.
const CALM: Duration = Duration::from_secs(5);
const CALM_POLL: Duration = Duration::from_secs(1);
const READING_POLL: Duration = Duration::from_millis(100);
const MAX_TRIES: u32 = 5;

/// Starts the reading for a fence that has just been proven, if a device has a log.
pub fn read_later(operation: &Operation, hold: RowId) {
    let Operation { engine, target, evidence, .. } = operation;
    let Some(source) = evidence.device_with_log() else { return };
    let tasks = engine.locked(|locked| locked.hold_tasks.get(&hold).cloned());
    let released = tasks.map(|tasks| tasks.dropped);
    let heading = Heading { hold_id: evidence.request.hold_id().into(), ..target.into() };
    let (shared, target) = (Arc::clone(engine), Arc::clone(target));
    let mut reader = Reader { engine: shared, target, source, released, is_slow: false };
    engine.tasks.spawn(async move {
        let log = reader.read().await;
        reader.engine.record(heading, causes::event_log(reader.target.address(source), log));
    });
}

struct Reader {
    engine: Arc<Engine>,
    target: Arc<Entry>,
    source: Source,
    released: Option<CancellationToken>,
    /// A device may be quick to tell the power, and slow to list its log.
    is_slow: bool,
}

impl Reader {
    async fn read(&mut self) -> Result<Vec<LogEntry>, Error> {
        let (engine, target, source) =
            (Arc::clone(&self.engine), Arc::clone(&self.target), self.source);
        for _ in 0..MAX_TRIES {
            self.await_calm().await;
            let _turn = engine.event_logs.acquire().await;
            let limit = self.pace().long_limit(target.device_timeout(source), Urgency::Routine);
            let call = calls::begin(Urgency::Routine, limit);
            tokio::select! {
                biased;
                () = self.until_in_the_way(&call) => {}
                log = Box::pin(calls::event_log(target.device(source), &call)) => return log,
            }
        }
        Err(Error::new(ErrorKind::Busy, "the device was needed for more urgent calls"))
    }

    fn pace(&self) -> Pace {
        self.engine.state(|state| state.activities.get(self.target.id).pace(self.source))
    }

    fn is_in_the_way(&mut self) -> bool {
        self.is_slow |= self.pace().is_slow();
        let key = (self.target.id, self.source);
        let is_needed = self.engine.demands.lock().get(&key).is_some_and(|it| it.has_urgent());
        let is_watched = || {
            self.engine.state(|state| {
                let machine = state.machines.get(self.target.id).machine;
                state.holds.0.any_about(machine, |hold| hold.state.is_watched())
            })
        };
        is_needed || (self.is_slow && is_watched())
    }

    async fn await_calm(&mut self) {
        let mut since = Instant::now();
        while since.elapsed() < CALM {
            sleep(CALM_POLL).await;
            if self.is_in_the_way() {
                // A hold may stand for weeks.
                if let Some(released) = self.released.as_ref().filter(|_| self.is_slow) {
                    released.cancelled().await;
                }
                since = Instant::now();
            }
        }
    }

    async fn until_in_the_way(&mut self, call: &Call) {
        while !self.is_in_the_way() {
            sleep(READING_POLL).await;
            self.is_slow |= call.longest_wait() > Pace::SLOW;
        }
    }
}
