//! What the chart renders, and what it refuses to.

use std::path::PathBuf;
use std::process::Command;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};

use crate::kubernetes::lab::CHART;
use crate::kubernetes::lab::api::{items, name, text};
use crate::observability::ALERTS;
use crate::support::{Gateway, Output, lab, run};

const HOSTS: [&str; 2] = [
    "fencegate-gateway-0.fencegate-gateway.fencing.svc",
    "fencegate-gateway-1.fencegate-gateway.fencing.svc",
];

struct Helm {
    program: PathBuf,
    /// For its folder and its command line.
    gateway: Gateway,
}

impl Helm {
    fn find() -> Option<Self> {
        let [program] = lab::tools(["helm"])?;
        Some(Self { program, gateway: Gateway::stopped() })
    }

    async fn run(&self, action: &[&str], values: &Value) -> Output {
        self.gateway.write("values.json", values.to_string());
        let mut helm = Command::new(&self.program);
        helm.env_clear().env("HOME", self.gateway.path("")).current_dir(self.gateway.path(""));
        helm.args(action).args([CHART, "--values=values.json", "--namespace=fencing"]);
        helm.arg("--kube-version=1.30.0");
        run(helm).await
    }

    async fn render(&self, values: &Value) -> Rendered {
        self.render_with(&[], values).await
    }

    async fn render_with(&self, flags: &[&str], values: &Value) -> Rendered {
        let output = self.run(&[&["template"][..], flags].concat(), values).await.exits(0);
        Rendered(serde_saphyr::from_multiple(&output.stdout).unwrap())
    }

    /// `fencegate validate`, with the pod's mounts moved into the folder.
    async fn validate(&self, config: &str) -> Output {
        if !self.gateway.path("tls").exists() {
            let init = ["certs", "init", "--dir=tls", "--server=gateway", "--client=tls"];
            self.gateway.cli(&init).await.exits(0);
        }
        self.gateway.write("rendered.yaml", config.replace("/etc/fencegate/", ""));
        self.gateway.cli(&["validate", "--config=rendered.yaml"]).await
    }
}

struct Rendered(Vec<Value>);

impl Rendered {
    /// `null` if there is none.
    fn get(&self, kind: &str, wanted: &str) -> &Value {
        self.0.iter().find(|it| it["kind"] == kind && name(it) == wanted).unwrap_or(&Value::Null)
    }

    fn config(&self) -> String {
        let encoded = &self.get("Secret", "fencegate-gateway-config")["data"]["fencegate.yaml"];
        String::from_utf8(BASE64_STANDARD.decode(text(encoded)).unwrap()).unwrap()
    }

    fn controller(&self) -> &Value {
        &self.get("Deployment", "fencegate-controller")["spec"]["template"]
    }
}

fn with_etcd() -> Value {
    let files = ["ca", "tls"].map(|stem| format!("/etc/fencegate/tls/{stem}"));
    let [ca, own] = &files;
    let tls = json!({"ca": format!("{ca}.crt"), "cert": format!("{own}.crt"), "key": format!("{own}.key")});
    let etcd = json!({"endpoints": ["https://127.0.0.1:2379"], "tls": tls});
    json!({"gateway": {"enabled": true, "replicas": 2, "etcd": etcd}})
}

#[tokio::test]
async fn the_gateways_configuration_is_valid_and_keeps_the_users_text_and_lines() {
    let Some(helm) = Helm::find() else { return };
    let inventory = "\u{feff}---\r\n\
        credentials:\r\n  bmc: {username: admin, password: '{{ .Values }} $(x) \"é\" #'}\r\n\
        targets:\r\n  - name: no\r\n    identity: {serial: 007}\r\n\
        \x20   devices: [{address: 'redfish://127.0.0.1', credentials: bmc}] # no line break";
    let clients = json!([{"name": "ops", "role": "admin"}]);
    let mut values = json!({
        "bindAddress": "::",
        "gateway": {"enabled": true, "config": inventory, "clients": clients},
    });
    helm.run(&["lint", "--strict"], &values).await.exits(0);
    let config = helm.render(&values).await.config();
    assert!(config.starts_with(inventory), "{config}");
    helm.validate(&config).await.exits(0).says("1 target, 1 device, 2 clients");

    values["gateway"]["config"] = json!(inventory.replace("serial", "uuid"));
    let config = helm.render(&values).await.config();
    helm.validate(&config).await.exits(2).says("rendered.yaml:6: `uuid` is not a UUID");
}

