use super::*;

const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";

fn requests(amounts: Value) -> Value {
    json!({"spec": {"containers": [{"resources": {"requests": amounts}}]}})
}

fn cpu(amount: &str) -> Value {
    requests(json!({"cpu": amount}))
}

fn terms(key: &str, operator: &str, values: &[&str]) -> Value {
    let requirement = json!({"key": key, "operator": operator, "values": values});
    json!({"nodeSelectorTerms": [{"matchExpressions": [requirement]}]})
}

pub fn apart_from(app: &str, domain: &str) -> Value {
    let term = json!({"topologyKey": domain, "labelSelector": {"matchLabels": {"app": app}}});
    json!({"spec": {"affinity": {"podAntiAffinity": {REQUIRED: [term]}}}})
}

/// Takes room, and is never moved.
fn daemon(patch: Value) -> Value {
    with(patch, json!({"metadata": {"ownerReferences": owner("DaemonSet", "agent")}}))
}

#[test]
fn a_pod_can_be_in_its_own_way() {
    let finalizer = |name| json!({"metadata": {"finalizers": [name]}});
    let owned_by = |kind, name| json!({"metadata": {"ownerReferences": owner(kind, name)}});
    let hashed = with(
        owned_by("ReplicaSet", "web-5d4"),
        json!({"metadata": {"labels": {"pod-template-hash": "5d4"}}}),
    );
    let tolerates = |seconds: Option<u8>| json!({"spec": {"tolerations": [{"operator": "Exists", "tolerationSeconds": seconds}]}});
    let host_path = |read_only| {
        json!({"spec": {
            "volumes": [{"name": "logs", "hostPath": {"path": "/var/log"}}],
            "containers": [{"volumeMounts": [{"name": "logs", "readOnly": read_only}]}],
        }})
    };
    let spread = json!([{"whenUnsatisfiable": "DoNotSchedule"}]);
    for (patch, found) in [
        (json!({"metadata": {"ownerReferences": []}}), &["Problem BarePod shop/Pod/db-0"][..]),
        (tolerates(None), &["Problem Toleration db"]),
        (tolerates(Some(30)), &[]),
        (daemon(tolerates(None)), &[]),
        (finalizer("example.com/keep"), &["Problem Finalizer db"]),
        (with(finalizer("example.com/keep"), hashed), &["Warning Finalizer shop/Deployment/web"]),
        (with(finalizer("batch.kubernetes.io/job-tracking"), owned_by("Job", "once")), &[]),
        (host_path(false), &["Warning HostPath db"]),
        (host_path(true), &[]),
        (json!({"spec": {"topologySpreadConstraints": spread}}), &["Warning NotEstimated db"]),
    ] {
        assert_eq!(Cluster::new().pod("db", "a", patch.clone()).found(), found, "{patch}");
    }
}

#[test]
fn a_volume_must_be_within_reach_of_another_node() {
    let on = |nodes: &[&str]| json!({"nodeAffinity": {"required": terms("host", "In", nodes)}});
    let (local, csi) = (json!({"local": {}}), |driver| json!({"csi": {"driver": driver}}));
    for (spec, found) in [
        (with(local.clone(), on(&["a"])), &["Problem LocalVolume db"][..]),
        (with(local, on(&["a", "b"])), &[]),
        (json!({"hostPath": {}}), &["Problem LocalVolume db"]),
        (with(csi("topolvm.io"), on(&["a"])), &["Problem LocalVolume db"]),
        (with(csi("zonal.example"), on(&["a"])), &["Problem NoOtherNode db"]),
        (with(csi("zonal.example"), on(&["a", "c"])), &[]),
    ] {
        let mut cluster = Cluster::new();
        let uses = cluster.volume("disk", spec.clone());
        assert_eq!(cluster.pod("db", "a", uses).found(), found, "{spec}");
    }
    let lost = Cluster::new().volume("disk", json!({}));
    assert_eq!(Cluster::new().pod("db", "a", lost).found(), ["Unchecked NotEstimated db"]);
}

