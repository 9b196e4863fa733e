//! The commands that switch a machine, prove it off, or change what guards it.

use std::time::Duration;

use fencegate_proto::v1::{
    AttestOffRequest, Basis, ConfirmOffRequest, Confirmation, EndAttestationRequest, ErrorReason,
    FenceRequest, Identity, Power, PowerOffRequest, PowerOnRequest, PowerOnResponse,
    ReleaseRequest, SetMaintenanceRequest,
};
use tokio::time::{MissedTickBehavior, interval};

use super::args::{self, Deadline, ReasonFlag, SwitchOff};
use super::batch::Batch;
use super::isolate::{Isolable, require_lifted};
use super::outcome::{Goal, Outcome};
use super::problem::{Problem, Reason};
use super::selection::{self, LOOKUP_TIME};
use super::session::{Kind, Session};
use super::values::Labels;
use super::{Exit, lists};
use crate::cli::output::{self, shell_word};
use crate::client::Client;

pub async fn fence(session: &Session, args: &args::Fence) -> Result<Exit, Problem> {
    let identity = args.expect.identity();
    let batch = Batch::of(session, &args.chosen, &identity, Some(("fence", &args.consent))).await?;
    let hold_id = hold_or_new(session, &args.hold, "Fencing").await;
    let isolable = Isolable::default();
    let SwitchOff { why, deadline, override_budget } = &args.switch;
    let fence = async |outcome: &mut Outcome| {
        outcome.hold_id = Some(hold_id.clone());
        let request = FenceRequest {
            alive_ago: args.sign_of_life.alive_ago(),
            target: outcome.target.clone(),
            expected_identity: identity.clone(),
            hold_id: hold_id.clone(),
            timeout: deadline.for_gateway(),
            reason: why.reason.clone(),
            only_if_off: args.only_if_off,
            crash_dump: None,
            override_budget: *override_budget,
        };
        let call = session.call(Kind::ChangesHold(deadline.for_client()), Client::fence, request);
        let reply = batch.progress.follow(session, &outcome.target, call).await;
        if let Err(problem) = &reply {
            outcome.could_isolate = isolable.would_help(session, &outcome.target, problem).await;
        }
        let reply = reply?;
        outcome.confirmation = Some(proof(reply.confirmation, Some(&hold_id), true)?);
        outcome.hold = reply.hold;
        Ok(())
    };
    Ok(batch.run(Goal::Fence, fence).await)
}

/// A new id is shown before the call, so that it is known even if the command is killed.
pub async fn hold_or_new(session: &Session, given: &Option<String>, doing: &str) -> String {
    if let Some(id) = given {
        return id.clone();
    }
    let id = format!("cli-{}", &uuid::Uuid::new_v4().simple().to_string()[..12]);
    if session.client().await.is_ok() {
        output::note(format_args!("{doing} under the new hold {id}"));
    }
    id
}

pub async fn confirm_off(session: &Session, args: &args::ConfirmOff) -> Result<Exit, Problem> {
    let identity = args.expect.identity();
    let batch = Batch::of(session, &args.chosen, &identity, None).await?;
    let confirm = async |outcome: &mut Outcome| {
        let request = ConfirmOffRequest {
            alive_ago: args.sign_of_life.alive_ago(),
            target: outcome.target.clone(),
            expected_identity: identity.clone(),
            hold_id: args.hold.clone().unwrap_or_default(),
            timeout: args.deadline.for_gateway(),
        };
        let kind = Kind::Reads(args.deadline.for_client());
        let call = session.call(kind, Client::confirm_off, request);
        let reply = batch.progress.follow(session, &outcome.target, call).await?;
        outcome.confirmation = Some(proof(reply.confirmation, args.hold.as_deref(), false)?);
        Ok(())
    };
    Ok(batch.run(Goal::ConfirmOff, confirm).await)
}

pub async fn off(session: &Session, args: &args::Off) -> Result<Exit, Problem> {
    let identity = args.expect.identity();
    let asking = Some(("switch off", &args.consent));
    let batch = Batch::of(session, &args.chosen, &identity, asking).await?;
    Ok(batch.run(Goal::Off, async |to| batch.switch_off(to, &identity, &args.switch).await).await)
}

