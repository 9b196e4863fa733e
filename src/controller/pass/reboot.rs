//! Gathers the signs of a reboot that are neither on the Node nor from the gateway.

use std::time::Duration;

use tokio::time::timeout;

use crate::controller::rules::{Facts, RebootFacts};
use crate::controller::term::Term;

/// A sign that cannot be read spares nothing, and must not hold up a fence for long. An API server
/// that takes 3 s a request is still heard.
const LEASE_TIME: Duration = Duration::from_secs(5);

pub async fn observe(term: &Term, facts: &Facts) -> RebootFacts {
    if facts.policy.reboot_grace.is_none() || facts.incident.is_confirmed() {
        return RebootFacts::default();
    }
    let (node, reboots) = (&facts.incident.node, term.controller.cluster.reboots());
    let lease = timeout(LEASE_TIME, reboots.lease(node)).await.unwrap_or(Ok(None));
    let lease = lease.unwrap_or_else(|error| {
        tracing::warn!(node, "cannot read medik8s' lease: {error}");
        None
    });
    let cache = term.cache();
    let earlier_sign = cache.boot_signs.get(node).cloned();
    RebootFacts { heard_ago: cache.life.heard_ago(node, term.now()), lease, earlier_sign }
}
