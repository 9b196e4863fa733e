//! The key `targets`, and the selectors that pick from them.

use std::collections::{HashMap, HashSet};
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use super::barriers::BarrierReader;
use super::devices::{DeviceReader, Expected};
use super::field::{Field, Section, Unique};
use super::report::{Mistake, Warnings};
use super::timing::{self, Settings};
use crate::inventory::{Device, Inventory, Selector, Target};

pub const KEYS: &[&str] = &["name", "labels", "identity", "addresses", "devices", "feeds", "ports"];
const MAX_DEVICES: usize = 256;
/// A list can have millions of entries that turn out to be no targets.
const MAX_PRESIZED: usize = 200_000;

/// Takes the key `targets` of each file.
pub fn read(
    fields: &[Field],
    defaults: &Settings,
    reader: &mut DeviceReader,
    barriers: &mut BarrierReader,
) -> Result<Vec<Arc<Target>>, Mistake> {
    let keys = [KEYS, timing::KEYS].concat();
    let mut names = Unique::default();
    let lists: Vec<_> = fields.iter().map(|field| field.list()).collect::<Result<_, _>>()?;
    let count = lists.iter().map(Vec::len).sum();
    let mut machines = Machines::for_targets(count);
    let (mut targets, mut label_sets) =
        (Vec::with_capacity(count.min(MAX_PRESIZED)), HashSet::new());
    for field in lists.into_iter().flatten() {
        let section = field.section(&keys)?;
        let name = section.need("name", "give it the name that callers will use")?;
        names.claim_among(&reader.files.documents.borrow(), name.name()?, name)?;
        let mut target = target(name.name()?, &section, defaults, reader, barriers)?;
        if let Some((shared, line)) = machines.add(&target, name.line()) {
            let (name, other) = (&target.name, reader.files.documents.borrow().place(line));
            reader.warnings.add(Mistake::new(
                field.line(),
                format!("target `{name}` has the same {shared} as the target on {other}"),
                "they count as one machine, so correct it unless one is an alias",
            ));
        }
        match label_sets.get(&target.labels) {
            Some(same) => target.labels = Arc::clone(same),
            None => _ = label_sets.insert(Arc::clone(&target.labels)),
        }
        targets.push(reader.files.known.share(target));
    }
    Ok(targets)
}

fn target(
    name: &str,
    section: &Section,
    defaults: &Settings,
    reader: &mut DeviceReader,
    barriers: &mut BarrierReader,
) -> Result<Target, Mistake> {
    let labels = section.filled("labels").map(Field::labels).transpose()?.unwrap_or_default();
    let expected = Expected::read(section)?;
    let settings = Settings::read(section)?;
    let remedy = format!("list 1 to {MAX_DEVICES} ways to its power, each with an `address`");
    let field = section.need("devices", &remedy)?;
    let devices = field.list()?;
    if !(1..=MAX_DEVICES).contains(&devices.len()) {
        return Err(field.mistake(format!("has {} entries", devices.len()), remedy));
    }
    let read = |field: Field| match reader.read(field, &expected)? {
        device if device.driver.profile().is_outlet => Err(field.mistake(
            "is an outlet, and the machine may have a second supply",
            "list all of its outlets under `feeds`",
        )),
        device => Ok(device),
    };
    let mut devices: Vec<_> = devices.into_iter().map(read).collect::<Result<_, _>>()?;
    devices.shrink_to_fit();
    let (addresses, barriers) = barriers.read(name, &labels, section, reader)?;
    Ok(Target {
        name: name.to_owned(),
        labels: labels.into(),
        identity: expected.identity.unwrap_or_default(),
        confirm_all: settings.confirm_all(defaults, &devices)?,
        timing: settings.timing(defaults, &devices)?,
        feeds: section.read("feeds", |field| feeds(field, reader))?.unwrap_or_default(),
        devices,
        addresses,
        barriers,
    })
}

fn feeds(field: Field, reader: &mut DeviceReader) -> Result<Vec<Device>, Mistake> {
    let entries = field.list()?;
    if entries.len() > MAX_DEVICES {
        let remedy = format!("list at most {MAX_DEVICES} outlets");
        return Err(field.mistake(format!("has {} entries", entries.len()), remedy));
    }
    let mut feeds: Vec<Device> = Vec::new();
    for field in entries {
        let feed = reader.read(field, &Expected::default())?;
        // A pasted entry would leave the second supply live under a confirmation.
        if feeds.iter().any(|other| other.driver.profile().place == feed.driver.profile().place) {
            return Err(
                field.mistake("is the same outlet as an earlier feed", "name each outlet once")
            );
        }
        if feed.identity.is_some() {
            return Err(
                field.mistake("has an `identity`, which an outlet cannot show", "remove it")
            );
        }
        feeds.push(feed);
    }
    Ok(feeds)
}

/// The line of the first target with each UUID and place, by their hashes.
struct Machines {
    lines: HashMap<u64, usize>,
    hasher: RandomState,
}

impl Machines {
    /// Tables that grow step by step leave their earlier sizes behind as holes in the heap.
    fn for_targets(count: usize) -> Self {
        let lines = HashMap::with_capacity(4 * count.min(MAX_PRESIZED));
        Self { lines, hasher: RandomState::new() }
    }

    /// What the target shares with an earlier one, and that one's line.
    fn add(&mut self, target: &Target, line: usize) -> Option<(&'static str, usize)> {
        let own = target.devices.iter().filter_map(|device| device.identity.as_ref());
        let uuids = own.chain([&target.identity]).filter_map(|identity| identity.uuid());
        let uuids = uuids.flat_map(|it| it.keys()).map(|key| ("UUID", self.hasher.hash_one(key)));
        let places = target.devices.iter().map(|it| ("device", self.hasher.hash_one(it.place())));
        let keys = Vec::from_iter(uuids.chain(places));

        let same = keys.iter().find_map(|(what, key)| Some((*what, *self.lines.get(key)?)));
        keys.into_iter().for_each(|(_, key)| _ = self.lines.entry(key).or_insert(line));
        same
    }
}

/// The `selector` of a budget or a client.
pub fn selector(
    section: &Section,
    inventory: &Inventory,
    warnings: &mut Warnings,
) -> Result<Selector, Mistake> {
    let Some(field) = section.get("selector") else { return Ok(Selector::default()) };
    let selector = Selector(field.labels()?);
    let of_targets = inventory.targets.iter().map(|target| &*target.labels);
    let of_providers = inventory.providers.iter().map(|provider| &provider.labels);
    if !of_targets.chain(of_providers).any(|labels| selector.matches(labels)) {
        let remedy = "compare it with the targets' `labels`";
        warnings.add(field.mistake(format!("({selector}) matches no target"), remedy));
    }
    Ok(selector)
}
