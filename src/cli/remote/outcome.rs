//! How a command ended for one target, and how that reads.

use std::collections::BTreeSet;

use console::style;
use fencegate_drivers::printable;
use fencegate_proto::v1::{
    Attestation, Basis, Confirmation, EndAttestationResponse, ErrorReason, Hold, Isolation,
    PowerOnResponse, ReleaseResponse, SetMaintenanceResponse,
};

use super::args::Format;
use super::problem::{Problem, Reason};
use super::table::Table;
use super::{barriers, text};
use crate::cli::output::{self, shell_word};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Goal {
    Fence,
    Isolate,
    ConfirmIsolated,
    ConfirmOff,
    Off,
    On,
    Reboot,
    Release,
    Attest,
    EndAttestation,
    BeginMaintenance,
    EndMaintenance,
}

/// A reboot that fails half-way has both a confirmation and a problem.
#[derive(Default)]
pub struct Outcome {
    pub target: String,
    pub hold_id: Option<String>,
    pub confirmation: Option<Confirmation>,
    pub isolation: Option<Isolation>,
    pub hold: Option<Hold>,
    pub power_on: Option<PowerOnResponse>,
    pub release: Option<ReleaseResponse>,
    pub attestation: Option<Attestation>,
    pub ended: Option<EndAttestationResponse>,
    pub maintenance: Option<SetMaintenanceResponse>,
    pub problem: Option<Problem>,
    /// The fence failed for want of an answer, and the target has barriers.
    pub could_isolate: bool,
}

impl Outcome {
    /// Prints a failure on standard error, and otherwise the result unless it goes out as JSON.
    pub fn report(&self, goal: Goal, format: Format) {
        match &self.problem {
            Some(problem) => output::error(self.failure(goal, problem)),
            None if format == Format::Text => output::print(self.success(goal)),
            None => {}
        }
        let off_pending = self.maintenance.as_ref().is_some_and(|reply| reply.power_off_pending);
        if off_pending && goal == Goal::BeginMaintenance {
            output::warning(printable(&format!(
                "an off went to {} before this, and may still take effect; \
                 read `{}` before you begin",
                self.target,
                self.command("history")
            )));
        }
    }

    fn success(&self, goal: Goal) -> String {
        let mut facts = Table::plain();
        let attested = self.confirmation.as_ref().is_some_and(|c| c.basis() == Basis::Attestation);
        if let Some(confirmation) = &self.confirmation {
            add_evidence(&mut facts, confirmation, goal != Goal::Reboot);
        }
        if let Some(isolation) = &self.isolation {
            add_isolation(&mut facts, isolation);
        }
        if let Some(reading) = self.power_on.as_ref().and_then(|reply| reply.reading.as_ref()) {
            facts.fact("Read on", text::reading(reading));
        }
        if let Some(attestation) = &self.attestation {
            facts.fact("Attested", text::attestation(attestation));
            facts.fact("Counts until", text::time(attestation.expire_time));
            facts.fact("To end it", self.command("attest") + " --end");
        }
        let ended = self.ended.as_ref().and_then(|reply| reply.ended.as_ref());
        facts.facts("Was attested", ended.into_iter().map(text::attestation));
        if let Some(release) = &self.release {
            facts.facts("Dropped", release.released.iter().map(text::hold));
            facts.facts("Lifted", lifted(release).map(Into::into));
            facts.facts("Still held", release.remaining.iter().map(text::hold));
            if release.breached {
                facts.fact("Breached", "the machine came on while it was held");
            }
            if release.off_may_have_been_sent && release.remaining.is_empty() {
                facts.fact("To switch on", self.command("on"));
            }
        }
        let previous = self.maintenance.as_ref().and_then(|reply| reply.previous.as_ref());
        if let Some(maintenance) = self.maintenance.as_ref().and_then(|it| it.maintenance.as_ref())
        {
            facts.fact("Lasts", text::maintenance(maintenance));
            facts.fact("To end it", self.command("maintenance") + " --end");
        }
        facts.facts("Was", previous.into_iter().map(text::maintenance));
        if matches!(goal, Goal::Fence | Goal::Isolate) {
            facts.fact("To release", self.command_with_hold("release"));
        }
        let verdict = match goal {
            Goal::Fence if attested => "is fenced: ATTESTED off, not read from a device, and held",
            Goal::Fence => "is fenced: confirmed off, and held",
            Goal::Isolate | Goal::ConfirmIsolated => "is ISOLATED, and may still be running",
            Goal::ConfirmOff | Goal::Off if attested => "is ATTESTED off, not read from a device",
            Goal::ConfirmOff | Goal::Off => "is confirmed off",
            Goal::On if self.power_on.as_ref().is_some_and(|on| on.already_on) => "was already on",
            Goal::On => "is on",
            Goal::Reboot if attested => "is rebooted: ATTESTED off, and now on",
            Goal::Reboot => "is rebooted: confirmed off, and now on",
            Goal::Release => self.release_verdict(),
            Goal::Attest => "is ATTESTED off, on your word",
            Goal::EndAttestation if ended.is_none() => "was not attested",
            Goal::EndAttestation => "is no longer attested",
            Goal::BeginMaintenance => "is in maintenance: no caller can switch it off",
            Goal::EndMaintenance if previous.is_none() => "was not in maintenance",
            Goal::EndMaintenance => "is out of maintenance",
        };
        let headline = style(printable(&format!("{} {verdict}", self.target))).bold();
        let is_weaker = attested || goal == Goal::Attest || self.isolation.is_some();
        let headline = if is_weaker { headline.yellow() } else { headline.green() };
        facts.under(headline)
    }

