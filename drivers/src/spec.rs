//! What the configuration says about one device.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::hash::Hash;
use std::mem::discriminant;
use std::num::NonZeroU32;
use std::path::PathBuf;
use std::time::Duration;

use rustls::pki_types::CertificateDer;
use secrecy::{ExposeSecret, SecretString};

use crate::generation::{Digest, digest};
use crate::{CredentialKeys, Identity};

/// Everything needed to open a [`Driver`](crate::Driver).
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct DeviceSpec {
    /// The device's URL. Its scheme picks the backend.
    pub address: String,
    /// How to log in.
    pub credentials: Credentials,
    /// Which TLS certificate to accept.
    pub trust: Trust,
    /// Which SSH host key to accept. Without it, none is.
    pub host_keys: Option<HostKeys>,
    /// What the inventory expects this device to report. It picks one machine
    /// where the address leads to several.
    pub identity: Identity,
    /// Replaces the backend's default for this device's endpoint. Where the
    /// devices of one endpoint set different limits, the strictest holds.
    pub rate_limit: Option<RateLimit>,
    /// For a [`Provider`](crate::Provider) and its devices. A machine outside it
    /// gives [`OutOfScope`](crate::ErrorKind::OutOfScope), and gets no command.
    pub scope: Option<Scope>,
    /// Replaces the URL of a cloud's API.
    pub endpoint: Option<String>,
    /// Takes a Redfish system's word for an off, without asking its chassis.
    #[doc(hidden)]
    pub skips_chassis: bool,
    /// The parameters of a fence agent.
    pub options: Vec<AgentOption>,
    /// Lets tests put their own agents before those on `PATH`.
    #[doc(hidden)]
    pub agent_folder: Option<PathBuf>,
}

impl DeviceSpec {
    /// The same for two specs only if they agree in everything, secrets included.
    pub(crate) fn digest(&self) -> Digest {
        let Self {
            address,
            credentials,
            trust,
            host_keys,
            identity,
            rate_limit,
            scope,
            endpoint,
            skips_chassis,
            options,
            agent_folder,
        } = self;
        let options = options
            .iter()
            .map(|AgentOption { key, value, is_secret }| (key, value.expose_secret(), is_secret));
        digest((
            (address, endpoint, skips_chassis, agent_folder, Vec::from_iter(options)),
            (credentials.key(), trust.key(), identity.key()),
            (
                host_keys.as_ref().map(shown),
                rate_limit.as_ref().map(shown),
                scope.as_ref().map(shown),
            ),
        ))
    }
}

/// Stands in for a value without [`Hash`]. It lacks secrets, and is too slow for what most devices have.
fn shown(value: &impl Debug) -> String {
    format!("{value:?}")
}

/// One parameter of a fence agent. Its value is never printed.
#[derive(Clone, Debug)]
pub struct AgentOption {
    pub(crate) key: String,
    pub(crate) value: SecretString,
    pub(crate) is_secret: bool,
}

impl AgentOption {
    /// A parameter that is a secret only if its key says so, as `community` does.
    pub fn plain(key: &str, value: &str) -> Self {
        Self { key: key.into(), value: value.into(), is_secret: false }
    }

    /// A secret, whatever its key.
    pub fn secret(key: &str, value: &str) -> Self {
        Self { is_secret: true, ..Self::plain(key, value) }
    }
}

/// The machines that a provider may touch.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Scope {
    /// On vSphere, those under this inventory path.
    Folder(String),
    /// On EC2, those with this tag.
    Tag {
        /// The tag's key.
        key: String,
        /// The tag's value, or `None` for any.
        value: Option<String>,
    },
    /// On GCE, those in this project.
    Project(String),
    /// On Azure, those in this resource group, as `SUBSCRIPTION/GROUP`.
    ResourceGroup(String),
}

