//! Machines from a template of the Fence Agents Remediation operator.
//!
//! It holds a fence agent's command line for each node. Any option may pick the device, so one
//! that is not known here leaves the machine out.

use std::collections::{BTreeSet, HashMap};

use serde_json::Value;

use super::secrets::{self, Secrets};
use super::{Object, clip};
use crate::cli::import::address::Protocol;
use crate::cli::import::endpoint::{self, Endpoint};
use crate::cli::import::machines::{Machine, MachineList, Password};

/// All are `fence_ipmilan` under another name.
const IPMI_AGENTS: [&str; 7] = ["ipmilan", "ipmilanplus", "idrac", "ilo3", "ilo4", "ilo5", "imm"];
/// The options that are read, each with its other spellings.
const READ: [&[&str]; 8] = [
    &["ip", "ipaddr", "a"],
    &["ipport", "u"],
    &["username", "login", "l"],
    &["password", "passwd", "p"],
    &["systems-uri"],
    &["redfish-uri"],
    &["privlvl", "L"],
    &["ssl-insecure"],
];
/// Those that say how to talk to the device, and not which one it is.
const HARMLESS: &str = "action o lanplus P auth A cipher C method m ssl z ssl-secure verbose v \
    verbose-level quiet debug-file delay power-wait power-timeout shell-timeout login-timeout \
    ipmitool-timeout disable-timeout retry-on ipmitool-path use-sudo password-script inet4-only \
    inet6-only";
/// The operator names this Secret by itself, and does without it.
const DEFAULT_SECRET: &str = "fence-agents-credentials-shared";
const MAX_OPTIONS: usize = 64;
const MAX_VALUE_BYTES: usize = 8_192;

struct Template<'a> {
    object: &'a Object,
    spec: &'a Value,
    secrets: &'a Secrets<'a>,
}

/// One node's, by the first spelling in [`READ`].
type Options = HashMap<&'static str, String>;

pub fn read(object: &Object, secrets: &Secrets, list: &mut MachineList) -> Result<(), String> {
    let spec = &object.body["spec"]["template"]["spec"];
    let template = Template { object, spec, secrets };
    let of_options = entries(&spec["nodeparameters"]).map(|(_, nodes)| nodes);
    let nodes = of_options.chain([&spec["nodeSecretNames"]]).flat_map(entries);
    let nodes: BTreeSet<_> = nodes.map(|(node, _)| node).collect();
    if nodes.is_empty() {
        let cause = "it names no node; list them under `nodeparameters`";
        return list.admit(object.machine(""), Err(cause.into()));
    }
    for node in nodes {
        let mut machine = object.machine(node);
        let verdict = template.fill(&mut machine, node);
        list.admit(machine, verdict)?;
    }
    Ok(())
}

fn entries(mapping: &Value) -> impl Iterator<Item = (&String, &Value)> {
    mapping.as_object().into_iter().flatten()
}

