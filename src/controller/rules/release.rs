//! Releasing: dropping the hold, and deciding about the power.

use std::ops::ControlFlow::{Break, Continue};

use super::hand_back::{cancel, forget_heartbeats, is_leaving};
use super::{Cause, Draft, RETRY, Refusal, Released, Step, evict, isolate, isolated};
use crate::controller::crd::{AfterRelease, Coverage, Kind, Phase, PowerOn, Reason};

pub fn step(mut draft: Draft) -> Step {
    let facts = draft.facts;
    let released = match &facts.released {
        None => return ask(draft),
        Some(Ok(released)) => released,
        Some(Err(refusal)) => return refused(draft, refusal),
    };
    if draft.status.is(Kind::Isolated) || draft.status.has(Kind::Isolated, &Reason::Lifting) {
        draft = draft.condition(Kind::Isolated, false, Reason::Lifted, "");
    }
    let power_on = wants_power_on(&draft, released);
    if !draft.status.is_confirmed() && !power_on {
        let sent = if released.off_may_have_been_sent { "An off may have" } else { "No off has" };
        let may_have_crashed = draft.status.switch_off_time.is_some()
            && super::causes::crash_dump(facts).is_some_and(|dump| dump.nmi);
        let nmi = if may_have_crashed { " An NMI may have crashed the machine." } else { "" };
        return cancel(draft, &format!("{sent} been sent.{nmi}"));
    }
    let breached = was_breached(&draft, released);
    let status = &mut draft.status;
    status.power_on = Some(if power_on { PowerOn::Pending } else { PowerOn::Skipped });
    (status.breached, status.late_heartbeat_time) = (breached, None);
    forget_heartbeats(draft)
        .phase(Phase::Returning)
        .note(Reason::Released, "The hold is released.")
        .save()
}

fn ask(mut draft: Draft) -> Step {
    if was_tainted_after_all(&draft) {
        return evict::resume(draft);
    }
    if draft.status.is_only_isolated() {
        draft = match isolated::await_end(draft) {
            Continue(draft) => draft,
            Break(step) => return step,
        };
    }
    if taint_may_come_late(&draft) {
        Step::RecallTaint
    } else if isolated::has_rebooted(&draft) {
        Step::ReleaseRebooted
    } else {
        Step::Release
    }
}

fn refused(draft: Draft, refusal: &Refusal) -> Step {
    if refusal.cause == Cause::Lifting {
        let message =
            format!("The hold is released, but a barrier still stands. {}", refusal.message);
        let draft = draft.condition(Kind::Isolated, false, Reason::Lifting, &message);
        return draft.blocked(Reason::Lifting, message).wait(RETRY);
    }
    if refusal.is_still_isolated() && draft.status.isolation.is_none() {
        // The gateway gave a proof that never arrived here.
        return match draft.status.evidence {
            None => isolate::confirm(draft, &Coverage::default()).save(),
            Some(_) => isolate::record(draft, &Coverage::default()).save(),
        };
    }
    let message = format!("The hold cannot be released yet. {}", refusal.message);
    draft.blocked(refusal.reason(), message).wait(RETRY)
}

/// A node that has rebooted in isolation came on under the hold, and an off may be on its way.
fn was_breached(draft: &Draft, released: &Released) -> bool {
    let has_booted = draft.status.is_only_isolated() && isolated::has_rebooted(draft);
    released.breached || (has_booted && released.off_may_have_been_sent)
}

/// The NodeFence was deleted while the taint was on its way. Pods must not stay behind under it.
fn was_tainted_after_all(draft: &Draft) -> bool {
    let is_barred = draft.facts.node.as_ref().is_some_and(|node| node.barred.is_some());
    is_barred && draft.status.has(Kind::Evicted, &Reason::Deleted) && !draft.facts.node_replaced()
}

/// A write that timed out can still land, and nobody would be left to remove that taint.
fn taint_may_come_late(draft: &Draft) -> bool {
    let facts = draft.facts;
    let untainted = facts.node.as_ref().is_some_and(|node| !node.has_our_taint());
    untainted && draft.status.is_confirmed() && !facts.node_replaced() && !facts.taint_recalled
}

fn wants_power_on(draft: &Draft, released: &Released) -> bool {
    let (facts, status) = (draft.facts, &draft.status);
    // Whoever took the hold away, or put another machine in its place, decides about the machine.
    let taken_over =
        [Kind::Fenced, Kind::Evicted].iter().any(|it| status.has(*it, &Reason::HoldLost));
    let touched = status.evidence.is_some() || released.off_may_have_been_sent;
    let wanted = match facts.incident.spec.after_release.unwrap_or(facts.policy.after_release) {
        AfterRelease::Auto => released.found_on || was_breached(draft, released),
        AfterRelease::PowerOn => true,
        AfterRelease::StayOff => false,
    };
    wanted && touched && !taken_over && facts.is_same_machine() && !is_leaving(draft)
}
