//! What stands at present, and when each thing is told: once, and not too often.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tokio::time::Instant;

use super::notice::{Event, Notice, RECENT};
use super::throttle::Throttle;

/// The same event of the same node is told this many times in a row, and then once a period.
const REPEATS: u32 = 3;
const REPEAT_PERIOD: Duration = Duration::from_secs(10 * 60);

type Key = (Event, String);

#[derive(Default)]
pub struct Board {
    entries: BTreeMap<Key, Entry>,
    repeats: BTreeMap<Key, Throttle>,
}

struct Entry {
    notice: Arc<Notice>,
    since: Instant,
    is_told: bool,
    /// It was among the latest states.
    lasts: bool,
}

impl Board {
    /// Takes in something that has happened, and gives it back if it is to be told now.
    pub fn happened(&mut self, notice: Notice, now: Instant) -> Option<Arc<Notice>> {
        let key = (notice.event, notice.name.clone());
        let mut entry = Entry::new(notice, now);
        let news = entry.tell(&key, &mut self.repeats, now);
        self.entries.insert(key, entry);
        news
    }

    /// Takes in all the states that there are now, and gives what is to be told.
    pub fn show(&mut self, states: Vec<Notice>, now: Instant) -> Vec<Arc<Notice>> {
        self.entries.values_mut().for_each(|entry| entry.lasts = false);
        for notice in states {
            let entry = self.entries.entry((notice.event, notice.name.clone()));
            let entry = entry.or_insert_with(|| Entry::new(notice.clone(), now));
            entry.notice = Arc::new(Notice { time: entry.notice.time, ..notice });
            entry.lasts = true;
        }
        let mut news = Vec::new();
        self.entries.retain(|key, entry| {
            let is_state = key.0.is_state();
            let stands = if is_state { entry.lasts } else { now < entry.since + RECENT };
            if stands {
                news.extend(entry.tell(key, &mut self.repeats, now));
            } else if is_state && entry.is_told {
                let end = Some(Timestamp::now().max(entry.notice.time));
                news.push(Arc::new(Notice { end, ..Notice::clone(&entry.notice) }));
            }
            stands
        });
        self.repeats.retain(|_, throttle| !throttle.is_rested(now));
        news
    }

    /// Drops the states without an end, since they are now the next leader's to tell.
    pub fn forget_states(&mut self) {
        self.entries.retain(|(event, _), _| !event.is_state());
    }

    /// The states that have been told, and have not ended.
    pub fn told_states(&self) -> impl Iterator<Item = &Arc<Notice>> {
        let told = self.entries.values().filter(|it| it.is_told && it.notice.event.is_state());
        told.map(|entry| &entry.notice)
    }

    /// What has happened lately.
    pub fn recent(&self, now: Instant) -> impl Iterator<Item = &Key> {
        let recent = self.entries.iter().filter(move |(_, entry)| now < entry.since + RECENT);
        recent.map(|(key, _)| key).filter(|(event, _)| !event.is_state())
    }
}

impl Entry {
    fn new(notice: Notice, since: Instant) -> Self {
        Self { notice: Arc::new(notice), since, is_told: false, lasts: false }
    }

    fn tell(
        &mut self,
        key: &Key,
        repeats: &mut BTreeMap<Key, Throttle>,
        now: Instant,
    ) -> Option<Arc<Notice>> {
        if self.is_told || now < self.since + key.0.delay() {
            return None;
        }
        let fresh = Throttle::new(REPEATS, REPEAT_PERIOD, now);
        let throttle = repeats.entry(key.clone()).or_insert(fresh);
        throttle.allows(now).then(|| {
            throttle.spend(now);
            self.is_told = true;
            Arc::clone(&self.notice)
        })
    }
}
