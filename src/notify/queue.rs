//! What one receiver has yet to take.
//!
//! Notices wait in groups of the same event and reason. A storm is one large group, so the
//! smallest group is sent first, and a full queue drops from the largest.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use super::notice::{Event, Notice};

/// Two for each node of the largest cluster that Kubernetes supports.
pub const MAX_WAITING: usize = 10_000;
const MAX_AGE: Duration = Duration::from_secs(24 * 60 * 60);

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Group {
    is_end: bool,
    event: Event,
    reason: String,
}

impl Group {
    pub fn of(notice: &Notice) -> Self {
        Self { is_end: notice.end.is_some(), event: notice.event, reason: notice.reason.clone() }
    }
}

/// No group is empty. Its notices are by name.
#[derive(Default)]
pub struct Queue(BTreeMap<Group, BTreeMap<String, Arc<Notice>>>);

impl Queue {
    pub fn len(&self) -> usize {
        self.0.values().map(BTreeMap::len).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// It replaces any that waits for the same event and node. Says whether another was dropped.
    pub fn push(&mut self, notice: &Arc<Notice>) -> bool {
        for (_, notices) in self.0.iter_mut().filter(|(group, _)| group.event == notice.event) {
            notices.remove(&notice.name);
        }
        let group = self.0.entry(Group::of(notice)).or_default();
        group.insert(notice.name.clone(), Arc::clone(notice));
        let is_full = self.len() > MAX_WAITING;
        if is_full && let Some(largest) = self.0.values_mut().max_by_key(|it| it.len()) {
            largest.pop_last();
        }
        self.0.retain(|_, notices| !notices.is_empty());
        is_full
    }

    /// The groups in the order of their turns.
    pub fn groups(&self) -> impl Iterator<Item = (&Group, impl Iterator<Item = &Arc<Notice>>)> {
        let mut groups = Vec::from_iter(&self.0);
        groups.sort_by_key(|(_, notices)| notices.len());
        groups.into_iter().map(|(group, notices)| (group, notices.values()))
    }

    /// Leaves any that has replaced one of these meanwhile.
    pub fn remove(&mut self, batch: &[Arc<Notice>]) {
        for notice in batch {
            if let Some(group) = self.0.get_mut(&Group::of(notice))
                && group.get(&notice.name).is_some_and(|it| Arc::ptr_eq(it, notice))
            {
                group.remove(&notice.name);
            }
        }
        self.0.retain(|_, notices| !notices.is_empty());
    }

    pub fn retain(&mut self, keep: impl Fn(&Notice) -> bool) {
        self.0.retain(|_, notices| {
            notices.retain(|_, notice| keep(notice));
            !notices.is_empty()
        });
    }

    /// Drops the news that has grown old, and counts it. A state that lasts is never old.
    pub fn expire(&mut self, now: Timestamp) -> usize {
        let before = self.len();
        self.retain(|notice| {
            let happened = notice.end.or(Some(notice.time).filter(|_| !notice.event.is_state()));
            happened.is_none_or(|time| now.duration_since(time).unsigned_abs() < MAX_AGE)
        });
        before - self.len()
    }
}
