//! What a controller does while another leads: it probes the nodes, the leader's above all.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use kube::Api;
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::cluster::NodeObject;
use super::crd::FencingPolicy;
use super::leader::LeaseDeadline;
use super::rules::Node;
use super::term::{Term, follow};
use super::{Controller, prober};

/// A lone controller wins at once, and need not list the Nodes twice.
const DELAY: Duration = Duration::from_secs(1);
const PROBE_POLL: Duration = Duration::from_millis(100);
const READING_PAUSE: Duration = Duration::from_secs(1);

/// Keeps the probes in step with the cluster. It writes nothing.
pub async fn probe_nodes(controller: &Arc<Controller>) -> Infallible {
    loop {
        sleep(DELAY).await;
        let term = Term::new(Arc::clone(controller), Arc::new(LeaseDeadline::past()));
        let (client, mut watches) = (controller.cluster.client(), JoinSet::new());
        let lists = [
            follow::<NodeObject>(&mut watches, &term, Api::all(client.clone())),
            follow::<FencingPolicy>(&mut watches, &term, Api::all(client)),
        ];
        if futures::future::try_join_all(lists).await.is_ok() {
            tokio::select! {
                () = prober::run(term) => {}
                failure = watches.join_next() => tracing::error!("a watch has failed: {failure:?}"),
            }
        }
    }
}

/// Returns once the node answers no probe, and its very machine reads off.
pub async fn until_off(controller: &Controller, node: String) {
    loop {
        while !controller.prober.answers().lost().contains(&node) {
            sleep(PROBE_POLL).await;
        }
        if let Ok(Some(object)) = controller.cluster.nodes().node(&node).await {
            let node = Node::from(&object);
            let (_, reading) = controller.gateway.read(node.targets(), &node, "").await;
            if reading.is_ok_and(|reading| reading.off && reading.is_verified) {
                return;
            }
        }
        sleep(READING_PAUSE).await;
    }
}
