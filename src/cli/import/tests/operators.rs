//! The files of other tools that switch machines.

use serde_json::{Value, json};

use super::{Folder, Outcome};

fn import(objects: &[Value]) -> Outcome {
    Folder::new().import(json!(objects).to_string(), "--username admin --password-file @pw")
}

fn secret(name: &str, data: Value) -> Value {
    json!({"kind": "Secret", "metadata": {"name": name, "namespace": "ops"}, "stringData": data})
}

fn template(spec: Value) -> Value {
    let metadata = json!({"name": "all", "namespace": "ops"});
    json!({"kind": "FenceAgentsRemediationTemplate", "metadata": metadata, "spec": {"template": {"spec": spec}}})
}

fn rufio(connection: Value) -> Value {
    json!({"kind": "Machine", "metadata": {"name": "w1"}, "spec": {"connection": connection}})
}

#[test]
fn an_inspected_host_has_its_serial_and_finds_its_node_by_its_host_name() {
    let host = |n: u8, address: &str, hostname: &str| {
        let hardware =
            json!({"hostname": hostname, "systemVendor": {"serialNumber": format!("S{n}")}});
        let (name, bmc) = (format!("h{n}"), json!({"address": address}));
        json!({"kind": "BareMetalHost", "metadata": {"name": name}, "spec": {"bmc": bmc}, "status": {"hardware": hardware}})
    };
    let hosts = [
        host(1, "redfish://a", "W1.dc.example"),
        host(2, "ipmi://b", "h2.dc.example"),
        host(3, "redfish://c", "w3.elsewhere.example"),
    ];
    let plain = import(&hosts);
    assert_eq!(plain.says("pass --nodes").names(), ["h1", "h2", "h3"]);
    let identities = Vec::from_iter(plain.targets().iter().map(|target| &target["identity"]));
    assert_eq!(json!(identities), json!([{"serial": "S1"}, null, {"serial": "S3"}]));

    let folder = Folder::new();
    let nodes = ["w1.dc.example", "h2", "w3"].map(|name| json!({"metadata": {"name": name}}));
    folder.write("nodes", json!({"kind": "NodeList", "items": nodes}).to_string());
    let flags = "--username admin --password-file @pw --nodes-file @nodes";
    let named = folder.import(json!(hosts).to_string(), flags);
    assert_eq!(named.says("h3): it has no UUID").names(), ["w1.dc.example", "h2"]);
}

#[test]
fn the_installers_hosts_have_their_logins_beside_them() {
    let config = "\
apiVersion: v1
pullSecret: Hunter2-pull
platform:
  baremetal:
    hosts:
    - name: cp-0
      bmc:
        address: idrac-virtualmedia://a/redfish/v1/Systems/System.Embedded.1
        username: root
        password: Hunter2-a
    - {name: cp-1, bmc: {address: 'b:6230', username: ops, password: Hunter2-b}}
    - {name: cp-2, bmc: {address: c, username: ops, password: 1234}}
    - {name: cp-3}
";
    let folder = Folder::new();
    let outcome = folder.import(config, "--secrets @secrets");
    outcome.says("`bmc.password` is not text").says("cp-3 (host no. 4");
    let first = "idrac-virtualmedia://a/redfish/v1/Systems/System.Embedded.1";
    assert_eq!(outcome.addresses(), [first, "ipmi://b:6230"]);
    assert_eq!([outcome.login(0), outcome.login(1)], ["root:Hunter2-a", "ops:Hunter2-b"]);
}

#[test]
fn a_template_gives_each_node_its_parameters_and_secrets() {
    let objects = [
        template(json!({
            "agent": "fence_ipmilan",
            "sharedparameters": {"--ip": "{{.NodeName}}-bmc", "--lanplus": "", "--action": "off"},
            "nodeparameters": {"--ipport": {"w1": "6230"}, "--ip": {"w2": "b"}, "-L": {"w2": "operator"}},
            "sharedSecretName": "login",
            "nodeSecretNames": {"w3": "third", "w4": "absent"},
        })),
        secret("login", json!({"--username": "ops", "--password": "Hunter2-all"})),
        secret("third", json!({"--password": "Hunter2-own", "--ipport": "6233"})),
    ];
    let folder = Folder::new();
    let outcome = folder.import(json!(objects).to_string(), "--secrets @secrets");
    let addresses =
        ["ipmi://w1-bmc:6230", "ipmi://b?privilegelevel=OPERATOR", "ipmi://w3-bmc:6233"];
    assert_eq!(outcome.says("Secret `absent` is not in the input").addresses(), addresses);
    assert_eq!([outcome.login(0), outcome.login(2)], ["ops:Hunter2-all", "ops:Hunter2-own"]);
}

#[test]
fn a_parameter_that_may_pick_the_device_is_used_or_costs_the_machine() {
    let with = |agent: &str, option: &str, value: &str| {
        let own = json!({option: {"w1": value}});
        import(&[template(
            json!({"agent": agent, "sharedparameters": {"--ip": "b"}, "nodeparameters": own}),
        )])
    };
    let system = with("fence_redfish", "--systems-uri", "/redfish/v1/Systems/2");
    assert_eq!(system.addresses(), ["redfish://b/redfish/v1/Systems/2"]);
    for (agent, option, value, cause) in [
        ("fence_ipmilan", "--target", "0x82", "`--target` may lead to another device"),
        ("fence_ipmilan", "--password=Hunter2", "", "`--password` may lead"),
        ("fence_ipmilan", "--ipport", "many", "no number"),
        ("fence_ipmilan", "--ip", "{{.Zone}}", "another template"),
        ("fence_apc_snmp", "--plug", "7", "neither for Redfish nor IPMI"),
    ] {
        assert!(with(agent, option, value).says(cause).config.is_null());
    }
    import(&[template(json!({"agent": "fence_ipmilan"}))]).says("names no node");
}

#[test]
fn a_rufio_machine_keeps_its_port_and_protocol() {
    for (port, options, address) in [
        (623, json!(null), "redfish://b"),
        (8443, json!(null), "redfish://b:8443"),
        (623, json!({"redfish": {"port": 8443}}), "redfish://b:8443"),
        (623, json!({"ipmitool": {"port": 6230}, "rpc": null}), "ipmi://b:6230"),
        (623, json!({"preferredOrder": ["ipmitool"]}), "ipmi://b"),
    ] {
        let machine = rufio(json!({"host": "b", "port": port, "providerOptions": options}));
        assert_eq!(import(&[machine]).addresses(), [address]);
    }
    for (options, cause) in [
        (json!({"redfish": {"systemName": "Node 2"}}), "`systemName`"),
        (json!({"rpc": {"consumerURL": "https://c"}}), "`providerOptions.rpc`"),
    ] {
        let machine = rufio(json!({"host": "b", "providerOptions": options}));
        assert!(import(&[machine]).says(cause).config.is_null());
    }
    let objects = [
        rufio(json!({"host": "b", "authSecretRef": {"name": "login", "namespace": "ops"}})),
        secret("login", json!({"username": "ops", "password": "Hunter2"})),
        json!({"kind": "Machine", "spec": {"clusterName": "other"}}),
    ];
    let folder = Folder::new();
    let outcome = folder.import(json!(objects).to_string(), "--secrets @secrets");
    assert_eq!(outcome.says("not used: Machine").login(0), "ops:Hunter2");
}
