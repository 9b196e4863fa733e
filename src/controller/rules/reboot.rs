//! Spares a node that is rebooting. A sign of that may be stale or forged, so each has a time
//! limit, and none does more than delay.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};

use super::{Draft, Facts, Origin, PodPhase};
use crate::controller::crd::{Reason, Reboot};

/// An admin's word that the node may be away until the time that is its value.
pub const ANNOUNCEMENT: &str = "fencegate.io/reboot-until";
/// A time that is further off is a slip, and would leave the node unprotected.
const MAX_ANNOUNCED: SignedDuration = SignedDuration::from_hours(24);
/// A mark that was this old when the incident began has been left behind.
const MAX_MARK_AGE: SignedDuration = SignedDuration::from_hours(1);
/// These hold medik8s' lease while they have the node fenced.
const HEALTH_CHECKS: [&str; 2] = ["NodeHealthCheck", "MachineHealthCheck"];

/// What a Node says of a reboot.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Marks {
    /// The value of the [`ANNOUNCEMENT`].
    pub announcement: Option<String>,
    /// When kured began.
    pub kured: Option<Timestamp>,
    /// A tool whose mark has no time.
    pub tool: Option<&'static str>,
}

impl Marks {
    /// The end of an announced reboot that is not over, or why the announcement does not count.
    pub fn announced(&self, now: Timestamp) -> Result<Option<Timestamp>, String> {
        let Some(text) = &self.announcement else { return Ok(None) };
        let cause = match text.trim().parse::<Timestamp>() {
            Ok(end) if end.duration_since(now) <= MAX_ANNOUNCED => {
                return Ok(Some(end).filter(|end| *end > now));
            }
            Ok(_) => "is over 24 hours away; it will count from 24 hours before",
            Err(_) => "is not a time with its zone",
        };
        Err(format!(
            "The annotation {ANNOUNCEMENT} does not count, because {text:?} {cause}. Give it a \
             value such as `date -u -d +15min +%FT%TZ` prints."
        ))
    }
}

/// What a pass has found out besides, if the policy has a rebootGrace.
#[derive(Clone, Debug, Default)]
pub struct RebootFacts {
    /// The time since the node's last heartbeat, even if that was before this leader's term.
    pub heard_ago: Option<Duration>,
    pub lease: Option<MaintenanceLease>,
    /// What the device said of a boot before the incident was opened.
    pub earlier_sign: Option<String>,
}

/// medik8s' lease on a node.
#[derive(Clone, Debug)]
pub struct MaintenanceLease {
    pub holder: String,
    pub expires: Timestamp,
}

/// A device shows a boot, or has shown one.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Boot {
    /// How long ago the gateway first saw what it shows now.
    pub age: Duration,
    pub words: String,
}

/// Whether the fence must wait, which the draft then says. Without a reboot it would go on after
/// `left`.
pub fn spares(draft: &mut Draft, left: Option<Duration>) -> bool {
    let facts = draft.facts;
    let is_held = matches!(&facts.reading, Some(Ok(reading)) if reading.held);
    // The boot that follows the controller's own NMI must not delay the off.
    let has_begun = is_held || draft.status.switch_off_time.is_some();
    let (Some(node), Some(left)) = (&facts.node, left) else { return false };
    if has_begun || facts.incident.origin == Origin::Person {
        return false;
    }
    let mut reboot = draft.status.reboot.take().unwrap_or_default();
    let announced = node.reboot.announced(facts.now).unwrap_or_else(|mistake| {
        reboot.message = mistake;
        None
    });
    let announced =
        announced.map(|end| (end, format!("The annotation {ANNOUNCEMENT} announces a reboot.")));
    let graced = grace(facts, &mut reboot, left);
    let longest = announced.into_iter().chain(graced).filter(|(end, _)| *end > facts.now).max();
    if let Some((end, sign)) = &longest {
        reboot.message = format!("{sign} The machine is spared until {end:.0}.");
        let message =
            format!("{} To fence it now: {}", reboot.message, super::guards::by_hand(facts));
        *draft = Draft::new(facts, draft.status.clone()).note(Reason::Rebooting, message);
    }
    draft.status.reboot = Some(reboot).filter(|it| *it != Reboot::default());
    longest.is_some()
}

/// The end of the policy's rebootGrace, and the sign that it is granted for.
fn grace(facts: &Facts, reboot: &mut Reboot, left: Duration) -> Option<(Timestamp, String)> {
    let grace = facts.policy.reboot_grace?;
    let reading = facts.reading.as_ref().and_then(|reading| reading.as_ref().ok());
    // A loss of power changes what a device says of the boot too.
    let is_off = reading.is_some_and(|reading| reading.off);
    // What it showed before the last heartbeat is of the boot that has ended, or is stuck.
    let silence = facts.reboot.heard_ago.unwrap_or(facts.silence);
    let boot = reading.and_then(|reading| reading.boot.as_ref()).filter(|boot| boot.age < silence);
    let words = boot.map(|boot| &boot.words).or(facts.reboot.earlier_sign.as_ref());
    if let Some(words) =
        words.filter(|_| !is_off && facts.is_overdue() && reboot.device_sign.is_empty())
    {
        reboot.device_sign.clone_from(words);
    }
    let seen = Some(&reboot.device_sign).filter(|sign| !is_off && !sign.is_empty());
    let sign = marking_tool(facts)
        .map(|tool| format!("The node has {tool}'s mark of a reboot."))
        .or(seen.map(|words| format!("The machine is booting: {words}.")))?;
    let end = facts.now.checked_add(left.saturating_add(grace.0)).ok()?;
    // The stored end includes the wait for a running machine, which is void once it is off.
    reboot.grace_end_time.take_if(|stored| is_off && *stored > end);
    Some((*reboot.grace_end_time.get_or_insert(end), sign))
}

fn marking_tool(facts: &Facts) -> Option<&'static str> {
    let marks = &facts.node.as_ref()?.reboot;
    let is_recent =
        |time: Timestamp| facts.incident.created.duration_since(time).abs() < MAX_MARK_AGE;
    let is_leased = facts.reboot.lease.as_ref().is_some_and(|lease| {
        lease.expires > facts.now && !HEALTH_CHECKS.iter().any(|it| lease.holder.starts_with(it))
    });
    let is_upgrading = (facts.workload.pods.iter())
        .any(|pod| pod.upgrades_node && pod.phase != PodPhase::Finished && is_recent(pod.created));
    (marks.tool)
        .or(marks.kured.is_some_and(is_recent).then_some("kured"))
        .or(is_leased.then_some("medik8s"))
        .or(is_upgrading.then_some("system-upgrade-controller"))
}
