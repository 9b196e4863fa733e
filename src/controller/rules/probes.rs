//! What it means that a node's kubelet port has stopped answering.
//!
//! A lost probe proves nothing: a firewall looks just like a dead machine. It only brings the
//! question about the power forward, and can shorten the wait once the Lease is overdue too.

use std::collections::BTreeMap;
use std::time::Duration;

use super::life::SignsOfLife;
use super::{Facts, Reading};
use crate::controller::crd::{Isolate, Phase, Span};

/// A node dies up to a second after its last answer, and its last heartbeat may still be on its way.
const LATE_HEARTBEAT: Duration = Duration::from_secs(3);
/// Probes that are lost this close together may have one cause.
const TOGETHER: Duration = Duration::from_secs(15);
/// So many lost together suggest the network, as in a storm of silent Leases.
const CROWD: usize = 3;
/// More than a rack. To ask that many BMCs about a fault of the network would only burden them.
const MAX_EARLY_QUESTIONS: usize = 64;
/// How long after the wait is over a reading is still cut short. After that a slow BMC must be
/// heard out, since a guard may be holding the fence up and only "off" would get past it.
const HURRY: Duration = Duration::from_secs(5);
const SHORTEST_READING: Duration = Duration::from_millis(500);

/// The nodes that have answered the probe, and no longer do.
#[derive(Clone, Debug, Default)]
pub struct LostProbes {
    last_answers: BTreeMap<String, Duration>,
    /// When one of a crowd last came back. The others may be about to.
    crowd_thinned: Duration,
}

/// What one node's probe says, beside its Lease and the other nodes' probes.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Reach {
    /// The probe is lost, and the node has not heartbeated since.
    pub is_lost: bool,
    /// How long it has neither answered nor heartbeated. Zero if the network may be the cause.
    pub unreachable: Duration,
}

impl LostProbes {
    pub fn contains(&self, node: &str) -> bool {
        self.last_answers.contains_key(node)
    }

    pub fn count(&self) -> usize {
        self.last_answers.len()
    }

    pub fn lose(&mut self, node: &str, last_answer: Duration) {
        self.last_answers.entry(node.into()).or_insert(last_answer);
    }

    pub fn forget(&mut self, node: &str, now: Duration) {
        if self.lost_with(node).take(CROWD).count() == CROWD {
            self.crowd_thinned = now;
        }
        self.last_answers.remove(node);
    }

    /// `in_touch_since` is since when the controller has reached the API server without a break.
    pub fn reach(
        &self,
        node: &str,
        life: &SignsOfLife,
        in_touch_since: Duration,
        now: Duration,
    ) -> Reach {
        let Some(quiet) = self.quiet_for(node, life, now) else { return Reach::default() };
        let together: Vec<_> = self.lost_with(node).take(CROWD).collect();
        let is_network = together.len() == CROWD
            || together.iter().any(|other| self.quiet_for(other, life, now).is_none());
        let trusted = now.saturating_sub(in_touch_since.max(self.crowd_thinned));
        let unreachable = if is_network { Duration::ZERO } else { quiet.min(trusted) };
        Reach { is_lost: true, unreachable }
    }

    /// Whether to ask about a lost node's power before its Lease is overdue.
    pub fn is_worth_asking(&self, node: &str, nodes: usize) -> bool {
        let lost = self.lost_with(node).take(MAX_EARLY_QUESTIONS + 1).count();
        lost < CROWD || (lost <= MAX_EARLY_QUESTIONS && lost * 2 <= nodes)
    }

    /// `None` if it answers, or has heartbeated since: then the probe is merely blocked.
    fn quiet_for(&self, node: &str, life: &SignsOfLife, now: Duration) -> Option<Duration> {
        let unanswered = now.saturating_sub(*self.last_answers.get(node)?);
        without!(ProbeProvesNothing => return Some(unanswered));
        let heard = life.heard_ago(node, now)?;
        (heard + LATE_HEARTBEAT >= unanswered).then_some(unanswered.min(heard))
    }

    /// With `node` itself.
    fn lost_with(&self, node: &str) -> impl Iterator<Item = &String> {
        self.last_answers.get(node).into_iter().flat_map(|own| {
            let is_near = move |(_, it): &(&String, &Duration)| it.abs_diff(*own) <= TOGETHER;
            self.last_answers.iter().filter(is_near).map(|(name, _)| name)
        })
    }
}

/// Whether an off reading must wait for the Lease to be overdue. Only that would show that the
/// device is another machine's, unless the device has shown the Node's own identity.
pub fn is_too_early(facts: &Facts, reading: &Reading) -> bool {
    let incident = &facts.incident;
    incident.is_about_silence()
        && incident.status.as_ref().is_some_and(|status| status.phase == Phase::Suspect)
        && facts.silence.max(facts.since(incident.created)) < facts.policy.suspect_after.0
        && !(facts.reach.is_lost && reading.is_verified)
}

/// Whether the pods may go before the Lease is overdue, once the machine is confirmed off.
pub fn is_surely_down(facts: &Facts) -> bool {
    let evidence = facts.incident.status.as_ref().and_then(|status| status.evidence.as_ref());
    facts.incident.is_about_silence()
        && facts.reach.is_lost
        && evidence.is_some_and(|evidence| evidence.identity_verified)
}

/// The policy's `unreachableAfter`, if it applies to this node now.
pub fn unreachable_after(facts: &Facts) -> Option<Span> {
    let applies = facts.incident.is_about_silence() && !facts.reach.unreachable.is_zero();
    facts.policy.unreachable_after.filter(|_| applies)
}

/// How much longer a node that answers nothing is spared.
pub fn time_left(facts: &Facts) -> Option<Duration> {
    Some(wait(facts)?.saturating_sub(facts.reach.unreachable.min(facts.since_storm)))
}

fn wait(facts: &Facts) -> Option<Duration> {
    let overdue = facts.policy.suspect_after.0.max(facts.renewal_overdue_after());
    Some(unreachable_after(facts)?.0.max(overdue))
}

/// How long to wait for a reading, where feeds or barriers could do without it. The gateway takes
/// longer to give a dead BMC up than a short `unreachableAfter` lasts.
pub fn reading_limit(facts: &Facts, unanswered: Duration) -> Option<Duration> {
    let has_feeds = facts.node.as_ref().is_some_and(|node| node.has_feeds());
    let has_second_way = has_feeds || facts.policy.isolate != Isolate::Never;
    let (left, is_past) = (time_left(facts)?, facts.reach.unreachable >= wait(facts)? + HURRY);
    let to_give_up = super::isolate::LONG_SILENCE.saturating_sub(unanswered);
    (has_second_way && !is_past).then(|| left.max(to_give_up).max(SHORTEST_READING))
}
