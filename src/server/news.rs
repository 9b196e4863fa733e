//! Finds what the leading gateway has to tell: in its history, and in its probes.
//!
//! It only looks on, so no fence can wait for it. It also sees events that are not stored yet,
//! because a breach must be told even while the store is stuck.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Weak};

use fencegate_proto::v1::{self, EventKind};
use parking_lot::Mutex;
use prost_types::Timestamp;
use tokio::time::sleep;

use crate::engine::{Gateway, Locked};
use crate::leader::Leadership;
use crate::notify::{self, Event, Notice, Notifier};
use crate::rules::RowId;
use crate::shell::shell_word;

pub struct News {
    pub notifier: Notifier,
    leadership: Leadership,
    term: Mutex<Term>,
}

/// What has been seen of one term as leader.
#[derive(Default)]
struct Term {
    gateway: Weak<Gateway>,
    /// The latest event that was read.
    cursor: RowId,
    /// The targets that are being fenced, and whether each was sent an off.
    fencing: BTreeMap<String, bool>,
    /// What was told of each target and hold. A caller may ask for the same proof many times.
    told: BTreeSet<(String, String, Event)>,
    /// Finding them takes a pass over the inventory, under the gateway's lock. Once begun it goes
    /// on, or a receiver that is removed and added again would make each target seem to flap.
    is_unfit_wanted: bool,
    /// When each unfit target was first found so.
    unfit: BTreeMap<String, Option<Timestamp>>,
}

impl News {
    pub fn new(notifier: Notifier, leadership: Leadership) -> Arc<Self> {
        Arc::new(Self { notifier, leadership, term: Mutex::default() })
    }

    pub async fn follow(self: Arc<Self>) {
        loop {
            sleep(notify::TICK).await;
            self.look();
        }
    }

    pub fn look(&self) {
        let mut term = self.term.lock();
        let Ok(gateway) = self.leadership.gateway() else { return self.notifier.stand_by() };
        if !term.gateway.ptr_eq(&Arc::downgrade(&gateway)) {
            let cursor = gateway.last_earlier_event;
            *term = Term { gateway: Arc::downgrade(&gateway), cursor, ..Term::default() };
            self.notifier.stand_by();
        }
        term.is_unfit_wanted |= self.notifier.wanted().contains(&Event::Unfit);
        let (events, unfit) = gateway.inspect(|locked| (term.events(locked), term.unfit(locked)));
        for notice in events.iter().filter_map(|event| term.notice_of(event)) {
            self.notifier.tell(notice);
        }
        self.notifier.show(unfit.iter().map(Unfit::notice).collect());
    }
}

/// The little that is copied under the gateway's lock.
struct Unfit {
    target: String,
    error: v1::ErrorReason,
    message: String,
}

impl Unfit {
    fn notice(&self) -> Notice {
        let command = format!("fencegate check {}", shell_word(&self.target));
        Notice::new(Event::Unfit, &self.target, self.error.name(), &self.message, &command)
    }
}

impl Term {
    /// Those since the last look.
    fn events(&mut self, Locked { history, .. }: &Locked) -> Vec<v1::Event> {
        let cursor = std::mem::replace(&mut self.cursor, history.newest());
        history.entries.range(cursor + 1..).map(|(_, entry)| entry.event.clone()).collect()
    }

    /// The targets that two probes in a row have found unfit: a BMC fails now and then.
    fn unfit(&mut self, Locked { state, probes, .. }: &Locked) -> Vec<Unfit> {
        if !self.is_unfit_wanted {
            return Vec::new();
        }
        let in_maintenance = |name: &str| {
            state.machines.named(name).is_some_and(|it| state.maintenance(it.entry.id).is_some())
        };
        let (earlier, mut found) = (std::mem::take(&mut self.unfit), Vec::new());
        for (name, probe) in probes.iter().filter(|(name, it)| !it.fit && !in_maintenance(name)) {
            let probe = probe.unpack();
            let first = earlier.get(name).copied().unwrap_or(probe.check_time);
            self.unfit.insert(name.clone(), first);
            if first != probe.check_time {
                let message = format!("{}; {}", probe.message, probe.remedy);
                found.push(Unfit { target: name.clone(), error: probe.error(), message });
            }
        }
        found
    }

    fn notice_of(&mut self, seen: &v1::Event) -> Option<Notice> {
        let v1::Event { target, hold_id, actor, reason, message, .. } = seen;
        let mut is_first = |event| {
            hold_id.is_empty() || self.told.insert((target.clone(), hold_id.clone(), event))
        };
        let why = if reason.is_empty() { String::new() } else { format!(": {reason}") };
        let asked = format!("{message}. Asked for by {actor}{why}");
        let breached = format!("{message}. {}", notify::AFTER_BREACH);
        let (event, message, verb) = match seen.kind() {
            EventKind::FenceStarted | EventKind::SendingOff => {
                *self.fencing.entry(target.clone()).or_default() |=
                    seen.kind() == EventKind::SendingOff;
                return None;
            }
            EventKind::PoweredOn => {
                self.fencing.remove(target);
                return None;
            }
            EventKind::Released => {
                for event in [Event::Off, Event::Isolated] {
                    self.told.remove(&(target.clone(), hold_id.clone(), event));
                }
                return None;
            }
            EventKind::ConfirmedOff => {
                let was_sent = self.fencing.remove(target).filter(|_| is_first(Event::Off))?;
                let how = if was_sent { "sent a hard off, and " } else { "" };
                let verb = if hold_id.is_empty() { "on" } else { "history" };
                (Event::Off, format!("{how}{asked}"), verb)
            }
            EventKind::Isolated if is_first(Event::Isolated) => (Event::Isolated, asked, "holds"),
            EventKind::Breach => (Event::Breach, breached, "holds"),
            EventKind::BarrierBreach => (Event::BarrierBreach, breached, "holds"),
            _ => return None,
        };
        let command = format!("fencegate {verb} {}", shell_word(target));
        Some(Notice::new(event, target, "", &message, &command))
    }
}
