//! Moves a node's pods away through the Eviction API, which keeps to their disruption budgets.

use std::collections::BTreeMap;
use std::time::Duration;

use fencegate_drivers::printable;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{DeleteParams, EvictParams, ListParams, Preconditions};
use kube::{Api, Client, Resource, ResourceExt};
use tokio::time::{sleep, timeout};

use super::Failure;
use crate::cli::cluster::{RequestError, ask, list};
use crate::cli::output;
use crate::controller::cluster::{PodObject, is_static, part_of_fencegate};
use crate::controller::crd::Reason;

const ROUND: Duration = Duration::from_secs(1);

// What the person has agreed to lose.
#[derive(clap::Args)]
pub struct Losses {
    /// Also evict pods that nothing owns, which are gone for good
    #[arg(long)]
    delete_bare_pods: bool,
    /// Also evict pods that have an emptyDir, whose data is lost
    #[arg(long)]
    delete_emptydir_data: bool,
}

/// An unfinished pod on the node.
pub struct Resident {
    namespace: String,
    name: String,
    uid: Option<String>,
    is_bare: bool,
    is_terminating: bool,
    /// False for a DaemonSet's or a static pod, which stops with the machine.
    pub moves: bool,
    has_empty_dir: bool,
    /// One of the chart's controllers.
    pub is_controller: bool,
}

impl Resident {
    fn of(pod: PodObject) -> Option<Self> {
        let owner = pod.owner_references().iter().find(|it| it.controller == Some(true));
        (!pod.is_finished()).then(|| Self {
            namespace: pod.namespace().unwrap_or_default(),
            name: pod.name_any(),
            uid: pod.uid(),
            is_bare: owner.is_none(),
            is_terminating: pod.meta().deletion_timestamp.is_some(),
            moves: !is_static(pod.meta()) && owner.is_none_or(|owner| owner.kind != "DaemonSet"),
            has_empty_dir: pod.has_empty_dir(),
            is_controller: part_of_fencegate(pod.labels()) == Some("controller"),
        })
    }

    fn id(&self) -> String {
        format!("{}/{}", self.namespace, self.name)
    }

    /// Its name, and what is lost with it.
    pub fn describe(&self) -> String {
        let bare = if self.is_bare && self.moves { ", gone for good" } else { "" };
        let data = if self.has_empty_dir { ", loses its emptyDir data" } else { "" };
        format!("{}{bare}{data}", self.id())
    }
}

impl Losses {
    pub fn allow(&self, pods: &[Resident]) -> Result<(), Failure> {
        let refuse = |is_allowed: bool, is_lost: fn(&Resident) -> bool, remedy: &str| {
            let lost = pods.iter().filter(|it| it.moves && !it.is_terminating && is_lost(it));
            let ids: Vec<String> = lost.map(Resident::id).collect();
            (!is_allowed && !ids.is_empty()).then(|| format!("{remedy}: {}.", ids.join(", ")))
        };
        let refusals = [
            refuse(
                self.delete_bare_pods,
                |pod| pod.is_bare,
                "Add --delete-bare-pods to delete for good the pods that nothing owns",
            ),
            refuse(
                self.delete_emptydir_data,
                |pod| pod.has_empty_dir,
                "Add --delete-emptydir-data to give up the data of these pods",
            ),
        ];
        match Vec::from_iter(refusals.into_iter().flatten()).join(" ") {
            message if message.is_empty() => Ok(()),
            message => Err(Failure::new("WouldLoseData", message)),
        }
    }
}

pub struct Drain<'a> {
    pub client: &'a Client,
    pub node: &'a str,
}

impl Drain<'_> {
    pub async fn residents(&self) -> Result<Vec<Resident>, Failure> {
        self.list().await.map_err(|error| Failure::of_request("list the node's pods", &error))
    }

    async fn list(&self) -> Result<Vec<Resident>, RequestError> {
        let on_node = ListParams::default().fields(&format!("spec.nodeName={}", self.node));
        list(&Api::<PodObject>::all(self.client.clone()), on_node, Resident::of).await
    }

    /// Evicts the pods that the node has now, and waits until they are gone. A replacement that
    /// ignores the cordon is left, since it would come back each time.
    pub async fn run(&self, losses: &Losses, limit: Duration) -> Result<(), Failure> {
        let mut pods = self.residents().await?;
        losses.allow(&pods)?;
        pods.retain(|pod| pod.moves);
        let mut refusals = BTreeMap::new();
        if let Ok(outcome) = timeout(limit, self.empty(&mut pods, &mut refusals)).await {
            return outcome;
        }
        let explain = |pod: &Resident| {
            let refusal = refusals.get(&pod.id()).filter(|_| !pod.is_terminating);
            format!("{} ({})", pod.id(), refusal.map_or("it has not stopped", String::as_str))
        };
        let left = Vec::from_iter(pods.iter().map(explain)).join(", ");
        let message = format!("The --drain-timeout is over, and these pods are left: {left}.");
        Err(Failure::new(Reason::NotDrained, message))
    }

    async fn empty(
        &self,
        pods: &mut Vec<Resident>,
        refusals: &mut BTreeMap<String, String>,
    ) -> Result<(), Failure> {
        while !pods.is_empty() {
            for pod in pods.iter().filter(|pod| !pod.is_terminating) {
                let Err(error) = self.evict(pod).await else { continue };
                match error.code {
                    Some(404 | 409) => {}
                    // A budget, or an API server that is busy or away.
                    None | Some(429 | 503 | 504) => {
                        if refusals.insert(pod.id(), error.cause.clone()).is_none() {
                            let news = format!("Waiting to evict {}: {}", pod.id(), error.cause);
                            output::note(printable(&news));
                        }
                    }
                    _ => return Err(Failure::of_request(&format!("evict {}", pod.id()), &error)),
                }
            }
            sleep(ROUND).await;
            if let Ok(mut now) = self.list().await {
                now.retain(|pod| pods.iter().any(|it| it.uid == pod.uid));
                *pods = now;
            }
        }
        Ok(())
    }

    async fn evict(&self, pod: &Resident) -> Result<(), RequestError> {
        let only = Preconditions { uid: pod.uid.clone(), resource_version: None };
        let delete_options = Some(DeleteParams::default().preconditions(only));
        let params = EvictParams { delete_options, ..EvictParams::default() };
        let pods = Api::<Pod>::namespaced(self.client.clone(), &pod.namespace);
        ask(pods.evict(&pod.name, &params)).await.map(drop)
    }
}
