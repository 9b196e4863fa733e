//! Real kubelets and containers: the writers of one volume never overlap, unless a pod is
//! evicted without a fence. `hack/real-kubelets` runs many rounds.

use std::time::Duration;

use fencegate_sim::Command::{Off, On};
use serde_json::{Value, json};
use tokio::time::sleep;

use super::lab::api::{NODES, PODS, is_true, items};
use super::lab::real::Kubelets;
use super::lab::real::records::{self, APP, Record, Records, misnumbered, overlapping};
use super::lab::workloads::SPARE;
use super::lab::{Lab, Setup};
use crate::support::{eventually, eventually_some};

const HOME: &str = "home";
/// As long as a replacement takes to start, so that evicting on the BMC's "accepted" would show.
const SLOW_BMC: Duration = Duration::from_secs(10);

#[tokio::test]
async fn writers_overlap_only_without_a_fence() {
    let Some(kubelets) = Kubelets::in_sandbox().await else { return };
    let rounds = std::env::var("FENCEGATE_ROUNDS").map_or(1, |it| it.parse::<u32>().unwrap());
    let records = Records::new(&kubelets.volumes());
    let setup = Setup { nodes: &[HOME], real: Some(kubelets.clone()), ..Setup::default() };
    let lab = Lab::start(setup).await.expect("run hack/lab kubelets");
    let controller = lab.controller().await;
    lab.create(&records::manifests(HOME)).await;
    lab.starts_on(APP, HOME).await;
    eventually("the first record", async || !records.all().is_empty()).await;

    let mut trial = Trial { lab, records, judged: 0 };
    for round in 1..=rounds {
        let policy = json!({"suspectAfter": "5s", "fenceAfter": "15s", "paused": false});
        trial.lab.policy("default", policy).await;
        controller.has_probes("answering", 2).await;
        println!("round {round}, power loss: {}", trial.power_loss().await);
        println!("round {round}, hung kubelet: {}", trial.hung_kubelet().await);
        trial.lab.policy("default", json!({"paused": true})).await;
        println!("round {round}, no fence: {}", trial.eviction_without_a_fence().await);
        if round < rounds {
            trial.clear_up().await;
        }
    }
    for node in [HOME, SPARE] {
        let lines = kubelets.console(node).matches("TLS handshake error").count();
        assert_eq!(lines, 0, "the probe has written into the log of {node}");
    }
}

struct Trial {
    lab: Lab,
    records: Records,
    /// The index of the last record that was judged. The next judgement starts with it.
    judged: usize,
}

impl Trial {
    async fn power_loss(&mut self) -> String {
        let (old, failed) = (self.last(), records::now());
        self.lab.host(&old.node).lose_power();
        let new = self.successor(&old).await;
        self.lab.fence(&old.node, "LeftOff").await;
        self.lab.gateway.cli(&["on", &old.node]).await.exits(0);
        let last = self.judge_once_back(&old).await;
        describe(failed, &last, &new)
    }

    async fn hung_kubelet(&mut self) -> String {
        let (old, failed) = (self.last(), records::now());
        let bmc = self.lab.bmc(&old.node).clone();
        let earlier = bmc.commands().len();
        bmc.delay_commands(SLOW_BMC);
        self.lab.host(&old.node).hang();
        let new = self.successor(&old).await;
        let last = self.judge_once_back(&old).await;
        bmc.delay_commands(Duration::ZERO);

        let mut commands = bmc.commands().split_off(earlier);
        commands.dedup();
        assert_eq!(commands, [Off, On]);
        assert!(last.time > failed + SLOW_BMC.as_secs_f64(), "the container hung too: {last:?}");
        describe(failed, &last, &new)
    }

    /// The negative control: the controller's own two steps, on a machine that still runs.
    async fn eviction_without_a_fence(&mut self) -> String {
        let (lab, old) = (&self.lab, self.last());
        lab.host(&old.node).hang();
        let taint = "node.kubernetes.io/out-of-service=nodeshutdown:NoExecute";
        lab.plane.kubectl(&["taint", "node", &old.node, taint]).await.exits(0);
        let at_once = json!({"gracePeriodSeconds": 0});
        lab.kube.call("DELETE", &format!("{PODS}/{APP}-0"), &at_once).await.unwrap();
        self.successor(&old).await;
        eventually("the writers to overlap", async || overlapping(&self.unjudged()).len() >= 10)
            .await;
        let records = self.unjudged();
        let (late, broken) = (overlapping(&records).len(), misnumbered(&records).len());
        assert_ne!(broken, 0);
        format!("{late} records overlap and {broken} are misnumbered")
    }

    /// Reboots the node that the negative control left hung, and forgets the damage.
    async fn clear_up(&mut self) {
        let (lab, hung) = (&self.lab, self.unjudged().swap_remove(0).node);
        let boot_id = |node: &Value| node["status"]["nodeInfo"]["bootID"].clone();
        let before = boot_id(&lab.nodes.named(&hung));
        lab.gateway.cli(&["reboot", &hung]).await.exits(0);
        eventually("a new boot", async || boot_id(&lab.nodes.named(&hung)) != before).await;
        let taint = "node.kubernetes.io/out-of-service-";
        lab.plane.kubectl(&["taint", "node", &hung, taint]).await.exits(0);
        self.judged = self.records.all().len() - 1;
        self.is_usable(&hung).await;
        // A node is switched off at most three times an hour.
        let forget = json!({"metadata": {"annotations": {"fencegate.io/switch-offs": null}}});
        for node in [HOME, SPARE] {
            self.lab.kube.merge(&format!("{NODES}/{node}"), forget.clone()).await;
        }
    }

    /// Judges only when the node is back, because its disk still has the old container.
    /// Gives the old writer's last record.
    async fn judge_once_back(&mut self, old: &Record) -> Record {
        self.lab.returns(&old.node).await;
        self.is_usable(&old.node).await;
        let records = self.unjudged();
        let (late, broken) = (overlapping(&records), misnumbered(&records));
        assert!(late.is_empty() && broken.is_empty(), "overlap: {late:?}\nmisnumbered: {broken:?}");
        let handovers = records.windows(2).filter(|pair| pair[0].writer != pair[1].writer);
        assert_eq!(handovers.count(), 1);
        self.judged += records.len() - 1;
        records.into_iter().rfind(|record| record.writer == old.writer).unwrap()
    }

    async fn is_usable(&self, node: &str) {
        eventually(&format!("{node} to be usable"), async || {
            let node = self.lab.nodes.named(node);
            is_true(&node, "Ready")
                && items(&node["spec"]["taints"]).is_empty()
                && items(&node["status"]["volumesInUse"]).is_empty()
        })
        .await;
    }

    /// Waits for the first record from the other node.
    async fn successor(&self, old: &Record) -> Record {
        eventually_some(&format!("a writer to take over from {}", old.node), async || {
            sleep(Duration::from_millis(250)).await;
            self.unjudged().into_iter().find(|record| record.node != old.node)
        })
        .await
    }

    fn unjudged(&self) -> Vec<Record> {
        self.records.all().split_off(self.judged)
    }

    fn last(&self) -> Record {
        self.records.all().pop().unwrap()
    }
}

fn describe(failed: f64, last: &Record, first: &Record) -> String {
    format!(
        "no overlap; {} wrote until {:.1} s after the failure, and {} from {:.1} s",
        last.node,
        (last.time - failed).max(0.0),
        first.node,
        first.time - failed
    )
}
