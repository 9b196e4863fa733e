//! A cephx account, from a keyring.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use secrecy::{ExposeSecret, SecretString};

use crate::barrier::KEYRING;
use crate::{Credentials, SpecError};

const SAVE: &str = "save the output of `ceph auth get client.NAME` in it";
const MAX_NAME_BYTES: usize = 128;

pub(super) struct Account {
    /// Such as `client.fence`.
    pub(super) name: String,
    /// In Base64.
    pub(super) key: SecretString,
}

impl Account {
    pub(super) fn new(credentials: &Credentials) -> Result<Self, SpecError> {
        let account = match credentials.text(KEYRING) {
            Some(keyring) => Self::parse(keyring.expose_secret(), credentials.username.as_deref()),
            None => Err(format!("Ceph needs `credentials` with a `keyringFile`; {SAVE}")),
        };
        account.map_err(SpecError::credentials)
    }

    /// An error quotes neither argument, since a key may have slipped into the wrong place.
    pub(super) fn parse(keyring: &str, username: Option<&str>) -> Result<Self, String> {
        let keyring = keyring.trim_start_matches('\u{feff}').trim();
        let wanted = username.map(str::trim).map(|name| match name.starts_with("client.") {
            true => name.to_owned(),
            false => format!("client.{name}"),
        });
        let (name, key) = match (&clients(keyring)[..], wanted.as_deref()) {
            ([], Some(name)) if STANDARD.decode(keyring).is_ok() => (name, keyring),
            ([], None) if STANDARD.decode(keyring).is_ok() => {
                return Err("the `keyringFile` holds only a key; add the `username` that it belongs to, such as client.fence".into());
            }
            ([], _) => return Err(format!("the `keyringFile` holds no client's key; {SAVE}")),
            ([only], None) => *only,
            (_, None) => {
                return Err("the `keyringFile` holds several clients; choose one with `username`".into());
            }
            // As in Ceph, the last one counts.
            (all, Some(name)) => *all.iter().rfind(|(it, _)| *it == name).ok_or(
                "the `keyringFile` has no key for the `username`; write the name that it has in brackets, such as client.fence",
            )?,
        };
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "._-@".contains(c);
        if name.len() > MAX_NAME_BYTES || name == "client." || !name.chars().all(is_plain) {
            return Err("the account's name is not one like client.fence; correct it".into());
        }
        // The type, the time of its making, the length, and the secret.
        match STANDARD.decode(key).unwrap_or_default()[..] {
            [1, 0, _, _, _, _, _, _, _, _, 16, 0, ref secret @ ..] if secret.len() == 16 => {
                Ok(Self { name: name.into(), key: key.into() })
            }
            _ => Err(format!(
                "the key in the `keyringFile` is not an AES key of cephx, which has 40 characters and starts with AQ; {SAVE}"
            )),
        }
    }
}

/// The name and key of each client.
fn clients(keyring: &str) -> Vec<(&str, &str)> {
    let (mut section, mut clients) = ("", Vec::new());
    for line in keyring.lines() {
        let line = line.split(['#', ';']).next().unwrap_or_default().trim();
        if let Some(name) = line.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
            section = name.trim();
        } else if let Some((field, value)) = line.split_once('=')
            && field.trim() == "key"
            && section.starts_with("client.")
        {
            clients.push((section, value.trim().trim_matches('"')));
        }
    }
    clients
}

#[cfg(test)]
mod tests {
    use super::*;

    const KEY: &str = "AQAAAAAAAAAAABAAZmVuY2VnYXRlLXRlc3QtMQ==";
    const OTHER: &str = "AQAAAAAAAAAAABAAZmVuY2VnYXRlLXRlc3QtMg==";

    #[test]
    fn a_keyring_is_taken_as_people_save_it() {
        let exported = format!(
            "[client.fence]\n\tkey = {KEY}\n\tcaps mon = \"allow r\"\nexported keyring for client.fence\n"
        );
        let several = format!("[mon.]\nkey={OTHER}\n{exported}[client.admin]\nkey = {OTHER}\n");
        for (keyring, username) in [
            (exported.clone(), None),
            (format!("\u{feff}{}", exported.replace('\n', "\r\n")), Some("client.fence")),
            (several, Some("fence")),
            (format!("{KEY}\r\n"), Some("fence")),
            (format!("# ours\n[ client.fence ]\nkey = \"{KEY}\" ; rotated\n"), None),
        ] {
            let account = Account::parse(&keyring, username).unwrap();
            assert_eq!((&*account.name, account.key.expose_secret()), ("client.fence", KEY));
        }
    }

    #[test]
    fn a_mistake_is_named_without_the_key() {
        let two = format!("[client.a]\nkey = {KEY}\n[client.b]\nkey = {OTHER}\n");
        for (keyring, username, words) in [
            (KEY.into(), None, "only a key"),
            (KEY.into(), Some(KEY), "name is not"),
            (two.clone(), None, "several clients"),
            (two, Some("c"), "no key for the `username`"),
            (format!("[{{\"entity\":\"client.a\",\"key\":\"{KEY}\"}}]"), None, "no client's key"),
            (format!("[client.a]\nkey = {}", &KEY[..36]), None, "not an AES key"),
            (STANDARD.encode(KEY), Some("a"), "not an AES key"),
        ] {
            let message = Account::parse(&keyring, username).err().unwrap();
            assert!(message.contains(words) && !message.contains(&KEY[..24]), "{message}");
        }
    }
}