#[test]
fn the_finding_names_what_the_closest_node_lacks() {
    let tsc = |hertz| json!({"metadata": {"labels": {"tsc": hertz}}});
    let mut cluster = Cluster::new();
    cluster.node("a", tsc("2400")).pod(
        "vm",
        "a",
        json!({"spec": {"nodeSelector": {"tsc": "2400"}}}),
    );
    assert_eq!(cluster.detail(Code::NoOtherNode), "No other node has the label tsc=2400.");
    cluster.node("b", with(tsc("2400"), json!({"spec": {"unschedulable": true}})));
    assert!(cluster.detail(Code::NoOtherNode).contains("such as b, are cordoned"));
    let tainted = |effect| json!({"spec": {"taints": [{"key": "gpu", "effect": effect}]}});
    cluster.node("b", with(tsc("2400"), tainted("NoSchedule")));
    assert!(cluster.detail(Code::NoOtherNode).contains("gpu:NoSchedule of b"));
    assert_eq!(cluster.node("b", with(tsc("2400"), tainted("PreferNoSchedule"))).found(), NOTHING);

    for (terms, fits) in [
        (terms("tsc", "Gt", &["900"]), true),
        (terms("tsc", "Lt", &["900"]), false),
        (terms("host", "NotIn", &["b", "c"]), false),
        (terms("tsc", "DoesNotExist", &[]), true),
        (json!({"nodeSelectorTerms": [{}]}), false),
        (
            json!({"nodeSelectorTerms": [{"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["a"]}]}]}),
            false,
        ),
    ] {
        let mut cluster = Cluster::new();
        let affinity = json!({"spec": {"affinity": {"nodeAffinity": {REQUIRED: terms}}}});
        assert_eq!(
            cluster.node("b", tsc("2400")).pod("vm", "a", affinity).report().ok,
            fits,
            "{terms}"
        );
    }
}

#[test]
fn anti_affinity_binds_both_ways_and_counts_the_replacements() {
    let replicas = |nodes: &[&str], domain| {
        let mut cluster = Cluster::new();
        for (node, zone) in [("a", "east"), ("b", "east"), ("c", "west")] {
            cluster.node(node, json!({"metadata": {"labels": {"zone": zone}}}));
        }
        for node in nodes {
            cluster.pod("db", node, apart_from("db", domain));
        }
        cluster.report()
    };
    assert!(replicas(&["a", "b"], "host").ok);
    assert!(!replicas(&["a", "b", "c"], "host").ok);
    // The one on a can stay in its zone.
    let nodes = replicas(&["a", "c"], "zone").nodes;
    assert_eq!([nodes[0].recovers, nodes[2].recovers], [Recovery::Yes, Recovery::Partly]);

    let mut cluster = Cluster::new();
    cluster.pod("db", "a", json!({})).pod("agent", "b", daemon(apart_from("db", "host")));
    let foreign =
        with(daemon(apart_from("db", "host")), json!({"metadata": {"namespace": "other"}}));
    assert_eq!(cluster.pod("agent", "c", foreign).found(), NOTHING);
    assert_eq!(cluster.pod("web", "a", apart_from("db", "host")).found(), NOTHING);
    cluster.node("b", json!({"spec": {"unschedulable": true}}));
    assert_eq!(cluster.found(), ["Problem AntiAffinity db"]);
}

#[test]
fn a_nodes_pods_must_fit_together_into_what_the_others_have_left() {
    let mut cluster = Cluster::new();
    cluster.pod("agent", "b", daemon(cpu("2"))).pod("agent", "c", daemon(cpu("2500m")));
    cluster.pod("small", "a", cpu("1500m")).pod("large", "a", cpu("2"));
    assert_eq!(cluster.found(), NOTHING);
    assert_eq!(cluster.pod("tiny", "a", cpu("1m")).found(), ["Problem NoRoom tiny"]);
    assert!(cluster.detail(Code::NoRoom).contains("cpu on b"));

    // Each node's death is tried on the cluster as it is.
    let mut cluster = Cluster::new();
    assert_eq!(cluster.pod("one", "a", cpu("4")).pod("two", "b", cpu("4")).found(), NOTHING);

    let port = json!({"spec": {"containers": [{"ports": [{"hostPort": 443}]}]}});
    for (needs, has) in [
        (requests(json!({"example.com/gpu": "1"})), json!({"example.com/gpu": "1"})),
        (json!({}), json!({"pods": "1"})),
        (port, json!({})),
    ] {
        let (mut cluster, has) = (Cluster::new(), json!({"status": {"allocatable": has}}));
        cluster.node("b", has.clone()).node("c", has);
        cluster.pod("db", "a", needs.clone()).pod("agent", "b", daemon(needs.clone()));
        assert_eq!(cluster.found(), NOTHING, "{needs}");
        assert_eq!(cluster.pod("agent", "c", daemon(needs)).found(), ["Problem NoRoom db"]);
    }
}
