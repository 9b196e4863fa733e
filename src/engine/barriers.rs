//! Looks after each barrier that is in use: it is the barrier's only reader, places it, puts it
//! back and lifts it, as the rules say.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use async_trait::async_trait;
use fencegate_drivers::{Barrier, Call, Error, ErrorKind, Gate, Urgency};
use tokio::sync::{Notify, mpsc};
use tokio::time::{Instant, timeout_at};

use super::{Engine, calls, gate};
use crate::rules::{BarrierStep, Exchange, Move, RowId, State, isolation};

/// Starts a keeper for each barrier that is sent here, or wakes the one that it has.
pub async fn supervise(engine: Arc<Engine>, mut rows: mpsc::UnboundedReceiver<RowId>) {
    let mut keepers = BTreeMap::<RowId, Arc<Notify>>::new();
    while let Some(row) = rows.recv().await {
        let start = || {
            let wake = Arc::new(Notify::new());
            engine.tasks.spawn(keep(Arc::clone(&engine), row, Arc::clone(&wake)));
            wake
        };
        keepers.entry(row).or_insert_with(start).notify_one();
        if engine.state(|state| state.placements.0.get(row).is_none()) {
            keepers.remove(&row);
        }
    }
}

async fn keep(engine: Arc<Engine>, row: RowId, wake: Arc<Notify>) {
    let next = |state: &mut State| {
        let placement = state.placements.0.get(row)?;
        let (step, due) = placement.next_step(state.now.instant);
        let next = (step, due, placement.live.barrier.clone(), placement.live.limit);
        if step == BarrierStep::Forget && due <= state.now.instant {
            state.placements.forget(row, &mut state.effects);
            return None;
        }
        Some(next)
    };
    while let Some((step, due, barrier, limit)) = engine.state(next) {
        let (due, call) = (Instant::from(due), calls::begin(Urgency::Fencing, limit));
        match (step, barrier) {
            _ if due > Instant::now() => drop(timeout_at(due, wake.notified()).await),
            (BarrierStep::Forget, _) => {}
            // Only a reload can bring it back.
            (_, None) => wake.notified().await,
            (BarrierStep::Read, Some(barrier)) => {
                let result = calls::to_barrier(&*barrier, "read", &call, barrier.read(&call)).await;
                let read = exchange(&engine, &call, result);
                engine.state(|state| isolation::observe_barrier(state, row, read));
            }
            (BarrierStep::Send(to), Some(barrier)) => {
                send(&engine, row, to, &*barrier, &call).await
            }
        }
    }
}

fn exchange<T>(engine: &Engine, call: &Call, result: Result<T, Error>) -> Exchange<T> {
    let (began, ended) = (call.began().into_std(), engine.clock.now());
    Exchange { began, ended, longest_wait: call.longest_wait(), result }
}

async fn send(engine: &Engine, row: RowId, to: Move, barrier: &dyn Barrier, call: &Call) {
    let (was_placed, is_put_back) = engine.state(|state| {
        let Some(placement) = state.placements.0.get(row) else { return (false, false) };
        let is_proven = |hold: &RowId| state.isolation(*hold).is_some_and(|it| it.proven.is_some());
        // A first block that the store does not know of would never be lifted after a crash.
        let has_stood = placement.is_placed || placement.live.was_breached;
        let is_relied_on = has_stood && placement.live.holds.iter().any(is_proven);
        (placement.is_placed, to == Move::Block && is_relied_on)
    });
    let gate = BarrierGate { engine, row, to, call, is_put_back, copies: AtomicU32::new(0) };
    let result = match to {
        Move::Block => calls::to_barrier(barrier, "block", call, barrier.block(&gate, call)).await,
        Move::Lift => calls::to_barrier(barrier, "lift", call, barrier.lift(&gate, call)).await,
    };
    let (sent, copies) = (exchange(engine, call, result), gate.copies.into_inner());
    engine.state(|state| state.placements.end_move(row, to, sent, copies, was_placed));
}

/// The only way out for a barrier's command: behind the rules' permit and a durable write.
struct BarrierGate<'a> {
    engine: &'a Engine,
    row: RowId,
    to: Move,
    call: &'a Call,
    /// Workloads rest on the barrier, so a broken store must not stop the command.
    is_put_back: bool,
    /// Those that went out and were not declined.
    copies: AtomicU32,
}

#[async_trait]
impl Gate for BarrierGate<'_> {
    async fn open(&self) -> Result<(), Error> {
        let Self { engine, row, to, .. } = *self;
        let permit = |state: &mut State| match state.placements.permits(row, to) {
            true => Ok(()),
            false => Err(Error::new(
                ErrorKind::Withheld,
                "nothing was sent, because a hold came or went",
            )),
        };
        engine.state(|state| {
            permit(state).map(|()| state.placements.begin_move(row, to, &mut state.effects))
        })?;
        let written = gate::write_in_time(engine, self.call).await;
        engine.state(permit)?;
        let written = if self.is_put_back { Ok(()) } else { written };
        engine.journal.check_lease().and(written).map_err(|failure| gate::withheld(&failure))?;
        self.copies.fetch_add(1, SeqCst);
        Ok(())
    }

    fn declined(&self) {
        self.copies.fetch_update(SeqCst, SeqCst, |copies| copies.checked_sub(1)).ok();
    }
}
