//! Each machine's login and trust, from its own entry and the flags.

use std::path::{self, Path};
use std::sync::Arc;

use fencegate_drivers::{DeviceSpec, Driver, Registry, Trust, printable};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use super::links::Links;
use super::machines::{Machine, Password, Tls};
use super::{Sources, address};
use crate::cli::input;
use crate::config;

const MAX_FILE_MIB: u64 = 4;

pub struct Access<'a> {
    args: &'a Sources,
    password: Option<Password>,
    ca_file: Option<String>,
    ca_text: String,
    authorities: Vec<CertificateDer<'static>>,
    registry: Registry,
    links: Links,
}

impl<'a> Access<'a> {
    pub async fn new(args: &'a Sources) -> Result<Self, String> {
        let (password, ca_file, ca_text, authorities, registry) = Default::default();
        let links = Links::new(args).await?;
        let mut access = Self { args, password, ca_file, ca_text, authorities, registry, links };
        if args.username.as_deref().is_some_and(|name| !config::is_one_line(name)) {
            return Err("--username is too long, or holds a control character".into());
        }
        if let Some(file) = &args.password_file {
            access.password = Some(read_secret("--password-file", file).await?);
        }
        if let Some(file) = &args.ca {
            let (file, text) = read("--ca", file).await?;
            let all: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(text.as_bytes()).collect();
            let is_whole = |der: &CertificateDer| x509_parser::parse_x509_certificate(der).is_ok();
            access.authorities =
                (all.ok().filter(|all| !all.is_empty() && all.iter().all(is_whole)))
                    .ok_or("--ca holds no certificate, or a damaged one; name a PEM file")?;
            (access.ca_file, access.ca_text) = (Some(file), text);
        }
        Ok(access)
    }

    /// What the file of `--ca` holds.
    pub fn ca_text(&self) -> &str {
        &self.ca_text
    }

    /// Completes the machine, and has its driver check it. Contacts nothing.
    pub fn prepare(&self, machine: &mut Machine) -> Result<(), String> {
        machine.username = machine.username.take().or_else(|| self.args.username.clone());
        machine.password = machine.password.take().or_else(|| self.password.clone());
        if machine.username.as_ref().is_some_and(|name| name.contains(':')) {
            return Err(
                "its user name has a colon, as if it held the password; part the two".into()
            );
        }
        match (&machine.username, &machine.password) {
            (Some(_), Some(_)) => {}
            (Some(_), None) => {
                return Err("it has no password; give one, or pass --password-file".into());
            }
            (None, Some(_)) => {
                return Err("it has no user name; give one, or pass --username".into());
            }
            (None, None)
                if address::protocol(&machine.address) == Some(address::Protocol::Ipmi) =>
            {
                return Err("IPMI needs a login; pass --username and --password-file".into());
            }
            (None, None) => {
                machine.notes.push("it has no login; pass --username and --password-file".into());
            }
        }
        self.choose_trust(machine)?;
        machine.place = self.open(machine, true)?.profile().place.clone();
        self.links.prepare(machine, self.ca_file.as_deref())
    }

    fn choose_trust(&self, machine: &mut Machine) -> Result<(), String> {
        let Sources { pin, insecure, identify, .. } = *self.args;
        if address::is_plain_http(&machine.address) && machine.password.is_some() {
            if identify && !insecure {
                return Err("plain HTTP would show its password to the network; \
                            use HTTPS, or pass --insecure"
                    .into());
            }
            machine.notes.push("plain HTTP shows its password to the network".into());
        }
        if !address::has_certificate(&machine.address) {
            return Ok(());
        }
        match (&machine.tls, &self.ca_file) {
            (Tls::Pin(_), _) => {}
            (_, Some(file)) => machine.tls = Tls::Ca(file.clone()),
            _ if pin => machine.tls = Tls::Absent,
            (Tls::Insecure, _) if insecure => {
                machine.notes.push("any certificate is accepted; --pin is safer".into());
            }
            (Tls::Insecure, _) => {
                machine.tls = Tls::Absent;
                let note = "its wish to check no certificate is not kept, so the gateway may \
                            not trust its BMC; pass --pin, --ca or --insecure";
                machine.notes.push(note.into());
            }
            _ => {}
        }
        Ok(())
    }

    /// The machine's driver. Without `login`, it has no password to give away.
    pub fn open(&self, machine: &Machine, login: bool) -> Result<Arc<dyn Driver>, String> {
        let mut spec = DeviceSpec::default();
        spec.address = machine.address.clone();
        spec.identity = machine.identity.clone();
        spec.trust = match machine.tls {
            Tls::Absent => Trust::SystemRoots,
            Tls::Ca(_) => Trust::Authorities(self.authorities.clone()),
            Tls::Pin(pin) => Trust::Pins(vec![pin]),
            Tls::Insecure => Trust::Insecure,
        };
        if login {
            spec.credentials.username = machine.username.clone();
            spec.credentials.password = machine.password.clone().map(|password| password.secret);
        }
        let driver = self.registry.clone().open(spec).map_err(|error| error.message)?;
        match driver.profile().is_outlet {
            true => {
                Err("its address is an outlet's; give its BMC's, and this under `outlet`".into())
            }
            false => Ok(driver),
        }
    }
}

/// A path for the configuration, whose relative ones would start at its own folder.
pub fn absolute(flag: &str, path: &Path) -> Result<String, String> {
    let path = path::absolute(path).map_err(|error| format!("{flag}: {error}"))?;
    let text = path.to_str().filter(|text| printable(text) == *text);
    Ok(text.ok_or_else(|| format!("{flag} has a path that is not plain text; use another"))?.into())
}

/// A file that the configuration can name in place of the secret.
pub async fn read_secret(flag: &str, file: &Path) -> Result<Password, String> {
    let (file, text) = read(flag, file).await?;
    let line = text.trim_end_matches(['\r', '\n']);
    if line.is_empty() || !config::is_one_line(line) {
        return Err(format!("{flag} must hold its value alone, on one line"));
    }
    Ok(Password { secret: line.into(), file: Some(file) })
}

/// The path and the text. No message has the path, in case the secret itself was typed.
async fn read(flag: &str, file: &Path) -> Result<(String, String), String> {
    let path = absolute(flag, file)?;
    if !Path::new(&path).is_file() || path.starts_with("/dev/fd/") || path == "/dev/stdin" {
        return Err(format!(
            "{flag} names no regular file; name one that the gateway can read too"
        ));
    }
    let bytes = input::read(path.as_ref(), MAX_FILE_MIB).await;
    let bytes = bytes.map_err(|cause| format!("cannot read {flag}: {cause}"))?;
    let text =
        config::decode(bytes).map_err(|_| format!("{flag} is not text; save it as UTF-8"))?;
    Ok((path, text))
}
