//! The other nodes, one of which stops if the drilled node's BMC is wired to its machine.

use std::collections::BTreeMap;
use std::time::Duration;

use kube::api::ListParams;
use kube::{Api, Client, ResourceExt};
use tokio::time::sleep;

use super::node::leases;
use crate::cli::cluster::{RequestError, list};
use crate::controller::cluster::{LeaseObject, NodeObject};
use crate::controller::rules::{Heartbeat, Node};

const SHORTEST_WATCH: Duration = Duration::from_secs(3);
const LONGEST_WATCH: Duration = Duration::from_secs(60);

/// The boot id of each other node that was Ready before the off.
#[derive(Default)]
pub struct Bystanders(BTreeMap<String, String>);

impl Bystanders {
    pub async fn of(client: &Client, drilled: &str) -> Result<Self, RequestError> {
        let keep = |object: NodeObject| {
            let node = Node::from(&object);
            (node.ready && node.name != drilled).then_some((node.name, node.boot_id))
        };
        let boots = list(&Api::all(client.clone()), ListParams::default(), keep).await?;
        Ok(Self(boots.into_iter().collect()))
    }

    /// Those that have rebooted, or that now miss two heartbeats.
    pub async fn stopped(&self, client: &Client) -> Result<Vec<String>, RequestError> {
        let earlier = heartbeats(client).await?;
        // A kubelet renews its Lease four times in its duration.
        let longest = earlier.values().map(|it| it.lease_duration / 2).max();
        sleep(longest.unwrap_or_default().clamp(SHORTEST_WATCH, LONGEST_WATCH)).await;
        let (later, now) = (heartbeats(client).await?, Self::of(client, "").await?);
        let stopped = self.0.iter().filter(|(name, boot)| {
            let is_silent = earlier.get(*name).is_some_and(|it| later.get(*name) == Some(it));
            is_silent || now.0.get(*name) != Some(*boot)
        });
        Ok(stopped.map(|(name, _)| name.clone()).collect())
    }
}

async fn heartbeats(client: &Client) -> Result<BTreeMap<String, Heartbeat>, RequestError> {
    let keep = |lease: LeaseObject| Some((lease.name_any(), lease.heartbeat()?));
    Ok(list(&leases(client), ListParams::default(), keep).await?.into_iter().collect())
}
