//! `fencegate import` on simulated BMCs, and a gateway on what it prints.

use std::fs;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use fencegate_sim::redfish::Login;
use fencegate_sim::{Machine, Tls, ipmi};
use serde_json::{Value, json};

use crate::support::{Gateway, Output, PASSWORD, Rack, eventually, free_port};

/// Each BMC has a certificate of its own.
async fn rack(count: usize) -> Rack {
    Rack::with(count, |bmc| bmc.tls(&Tls::self_signed().unwrap())).await
}

/// Its machines are `node-0` and so on; `more` gives each one's further cells.
fn sheet(rack: &Rack, columns: &str, more: impl Fn(usize) -> String) -> Gateway {
    let row =
        |n: usize| format!("node-{n},{},admin,{PASSWORD},{}\n", rack.bmcs[n].address(), more(n));
    let rows = String::from_iter((0..rack.bmcs.len()).map(row));
    let gateway = Gateway::stopped();
    gateway.write("machines", format!("name,address,user,password,{columns}\n{rows}"));
    gateway
}

/// Imports the file `machines`, and makes the output the gateway's configuration.
async fn import(gateway: &Gateway, flags: &str) -> Output {
    let words = format!("import machines --secrets secrets {flags}");
    let output = gateway.cli(&Vec::from_iter(words.split_whitespace())).await;
    assert!(!format!("{output:?}").contains(PASSWORD), "{output:?}");
    gateway.write("fencegate.yaml", &output.stdout);
    output
}

fn targets(output: &Output) -> Vec<Value> {
    let config: Value = serde_saphyr::from_str(&output.stdout).unwrap();
    config["targets"].as_array().unwrap().clone()
}

fn pin(rack: &Rack, n: usize) -> String {
    rack.bmcs[n].tls().unwrap().pin()
}

#[tokio::test(flavor = "multi_thread")]
async fn sixty_machines_take_one_command_and_can_then_be_fenced() {
    let password = |n| format!("{PASSWORD};\"é{n}");
    let rack = rack(60).await;
    let mut csv = String::from("sep=;\r\n BMC IP ;User;Password;label:half\r\n;;;\r\n");
    let (mut nodes, asked) = (Vec::new(), Arc::new(AtomicUsize::new(0)));
    for (n, (machine, bmc)) in rack.machines.iter().zip(&rack.bmcs).enumerate() {
        bmc.set_password(&password(n));
        let (address, quoted) = (bmc.socket_address(), password(n).replace('"', "\"\""));
        csv += &format!("{address};admin;\"{quoted}\";{}\r\n", n % 2);
        let status = json!({"nodeInfo": {"systemUUID": machine.uuid()}});
        nodes.insert(0, json!({"metadata": {"name": format!("node-{n}")}, "status": status}));
        let mut first = Some(Arc::clone(&asked));
        bmc.intercept(move |_| {
            first.take()?.fetch_add(1, SeqCst);
            None
        });
    }
    let mut gateway = Gateway::stopped();
    gateway.write("machines", encoding_rs::WINDOWS_1252.encode(&csv).0);
    gateway.write("nodes.json", json!({"kind": "NodeList", "items": nodes}).to_string());

    // The first answers only once all have been asked, so one after another would never end.
    rack.machines[0].stall(true);
    let (output, ()) = tokio::join!(
        import(&gateway, "--pin --identify --nodes-file nodes.json --timeout 10m"),
        async {
            eventually("all BMCs to be asked", async || asked.load(SeqCst) >= 59).await;
            rack.machines[0].stall(false);
        }
    );
    let targets = targets(&output.exits(0).says("Imported 60 machines"));
    for (n, (machine, bmc)) in rack.machines.iter().zip(&rack.bmcs).enumerate() {
        assert_eq!(targets[n]["name"], format!("node-{n}"));
        assert_eq!(targets[n]["identity"]["uuid"], machine.uuid());
        assert_eq!(targets[n]["devices"][0]["tls"]["pin"], pin(&rack, n));
        assert_eq!((machine.commands().len(), bmc.counts().failed_logins), (0, 0));
    }

    gateway.launch().await;
    // The default budget is half of them.
    gateway.cli(&["fence", "--selector", "half=1", "--yes"]).await.exits(0);
    let running = || Vec::from_iter(rack.machines.iter().map(Machine::is_on));
    assert_eq!(running(), Vec::from_iter((0..60).map(|n| n % 2 == 0)));
    gateway.cli(&["fence", "--selector", "half=0", "--yes", "--override-budget"]).await.exits(0);
    assert_eq!(running(), [false; 60]);
}

