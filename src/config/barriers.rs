//! The key `storage`, and a target's `addresses` and `ports`.

use std::cell::LazyCell;
use std::collections::{BTreeSet, HashMap};
use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;

use fencegate_drivers::{Behind, Registry, Storage, StorageSpec};
use uuid::Uuid;

use super::devices::{DeviceReader, blame};
use super::field::{Field, Section};
use super::report::{Mistake, Warnings};
use crate::inventory::{Barrier, Coverage, Labels, Selector};

pub const STORAGE_KEYS: &[&str] =
    &["address", "monitors", "fsid", "credentials", "csiDrivers", "selector"];
pub const PORT_KEYS: &[&str] = &["address", "credentials", "rateLimit"];
/// For each of these lists.
const MAX_ENTRIES: usize = 64;

/// An entry of `storage`.
struct Cluster {
    storage: Arc<dyn Storage>,
    covers: Arc<Coverage>,
    selector: Selector,
    /// The warning to give unless a target uses it.
    unused: Option<Mistake>,
}

pub struct BarrierReader {
    registry: Registry,
    clusters: Vec<Cluster>,
    network: Arc<Coverage>,
    /// The line of each IP address and port so far. To block one for the wrong target would cut
    /// off a healthy machine.
    lines: HashMap<String, usize>,
}

impl BarrierReader {
    pub fn new(
        storage: Option<Field>,
        devices: &mut DeviceReader,
        mut registry: Registry,
    ) -> Result<Self, Mistake> {
        let (mut clusters, mut lines) = (Vec::new(), HashMap::new());
        for field in entries(storage)? {
            let section = field.section(STORAGE_KEYS)?;
            let spec = storage_spec(&section, devices)?;
            if let Some(first) = lines.insert(spec.fsid.to_string(), field.line()) {
                let remedy = "make it one entry, with the `csiDrivers` of both";
                return Err(field.mistake(format!("has the same `fsid` as line {first}"), remedy));
            }
            let remedy = "list the CSI drivers whose volumes lie in it, as `kubectl get csidrivers` names them";
            let names = entries(Some(section.need("csiDrivers", remedy)?))?;
            let csi_drivers: BTreeSet<_> =
                names.into_iter().map(|it| it.name().map(Into::into)).collect::<Result<_, _>>()?;
            if csi_drivers.is_empty() {
                return Err(field.mistake("has no `csiDrivers`", remedy));
            }
            let storage = registry.open_storage(spec).map_err(|it| blame(it, field, &section))?;
            let remedy =
                "give the targets their `addresses`, and compare `selector` with their `labels`";
            clusters.push(Cluster {
                storage,
                covers: Arc::new(Coverage { network: false, csi_drivers }),
                selector: Selector(section.read("selector", Field::labels)?.unwrap_or_default()),
                unused: Some(field.mistake("applies to no target", remedy)),
            });
        }
        Ok(Self { registry, clusters, network: Arc::new(Coverage::NETWORK), lines })
    }

    /// A target's addresses and barriers.
    pub fn read(
        &mut self,
        name: &str,
        labels: &Labels,
        target: &Section,
        devices: &mut DeviceReader,
    ) -> Result<(Vec<IpAddr>, Vec<Barrier>), Mistake> {
        let (mut addresses, mut barriers) = (Vec::new(), Vec::new());
        let bmcs = LazyCell::new(|| hosts_of_devices(target));
        for field in entries(target.filled("addresses"))? {
            let address = parse_address(field.text()?).map_err(|cause| {
                field.mistake(
                    cause,
                    "list the IP addresses of the machine itself, as in [192.0.2.11, 198.51.100.11]",
                )
            })?;
            self.claim(address.to_string(), field, "address", devices)?;
            if !address.is_loopback() && bmcs.contains(&address) {
                return Err(field.mistake(
                    "is also the address of one of the target's `devices`",
                    "list the addresses that its operating system uses, not its BMC's",
                ));
            }
            addresses.push(address);
        }
        let has_addresses = !addresses.is_empty();
        for cluster in &mut self.clusters {
            if has_addresses && cluster.selector.matches(labels) {
                cluster.unused = None;
                barriers.extend(addresses.iter().map(|address| Barrier {
                    driver: self.registry.open_blocklist(&cluster.storage, *address),
                    covers: Arc::clone(&cluster.covers),
                }));
            }
        }
        for field in entries(target.filled("ports"))? {
            let section = field.section(PORT_KEYS)?;
            let spec = devices.spec(&section, "snmp://switch.example?port=Ethernet7")?;
            let driver = self.registry.open_port(spec, Behind { name, addresses: &addresses });
            let driver = driver.map_err(|error| blame(error, field, &section))?;
            self.claim(driver.profile().place.clone(), field, "port", devices)?;
            barriers.push(Barrier { driver, covers: Arc::clone(&self.network) });
        }
        Ok((addresses, barriers))
    }

