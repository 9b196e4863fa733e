//! Checks every target in the background, so that faults show before an outage.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use fencegate_drivers::Urgency;
use fencegate_proto::v1::CheckReport;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until};

use super::{Engine, Operation, check_devices};
use crate::rules::{Entry, Request, reload};
use crate::views::{PackedReport, report};

/// The first probes come this close together, so that a small inventory is checked at once.
const FIRST_PROBE_GAP: Duration = Duration::from_millis(100);
/// Probes start in this many batches an interval. One by one, they would spend much of their
/// CPU time on waking the gateway's threads.
const BATCHES: u32 = 300;
/// However long the interval is, no probe waits longer for its batch.
const MAX_BATCH_GAP: Duration = Duration::from_millis(200);
/// Steps of this fraction spread any number of late arrivals evenly.
const GOLDEN_RATIO: f64 = 0.618_033_988_749_895;

pub fn start(engine: &Arc<Engine>, targets: &[Arc<Entry>]) {
    let mut schedule = Schedule::new();
    for (at, target) in (0..).zip(targets) {
        let Some(interval) = target.timing.probe_interval else { continue };
        let phase = interval.mul_f64(f64::from(at) / targets.len() as f64);
        let first = phase.min(FIRST_PROBE_GAP * at);
        schedule.add(target, first, interval + (phase - first), interval);
    }
    schedule.start(engine);
}

/// For a target that a provider has just found, and so has just been read.
pub fn start_later(engine: &Arc<Engine>, target: &Arc<Entry>) {
    let Some(interval) = target.timing.probe_interval else { return };
    let phase = interval.mul_f64(((target.id + 1) as f64 * GOLDEN_RATIO).fract());
    let mut schedule = Schedule::new();
    schedule.add(target, phase, interval, interval);
    schedule.start(engine);
}

/// The coming probes of the targets that arrived together. A task for each target would take
/// as much memory as the rest of it.
struct Schedule {
    epoch: Instant,
    batches: BTreeMap<Instant, Vec<Turn>>,
}

struct Turn {
    /// Weak, so that a coming probe does not keep a former entry in use.
    target: Weak<Entry>,
    /// From the end of this probe to the next.
    pause: Duration,
}

impl Schedule {
    fn new() -> Self {
        Self { epoch: Instant::now(), batches: BTreeMap::new() }
    }

    /// Puts the target into the first batch that is at least `wait` away.
    fn add(&mut self, target: &Arc<Entry>, wait: Duration, pause: Duration, interval: Duration) {
        let gap = (interval / BATCHES).clamp(Duration::from_nanos(1), MAX_BATCH_GAP);
        let gaps = (self.epoch.elapsed() + wait).div_duration_f64(gap).ceil();
        let turn = Turn { target: Arc::downgrade(target), pause };
        self.batches.entry(self.epoch + gap.mul_f64(gaps)).or_default().push(turn);
    }

    fn start(self, engine: &Arc<Engine>) {
        if !self.batches.is_empty() {
            engine.tasks.spawn(self.run(Arc::clone(engine)));
        }
    }

    /// Ends once none of its targets is current.
    async fn run(mut self, engine: Arc<Engine>) {
        let (ended, mut endings) = mpsc::unbounded_channel::<Option<(Arc<Entry>, Duration)>>();
        let mut running = 0;
        while running > 0 || !self.batches.is_empty() {
            let next = self.batches.keys().next().copied();
            tokio::select! {
                biased;
                Some(ending) = endings.recv() => {
                    running -= 1;
                    if let Some((target, pause)) = ending
                        && let Some(interval) = target.timing.probe_interval
                    {
                        self.add(&target, pause, interval, interval);
                    }
                }
                () = sleep_until(next.unwrap_or(self.epoch)), if next.is_some() => {
                    for turn in self.batches.pop_first().into_iter().flat_map(|(_, turns)| turns) {
                        let permit = Arc::clone(&engine.probes).acquire_owned().await;
                        let (shared, ended) = (Arc::clone(&engine), ended.clone());
                        running += 1;
                        engine.tasks.spawn(async move {
                            let target = take_turn(&shared, &turn.target).await;
                            ended.send(target.map(|target| (target, turn.pause))).ok();
                            drop(permit);
                        });
                    }
                }
            }
        }
    }
}

/// Gives the target, unless it needs no more probes.
async fn take_turn(engine: &Arc<Engine>, target: &Weak<Entry>) -> Option<Arc<Entry>> {
    let target = engine
        .state(|state| target.upgrade().filter(|it| state.machines.get(it.id).is_current()))?;
    if engine.state(|state| reload::forget_if_gone(state, &target)) {
        engine.locked(|locked| locked.probes.remove(&target.name));
        tracing::info!("{}: forgotten, because it no longer exists", target.name);
        return None;
    }
    probe(engine, &target).await;
    Some(target)
}

/// Budgets are left out: a spent one is not the fault of ten thousand targets.
async fn probe(engine: &Arc<Engine>, target: &Arc<Entry>) {
    let mut operation = Operation::new(engine, Request::of_gateway(target), Urgency::Routine);
    if let Ok(found) = check_devices(&mut operation).await {
        keep(engine, target, found);
    }
}

/// Makes what was found of a target's devices its latest verdict.
pub fn keep(engine: &Engine, target: &Arc<Entry>, found: CheckReport) {
    engine.locked(|locked| {
        if !locked.state.machines.get(target.id).is_current() {
            return;
        }
        if target.timing.probe_interval.is_none() {
            locked.unprobed.insert(target.name.clone(), PackedReport::of(found));
        } else {
            let before = locked.probes.get(&target.name).filter(|it| it.has_failures);
            let before = before.map(PackedReport::unpack);
            if let Some(note) = report::news(before.as_ref(), &found) {
                locked.record(target, note);
            }
            locked.probes.insert(target.name.clone(), PackedReport::of(found));
        }
    });
}