#[tokio::test]
async fn no_password_goes_to_a_bmc_that_the_user_has_not_trusted() {
    let rack = rack(2).await;
    let requests = || Vec::from_iter(rack.bmcs.iter().map(|bmc| bmc.counts().requests));
    let gateway = sheet(&rack, "pin", |_| String::new());
    import(&gateway, "").await.exits(0);
    for flags in ["--identify", "--identify --insecure"] {
        let output = import(&gateway, flags).await.exits(1).says(&pin(&rack, 0)).says("--pin");
        assert_eq!(output.stdout, "");
    }
    let pinned = targets(&import(&gateway, "--pin").await.exits(0));
    assert_eq!(pinned[1]["devices"][0]["tls"]["pin"], pin(&rack, 1));
    assert_eq!(requests(), [0, 0]);

    // A listed pin is never replaced.
    let gateway = sheet(&rack, "pin", |_| pin(&rack, 0));
    let output = import(&gateway, "--pin --identify").await.exits(1).says("no configured pin");
    assert_eq!((targets(&output).len(), requests()[1]), (1, 0));

    let plain = Rack::new(1).await;
    let gateway = sheet(&plain, "pin", |_| String::new());
    import(&gateway, "--pin --identify").await.exits(1).says("plain HTTP").says("--insecure");
    assert_eq!(plain.bmcs[0].counts().requests, 0);
    import(&gateway, "--identify --insecure").await.exits(0).says(&plain.machines[0].uuid());
}

#[tokio::test]
async fn only_what_the_authority_does_not_vouch_for_is_pinned() {
    let rack = rack(2).await;
    let mut gateway = sheet(&rack, "pin", |_| String::new());
    gateway.write("ca.crt", rack.bmcs[0].tls().unwrap().pem());
    import(&gateway, "--ca ca.crt --identify").await.exits(1).says("left out node-1");
    assert_eq!(rack.bmcs[1].counts().requests, 0);

    let targets = targets(&import(&gateway, "--ca ca.crt --pin --identify").await.exits(0));
    assert!(targets[0]["devices"][0]["tls"]["ca"].is_string());
    assert_eq!(targets[1]["devices"][0]["tls"], json!({"pin": pin(&rack, 1)}));
    gateway.launch().await;
    gateway.cli(&["check"]).await.exits(0);
}

#[tokio::test]
async fn each_machine_that_fails_is_named_in_both_streams_and_the_rest_are_served() {
    let rack =
        Rack::with(6, |bmc| bmc.tls(&Tls::self_signed().unwrap()).login(Login::Sessions)).await;
    rack.bmcs[1].set_password("another");
    rack.machines[3].set_identity(&rack.machines[4].uuid(), "");
    rack.machines[5].set_identity("", "SERIAL5");
    let elsewhere = |n| if n == 2 { Machine::new().uuid() } else { String::new() };
    let mut gateway = sheet(&rack, "uuid", elsewhere);
    let listed = fs::read_to_string(gateway.path("machines")).unwrap();
    gateway.write("machines", format!("{listed}node-6,127.0.0.1:{},admin,x,\n", free_port()));

    let output = import(&gateway, "--pin --identify").await.exits(1).says("and left out 5");
    for (n, cause) in
        [(1, "admin"), (2, "BMC reports"), (3, "same UUID"), (4, "same UUID"), (6, "refused")]
    {
        let title = format!("node-{n} (machines:{})", n + 2);
        for stream in [&output.stdout, &output.stderr] {
            assert!(
                stream.lines().any(|line| line.contains(&title) && line.contains(cause)),
                "{stream}"
            );
        }
    }
    assert_eq!(
        targets(&output.says("reports no UUID"))[1]["identity"],
        json!({"serial": "SERIAL5"})
    );
    assert!(rack.bmcs.iter().all(|bmc| bmc.counts().open_sessions == 0));
    gateway.launch().await;
    assert_eq!(gateway.api().targets().await.unwrap(), ["node-0", "node-5"]);
}

