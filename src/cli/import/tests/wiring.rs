use std::fs;

use serde_json::{Value, json};

use super::{Folder, Outcome, UUID};

const BMC: &str = "--username admin --password-file @pw";

/// With a login for the PDUs and one for the switches.
fn import(sheet: &str) -> Outcome {
    let folder = Folder::new();
    folder.write("pdu/username", "fence\n");
    folder.write("pdu/password", "Hunter2-auth\n");
    folder.write("pdu/privacyPassword", "Hunter2-privacy\n");
    folder.write("tor/community", "Hunter2-community\n");
    folder.import(sheet, &format!("{BMC} --pdu-login @pdu --switch-login @tor"))
}

/// The addresses of the first target's `feeds` or `ports`.
fn listed<'a>(outcome: &'a Outcome, key: &str) -> Vec<&'a str> {
    let entries = outcome.config["targets"][0][key].as_array().into_iter().flatten();
    entries.map(|entry| entry["address"].as_str().unwrap()).collect()
}

#[test]
fn numbered_columns_lists_and_whole_addresses_give_the_same_outlets() {
    for (titles, cells) in [
        ("PDU A,Outlet A,PDU B,Outlet B", "a,7,b,8.0"),
        ("pdu_1_ip,pdu_1_outlet,PDU2 IP,PDU outlet #2", "a,7,snmp://b,8"),
        ("PDU 1,PDU 1 address,outlet 1,PDU 2,PDU 2 address,outlet 2", "left,a,7,right,b,8"),
        ("PDUs,outlets", "a;b,7;8"),
        ("PDU,outlet", "\"a\nb\",\"7, 8\""),
        ("outlets", "snmp://a?outlet=7 | snmp://b?outlet=8"),
    ] {
        let outcome = import(&format!("name,address,{titles}\nw1,bmc,{cells}"));
        let expected = ["snmp://a?outlet=7", "snmp://b?outlet=8"];
        assert_eq!(listed(&outcome, "feeds"), expected, "{titles}: {}", outcome.said);
        assert_eq!(outcome.said, "", "{titles}");
        assert_eq!(outcome.device(0)["address"], "redfish://bmc");
        assert_eq!(outcome.targets()[0]["feeds"][1]["credentials"], "pdu");
    }
}

#[test]
fn a_ports_name_stays_a_name_and_a_lone_link_is_remarked_on() {
    let outcome = import(
        "name,address,switch,port 1,port 2,PDU,outlet\nw1,bmc,fd00::1,Eth1/7,Gi 0/7&port=x,a,7",
    );
    let ports = ["snmp://[fd00::1]?port=Eth1/7", "snmp://[fd00::1]?port=Gi%200/7%26port%3Dx"];
    assert_eq!(listed(&outcome, "ports"), ports, "{}", outcome.said);
    assert!(!outcome.says("it has one outlet").said.contains("one port"));
}

#[test]
fn a_row_whose_outlets_or_ports_are_in_doubt_is_left_out() {
    for (cells, cause) in [
        ("a,7,b,,,", "`PDU 2` is filled, but no outlet"),
        ("a,7,,8,,", "`outlet 2` has no PDU"),
        ("a;b,7,,,,", "one outlet for each PDU"),
        ("a,7,A,7,,", "lists one outlet twice"),
        ("10.0.0.011,7,,,,", "leading zeros"),
        ("https://a,7,,,,", "not SNMP"),
        (",redfish://bmc-9,,,,", "it is no outlet"),
        (",agent://fence_apc,,,,", "it is no outlet"),
        (",,,,tor,", "`switch` is filled, but no port"),
        (",,,,,redfish://tor", "its port no. 1"),
    ] {
        let titles = "name,address,PDU 1,outlet 1,PDU 2,outlet 2,switch,switch port";
        let outcome = import(&format!("{titles}\nw1,bmc-1,,,,,,\nw2,bmc-2,{cells}"));
        assert_eq!(outcome.says("w2 (in:3)").says(cause).names(), ["w1"]);
    }
    let shared = "name,address,PDU,outlet,switch,switch port\n\
                  w1,b1,a,7,tor,Eth1\nw2,b2,a,7,tor,Eth2\nw3,b3,a,8,tor,Eth2";
    assert_eq!(import(shared).says("same switch port as w2").names(), ["w1"]);
    let twice = import("name,address,PDU,Outlet,PDU,Outlet\nw1,bmc,a,7,b,8");
    assert!(twice.says("`PDU` and `PDU` mean the same").config.is_null());
}

#[test]
fn no_new_column_changes_the_bmc_and_an_unclear_one_is_named() {
    let outcome = import(
        "name,BMC IP,IP 2,host IP,port,PDU port,BMC switch port,port speed\n\
         w1,10.0.0.1,10.1.0.2,10.2.0.1,623,7,Eth9,10G",
    );
    let target = json!({
        "name": "w1",
        "addresses": ["10.2.0.1"],
        "devices": [{"address": "redfish://10.0.0.1", "credentials": "bmc"}],
    });
    assert_eq!(outcome.targets(), [target]);
    outcome.says("`IP 2` is not used").says("`port` is not used").says("`PDU port` is not used");

    let outcome = import("name,IP,BMC IP\nw1,10.2.0.1,10.0.0.1");
    assert_eq!(outcome.says("call it `node IP`").targets()[0]["addresses"], Value::Null);
}

