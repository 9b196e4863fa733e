//! Whatever a sheet's columns are, a target leads to the device that its row means, or is left out.

use serde_json::json;

use super::{Folder, Outcome, UUID};

fn import(sheet: &str) -> Outcome {
    Folder::new().import(sheet, "--username admin --password-file @pw")
}

#[test]
fn the_parts_of_an_address_are_put_together() {
    for (titles, cells, address) in [
        ("bmc_ip,bmc_port", "10.0.0.1,8443", "redfish://10.0.0.1:8443"),
        ("BMC,BMC port", "fd00::1,8443.0", "redfish://[fd00::1]:8443"),
        ("BMC,BMC port", "b:8443,8443", "redfish://b:8443"),
        ("BMC,BMC port", "b,623", "ipmi://b:623"),
        ("BMC,BMC port", "ipmi://b?cipher=3,6230", "ipmi://b:6230?cipher=3"),
        ("BMC,BMC port,protocol", "b,6230,ipmi", "ipmi://b:6230"),
        ("BMC,IPMI port", "b,6230", "ipmi://b:6230"),
        ("BMC,IPMI port", "b,623", "redfish://b"),
        ("BMC,IPMI port,Redfish port", "b,6230,8000", "redfish://b:8000"),
        ("BMC,power type", "b,fence_ipmilan", "ipmi://b"),
        ("BMC,BMC type", "b,iDRAC 9", "redfish://b"),
        ("BMC,System ID", "b,Node.2", "redfish://b/redfish/v1/Systems/Node.2"),
        (
            "BMC,BMC port,systems-uri",
            "https://b/,8000,/redfish/v1/Systems/2/",
            "redfish://b:8000/redfish/v1/Systems/2",
        ),
        ("IP Address,OOB IP", "10.1.0.1/24,10.0.0.1/24", "redfish://10.0.0.1"),
        ("IP Address,OOB IP", "10.1.0.1/24,fd00::1/64", "redfish://[fd00::1]"),
        ("IP,IP (BMC)", "10.1.0.1,10.0.0.1", "redfish://10.0.0.1"),
        ("address,iLO 5 IP", "10.1.0.1,10.0.0.1", "redfish://10.0.0.1"),
        ("address,XCC", "10.1.0.1,10.0.0.1", "redfish://10.0.0.1"),
        ("address,gateway", "ipmi://b,10.0.0.254", "ipmi://b"),
        ("BMC,port,SSH port", "b,7,2222", "redfish://b"),
        ("BMC,slot,uuid", &format!("b,3,{UUID}"), "redfish://b"),
    ] {
        let outcome = import(&format!("name,{titles}\nw1,{cells}"));
        assert_eq!(outcome.addresses(), [address], "{titles}: {}", outcome.said);
    }
}

#[test]
fn a_row_that_may_mean_another_device_is_left_out() {
    for (titles, cells, cause) in [
        ("BMC,BMC port", "b:8443,8444", "two different ports"),
        ("BMC,BMC port", "b,Gi0/7", "`BMC port` is no number"),
        ("BMC,BMC port", "b,70000", "`BMC port` is no number"),
        ("BMC,BMC port", "https://b,623", "for the other of IPMI and Redfish"),
        ("BMC,IPMI port,driver", "b,6230,redfish", "for the other of IPMI and Redfish"),
        ("BMC,Port", "b,6230", "`Port` may be its BMC's port"),
        ("BMC,mgmt port no", "b,\"6,230/udp\"", "`mgmt port no` may be its BMC's port"),
        ("BMC,Port (TCP)", "b,8443", "`Port (TCP)` may be its BMC's port"),
        ("BMC,BMC Port (UDP)", "ipmi://b,6231", "may be its BMC's port"),
        ("BMC,IPMI UDP", "ipmi://b,6231", "may be its BMC's port"),
        ("BMC,Slot (1-8)", "b,3", "may pick one of several"),
        ("BMC,login", "b,root:Hunter2", "has a colon"),
        ("BMC,system ID", "ipmi://b,2", "IPMI cannot pick"),
        ("BMC,system ID", "b,..", "no Redfish id or path"),
        ("BMC,system ID", "https://b/redfish/v1/Systems/1,2", "another system"),
        ("BMC,path", "b,/redfish/v1/Systems/2", "`path` has another address"),
        ("BMC,URL", "b,ipmi://b:6230", "`URL` has another address"),
        ("BMC,Chassis slot", "b,3", "`Chassis slot` may pick one of several"),
        ("BMC,node", "b,3", "`node` may pick one of several"),
        ("BMC,ipmi_target_address", "ipmi://b,0x82", "may lead on to another controller"),
        ("BMC,power_type", "b,virsh", "no Redfish or IPMI BMC"),
        ("IP,BMC", "10.1.0.1,yes", "only a placeholder"),
        ("IP,OOB IP", "10.1.0.1,", "it has no address"),
        ("IP Address", "10.1.0.1/24", "netmask"),
    ] {
        let outcome = import(&format!("name,{titles}\nw1,{cells}"));
        assert!(outcome.says("w1 (in:2)").says(cause).config.is_null(), "{titles}");
    }
}

#[test]
fn an_address_that_may_be_the_hosts_own_is_refused() {
    for (titles, cells) in [
        ("ip_address,mac", "10.1.0.1,02:00:00:00:00:09"),
        ("address,Subnet mask", "10.1.0.1,24"),
        ("address,IP", "a,b"),
        ("IP,Mgmt host", "10.1.0.1,b"),
        ("address,Lights out", "10.1.0.1,10.0.0.1"),
    ] {
        let outcome = import(&format!("hostname,{titles}\nw1,{cells}"));
        let (own, other) = titles.split_once(',').unwrap();
        outcome.says(&format!("beside `{other}`, `{own}` may be the host's own"));
        assert!(outcome.config.is_null());
    }
    assert_eq!(import("name,IP\nw1,10.0.0.1").says("taken for the BMC's").names(), ["w1"]);
}

#[test]
fn machines_behind_one_host_are_told_apart_or_all_left_out() {
    let ports = import("hostname,bmc_ip,bmc_port\nw1,b,7001\nw2,b,7002");
    assert_eq!(ports.says("--driver ipmi").addresses(), ["redfish://b:7001", "redfish://b:7002"]);
    let own = import("hostname,node,BMC\nw1,1,a\nw2,2,b");
    assert_eq!(own.says("not used: `node`").names(), ["w1", "w2"]);
    // The first is left out before addresses are compared, and the second must not inherit its BMC.
    let shared = import("name,bay,BMC,pin\nw1,1,a,wrong\nw2,2,a,");
    assert!(shared.says("w2 (in:3): `bay` may pick").config.is_null());
}

#[test]
fn a_rack_becomes_a_label_unless_a_column_is_that_label() {
    for (titles, labels) in [
        ("Rack,label:row", json!({"rack": "R1", "row": "x"})),
        ("Rack,label:rack", json!({"rack": "x"})),
        ("label:slot,label:port", json!({"slot": "R1", "port": "x"})),
    ] {
        assert_eq!(import(&format!("name,BMC,{titles}\nw1,b,R1,x")).targets()[0]["labels"], labels);
    }
}