pub async fn on(session: &Session, args: &args::On) -> Result<Exit, Problem> {
    let identity = args.expect.identity();
    let asking = Some(("switch on", &args.consent));
    let batch = Batch::of(session, &args.chosen, &identity, asking).await?;
    let mut turns = interval(args.stagger.max(Duration::from_nanos(1)));
    // Turns that nobody took must not be made up for all at once.
    turns.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let turns = tokio::sync::Mutex::new(turns);
    let switch = async |outcome: &mut Outcome| {
        session.interrupted.run_until_cancelled(async { turns.lock().await.tick().await }).await;
        batch.switch_on(outcome, &identity, &args.why, &args.deadline).await
    };
    Ok(batch.run(Goal::On, switch).await)
}

pub async fn reboot(session: &Session, args: &args::Reboot) -> Result<Exit, Problem> {
    let (batch, identity) = (Batch::one(session, &args.one.target), args.one.expect.identity());
    let SwitchOff { why, deadline, .. } = &args.switch;
    let reboot = async |outcome: &mut Outcome| {
        let (holds, _) =
            lists::fetch_holds(session, &outcome.target, Labels::new(), LOOKUP_TIME).await?;
        if !holds.is_empty() {
            let held = Problem::new(
                Reason::Api(ErrorReason::Held),
                "it is held, so it could not be switched on again",
                format!("release it first: fencegate release {}", shell_word(&outcome.target)),
            );
            return Err(Problem { holds: holds.into(), ..held });
        }
        batch.switch_off(outcome, &identity, &args.switch).await?;
        let switched_on = batch.switch_on(outcome, &identity, why, deadline).await;
        switched_on.map_err(|problem| Problem { may_have_taken_effect: true, ..problem })
    };
    Ok(batch.run(Goal::Reboot, reboot).await)
}

pub async fn release(session: &Session, args: &args::Release) -> Result<Exit, Problem> {
    let verb = if args.override_isolation { "lift the barriers of" } else { "release" };
    if args.override_isolation {
        output::warning(
            "an isolated machine that still runs writes again as soon as its barriers are \
             lifted, and corrupts the volumes that have moved",
        );
        if let Some(target) = &args.chosen.filter.target {
            selection::ask(&format!("{verb} {target}"), args.consent.yes)?;
        }
    }
    let batch = Batch::of(session, &args.chosen, &None, Some((verb, &args.consent))).await?;
    let release = async |outcome: &mut Outcome| {
        outcome.hold_id = args.hold.clone();
        let request = ReleaseRequest {
            target: outcome.target.clone(),
            hold_id: args.hold.clone().unwrap_or_default(),
            reason: args.why.reason.clone(),
            override_owner: args.override_owner,
            rebooted: args.rebooted,
            override_isolation: args.override_isolation,
        };
        let kind = if args.hold.is_some() { Kind::ChangesHold } else { Kind::Changes };
        let kind = kind(args.wait.timeout);
        let reply = session.call(kind, Client::release, request).await?;
        require_lifted(&outcome.release.insert(reply).lifting)
    };
    Ok(batch.run(Goal::Release, release).await)
}

pub async fn attest(session: &Session, args: &args::Attest) -> Result<Exit, Problem> {
    if args.end {
        return end_attestation(session, args).await;
    }
    let identity = args.expect.identity();
    let asking = Some(("attest as off", &args.consent));
    let batch = Batch::of(session, &args.chosen, &identity, asking).await?;
    let attest = async |outcome: &mut Outcome| {
        let request = AttestOffRequest {
            target: outcome.target.clone(),
            expected_identity: identity.clone(),
            reason: args.reason.clone().unwrap_or_default(),
        };
        let kind = Kind::Changes(args.wait.timeout);
        let reply = session.call(kind, Client::attest_off, request).await?;
        outcome.attestation = Some(reply.attestation.ok_or(bad_reply("the attestation", true))?);
        Ok(())
    };
    Ok(batch.run(Goal::Attest, attest).await)
}

async fn end_attestation(session: &Session, args: &args::Attest) -> Result<Exit, Problem> {
    let asking = Some(("end the attestation of", &args.consent));
    let batch = Batch::of(session, &args.chosen, &None, asking).await?;
    let end = async |outcome: &mut Outcome| {
        let request = EndAttestationRequest {
            target: outcome.target.clone(),
            reason: args.reason.clone().unwrap_or_default(),
        };
        let kind = Kind::Changes(args.wait.timeout);
        outcome.ended = Some(session.call(kind, Client::end_attestation, request).await?);
        Ok(())
    };
    Ok(batch.run(Goal::EndAttestation, end).await)
}

