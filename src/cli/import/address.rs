//! Turns what people and Metal3 write for a BMC into a driver's address.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

/// What people type where there is no address. A search domain could make a host of one.
const NO_HOSTS: [&str; 11] =
    ["-", "yes", "no", "true", "false", "none", "null", "na", "tbd", "unknown", "dhcp"];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Protocol {
    #[default]
    Redfish,
    Ipmi,
}

/// `bare` is what an address without a scheme speaks. The driver checks the rest.
pub fn complete(text: &str, bare: Protocol) -> Result<String, &'static str> {
    let (scheme, rest) = text.split_once("://").unwrap_or(("", text));
    let scheme = scheme.to_ascii_lowercase();
    let rest = if rest.parse::<Ipv6Addr>().is_ok() { &format!("[{rest}]") } else { rest };
    let (authority, tail) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));

    // A URL parser reads 10.0.0.011 as 10.0.0.9, which is another machine.
    let host = authority.split(':').next().unwrap_or_default();
    let is_number =
        host.chars().all(|c| c.is_ascii_digit() || c == '.') || host.contains([',', '+']);
    if is_number && !rest.contains('@') && host.parse::<Ipv4Addr>().is_err() {
        return Err("its address has no host name or proper IP address; \
                    write four numbers without leading zeros, in a text cell");
    }
    if NO_HOSTS.iter().any(|word| text.eq_ignore_ascii_case(word)) {
        return Err("its address is only a placeholder; give its BMC's");
    }
    let is_web_page = tail.len() > 1 && tail.starts_with('/') && !tail.starts_with("/redfish");
    let scheme = match (scheme.as_str(), bare) {
        ("" | "https" | "http", _) if is_web_page => {
            return Err("its address goes on with a netmask or a page; keep only the host");
        }
        ("", Protocol::Redfish) | ("https", _) => "redfish",
        ("http", _) => "redfish+http",
        ("", Protocol::Ipmi) | ("libvirt", _) => "ipmi",
        (other, _) => other,
    };
    let address = format!("{scheme}://{rest}");
    protocol(&address)
        .ok_or("its address is neither Redfish nor IPMI; use redfish:// or ipmi://")?;
    Ok(address)
}

/// The IP address in `192.0.2.1` or `192.0.2.1/24`.
pub fn ip_of(text: &str) -> Option<&str> {
    let (ip, length) = text.split_once('/').unwrap_or((text, "0"));
    let bits = if ip.parse::<IpAddr>().ok()?.is_ipv4() { 32 } else { 128 };
    length.parse::<u8>().is_ok_and(|length| length <= bits).then_some(ip)
}

/// Of a [`complete`] address.
pub fn protocol(address: &str) -> Option<Protocol> {
    let family = scheme(address).split('+').next()?;
    if family == "ipmi" {
        return Some(Protocol::Ipmi);
    }
    let is_redfish = family.contains("redfish") || family.ends_with("-virtualmedia");
    is_redfish.then_some(Protocol::Redfish)
}

pub fn is_plain_http(address: &str) -> bool {
    scheme(address).ends_with("+http")
}

pub fn has_certificate(address: &str) -> bool {
    protocol(address) == Some(Protocol::Redfish) && !is_plain_http(address)
}

fn scheme(address: &str) -> &str {
    address.split_once("://").unwrap_or_default().0
}
