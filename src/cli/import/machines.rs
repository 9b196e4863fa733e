//! The machines that will be in the configuration, and those that were left out, with why.

use std::collections::{BTreeMap, HashMap};
use std::mem;

use fencegate_drivers::{Identity, SystemUuid, printable};
use secrecy::{ExposeSecret, SecretString};

use super::address::{self, Protocol};
use super::wiring::{Addresses, Kind, Link};
use crate::cli::output;
use crate::config;
use crate::inventory::Labels;

/// A warning about many machines names this many. The output has it beside each.
const NAMED_IN_WARNING: usize = 5;
/// For the machines as they are read. One cell or Secret may be copied to many of them.
const MAX_BYTES: usize = 128 << 20;
/// What a machine, a link and a label take in memory, beside their texts.
const MACHINE_BYTES: usize = 1_000;
const LINK_BYTES: usize = 500;
const LABEL_BYTES: usize = 150;

#[derive(Default)]
pub struct Machine {
    /// Where the input has it.
    pub origin: String,
    pub name: Option<String>,
    /// What its operating system calls it, which is the name of a Node on it.
    pub host_name: Option<String>,
    pub labels: Labels,
    pub identity: Identity,
    pub address: String,
    /// The address in the driver's canonical form.
    pub place: String,
    pub username: Option<String>,
    pub password: Option<Password>,
    pub tls: Tls,
    /// Its own, not its BMC's.
    pub addresses: Addresses,
    pub links: Vec<Link>,
    /// What the user should know about it.
    pub notes: Vec<String>,
}

#[derive(Clone)]
pub struct Password {
    pub secret: SecretString,
    /// The user's file that holds it already.
    pub file: Option<String>,
}

/// A device's key `tls`.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Tls {
    #[default]
    Absent,
    Ca(String),
    Pin([u8; 32]),
    Insecure,
}

impl Password {
    pub fn from_input(text: &str) -> Self {
        Self { secret: text.into(), file: None }
    }
}

impl Machine {
    /// Refuses what the configuration would.
    pub fn check_texts(&self) -> Result<(), String> {
        let password = self.password.as_ref().map(|password| password.secret.expose_secret());
        // `<<` would be YAML's merge key.
        let is_label =
            |(key, value): (&String, &String)| key != "<<" && config::is_label(key, value);
        Err(if self.name.as_deref().is_some_and(|name| !config::is_name(name)) {
            "its name is too long, or holds a space or an invisible character; retype it"
        } else if !self.labels.iter().all(is_label) {
            "a label has no usable key, is too long, or holds an invisible character; retype it"
        } else if !self.username.as_deref().into_iter().chain(password).all(config::is_one_line) {
            "its user name or password is too long, or holds a control character; retype it"
        } else {
            return Ok(());
        }
        .into())
    }

    /// Sets the UUID, and keeps the serial number.
    pub fn set_uuid(&mut self, uuid: SystemUuid) {
        let serial = self.identity.serial().unwrap_or_default();
        self.identity = Identity::new(Some(uuid)).with_serial(serial);
    }

    /// It needs the address.
    pub fn set_serial(&mut self, serial: &str) {
        if address::protocol(&self.address) == Some(Protocol::Ipmi) {
            self.notes.push("its serial number is not used, since IPMI cannot show one".into());
            return;
        }
        self.identity = self.identity.clone().with_serial(serial);
        if self.identity.serial().is_none() {
            self.notes.push("its serial number is a placeholder, and is not used".into());
        }
    }

    /// Its entry asks for no certificate to be checked. It needs the address.
    pub fn skip_verification(&mut self) {
        if address::has_certificate(&self.address) {
            self.tls = Tls::Insecure;
        }
    }

    /// Roughly, in memory.
    fn bytes(&self) -> usize {
        let text = |text: &Option<String>| text.as_ref().map_or(0, String::len);
        let secret = |password: &Password| password.secret.expose_secret().len();
        let labels = self.labels.iter().map(|(key, value)| LABEL_BYTES + key.len() + value.len());
        let links = self.links.iter().map(|Link { address, login, .. }| {
            let secrets: usize = login.secrets.iter().map(|(_, it)| secret(it)).sum();
            LINK_BYTES + address.len() + text(&login.username) + secrets
        });
        let texts = [&self.name, &self.host_name, &self.username].into_iter().map(text);
        let rest = [MACHINE_BYTES, self.origin.len(), self.address.len()];
        labels.chain(links).chain(texts).chain(self.password.iter().map(secret)).chain(rest).sum()
    }

