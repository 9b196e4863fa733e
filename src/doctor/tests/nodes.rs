use fencegate_proto::v1::{Budget, CheckReport, ErrorReason, Identity, Maintenance, Target};

use super::*;

/// With a pod on a.
fn busy() -> Cluster {
    let mut cluster = Cluster::new();
    cluster.pod("db", "a", json!({}));
    cluster
}

/// The gateway lists a fit target for each node, all in one rack.
fn with_gateway(change_first: impl FnOnce(&mut Target)) -> Cluster {
    let mut cluster = busy();
    let mut targets = ["a", "b", "c"].map(|name| Target {
        name: name.into(),
        labels: [("rack".into(), "r1".into())].into(),
        last_probe: Some(CheckReport { fit: true, feeds_fit: true, ..<_>::default() }),
        budgets: vec![Budget { max_off: 3, ..<_>::default() }],
        ..Target::default()
    });
    change_first(&mut targets[0]);
    (cluster.0.gateway.unread, cluster.0.gateway.targets) = (None, targets.into());
    cluster
}

#[test]
fn a_fault_of_a_node_fails_only_if_the_node_has_something_to_free() {
    let label = |key: &str| json!({"metadata": {"labels": {key: "true"}}});
    let switch_off = |fence| json!({"fence": fence, "time": "1970-01-01T00:00:00Z"});
    let three = json!(["a", "b", "c"].map(switch_off)).to_string();
    for (patch, code) in [
        (conditions("False", "UnknownTarget"), "NoTarget"),
        (conditions("False", "DeviceAuthFailed"), "Unfit"),
        (conditions("Unknown", "GatewayUnreachable"), "Unfit"),
        (label("fencegate.io/exclude"), "Excluded"),
        (json!({"metadata": {"annotations": {"fencegate.io/switch-offs": three}}}), "TooOften"),
        (label("node-role.kubernetes.io/control-plane"), "Quorum"),
    ] {
        let mut cluster = busy();
        cluster.pod(
            "logs",
            "b",
            json!({"metadata": {"ownerReferences": owner("DaemonSet", "logs")}}),
        );
        cluster.node("b", patch.clone());
        assert_eq!(cluster.found(), [format!("Warning {code} b")]);
        assert!(cluster.report().ok);
        cluster.node("b", json!({})).node("a", patch);
        assert_eq!(cluster.found(), [format!("Problem {code} a")]);
        assert_eq!(cluster.report().nodes[0].recovers, Recovery::No);
    }
}

#[test]
fn a_volume_whose_pod_has_gone_is_something_to_free_and_a_node_needs_a_lease() {
    let mut cluster = Cluster::new();
    let spec = json!({"nodeName": "d", "source": {"persistentVolumeName": "disk"}});
    cluster.node("d", json!({})).add(Source::Attachments, json!({"metadata": {}, "spec": spec}));
    assert_eq!(cluster.found(), ["Problem NoLease d"]);
}

#[test]
fn the_first_policy_by_name_decides() {
    let only = |node| json!({"nodeSelector": {"matchLabels": {"host": node}}});
    for (spec, code) in [
        (json!({"paused": true}), "Paused"),
        (json!({"dryRun": true}), "DryRun"),
        (json!({"fenceAfter": "never"}), "FenceAfterNever"),
    ] {
        let found = busy().policy("before", with(only("a"), spec.clone())).found();
        assert_eq!(found, [format!("Problem {code} a")]);
        assert_eq!(busy().policy("later", spec).found(), ["Warning SelectsNothing later"]);
    }
    let panics = json!({"fenceAfter": "never", "unreachableAfter": "15s"});
    assert!(busy().policy("default", panics).report().ok);
    let found = busy().policy("default", only("b")).policy("typo", only("z")).found();
    assert_eq!(found, ["Problem NoPolicy a", "Warning NoPolicy c", "Warning SelectsNothing typo"]);
}

#[test]
fn even_an_idle_cluster_needs_a_policy_and_a_controller() {
    let mut cluster = Cluster::new();
    cluster.0.cache.policies.clear();
    assert_eq!(cluster.found(), ["Problem NoPolicy every node"]);

    let mut cluster = Cluster::new();
    cluster.0.no_controller = Some("it has stopped".into());
    assert!(!cluster.report().ok);
    assert_eq!(cluster.report().nodes[0].fit, None, "nobody keeps its condition true");
}

