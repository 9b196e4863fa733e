//! Delivers one receiver's queue. Each receiver has a task of its own, so none waits for another.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep};

use super::format::Format;
use super::notice::{Notice, Source};
use super::queue::{Group, Queue};
use super::throttle::Throttle;
use super::webhook::{Failure, Receiver};

const MAX_BATCH: usize = 100;
const FIRST_RETRY: Duration = Duration::from_secs(1);
const MAX_RETRY: Duration = Duration::from_secs(30);
const MAX_RETRY_AFTER: Duration = Duration::from_secs(5 * 60);
/// Slack takes one message a second.
const SLACK_PAUSE: Duration = Duration::from_secs(1);
/// People read these, so one event and reason gets a few messages in a row and then one a period.
const SLACK_BURST: u32 = 5;
const SLACK_PERIOD: Duration = Duration::from_secs(60);

/// Notices, over all receivers.
#[derive(Clone, Default)]
pub struct Counts {
    pub sent: Counter,
    pub dropped: Counter,
}

pub struct Outbox {
    pub receiver: Receiver,
    pub queue: Mutex<Queue>,
    /// Something waits, and the latest try has failed.
    pub is_failing: AtomicBool,
    filled: Notify,
    counts: Counts,
}

impl Outbox {
    pub fn new(receiver: Receiver, mut queue: Queue, counts: Counts) -> Self {
        queue.retain(|notice| receiver.events.contains(&notice.event));
        let (is_failing, filled) = Default::default();
        Self { receiver, queue: queue.into(), is_failing, filled, counts }
    }

    pub fn offer(&self, notice: &Arc<Notice>) {
        if self.receiver.events.contains(&notice.event) {
            self.counts.dropped.inc_by(self.queue.lock().push(notice).into());
            self.filled.notify_one();
        }
    }

    /// It never returns. `place` is the receiver's in the list, from 1.
    pub async fn deliver(self: Arc<Self>, source: Source, place: usize) {
        let Receiver { format, labels, .. } = &self.receiver;
        let (mut throttles, mut retry, mut logged) = (BTreeMap::new(), FIRST_RETRY, String::new());
        loop {
            let batch = self.next_batch(&throttles);
            let Some(first) = batch.first() else {
                self.is_failing.store(false, Relaxed);
                let is_throttled = !self.queue.lock().is_empty();
                if is_throttled {
                    sleep(SLACK_PAUSE).await
                } else {
                    self.filled.notified().await
                }
                continue;
            };
            let body = format.body(source, labels, &batch).to_string();
            let count = match self.receiver.post(body).await {
                Ok(()) => &self.counts.sent,
                Err(Failure::Rejected(status)) => {
                    tracing::warn!(
                        "receiver {place} of `notify` answered {status}, so {} notifications are \
                         dropped; check its `format`",
                        batch.len()
                    );
                    &self.counts.dropped
                }
                Err(Failure::Passing(cause, asked)) => {
                    self.is_failing.store(true, Relaxed);
                    if logged != cause {
                        tracing::warn!("receiver {place} of `notify` will be tried again: {cause}");
                        logged = cause;
                    }
                    sleep(retry.max(asked.unwrap_or_default().min(MAX_RETRY_AFTER))).await;
                    retry = MAX_RETRY.min(retry * 2);
                    continue;
                }
            };
            count.inc_by(batch.len() as u64);
            self.queue.lock().remove(&batch);
            self.is_failing.store(false, Relaxed);
            (retry, logged) = (FIRST_RETRY, String::new());
            if *format == Format::Slack {
                let now = Instant::now();
                throttles.retain(|_, throttle| !throttle.is_rested(now));
                let fresh = Throttle::new(SLACK_BURST, SLACK_PERIOD, now);
                throttles.entry(Group::of(first)).or_insert(fresh).spend(now);
                sleep(SLACK_PAUSE).await;
            }
        }
    }

    /// For Slack it is one whole group, which its message sums up.
    fn next_batch(&self, throttles: &BTreeMap<Group, Throttle>) -> Vec<Arc<Notice>> {
        let mut queue = self.queue.lock();
        self.counts.dropped.inc_by(queue.expire(Timestamp::now()) as u64);
        let (groups, most) = match self.receiver.format {
            Format::Slack => (1, usize::MAX),
            Format::Json | Format::Alertmanager => (usize::MAX, MAX_BATCH),
        };
        let is_due =
            |group: &Group| throttles.get(group).is_none_or(|it| it.allows(Instant::now()));
        let due = queue.groups().filter(|(group, _)| is_due(group)).take(groups);
        due.flat_map(|(_, notices)| notices).take(most).cloned().collect()
    }
}
