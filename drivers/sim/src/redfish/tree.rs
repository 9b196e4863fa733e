//! The resources that a BMC serves.

use std::collections::BTreeMap;
use std::path::Path;
use std::{fs, io};

use serde_json::{Value, json};

use super::history;
use super::outlet::Outlet;
use super::service::Account;
use crate::{Machine, Report};

pub(super) const ROOT: &str = "/redfish/v1";
pub(super) const SESSIONS: &str = "/redfish/v1/SessionService/Sessions";
const RESET: &str = "#ComputerSystem.Reset";

/// Resources by path, without a trailing slash.
#[derive(Default)]
pub(super) struct Tree {
    resources: BTreeMap<String, Value>,
    pub(super) systems: Vec<System>,
    pub(super) outlets: Vec<Outlet>,
    /// It was captured from a real BMC, whose own words about booting must stand.
    is_captured: bool,
}

pub(super) struct System {
    pub(super) path: String,
    pub(super) machine: Machine,
}

fn link(path: &str) -> Value {
    json!({"@odata.id": path})
}

impl Tree {
    pub(super) fn generate(machines: &[Machine], account: &Account) -> Self {
        let mut tree = Self::default();
        for (index, machine) in machines.iter().enumerate() {
            let path = format!("{ROOT}/Systems/{}", index + 1);
            let reset = json!({
                "target": format!("{path}/Actions/ComputerSystem.Reset"),
                "ResetType@Redfish.AllowableValues":
                    ["On", "ForceOff", "GracefulShutdown", "ForceRestart", "PushPowerButton", "Nmi"],
            });
            let system = json!({
                "@odata.type": "#ComputerSystem.v1_13_0.ComputerSystem",
                "Id": (index + 1).to_string(),
                "Name": "Simulated machine",
                "Manufacturer": "fencegate",
                "Actions": {RESET: reset},
            });
            tree.add(&path, system);
            tree.systems.push(System { path, machine: machine.clone() });
        }
        let members: Vec<Value> = tree.systems.iter().map(|system| link(&system.path)).collect();
        let systems = json!({"Members@odata.count": members.len(), "Members": members});
        let systems = tree.add(&format!("{ROOT}/Systems"), systems);
        let accounts = tree.add_account_service(account);
        let root = json!({
            "Id": "RootService",
            "Name": "Simulated BMC",
            "RedfishVersion": "1.11.0",
            "Systems": systems,
            "AccountService": accounts,
            "Links": {"Sessions": link(SESSIONS)},
        });
        tree.add(ROOT, root);
        tree
    }

    pub(super) fn add_outlet(&mut self, supply: &Machine) {
        let (outlet, resource) = Outlet::new(self.outlets.len() + 1, supply);
        self.add(&outlet.path, resource);
        self.outlets.push(outlet);
    }

    /// The outlet whose action is at `path`, and its resource.
    pub(super) fn outlet_action(&mut self, path: &str) -> Option<(&mut Outlet, &Value)> {
        self.outlets.iter_mut().find_map(|outlet| {
            let resource = self.resources.get(&outlet.path)?;
            Outlet::has_action_at(resource, path).then_some((outlet, resource))
        })
    }

    fn add_account_service(&mut self, account: &Account) -> Value {
        let service = format!("{ROOT}/AccountService");
        let (role_id, privileges) = if account.read_only {
            ("ReadOnly", ["Login", "ConfigureSelf"].as_slice())
        } else {
            ("Operator", ["Login", "ConfigureSelf", "ConfigureComponents"].as_slice())
        };
        let role = json!({"AssignedPrivileges": privileges});
        let role = self.add(&format!("{service}/Roles/{role_id}"), role);
        let user =
            json!({"UserName": account.username, "RoleId": role_id, "Links": {"Role": role}});
        let user = self.add(&format!("{service}/Accounts/1"), user);
        let accounts = self.add(&format!("{service}/Accounts"), json!({"Members": [user]}));
        self.add(&service, json!({"Accounts": accounts}))
    }

    /// Adds a resource, and returns a link to it.
    fn add(&mut self, path: &str, mut resource: Value) -> Value {
        merge(&mut resource, link(path));
        self.resources.insert(path.into(), resource);
        link(path)
    }

