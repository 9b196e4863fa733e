//! The key `state`.

use std::net::IpAddr;

use http::Uri;

use super::credentials::{one_line, secret};
use super::field::{Field, Section};
use super::files::Files;
use super::report::{Mistake, Warnings};
use super::yaml::Value;
use crate::client::root_cause;
use crate::inventory::Inventory;
use crate::store::Location;
use crate::store::etcd::Settings;
use crate::store::kubernetes::MAX_DEVICES;

const STORES: &[&str] = &["etcd", "kubernetes"];
const MAX_NAMESPACE_BYTES: usize = 63;
const DEFAULT_PREFIX: &str = "/fencegate";
const MAX_PREFIX_BYTES: usize = 253;
const PASSWORD_KEYS: [&str; 3] = ["password", "passwordFile", "passwordEnv"];
pub const ETCD_KEYS: &[&str] =
    &["endpoints", "prefix", "tls", "username", "password", "passwordFile", "passwordEnv"];

pub fn read(field: Field, files: &Files, warnings: &mut Warnings) -> Result<Location, Mistake> {
    if matches!(field.value(), Value::Map(_)) {
        let forms = "write `state: FOLDER`, `state: {etcd: {endpoints: [URL]}}` or \
                     `state: {kubernetes: {namespace: NAME}}`";
        return match field.section(STORES)?.one_of(STORES)? {
            Some(("etcd", store)) => Ok(Location::Etcd(Box::new(etcd(store, files, warnings)?))),
            Some((_, store)) => kubernetes(store),
            None => Err(field.mistake("names no store", forms)),
        };
    }
    if field.text()?.contains("://") {
        let remedy = "for etcd, write `state: {etcd: {endpoints: [URL]}}`";
        return Err(field.mistake("is a URL and not a folder", remedy));
    }
    let folder = files.path(field)?;
    if files.is_in_the_way(&folder) {
        return Err(field.mistake("is not a folder", "name a folder, which need not exist yet"));
    }
    Ok(Location::Folder(folder))
}

/// Refuses an inventory that the store would have no room for.
pub fn check_room(root: &Section, store: &Location, inventory: &Inventory) -> Result<(), Mistake> {
    let devices: usize = inventory.targets.iter().map(|target| target.devices.len()).sum();
    match (root.get("state"), store) {
        (Some(field), Location::Kubernetes { .. }) if devices > MAX_DEVICES => Err(field.mistake(
            format!("in Kubernetes has room for {MAX_DEVICES} devices, and there are {devices}"),
            "keep it in etcd or in a folder",
        )),
        _ => Ok(()),
    }
}

fn kubernetes(field: Field) -> Result<Location, Mistake> {
    let section = field.section(&["namespace"])?;
    let field = section.need("namespace", "name the one that the chart is installed in")?;
    let name = field.text()?;
    let is_plain = name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'));
    if !is_plain
        || name.trim_matches('-') != name
        || !(1..=MAX_NAMESPACE_BYTES).contains(&name.len())
    {
        let remedy = "use up to 63 small letters, digits and inner hyphens";
        return Err(field.mistake("is not a namespace's name", remedy));
    }
    Ok(Location::Kubernetes { namespace: name.into() })
}

fn etcd(field: Field, files: &Files, warnings: &mut Warnings) -> Result<Settings, Mistake> {
    let section = field.section(ETCD_KEYS)?;
    let mut settings = Settings {
        prefix: section.read("prefix", prefix)?.unwrap_or(DEFAULT_PREFIX.into()),
        login: login(&section, files)?,
        ..Settings::default()
    };
    if let Some(tls) = section.get("tls") {
        read_tls(tls, files, &mut settings)?;
    }
    let endpoints =
        section.need("endpoints", "list each member, as in https://etcd-1.example:2379")?;
    for entry in endpoints.one_or_more()? {
        let url = endpoint(entry, settings.ca.is_some(), warnings)?;
        if let Err(error) = settings.endpoint(&url) {
            let remedy = "check the address, and that `tls.key` is the key of `tls.cert`";
            return Err(entry.mistake(format!("cannot be used: {}", root_cause(&error)), remedy));
        }
        settings.endpoints.push(url);
    }
    Ok(settings)
}

fn prefix(field: Field) -> Result<String, Mistake> {
    let prefix = field.text()?.trim_end_matches('/');
    let is_plain = prefix.bytes().all(|byte| byte.is_ascii_graphic());
    // With these in the prefix, another gateway with a shorter prefix would take the keys for its own.
    let nests = prefix.split('/').any(|part| ["records", "batch"].contains(&part));
    if prefix.is_empty() || prefix.len() > MAX_PREFIX_BYTES || !is_plain || nests {
        let remedy =
            "write a short ASCII path without `records` or `batch`, such as /fencegate/prod";
        return Err(field.mistake("cannot start etcd's keys", remedy));
    }
    Ok(prefix.into())
}

fn login(section: &Section, files: &Files) -> Result<Option<(String, String)>, Mistake> {
    match (section.get("username"), section.one_of(&PASSWORD_KEYS)?) {
        (None, None) => Ok(None),
        (Some(name), Some((key, password))) => {
            Ok(Some((one_line(name, name.text()?)?, secret(key, password, files)?)))
        }
        (Some(name), None) => Err(name.mistake("has no password", "add `passwordFile`")),
        (None, Some((_, password))) => Err(password.mistake("has no user", "add `username`")),
    }
}

fn read_tls(field: Field, files: &Files, settings: &mut Settings) -> Result<(), Mistake> {
    let section = field.section(&["ca", "cert", "key"])?;
    let certificates = |field| files.certificates(field).and_then(|_| files.text(field));
    let ca = section.need("ca", "name the authority that signed etcd's certificates")?;
    settings.ca = Some(certificates(ca)?.to_string());
    if section.get("cert").or(section.get("key")).is_some() {
        let both = "a client certificate needs both `cert` and `key`";
        let (cert, key) = (section.need("cert", both)?, section.need("key", both)?);
        settings.identity = Some((certificates(cert)?.to_string(), files.text(key)?.to_string()));
    }
    Ok(())
}

fn endpoint(field: Field, has_tls: bool, warnings: &mut Warnings) -> Result<String, Mistake> {
    let malformed =
        || field.mistake("is not a member's URL", "write https://HOST:PORT, one an entry");
    let url: Uri = field.text()?.parse().map_err(|_| malformed())?;
    let is_plain = url.path() == "/" && url.query().is_none() && url.port().is_some();
    let authority = url.authority().filter(|it| is_plain && !it.as_str().contains(['@', ',']));
    let (scheme, authority) = url.scheme_str().zip(authority).ok_or_else(malformed)?;
    let host = authority.host().trim_matches(['[', ']']);
    let is_local = host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
    match (scheme, has_tls) {
        ("https", true) => {}
        ("http", false) if is_local => {}
        ("http", false) => warnings.add(field.mistake(
            "is plaintext, so anyone on the network can erase a hold",
            "use https, with `tls`",
        )),
        ("https", false) => return Err(field.mistake("needs `tls`", "add `tls: {ca: FILE}`")),
        ("http", true) => return Err(field.mistake("is plaintext beside `tls`", "write https")),
        _ => return Err(malformed()),
    }
    Ok(format!("{scheme}://{authority}"))
}