#[tokio::test]
async fn what_import_prints_serves_validate_include_and_the_chart_as_it_is() {
    let Some(helm) = Helm::find() else { return };
    let folder = &helm.gateway;
    folder.write("machines.csv", "name,address,user,password\na,127.0.0.1,admin,s3cret\n");
    let printed = folder.cli(&["import", "machines.csv", "--secrets=bmc"]).await.exits(0).stdout;
    folder.write("machines.yaml", &printed);
    folder.write("main.yaml", "include: machines.yaml");
    for file in ["machines.yaml", "main.yaml"] {
        folder.cli(&["validate", "--config", file]).await.exits(0).says("1 target");
    }

    let secrets = json!(["other", {"name": "bmc", "mountPath": folder.path("bmc")}]);
    let values = json!({"gateway": {"enabled": true, "secrets": secrets}});
    let rendered = helm.render_with(&["--set-file=gateway.config=machines.yaml"], &values).await;
    helm.validate(&rendered.config()).await.exits(0).says("1 target, 1 device, 1 client");
    let pod = &rendered.get("StatefulSet", "fencegate-gateway")["spec"]["template"]["spec"];
    let place = |secret: &str| {
        let volume = items(&pod["volumes"]).iter().find(|it| it["secret"]["secretName"] == secret);
        let mounts = items(&pod["containers"][0]["volumeMounts"]);
        text(&mounts.iter().find(|it| it["name"] == volume.unwrap()["name"]).unwrap()["mountPath"])
    };
    assert!(printed.contains(&format!("\"{}/a.pw\"", place("bmc"))), "{printed}");
    assert_eq!(place("other"), "/etc/fencegate/secrets/other");
}

#[tokio::test]
async fn a_misspelt_key_is_refused_in_every_section_of_the_values() {
    /// Gives the keys that it has added.
    fn misspell(value: &mut Value, path: &str) -> Vec<String> {
        let Some(section) = value.as_object_mut().filter(|it| !it.is_empty()) else {
            return vec![];
        };
        // The names of resources are open.
        let inner = section.iter_mut().filter(|(key, _)| *key != "requests");
        let mut added =
            Vec::from_iter(inner.flat_map(|(key, it)| misspell(it, &format!("{path}-{key}"))));
        added.push(format!("{path}-typo"));
        section.insert(format!("{path}-typo"), json!(1));
        added
    }
    let Some(helm) = Helm::find() else { return };
    let defaults = std::fs::read_to_string(format!("{CHART}/values.yaml")).unwrap();
    let mut values: Value = serde_saphyr::from_str(&defaults).unwrap();
    let added = misspell(&mut values, "top");
    let refusal = helm.run(&["template"], &values).await.exits(1).stderr;
    for key in added {
        assert!(refusal.contains(&format!("'{key}'")), "values.schema.json lets {key} pass");
    }
}

#[tokio::test]
async fn gateways_on_etcd_have_no_volume_and_the_controller_knows_each_by_name() {
    let Some(helm) = Helm::find() else { return };
    let rendered = helm.render(&with_etcd()).await;
    helm.validate(&rendered.config()).await.exits(0);
    assert!(rendered.get("PersistentVolumeClaim", "fencegate-gateway").is_null());
    let flag = format!("--gateway=https://{}:7623,https://{}:7623", HOSTS[0], HOSTS[1]);
    let args = &rendered.controller()["spec"]["containers"][0]["args"];
    assert!(items(args).contains(&json!(flag)), "{args}");
}

#[tokio::test]
async fn a_state_in_kubernetes_gives_two_gateways_a_token_and_a_way_out_and_no_volume() {
    let Some(helm) = Helm::find() else { return };
    let config = "state: {kubernetes: {namespace: fencing}}\ntargets: []\n";
    let gateway = json!({"enabled": true, "config": config});
    let values = json!({"gateway": gateway, "networkPolicy": {"gatewayEgress": []}});
    let rendered = helm.render(&values).await;
    helm.validate(&rendered.config()).await.exits(0);
    let own = |kind| rendered.get(kind, "fencegate-gateway");
    assert!(own("PersistentVolumeClaim").is_null() && !own("PodDisruptionBudget").is_null());
    assert_eq!(own("StatefulSet")["spec"]["replicas"], 2);
    assert_eq!(own("ServiceAccount")["automountServiceAccountToken"], true);
    assert_eq!(own("NetworkPolicy")["spec"]["egress"][0]["ports"][1]["port"], 6443);
    let flag = format!("--gateway=https://{}:7623,https://{}:7623", HOSTS[0], HOSTS[1]);
    assert!(items(&rendered.controller()["spec"]["containers"][0]["args"]).contains(&json!(flag)));

    let on_a_volume = helm.render(&json!({"gateway": {"enabled": true}})).await;
    assert!(on_a_volume.get("Role", "fencegate-gateway").is_null());
}