    fn release_verdict(&self) -> &'static str {
        match &self.release {
            Some(release) if release.released.is_empty() && self.hold_id.is_some() => {
                "has no hold of that id; the id is spent"
            }
            Some(release) if release.released.is_empty() => "has no hold of yours",
            Some(release) if !release.remaining.is_empty() => "is released, but still held",
            _ => "is released",
        }
    }

    fn failure(&self, goal: Goal, problem: &Problem) -> String {
        let switched_off = self.confirmation.is_some();
        let verdict = match goal {
            Goal::Fence => "is NOT fenced",
            Goal::Isolate => "is NOT isolated",
            Goal::ConfirmIsolated => "is NOT proven isolated",
            Goal::ConfirmOff | Goal::Off => "is NOT confirmed off",
            Goal::On if problem.may_have_taken_effect => "is not confirmed on",
            Goal::On => "was not switched on",
            Goal::Reboot if switched_off => "was switched off, but is not confirmed on again",
            Goal::Reboot => "is not rebooted",
            Goal::Release if self.release.is_some() => "is released, but may still be isolated",
            Goal::Release if problem.may_have_taken_effect => "may not be released",
            Goal::Release => "is not released",
            Goal::Attest => "is not attested off",
            Goal::EndAttestation => "may still be attested",
            Goal::BeginMaintenance => "is NOT protected by this call",
            Goal::EndMaintenance => "may still be in maintenance",
        };
        let mut facts = text::causes(problem);
        if matches!(goal, Goal::Fence | Goal::Off | Goal::On | Goal::Reboot) && !switched_off {
            let effect = if problem.may_have_taken_effect {
                "a power command may have taken effect"
            } else {
                "this call switched nothing"
            };
            facts.fact("Effect", effect);
        }
        if goal == Goal::Isolate {
            let effect = if problem.may_have_taken_effect {
                "a barrier may be in place; if so, the gateway goes on with the rest, and with the fence"
            } else {
                "this call blocked nothing"
            };
            facts.fact("Effect", effect);
        }
        if let Some(release) = &self.release {
            facts.facts("Dropped", release.released.iter().map(text::hold));
            facts.facts("Barriers", release.lifting.iter().map(barriers::line));
            facts.facts("Still held", release.remaining.iter().map(text::hold));
        }
        let verdict_lost = !matches!(problem.reason, Reason::Api(_) | Reason::NotLifted)
            && problem.may_have_taken_effect;
        let goes_on = goal == Goal::Fence && verdict_lost;
        if goes_on {
            facts.fact("Hold", "if the gateway got the call, the fence goes on and its hold stays");
        }
        facts.fact("Next", &problem.remedy);
        let own = |hold: &Hold| Some(&hold.id) == self.hold_id.as_ref();
        let left = problem.holds.iter().any(own)
            && !problem.is(ErrorReason::NotHoldOwner)
            && !problem.is(ErrorReason::HoldReleased);
        if goes_on || (goal == Goal::Fence && left) {
            facts.fact("To resume", self.command_with_hold("fence"));
            facts.fact("To cancel", self.command_with_hold("release"));
        } else if goal == Goal::Isolate && (verdict_lost || (left && problem.may_have_taken_effect))
        {
            facts.fact("To resume", self.command_with_hold("isolate"));
            facts.fact("To cancel", self.command_with_hold("release"));
        } else if switched_off {
            facts.fact("To switch on", self.command("on"));
        } else if verdict_lost {
            facts.fact("To find out", self.command("status"));
        }
        if self.could_isolate {
            facts.fact("To isolate it", self.command_with_hold("isolate"));
        }
        facts.under(text::headline(&format!("{} {verdict}", self.target), problem))
    }

    fn command(&self, verb: &str) -> String {
        format!("fencegate {verb} {}", shell_word(&self.target))
    }

    fn command_with_hold(&self, verb: &str) -> String {
        let id = self.hold_id.as_deref().unwrap_or_default();
        let separator = if id.starts_with('-') { '=' } else { ' ' };
        format!("{} --hold{separator}{}", self.command(verb), shell_word(id))
    }
}

