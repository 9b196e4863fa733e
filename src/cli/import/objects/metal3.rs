//! Machines from Metal3's BareMetalHosts, and from the OpenShift installer's file that makes them.

use serde_json::Value;

use super::Object;
use super::secrets::Secrets;
use crate::cli::import::address::{self, Protocol};
use crate::cli::import::machines::{Machine, MachineList, Password};

pub const INSTALLER_HOSTS: &str = "/platform/baremetal/hosts";

pub fn read_host(host: &Object, secrets: &Secrets, list: &mut MachineList) -> Result<(), String> {
    let mut machine = host.machine(host.name());
    let verdict = fill(&mut machine, host).and_then(|()| {
        secrets.log_in(&mut machine, host.namespace(), host.text("/spec/bmc/credentialsName"))
    });
    list.admit(machine, verdict)
}

fn fill(machine: &mut Machine, host: &Object) -> Result<(), String> {
    let spec = &host.body["spec"];
    if !matches!(spec["disablePowerOff"], Value::Null | Value::Bool(false)) {
        return Err("it has `disablePowerOff`, and a fence switches off; \
                    if it may be fenced, add it by hand"
            .into());
    }
    reach(machine, &spec["bmc"], "spec.bmc.address")?;
    // What Metal3 found when it booted the machine through this very BMC.
    let found = |pointer| Some(host.text(pointer).trim()).filter(|text| !text.is_empty());
    if let Some(serial) = found("/status/hardware/systemVendor/serialNumber") {
        machine.set_serial(serial);
    }
    machine.host_name = found("/status/hardware/hostname").map(str::to_ascii_lowercase);
    host.give_labels(machine)
}

pub fn read_install_config(config: &Object, list: &mut MachineList) -> Result<(), String> {
    let hosts = config.body.pointer(INSTALLER_HOSTS).and_then(Value::as_array);
    for (number, host) in (1..).zip(hosts.into_iter().flatten()) {
        let mut machine = config.machine(host["name"].as_str().unwrap_or_default());
        machine.origin = format!("host no. {number} of the install-config");
        let verdict = fill_listed(&mut machine, &host["bmc"]);
        list.admit(machine, verdict)?;
    }
    Ok(())
}

fn fill_listed(machine: &mut Machine, bmc: &Value) -> Result<(), String> {
    reach(machine, bmc, "bmc.address")?;
    let text = |key: &str| match &bmc[key] {
        Value::Null => Ok(None),
        Value::String(text) => Ok(Some(text.trim()).filter(|text| !text.is_empty())),
        _ => Err(format!("its `bmc.{key}` is not text; put it in quotes")),
    };
    machine.username = text("username")?.map(Into::into);
    machine.password = text("password")?.map(Password::from_input);
    Ok(())
}

fn reach(machine: &mut Machine, bmc: &Value, field: &str) -> Result<(), String> {
    let address = bmc["address"].as_str().unwrap_or_default().trim();
    if address.is_empty() {
        return Err(format!("it has no `{field}`; give its BMC's"));
    }
    machine.address = address::complete(address, Protocol::Ipmi)?;
    if bmc["disableCertificateVerification"] == true {
        machine.skip_verification();
    }
    Ok(())
}
