//! A community, or an SNMPv3 user and its keys.

use std::sync::Arc;

use async_snmp::{AuthProtocol, MasterKeys, PrivProtocol};
use secrecy::{ExposeSecret, SecretString};
use tokio::sync::OnceCell;
use tokio::task::spawn_blocking;

use super::address::Address;
use super::message::cannot_encode;
use crate::secrets::Secrets;
use crate::{Call, CredentialKeys, Credentials, Error, KeyKind, Registry, SpecError};

pub(super) const COMMUNITY: CredentialKeys = &[
    ("community", KeyKind::Secret),
    ("communityFile", KeyKind::Secret),
    ("communityEnv", KeyKind::Secret),
];
pub(super) const PRIVACY_PASSWORD: CredentialKeys = &[
    ("privacyPassword", KeyKind::Secret),
    ("privacyPasswordFile", KeyKind::Secret),
    ("privacyPasswordEnv", KeyKind::Secret),
];
/// Both are RFC 3414's.
const MIN_PASSWORD_BYTES: usize = 8;
const MAX_USER_BYTES: usize = 32;

pub(super) enum Login {
    /// SNMPv2c.
    Community(SecretString),
    User(User),
}

pub(super) struct User {
    pub(super) name: String,
    auth: (AuthProtocol, SecretString),
    privacy: Option<(PrivProtocol, SecretString)>,
    keys: OnceCell<MasterKeys>,
}

impl Login {
    /// One for all devices that have these credentials, since its keys are slow to make.
    pub(super) fn open(
        address: &Address,
        credentials: &Credentials,
        registry: &mut Registry,
    ) -> Result<Arc<Self>, SpecError> {
        let login = Self::new(address, credentials).map_err(SpecError::credentials)?;
        let claim = format!("{:?}", (&credentials.username, address.auth, address.privacy));
        let key = [credentials.text(COMMUNITY), credentials.password.as_ref()].into_iter();
        let key = key.chain([credentials.text(PRIVACY_PASSWORD)]);
        let key = key.map(|secret| secret.map_or("", ExposeSecret::expose_secret));
        Ok(registry.shared(&Vec::from_iter(key.chain([&*claim]).map(str::as_bytes)), || login))
    }

    fn new(address: &Address, credentials: &Credentials) -> Result<Self, &'static str> {
        let (name, auth) = (&credentials.username, &credentials.password);
        let privacy = credentials.text(PRIVACY_PASSWORD);
        let (name, auth) = match (credentials.text(COMMUNITY), name, auth) {
            (Some(community), None, None) if privacy.is_none() => {
                return Ok(Self::Community(community.clone()));
            }
            (None, Some(name), Some(auth)) => (name, auth),
            _ => {
                return Err("SNMP needs either a `community` (v2c), or a `username`, \
                            `password` and `privacyPassword` (v3)");
            }
        };
        if !(1..=MAX_USER_BYTES).contains(&name.len()) {
            return Err("an SNMPv3 `username` has 1 to 32 bytes; correct it");
        }
        if address.privacy.is_some() && privacy.is_none() {
            return Err("there is no `privacyPassword`; give it, or if the user has none, \
                        add `&privacy=none` to the address");
        }
        let privacy = address.privacy.zip(privacy.cloned());
        let is_short =
            |password: &SecretString| password.expose_secret().len() < MIN_PASSWORD_BYTES;
        if is_short(auth) || privacy.as_ref().is_some_and(|(_, password)| is_short(password)) {
            return Err("an SNMPv3 password has at least 8 bytes; correct it");
        }
        let (name, auth) = (name.clone(), (address.auth, auth.clone()));
        Ok(Self::User(User { name, auth, privacy, keys: OnceCell::new() }))
    }

    pub(super) fn secrets(&self) -> Secrets {
        let secrets = match self {
            Self::Community(community) => vec![community],
            Self::User(user) => user.privacy.iter().map(|it| &it.1).chain([&user.auth.1]).collect(),
        };
        secrets.iter().fold(Secrets::default(), |all, secret| all.with(secret.expose_secret()))
    }
}

impl User {
    /// Each password is hashed over a megabyte, so that is done once, when first needed.
    pub(super) async fn keys(&self, call: &Call) -> Result<&MasterKeys, Error> {
        let derive = || async {
            let ((auth, password), privacy) = (self.auth.clone(), self.privacy.clone());
            let derived = spawn_blocking(move || {
                let keys = MasterKeys::new(auth, password.expose_secret().as_bytes())?;
                let Some((cipher, password)) = privacy else { return Ok(keys) };
                keys.with_privacy(cipher, password.expose_secret().as_bytes())
            });
            derived.await.map_err(cannot_encode)?.map_err(cannot_encode)
        };
        call.off_the_clock(self.keys.get_or_try_init(derive)).await
    }
}
