//! Names machines after the Kubernetes Nodes that run on them, and gives them their addresses.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::net::IpAddr;
use std::path::Path;
use std::time::Duration;

use fencegate_drivers::{SystemUuid, printable};
use k8s_openapi::api::core::v1::Node;
use kube::api::{Api, ApiResource, DynamicObject, ListParams};
use serde_json::Value;
use tokio::time::timeout;
use uuid::Uuid;

use super::document::Document;
use super::machines::{Machine, MachineList};
use super::objects::Objects;
use crate::cli::Fatal;
use crate::cli::output::count;
use crate::client::root_cause;
use crate::config;

const PAGE_SIZE: u32 = 200;
const MAX_PAGES: usize = 1_000;

#[derive(Default)]
pub struct Nodes {
    uuids: BTreeMap<String, Option<SystemUuid>>,
    /// By [`SystemUuid::keys`].
    names: HashMap<Uuid, Vec<String>>,
    /// Each Node's InternalIPs, or what is wrong with one.
    addresses: HashMap<String, Vec<Result<IpAddr, &'static str>>>,
}

impl Nodes {
    pub async fn from_file(file: &Path) -> Result<Self, String> {
        let document = Document::read(file).await?;
        let (mut nodes, mut objects) = (Self::default(), Objects::default());
        objects.add(&document)?;
        for object in objects.all.iter().filter(|object| object.kind == "Node") {
            nodes.add(object.name(), &object.body);
        }
        if nodes.uuids.is_empty() {
            let remedy = "give what `kubectl get nodes -o json` prints";
            return Err(format!("{} holds no Node; {remedy}", document.name));
        }
        Ok(nodes)
    }

