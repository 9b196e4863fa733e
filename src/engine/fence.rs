//! Holds a machine off: starts, joins and resumes fences.

use std::sync::Arc;

use fencegate_drivers::Urgency;
use fencegate_proto::v1::{Confirmation, ErrorReason, EventKind, FenceResponse};
use futures::TryFutureExt;
use futures::future::try_join;
use tokio::time::timeout_at;

use super::{Engine, Goal, Operation, Task, crash_dump, event_log, pursue};
use crate::rules::{
    DumpWait, HoldState, HoldStatus, PendingFence, Refusal, Request, RowId, Standard,
};
use crate::views::{self, METERS, Note, Outcome, failure, span_of};

type FenceTask = Task<Outcome<Confirmation>>;

pub async fn fence(engine: &Arc<Engine>, request: Request, if_off: bool) -> Outcome<FenceResponse> {
    let (target, id) = (Arc::clone(&request.target), request.hold_id().to_owned());
    let outcome = start_or_join(engine, request, if_off).await;
    let hold = engine.state(|state| {
        let hold = state.holds.get(state.find_hold(target.id, &id)?);
        let hold = hold.ok_or_else(|| Refusal::HoldReleased(id.clone()))?;
        Outcome::Ok(views::hold(HoldStatus::of(hold, state)))
    });
    match (outcome, hold) {
        (Ok(proof), hold) => Ok(FenceResponse { confirmation: Some(proof), hold: Some(hold?) }),
        (Err(mut failure), Ok(hold)) => {
            failure.may_have_taken_effect |= hold.off_may_have_been_sent;
            failure.holds = vec![hold];
            Err(failure)
        }
        (Err(failure), Err(_)) => Err(failure),
    }
}

async fn start_or_join(
    engine: &Arc<Engine>,
    mut request: Request,
    only_if_off: bool,
) -> Outcome<Confirmation> {
    loop {
        let mut operation = Operation::new(engine, request, Urgency::Fencing);
        // First what needs no device to refuse.
        let checked = operation.step(|state, evidence| {
            evidence.take_claim(state)?;
            evidence.adopt(state, state.find_own_hold(&evidence.request)?);
            state.check_no_maintenance(evidence.request.target.id)
        });
        operation.audited(checked.map_err(Into::into)).await?;
        if only_if_off {
            let found = engine.tasks.unless_stopping(require_off(&mut operation)).await;
            found.map_err(|failure| operation.explain(failure))?;
        }
        let entered = enter(&mut operation, "fence started");
        let (fence, start) = operation.audited(entered).await?;
        if let Some(start) = start {
            start(operation);
            return fence.result().await?;
        }

        operation.stop();
        let dump_wait = operation.evidence.request.dump_wait();
        let Ok(outcome) = timeout_at(operation.deadline() + dump_wait, fence.result()).await else {
            let id = operation.evidence.request.hold_id();
            let message = format!("the fence of hold {id} is still under way");
            let remedy = "repeat the call to go on waiting";
            return Err(operation.explain(failure(ErrorReason::NotOff, message, remedy)));
        };
        request = match dump_wait.is_zero() {
            true => operation.remaining_request(),
            false => operation.renewed_request(),
        };
        match outcome? {
            // That fence's readings may predate this call, and answer to another's expectation.
            Ok(_) => return Box::pin(confirm_off(engine, request)).await,
            Err(last) if request.timeout() <= request.target.timing.settle => return Err(last),
            // It ran out of its own time, or lacked this caller's rights. Try on our terms.
            Err(_) => {}
        }
    }
}

pub async fn confirm_off(engine: &Arc<Engine>, request: Request) -> Outcome<Confirmation> {
    let mut operation = Operation::new(engine, request, Urgency::Fencing);
    let outcome = engine.tasks.unless_stopping(pursue(&mut operation, Goal::ProveOff)).await;
    outcome.map_err(|failure| operation.explain(failure))
}

async fn require_off(operation: &mut Operation) -> Outcome<()> {
    let surveyed = timeout_at(operation.deadline(), operation.survey(true)).await;
    surveyed.unwrap_or_else(|_| Err(views::silence(&operation.evidence)))?;
    let found = operation.judge(Standard::AlreadyOff).map(drop);
    found.map_err(|why| views::why_not_off(why, &operation.evidence, false))
}

