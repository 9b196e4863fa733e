//! The status page with a cluster, under the chart's role.

use serde_json::json;

use super::lab::workloads::object;
use super::lab::{CHART, Lab};
use crate::ui::Ui;

#[tokio::test]
async fn the_page_shows_incidents_and_findings_and_says_when_the_cluster_is_away() {
    let Some(mut lab) = Lab::with(&["stuck"]).await else { return };
    let values = "--set=ui.enabled=true,ui.hosts={a.example},gateway.enabled=true";
    // The API server only checks the pod and its Service.
    for (file, dry_run) in [("ui.yaml", "--dry-run=server"), ("ui-rbac.yaml", "--dry-run=none")] {
        let only = format!("--show-only=templates/{file}");
        let rendered = lab.plane.helm(&["template", CHART, values, &only]).await.exits(0).stdout;
        std::fs::write(lab.plane.path(file), rendered).unwrap();
        lab.plane.kubectl(&["create", "--filename", file, dry_run]).await.exits(0);
    }
    let token = lab.plane.kubectl(&["-n", "fencegate", "create", "token", "fencegate-ui"]).await;
    let file = lab.plane.write_kubeconfig("ui", &lab.plane.url(), token.exits(0).stdout.trim());
    let _controller = lab.controller().await;

    let unasked = Ui::start(lab.command("ui")).await;
    unasked.shows("/cluster", "No cluster is connected").await;
    let ui = Ui::of(&lab.gateway, &["--kubeconfig", file.to_str().unwrap()]).await;
    let page = ui.shows("/cluster", "NoPolicy").await;
    assert!(!page.contains("Unreadable") && !page.contains("NoGateway"), "{page}");
    ui.shows("/", "Doctor says: NOT PROTECTED").await;

    lab.rack.bmcs[0].set_password("changed");
    lab.rack.bmcs[0].expire_sessions();
    lab.create(&[object("NodeFence", json!({"name": "stuck"}), json!({}))]).await;
    lab.fence("stuck", "Blocked").await;
    ui.shows("/", "kubectl -n default describe nodefence stuck").await;
    ui.shows("/machine?name=stuck", "fencegate report stuck --incident stuck").await;

    lab.plane.kill_api_server();
    ui.shows("/", "Kubernetes cannot be read").await;
    ui.shows("/cluster", "This list is").await;
}