#[test]
fn outlets_and_ports_count_only_once_their_devices_have_a_login() {
    let sheet = "name,address,PDU,outlet,switch,switch port\nw1,bmc,left,7,tor,\n";
    let outcome = Folder::new().import(sheet, BMC);
    outcome.says("`outlet` is not used: the PDU has no login; pass --pdu-login");
    assert_eq!((outcome.names(), listed(&outcome, "feeds")), (vec!["w1"], vec![]));
    let absent = Folder::new().import(sheet, &format!("{BMC} --pdu-login @Hunter2"));
    assert!(absent.says("names no folder with a login").config.is_null());
}

#[test]
fn the_secrets_of_pdus_and_switches_go_into_files_once_for_each_device() {
    let sheet = "name,address,PDU,outlet,PDU user,PDU password,PDU priv password,switch,switch port,switch community\n\
                 w1,b1,pdu-a,1,fence,Hunter2-auth,Hunter2-priv,tor,Eth1,Hunter2-tor\n\
                 w2,b2,pdu-a,2,fence,Hunter2-auth,Hunter2-priv,tor,Eth2,Hunter2-tor\n\
                 w3,b3,pdu-b,1,fence,Hunter2-b-auth,Hunter2-b-priv,,,\n\
                 w4,b4,pdu-b,2,,,,,,\n\
                 w5,b5,pdu-b,Hunter2\n";
    let folder = Folder::new();
    assert!(folder.import(sheet, BMC).says("pass --secrets").config.is_null());
    let outcome = folder.import(sheet, &format!("{BMC} --secrets @secrets"));
    outcome.says("w4 (in:5): the PDU has no login").says("in:6: it has 4 cells");
    let secret = |target: usize, list: &str, key: &str| {
        let name = outcome.targets()[target][list][0]["credentials"].as_str().unwrap();
        fs::read_to_string(outcome.config["credentials"][name][key].as_str().unwrap()).unwrap()
    };
    assert_eq!(secret(1, "feeds", "passwordFile"), "Hunter2-auth");
    assert_eq!(secret(2, "feeds", "privacyPasswordFile"), "Hunter2-b-priv");
    assert_eq!(secret(1, "ports", "communityFile"), "Hunter2-tor");
    assert_eq!(fs::read_dir(folder.path("secrets")).unwrap().count(), 5);
}

#[test]
fn one_doubtful_address_costs_a_machine_all_of_them_but_not_its_place() {
    let outcome = import(
        "name,BMC,node IP 1,node IP 2\n\
         w1,10.0.0.1,10.1.0.1 10.2.0.1; 10.1.0.1,FD00::1\n\
         w2,10.0.0.2,10.1.0.2,10.2.0.2/24\n\
         w3,10.0.0.3,10.1.0.3,10.9.9.9\n\
         w4,10.0.0.4,10.1.0.4,::ffff:10.9.9.9\n\
         w5,10.0.0.5,10.1.0.5,10.0.0.1\n\
         w6,10.0.0.6,10.1.0.6,Hunter2",
    );
    let addresses = Vec::from_iter(outcome.targets().iter().map(|target| &target["addresses"]));
    let first = ["10.1.0.1", "10.2.0.1", "fd00::1"];
    assert_eq!(json!(addresses), json!([first, null, null, null, null, null]));
    outcome.says("one in `node IP 2` has a prefix length").says("10.9.9.9 is another machine's");
    outcome.says("10.0.0.1 is a BMC's").says("is not an IP address");
}

#[test]
fn a_nodes_internal_ips_join_those_of_its_row() {
    let folder = Folder::new();
    let addresses = json!([
        {"type": "InternalIP", "address": "10.1.0.1"},
        {"type": "ExternalIP", "address": "203.0.113.1"},
        {"type": "Hostname", "address": "n1"},
        {"type": "InternalIP", "address": "fd00::1"},
    ]);
    let status = json!({"nodeInfo": {"systemUUID": UUID}, "addresses": addresses});
    let node = json!({"kind": "Node", "metadata": {"name": "n1"}, "status": status});
    folder.write("nodes", node.to_string());
    let import = |own: &str| {
        let sheet = format!("address,uuid,node IP\nbmc,{UUID},{own}");
        folder.import(sheet, &format!("{BMC} --nodes-file @nodes"))
    };
    let bare = import("");
    bare.says("only the Nodes' InternalIPs");
    assert_eq!(bare.targets()[0]["addresses"], json!(["10.1.0.1", "fd00::1"]));
    let both = import("10.2.0.1;10.1.0.1");
    assert_eq!(both.targets()[0]["addresses"], json!(["10.2.0.1", "10.1.0.1", "fd00::1"]));
    assert_eq!(import("10.2.0.300").targets()[0]["addresses"], Value::Null);
}

#[test]
fn a_column_that_may_add_a_link_or_pick_a_unit_is_not_passed_over() {
    for title in ["PDU unit", "outlet 3 (UPS)", "stack member", "switch port 2 (backup)"] {
        let titles = format!("name,address,PDU,outlet,switch,switch port,{title}");
        let outcome = import(&format!("{titles}\nw1,b1,a,6,tor,Eth1,\nw2,b2,a,7,tor,Eth2,2"));
        assert_eq!(outcome.says("may change which").names(), ["w1"], "{title}");
    }
}
