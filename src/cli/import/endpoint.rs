//! Puts a BMC's address together from the parts that an inventory keeps apart.
//!
//! One host can answer for many machines, each on a port or at a path of its own. So a part is
//! never dropped: it ends up in the address, or the machine is left out.

use super::address::{self, Protocol};
use super::machines::Machine;

pub const IPMI_PORT: u16 = 623;
const WEB_PORTS: [u16; 2] = [80, 443];
const SYSTEMS: &str = "/redfish/v1/Systems";

#[derive(Default)]
pub struct Endpoint<'a> {
    pub address: &'a str,
    pub protocol: Option<Protocol>,
    /// For whichever protocol it speaks.
    pub port: Option<u16>,
    pub ipmi_port: Option<u16>,
    pub redfish_port: Option<u16>,
    /// A Redfish system's id or path.
    pub system: Option<&'a str>,
}

/// A number below 80 is more likely a socket's on a switch.
pub fn parse_port(text: &str) -> Option<u16> {
    // A column of numbers with a gap in it is often saved as 623.0.
    text.strip_suffix(".0").unwrap_or(text).parse().ok().filter(|port| *port >= 80)
}

/// Whether a BMC that has its host to itself would listen there.
pub fn is_usual(port: u16) -> bool {
    port == IPMI_PORT || WEB_PORTS.contains(&port)
}

/// The port that a [complete](address::complete) address spells out.
pub fn port_of(address: &str) -> Option<&str> {
    let (origin, _) = split(address);
    let (_, port) = origin.rsplit_once(':')?;
    (!port.starts_with('/') && !port.ends_with(']')).then_some(port)
}

/// Whether a complete Redfish address names one system.
pub fn names_system(address: &str) -> bool {
    let path = split(address).1.trim_end_matches('/');
    !SYSTEMS.get(..path.len()).is_some_and(|start| start.eq_ignore_ascii_case(path))
}

/// Into scheme, host and port, and the rest.
fn split(address: &str) -> (&str, &str) {
    let host = address.find("://").map_or(0, |at| at + 3);
    address.split_at(address[host..].find(['/', '?']).map_or(address.len(), |at| host + at))
}

impl Endpoint<'_> {
    /// Sets the machine's address. `fallback` is what it speaks if nothing else says so.
    pub fn give_to(&self, machine: &mut Machine, fallback: Protocol) -> Result<(), String> {
        let told = self.protocol.or_else(|| self.implied_protocol());
        let mut address = address::complete(self.address, told.unwrap_or(fallback))?;
        let is_ipmi = address::protocol(&address) == Some(Protocol::Ipmi);
        if self.protocol.is_some_and(|own| is_ipmi != (own == Protocol::Ipmi)) {
            return Err("its address is for another driver than it names; correct one".into());
        }
        if let Some(port) = self.port(is_ipmi, port_of(&address))? {
            let is_guess = told.is_none() && !self.address.contains("://");
            if is_guess && !is_ipmi && self.redfish_port.is_none() && !is_usual(port) {
                let note = "its port is taken for Redfish's; if it is IPMI's, pass --driver ipmi";
                machine.notes.push(note.into());
            }
            let (origin, rest) = split(&address);
            address = format!("{origin}:{port}{rest}");
        }
        machine.address = match self.system {
            Some(_) if is_ipmi => {
                return Err("it names a system, which IPMI cannot pick; use Redfish".into());
            }
            Some(system) => with_system(&address, system)?,
            None => address,
        };
        Ok(())
    }

    fn implied_protocol(&self) -> Option<Protocol> {
        let own = |port: Option<u16>| port.is_some_and(|port| !is_usual(port));
        match (own(self.ipmi_port) || self.port == Some(IPMI_PORT), own(self.redfish_port)) {
            (true, false) => Some(Protocol::Ipmi),
            (false, true) => Some(Protocol::Redfish),
            _ => None,
        }
    }

    /// The port to add to an address that has `written`.
    fn port(&self, is_ipmi: bool, written: Option<&str>) -> Result<Option<u16>, &'static str> {
        let (own, other) = match is_ipmi {
            true => (self.ipmi_port, self.redfish_port),
            false => (self.redfish_port, self.ipmi_port),
        };
        let mismatch = "its port is for the other of IPMI and Redfish; correct it or the driver";
        let Some(port) = own.or(self.port) else {
            let is_lost = written.is_none() && other.is_some_and(|port| !is_usual(port));
            return if is_lost { Err(mismatch) } else { Ok(None) };
        };
        if self.port.is_some_and(|it| it != port && Some(it) != other)
            || written.is_some_and(|it| it.parse() != Ok(port))
        {
            return Err("it has two different ports; keep its BMC's");
        }
        if is_usual(port) && is_ipmi != (port == IPMI_PORT) {
            return Err(mismatch);
        }
        Ok(written.is_none().then_some(port))
    }
}

fn with_system(address: &str, system: &str) -> Result<String, &'static str> {
    let system = system.trim_matches('/');
    let path = match system.contains('/') {
        true => format!("/{system}"),
        false => format!("{SYSTEMS}/{system}"),
    };
    let is_segment = |text: &str| {
        text.contains(|c: char| c.is_ascii_alphanumeric())
            && text.chars().all(|c| c.is_ascii_alphanumeric() || "-._:".contains(c))
    };
    if !path.starts_with("/redfish/") || !path.split('/').skip(1).all(is_segment) {
        return Err("its system is no Redfish id or path; write one as in `/redfish/v1/Systems/1`");
    }
    let (origin, own) = split(address);
    if names_system(address) && own.trim_end_matches('/') != path {
        return Err("its address leads to another system than it names; correct one");
    }
    Ok(format!("{origin}{path}"))
}
