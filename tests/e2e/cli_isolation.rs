//! `fencegate isolate`, on a sheet that was imported, checked against a real snmpd's ports.

use serde_json::{Value, json};

use crate::cli_power::cli;
use crate::observability::add_metrics;
use crate::support::snmpd::{self, Snmpd};
use crate::support::{Gateway, PASSWORD, Rack, eventually, http_get};

#[tokio::test]
async fn a_machine_with_a_dead_bmc_is_isolated_shown_as_such_and_never_called_off() {
    let Some(switch) = Snmpd::switch(&["Eth1/0", "Eth1/1"]).await else { return };
    let (rack, mut gateway) = (Rack::new(2).await, Gateway::stopped());
    let mut sheet =
        String::from("name,BMC,user,password,node IP,switch,switch port,switch community\n");
    for (n, bmc) in rack.bmcs.iter().enumerate() {
        let (bmc, switch, community) = (bmc.address(), switch.address, snmpd::COMMUNITY);
        sheet += &format!(
            "node-{n},{bmc},admin,{PASSWORD},192.0.2.1{n},{switch},Eth1/{n},{community}\n"
        );
    }
    gateway.write("machines.csv", sheet);
    let imported = cli(&gateway, "import machines.csv --secrets secrets").await.exits(0);
    assert!(!format!("{imported:?}").contains(snmpd::COMMUNITY));
    let mut config: Value = serde_saphyr::from_str(&imported.stdout).unwrap();
    config["defaults"] = rack.config()["defaults"].clone();
    let metrics = add_metrics(&mut config);
    gateway.configure(config);
    gateway.launch().await;
    let ports = || ["Eth1/0", "Eth1/1"].map(|port| switch.is_up(port));
    cli(&gateway, "check node-0").await.exits(0).says("isolation from the network");
    cli(&gateway, "check").await.exits(0).says("SECOND WAY");

    rack.machines[0].set_dead(true);
    let fence = cli(&gateway, "fence node-0 --hold h --timeout 1s").await.exits(1);
    fence.says("fencegate isolate node-0 --hold h");
    let elsewhere = "isolate node-0 --hold h --expect-address 192.0.2.11";
    cli(&gateway, elsewhere).await.exits(1).says("IDENTITY_MISMATCH");
    cli(&gateway, "confirm-isolated node-0 --hold h").await.exits(1).says("NOT proven isolated");
    cli(&gateway, "confirm-isolated node-0 --hold h --selector a=b").await.exits(2);
    assert_eq!(ports(), [true, true]);

    let isolate = "isolate node-0 --hold h --expect-address 192.0.2.10 -o json";
    let proof = cli(&gateway, isolate).await.exits(0).json();
    assert_eq!((ports(), rack.machines[0].is_on()), ([false, true], true));
    for (pointer, value) in [
        ("/isolated", json!(true)),
        ("/isolation/coverage/network", json!(true)),
        ("/isolation/addressesVerified", json!(true)),
        ("/isolation/barriers/0/state", json!("blocked")),
        ("/hold/state", json!("unconfirmed")),
    ] {
        assert_eq!(proof.pointer(pointer), Some(&value), "{pointer}");
    }
    cli(&gateway, "confirm-isolated node-0 --hold h").await.exits(0).says("may still be running");
    cli(&gateway, "holds").await.says("isolated, and may still be running").says("port=Eth1/0");
    cli(&gateway, "targets").await.says("1 snmp (blocked)");
    cli(&gateway, "status node-0").await.exits(1).says("h (unconfirmed, isolating)");
    assert!(http_get(&metrics, "/metrics").await.contains("fencegate_holds_isolating 1\n"));

    // To Pacemaker, 2 from `status` means off.
    for action in ["status", "off", "reboot"] {
        let line = format!("agent --action={action} --plug=node-0 --power-timeout=1");
        let answer = cli(&gateway, &line).await.exits(1);
        assert_eq!(answer.stdout, "", "{action}");
    }
    cli(&gateway, "confirm-off node-0 --hold h --timeout 1s").await.exits(1);

    switch.set_up("Eth1/0", true);
    eventually("the port to be shut again", async || !switch.is_up("Eth1/0")).await;
    cli(&gateway, "holds").await.says("barrier breached 1 time");
    let served = http_get(&metrics, "/metrics").await;
    for trouble in ["isolated", "not_off", "barrier_breach"] {
        assert!(
            served.contains(&format!("{{target=\"node-0\",trouble=\"{trouble}\"}}")),
            "{served}"
        );
    }
    cli(&gateway, "release node-0").await.exits(1).says("STILL_ISOLATED");
    assert_eq!(ports(), [false, true]);
    cli(&gateway, "release node-0 --rebooted").await.exits(0).says("Lifted");
    assert_eq!(ports(), [true, true]);
    cli(&gateway, "history node-0").await.says("placing_barrier").says("barrier_breach");
}
