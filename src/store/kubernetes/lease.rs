//! The Lease: who leads, and how long a standby must see it unchanged before taking over.
//!
//! No time of day in it is relied on. Each process counts on its own monotonic clock.

use std::time::Duration;

use fencegate_drivers::printable;
use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use serde_json::json;
use tokio::time::Instant;

use super::Cluster;
use super::client::Object;
use super::snapshot::Mark;
use crate::engine::StoreError;
use crate::store::shared::LockError;

/// Tells a process from an earlier one in the same pod.
const PROCESS: &str = "fencegate.io/process";
/// A commit that has been made. It tells a gateway that starts whether the state lacks any.
const WITNESS: &str = "fencegate.io/commit";
/// Long enough to outlast an election within etcd, short enough for a takeover within 5 s.
const MIN_SECONDS: u64 = 3;
const MAX_SECONDS: u64 = 20;

#[derive(Clone)]
pub struct Identity {
    pub host: String,
    pub process: String,
}

/// The Lease as it was read.
pub struct Entry {
    pub version: String,
    pub holder: Option<Identity>,
    pub length: Duration,
    pub witness: Option<Mark>,
    renewed: Option<Timestamp>,
}

impl From<Lease> for Entry {
    fn from(lease: Lease) -> Self {
        let (spec, notes) = (lease.spec.unwrap_or_default(), lease.metadata.annotations);
        let note = |key: &str| notes.as_ref().and_then(|notes| notes.get(key)).cloned();
        let host = printable(&spec.holder_identity.unwrap_or_default());
        let process = note(PROCESS).unwrap_or_default();
        let seconds = spec.lease_duration_seconds.and_then(|it| u64::try_from(it).ok());
        Self {
            version: lease.metadata.resource_version.unwrap_or_default(),
            holder: (!host.is_empty() || !process.is_empty()).then_some(Identity { host, process }),
            length: Duration::from_secs(seconds.unwrap_or(0).clamp(MIN_SECONDS, MAX_SECONDS)),
            witness: note(WITNESS).and_then(|mark| Mark::parse(&mark)),
            renewed: spec.renew_time.map(|time| time.0),
        }
    }
}

impl Entry {
    pub async fn read(cluster: &Cluster) -> Result<Option<Self>, StoreError> {
        Ok(cluster.client.get::<Lease>(Object::Lease).await?.map(Self::from))
    }

    pub fn is_held_by(&self, identity: &Identity) -> bool {
        self.holder.as_ref().is_some_and(|holder| holder.process == identity.process)
    }

    /// Gives it up. False if it has changed since it was read.
    pub async fn vacate(&self, cluster: &Cluster) -> Result<bool, StoreError> {
        let fields = json!({
            "metadata": {"annotations": notes(cluster, None)},
            "spec": {"holderIdentity": null},
        });
        Ok(cluster.client.update(Object::Lease, &self.version, fields).await?.is_some())
    }
}

/// Takes the Lease at one version, and from then on renews it.
pub struct Renewer {
    cluster: Cluster,
    identity: Identity,
    version: String,
    /// Until when this process has been told that it leads.
    ends: Instant,
}

impl Renewer {
    pub fn new(cluster: Cluster, identity: Identity, version: String) -> Self {
        Self { cluster, identity, version, ends: Instant::now() }
    }

    /// Returns the earliest time at which a standby may take over.
    pub async fn renew(&mut self) -> Result<Instant, LockError> {
        let (client, asked, now) = (&self.cluster.client, Instant::now(), Timestamp::now());
        let seconds = seconds(client.latency(), self.ends.saturating_duration_since(asked));
        let fields = json!({
            "metadata": {"annotations": notes(&self.cluster, Some(&self.identity.process))},
            "spec": {
                "holderIdentity": self.identity.host,
                "leaseDurationSeconds": seconds,
                "renewTime": MicroTime(now),
            },
        });
        if let Some(version) = client.update(Object::Lease, &self.version, fields).await? {
            self.version = version;
        } else {
            let entry = Entry::read(&self.cluster).await?;
            let entry = entry.filter(|it| it.is_held_by(&self.identity)).ok_or(LockError::Lost)?;
            self.version = entry.version;
            // Unless a copy of this request got there first, the next renewal must do it.
            if entry.renewed.map(Timestamp::as_microsecond) != Some(now.as_microsecond()) {
                return Err(StoreError("the Lease has changed since it was read".into()).into());
            }
        }
        self.ends = asked + Duration::from_secs(seconds);
        Ok(self.ends)
    }
}

fn notes(cluster: &Cluster, process: Option<&str>) -> serde_json::Value {
    let mut notes = json!({PROCESS: process});
    if let Some(mark) = &*cluster.newest.lock() {
        notes[WITNESS] = mark.to_string().into();
    }
    notes
}

/// A lease must last for its own request and the next, so a slow API server gets a longer one.
/// It never ends before what is `left` of the last, which this process goes on relying on.
fn seconds(latency: Duration, left: Duration) -> u64 {
    let needed = left.max(latency * 5 / 2 + Duration::from_secs(1));
    (needed.as_secs() + u64::from(needed.subsec_nanos() > 0)).clamp(MIN_SECONDS, MAX_SECONDS)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lease_grows_at_once_and_shrinks_no_faster_than_it_runs_out() {
        for (latency, left, expected) in
            [(5, 0, 3), (800, 1999, 3), (3000, 0, 9), (5, 7999, 8), (5, 8001, 9), (60_000, 0, 20)]
        {
            let [latency, left] = [latency, left].map(Duration::from_millis);
            assert_eq!(seconds(latency, left), expected, "{latency:?} {left:?}");
        }
    }
}
