//! The dry run: would a fence work now?

use std::sync::Arc;
use std::time::Duration;

use fencegate_drivers::{Call, Error, Findings, Permission, Urgency};
use fencegate_proto::v1::{self, CheckKind, CheckReport};
use futures::future::try_join_all;
use tokio::time::{Instant, sleep};

use super::{Engine, Operation, Task, calls, probe};
use crate::inventory::Source;
use crate::rules::{self, Entry, Pace};
use crate::views::{self, Outcome, report};

/// How long a question about permissions gives way to fences on a slow device.
const MAX_COURTESY: Duration = Duration::from_secs(30);
/// For each request of a barrier's check.
const BARRIER_LIMIT: Duration = Duration::from_secs(10);
const COURTESY_POLL: Duration = Duration::from_millis(100);

pub async fn check(operation: &mut Operation) -> Outcome<CheckReport> {
    let mut report = check_devices(operation).await?;
    let Operation { engine, target, evidence, .. } = operation;
    // A mismatch may be the caller's mistake, which says nothing of the target.
    let request = &evidence.request;
    let has_expectation = !request.expected.is_empty() || request.expected_instance.is_some();
    if !(has_expectation && report::failures(&report).any(|it| it.kind() == CheckKind::Identity)) {
        probe::keep(engine, target, report.clone());
    }
    let budget = match report.power() {
        v1::Power::Off => Ok("a machine that is already off costs nothing"),
        _ => (engine.state(|state| state.budgets.check(&[state.machines.get(target.id)])))
            .map(|()| "every budget has room"),
    };
    report::add(&mut report, CheckKind::Budget, budget.map_err(Into::into));
    let store = engine.journal.health().map(|()| "the store has reported no failure");
    report::add(&mut report, CheckKind::Store, store);
    let maintenance = engine.state(|state| state.check_no_maintenance(target.id));
    let maintenance = maintenance.map(|()| "the machine is not in maintenance");
    report::add(&mut report, CheckKind::Maintenance, maintenance.map_err(Into::into));
    Ok(report)
}

pub async fn check_devices(operation: &mut Operation) -> Outcome<CheckReport> {
    let (engine, target) = (Arc::clone(&operation.engine), Arc::clone(&operation.target));
    let claim = operation.step(|state, evidence| evidence.take_claim(state)).err().map(Into::into);
    let barriers: Vec<_> =
        (0..target.barriers.len()).map(|at| findings(&engine, &target, at)).collect();
    let doubt = operation.hear_out(target.sources()).await;
    operation.stop();
    let answered = operation.evidence.latest().filter(|seen| seen.result.is_ok());
    let asks: Vec<_> = answered.map(|seen| permission(&engine, &target, seen.source)).collect();
    let permissions = try_join_all(asks).await?.into_iter().collect();
    let findings = try_join_all(barriers.into_iter().map(Task::result)).await?;
    Ok(operation.step(|state, evidence| {
        let mut report = report::of_devices(evidence, permissions, claim, doubt);
        report.set_power(views::power(rules::power(state, evidence)));
        report::add_barriers(&mut report, state, &target, findings);
        report.check_time = views::stamp(state.now.wall);
        report.fence_duration = evidence.fence_duration(state).and_then(|it| it.try_into().ok());
        report
    }))
}

/// Starts the dry run of one of the target's barriers.
fn findings(engine: &Engine, target: &Entry, at: usize) -> Task<Result<Findings, Error>> {
    let barrier = Arc::clone(&target.barriers[at].driver);
    engine.barrier_checks.join(&engine.tasks, (target.id, at), async move {
        let call = calls::begin(Urgency::Routine, BARRIER_LIMIT);
        calls::to_barrier(&*barrier, "check", &call, barrier.check(&call)).await
    })
}

/// Asks whether an off would be allowed. On a slow device, it waits while a fence needs it.
async fn permission(
    engine: &Arc<Engine>,
    target: &Arc<Entry>,
    source: Source,
) -> Outcome<(Source, Result<Permission, Error>)> {
    let (key, began) = ((target.id, source), Instant::now());
    let (shared, target) = (Arc::clone(engine), Arc::clone(target));
    let ask = async move {
        let pace = shared.state(|state| state.activities.get(target.id).pace(source));
        let until_in_the_way = async |is_in_the_way: bool| loop {
            let is_fencing = shared.demands.lock().get(&key).is_some_and(|it| it.has_urgent());
            if is_in_the_way == (is_fencing && pace.is_slow() && began.elapsed() < MAX_COURTESY) {
                return;
            }
            sleep(COURTESY_POLL).await;
        };
        loop {
            until_in_the_way(false).await;
            let limit = pace.long_limit(target.device_timeout(source), Urgency::Routine);
            let call = Call::new(Urgency::Routine, limit).renewed_up_to(Pace::MAX_CALL * 2);
            tokio::select! {
                biased;
                answer = calls::check(target.device(source), &call) => return answer,
                () = until_in_the_way(true), if pace.is_slow() => {}
            }
        }
    };
    Ok((source, engine.permissions.join(&engine.tasks, key, ask).result().await?))
}
