//! The keys `listen`, `metrics` and `kdump`.

use std::net::{Ipv4Addr, SocketAddr};
use std::os::unix::net;

use super::Listen;
use super::field::{Field, Unique};
use super::files::Files;
use super::report::Mistake;

pub fn read(field: Field, files: &Files, has_tls: bool) -> Result<Vec<Listen>, Mistake> {
    let mut seen = Unique::default();
    let read = |field: Field| {
        let listen = match field.text()?.strip_prefix("unix:") {
            Some(path) => unix(field, files, path)?,
            None => tcp(field, has_tls)?,
        };
        if !matches!(listen, Listen::Tcp(address) if address.port() == 0) {
            seen.claim(format!("{listen:?}"), field)?;
        }
        Ok(listen)
    };
    field.one_or_more()?.into_iter().map(read).collect()
}

fn unix(field: Field, files: &Files, path: &str) -> Result<Listen, Mistake> {
    let path = files.resolve(field, path)?;
    if net::SocketAddr::from_pathname(&path).is_err() {
        let bytes = path.as_os_str().len();
        return Err(field.mistake(
            format!("makes a path of {bytes} bytes, which is too long for a Unix socket"),
            "use one of at most 100 bytes, such as `unix:/run/fencegate/fencegate.sock`",
        ));
    }
    Ok(Listen::Unix(path))
}

fn tcp(field: Field, has_tls: bool) -> Result<Listen, Mistake> {
    let remedy = "write `unix:PATH`, or an IP address and port such as `0.0.0.0:7623`";
    let address = socket_address(field).map_err(|_| field.mistake("is not an address", remedy))?;
    if !has_tls {
        return Err(field.mistake(
            "is a TCP address, which needs mutual TLS",
            "add `tls` with `cert`, `key` and `clientCa`; `fencegate certs init` makes them",
        ));
    }
    Ok(Listen::Tcp(address))
}

pub fn socket_address(field: Field) -> Result<SocketAddr, Mistake> {
    let text = field.text()?;
    let address = match text.strip_prefix("localhost:") {
        Some(port) => port.parse().ok().map(|port: u16| (Ipv4Addr::LOCALHOST, port).into()),
        None => text.parse().ok(),
    };
    let remedy = "write an IP address and port, such as `127.0.0.1:9623` or `'[::1]:9623'`";
    address.ok_or_else(|| field.mistake("is not an address", remedy))
}