impl Template<'_> {
    fn fill(&self, machine: &mut Machine, node: &str) -> Result<(), String> {
        let agent = self.spec["agent"].as_str().unwrap_or_default().trim_start_matches("fence_");
        let protocol = match agent {
            "redfish" => Protocol::Redfish,
            _ if IPMI_AGENTS.contains(&agent) => Protocol::Ipmi,
            _ => return Err("its agent is neither for Redfish nor IPMI; add it by hand".into()),
        };
        let options = self.options(machine, node)?;
        let option = |name| options.get(name).map(String::as_str).filter(|text| !text.is_empty());
        if option("redfish-uri").is_some_and(|root| root.trim_matches('/') != "redfish/v1") {
            return Err("its `--redfish-uri` is not the usual one; add it by hand".into());
        }
        let wrong = "its `--ipport` is no number from 80 to 65535; correct it";
        let endpoint = Endpoint {
            address: option("ip").ok_or("it has no `--ip`; give its BMC's")?,
            protocol: Some(protocol),
            port: option("ipport").map(|it| endpoint::parse_port(it).ok_or(wrong)).transpose()?,
            system: option("systems-uri"),
            ..Endpoint::default()
        };
        endpoint.give_to(machine, protocol)?;
        // Such a user may not log in at the driver's usual level.
        if protocol == Protocol::Ipmi
            && option("privlvl").is_some_and(|level| level.eq_ignore_ascii_case("operator"))
        {
            machine.address += "?privilegelevel=OPERATOR";
        }
        if options.contains_key("ssl-insecure") {
            machine.skip_verification();
        }
        machine.username = option("username").map(Into::into);
        machine.password = option("password").map(Password::from_input);
        Ok(())
    }

    /// As in the operator, the node's own win over shared ones.
    fn options(&self, machine: &mut Machine, node: &str) -> Result<Options, String> {
        let (shared, own) = (&self.spec["sharedparameters"], &self.spec["nodeparameters"]);
        if entries(shared).chain(entries(own)).nth(MAX_OPTIONS).is_some() {
            return Err(format!("it has over {MAX_OPTIONS} parameters; remove some"));
        }
        let mut options = Options::new();
        let own = entries(own).filter_map(|(name, nodes)| Some((name, nodes.get(node)?)));
        for (name, value) in entries(shared).chain(own) {
            let Some(key) = known(name)? else { continue };
            let text = match value {
                Value::String(text) if text.len() <= MAX_VALUE_BYTES => text.trim().into(),
                Value::Number(port) if key == "ipport" => port.to_string(),
                Value::Null => String::new(),
                _ => {
                    return Err(format!("its `--{key}` is too long or not text; put it in quotes"));
                }
            };
            options.insert(key, text);
        }
        let mut of_secrets = Options::new();
        let names = [&self.spec["sharedSecretName"], &self.spec["nodeSecretNames"][node]];
        for name in names.into_iter().filter_map(Value::as_str).filter(|name| !name.is_empty()) {
            match self.secrets.find(self.object.namespace(), name) {
                Some(secret) => of_secrets.extend(in_secret(secret)?),
                None if name == DEFAULT_SECRET => machine.notes.push(format!(
                    "if the Secret `{name}` exists, add it to the input: it may hold a port or path"
                )),
                // It may hold the port, so the flags cannot stand in for it.
                None => return Err(secrets::missing(name)),
            }
        }
        for (key, text) in of_secrets {
            if options.insert(key, text).is_some() {
                return Err(format!("`--{key}` is in a Secret and in the template; keep one"));
            }
        }
        options.into_iter().map(|(key, text)| Ok((key, with_node(key, text, node)?))).collect()
    }
}

fn in_secret(secret: &Object) -> Result<Options, String> {
    let mut options = Options::new();
    for name in secrets::keys(secret) {
        match known(name)? {
            // A switch has no value.
            Some(key @ "ssl-insecure") => options.insert(key, String::new()),
            Some(key) => options.insert(key, secrets::entry(secret, name)?),
            None => None,
        };
    }
    Ok(options)
}

/// The option's name in [`Options`], or `None` for a harmless one.
fn known(name: &str) -> Result<Option<&'static str>, String> {
    let name = clip(name);
    let bare = name.strip_prefix("--").or(name.strip_prefix('-')).unwrap_or(&name);
    let bare = bare.replace('_', "-");
    match READ.iter().find(|spellings| spellings.contains(&bare.as_str())) {
        Some(spellings) => Ok(spellings.first().copied()),
        None if HARMLESS.split(' ').any(|harmless| harmless == bare) => Ok(None),
        None => {
            // A key such as `--password=…` holds its value.
            let shown = name.split(['=', ' ']).next().unwrap_or_default();
            Err(format!("its parameter `{shown}` may lead to another device; add it by hand"))
        }
    }
}

/// Fills in the one thing that the operator's templates offer.
fn with_node(key: &str, text: String, node: &str) -> Result<String, String> {
    if !matches!(key, "ip" | "systems-uri" | "username") {
        let is_template = text.contains("{{") && text.contains(".NodeName");
        let cause = || format!("its `--{key}` is a template; write it out for each node");
        return if is_template { Err(cause()) } else { Ok(text) };
    }
    let node = clip(node);
    let text = text.replace("{{.NodeName}}", &node).replace("{{ .NodeName }}", &node);
    match text.contains("{{") {
        true => Err(format!(
            "its `--{key}` has another template than `{{{{.NodeName}}}}`; write it out"
        )),
        false => Ok(text),
    }
}