/// Secrets for a device. Each backend takes the ones that it needs.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Credentials {
    /// The account's name.
    pub username: Option<String>,
    /// The account's password, or with an SSH key, that key's passphrase.
    pub password: Option<SecretString>,
    /// A private SSH key, as its file holds it.
    pub ssh_key: Option<SecretString>,
    /// A TLS client certificate, and the rest of its chain.
    pub certificates: Vec<CertificateDer<'static>>,
    /// That certificate's private key, in PEM.
    pub certificate_key: Option<SecretString>,
    /// IPMI's key of the BMC, Kg: text, or hexadecimal digits after `0x`.
    pub kg: Option<SecretString>,
    /// Google's JSON file for a service account or an external account.
    pub service_account: Option<SecretString>,
    /// An Azure application or managed identity.
    pub azure: Option<AzureLogin>,
    /// The values of the [keys that backends declare](crate::Registry::credential_keys).
    #[doc(hidden)]
    pub settings: BTreeMap<&'static str, Setting>,
}

/// The value of a key that a backend declares.
#[derive(Clone, Debug)]
pub enum Setting {
    /// Never printed, since it may be a secret.
    Text(SecretString),
    /// An absolute path.
    Path(PathBuf),
}

impl Setting {
    fn text(&self) -> Option<&SecretString> {
        match self {
            Self::Text(text) => Some(text),
            Self::Path(_) => None,
        }
    }
}

impl Credentials {
    /// The text under whichever of `keys` was given.
    pub(crate) fn text(&self, keys: CredentialKeys) -> Option<&SecretString> {
        keys.iter().find_map(|(name, _)| self.settings.get(name)?.text())
    }

    /// The path under whichever of `keys` was given.
    pub(crate) fn path(&self, keys: CredentialKeys) -> Option<&PathBuf> {
        keys.iter().find_map(|(name, _)| match self.settings.get(name)? {
            Setting::Path(path) => Some(path),
            Setting::Text(_) => None,
        })
    }

    fn key(&self) -> impl Hash {
        let Self {
            username,
            certificates,
            password,
            ssh_key,
            certificate_key,
            kg,
            service_account,
            azure,
            settings,
        } = self;
        let given = [password, ssh_key, certificate_key, kg, service_account].map(Option::is_some);
        let rare =
            (azure.as_ref().map(shown), Vec::from_iter(settings.iter().map(|it| shown(&it))));
        let secrets = Vec::from_iter(self.secrets().map(ExposeSecret::expose_secret));
        (username, certificates, given, rare, secrets)
    }

    fn secrets(&self) -> impl Iterator<Item = &SecretString> {
        // No `..`, so that a new secret cannot be left out.
        let Self {
            username: _,
            certificates: _,
            password,
            ssh_key,
            certificate_key,
            kg,
            service_account,
            azure,
            settings,
        } = self;
        let of_azure = azure.iter().flat_map(|login| &login.client_secret);
        [password, ssh_key, certificate_key, kg, service_account]
            .into_iter()
            .flatten()
            .chain(of_azure)
            .chain(settings.values().filter_map(Setting::text))
    }

    /// Whether a cloud's driver is left to find its own.
    pub(crate) fn is_empty(&self) -> bool {
        self.username.is_none()
            && self.azure.is_none()
            && self.settings.is_empty()
            && self.secrets().next().is_none()
    }
}

/// How to log in to Azure. With no secret and no token file, it is a managed identity.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct AzureLogin {
    /// The application's directory.
    pub tenant_id: Option<String>,
    /// The application, or a user-assigned identity.
    pub client_id: Option<String>,
    /// The application's secret.
    pub client_secret: Option<SecretString>,
    /// A file with another issuer's token. It is read for each login.
    pub federated_token_file: Option<PathBuf>,
    /// Replaces the URL of Azure's login service.
    pub authority_host: Option<String>,
}

/// Which TLS certificate to accept from a device.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub enum Trust {
    /// One for the device's name, from an authority that the system trusts.
    #[default]
    SystemRoots,
    /// One for the device's name, from one of these authorities.
    Authorities(Vec<CertificateDer<'static>>),
    /// One whose SHA-256 fingerprint is listed, whatever its name and dates.
    Pins(Vec<[u8; 32]>),
    /// Any at all.
    Insecure,
}

impl Trust {
    fn key(&self) -> impl Hash {
        let (authorities, pins) = match self {
            Self::Authorities(authorities) => (Some(authorities), None),
            Self::Pins(pins) => (None, Some(pins)),
            Self::SystemRoots | Self::Insecure => (None, None),
        };
        (discriminant(self), authorities, pins)
    }
}

