//! What all work of one term shares. The state is behind one lock, under which nothing
//! waits, logs or wakes a task: those effects follow once it is dropped.

use std::collections::BTreeMap;
use std::sync::Arc;

use fencegate_drivers::{Error, Findings, Permission};
use fencegate_proto::v1;
use jiff::Timestamp;
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::{Notify, Semaphore, mpsc, watch};
use tokio::time::Instant;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::{Demands, Journal, Kdump, Key, Lease, SingleFlight, StoreError, Task, Tasks};
use crate::rules::{Changes, Heading, Now, Records, Request, RowId, State, TargetId, table};
use crate::views::history::{self, History};
use crate::views::{Note, Outcome, PackedReport};

/// Anyone may make up names, so their look-ups must not fill a provider's queue.
const MAX_ROUTINE_LOOKUPS: usize = 32;
/// The probe of a silent device holds a descriptor while it waits.
const MAX_PROBES: usize = 256;
/// Routine readings that stay open past `deviceTimeout`. They leave probes room for the rest.
const MAX_LINGERING: usize = MAX_PROBES / 2;
/// Event logs that are read at once. A storm of fences must not be followed by one of these.
const MAX_EVENT_LOGS: usize = 16;

/// The time of day.
#[derive(Clone)]
pub struct Clock(Arc<dyn Fn() -> Timestamp + Send + Sync>);

impl Clock {
    pub fn new(now: impl Fn() -> Timestamp + Send + Sync + 'static) -> Self {
        Self(Arc::new(now))
    }

    pub fn now(&self) -> Now {
        Now { instant: Instant::now().into_std(), wall: (self.0)() }
    }
}

pub struct Locked {
    pub state: State,
    pub history: History,
    pub hold_tasks: BTreeMap<RowId, HoldTasks>,
    /// The latest probe or check, by the target's name.
    pub probes: BTreeMap<String, PackedReport>,
    /// The latest check of each target without probes. It raises no alert: nothing would end it.
    pub unprobed: BTreeMap<String, PackedReport>,
    /// Events that are in the history, and not yet in the log.
    unannounced: Vec<v1::Event>,
}

/// The tasks that serve a hold.
#[derive(Clone, Default)]
pub struct HoldTasks {
    pub fence: Option<Task<Outcome<v1::Confirmation>>>,
    pub breached: Arc<Notify>,
    pub dropped: CancellationToken,
    /// A task goes on trying the off under its isolation.
    pub tries_the_off: bool,
}

impl Locked {
    pub fn restore(records: Records, now: Now) -> Result<Self, StoreError> {
        let (mut state, mut history) = (State::new(now), History::default());
        for (key, value) in records {
            let loaded = match table::parse_key(&key) {
                Some((history::KIND, row)) => history.load(row, &value),
                Some((kind, row)) => state.load(kind, row, &value),
                None => Err("its key is malformed".into()),
            };
            loaded
                .map_err(|why| StoreError(format!("the record {key:?} cannot be read: {why}")))?;
        }
        let (hold_tasks, probes, unprobed, unannounced) = Default::default();
        Ok(Self { state, history, hold_tasks, probes, unprobed, unannounced })
    }

    pub fn record(&mut self, heading: impl Into<Heading>, note: Note) {
        self.record_changes();
        self.unannounced.push(self.history.append(heading.into(), note, self.state.now.wall));
    }

    /// An event joins the history in the same step as its change, so one write has both.
    fn record_changes(&mut self) {
        for (heading, change) in self.state.effects.events.drain(..) {
            self.unannounced.push(self.history.append(heading, change.into(), self.state.now.wall));
        }
    }

    /// Adds what has changed to `changes`, and returns the number of the newest event.
    pub fn take_changes(&mut self, changes: &mut Changes) -> u64 {
        self.state.take_changes(changes);
        self.history.take_changes(changes);
        self.history.newest()
    }
}

/// Where the rows go whose tasks the rules' effects ask for.
pub struct Supervisors {
    pub to_watch: mpsc::UnboundedSender<RowId>,
    pub to_switch_off: mpsc::UnboundedSender<RowId>,
    pub to_tend: mpsc::UnboundedSender<RowId>,
}