pub async fn maintenance(session: &Session, args: &args::Maintenance) -> Result<Exit, Problem> {
    let (goal, verb) = match args.length {
        Some(_) => (Goal::BeginMaintenance, "begin maintenance on"),
        None => (Goal::EndMaintenance, "end maintenance on"),
    };
    let batch = Batch::of(session, &args.chosen, &None, Some((verb, &args.consent))).await?;
    let set = async |outcome: &mut Outcome| {
        let request = SetMaintenanceRequest {
            target: outcome.target.clone(),
            duration: args.length.unwrap_or_default().try_into().ok(),
            reason: args.why.reason.clone(),
        };
        let kind = Kind::Changes(args.wait.timeout);
        let reply = session.call(kind, Client::set_maintenance, request).await?;
        match &outcome.maintenance.insert(reply).maintenance {
            None if !args.end => Err(bad_reply("the maintenance", true)),
            Some(other) if args.end => Err(Problem::new(
                Reason::Api(ErrorReason::InMaintenance),
                format!("it may be the same machine as {}, which is in maintenance", other.target),
                format!("fencegate maintenance {} --end", shell_word(&other.target)),
            )),
            _ => Ok(()),
        }
    };
    Ok(batch.run(goal, set).await)
}

impl Batch<'_> {
    async fn switch_off(
        &self,
        outcome: &mut Outcome,
        identity: &Option<Identity>,
        SwitchOff { why, deadline, override_budget }: &SwitchOff,
    ) -> Result<(), Problem> {
        let request = PowerOffRequest {
            target: outcome.target.clone(),
            expected_identity: identity.clone(),
            timeout: deadline.for_gateway(),
            reason: why.reason.clone(),
            override_budget: *override_budget,
        };
        let call =
            self.session.call(Kind::Changes(deadline.for_client()), Client::power_off, request);
        let reply = self.progress.follow(self.session, &outcome.target, call).await?;
        outcome.confirmation = Some(proof(reply.confirmation, None, true)?);
        Ok(())
    }

    async fn switch_on(
        &self,
        outcome: &mut Outcome,
        identity: &Option<Identity>,
        why: &ReasonFlag,
        deadline: &Deadline,
    ) -> Result<(), Problem> {
        let request = PowerOnRequest {
            target: outcome.target.clone(),
            expected_identity: identity.clone(),
            timeout: deadline.for_gateway(),
            reason: why.reason.clone(),
            outlast_caller: false,
        };
        let call =
            self.session.call(Kind::Changes(deadline.for_client()), Client::power_on, request);
        let reply = self.progress.follow(self.session, &outcome.target, call).await?;
        outcome.power_on = Some(proof_of_on(reply)?);
        Ok(())
    }
}

/// The evidence of an OK reply, if it shows what was asked for.
pub fn proof(
    confirmation: Option<Confirmation>,
    hold_id: Option<&str>,
    switched: bool,
) -> Result<Confirmation, Problem> {
    match confirmation.filter(|evidence| evidence.basis != i32::from(Basis::Unspecified)) {
        None => Err(bad_reply("a confirmation", switched)),
        Some(evidence) if hold_id.is_some_and(|id| !evidence.held || evidence.hold_id != id) => {
            Err(bad_reply("proof that the hold stands", switched))
        }
        Some(evidence) => Ok(evidence),
    }
}

/// An OK reply to a power-on, if it shows the machine on.
pub fn proof_of_on(reply: PowerOnResponse) -> Result<PowerOnResponse, Problem> {
    if reply.reading.as_ref().is_none_or(|reading| reading.power() != Power::On) {
        return Err(bad_reply("a reading of on", true));
    }
    Ok(reply)
}

pub fn bad_reply(missing: &str, may_have_taken_effect: bool) -> Problem {
    let problem = Problem::new(
        Reason::BadReply,
        format!("the gateway answered OK without {missing}"),
        "do not rely on this answer; check that --gateway leads to a fencegate gateway",
    );
    Problem { may_have_taken_effect, ..problem }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_ok_reply_without_the_evidence_is_not_success() {
        let off = Confirmation { basis: Basis::Readings.into(), ..Default::default() };
        let held = Confirmation { held: true, hold_id: "mine".into(), ..off.clone() };
        assert!(proof(None, None, true).is_err());
        assert!(proof(Some(Confirmation::default()), None, true).is_err());
        assert!(proof(Some(off.clone()), Some("mine"), true).is_err());
        assert!(proof(Some(held.clone()), Some("another"), true).is_err());
        assert!(proof(Some(off), None, true).is_ok());
        assert!(proof(Some(held), Some("mine"), true).is_ok());
    }
}