/// Which SSH host key to accept from a device.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum HostKeys {
    /// One that this text, in OpenSSH's `known_hosts` format, lists for the device.
    KnownHosts(String),
    /// One whose SHA-256 fingerprint is listed.
    Pins(Vec<[u8; 32]>),
}

/// How many requests an endpoint may get.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RateLimit {
    /// The time between requests in the long run.
    pub interval: Duration,
    /// How many may go at once after a quiet time.
    pub burst: NonZeroU32,
}

/// The part of a [`DeviceSpec`] that is wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum SpecField {
    /// The address.
    Address,
    /// The credentials.
    Credentials,
    /// The TLS settings.
    Trust,
    /// A provider's scope.
    Scope,
    /// The URL that replaces a cloud's API.
    Endpoint,
    /// A fence agent's options.
    Options,
    /// The SSH host keys.
    HostKeys,
}

/// A [`DeviceSpec`] that cannot work. The message names the cause and the
/// remedy, and never quotes a secret, not even one written into the address.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
#[non_exhaustive]
pub struct SpecError {
    /// The part that is wrong.
    pub field: SpecField,
    /// The cause and the remedy.
    pub message: String,
}

impl SpecError {
    pub(crate) fn new(field: SpecField, message: impl Into<String>) -> Self {
        Self { field, message: message.into() }
    }

    pub(crate) fn credentials(message: impl Into<String>) -> Self {
        Self::new(SpecField::Credentials, message)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;
    use crate::SystemUuid;

    #[test]
    fn each_value_and_the_key_that_it_is_under_changes_the_digest() {
        fn azure(spec: &mut DeviceSpec) -> &mut AzureLogin {
            spec.credentials.azure.get_or_insert_default()
        }
        let changes: [fn(&mut DeviceSpec, &str); _] = [
            |it, text| it.address = text.into(),
            |it, text| it.endpoint = Some(text.into()),
            |it, text| it.agent_folder = Some(text.into()),
            |it, text| it.scope = Some(Scope::Folder(text.into())),
            |it, text| it.scope = Some(Scope::Project(text.into())),
            |it, text| it.host_keys = Some(HostKeys::KnownHosts(text.into())),
            |it, text| it.options.push(AgentOption::plain("key", text)),
            |it, text| it.options.push(AgentOption::secret("key", text)),
            |it, text| it.options.push(AgentOption::plain(text, "value")),
            |it, text| it.identity = Identity::default().with_serial("first").with_serial(text),
            |it, text| it.identity = Identity::new(SystemUuid::parse(&text.repeat(8)).unwrap()),
            |it, text| it.trust = Trust::Authorities(vec![Vec::from(text).into()]),
            |it, text| it.trust = Trust::Pins(vec![text.repeat(8).as_bytes().try_into().unwrap()]),
            |it, text| it.credentials.username = Some(text.into()),
            |it, text| it.credentials.password = Some(text.into()),
            |it, text| it.credentials.ssh_key = Some(text.into()),
            |it, text| it.credentials.certificates.push(Vec::from(text).into()),
            |it, text| it.credentials.certificate_key = Some(text.into()),
            |it, text| it.credentials.kg = Some(text.into()),
            |it, text| it.credentials.service_account = Some(text.into()),
            |it, text| _ = it.credentials.settings.insert("one", Setting::Text(text.into())),
            |it, text| _ = it.credentials.settings.insert("other", Setting::Text(text.into())),
            |it, text| _ = it.credentials.settings.insert("one", Setting::Path(text.into())),
            |it, text| azure(it).client_id = Some(text.into()),
            |it, text| azure(it).client_secret = Some(text.into()),
            |it, text| {
                let burst = text.parse().unwrap();
                it.rate_limit = Some(RateLimit { interval: Duration::ZERO, burst });
            },
        ];
        let plain = DeviceSpec::default;
        let mut specs = vec![
            plain(),
            DeviceSpec { skips_chassis: true, ..plain() },
            DeviceSpec { trust: Trust::Insecure, ..plain() },
        ];
        for change in changes {
            for text in ["1234", "1235"] {
                change(specs.push_mut(plain()), text);
            }
        }
        let digests: HashSet<_> = specs.iter().map(DeviceSpec::digest).collect();
        assert_eq!(digests.len(), specs.len());
        assert!(specs.iter().all(|spec| digests.contains(&spec.clone().digest())));
    }
}
