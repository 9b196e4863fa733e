//! The drilled Node: its cordon, and whether it is alive.

use jiff::Timestamp;
use kube::api::{Patch, PatchParams};
use kube::{Api, Client, ResourceExt};
use serde_json::{Value, json};
use tokio::time::sleep;

use super::{Failure, POLL};
use crate::cli::cluster::{RequestError, ask};
use crate::controller::cluster::{LeaseObject, NodeObject};
use crate::controller::crd::Reason;
use crate::controller::rules::Node;

/// Comes and goes in one write with a drill's cordon. If the drill is killed, it tells the way back.
const NOTE: &str = "fencegate.io/drill";
const CONFLICTS: usize = 5;

pub struct DrilledNode<'a> {
    name: &'a str,
    nodes: Api<NodeObject>,
    leases: Api<LeaseObject>,
    /// This drill's note, from the moment that the Node may have it.
    note: Option<String>,
}

pub fn leases(client: &Client) -> Api<LeaseObject> {
    Api::namespaced(client.clone(), "kube-node-lease")
}

impl<'a> DrilledNode<'a> {
    pub fn new(client: &Client, name: &'a str) -> Self {
        Self { name, nodes: Api::all(client.clone()), leases: leases(client), note: None }
    }

    /// The Node, unless another drill has it cordoned.
    pub async fn read(&self) -> Result<NodeObject, Failure> {
        let name = self.name;
        let object = ask(self.nodes.get_opt(name)).await;
        let object = object.map_err(|error| Failure::of_request("read the Node", &error))?;
        let object = object.ok_or_else(|| {
            let message = format!("There is no Node {name}. `kubectl get nodes` lists them.");
            Failure::new(Reason::NoSuchNode, message).wrong_call()
        })?;
        let note = object.annotations().get(NOTE).filter(|it| Some(*it) != self.note.as_ref());
        match note.filter(|_| Node::from(&object).cordoned) {
            Some(note) => Err(Failure::new(Reason::Cordoned, format!("{name}: {note}"))),
            None => Ok(object),
        }
    }

    pub fn way_back(&self) -> String {
        format!("kubectl uncordon {0} && kubectl annotate node {0} {NOTE}-", self.name)
    }

    /// A node that is cordoned already is left so, now and afterwards.
    pub async fn cordon(&mut self) -> Result<(), Failure> {
        let note = format!(
            "`fencegate drill` cordoned this node at {}. If that drill is no longer running, wait \
             until the node is Ready, and run: {}",
            Timestamp::now(),
            self.way_back()
        );
        let mut conflicts = 0;
        loop {
            let object = self.read().await?;
            if Node::from(&object).cordoned {
                return Ok(());
            }
            self.note = Some(note.clone());
            match self.patch(&object, note.as_str().into(), true.into()).await {
                Err(error) if error.code == Some(409) && conflicts < CONFLICTS => conflicts += 1,
                outcome => {
                    return outcome.map_err(|it| Failure::of_request("cordon the Node", &it));
                }
            }
        }
    }

    /// Takes off only this drill's own cordon.
    pub async fn uncordon(&self) -> Result<(), RequestError> {
        let Some(note) = &self.note else { return Ok(()) };
        match ask(self.nodes.get_opt(self.name)).await? {
            Some(object) if object.annotations().get(NOTE) == Some(note) => {
                self.patch(&object, Value::Null, Value::Null).await
            }
            _ => Ok(()),
        }
    }

    async fn patch(
        &self,
        node: &NodeObject,
        note: Value,
        cordon: Value,
    ) -> Result<(), RequestError> {
        let patch = Patch::Merge(json!({
            "metadata": {"resourceVersion": node.resource_version(), "annotations": {NOTE: note}},
            "spec": {"unschedulable": cordon},
        }));
        ask(self.nodes.patch(self.name, &PatchParams::default(), &patch)).await.map(drop)
    }

    /// Waits until it is Ready, on another boot than `old_boot`, and has renewed its Lease, since a
    /// node that has just lost power stays Ready for a while. False if the Node is gone.
    pub async fn await_life(&self, old_boot: Option<&String>) -> bool {
        let is_back = |node: Node| node.ready && Some(&node.boot_id) != old_boot;
        let mut first = None;
        loop {
            if let Ok(lease) = ask(self.leases.get_opt(self.name)).await {
                let renewed = lease.and_then(|it| it.heartbeat()).map(|it| it.renewed);
                let has_renewed = *first.get_or_insert(renewed) != renewed;
                match ask(self.nodes.get_opt(self.name)).await {
                    Ok(None) => return false,
                    Ok(Some(object)) if has_renewed && is_back(Node::from(&object)) => return true,
                    _ => {}
                }
            }
            sleep(POLL).await;
        }
    }
}