pub struct Engine {
    pub clock: Clock,
    pub journal: Journal,
    pub tasks: Tasks,
    pub demands: Demands,
    pub permissions: SingleFlight<Key, Result<Permission, Error>>,
    /// By target, and by the barrier's place in its list.
    pub barrier_checks: SingleFlight<(TargetId, usize), Result<Findings, Error>>,
    pub lookups: Semaphore,
    pub event_logs: Semaphore,
    /// Set if the process listens for kdump's messages.
    pub kdump: Option<Kdump>,
    pub probes: Arc<Semaphore>,
    pub lingering: Semaphore,
    /// Each ends a power-on whose caller has left, when it is replaced.
    pub unattended_ons: Mutex<BTreeMap<TargetId, DropGuard>>,
    /// How often the inventory has been replaced.
    pub reloads: watch::Sender<u64>,
    supervisors: Supervisors,
    locked: Mutex<Locked>,
}

impl Engine {
    pub fn new(
        locked: Locked,
        clock: Clock,
        lease: Option<Arc<dyn Lease>>,
        kdump: Option<Kdump>,
        supervisors: Supervisors,
    ) -> Self {
        Self {
            clock,
            journal: Journal::new(locked.history.newest(), lease),
            tasks: Tasks::default(),
            demands: Demands::default(),
            permissions: SingleFlight::default(),
            lookups: Semaphore::new(MAX_ROUTINE_LOOKUPS),
            event_logs: Semaphore::new(MAX_EVENT_LOGS),
            kdump,
            probes: Semaphore::new(MAX_PROBES).into(),
            lingering: Semaphore::new(MAX_LINGERING),
            unattended_ons: Mutex::default(),
            reloads: watch::Sender::default(),
            barrier_checks: SingleFlight::default(),
            supervisors,
            locked: Mutex::new(locked),
        }
    }

    /// Runs one step under the lock, so whatever it checks still holds when it writes.
    pub fn locked<T>(&self, step: impl FnOnce(&mut Locked) -> T) -> T {
        let mut locked = self.lock();
        let result = step(&mut locked);
        self.unlock(locked);
        result
    }

    fn lock(&self) -> MutexGuard<'_, Locked> {
        let mut locked = self.locked.lock();
        locked.state.now = self.clock.now();
        locked
    }

    /// Drops the lock, and then runs the step's effects. It is not generic, so it is compiled once.
    fn unlock(&self, mut locked: MutexGuard<'_, Locked>) {
        locked.record_changes();
        let effects = std::mem::take(&mut locked.state.effects);
        let events = std::mem::take(&mut locked.unannounced);
        let must_write = !events.is_empty() || locked.state.has_pressing_changes();
        let has_sightings = locked.state.has_new_sightings();
        let tasks = &mut locked.hold_tasks;
        let breached: Vec<_> =
            effects.breached.iter().filter_map(|row| tasks.get(row).cloned()).collect();
        let dropped: Vec<_> = effects.dropped.iter().filter_map(|row| tasks.remove(row)).collect();
        drop(locked);

        if must_write {
            self.journal.wake();
        } else if has_sightings {
            self.journal.wake_soon();
        }
        breached.iter().for_each(|tasks| tasks.breached.notify_one());
        dropped.iter().for_each(|tasks| tasks.dropped.cancel());
        for (rows, supervisor) in [
            (effects.to_watch, &self.supervisors.to_watch),
            (effects.to_switch_off, &self.supervisors.to_switch_off),
            (effects.to_tend, &self.supervisors.to_tend),
        ] {
            rows.into_iter().try_for_each(|row| supervisor.send(row)).ok();
        }
        events.iter().for_each(history::announce);
    }

    pub fn state<T>(&self, step: impl FnOnce(&mut State) -> T) -> T {
        self.locked(|locked| step(&mut locked.state))
    }

    pub fn record(&self, heading: impl Into<Heading>, note: Note) {
        self.locked(|locked| locked.record(heading, note));
    }

    /// A full store takes no new hold. One that stands may go on.
    pub fn check_room_for_hold(&self, request: &Request) -> Outcome<()> {
        let Err(full) = self.journal.check_room() else { return Ok(()) };
        let found = self.state(|state| state.find_hold(request.target.id, request.hold_id()));
        if matches!(found, Ok(None)) { Err(full) } else { Ok(()) }
    }

    /// Runs `work`, unless it `is_obsolete` now or after a reload.
    pub async fn until_obsolete<T>(
        &self,
        is_obsolete: impl Fn(&State) -> bool,
        work: impl Future<Output = T>,
    ) -> Option<T> {
        let mut reloads = self.reloads.subscribe();
        let mut work = std::pin::pin!(work);
        while !self.state(|state| is_obsolete(state)) {
            tokio::select! {
                biased;
                _ = reloads.changed() => {}
                done = &mut work => return Some(done),
            }
        }
        None
    }
}