#[tokio::test]
async fn cert_manager_is_asked_for_the_secrets_and_names_that_the_pods_use() {
    let Some(helm) = Helm::find() else { return };
    let mut values = with_etcd();
    values["certManager"] = json!({"enabled": true});
    values["controller"] = json!({"clientName": "spiffe://prod/controller"});
    let rendered = helm.render(&values).await;
    let certificate = |name| &rendered.get("Certificate", name)["spec"];
    assert_eq!(certificate("fencegate-gateway")["dnsNames"], json!(HOSTS));
    assert_eq!(certificate("fencegate-controller")["uris"], json!(["spiffe://prod/controller"]));
    assert!(rendered.config().contains("name: spiffe://prod/controller"));
    for (kind, name) in
        [("Deployment", "fencegate-controller"), ("StatefulSet", "fencegate-gateway")]
    {
        let volumes = items(&rendered.get(kind, name)["spec"]["template"]["spec"]["volumes"]);
        let tls = volumes.iter().find(|volume| volume["name"] == "tls").unwrap();
        assert_eq!(tls["secret"]["secretName"], text(&certificate(name)["secretName"]));
        let issuer = rendered.get("Issuer", text(&certificate(name)["issuerRef"]["name"]));
        assert_eq!(
            issuer["spec"]["ca"]["secretName"],
            text(&certificate("fencegate-ca")["secretName"])
        );
    }
}

#[tokio::test]
async fn the_network_policy_admits_the_controller_and_an_empty_list_admits_nobody() {
    let Some(helm) = Helm::find() else { return };
    let values = json!({"gateway": {"enabled": true}, "networkPolicy": {"metricsFrom": []}});
    let rendered = helm.render(&values).await;
    let ingress = |name| items(&rendered.get("NetworkPolicy", name)["spec"]["ingress"]);
    assert!(ingress("fencegate-controller").is_empty());
    let [rule] = ingress("fencegate-gateway") else { panic!("not one rule") };
    let controller = &rendered.get("Deployment", "fencegate-controller")["spec"]["selector"];
    assert_eq!(rule["from"], json!([{"podSelector": controller}]));
    assert_eq!(rule["ports"], json!([{"port": 7623, "protocol": "TCP"}]));
}

#[tokio::test]
async fn only_on_openshift_the_pods_leave_their_user_and_groups_to_the_cluster() {
    let Some(helm) = Helm::find() else { return };
    let assigned = json!({
        "runAsNonRoot": true,
        "fsGroupChangePolicy": "OnRootMismatch",
        "seccompProfile": {"type": "RuntimeDefault"},
    });
    let mut fixed = assigned.clone();
    for key in ["runAsUser", "runAsGroup", "fsGroup"] {
        fixed[key] = json!(65532);
    }
    let elsewhere: &[&str] = &[];
    let openshift: &[&str] = &["--api-versions=security.openshift.io/v1"];
    for (cluster, mut values, expected) in [
        (elsewhere, json!({}), &fixed),
        (openshift, json!({}), &assigned),
        (elsewhere, json!({"openshift": true}), &assigned),
        (openshift, json!({"openshift": false}), &fixed),
        // As after `helm upgrade --reuse-values` from a chart that lacked the value.
        (openshift, json!({"openshift": null}), &assigned),
    ] {
        values["gateway"] = json!({"enabled": true});
        let rendered = helm.render_with(cluster, &values).await;
        let gateway = &rendered.get("StatefulSet", "fencegate-gateway")["spec"]["template"];
        for pod in [rendered.controller(), gateway] {
            assert_eq!(&pod["spec"]["securityContext"], expected, "{cluster:?} {values}");
        }
    }
}

