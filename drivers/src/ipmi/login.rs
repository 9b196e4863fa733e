//! The credentials as IPMI takes them, and the ways in which a BMC rejects them.

use std::sync::Arc;

use ipmi_rs_core::app::auth::PrivilegeLevel;
use secrecy::{ExposeSecret, SecretSlice, SecretString};

use super::address::level_name;
use super::config;
use crate::{Credentials, SpecError};

const MAX_NAME_BYTES: usize = 16;
const MAX_KEY_BYTES: usize = 20;
/// What a BMC keeps of a password that was set in IPMI 1.5's way.
const SHORT_PASSWORD_BYTES: usize = 16;
/// The BMC finds the account by its name alone, not by name and level.
const NAME_ONLY_LOOKUP: u8 = 0x10;

#[derive(Clone)]
pub(super) struct Login {
    username: String,
    password: SecretString,
    kg: Option<Arc<SecretSlice<u8>>>,
    pub(super) privilege: PrivilegeLevel,
}

/// Why a BMC opens no session for a [`Login`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Rejection {
    User,
    Password,
    Kg,
    Privilege,
    /// Any other RMCP+ status.
    Status(u8),
}

impl Login {
    pub(super) fn new(given: &Credentials, privilege: PrivilegeLevel) -> Result<Self, SpecError> {
        let (Some(username), Some(password)) = (&given.username, &given.password) else {
            return Err(SpecError::credentials(
                "IPMI needs a user name and a password; add them to `credentials`",
            ));
        };
        if username.len() > MAX_NAME_BYTES {
            return Err(SpecError::credentials(
                "an IPMI user name has at most 16 bytes; give the one the BMC has",
            ));
        }
        if password.expose_secret().len() > MAX_KEY_BYTES {
            return Err(SpecError::credentials(
                "an IPMI password has at most 20 bytes; give the account a shorter one",
            ));
        }
        let kg = config::kg(given).map(|kg| read_kg(kg.expose_secret())).transpose()?;
        // All zeros is how a BMC says that it has no Kg.
        let kg = kg.filter(|kg| kg.expose_secret().iter().any(|byte| *byte != 0)).map(Arc::new);
        Ok(Self { username: username.clone(), password: password.clone(), kg, privilege })
    }

    /// The role, the name's length and the name, as every proof of the handshake covers them.
    pub(super) fn claim(&self) -> Vec<u8> {
        let role = NAME_ONLY_LOOKUP | u8::from(self.privilege);
        [&[role, self.username.len() as u8], self.username.as_bytes()].concat()
    }

    /// HMAC pads a key with zeros, as IPMI wants.
    pub(super) fn password(&self) -> &[u8] {
        self.password.expose_secret().as_bytes()
    }

    /// What the session's keys are made from.
    pub(super) fn session_secret(&self) -> &[u8] {
        self.kg.as_ref().map_or(self.password(), |kg| kg.expose_secret())
    }

    pub(super) fn explain(&self, rejection: Rejection) -> String {
        let name = &self.username;
        match rejection {
            Rejection::User => format!("the BMC has no user `{name}` that may use IPMI over LAN"),
            Rejection::Password if self.password().len() > SHORT_PASSWORD_BYTES => format!(
                "the password for `{name}` is wrong, or the BMC kept only its first 16 bytes"
            ),
            Rejection::Password => format!("the password for `{name}` is wrong"),
            Rejection::Kg if self.kg.is_some() => {
                "the password is right, but `kg` is wrong or the BMC has no Kg key".into()
            }
            Rejection::Kg => "the password is right, but the BMC has a Kg key; add `kg`".into(),
            Rejection::Privilege => format!(
                "`{name}` may not have the privilege level {}; raise the account's limit, or \
                 lower `privilegelevel` in the address (OPERATOR is enough to fence)",
                level_name(self.privilege)
            ),
            Rejection::Status(status) => {
                format!("the BMC rejected the login as `{name}` with RMCP+ status {status:#04x}")
            }
        }
    }
}

fn read_kg(text: &str) -> Result<SecretSlice<u8>, SpecError> {
    let bytes = match text.strip_prefix("0x").or(text.strip_prefix("0X")) {
        None => text.as_bytes().to_vec(),
        Some(digits) => hex::decode(digits).map_err(|_| {
            SpecError::credentials(
                "`kg` starts with 0x but is not hexadecimal; write two digits for each byte",
            )
        })?,
    };
    if !(1..=MAX_KEY_BYTES).contains(&bytes.len()) {
        return Err(SpecError::credentials(
            "`kg` must have 1 to 20 bytes; if it is hexadecimal, start it with 0x",
        ));
    }
    Ok(bytes.into())
}