#[test]
fn the_gateways_word_counts_against_a_condition_and_never_in_its_place() {
    assert_eq!(with_gateway(|_| {}).found(), NOTHING);
    let unfit = |target: &mut Target| {
        let error = ErrorReason::Unreachable.into();
        target.last_probe = Some(CheckReport { error, ..<_>::default() });
    };
    assert!(with_gateway(unfit).detail(Code::Unfit).starts_with("DeviceUnreachable"));
    let serviced = with_gateway(|it| it.maintenance = Some(Maintenance::default()));
    assert!(serviced.detail(Code::Unfit).starts_with("InMaintenance"));
    assert_eq!(with_gateway(|it| it.name = "z".into()).found(), ["Unchecked NotChecked a"]);

    let uuid = |last| format!("ed42956f-d7af-4e7d-ad74-22c19c72dcc{last}");
    let mut swapped =
        with_gateway(|it| it.identity = Some(Identity { uuid: uuid(1), ..<_>::default() }));
    swapped.node("a", json!({"status": {"nodeInfo": {"systemUUID": uuid(2)}}}));
    assert!(swapped.detail(Code::Unfit).starts_with("IdentityMismatch"));

    let mut cluster = with_gateway(|_| {});
    assert_eq!(
        cluster.node("a", conditions("False", "UnknownTarget")).found(),
        ["Problem NoTarget a"]
    );
    let unchecked = json!({"status": {"conditions": []}});
    assert_eq!(cluster.node("a", unchecked).found(), ["Unchecked NotChecked a"]);
}

#[test]
fn a_budget_is_compared_with_the_nodes_of_a_rack_that_it_covers() {
    let mut cluster = with_gateway(|_| {});
    let targets = &mut cluster.0.gateway.targets;
    targets[0].budgets[0].max_off = 2;
    targets[1].budgets[0].max_off = 2;
    assert_eq!(cluster.found(), NOTHING);
    cluster.0.gateway.targets[2].budgets[0].max_off = 2;
    assert_eq!(cluster.found(), ["Warning SmallBudget r1"]);
    assert_eq!(
        cluster.detail(Code::SmallBudget),
        "The budget for all targets allows 2 of its 3 nodes."
    );
    cluster.0.rack_label = "row".into();
    assert_eq!(cluster.found(), ["Warning NoRacks gateway"]);

    let banned = with_gateway(|it| it.budgets[0].max_off = 0);
    assert!(banned.detail(Code::Unfit).starts_with("BudgetExceeded"));
}

#[test]
fn a_second_way_must_cover_the_nodes_volumes_and_its_lack_only_warns() {
    let storage = "The gateway can isolate the machine from the volumes of rbd.example.";
    for (way, message, driver, found) in [
        ("None", "", "rbd.example", &["Warning NoFallback a"][..]),
        ("Storage", storage, "rbd.example", &[]),
        ("Storage", storage, "nfs.example", &["Warning NotCovered a"]),
        ("Ports", "", "nfs.example", &[]),
        ("Ports", "", "ebs.csi.aws.com", &["Warning NotCovered a"]),
    ] {
        let (mut cluster, mut node) = (Cluster::new(), conditions("True", "Fit"));
        node["status"]["conditions"][2] =
            json!({"type": "FenceFallback", "reason": way, "message": message});
        let uses = cluster.volume("disk", json!({"csi": {"driver": driver}}));
        assert_eq!(cluster.node("a", node).pod("db", "a", uses).found(), found, "{way} {driver}");
        assert!(cluster.report().ok);
    }
}

#[test]
fn the_only_gateway_cannot_fence_its_own_node() {
    let labels =
        json!({"app.kubernetes.io/name": "fencegate", "app.kubernetes.io/component": "gateway"});
    let gateway =
        with(workloads::apart_from("gateway", "host"), json!({"metadata": {"labels": labels}}));
    let mut cluster = Cluster::new();
    assert_eq!(cluster.pod("gateway", "a", gateway.clone()).found(), ["Problem OnlyReplica a"]);
    let conditions = json!([{"type": "PodScheduled"}, {"type": "Ready", "status": "False"}]);
    let crashing = with(gateway.clone(), json!({"status": {"conditions": conditions}}));
    let mut with_crashing = Cluster::new();
    with_crashing.pod("gateway", "a", gateway.clone()).pod("gateway", "b", crashing);
    assert_eq!(with_crashing.found(), ["Problem OnlyReplica a"]);
    cluster.pod("gateway", "b", gateway.clone()).pod("gateway", "c", gateway);
    assert_eq!(cluster.found(), NOTHING);
}
