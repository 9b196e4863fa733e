//! Machines from Tinkerbell's Rufio, which EKS Anywhere uses too.

use serde_json::Value;

use super::secrets::Secrets;
use super::{Object, clip};
use crate::cli::import::address::Protocol;
use crate::cli::import::endpoint::{self, Endpoint};
use crate::cli::import::machines::{Machine, MachineList};

pub fn read(
    object: &Object,
    secrets: &Secrets,
    fallback: Protocol,
    list: &mut MachineList,
) -> Result<(), String> {
    let mut machine = object.machine(object.name());
    let verdict = fill(&mut machine, object, fallback).and_then(|()| {
        let namespace = match object.text("/spec/connection/authSecretRef/namespace") {
            "" => object.namespace(),
            named => named,
        };
        secrets.log_in(&mut machine, namespace, object.text("/spec/connection/authSecretRef/name"))
    });
    list.admit(machine, verdict)
}

fn fill(machine: &mut Machine, object: &Object, fallback: Protocol) -> Result<(), String> {
    let connection = &object.body["spec"]["connection"];
    let options = &connection["providerOptions"];
    let is_foreign = |(key, value): &(&String, &Value)| {
        !value.is_null() && !matches!(key.as_str(), "ipmitool" | "redfish" | "preferredOrder")
    };
    if let Some((key, _)) = options.as_object().into_iter().flatten().find(is_foreign) {
        let key = clip(key);
        return Err(format!("`providerOptions.{key}` may lead to another device; add it by hand"));
    }
    if !object.text("/spec/connection/providerOptions/redfish/systemName").is_empty() {
        return Err("it picks its system by `systemName`, which is not the system's id; \
                    add it by hand, with the system's path"
            .into());
    }
    let address = object.text("/spec/connection/host").trim();
    if address.is_empty() {
        return Err("it has no `spec.connection.host`; give its BMC's".into());
    }
    let protocol = match options["preferredOrder"][0].as_str() {
        Some("ipmitool") => Some(Protocol::Ipmi),
        Some("gofish") => Some(Protocol::Redfish),
        _ => None,
    };
    let endpoint = Endpoint {
        address,
        protocol,
        // The API server fills in 623, whatever the BMC speaks.
        port: port(connection)?.filter(|port| *port != endpoint::IPMI_PORT),
        ipmi_port: port(&options["ipmitool"])?,
        redfish_port: port(&options["redfish"])?,
        system: None,
    };
    endpoint.give_to(machine, fallback)?;
    if connection["insecureTLS"] == true {
        machine.skip_verification();
    }
    object.give_labels(machine)
}

fn port(section: &Value) -> Result<Option<u16>, &'static str> {
    match &section["port"] {
        port if port.is_null() || *port == 0 => Ok(None),
        port => endpoint::parse_port(port.to_string().trim_matches('"'))
            .map(Some)
            .ok_or("its port is no number from 80 to 65535; correct it"),
    }
}
