//! Pages of targets, holds and events, and counts for monitoring. They ask no device.

use std::collections::BTreeSet;
use std::ops::Bound::{Excluded, Included, Unbounded};
use std::time::Duration;

use fencegate_proto::v1::{self, ErrorReason};
use prost::Message;

use crate::engine::{Gateway, Locked};
use crate::inventory::{Labels, Selector};
use crate::rules::HoldStatus;
use crate::views::{self, Outcome, PackedReport, failure, unknown_target};

/// Well under the 4 MiB that gRPC clients accept by default.
const MAX_PAGE_BYTES: usize = 1 << 20;
const MAX_LIFTING: usize = 500;

/// Which targets a list is about.
#[derive(Clone, Debug, Default)]
pub struct Scope {
    /// The targets that the caller may see.
    pub reach: Selector,
    pub selector: Selector,
    pub target: Option<String>,
}

impl Scope {
    fn admits(&self, labels: &Labels) -> bool {
        self.reach.matches(labels) && self.selector.matches(labels)
    }
}

#[derive(Clone, Debug, Default)]
pub struct EventQuery {
    pub scope: Scope,
    pub newest_first: bool,
    pub since: Option<prost_types::Timestamp>,
}

pub struct Page<T, Key> {
    pub items: Vec<T>,
    /// The key of the last item, if more follow it.
    pub next: Option<Key>,
}

impl<T: Message, Key> Page<T, Key> {
    fn fill(entries: impl Iterator<Item = (Key, T)>, size: usize) -> Self {
        let (mut items, mut last, mut bytes) = (Vec::new(), None, 0);
        for (key, item) in entries {
            if items.len() >= size || bytes >= MAX_PAGE_BYTES {
                return Self { items, next: last };
            }
            bytes += item.encoded_len();
            items.push(item);
            last = Some(key);
        }
        Self { items, next: None }
    }
}

#[derive(Default)]
pub struct Census {
    pub targets: usize,
    /// The targets whose latest probe found that a fence would not work.
    pub unfit: usize,
    pub drivers: BTreeSet<&'static str>,
    pub holds: Vec<v1::HoldState>,
    pub orphaned: usize,
    pub blind: usize,
    /// The holds that isolate a machine which is not proven off.
    pub isolating: usize,
    pub barriers: Vec<v1::BarrierState>,
    pub blind_barriers: usize,
    pub oldest_hold: Duration,
    /// How much of the fullest budget is spent; 1 is all of it.
    pub budget_usage: f64,
}

/// What a gateway can show without asking a device.
#[derive(Clone, Copy)]
pub struct Lists<'a>(pub &'a Gateway);

