//! What the cluster and the gateway have on record about a node. Either may be out of reach.

use std::collections::BTreeSet;

use fencegate_proto::v1::{ErrorReason, Event};
use kube::api::ListParams;
use kube::{Api, Client};

use crate::cli::cluster::{ClusterArgs, ask, list};
use crate::cli::remote::{self, Format, Problem, Session};
use crate::client::GatewayArgs;
use crate::controller::cluster::{NodeObject, VolumeObject};
use crate::controller::crd::NodeFence;
use crate::controller::rules::{Incident, Node};

/// As many as a gateway keeps.
const MAX_EVENTS: usize = 20_000;

#[derive(Default)]
pub struct Sources {
    pub cluster: Option<Client>,
    /// The node's NodeFences. `None` if they could not be read, and likewise the next.
    pub fences: Option<Vec<NodeFence>>,
    /// The history of its machine, oldest first.
    pub events: Option<Vec<Event>>,
    /// A sentence for each side that could not be read.
    pub gaps: Vec<String>,
}

impl Sources {
    pub async fn gather(node: &str, cluster: &ClusterArgs, gateway: GatewayArgs) -> Self {
        let (mut sources, mut targets) = (Self::default(), BTreeSet::from([node.to_owned()]));
        match sources.read_cluster(node, cluster).await {
            Ok(known) => targets.extend(known),
            Err(error) => sources.gaps.push(format!(
                "The NodeFences could not be read, so the heartbeat, pods and volumes are missing: \
                 {error}."
            )),
        }
        match history(gateway, targets).await {
            Ok(events) => sources.events = Some(events),
            Err(Problem { message, remedy, .. }) => sources.gaps.push(format!(
                "The gateway's history could not be read, so its commands and readings are \
                 missing: {message}; {remedy}."
            )),
        }
        sources
    }

    /// Gives the other names under which the gateway may know the machine.
    async fn read_cluster(
        &mut self,
        node: &str,
        args: &ClusterArgs,
    ) -> Result<Vec<String>, String> {
        let client = args.client().await.map_err(|fatal| fatal.to_string())?;
        let keep = |fence: NodeFence| (Incident::from(&fence).node == node).then_some(fence);
        let fences = list(&Api::all(client.clone()), ListParams::default(), keep).await;
        let fences = fences.map_err(|error| error.to_string())?;
        let object = ask(Api::<NodeObject>::all(client.clone()).get(node)).await;
        let mut targets = object.map(|it| Node::from(&it).targets()).unwrap_or_default();
        targets.extend(fences.iter().filter_map(|it| Some(it.status.as_ref()?.target.clone())));
        targets.retain(|target| !target.is_empty());
        (self.cluster, self.fences) = (Some(client), Some(fences));
        Ok(targets)
    }

    /// The claim that a PersistentVolume is bound to now, as namespace/name.
    pub async fn claim_of(&self, volume: &str) -> Option<String> {
        let volumes = Api::<VolumeObject>::all(self.cluster.clone()?);
        ask(volumes.get(volume)).await.ok()?.claim()
    }
}

async fn history(gateway: GatewayArgs, targets: BTreeSet<String>) -> Result<Vec<Event>, Problem> {
    let (session, mut events) = (Session::new(gateway, Format::Text)?, Vec::new());
    for target in targets {
        match remote::events_of(&session, target, MAX_EVENTS).await {
            Ok(found) => events.extend(found),
            Err(problem) if problem.is(ErrorReason::UnknownTarget) => {}
            Err(problem) => return Err(problem),
        }
    }
    events.sort_by_key(super::timeline::time_of);
    Ok(events)
}