fn add_evidence(facts: &mut Table, evidence: &Confirmation, still_off: bool) {
    if evidence.basis() == Basis::Attestation {
        facts.facts("Attested", evidence.attestation.iter().map(text::attestation));
    } else if evidence.basis() == Basis::Feeds {
        facts.fact("Feeds", "every outlet that supplies it reads off");
    } else {
        facts.fact("Device", &evidence.device);
        let verified = if evidence.identity_verified { "verified" } else { "not verified" };
        facts.fact("Identity", format!("{} ({verified})", text::identity(&evidence.identity)));
    }
    if evidence.on_agents_word {
        facts.fact("Rests on", "the word of a fence agent");
    }
    if !evidence.caveat.is_empty() {
        facts.fact("Caveat", &evidence.caveat);
    }
    facts.facts("Attempts", evidence.attempts.iter().map(text::attempt));
    facts.facts("Readings", text::readings(&evidence.readings));
    facts.fact("Off since", text::time(evidence.off_since_time));
    facts.fact("Found on", if evidence.found_on { "yes" } else { "no" });
    if evidence.held {
        facts.fact("Held", format!("yes, by hold {}", evidence.hold_id));
    } else if still_off {
        facts.fact("Held", "no; fence it before moving its workloads");
    }
}

fn add_isolation(facts: &mut Table, isolation: &Isolation) {
    facts.facts("From", isolation.coverage.iter().map(barriers::coverage));
    facts.facts("Barriers", isolation.barriers.iter().map(barriers::line));
    facts.fact("Since", text::time(isolation.isolated_since_time));
    if isolation.addresses_verified {
        facts.fact("Addresses", "as expected");
    }
    facts.fact("Held", format!("yes, by hold {}", isolation.hold_id));
    facts.fact("Caveat", "move only workloads whose shared state lies behind these barriers");
}

/// The addresses of the barriers that the gateway had placed, and that no other hold wants. One
/// that had a fault is left out: an override may only have made the gateway forget it.
fn lifted(release: &ReleaseResponse) -> impl Iterator<Item = &str> {
    let of = |holds| -> BTreeSet<&str> {
        let all = <[Hold]>::iter(holds).flat_map(|hold| &hold.barriers);
        all.filter(|it| it.placed_by_gateway && it.message.is_empty())
            .map(|it| it.address.as_str())
            .collect()
    };
    (&of(&release.released) - &of(&release.remaining)).into_iter()
}