    pub fn title(&self) -> String {
        match self.name.as_deref().filter(|name| config::is_name(name)) {
            Some(name) => format!("{name} ({})", self.origin),
            None => self.origin.clone(),
        }
    }

    /// What no other machine may have.
    fn marks(&self) -> Vec<(&'static str, String)> {
        let mut marks = vec![("address", self.place.clone())];
        marks.extend(self.name.clone().map(|name| ("name", name)));
        let keys = self.identity.uuid().into_iter().flat_map(SystemUuid::keys);
        marks.extend(keys.map(|key| ("UUID", key.to_string())));
        // The machines of one chassis may share an outlet.
        let ports = self.links.iter().filter(|link| link.kind == Kind::Port);
        marks.extend(ports.map(|port| ("switch port", port.place.clone())));
        marks
    }
}

#[derive(Default)]
pub struct MachineList {
    pub machines: Vec<Machine>,
    /// Which machine, and why.
    pub left_out: Vec<String>,
    /// About the input as a whole.
    pub warnings: Vec<String>,
    /// The names of the targets in the configuration that these are merged into.
    pub existing_names: Vec<String>,
    /// Of all that were admitted.
    bytes: usize,
}

impl MachineList {
    /// Adds one from the input, unless that is too large as a whole.
    pub fn admit(&mut self, machine: Machine, verdict: Result<(), String>) -> Result<(), String> {
        self.bytes += machine.bytes() + verdict.as_ref().err().map_or(0, String::len);
        if self.bytes > MAX_BYTES {
            // Their notes would bury the cause.
            *self = Self::default();
            return Err("the input describes more than a gateway's configuration can hold; \
                        give a part of it"
                .into());
        }
        self.add(machine, verdict);
        Ok(())
    }

    pub fn add(&mut self, machine: Machine, verdict: Result<(), String>) {
        match verdict {
            Ok(()) => self.machines.push(machine),
            Err(reason) => self.left_out.push(printable(&format!("{}: {reason}", machine.title()))),
        }
    }

    /// Leaves out the machines that fail `step`.
    pub fn sift(&mut self, mut step: impl FnMut(&mut Machine) -> Result<(), String>) {
        for mut machine in mem::take(&mut self.machines) {
            let verdict = step(&mut machine);
            self.add(machine, verdict);
        }
    }

    /// Leaves out all that share a name, address, UUID or port: nothing says which one is right.
    pub fn refuse_doubles(&mut self) {
        let mut holders: HashMap<_, Vec<(usize, String)>> = HashMap::new();
        for (index, machine) in self.machines.iter().enumerate() {
            for mark in machine.marks() {
                holders.entry(mark).or_default().push((index, machine.title()));
            }
        }
        for (index, machine) in mem::take(&mut self.machines).into_iter().enumerate() {
            let double = machine.marks().into_iter().find_map(|mark| {
                let (_, other) = holders.get(&mark)?.iter().find(|(other, _)| *other != index)?;
                Some(format!("it has the same {} as {other}; list each machine once", mark.0))
            });
            self.add(machine, double.map_or(Ok(()), Err));
        }
    }

    /// Tells standard error all that was noted or left out.
    pub fn report(&self) {
        self.warnings.iter().for_each(|warning| output::warning(printable(warning)));
        let mut noted: BTreeMap<&str, Vec<String>> = BTreeMap::new();
        for machine in &self.machines {
            for note in &machine.notes {
                noted.entry(note).or_default().push(machine.title());
            }
        }
        for (note, mut titles) in noted {
            let rest = titles.split_off(titles.len().min(NAMED_IN_WARNING)).len();
            let more = if rest > 0 { format!(" and {rest} more") } else { String::new() };
            output::warning(format_args!("{}{more}: {}", titles.join(", "), printable(note)));
        }
        self.left_out.iter().for_each(|line| output::error(format_args!("left out {line}")));
    }
}
