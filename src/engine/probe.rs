//! Checks every target in the background, so that faults show before an outage.

use std::sync::Arc;
use std::time::Duration;

use fencegate_drivers::Urgency;
use fencegate_proto::v1::CheckReport;
use tokio::time::{Instant, sleep_until};

use super::{Engine, Operation, check_devices};
use crate::rules::{Entry, Request, reload};
use crate::views::report;

/// The first probes come this close together, so that a small inventory is checked at once.
const FIRST_PROBE_GAP: Duration = Duration::from_millis(100);
/// Probes start in this many batches an interval. One by one, they would spend much of their
/// CPU time on waking the gateway's threads.
const BATCHES: u32 = 600;
/// Steps of this fraction spread any number of late arrivals evenly.
const GOLDEN_RATIO: f64 = 0.618_033_988_749_895;

pub fn start(engine: &Arc<Engine>, targets: &[Arc<Entry>]) {
    let epoch = Instant::now();
    for (at, target) in (0..).zip(targets) {
        let Some(interval) = target.timing.probe_interval else { continue };
        let phase = interval.mul_f64(f64::from(at) / targets.len() as f64);
        let first = phase.min(FIRST_PROBE_GAP * at);
        keep_probing(engine, target, epoch, [first, interval + (phase - first)], interval);
    }
}

/// For a target that a provider has just found, and so has just been read.
pub fn start_later(engine: &Arc<Engine>, target: &Arc<Entry>) {
    let Some(interval) = target.timing.probe_interval else { return };
    let phase = interval.mul_f64(((target.id + 1) as f64 * GOLDEN_RATIO).fract());
    keep_probing(engine, target, Instant::now(), [phase, interval], interval);
}

/// When the first batch starts that is at least `pause` away.
fn next_batch(epoch: Instant, interval: Duration, pause: Duration) -> Instant {
    let gap = (interval / BATCHES).clamp(Duration::from_nanos(1), FIRST_PROBE_GAP);
    epoch + gap.mul_f64((epoch.elapsed() + pause).div_duration_f64(gap).ceil())
}

fn keep_probing(
    engine: &Arc<Engine>,
    target: &Arc<Entry>,
    epoch: Instant,
    first: [Duration; 2],
    then: Duration,
) {
    // Weak, so that a sleeping probe does not keep a former entry in use.
    let (shared, target) = (Arc::clone(engine), Arc::downgrade(target));
    engine.tasks.spawn(async move {
        for pause in first.into_iter().chain(std::iter::repeat(then)) {
            sleep_until(next_batch(epoch, then, pause)).await;
            let _turn = shared.probes.acquire().await;
            let current = shared.state(|state| {
                target.upgrade().filter(|it| state.machines.get(it.id).is_current())
            });
            let Some(target) = current else { return };
            if shared.state(|state| reload::forget_if_gone(state, &target)) {
                shared.locked(|locked| locked.probes.remove(&target.name));
                return tracing::info!("{}: forgotten, because it no longer exists", target.name);
            }
            Box::pin(probe(&shared, &target)).await;
        }
    });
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
            locked.unprobed.insert(target.name.clone(), found);
        } else {
            if let Some(note) = report::news(locked.probes.get(&target.name), &found) {
                locked.record(target, note);
            }
            locked.probes.insert(target.name.clone(), found);
        }
    });
}
