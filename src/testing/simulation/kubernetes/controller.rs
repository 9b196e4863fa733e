//! The controller as the simulation runs it. Only its watches and probes are stand-ins.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::api::{Change, Watch};
use super::client::Client;
use crate::controller::cluster::{Cluster, LeaseObject, NodeObject};
use crate::controller::crd::{Coverage, FencingPolicy, NodeFence};
use crate::controller::leader::Election;
use crate::controller::prober::Prober;
use crate::controller::term::{Term, dispatch};
use crate::controller::watches::Cached;
use crate::controller::{Controller, gateway, metrics};
use crate::testing::simulation::isolation::{BarrierKind, COVERED};
use crate::testing::simulation::world::{wall_clock, with_world};

const WATCH_DELAY: Duration = Duration::from_millis(500);

pub async fn run(client: kube::Client, identity: String) {
    let namespace = client.default_namespace().to_owned();
    let mut election = Election::new(client.clone(), &namespace, &identity);
    let started = Instant::now();
    let controller = Arc::new(Controller {
        cluster: Cluster::new(client, namespace, &identity),
        gateway: gateway::Gateway::new(Arc::new(Client)),
        metrics: metrics::Metrics::new().0,
        prober: Prober::new(started, 0, &mut <_>::default()),
        notifier: Default::default(),
        own_node: None,
        started,
        wall_clock,
    });
    let terms = async {
        loop {
            let deadline = election.win(|_| std::future::pending()).await;
            let term = Term::new(Arc::clone(&controller), Arc::clone(&deadline));
            tokio::select! {
                biased;
                () = election.keep(&deadline) => {}
                () = follow(&term) => {}
                () = dispatch(&term) => {}
            }
        }
    };
    tokio::select! {
        biased;
        () = super::probes::run(controller.prober.answers()) => {}
        () = terms => {}
    }
}

async fn follow(term: &Term) {
    // What the checks would find, which are not simulated. Only `isolate: Always` looks at it.
    let entries = with_world(|world| world.scenario.barriers.clone());
    for spec in entries.iter().filter(|it| it.kind == BarrierKind::Blocklist) {
        let coverage = Coverage { network: false, csi_drivers: [COVERED.into()].into() };
        term.cache().barriers.insert(format!("m{}", spec.machine), coverage);
    }
    let mut watch = Watch::default();
    loop {
        watch.changes().into_iter().for_each(|change| update_cache(term, change));
        sleep(WATCH_DELAY).await;
    }
}

fn update_cache(term: &Term, Change { plural, name, uid, json }: Change) {
    fn store<K: Cached>(term: &Term, key: &str, json: Option<Arc<str>>) {
        K::store(term, key, json.map(|json| serde_json::from_str(&json).unwrap()));
    }
    match &*plural {
        "leases" if name != "fencegate-controller" => store::<LeaseObject>(term, &name, json),
        "nodes" => store::<NodeObject>(term, &name, json),
        "nodefences" => store::<NodeFence>(term, &uid, json),
        "fencingpolicies" => store::<FencingPolicy>(term, &name, json),
        _ => {}
    }
}
