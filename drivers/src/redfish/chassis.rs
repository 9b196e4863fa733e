//! A `Chassis` resource, and the search for the chassis that name a system.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::Value;
use url::{Position, Url};

use super::address::path;
use super::client::Client;
use super::reply::Reply;
use super::service::Link;
use super::system::power_state;
use super::unread::Unread;
use crate::json::items;
use crate::secrets::Secrets;
use crate::{Call, Error, ErrorKind, Power};

/// Types that are taken to hold several machines, where a chassis does not list what it holds.
const SHARED_TYPES: [&str; 6] = ["Enclosure", "Pod", "Rack", "RackGroup", "Row", "Zone"];
/// Chassis and pages of their list together.
const MAX_SEARCHED: usize = 1_000;
/// Replies that one call keeps. The rest of a long search would only fill the memory.
const MAX_KEPT: usize = 16;

/// What a chassis with a power state says.
#[derive(Clone)]
pub(super) struct Chassis {
    pub(super) power: Power,
    pub(super) word: String,
    /// The paths of the systems that it lists; `None` for a link that makes no sense.
    systems: BTreeSet<Option<String>>,
    /// The hosts that those links name; `None` for this one.
    hosts: BTreeSet<Option<String>>,
    has_shared_type: bool,
}

impl Chassis {
    /// `None` if it says nothing about the power.
    pub(super) fn of(reply: &Reply, secrets: &Secrets) -> Option<Self> {
        let json = &reply.json;
        // sushy-tools serves this sample, with a constant `On`, around any virtual machine.
        let is_sample = json["Manufacturer"] == "Contoso"
            && json["SKU"] == "8675309"
            && json["ChassisType"] == "Enclosure";
        if is_sample || json["PowerState"].is_null() {
            return None;
        }
        let (power, word) = power_state(secrets, &json["PowerState"]);
        let systems = items(&json["Links"]["ComputerSystems"]).iter();
        Some(Self {
            power,
            word,
            systems: systems.clone().map(|link| reply.link_here(link).map(|it| key(&it))).collect(),
            hosts: systems.map(|link| other_host(reply, link)).collect(),
            has_shared_type: SHARED_TYPES.iter().any(|kind| json["ChassisType"] == *kind),
        })
    }

    /// An enclosure that several machines share stays on when one of them is off.
    pub(super) fn holds_only(&self, system: &Url) -> bool {
        match self.systems.is_empty() {
            true => !self.has_shared_type,
            false => self.only_system() == Some(&key(system)),
        }
    }

    /// That may be another name of this BMC, or a neighbour whose system has the same path.
    pub(super) fn names_another_host(&self) -> bool {
        self.hosts.iter().any(Option::is_some)
    }

    fn only_system(&self) -> Option<&String> {
        self.systems.first().filter(|_| self.systems.len() == 1 && self.hosts.len() == 1)?.as_ref()
    }
}

fn other_host(reply: &Reply, link: &Value) -> Option<String> {
    let url = reply.http.url.join(link["@odata.id"].as_str()?).ok()?;
    reply.link(link).is_none().then(|| url[..Position::AfterPort].into())
}

/// Some BMCs spell one path in several letter cases.
fn key(url: &Url) -> String {
    path(url).to_ascii_lowercase()
}

/// Reads resources for one call, and keeps the first few in case it needs them again.
pub(super) struct Reader<'a> {
    pub(super) client: &'a Client,
    call: &'a Call,
    is_optional: bool,
    read: BTreeMap<Url, Option<Arc<Reply>>>,
}

impl<'a> Reader<'a> {
    pub(super) fn new(client: &'a Client, call: &'a Call) -> Self {
        Self { client, call, is_optional: false, read: BTreeMap::new() }
    }

    /// One that fails as busy where a request would delay a fence or outlast the call.
    pub(super) fn in_spare_time(client: &'a Client, call: &'a Call) -> Self {
        Self { is_optional: true, ..Self::new(client, call) }
    }

    /// `None` if it does not exist: stock OpenBMC links to a chassis that need not.
    pub(super) async fn get(&mut self, url: &Url) -> Result<Option<Arc<Reply>>, Error> {
        if let Some(known) = self.read.get(url) {
            return Ok(known.clone());
        }
        let request = self.client.peek(url, self.call);
        let reply = match self.is_optional {
            true => self.client.in_spare_time(self.call, request).await?,
            false => request.await?,
        };
        let reply = match reply.into_resource(self.client.secrets()) {
            Err(error) if error.kind() == ErrorKind::NotFound => None,
            result => Some(Arc::new(result?)),
        };
        if self.read.len() < MAX_KEPT {
            self.read.insert(url.clone(), reply.clone());
        }
        Ok(reply)
    }
}

/// Which chassis name which system as their only one. The devices of one endpoint share it,
/// and a search that is cut short goes on in the next call. It never supplies a power state.
#[derive(Default)]
pub(super) struct Index(Mutex<Option<Arc<Mutex<Search>>>>);

#[derive(Default)]
struct Search {
    seen: Vec<Link>,
    unread: Unread,
    /// Each chassis that names only one system, after that system.
    own: Vec<(String, Link)>,
}

impl Index {
    /// The chassis that name only `system`, by a search that is at most `max_age` old.
    pub(super) async fn find(
        &self,
        system: &Url,
        max_age: Duration,
        reader: &mut Reader<'_>,
    ) -> Result<BTreeSet<Url>, Error> {
        let search = {
            let mut current = self.0.lock();
            let current = current.get_or_insert_default();
            let finished = current.lock().unread.finished;
            if finished.is_some_and(|at| at.elapsed() >= max_age) {
                *current = Arc::default();
            }
            Arc::clone(current)
        };
        search.lock().add(reader.client.chassis_list())?;
        loop {
            let Some(url) = search.lock().unread.take_turn() else { break };
            let reply = reader.get(&url).await?;
            let mut search = search.lock();
            if let Some(reply) = reply {
                search.take_in(&url, &reply, reader.client.secrets())?;
            }
            search.unread.mark_read(&url);
        }
        let (search, system) = (search.lock(), key(system));
        let own = search.own.iter().filter(|(named, _)| *named == system);
        Ok(own.map(|(_, chassis)| chassis.on(&reader.client.service)).collect())
    }
}

impl Search {
    fn add(&mut self, urls: impl IntoIterator<Item = Url>) -> Result<(), Error> {
        for url in urls {
            let link = Link::to(&url);
            if self.seen.contains(&link) {
                continue;
            }
            if self.seen.len() == MAX_SEARCHED {
                let message = format!("the list of chassis exceeds {MAX_SEARCHED} entries");
                return Err(Error::new(ErrorKind::Device, message));
            }
            self.seen.push(link);
            self.unread.add(url);
        }
        Ok(())
    }

    /// Takes a page of the list, or a chassis.
    fn take_in(&mut self, url: &Url, reply: &Reply, secrets: &Secrets) -> Result<(), Error> {
        if let Some(system) = Chassis::of(reply, secrets).as_ref().and_then(Chassis::only_system) {
            let found = (system.clone(), Link::to(url));
            // Two calls may have read it.
            if !self.own.contains(&found) {
                self.own.push(found);
            }
        }
        let members = items(&reply.json["Members"]).iter().filter_map(|link| reply.link_here(link));
        self.add(members.chain(reply.next_page().and_then(|link| reply.http.resolve_here(link))))
    }
}