#[tokio::test]
async fn the_prometheus_operator_gets_the_alerts_of_what_it_scrapes() {
    let (Some(helm), Some([promtool])) = (Helm::find(), lab::tools(["promtool"])) else { return };
    let copy = include_str!("../../../deploy/chart/files/alerts.yaml");
    assert!(copy == ALERTS, "copy deploy/alerts.yaml to deploy/chart/files/");
    let all: Value = serde_saphyr::from_str(ALERTS).unwrap();
    let monitoring = json!({"podMonitor": true, "prometheusRule": true, "labels": {"a": "b"}});
    let values = json!({"monitoring": monitoring, "gateway": {"enabled": true}});
    let rendered = helm.render(&values).await;
    let rule = rendered.get("PrometheusRule", "fencegate");
    assert_eq!((&rule["spec"], text(&rule["metadata"]["labels"]["a"])), (&all, "b"));
    helm.gateway.write("rules.json", rule["spec"].to_string());
    let mut check = Command::new(promtool);
    check.args(["check", "rules"]).arg(helm.gateway.path("rules.json"));
    run(check).await.exits(0).says("SUCCESS");
    for (kind, name) in
        [("Deployment", "fencegate-controller"), ("StatefulSet", "fencegate-gateway")]
    {
        let [monitor, pods] = ["PodMonitor", kind].map(|kind| &rendered.get(kind, name)["spec"]);
        assert_eq!(monitor["selector"], pods["selector"]);
        let ports = items(&pods["template"]["spec"]["containers"][0]["ports"]);
        assert!(ports.iter().any(|it| it["name"] == monitor["podMetricsEndpoints"][0]["port"]));
    }

    let alone = helm.render(&json!({"monitoring": monitoring})).await;
    let groups = &alone.get("PrometheusRule", "fencegate")["spec"]["groups"];
    assert_eq!(items(groups), &items(&all["groups"])[1..]);
    assert!(alone.get("PodMonitor", "fencegate-gateway").is_null());
    let plain = helm.render(&json!({"monitoring": null})).await;
    assert!(plain.0.iter().all(|it| it["apiVersion"] != "monitoring.coreos.com/v1"));
}

#[tokio::test]
async fn the_controller_is_pointed_at_the_secret_with_its_webhooks() {
    let Some(helm) = Helm::find() else { return };
    let rendered = helm.render(&json!({"controller": {"notifySecret": "hooks"}})).await;
    let pod = &rendered.controller()["spec"];
    let (container, volume) = (&pod["containers"][0], &pod["volumes"][0]);
    assert_eq!(volume["secret"], json!({"secretName": "hooks", "optional": true}));
    let mount = &container["volumeMounts"][0];
    assert_eq!(mount["name"], volume["name"]);
    let flag = format!("--notify={}/notify.yaml", text(&mount["mountPath"]));
    assert!(items(&container["args"]).contains(&json!(flag)), "{container}");
}

#[tokio::test]
async fn node_health_check_may_watch_the_templates_and_not_change_them() {
    let Some(helm) = Helm::find() else { return };
    let rendered = helm.render(&json!({})).await;
    let rules = items(&rendered.get("ClusterRole", "fencegate-remediation")["rules"]);
    let rule = rules.iter().find(|it| it["resources"] == json!(["nodefencetemplates"])).unwrap();
    assert_eq!(rule["verbs"], json!(["get", "list", "watch"]));
}