impl Lists<'_> {
    pub fn census(&self) -> Census {
        self.0.inspect(|Locked { state, probes, .. }| {
            let budget_usage = state.budgets.usage(&state.machines);
            let unfit = probes.values().filter(|probe| !probe.fit).count();
            let mut census = Census { budget_usage, unfit, ..Census::default() };
            for target in state.machines.after("").map(|target| target.entry) {
                census.targets += 1;
                census.drivers.extend(target.sources().map(|source| target.profile(source).driver));
            }
            for hold in state.holds.0.rows().values() {
                let shown = views::hold(HoldStatus::of(hold, state));
                census.holds.push(shown.state());
                census.orphaned += usize::from(shown.orphaned);
                census.blind += usize::from(shown.blind);
                let is_off = shown.state() == v1::HoldState::Confirmed;
                census.isolating += usize::from(!shown.barriers.is_empty() && !is_off);
                let age =
                    state.now.wall.duration_since(hold.created).try_into().unwrap_or_default();
                census.oldest_hold = census.oldest_hold.max(age);
            }
            for placement in
                state.placements.0.rows().values().filter(|it| it.is_wanted() || it.is_lifting())
            {
                census.barriers.push(views::isolation::barrier(placement.into()).state());
                census.blind_barriers += usize::from(placement.live.is_blind);
            }
            census
        })
    }

    pub fn targets(&self, scope: &Scope, after: &str, size: usize) -> Page<v1::Target, String> {
        self.0.inspect(|Locked { state, probes, unprobed, .. }| {
            let targets = state.machines.after(after).map(|target| target.entry);
            let shown = targets.filter(|target| scope.admits(&target.labels)).map(|target| {
                let verdict = probes.get(&target.name).or_else(|| unprobed.get(&target.name));
                (
                    target.name.clone(),
                    views::target(state, target, verdict.map(PackedReport::unpack)),
                )
            });
            Page::fill(shown, size)
        })
    }

    pub fn holds(&self, scope: &Scope, after: u64, size: usize) -> Page<v1::Hold, u64> {
        let named = scope.target.as_deref().and_then(|name| self.0.find(name));
        let named = named.filter(|target| scope.reach.matches(&target.labels));
        self.0.inspect(|Locked { state, .. }| {
            let (machines, holds) = (&state.machines, state.holds.0.rows());
            let named = named.as_ref().map(|target| machines.get(target.id).machine);
            let in_scope = holds.range((Excluded(after), Unbounded)).filter(|(_, hold)| {
                let is_named = scope.target.as_ref().is_none_or(|name| hold.machine.name == *name)
                    || named.is_some_and(|machine| machine.may_be(&hold.machine));
                let route = || machines.route_to(&hold.machine);
                is_named && scope.admits(route().map_or(&hold.labels, |it| &it.entry.labels))
            });
            Page::fill(
                in_scope.map(|(row, it)| (*row, views::hold(HoldStatus::of(it, state)))),
                size,
            )
        })
    }

    /// The barriers whose hold is released, and that are not lifted yet.
    pub fn lifting(&self, scope: &Scope) -> Vec<v1::Barrier> {
        self.0.inspect(|Locked { state, .. }| {
            let lifting = state.placements.0.rows().values().filter(|it| {
                let is_named = scope.target.as_ref().is_none_or(|name| it.machine.name == *name);
                it.is_lifting() && is_named && scope.admits(&it.labels)
            });
            lifting.take(MAX_LIFTING).map(|it| views::isolation::barrier(it.into())).collect()
        })
    }

    /// A mistyped name must not look like a machine with no holds and no history.
    pub fn check_scope(&self, scope: &Scope) -> Outcome<()> {
        let Some(name) = &scope.target else { return Ok(()) };
        let is_it = |of: &str, labels: &Labels| of == name && scope.reach.matches(labels);
        let is_known = self.0.find(name).is_some_and(|target| is_it(name, &target.labels))
            || self.0.could_provide(name, &scope.reach)
            || self.0.inspect(|Locked { state, history, .. }| {
                state.holds.0.rows().values().any(|hold| is_it(&hold.machine.name, &hold.labels))
                    || history.entries.values().any(|it| is_it(&it.event.target, &it.labels))
            });
        if is_known { Ok(()) } else { Err(unknown_target(name)) }
    }

    pub fn events(
        &self,
        query: &EventQuery,
        after: Option<u64>,
        size: usize,
    ) -> Page<v1::Event, u64> {
        let last = self.0.last_event();
        let range = match (after, query.newest_first) {
            (Some(after), false) => (Excluded(after.min(last)), Included(last)),
            (Some(before), true) if before <= last => (Unbounded, Excluded(before)),
            _ => (Unbounded, Included(last)),
        };
        let time = |time: Option<prost_types::Timestamp>| time.map(|t| (t.seconds, t.nanos));
        self.0.inspect(|locked| {
            let events = locked.history.entries.range(range).filter(|(_, entry)| {
                query.scope.admits(&entry.labels)
                    && query.scope.target.as_ref().is_none_or(|name| entry.event.target == *name)
                    && time(entry.event.event_time) >= time(query.since)
            });
            let events = events.map(|(row, entry)| (*row, entry.event.clone()));
            if query.newest_first {
                Page::fill(events.rev(), size)
            } else {
                Page::fill(events, size)
            }
        })
    }

    /// Fails if events after `cursor` are lost, or the cursor is of another history.
    pub fn check_cursor(&self, cursor: u64) -> Outcome<()> {
        let oldest = self.0.inspect(|locked| locked.history.entries.keys().next().copied());
        if cursor > self.0.last_event() || oldest.is_some_and(|oldest| cursor + 1 < oldest) {
            return Err(failure(
                ErrorReason::CursorExpired,
                "the history does not reach back to this cursor",
                "list the events that it still has, then watch from the last of them",
            ));
        }
        Ok(())
    }

    /// Waits for events in `scope` after `cursor`, and moves the cursor past them.
    pub async fn next_events(self, scope: &Scope, cursor: &mut u64) -> Outcome<Vec<v1::Event>> {
        let query = EventQuery { scope: scope.clone(), ..EventQuery::default() };
        loop {
            self.0.await_event_after(*cursor).await?;
            let last = self.0.last_event();
            let page = self.events(&query, Some(*cursor), 100);
            self.check_cursor(*cursor)?;
            let shown = page.items.last().and_then(|event| event.cursor.parse().ok());
            *cursor = page.next.unwrap_or(last.max(shown.unwrap_or_default()));
            if !page.items.is_empty() {
                return Ok(page.items);
            }
        }
    }
}
