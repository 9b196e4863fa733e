//! Which `Host` a request may name.
//!
//! Any site can point a name of its own at 127.0.0.1, and a browser then lets it read whatever
//! listens there. Such a request still carries that name.

use std::net::IpAddr;

use http::uri::Authority;

pub struct Hosts {
    listening: IpAddr,
    names: Vec<String>,
}

impl Hosts {
    /// `names` are from [`host_name`].
    pub fn new(listening: IpAddr, names: Vec<String>) -> Self {
        Self { listening, names }
    }

    /// Any port will do, since a tunnel or a proxy has its own.
    pub fn admit(&self, host: &str) -> bool {
        let Ok(authority) = host.parse::<Authority>() else { return false };
        let name = normal(authority.host());
        let is_own = |ip: IpAddr| ip.is_loopback() || ip == self.listening && !ip.is_unspecified();
        // The parser also takes a user name, and any text as a port.
        let is_plain =
            !host.contains('@') && (authority.host() == host || authority.port().is_some());
        is_plain
            && (name == "localhost" || self.names.contains(&name) || name.parse().is_ok_and(is_own))
    }
}

fn normal(name: &str) -> String {
    let name = name.trim_matches(['[', ']']).trim_end_matches('.');
    name.parse::<IpAddr>().map_or_else(|_| name.to_ascii_lowercase(), |ip| ip.to_string())
}

/// Parses a value of `--allow-host`.
pub fn host_name(text: &str) -> Result<String, &'static str> {
    let name = normal(text);
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-._".contains(c);
    match name.parse::<IpAddr>().is_ok() || !name.is_empty() && name.chars().all(is_plain) {
        true => Ok(name),
        false => Err("write one name or IP address, without a scheme, a port or a wildcard"),
    }
}
