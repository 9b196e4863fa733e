//! Clusters in JSON, as the API server lists them, and what is found in them.

mod nodes;
mod workloads;

use serde_json::{Value, json};

use super::{Code, Recovery, Report, Severity, Snapshot, Source, examine};

/// Like a JSON merge patch.
fn with(mut base: Value, patch: Value) -> Value {
    let Value::Object(fields) = patch else { return patch };
    for (key, value) in fields {
        base[&key] = with(base[&key].take(), value);
    }
    base
}

fn conditions(fenceable: &str, reason: &str) -> Value {
    json!({"status": {"conditions": [
        {"type": "Ready", "status": "True"},
        {"type": "Fenceable", "status": fenceable, "reason": reason, "message": "So it is."},
        {"type": "FenceFallback", "status": "True", "reason": "Feeds"},
    ]}})
}

/// The nodes a, b and c, each with four CPUs, fit and under an armed policy.
struct Cluster(Snapshot);

impl Cluster {
    fn new() -> Self {
        let mut cluster = Self(Snapshot::default());
        cluster.0.rack_label = "rack".into();
        cluster.0.gateway.unread = Some("it is out of reach".into());
        cluster.policy("default", json!({}));
        for name in ["a", "b", "c"] {
            cluster.node(name, json!({}));
            let spec = json!({"renewTime": "2030-01-01T00:00:00Z"});
            cluster.add(Source::NodeLeases, json!({"metadata": {"name": name}, "spec": spec}));
        }
        cluster
    }

    fn add(&mut self, source: Source, object: Value) -> &mut Self {
        self.0.add(source, object).unwrap();
        self
    }

    fn policy(&mut self, name: &str, spec: Value) -> &mut Self {
        self.add(Source::Policies, json!({"metadata": {"name": name}, "spec": spec}))
    }

    fn node(&mut self, name: &str, patch: Value) -> &mut Self {
        let node = json!({
            "metadata": {"name": name, "labels": {"host": name}},
            "status": {"allocatable": {"cpu": "4", "pods": "110"}},
        });
        self.add(Source::Nodes, with(with(node, conditions("True", "Fit")), patch))
    }

    /// Of the StatefulSet `app`.
    fn pod(&mut self, app: &str, node: &str, patch: Value) -> &mut Self {
        let metadata = json!({
            "namespace": "shop",
            "name": format!("{app}-{}", self.0.pods.len()),
            "labels": {"app": app},
            "ownerReferences": owner("StatefulSet", app),
        });
        let pod = json!({"metadata": metadata, "spec": {"nodeName": node}, "status": {"phase": "Running"}});
        self.add(Source::Pods, with(pod, patch))
    }

    /// A volume and its claim. Gives the patch for a pod that uses them.
    fn volume(&mut self, name: &str, spec: Value) -> Value {
        let metadata = json!({"namespace": "shop", "name": name});
        self.add(Source::Claims, json!({"metadata": metadata, "spec": {"volumeName": name}}));
        self.add(Source::Volumes, json!({"metadata": {"name": name}, "spec": spec}));
        json!({"spec": {"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": name}}]}})
    }

    fn report(&self) -> Report {
        examine(&self.0, &[])
    }

    /// A line for each subject of each finding, apart from the gateway's absence.
    fn found(&self) -> Vec<String> {
        let findings = self.report().findings.into_iter().filter(|it| it.code != Code::NoGateway);
        let lines = findings.flat_map(|finding| {
            let head = format!("{:?} {}", finding.severity, finding.code);
            finding.subjects.into_iter().map(move |subject| format!("{head} {}", subject.name))
        });
        lines.map(|line| line.replace("shop/StatefulSet/", "")).collect()
    }

    #[track_caller]
    fn detail(&self, code: Code) -> String {
        let finding = self.report().findings.into_iter().find(|it| it.code == code);
        finding.unwrap().subjects.remove(0).detail.unwrap()
    }
}

fn owner(kind: &str, name: &str) -> Value {
    json!([{"apiVersion": "v1", "kind": kind, "name": name, "uid": "1", "controller": true}])
}

const NOTHING: [&str; 0] = [];

#[test]
fn a_sound_cluster_is_protected_without_the_gateway_unless_one_was_named() {
    let mut cluster = Cluster::new();
    let report = cluster.pod("db", "a", json!({})).report();
    assert!(report.ok && report.workloads[0].moves == Some(true));
    let recoveries = Vec::from_iter(report.nodes.iter().map(|node| node.recovers));
    assert_eq!(recoveries, [Recovery::Yes, Recovery::NothingToFree, Recovery::NothingToFree]);
    assert_eq!((report.findings.len(), report.findings[0].code), (1, Code::NoGateway));

    cluster.0.gateway.is_named = true;
    assert!(!cluster.report().ok);
}

#[test]
fn what_could_not_be_read_never_looks_healthy_and_cannot_be_accepted() {
    use Source::*;
    for source in [
        Nodes,
        NodeLeases,
        Policies,
        Incidents,
        Pods,
        Claims,
        Volumes,
        Attachments,
        ControllerLease,
    ] {
        let mut cluster = Cluster::new();
        cluster.pod("db", "a", json!({})).0.unread.insert(source, "refused".into());
        let report = examine(&cluster.0, &["Unreadable".into()]);
        assert!(!report.ok && report.nodes[0].recovers == Recovery::Unknown, "{source:?}");
        if source == Pods {
            assert_eq!(
                (report.nodes[1].recovers, report.workloads[0].moves),
                (Recovery::Unknown, None)
            );
        }
    }
}

#[test]
fn an_accepted_problem_fails_nothing_and_is_still_told() {
    let mut cluster = Cluster::new();
    cluster.pod("db", "a", json!({"spec": {"nodeSelector": {"host": "a"}}}));
    for (word, ok) in [
        ("NoOtherNode", true),
        ("shop", true),
        ("shop/StatefulSet/db", true),
        ("shop/StatefulSet/d", false),
        ("NoRoom", false),
    ] {
        let report = examine(&cluster.0, &[word.into()]);
        assert_eq!((report.ok, report.nodes[0].recovers), (ok, Recovery::Partly), "{word}");
        assert_eq!(report.findings.iter().any(|it| it.severity == Severity::Accepted), ok);
    }
}
