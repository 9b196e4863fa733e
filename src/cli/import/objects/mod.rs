//! Machines from Kubernetes objects: manifests, or what kubectl prints.

mod far;
mod lean;
mod metal3;
mod rufio;
mod secrets;

use std::collections::BTreeSet;

use fencegate_drivers::printable;
use serde_json::Value;

use self::secrets::Secrets;
use super::Sources;
use super::document::Document;
use super::machines::{Machine, MachineList};

/// Of a kind, a name and a namespace, as messages show them. Kubernetes allows no more.
const MAX_NAME: usize = 253;
const MAX_KINDS_SHOWN: usize = 20;

pub struct Object {
    pub kind: String,
    pub body: Value,
}

/// The objects of one or more files, with lists unpacked.
pub struct Objects {
    pub all: Vec<Object>,
    /// The memory that more may take.
    room: usize,
}

impl Default for Objects {
    fn default() -> Self {
        Self { all: Vec::new(), room: lean::ROOM }
    }
}

impl Objects {
    pub fn add(&mut self, document: &Document) -> Result<(), String> {
        for value in lean::parse(document, &mut self.room)? {
            self.unpack(value, "");
        }
        Ok(())
    }

    /// The API server's own lists leave `kind` off their items.
    fn unpack(&mut self, mut body: Value, implied_kind: &str) {
        let kind = clip(body["kind"].as_str().unwrap_or(implied_kind));
        let items = match body.is_array() {
            true => Some(("", body.take())),
            false => kind.strip_suffix("List").zip(body.get_mut("items").map(Value::take)),
        };
        match items {
            Some((of_items, Value::Array(items))) => {
                items.into_iter().for_each(|item| self.unpack(item, of_items));
            }
            _ if body.is_object() => self.all.push(Object { kind, body }),
            _ => {}
        }
    }

    pub fn read_machines(&self, args: &Sources, list: &mut MachineList) -> Result<(), String> {
        let secrets = Secrets::new(&self.all, args.password_file.is_some());
        let mut others = BTreeSet::new();
        for object in &self.all {
            match object.kind.as_str() {
                "BareMetalHost" => metal3::read_host(object, &secrets, list)?,
                "FenceAgentsRemediationTemplate" => far::read(object, &secrets, list)?,
                // Cluster API has a kind of that name too.
                "Machine" if object.body["spec"]["connection"].is_object() => {
                    rufio::read(object, &secrets, args.driver, list)?;
                }
                "" if object.body.pointer(metal3::INSTALLER_HOSTS).is_some() => {
                    metal3::read_install_config(object, list)?;
                }
                "Secret" => {}
                "" => _ = others.insert("(none)"),
                kind => _ = others.insert(kind),
            }
        }
        if !others.is_empty() {
            let kinds = Vec::from_iter(others.into_iter().take(MAX_KINDS_SHOWN)).join(", ");
            list.warnings.push(format!("objects of these kinds are not used: {kinds}"));
        }
        Ok(())
    }
}

impl Object {
    /// The text at a JSON pointer, or an empty one.
    pub fn text(&self, pointer: &str) -> &str {
        self.body.pointer(pointer).and_then(Value::as_str).unwrap_or_default()
    }

    pub fn name(&self) -> &str {
        self.text("/metadata/name")
    }

    pub fn namespace(&self) -> &str {
        self.text("/metadata/namespace")
    }

    /// A machine that this object lists under `name`.
    fn machine(&self, name: &str) -> Machine {
        let origin = format!("{} {}/{}", self.kind, clip(self.namespace()), clip(self.name()));
        let origin = printable(&origin.replacen(" /", " ", 1));
        let name = Some(name.to_owned()).filter(|name| !name.is_empty());
        Machine { origin, name, ..Machine::default() }
    }

    fn give_labels(&self, machine: &mut Machine) -> Result<(), String> {
        for (key, value) in self.body["metadata"]["labels"].as_object().into_iter().flatten() {
            let value = value.as_str().ok_or("a label's value is not text; put it in quotes")?;
            machine.labels.insert(key.clone(), value.into());
        }
        Ok(())
    }
}

fn clip(text: &str) -> String {
    text.chars().take(MAX_NAME).collect()
}
