//! Which of a node's NodeFences acts.

use super::{Incident, Origin};
use crate::controller::crd::{Kind, Phase, PowerOn};

/// Another open NodeFence of the node, which this one must give way to.
#[derive(Clone, Debug, PartialEq)]
pub struct Rival {
    /// As `namespace/name`.
    pub name: String,
    /// It has fenced the machine, so nothing is left to do.
    pub confirmed: bool,
}

/// A dry run, and a drill that has not begun, yield to any other and are in nobody's way.
pub fn rival(incident: &Incident, all: &[Incident]) -> Option<Rival> {
    let is_rehearsal = |it: &Incident| (it.spec.drill || it.spec.dry_run) && !begun(it);
    if is_rehearsal(incident) {
        let other = all.iter().find(|it| it.is_open() && it.uid != incident.uid)?;
        let name = format!("{}/{}", other.namespace, other.name);
        return Some(Rival { name, confirmed: other.is_confirmed() });
    }
    goes_first(incident, &Vec::from_iter(all.iter().filter(|it| !is_rehearsal(it)).cloned()))
}

fn begun(incident: &Incident) -> bool {
    incident.status.as_ref().is_some_and(|status| status.phase != Phase::Suspect)
}

/// The one that has begun goes first; among the others, a person's, then a health
/// check's, then the oldest. One that has begun and got nowhere yields to a person's.
fn goes_first(incident: &Incident, all: &[Incident]) -> Option<Rival> {
    let rank =
        |it: &Incident| (!it.is_confirmed(), !begun(it), it.origin, it.created, it.uid.clone());
    let mut others = all
        .iter()
        .filter(|it| it.is_open() && it.uid != incident.uid && !has_stepped_aside(it, all));
    let admitted = incident.status.as_ref().is_some_and(|status| status.switch_off_time.is_some());
    let first = match begun(incident) {
        false => others.filter(|it| rank(it) < rank(incident)).min_by_key(|it| rank(it)),
        true if has_stepped_aside(incident, all) => others.next(),
        true if is_handed_back(incident) => None,
        true if admitted || incident.origin == Origin::Person => None,
        true => others.find(|it| it.origin == Origin::Person && !it.deleting),
    }?;
    let name = format!("{}/{}", first.namespace, first.name);
    Some(Rival { name, confirmed: first.is_confirmed() && !first.timed_out })
}

fn is_handed_back(incident: &Incident) -> bool {
    incident.is_confirmed()
        && incident.status.as_ref().is_some_and(|it| it.phase == Phase::Returning)
}

/// Whether it has done all that it can, and someone wants more. It then yields to any other,
/// and only stays to remove the taints if that one does not.
fn has_stepped_aside(incident: &Incident, all: &[Incident]) -> bool {
    let Some(status) = incident.status.as_ref().filter(|_| is_handed_back(incident)) else {
        return false;
    };
    let is_followed_by = |origin| {
        all.iter().any(|it| it.origin == origin && it.is_open() && it.created > incident.created)
    };
    let has_failed = status.condition(Kind::Succeeded).is_some() && !status.is(Kind::Succeeded);
    // NodeHealthCheck does not mark one that has succeeded, even if the node never came back.
    let is_escalated = incident.timed_out || has_failed || is_followed_by(Origin::HealthCheck);
    let is_on_again = status.power_on == Some(PowerOn::Done) || status.return_time.is_some();
    (incident.origin == Origin::HealthCheck && is_escalated)
        || (is_on_again && is_followed_by(Origin::Person))
}
