//! Gives each of a machine's outlets and ports its login and trust, and has its driver check it.

use std::collections::HashMap;
use std::path::Path;

use fencegate_drivers::{Behind, DeviceSpec, Registry, Setting, Trust};
use secrecy::ExposeSecret;

use super::access::read_secret;
use super::machines::{Machine, Tls};
use super::wiring::{Kind, Link, Login, Secret};
use super::{Sources, address};
use crate::config;

#[derive(Default)]
pub struct Links {
    /// From the flags.
    logins: HashMap<Kind, Login>,
    registry: Registry,
}

impl Links {
    pub async fn new(args: &Sources) -> Result<Self, String> {
        let mut links = Self::default();
        for kind in Kind::ALL {
            if let Some(folder) = kind.login_folder(args) {
                links.logins.insert(kind, read_login(kind.login_flag(), folder).await?);
            }
        }
        Ok(links)
    }

    /// Contacts nothing. `ca` is the file of `--ca`.
    pub fn prepare(&self, machine: &mut Machine, ca: Option<&str>) -> Result<(), String> {
        for at in 0..machine.links.len() {
            let (earlier, [link, ..]) = machine.links.split_at_mut(at) else { break };
            let (kind, socket) = (link.kind, link.kind.socket());
            let number = earlier.iter().filter(|it| it.kind == kind).count() + 1;
            if link.login.secrets.is_empty() {
                let shared = self.logins.get(&kind).ok_or_else(|| kind.needs_login())?.clone();
                let username = link.login.username.take().or(shared.username);
                link.login = Login { username, secrets: shared.secrets };
            }
            link.place =
                self.open(link).map_err(|cause| format!("its {socket} no. {number}: {cause}"))?;
            if earlier.iter().any(|it| it.place == link.place) {
                return Err(format!(
                    "it lists one {socket} twice; look for the one that is missing"
                ));
            }
            if address::has_certificate(&link.address) {
                link.tls = ca.map_or(Tls::Absent, |file| Tls::Ca(file.into()));
                let note = "its PDU's certificate must be one that the system trusts; if it is not, \
                            `fencegate check` prints the pin to add";
                if ca.is_none() && !machine.notes.iter().any(|it| it == note) {
                    machine.notes.push(note.into());
                }
            }
        }
        for (kind, other, lie) in
            [(Kind::Outlet, "power supply", "off"), (Kind::Port, "link", "isolated")]
        {
            if machine.links.iter().filter(|it| it.kind == kind).count() == 1 {
                machine.notes.push(format!(
                    "it has one {}; if it has a second {other}, list that too, or it could pass \
                     for {lie} while it writes",
                    kind.socket()
                ));
            }
        }
        Ok(())
    }

    /// Its place.
    fn open(&self, Link { kind, address, login, .. }: &Link) -> Result<String, String> {
        let secrets = login.secrets.iter().map(|(_, it)| it.secret.expose_secret());
        if !secrets.chain(login.username.as_deref()).chain([&**address]).all(config::is_one_line) {
            return Err(
                "its address or login is too long, or holds a control character; retype it".into(),
            );
        }
        let mut spec = DeviceSpec::default();
        (spec.address, spec.trust) = (address.clone(), Trust::SystemRoots);
        spec.credentials.username = login.username.clone();
        for (key, password) in &login.secrets {
            let secret = password.secret.clone();
            match key {
                Secret::Password => spec.credentials.password = Some(secret),
                _ => _ = spec.credentials.settings.insert(key.file_key(), Setting::Text(secret)),
            }
        }
        let mut registry = self.registry.clone();
        if *kind == Kind::Port {
            let port = registry.open_port(spec, Behind { name: "", addresses: &[] });
            return Ok(port.map_err(|error| error.message)?.profile().place.clone());
        }
        let no_outlet =
            "it is no outlet; write its number, or an snmp:// or Redfish outlet's address";
        let is_snmp = address.to_ascii_lowercase().starts_with("snmp://");
        if !is_snmp && address::protocol(address) != Some(address::Protocol::Redfish) {
            return Err(no_outlet.into());
        }
        let outlet = registry.open(spec).map_err(|error| error.message)?;
        Ok(outlet.profile().is_outlet.then(|| outlet.profile().place.clone()).ok_or(no_outlet)?)
    }
}

/// A folder with a file for each part of a login, as a mounted Kubernetes Secret is.
async fn read_login(flag: &str, folder: &Path) -> Result<Login, String> {
    let part = async |name: &str| match folder.join(name) {
        file if file.exists() => read_secret(&format!("`{name}` in {flag}"), &file).await.map(Some),
        _ => Ok(None),
    };
    let username = part("username").await?.map(|it| it.secret.expose_secret().to_owned());
    let mut login = Login { username, secrets: Vec::new() };
    for key in Secret::ALL {
        login.secrets.extend(part(key.name()).await?.map(|password| (key, password)));
    }
    if login.secrets.is_empty() {
        return Err(format!(
            "{flag} names no folder with a login; put the files `username`, `password` and \
             `privacyPassword` there, or `community`"
        ));
    }
    Ok(login)
}
