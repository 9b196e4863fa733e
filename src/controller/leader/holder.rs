//! Who holds the leader's Lease, and whether that one has left.

use std::time::Duration;

use k8s_openapi::api::coordination::v1::Lease;
use tokio::time::Instant;

/// A standby takes a Lease that it has seen unchanged for this long.
pub const LEASE_TIME: Duration = Duration::from_secs(10);
/// Stands for the node of a controller that runs on none.
const OUTSIDE: &str = "outside";

/// A name for this process in the Lease, from which a standby can tell its node.
pub fn identity(node: Option<&str>) -> String {
    format!("{}_{}", node.unwrap_or(OUTSIDE), uuid::Uuid::new_v4())
}

pub fn holder(lease: &Lease) -> Option<&String> {
    lease.spec.as_ref()?.holder_identity.as_ref().filter(|holder| !holder.is_empty())
}

/// The version of another's Lease, and since when it has been seen.
#[derive(Default)]
pub struct OtherHolder(Option<Seen>);

struct Seen {
    version: Option<String>,
    since: Instant,
    /// Where its holder runs, unless that is known to be off.
    node: Option<String>,
    is_off: bool,
}

impl OtherHolder {
    /// The node that it runs on, and when it was last seen to renew.
    pub fn whereabouts(&self) -> Option<(String, Instant)> {
        self.0.as_ref().and_then(|seen| Some((seen.node.clone()?, seen.since)))
    }

    pub fn mark_off(&mut self) {
        if let Some(seen) = &mut self.0 {
            let node = seen.node.take();
            tracing::warn!(node, "the leader's machine is off; taking over");
            seen.is_off = true;
        }
    }

    pub fn has_left(&mut self, lease: Option<&Lease>, me: &str, now: Instant) -> bool {
        // Deleting the Lease does not stop its holder, so that counts as one more change.
        let taken = lease.map_or(self.0.is_some(), |it| holder(it).is_some_and(|it| it != me));
        if !taken {
            self.0 = None;
            return true;
        }
        let version = lease.and_then(|lease| lease.metadata.resource_version.clone());
        self.0.take_if(|seen| seen.version != version);
        let node = lease.and_then(holder).and_then(|it| it.split_once('_')).map(|(node, _)| node);
        let node = node.filter(|node| *node != OUTSIDE).map(Into::into);
        let seen = self.0.get_or_insert(Seen { version, since: now, node, is_off: false });
        seen.is_off || now.duration_since(seen.since) >= LEASE_TIME
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    fn lease(holder: &str, version: &str) -> Lease {
        serde_json::from_value(serde_json::json!({
            "metadata": {"resourceVersion": version},
            "spec": {"holderIdentity": holder, "renewTime": "1999-01-01T00:00:00.000000Z"},
        }))
        .unwrap()
    }

    #[test]
    fn a_lease_is_taken_only_after_standing_still_whatever_time_it_names() {
        let (mut other_holder, start) = (OtherHolder::default(), Instant::now());
        let mut left = |version, seconds| {
            let now = start + Duration::from_secs(seconds);
            other_holder.has_left(Some(&lease("other", version)), "me", now)
        };
        assert_eq!(
            [left("1", 0), left("2", 9), left("2", 18), left("2", 19)],
            [false, false, false, true]
        );
    }

    #[test]
    fn a_leader_whose_machine_is_off_is_not_waited_for_unless_it_has_renewed_since() {
        let (mut other_holder, now) = (OtherHolder::default(), Instant::now());
        assert!(!other_holder.has_left(Some(&lease("n1_x", "1")), "me", now));
        assert_eq!(other_holder.whereabouts(), Some(("n1".into(), now)));
        other_holder.mark_off();
        assert!(other_holder.has_left(Some(&lease("n1_x", "1")), "me", now));
        assert!(!other_holder.has_left(Some(&lease("n1_x", "2")), "me", now));
    }

    #[test]
    fn a_vacant_or_own_lease_is_taken_at_once() {
        for lease in [None, Some(lease("", "1")), Some(lease("me", "1"))] {
            assert!(OtherHolder::default().has_left(lease.as_ref(), "me", Instant::now()));
        }
    }

    #[test]
    fn deleting_the_lease_does_not_shorten_the_wait() {
        let (mut other_holder, start) = (OtherHolder::default(), Instant::now());
        assert!(!other_holder.has_left(Some(&lease("other", "1")), "me", start));
        assert!(!other_holder.has_left(None, "me", start + SECOND));
        assert!(other_holder.has_left(None, "me", start + SECOND + LEASE_TIME));
    }
}
