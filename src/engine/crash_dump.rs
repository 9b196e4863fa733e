//! The part of a fence before its off: an NMI, and time for a crash dump.

use std::sync::Arc;
use std::time::Duration;

use fencegate_drivers::{Power, Urgency};
use tokio::time::{sleep, timeout_at};

use super::kdump::Listening;
use super::off::{RunningOff, refresh_charges};
use super::{Engine, Operation, providers};
use crate::rules::{
    DumpEnd, DumpPlan, DumpWait, Entry, Hearing, Purpose, Request, RowId, Standard,
};
use crate::views::Outcome;

const TICK: Duration = Duration::from_millis(250);
/// Between looks at the power: kdump may end by switching the machine off, and so may a person.
const LOOK_PAUSE: Duration = Duration::from_secs(5);

/// Returns when the off should go, and leaves `operation` as if its call had just arrived.
pub async fn allow(operation: &mut Operation, hold: RowId) -> Outcome<()> {
    let plan = operation.evidence.request.crash_dump.clone();
    let Some(plan) = plan.filter(|_| operation.step(|it, _| DumpWait::is_open(it, hold))) else {
        return Ok(());
    };
    // It keeps the NMI's charge, so that no other fence takes the budget that the off needs.
    let _running = RunningOff::new(operation);
    Box::pin(interrupt_and_wait(operation, hold, &plan)).await?;
    operation.stop();
    let (engine, request) = (Arc::clone(&operation.engine), operation.renewed_request());
    let old = std::mem::replace(operation, Operation::new(&engine, request, Urgency::Fencing));
    operation.attempts = old.attempts;
    operation.step(|state, evidence| evidence.adopt(state, Some(hold)));
    Ok(())
}

async fn interrupt_and_wait(
    operation: &mut Operation,
    hold: RowId,
    plan: &DumpPlan,
) -> Outcome<()> {
    let (engine, target) = (Arc::clone(&operation.engine), Arc::clone(&operation.target));
    let addresses = [&target.addresses[..], &plan.addresses].concat();
    let kdump = engine.kdump.as_ref().filter(|_| !addresses.is_empty());
    let listening = kdump.map(|kdump| kdump.listen_for(addresses));
    let hearing =
        || listening.as_ref().map(Listening::last_heard).map_or(Hearing::Deaf, Hearing::Last);

    timeout_at(operation.arrived() + plan.wait, operation.survey(true)).await.unwrap_or(Ok(()))?;
    if operation.was_off {
        return Ok(());
    }
    let mut wait = operation.step(|state, evidence| DumpWait::begin(state, evidence, hold, plan));
    operation.step(|state, evidence| wait.hear(state, evidence, hearing()));
    if plan.nmi && engine.state(|state| wait.may_interrupt(state)) {
        let sent = timeout_at(wait.ends.into(), interrupt(operation, &wait)).await;
        operation.stop();
        let error = sent.unwrap_or_else(|_| Ok(Some("the device was too slow".into())))?;
        engine.state(|state| wait.note_nmi(state, error));
    }
    operation.stop();

    let listen = async {
        loop {
            let hearing = hearing();
            let verdict = operation.step(|state, evidence| {
                wait.hear(state, evidence, hearing);
                state.check_no_maintenance(target.id).map(|()| wait.verdict(state, hearing))
            });
            match verdict.transpose() {
                Some(end) => return end,
                None => sleep(TICK).await,
            }
        }
    };
    let end = tokio::select! {
        biased;
        end = listen => end?,
        () = until_off(&engine, &target) => DumpEnd::MachineOff,
    };
    operation.step(|state, evidence| wait.end(state, evidence, end));
    Ok(())
}

/// Offers the NMI to the devices in turn, until one may have taken it. Returns what went wrong.
async fn interrupt(operation: &mut Operation, wait: &DumpWait) -> Outcome<Option<String>> {
    let (engine, target) = (Arc::clone(&operation.engine), Arc::clone(&operation.target));
    providers::check_no_double(&engine, &target, Urgency::Fencing).await?;
    if !operation.evidence.request.override_budget {
        refresh_charges(operation).await;
    }
    let mut error = Some("no device that can send one says that the machine is on".into());
    for source in target.device_sources().filter(|it| target.profile(*it).can_interrupt) {
        if operation.evidence.history(source).says(Power::On)
            && engine.state(|state| wait.may_interrupt(state))
        {
            operation.send(Purpose::Nmi, source).await?;
            while !operation.offers.in_flight.is_empty() {
                operation.next().await?;
            }
            let failure = operation.offers.get(source).error;
            error = failure.map(|error| format!("{}: {error}", target.address(source)));
        }
    }
    Ok(error)
}

async fn until_off(engine: &Arc<Engine>, target: &Arc<Entry>) {
    loop {
        sleep(LOOK_PAUSE).await;
        let mut look = Operation::new(engine, Request::of_gateway(target), Urgency::Routine);
        look.hear_out(target.device_sources()).await;
        if !look.evidence.devices.are_telling() {
            look.hear_out(target.feed_sources()).await;
        }
        if look.judge(Standard::Glance).is_ok() {
            return;
        }
    }
}