/// Finds the fence under way for the request's hold id. If there is none, it stores the hold
/// and also returns what starts the fence, which must be called.
fn enter(
    operation: &mut Operation,
    message: &str,
) -> Outcome<(FenceTask, Option<impl FnOnce(Operation) + use<>>)> {
    let (left, request) = (operation.remaining_request().timeout(), &operation.evidence.request);
    operation.engine.locked(|locked| {
        let state = &mut locked.state;
        let standing = state.find_own_hold(request)?;
        if let Some(fence) = standing.and_then(|row| locked.hold_tasks.get(&row)?.fence.clone()) {
            return Ok((fence, None));
        }
        let pending = PendingFence {
            deadline: state.now.wall_after(left + request.dump_wait()),
            timeout: request.timeout(),
            expected: request.expected.clone(),
            override_budget: request.override_budget,
            crash_dump: request.crash_dump.clone(),
        };
        let of = state.machines.get(request.target.id);
        let row = state.holds.begin_fence(of, request, standing, pending, state.now)?;
        locked.record(request, Note::new(EventKind::FenceStarted, message));
        let (result, fence) = Task::new();
        locked.hold_tasks.entry(row).or_default().fence = Some(fence.clone());
        let start = move |operation: Operation| {
            Arc::clone(&operation.engine).tasks.fulfil(result, run(operation, row));
        };
        Ok((fence, Some(start)))
    })
}

/// The fence itself, which goes on whether or not its caller waits.
async fn run(mut operation: Operation, row: RowId) -> Outcome<Confirmation> {
    let (engine, arrived) = (Arc::clone(&operation.engine), operation.arrived());
    let released = Refusal::HoldReleased(operation.evidence.request.hold_id().into());
    let tasks = engine.locked(|locked| locked.hold_tasks.get(&row).cloned());
    let dropped = tasks.ok_or_else(|| released.clone())?.dropped;
    operation.evidence.hold = Some(row);
    let is_repeat = engine.state(|it| it.holds.get(row).is_some_and(|it| it.state.is_watched()));
    let span = span_of("fence", &operation.evidence.request);
    let switch_off = Box::pin(async {
        crash_dump::allow(&mut operation, row).await?;
        pursue(&mut operation, Goal::SwitchOff).await
    });
    // The first reading need not wait for the hold to be stored: the gate does, and so does a proof.
    let work = span.around(try_join(engine.journal.flush(), switch_off).map_ok(|((), it)| it));
    let outcome = dropped.run_until_cancelled(work).await.unwrap_or_else(|| Err(released.into()));
    operation.stop();
    span.conclude(&outcome);
    if outcome.is_ok() && !is_repeat {
        event_log::read_later(&operation, row);
    }
    METERS.fence_ended(&operation.target, arrived.elapsed(), &outcome);
    engine.locked(|locked| {
        locked.hold_tasks.entry(row).and_modify(|tasks| tasks.fence = None);
        locked.state.holds.give_up(row, &mut locked.state.effects);
    });
    operation.audited(outcome).await
}

/// Goes on with the pending fences that an earlier gateway stored.
pub fn resume_all(engine: &Arc<Engine>) {
    for row in engine.state(|state| state.holds.0.rows_where(|hold| !hold.state.is_watched())) {
        let request = engine.state(|state| {
            let hold = state.holds.get(row)?;
            let HoldState::Pending(pending) = &hold.state else { return None };
            let left = state.now.until(pending.deadline).min(pending.timeout);
            let route = state.machines.route_to(&hold.machine).filter(|_| !left.is_zero());
            Some(route.map(|route| Request {
                expected: pending.expected.clone(),
                timeout: Some(left),
                override_budget: pending.override_budget,
                crash_dump: pending.crash_dump.clone().filter(|_| DumpWait::is_open(state, row)),
                ..Request::under(hold, route.entry)
            }))
        });
        let Some(request) = request else { continue };
        let resumed = request.and_then(|request| {
            let mut operation = Operation::new(engine, request, Urgency::Fencing);
            operation.step(|state, evidence| evidence.adopt(state, Some(row)));
            let (_, start) =
                enter(&mut operation, "fence resumed after a restart or takeover").ok()?;
            start.map(|start| start(operation))
        });
        if resumed.is_none() {
            engine.state(|state| state.holds.abandon(row, &mut state.effects));
        }
    }
}