    pub(super) fn load(folder: &Path) -> io::Result<Self> {
        let mut tree = Self { is_captured: true, ..Self::default() };
        tree.load_below(&folder.join("redfish/v1"), ROOT)?;
        for (path, resource) in &tree.resources {
            if resource["Actions"][RESET].is_object() {
                let text = |key: &str| resource[key].as_str().unwrap_or_default();
                let machine = Machine::new();
                machine.set_identity(text("UUID"), text("SerialNumber"));
                machine.set_on(text("PowerState") != "Off");
                tree.systems.push(System { path: path.clone(), machine });
            }
        }
        Ok(tree)
    }

    fn load_below(&mut self, folder: &Path, path: &str) -> io::Result<()> {
        for entry in fs::read_dir(folder)? {
            let entry = entry?;
            let name = entry.file_name();
            if entry.file_type()?.is_dir() {
                self.load_below(&entry.path(), &format!("{path}/{}", name.display()))?;
            } else if name == "index.json" {
                let resource = serde_json::from_slice(&fs::read(entry.path())?)?;
                self.resources.insert(path.into(), resource);
            }
        }
        Ok(())
    }

    pub(super) fn patch(&mut self, path: &str, patch: Value) {
        merge(self.resources.entry(path.trim_end_matches('/').into()).or_default(), patch);
    }

    /// The machines whose faults a request meets: the one it is about, or else all.
    pub(super) fn machines_behind(&self, path: &str) -> Vec<Machine> {
        let is_below =
            |own: &str| path.strip_prefix(own).is_some_and(|s| s.is_empty() || s.starts_with('/'));
        let systems = self.systems.iter().map(|system| (&system.path, &system.machine));
        let all = systems.chain(self.outlets.iter().map(|outlet| (&outlet.path, &outlet.supply)));
        match all.clone().find(|(own, _)| is_below(own)) {
            Some((_, machine)) => vec![machine.clone()],
            None => all.map(|(_, machine)| machine.clone()).collect(),
        }
    }

    /// A resource as it is now. For a system or an outlet this takes a reading.
    pub(super) fn get(&self, path: &str) -> Option<Value> {
        let Some(resource) = self.resources.get(path) else {
            let mut systems = self.systems.iter().filter(|_| !self.is_captured);
            return systems.find_map(|it| history::log_resource(path, &it.path, &it.machine));
        };
        let mut resource = Some(resource).filter(|found| !found.is_null())?.clone();
        if let Some(System { machine, .. }) = self.systems.iter().find(|s| s.path == path) {
            let present = |text: String| (!text.is_empty()).then_some(text);
            let live = json!({
                "PowerState": power_state(&machine.report()),
                "UUID": present(machine.uuid()),
                "SerialNumber": present(machine.serial()),
            });
            merge(&mut resource, live);
            if !self.is_captured {
                history::add_to(&mut resource, path, machine);
            }
        }
        if let Some(outlet) = self.outlets.iter().find(|outlet| outlet.path == path) {
            let live = outlet.live(&resource);
            merge(&mut resource, live);
        }
        Some(resource)
    }

    /// The machine whose reset action is at `path`, and the reset types it lists, if any.
    pub(super) fn reset_action(&self, path: &str) -> Option<(&Machine, Option<&Vec<Value>>)> {
        self.systems.iter().find_map(|system| {
            let action = &self.resources.get(&system.path)?["Actions"][RESET];
            let types = action["ResetType@Redfish.AllowableValues"].as_array().or_else(|| {
                let info = self.resources.get(action["@Redfish.ActionInfo"].as_str()?)?;
                info["Parameters"][0]["AllowableValues"].as_array()
            });
            let target = action["target"].as_str()?.trim_end_matches('/');
            (target == path).then_some((&system.machine, types))
        })
    }
}

pub(super) fn power_state(report: &Report) -> Option<&str> {
    Some(match report {
        Report::On => "On",
        Report::Off => "Off",
        Report::PoweringOn => "PoweringOn",
        Report::PoweringOff => "PoweringOff",
        Report::Suspended => "Paused",
        Report::Word(word) => word,
        Report::Missing => return None,
    })
}

/// JSON merge patch (RFC 7386).
fn merge(target: &mut Value, patch: Value) {
    let Value::Object(changes) = patch else {
        *target = patch;
        return;
    };
    let mut members = match target.take() {
        Value::Object(members) => members,
        _ => serde_json::Map::new(),
    };
    for (key, change) in changes {
        if change.is_null() {
            members.remove(&key);
        } else {
            merge(members.entry(key).or_insert(Value::Null), change);
        }
    }
    *target = members.into();
}
