//! Tells webhooks what has happened to a machine, for the gateway and the controller alike.
//!
//! The program hands [`Notifier`] what has happened, and every second the states that last. The
//! [`board`] decides what of that is news. Each receiver has a [`queue`] and an [`outbox`] task.
//! A caller only ever takes a lock, and never waits for a receiver.

mod board;
mod format;
mod notice;
mod outbox;
mod queue;
#[cfg(test)]
mod tests;
mod throttle;
mod webhook;

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures::FutureExt;
use parking_lot::Mutex;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::DescriptorEncoder;
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;
use tokio::time::{Instant, sleep};
use tokio_util::task::AbortOnDropHandle;

use self::board::Board;
pub use self::format::{Format, Labels};
pub use self::notice::{AFTER_BREACH, Event, Notice, RECENT, Source};
use self::outbox::{Counts, Outbox};
pub use self::webhook::Receiver;

/// How often a program should [show](Notifier::show) its states.
pub const TICK: Duration = Duration::from_secs(1);
/// How often Alertmanager is sent the states again. It forgets them when it restarts.
const REFRESH: Duration = Duration::from_secs(60);
const FLUSH_LIMIT: Duration = Duration::from_secs(2);

/// Clones are the same notifier. It starts with no receivers.
#[derive(Clone, Default)]
pub struct Notifier {
    source: Source,
    counts: Counts,
    shared: Arc<Mutex<Shared>>,
}

#[derive(Default)]
struct Shared {
    board: Board,
    outboxes: Vec<Arc<Outbox>>,
    deliveries: Vec<AbortOnDropHandle<()>>,
    refreshed: Option<Instant>,
}

impl Notifier {
    pub fn new(source: Source) -> Self {
        Self { source, ..Self::default() }
    }

    /// What waits for a receiver stays with its URL, or else with its place in the list, so that
    /// a URL can be mended. A receiver that is new is told of the states that last.
    pub fn configure(&self, receivers: Vec<Receiver>) {
        let shared = &mut *self.shared.lock();
        if shared.outboxes.iter().map(|outbox| &outbox.receiver).eq(&receivers) {
            return;
        }
        shared.deliveries.clear();
        let mut former = Vec::from_iter(shared.outboxes.drain(..).map(Some));
        let same_url = Vec::from_iter(receivers.iter().map(|new| {
            former.iter_mut().find_map(|old| old.take_if(|old| old.receiver.url == new.url))
        }));
        for (at, (receiver, same_url)) in receivers.into_iter().zip(same_url).enumerate() {
            let known = same_url.as_ref().map(|old| old.receiver.events.clone());
            let old = same_url.or_else(|| former.get_mut(at)?.take());
            let queue = old.map(|old| std::mem::take(&mut *old.queue.lock())).unwrap_or_default();
            let outbox = Arc::new(Outbox::new(receiver, queue, self.counts.clone()));
            let is_new = |event| known.as_ref().is_none_or(|known| !known.contains(&event));
            let untold = shared.board.told_states().filter(|notice| is_new(notice.event));
            untold.for_each(|notice| outbox.offer(notice));
            let delivery = tokio::spawn(Arc::clone(&outbox).deliver(self.source, at + 1).boxed());
            shared.deliveries.push(AbortOnDropHandle::new(delivery));
            shared.outboxes.push(outbox);
        }
    }

    /// Tells of something that has happened.
    pub fn tell(&self, notice: Notice) {
        let mut shared = self.shared.lock();
        if let Some(news) = shared.board.happened(notice, Instant::now()) {
            shared.outboxes.iter().for_each(|outbox| outbox.offer(&news));
        }
    }

    /// The events that some receiver gets. Other states need not be shown.
    pub fn wanted(&self) -> BTreeSet<Event> {
        self.shared.lock().outboxes.iter().flat_map(|it| &it.receiver.events).copied().collect()
    }

    /// Takes all the states that there are now. One that is missing has ended.
    pub fn show(&self, states: Vec<Notice>) {
        let (shared, now) = (&mut *self.shared.lock(), Instant::now());
        let news = shared.board.show(states, now);
        let is_refresh = now >= *shared.refreshed.get_or_insert(now) + REFRESH;
        if is_refresh {
            shared.refreshed = Some(now);
        }
        for outbox in &shared.outboxes {
            news.iter().for_each(|notice| outbox.offer(notice));
            if is_refresh && outbox.receiver.format == Format::Alertmanager {
                shared.board.told_states().for_each(|notice| outbox.offer(notice));
            }
        }
    }

    /// Leaves the states to the next leader, whose word a late one from here could contradict.
    /// What has happened is still delivered, since the next leader does not know of it.
    pub fn stand_by(&self) {
        let mut shared = self.shared.lock();
        shared.board.forget_states();
        for outbox in &shared.outboxes {
            outbox.queue.lock().retain(|notice| !notice.event.is_state());
        }
    }

    /// What has happened in the last 15 minutes, and to whom.
    pub fn recent(&self) -> Vec<(Event, String)> {
        self.shared.lock().board.recent(Instant::now()).cloned().collect()
    }

    /// Gives the receivers that work a moment to take what waits, before the process ends.
    pub async fn flush(&self) {
        let is_busy =
            |it: &Arc<Outbox>| !it.is_failing.load(Relaxed) && !it.queue.lock().is_empty();
        let is_any_busy = || self.shared.lock().outboxes.iter().any(is_busy);
        let deadline = Instant::now() + FLUSH_LIMIT;
        while is_any_busy() && Instant::now() < deadline {
            sleep(Duration::from_millis(20)).await;
        }
        let lost: usize = self.shared.lock().outboxes.iter().map(|it| it.queue.lock().len()).sum();
        if lost > 0 {
            tracing::warn!("stopping with {lost} notifications undelivered");
        }
    }

    pub fn register(&self, registry: &mut Registry) {
        let Counts { sent, dropped } = self.counts.clone();
        registry.register("notifications_sent", "Notifications that a receiver took", sent);
        registry.register("notifications_dropped", "Notifications that were given up", dropped);
        registry.register_collector(Box::new(self.clone()));
    }
}

impl fmt::Debug for Notifier {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("Notifier")
    }
}

impl Collector for Notifier {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let outboxes = self.shared.lock().outboxes.clone();
        let failing = outboxes.iter().filter(|outbox| outbox.is_failing.load(Relaxed)).count();
        let (name, help) = ("notification_receivers_failing", "Receivers whose latest try failed.");
        encoder.encode_descriptor(name, help, None, MetricType::Gauge)?.encode_gauge(&failing)
    }
}
