//! What is going on through each target. None of it outlives the process.

use std::time::{Duration, Instant};

use fencegate_drivers::Power;

use super::{BootRecord, Now, Observation, Pace, Subject, TargetId};
use crate::inventory::{Source, Target};

/// Off readings that are further apart than this may have had a running machine between them.
const MAX_UNWATCHED: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Activity {
    /// When a device last showed life, or an outlet came on.
    pub(super) alive: Option<Instant>,
    /// When a caller last knew the machine to run, or an admin took their word back.
    pub(super) doubted: Option<Instant>,
    /// When a command, or the wait for its effect, last ended.
    pub(super) commanded: Option<Instant>,
    /// When one of its outlets last read live.
    pub(super) fed: Option<Instant>,
    /// When a power-on was last seen to have worked.
    pub(super) window_closed: Option<Instant>,
    pub(super) commands_in_flight: u32,
    /// Its device's last word is that the machine no longer exists.
    pub(super) gone: bool,
    /// The calls that are switching it off.
    pub offs_running: u32,
    /// When the latest of them ended.
    pub off_ended: Option<Instant>,
    /// When each call arrived that will offer it a power-on later.
    pub ons_to_come: Vec<Instant>,
    contacts: Vec<Contact>,
}

/// How the readings of one device or feed have gone.
#[derive(Clone, Copy)]
struct Contact {
    source: Source,
    pace: Pace,
    /// What the latest attempt found, if it found out anything.
    power: Option<Power>,
    last_read: Option<Now>,
    /// Since when it has said off without a break.
    off_since: Option<Instant>,
    boot: Option<BootRecord>,
}

impl Activity {
    fn contact(&self, source: Source) -> Option<&Contact> {
        self.contacts.iter().find(|contact| contact.source == source)
    }

    pub fn pace(&self, source: Source) -> Pace {
        self.contact(source).map(|contact| contact.pace).unwrap_or_default()
    }

    pub(super) fn off_since(&self, source: Source) -> Option<Instant> {
        self.contact(source)?.off_since
    }

    pub(super) fn boot(&self, source: Source) -> Option<BootRecord> {
        self.contact(source)?.boot
    }

    /// Returns what the attempt before this one found.
    pub(super) fn record(&mut self, target: &Target, seen: &Observation) -> Option<Power> {
        let source = seen.source;
        let (pace, power, last_read, off_since, boot) = Default::default();
        let blank = Contact { source, pace, power, last_read, off_since, boot };
        let before = self.contact(source).copied().unwrap_or(blank);
        let power = seen.power().filter(|power| *power != Power::Unknown || seen.is_absent());
        let last_read = power.map(|_| seen.ended).or(before.last_read);
        let is_close = |last: Now| seen.began.instant <= last.instant + MAX_UNWATCHED;
        let unbroken = before.off_since.filter(|_| before.last_read.is_some_and(is_close));
        let off_since = (power == Some(Power::Off)).then(|| unbroken.unwrap_or(seen.ended.instant));
        let boot = BootRecord::after(before.boot, seen);
        let mut contact = Contact { power, last_read, off_since, boot, ..before };
        contact.pace.record(seen, target.device_timeout(source));
        self.contacts.retain(|contact| contact.source != source);
        self.contacts.reserve_exact(1);
        self.contacts.push(contact);
        before.power
    }

    pub(super) fn note_unanswered(&mut self, source: Source) {
        self.contacts.iter_mut().filter(|it| it.source == source).for_each(|it| it.power = None);
    }

    /// When a start of the machine would last have been noticed, and whether the latest attempts
    /// would have missed one. One device is enough, unless all must agree; `by_feeds`, so are
    /// all of the feeds.
    pub(super) fn sight(&self, target: &Target, by_feeds: bool) -> (Option<Now>, bool) {
        let best = |time: fn(&Contact) -> Option<Now>| {
            let of = |source| time(self.contact(source)?);
            let devices = target.device_sources().map(of);
            let devices = if target.confirm_all { devices.min() } else { devices.max() };
            devices.max(target.feed_sources().map(of).min().filter(|_| by_feeds)).flatten()
        };
        (best(|it| it.last_read), best(|it| it.power.and(it.last_read)).is_none())
    }
}

/// By target. Each question covers every name that the machine may have.
#[derive(Default)]
pub struct Activities {
    by_target: Vec<Option<Box<Activity>>>,
    /// Stands for each target through which nothing has happened yet.
    idle: Activity,
}

impl Activities {
    pub fn get(&self, target: TargetId) -> &Activity {
        self.by_target[target].as_deref().unwrap_or(&self.idle)
    }

    pub fn get_mut(&mut self, target: TargetId) -> &mut Activity {
        self.by_target[target].get_or_insert_default()
    }

    pub(super) fn reset(&mut self, target: TargetId) {
        self.by_target.resize_with(self.by_target.len().max(target + 1), || None);
        self.by_target[target] = None;
    }

    pub(super) fn of<'a>(&'a self, of: Subject<'a>) -> impl Iterator<Item = &'a Activity> {
        of.aliases().map(|alias| self.get(alias.entry.id))
    }

    pub(super) fn is_being_switched_off(&self, of: Subject) -> bool {
        self.of(of).any(|activity| activity.offs_running > 0)
    }

    pub(super) fn is_switched_off_since(&self, of: Subject, since: Instant) -> bool {
        self.is_being_switched_off(of) || self.of(of).any(|it| it.off_ended > Some(since))
    }

    pub(super) fn has_on_to_come(&self, of: Subject) -> bool {
        let mut arrivals = self.of(of).flat_map(|activity| &activity.ons_to_come);
        arrivals.any(|arrived| !self.is_switched_off_since(of, *arrived))
    }

    pub fn last_commanded(&self, of: Subject) -> Option<Instant> {
        self.of(of).filter_map(|activity| activity.commanded).max()
    }

    /// Only of what surely is this machine: a running twin with its UUID must not block it for ever.
    pub fn last_alive(&self, of: Subject) -> Option<Instant> {
        let names = of.aliases().filter(|alias| alias.is(of.machine));
        names.filter_map(|alias| self.get(alias.entry.id).alive).max()
    }

    /// Before a former entry goes, its aliases take over the times that make older readings void.
    pub(super) fn hand_over(&mut self, former: Subject) {
        let Activity { alive, commanded, window_closed, .. } = *self.get(former.entry.id);
        for alias in former.aliases() {
            let heir = self.get_mut(alias.entry.id);
            (heir.alive, heir.commanded) = (heir.alive.max(alive), heir.commanded.max(commanded));
            heir.window_closed = heir.window_closed.max(window_closed);
        }
    }
}
