//! `fencegate report`.

use serde_json::{Value, json};

use super::lab::Lab;
use super::lab::api::{items, name, text};
use super::lab::workloads::SPARE;
use crate::support::{eventually, run};

#[tokio::test]
async fn a_report_tells_an_archived_incident_from_both_sides_or_from_either() {
    let Some(mut lab) = Lab::with(&["hung"]).await else { return };
    let _controller = lab.controller().await;
    lab.deploy(&["hung"]).await;
    run(lab.command("report hung")).await.exits(1).says("found no incident of hung");
    lab.policy("default", json!({"fenceAfter": "4s"})).await;
    let lost = lab.pod_on("hung", "hung").unwrap();
    lab.host("hung").hang();
    let replacement = lab.runs_on("hung", SPARE).await;
    lab.fence("hung", "Running").await;
    lab.returns("hung").await;
    eventually("the archive", async || lab.fences.named("hung").is_null()).await;

    let report = async || run(lab.command("report hung -o json")).await.exits(0).json();
    // The BMC's event log is copied some seconds after the proof.
    eventually("a whole report", async || report().await["gaps"] == json!([])).await;
    let report = report().await;
    let mut steps = items(&report["timeline"]).iter().map(|it| text(&it["kind"]));
    for step in "LastHeartbeat Silent SwitchingOff sending_off confirmed_off Fenced Evicting \
                 Detached released powered_on Returned"
        .split(' ')
    {
        assert!(steps.any(|it| it == step), "{step} is not in its place: {report:#}");
    }
    let (pod, volume) = (&report["pods"][0], &report["volumes"][0]);
    assert_eq!(pod["name"], format!("default/{}", name(&lost)));
    assert_eq!(
        [&pod["replacement"]["name"], &pod["replacement"]["node"]],
        [name(&replacement), SPARE]
    );
    assert_eq!(
        [&pod["claims"][0], &volume["name"], &volume["claim"]],
        ["hung", "hung", "default/hung"]
    );
    assert_eq!(report["readings"][0]["identity"]["uuid"], lab.bmc("hung").uuid());
    assert!(report["seconds"]["recovered"].as_f64() > Some(4.0), "{report:#}");
    run(lab.command("report hung")).await.exits(0).says("| hung | default/hung | 2");
    run(lab.command("report hung --incident other")).await.exits(2).says("it has fencegate/hung-");

    let has =
        |report: &Value, step: &str| items(&report["timeline"]).iter().any(|it| it["kind"] == step);
    let alone = run(lab.command("report hung -o json --kubeconfig missing")).await.exits(0).json();
    assert!(has(&alone, "powered_on") && text(&alone["gaps"][0]).contains("NodeFences could not"));
    lab.gateway.kill().await;
    let alone = run(lab.command("report hung -o json")).await.exits(0).json();
    assert!(has(&alone, "Replaced") && text(&alone["gaps"][0]).contains("history could not"));
}
