//! When each node was last known to run. The gateway is told, so that it trusts no attestation
//! from before then. `now` is on the controller's monotonic clock.
//!
//! An answer that is too early could let a stale attestation confirm a running machine. One that
//! is too late voids a true attestation, which an admin must then repeat. So doubt makes it later,
//! but it never moves on by itself: an attestation made after the last sign of life always stands.

use std::collections::HashMap;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};

use super::Heartbeat;

/// The API server rounds the time of a write down to this.
const ROUNDING: SignedDuration = SignedDuration::from_secs(1);

#[derive(Debug, Default)]
pub struct SignsOfLife {
    /// What the API server's clock showed, at least, when `now` was zero.
    pub api_time_at_zero: Option<Timestamp>,
    leases: HashMap<String, Seen<Heartbeat>>,
    boots: HashMap<String, Seen<String>>,
}

#[derive(Debug)]
struct Seen<T> {
    value: T,
    at: Duration,
    /// This leader saw it change. What it merely found there may be of any age.
    changed: bool,
}

impl SignsOfLife {
    pub fn observe_lease(&mut self, node: &str, heartbeat: Option<Heartbeat>, now: Duration) {
        observe(&mut self.leases, node, heartbeat, now);
    }

    pub fn observe_boot(&mut self, node: &str, boot_id: Option<String>, now: Duration) {
        observe(&mut self.boots, node, boot_id, now);
    }

    /// `known_boot` is the boot id on the incident's record, which an earlier leader may have made.
    pub fn alive_ago(&self, node: &str, known_boot: &str, now: Duration) -> Option<Duration> {
        let renewed = self.leases.get(node).map(|lease| {
            let stored_ago = self.stored_ago(lease.value, now).filter(|_| !lease.changed);
            now.saturating_sub(lease.at).max(stored_ago.unwrap_or_default())
        });
        let boot = self.boots.get(node).filter(|boot| boot.changed || boot.value != known_boot);
        renewed.into_iter().chain(boot.map(|boot| now.saturating_sub(boot.at))).min()
    }

    /// When the node really renewed its Lease. Here doubt must not make it later: that would void
    /// the proof of ports that were shut before this term.
    pub fn heard_ago(&self, node: &str, now: Duration) -> Option<Duration> {
        let lease = self.leases.get(node)?;
        match lease.changed {
            true => Some(now.saturating_sub(lease.at)),
            false => self.stored_ago(lease.value, now),
        }
    }

    /// Both times are the API server's, so the kubelet's clock and the controller's may be wrong.
    fn stored_ago(&self, heartbeat: Heartbeat, now: Duration) -> Option<Duration> {
        let before_zero = self.api_time_at_zero?.duration_since(heartbeat.stored?) - ROUNDING;
        before_zero.checked_add(now.try_into().ok()?)?.try_into().ok()
    }
}

fn observe<T: PartialEq>(
    all: &mut HashMap<String, Seen<T>>,
    node: &str,
    value: Option<T>,
    now: Duration,
) {
    match (all.get_mut(node), value) {
        (Some(seen), Some(value)) if seen.value == value => {}
        (Some(seen), Some(value)) => *seen = Seen { value, at: now, changed: true },
        (None, Some(value)) => {
            drop(all.insert(node.into(), Seen { value, at: now, changed: false }))
        }
        (_, None) => drop(all.remove(node)),
    }
}
