//! Refuses a host that a URL parser would quietly turn into another.

use std::net::Ipv4Addr;

use url::Host;

use crate::{SpecError, SpecField};

const STRAY_DOT: &str = "the host has a dot too many; remove it";

/// Checks the host in `scheme://[user@]host[:port]…`. Any other mistake is the caller's to find.
pub(crate) fn check(address: &str) -> Result<(), SpecError> {
    let rest = address.split_once("://").unwrap_or_default().1;
    let authority = rest.split(['/', '?', '#']).next().unwrap_or_default();
    let host_and_port = authority.rsplit('@').next().unwrap_or_default();
    let typed = host_and_port.split(':').next().unwrap_or_default();
    let host = typed.strip_suffix('.').unwrap_or(typed);
    // The standard library's parser is strict, and much quicker.
    if host.parse::<Ipv4Addr>().is_ok() {
        return Ok(());
    }
    let message = match Host::parse(host) {
        // 10.0.0.011 is 10.0.0.9 to the parser, and 10.0.11 is 10.0.0.11.
        Ok(Host::Ipv4(_)) => {
            "the IP address could be read as another; write four numbers without leading zeros"
        }
        Ok(Host::Domain(name)) if name.split('.').any(str::is_empty) => STRAY_DOT,
        Err(_) if typed == "." => STRAY_DOT,
        _ => return Ok(()),
    };
    Err(SpecError::new(SpecField::Address, message))
}
