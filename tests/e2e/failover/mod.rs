//! Two gateways that share a real etcd, or a real API server.

mod backup;
mod benchmark;
mod cable;
pub mod cluster;
mod etcd_faults;
mod kubernetes_faults;
mod leader_faults;
mod login;
mod samples;

use serde_json::{Value, json};

use crate::support::etcd::Etcd;
use crate::support::{Api, Gateway, Output, Rack, eventually, eventually_some};
use crate::support::{free_port, http_get, run};
use cable::Cable;

/// A store that gateways can share.
trait Store {
    /// Gives a gateway its own way there. Also returns a value for the key `state`.
    async fn connect(&self, gateway: &mut Gateway) -> (Cable, Value);
}

impl Store for Etcd {
    async fn connect(&self, _: &mut Gateway) -> (Cable, Value) {
        let cable = Cable::to(&self.ports()).await;
        let state = json!({"etcd": {"endpoints": cable.urls}});
        (cable, state)
    }
}

struct Replica {
    gateway: Gateway,
    /// Its only way to the store.
    cable: Cable,
    metrics: String,
}

impl Replica {
    async fn says(&self, words: &str) {
        eventually(words, async || http_get(&self.metrics, "/readyz").await.contains(words)).await;
    }

    async fn stands_by(&self) {
        self.says("standby").await;
    }

    async fn leads(&self) -> Api {
        eventually("a takeover", async || self.gateway.is_serving().await).await;
        self.gateway.api()
    }
}

/// At the start, `first` leads and `second` stands by.
struct Site<S> {
    first: Replica,
    second: Replica,
    rack: Rack,
    store: S,
}

impl Site<Etcd> {
    async fn start(machines: usize, overrides: Value) -> Option<Self> {
        Some(Self::on(Etcd::start(3).await?, machines, overrides).await)
    }
}

impl<S: Store> Site<S> {
    /// `overrides` replaces top-level keys of the configuration.
    async fn on(store: S, machines: usize, overrides: Value) -> Self {
        let rack = Rack::new(machines).await;
        let replica = async || {
            let (mut gateway, mut config) = (Gateway::stopped(), rack.config());
            let (cable, state) = store.connect(&mut gateway).await;
            let metrics = format!("127.0.0.1:{}", free_port());
            config["state"] = state;
            config["metrics"] = json!(metrics);
            config["defaults"]["powerOnWindow"] = json!("30m");
            config.as_object_mut().unwrap().extend(overrides.as_object().unwrap().clone());
            gateway.configure(config);
            gateway.join().await;
            Replica { gateway, cable, metrics }
        };
        let first = replica().await;
        first.leads().await;
        let second = replica().await;
        second.stands_by().await;
        Self { first, second, rack, store }
    }

    /// Runs the command line with both addresses. It starts at once.
    fn cli(&self, line: &str) -> impl Future<Output = Output> + use<S> {
        let both = [&self.second, &self.first].map(|it| it.gateway.address()).join(",");
        let mut command = self.first.gateway.command(&Vec::from_iter(line.split(' ')));
        command.env("FENCEGATE_GATEWAY", both);
        let running = tokio::spawn(run(command));
        async { running.await.unwrap() }
    }

    /// The ids of the holds, from whichever gateway comes to lead.
    async fn holds(&self) -> Vec<String> {
        let listing =
            async || Some(self.cli("holds -o json").await).filter(|it| it.code == Some(0));
        let holds = eventually_some("a leader", listing).await.json();
        holds.as_array().unwrap().iter().map(|hold| hold["id"].as_str().unwrap().into()).collect()
    }

    /// Starts a fence with the hold `pending`, on a machine that ignores its commands.
    async fn stuck_fence(&self, node: usize) -> impl Future<Output = Output> + use<S> {
        let machine = &self.rack.machines[node];
        machine.ignore_commands(true);
        let fence = self.cli(&format!("fence node-{node} --hold pending"));
        eventually("an off command", async || !machine.commands().is_empty()).await;
        fence
    }
}
