//! Columns that are not used, but may say that a row's address is not its machine's BMC.
//!
//! To ignore one could fence another machine, or prove this one off by another's reading.

use std::collections::HashSet;

use super::columns::{self, Column, Fit, after_bmc_word, letters};
use super::rows::Row;
use crate::cli::import::address::{self, Protocol};
use crate::cli::import::endpoint;
use crate::cli::import::machines::Machine;
use crate::cli::import::wiring::without_remarks;

/// How the title of a place in a chassis ends.
const SLOTS: [&str; 8] = ["slot", "bay", "blade", "sled", "tray", "cartridge", "node", "plug"];
/// IPMI's ways to reach one controller through another.
const BRIDGES: [&str; 6] = ["targetaddr", "targetchannel", "transit", "bridging", "ipmb", "slave"];
/// Ports that are not where a BMC takes commands.
const OTHER_PORTS: [&str; 9] =
    ["switch", "pdu", "ssh", "console", "serial", "sol", "vnc", "kvm", "snmp"];
const HOST_NETWORK: [&str; 6] = ["netmask", "subnet", "mask", "gateway", "nameserver", "dns"];
const MANAGEMENT: [&str; 5] = ["mgmt", "management", "lom", "poweraddr", "pmaddr"];

/// A column that holds something and is not used.
pub struct Unused<'a> {
    pub index: usize,
    pub title: &'a str,
    /// For messages.
    pub name: String,
}

enum Doubt {
    Port,
    Slot,
    Bridge,
    /// Only a value can raise one.
    None,
}

#[derive(Default)]
pub struct Doubts(Vec<(usize, String, Doubt)>);

/// Whether a column `node` or `target` numbers the places in a chassis, and names no machine.
pub fn numbers_slots<'a>(title: &str, mut cells: impl Iterator<Item = &'a str>) -> bool {
    let is_slot =
        |cell: &str| cell.len() == 1 || cell.starts_with("0x") || cell.parse::<u8>().is_ok();
    matches!(letters(title).as_str(), "node" | "target") && cells.all(is_slot)
}

/// The column beside which an address with this `fit` may as well be the host's own.
pub fn rival<'a>(fit: Fit, unused: &'a [Unused], rows: &[&Row]) -> Option<&'a Unused<'a>> {
    unused.iter().filter(|_| fit <= Fit::Plain).find(|column| {
        let word = letters(column.title);
        let mut cells = rows.iter().filter_map(|row| row.cell(column.index));
        HOST_NETWORK.iter().chain(&MANAGEMENT).any(|sign| word.starts_with(sign))
            || (fit == Fit::Loose && matches!(&*word, "mac" | "macaddress" | "bootmac"))
            || matches!(columns::interpret(column.title), Some((Column::Address, _)))
            || cells.any(|cell| address::ip_of(cell).is_some())
    })
}

impl Doubts {
    /// `address` is the index of that column.
    pub fn new(unused: &[Unused], rows: &[&Row], address: usize) -> Self {
        let doubt = |column: &Unused| match by_title(column.title) {
            Doubt::Slot if each_has_its_own(rows, column.index, address) => Doubt::None,
            doubt => doubt,
        };
        Self(unused.iter().map(|it| (it.index, it.name.clone(), doubt(it))).collect())
    }

    pub fn check(&self, row: &Row, machine: &Machine) -> Result<(), String> {
        let own = machine.address.as_str();
        let is_picked = !machine.identity.is_empty()
            || (address::protocol(own) == Some(Protocol::Redfish) && endpoint::names_system(own));
        for (index, name, doubt) in &self.0 {
            let Some(cell) = row.cell(*index) else { continue };
            let (cause, remedy) = match doubt {
                Doubt::Port if is_another_port(cell, own) => {
                    ("may be its BMC's port", "call the column `BMC port`")
                }
                Doubt::Slot if !is_picked => (
                    "may pick one of several machines at its address",
                    "give its `system ID` or `uuid`",
                ),
                Doubt::Bridge if !matches!(&*letters(cell), "no" | "none" | "false") => {
                    ("may lead on to another controller", "give the address of its own BMC")
                }
                _ if is_another_address(cell, own) => {
                    ("has another address or system for its BMC", "make the two agree")
                }
                _ => continue,
            };
            return Err(format!(
                "{name} {cause}; if so, {remedy}, and if not, put `label:` before its title"
            ));
        }
        Ok(())
    }
}

fn by_title(title: &str) -> Doubt {
    let word = letters(&without_remarks(title));
    let of_bmc = after_bmc_word(&word);
    let rest = of_bmc.unwrap_or(&word);
    let endings = ["number", "num", "no", "nr", "id", "index", "position"];
    let stem = endings.iter().find_map(|ending| rest.strip_suffix(ending)).unwrap_or(rest);
    if of_bmc == Some("target") || BRIDGES.iter().any(|start| rest.starts_with(start)) {
        Doubt::Bridge
    } else if ["port", "udp", "tcp"].iter().any(|end| stem.ends_with(end))
        && !OTHER_PORTS.iter().any(|other| stem.contains(other))
    {
        Doubt::Port
    } else if matches!(stem, "system" | "target") || SLOTS.iter().any(|end| stem.ends_with(end)) {
        Doubt::Slot
    } else {
        Doubt::None
    }
}

/// Whether the sheet shows that a slot is only where a machine sits: there are several, and no two
/// rows with one share an address.
fn each_has_its_own(rows: &[&Row], slot: usize, address: usize) -> bool {
    let (mut slots, mut addresses) = (HashSet::new(), HashSet::new());
    let mut pairs = rows.iter().filter_map(|row| row.cell(slot).zip(row.cell(address)));
    pairs.all(|(slot, address)| {
        slots.insert(slot);
        addresses.insert(address.to_lowercase())
    }) && slots.len() > 1
}

fn is_another_port(cell: &str, own: &str) -> bool {
    let text = cell.to_ascii_lowercase().replace("udp", "").replace("tcp", "");
    let digits = text.trim_matches(['/', ':', ' ']).trim_end_matches(".0");
    endpoint::parse_port(&digits.replace([',', '.', ' ', '\'', '\u{a0}'], "")).is_some_and(|port| {
        endpoint::port_of(own).map_or(!endpoint::is_usual(port), |own| own.parse() != Ok(port))
    })
}

fn is_another_address(cell: &str, own: &str) -> bool {
    let (cell, own) = (cell.trim_end_matches('/'), own.trim_end_matches('/'));
    if cell.contains(char::is_whitespace) {
        return false;
    }
    match cell.find("/redfish/v1/Systems/") {
        Some(path) if address::protocol(cell).is_none() => !own.ends_with(&cell[path..]),
        _ => address::protocol(cell).is_some() && !cell.eq_ignore_ascii_case(own),
    }
}