#[tokio::test]
async fn a_silent_bmc_is_given_up() {
    let rack = rack(1).await;
    rack.machines[0].stall(true);
    let gateway = sheet(&rack, "pin", |_| pin(&rack, 0));
    import(&gateway, "--identify --timeout 200ms").await.exits(1).says("raise --timeout");
}

#[tokio::test]
async fn bare_metal_hosts_on_redfish_and_ipmi_can_be_fenced() {
    let (rack, old) = (rack(1).await, Machine::new());
    let bmc = ipmi::Bmc::builder().credentials("admin", PASSWORD).start(&old).await.unwrap();
    let host = |name: &str, address: String| {
        let bmc = json!({"address": address, "credentialsName": "bmc", "disableCertificateVerification": true});
        json!({"kind": "BareMetalHost", "metadata": {"name": name}, "spec": {"bmc": bmc}})
    };
    let login = json!({"username": "admin", "password": PASSWORD});
    let items = [
        host(
            "new",
            rack.bmcs[0].system_addresses()[0].replacen("redfish", "idrac-virtualmedia", 1),
        ),
        host("old", bmc.socket_address().to_string()),
        json!({"kind": "Secret", "metadata": {"name": "bmc"}, "stringData": login}),
    ];
    let mut gateway = Gateway::stopped();
    gateway.write("machines", json!({"kind": "List", "items": items}).to_string());
    import(&gateway, "--identify").await.exits(1).says("left out new");
    assert_eq!(rack.bmcs[0].counts().requests, 0);

    import(&gateway, "--pin --identify").await.exits(0).says(&pin(&rack, 0));
    assert_eq!(bmc.counts().open_sessions, 0);
    gateway.launch().await;
    for (name, machine) in [("new", &rack.machines[0]), ("old", &old)] {
        let fence = ["fence", name, "--override-budget", "--expect-uuid", &machine.uuid()];
        gateway.cli(&fence).await.exits(0);
        assert!(!machine.is_on());
    }
}

#[tokio::test]
async fn a_running_gateway_fences_a_machine_that_was_merged_into_an_included_file() {
    let rack = rack(2).await;
    let mut gateway = sheet(&rack, "rack", |n| format!("r{n}"));
    let mut config = rack.config();
    config["targets"] = json!([]);
    config["include"] = json!(["targets.d"]);
    fs::create_dir(gateway.path("targets.d")).unwrap();
    gateway.write("targets.d/racks.yaml", "# By rack\ntargets: []\n");
    gateway.configure(config);
    gateway.launch().await;

    let flags = "import machines --secrets secrets --pin --identify --merge targets.d/racks.yaml";
    let merge = async || gateway.cli(&Vec::from_iter(flags.split(' '))).await.exits(0);
    let text = || fs::read_to_string(gateway.path("targets.d/racks.yaml")).unwrap();
    assert_eq!(merge().await.says("Added 2 machines").stdout, "");
    let first = text();
    merge().await.says("Added 0 machines, found 2 there already");
    assert!(first == text() && first.starts_with("# By rack\n") && !first.contains(PASSWORD));

    let are_served = async || gateway.api().targets().await.unwrap().len() == 2;
    eventually("the gateway to take up the file", are_served).await;
    gateway.cli(&["fence", "--selector", "rack=r1", "--yes"]).await.exits(0);
    assert_eq!([0, 1].map(|n| rack.machines[n].is_on()), [true, false]);
}

#[tokio::test]
async fn machines_on_the_ports_of_one_host_are_each_fenced_on_their_own() {
    let (machines, mut bmcs) = ([Machine::new(), Machine::new()], Vec::new());
    let mut csv = String::from("hostname,ip_address,bmc_ip,bmc_port,bmc_username,bmc_password\n");
    for (n, machine) in machines.iter().enumerate() {
        let bmc = ipmi::Bmc::builder().credentials("admin", PASSWORD).start(machine).await.unwrap();
        let port = bmc.socket_address().port();
        csv += &format!("node-{n},127.0.1.{n},127.0.0.1,{port},admin,{PASSWORD}\n");
        bmcs.push(bmc);
    }
    let mut gateway = Gateway::stopped();
    gateway.write("machines", csv);
    import(&gateway, "--driver ipmi").await.exits(0);
    gateway.launch().await;
    gateway.cli(&["fence", "node-1"]).await.exits(0);
    assert_eq!(machines.each_ref().map(Machine::is_on), [true, false]);
}