    fn claim(
        &mut self,
        key: String,
        field: Field,
        what: &str,
        devices: &DeviceReader,
    ) -> Result<(), Mistake> {
        let Some(first) = self.lines.insert(key, field.line()) else { return Ok(()) };
        let first = devices.files.documents.borrow().place(first);
        let remedy = format!("list each {what} once, under the machine that it belongs to");
        Err(field.mistake(format!("is the same {what} as on {first}"), remedy))
    }

    pub fn finish(self, warnings: &mut Warnings) {
        self.clusters.into_iter().filter_map(|it| it.unused).for_each(|it| warnings.add(it));
    }
}

fn entries(field: Option<Field>) -> Result<Vec<Field>, Mistake> {
    let Some(field) = field else { return Ok(Vec::new()) };
    let entries = field.list().or_else(|_| field.one_or_more())?;
    if entries.len() > MAX_ENTRIES {
        let remedy = format!("list at most {MAX_ENTRIES}");
        return Err(field.mistake(format!("has {} entries", entries.len()), remedy));
    }
    Ok(entries)
}

/// To block a BMC's address would pass for an isolation, and cut the machine off from nothing.
fn hosts_of_devices(target: &Section) -> Vec<IpAddr> {
    let host = |device: Field| {
        let address = device.entries().ok()?.find(|it| it.name == "address")?.field.text().ok()?;
        let uri: http::Uri = address.trim().parse().ok()?;
        parse_address(uri.host()?.trim_matches(['[', ']'])).ok()
    };
    let devices = target.get("devices").and_then(|it| it.list().ok());
    devices.into_iter().flatten().filter_map(host).collect()
}

fn storage_spec(section: &Section, devices: &mut DeviceReader) -> Result<StorageSpec, Mistake> {
    let device = devices.spec(section, "ceph://mon-1.example:3300")?;
    let remedy = "give the cluster's id, as `ceph fsid` prints it";
    let fsid = section.need("fsid", remedy)?;
    let id = Uuid::parse_str(fsid.text()?.trim()).ok().filter(|id| !id.is_nil());
    let fsid = id.ok_or_else(|| fsid.mistake("is not a cluster's UUID", remedy))?;
    let monitors = entries(section.filled("monitors"))?.into_iter();
    let monitors = monitors.map(|it| Ok(it.text()?.trim().into())).collect::<Result<_, _>>()?;
    Ok(StorageSpec { device, monitors, fsid })
}

/// The address of one machine. The error says what is wrong with the text, without quoting it.
pub fn parse_address(text: &str) -> Result<IpAddr, &'static str> {
    match text.trim().parse::<IpAddr>().map(|address| address.to_canonical()) {
        Ok(address)
            if address.is_unspecified()
                || address.is_multicast()
                || address == Ipv4Addr::BROADCAST =>
        {
            Err("is not the address of one machine")
        }
        Ok(address) => Ok(address),
        Err(_) if text.contains('/') => Err("has a prefix length, and a range is never blocked"),
        Err(_) if text.trim().contains([',', ';', ' ']) => Err("is not a single IP address"),
        Err(_) => Err("is not an IP address"),
    }
}