    pub async fn from_cluster(limit: Duration) -> Result<Self, Fatal> {
        let remedy = "set KUBECONFIG, or pass --nodes-file";
        let failed = |cause: &str| {
            Fatal::not_done(format!("cannot list the Nodes: {}; {remedy}", printable(cause)))
        };
        // Its error may quote the kubeconfig, with its token.
        let client = kube::Client::try_default().await.map_err(|_| {
            Fatal::wrong_call(format!("--nodes found no usable kubeconfig; {remedy}"))
        })?;
        let api = Api::<DynamicObject>::all_with(client, &ApiResource::erase::<Node>(&()));
        let (mut nodes, mut params) = (Self::default(), ListParams::default().limit(PAGE_SIZE));
        for _ in 0..MAX_PAGES {
            let page = match timeout(limit, api.list(&params)).await {
                Ok(Ok(page)) => page,
                Ok(Err(kube::Error::Api(status))) => return Err(failed(&status.message)),
                Ok(Err(error)) => return Err(failed(&root_cause(&error))),
                Err(_) => return Err(failed(&format!("no answer within {limit:?}"))),
            };
            for node in &page.items {
                nodes.add(node.metadata.name.as_deref().unwrap_or_default(), &node.data);
            }
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                return Ok(nodes);
            }
        }
        Err(failed("the list does not end"))
    }

    fn add(&mut self, name: &str, node: &Value) {
        let uuid = node["status"]["nodeInfo"]["systemUUID"].as_str();
        let uuid = uuid.and_then(|text| SystemUuid::parse(text).ok()?);
        self.uuids.insert(name.into(), uuid);
        let listed = node["status"]["addresses"].as_array().into_iter().flatten();
        let internal = listed.filter(|it| it["type"] == "InternalIP");
        let parse = |it: &Value| config::parse_address(it["address"].as_str().unwrap_or_default());
        self.addresses.insert(name.into(), internal.map(parse).collect());
        for key in uuid.into_iter().flat_map(SystemUuid::keys) {
            self.names.entry(key).or_default().push(name.into());
        }
    }

    /// `identified` says whether the BMCs were asked.
    pub fn name(&self, list: &mut MachineList, identified: bool) {
        list.sift(|machine| match machine.identity.uuid() {
            None if !identified && self.of_host_name(machine).is_none() => {
                Err("it has no UUID to find its Node by; pass --identify".into())
            }
            _ => self.name_one(machine),
        });
        list.refuse_doubles();
        self.give_addresses(list);
        let new = list.machines.iter().filter_map(|it| it.name.as_ref());
        let named: HashSet<_> = new.chain(&list.existing_names).collect();
        let bare: Vec<_> =
            self.uuids.keys().filter(|name| !named.contains(name)).cloned().collect();
        if !bare.is_empty() {
            let number = count(bare.len(), "Node");
            list.warnings.push(format!("no target for {number}: {}", bare.join(", ")));
        }
    }

    fn give_addresses(&self, list: &mut MachineList) {
        let mut only_from_nodes = 0;
        for machine in &mut list.machines {
            let Some(found) = machine.name.as_ref().and_then(|name| self.addresses.get(name))
            else {
                continue;
            };
            only_from_nodes += usize::from(machine.addresses.all().is_empty() && !found.is_empty());
            for address in found {
                match address {
                    Ok(address) => machine.addresses.add(*address),
                    Err(cause) => machine.addresses.spoil(format!("its Node's InternalIP {cause}")),
                }
            }
        }
        if only_from_nodes > 0 {
            list.warnings.push(format!(
                "the `addresses` of {} are only the Nodes' InternalIPs; before you rely on a \
                 `storage` entry, add those on a storage network, as in a column `node IP`",
                count(only_from_nodes, "machine")
            ));
        }
    }

    fn name_one(&self, machine: &mut Machine) -> Result<(), String> {
        let Some(uuid) = machine.identity.uuid() else { return self.keep_name(machine) };
        let near = uuid.keys().into_iter().filter_map(|key| self.names.get(&key)).flatten();
        let near: BTreeSet<&str> = near.map(String::as_str).collect();
        let found = near.into_iter().filter_map(|name| Some((name, (*self.uuids.get(name)?)?)));
        let (name, own) = match found.filter(|(_, own)| own.matches(uuid)).collect::<Vec<_>>()[..] {
            [] => return self.keep_name(machine),
            [only] => only,
            [(first, _), (second, _), ..] => {
                return Err(format!(
                    "the Nodes {first} and {second} both have its UUID; \
                     delete the one that is out of date"
                ));
            }
        };
        if !config::is_name(name) {
            return Err("the Node with its UUID has no usable name; check --nodes-file".into());
        }
        self.rename(machine, name);
        // In the operating system's byte order.
        machine.set_uuid(own);
        Ok(())
    }

    fn rename(&self, machine: &mut Machine, name: &str) {
        match machine.name.replace(name.into()) {
            Some(listed) if listed == name => {}
            Some(listed) if self.uuids.contains_key(&listed) => machine.notes.push(format!(
                "it is listed as {listed}, which is another Node; check the rest of its entry"
            )),
            Some(listed) => machine.notes.push(format!("it is listed as {listed}")),
            None => {}
        }
    }

    /// The Node that has the machine's host name, or its short form if the entry has that too.
    fn of_host_name(&self, machine: &Machine) -> Option<String> {
        let host = machine.host_name.as_deref()?;
        let short = machine.name.as_deref().filter(|name| host.split('.').next() == Some(*name));
        let is_node = |name: &&str| self.uuids.contains_key(*name) && config::is_name(name);
        [host].into_iter().chain(short).find(is_node).map(Into::into)
    }

    /// For a machine whose UUID is no Node's.
    fn keep_name(&self, machine: &mut Machine) -> Result<(), String> {
        if let Some(name) = self.of_host_name(machine) {
            self.rename(machine, &name);
        }
        let identity = &machine.identity;
        let Some(name) = &machine.name else {
            return Err(format!("no Node matches it ({identity}); fill the column `name`"));
        };
        let note = match (self.uuids.get(name), identity.uuid()) {
            (Some(Some(of_node)), Some(own)) => {
                return Err(format!(
                    "it has UUID {own}, but the Node of that name runs on {of_node}; \
                     check that the address is this Node's BMC"
                ));
            }
            (Some(_), _) => "only its name ties it to its Node, for lack of a UUID",
            (None, _) => "it matches no Node, so the controller will not fence it",
        };
        machine.notes.push(note.into());
        Ok(())
    }
}