#[tokio::test]
async fn values_that_could_not_work_are_refused_with_the_remedy() {
    let Some(helm) = Helm::find() else { return };
    let config = |text: &str| json!({"gateway": {"enabled": true, "config": text}});
    let outside = json!({"gateways": ["https://gateway.example:7623"]});
    for (values, complaint) in [
        (json!({"controler": {}}), "controler"),
        (json!({"openshift": "false"}), "/openshift"),
        (json!({"controller": {"gateways": ["gateway.example"]}}), "/controller/gateways"),
        (json!({"gateway": {"enabled": true, "replicas": 2}}), "set gateway.etcd"),
        (json!({"gateway": {"enabled": true}, "controller": outside}), "choose one"),
        (json!({"certManager": {"enabled": true}, "controller": outside}), "certManager.issuerRef"),
        (config("targets: []\nstate: here\n"), "`state:`, which the chart writes"),
        (config("targts: []"), "gateway.config has an unknown key `targts`"),
        (
            config("targets: [{name: a, devices: [{address: a}, {tls: {pn: a}}]}]"),
            "gateway.config.targets[0].devices[1].tls has an unknown key `pn`; use one of ca,",
        ),
        (config("credentials: {a: {password: ab,s3cret: 1}}"), "credentials.a has an unknown key;"),
        (json!({"gateway": {"enabled": true, "etcd": {"endpoint": "a"}}}), "etcd has an"),
        (config(r#"{"targets": []}"#), "not as JSON"),
        (config("targets: []\n---\n"), "one valid YAML document"),
        (config("credentials: {a: {password: *s3cret}}\n"), "one valid YAML document"),
    ] {
        let refusal = helm.run(&["template"], &values).await.exits(1).says(complaint);
        assert!(!refusal.stderr.contains("s3cret"), "{}", refusal.stderr);
    }
}

#[tokio::test]
async fn the_key_kdump_opens_a_udp_port_that_keeps_the_source_address() {
    let Some(helm) = Helm::find() else { return };
    let with = |config| json!({"gateway": {"enabled": true, "config": config}});
    let without = helm.render(&with("targets: []")).await;
    assert!(without.get("Service", "fencegate-kdump").is_null());

    let rendered = helm.render(&with("targets: []\nkdump: '[::]:30410'")).await;
    let service = &rendered.get("Service", "fencegate-kdump")["spec"];
    let port = json!({"name": "kdump", "protocol": "UDP", "port": 30410, "nodePort": 30410});
    assert!(service["ports"][0] == port && service["externalTrafficPolicy"] == "Local");
    let ingress = &rendered.get("NetworkPolicy", "fencegate-kdump")["spec"]["ingress"];
    assert_eq!(*ingress, json!([{"ports": [{"port": 30410, "protocol": "UDP"}]}]));
    helm.validate(&rendered.config()).await.exits(0);
}

#[tokio::test]
async fn the_status_page_is_a_viewer_and_only_a_listed_proxy_can_reach_it() {
    let Some(helm) = Helm::find() else { return };
    let mut values = json!({"gateway": {"enabled": true}, "certManager": {"enabled": true}});
    assert!(helm.render(&values).await.0.iter().all(|it| name(it) != "fencegate-ui"));

    values["ui"] = json!({"enabled": true, "clientName": "fencegate-controller"});
    helm.run(&["template"], &values).await.exits(1).says("which can fence");
    values["ui"] = json!({"enabled": true, "kubernetes": false});
    let rendered = helm.render(&values).await;
    let own = |kind| rendered.get(kind, "fencegate-ui");
    assert!(rendered.config().contains("name: fencegate-ui\n  role: viewer"));
    assert!(own("Service").is_null() && own("ClusterRole").is_null());
    assert!(own("NetworkPolicy")["spec"]["ingress"].is_null());
    let pod = &own("Deployment")["spec"]["template"]["spec"];
    assert_eq!(pod["volumes"][0]["secret"]["secretName"], own("Certificate")["spec"]["secretName"]);
    assert!(pod["priorityClassName"].is_null() && !pod.to_string().contains("--listen"));
    let ingress = items(&rendered.get("NetworkPolicy", "fencegate-gateway")["spec"]["ingress"]);
    assert_eq!(ingress[1]["from"][1]["podSelector"], own("Deployment")["spec"]["selector"]);

    let proxy = json!([{"podSelector": {"matchLabels": {"app": "proxy"}}}]);
    values["ui"] = json!({"enabled": true, "hosts": ["a.example"], "accept": ["BarePod"]});
    values["networkPolicy"] = json!({"uiFrom": proxy});
    let rendered = helm.render(&values).await;
    let own = |kind| &rendered.get(kind, "fencegate-ui")["spec"];
    assert_eq!(own("NetworkPolicy")["ingress"][0]["from"], proxy);
    assert_eq!(own("Service")["selector"], own("Deployment")["selector"]["matchLabels"]);
    // The binary takes the flags, and stops at the first file that only the pod has.
    let args = items(&own("Deployment")["template"]["spec"]["containers"][0]["args"]);
    let args = Vec::from_iter(args.iter().map(|it| text(it).replace("/etc/fencegate/", "absent/")));
    let args = Vec::from_iter(args.iter().map(String::as_str));
    helm.gateway.cli(&args).await.exits(2).says("absent/tls/");
}
