//! An agent's options: what may be passed, how it is written, and what may be shown.

use std::collections::BTreeMap;

use aws_lc_rs::digest::{SHA256, digest};
use secrecy::{ExposeSecret, SecretString};

use super::keys::{self, Role};
use crate::secrets::Secrets;
use crate::{AgentOption, DeviceSpec, SpecError, SpecField};

/// The whole input must fit into a pipe.
const MAX_INPUT_BYTES: usize = 12 * 1024;
const MAX_KEY_BYTES: usize = 64;
const MAX_LOCATOR_BYTES: usize = 253;
/// Shorter values of unknown options are numbers and switches, which all messages are full of.
const MIN_SCRUBBED_BYTES: usize = 5;

/// By canonical name.
pub(super) struct Options(BTreeMap<String, Entry>);

struct Entry {
    key: String,
    value: SecretString,
    role: Role,
}

impl Entry {
    fn value(&self) -> &str {
        self.value.expose_secret()
    }
}

impl Options {
    pub(super) fn new(spec: &DeviceSpec) -> Result<Self, SpecError> {
        let mut options = Self(BTreeMap::new());
        let username = spec.credentials.username.as_deref();
        let password = spec.credentials.password.as_ref();
        let login = (username.map(|name| AgentOption::plain("username", name)).into_iter())
            .chain(password.map(|secret| AgentOption::secret("password", secret.expose_secret())));
        for option in login {
            options.add(&option).map_err(SpecError::credentials)?;
        }
        for option in &spec.options {
            options.add(option).map_err(|text| SpecError::new(SpecField::Options, text))?;
        }
        if options.input("").expose_secret().len() > MAX_INPUT_BYTES {
            let message = format!("the options are too long; keep within {MAX_INPUT_BYTES} bytes");
            return Err(SpecError::new(SpecField::Options, message));
        }
        Ok(options)
    }

    fn add(&mut self, option: &AgentOption) -> Result<(), String> {
        let AgentOption { key, value, is_secret } = option;
        let is_name = key.len() <= MAX_KEY_BYTES
            && key.starts_with(|c: char| c.is_ascii_alphabetic())
            && key.chars().all(|c| c.is_ascii_alphanumeric() || "_-.".contains(c));
        if !is_name {
            return Err("an option's key is not a name; write it as the agent's manual does, \
                        with letters, digits, `_` and `-`, and no leading dashes"
                .into());
        }
        let name = keys::canonical(key);
        let (role, text) = (keys::role(&name), value.expose_secret());
        let objection = if text.contains(may_end_a_line) {
            Some("holds a line break or a control character; give one line of text")
        } else if text.trim().is_empty() && role != Role::Secret {
            Some("is blank; give a value, or remove it")
        } else if role == Role::Locator && (*is_secret || text.len() > MAX_LOCATOR_BYTES) {
            Some("is shown in the device's address; write it in place, in up to 253 bytes")
        } else if self.0.contains_key(&name) {
            Some("is given twice, under another name or by `credentials`; keep one")
        } else {
            keys::objection(&name, text)
        };
        if let Some(objection) = objection {
            return Err(format!("the option `{key}` {objection}"));
        }
        let role = if *is_secret { Role::Secret } else { role };
        self.0.insert(name, Entry { key: key.clone(), value: value.clone(), role });
        Ok(())
    }

    /// All that the agent reads. The last value of a key wins, so the action comes last.
    pub(super) fn input(&self, action: &str) -> SecretString {
        let mut input = String::new();
        for entry in self.0.values() {
            let value = entry.value();
            // An agent strips white space, and then one pair of quotes.
            let would_change =
                value.trim() != value || (value.starts_with('"') && value.ends_with('"'));
            let quote = if would_change { "\"" } else { "" };
            input.extend([&entry.key, "=", quote, value, quote, "\n"]);
        }
        input.extend(["action=", action, "\n"]);
        input.into()
    }

    pub(super) fn keys(&self) -> impl Iterator<Item = &str> {
        self.0.values().map(|entry| entry.key.as_str())
    }

    pub(super) fn host(&self) -> Option<String> {
        self.0.get("ip").map(|ip| ip.value().to_ascii_lowercase())
    }

    /// What tells this machine from others behind the same agent, as the end of a URL.
    pub(super) fn locator(&self) -> String {
        let mut locator = String::new();
        for (name, entry) in self.with_role(Role::Locator) {
            let value = self.host().filter(|_| name == "ip").unwrap_or(entry.value().into());
            let value: String = url::form_urlencoded::byte_serialize(value.as_bytes()).collect();
            let value = value.replace("%2F", "/").replace("%3A", ":");
            locator.extend([if locator.is_empty() { "?" } else { "&" }, name, "=", &value]);
        }
        let unknown = self.with_role(Role::Unknown);
        let unknown: String =
            unknown.flat_map(|(name, it)| [name, "=", it.value(), "\n"]).collect();
        if !unknown.is_empty() {
            locator.extend(["#", &hex::encode(&digest(&SHA256, unknown.as_bytes()).as_ref()[..6])]);
        }
        locator
    }

    /// What is the same for all devices that use one login at one endpoint.
    pub(super) fn account(&self) -> impl Iterator<Item = &str> {
        let entries = self.0.iter().filter(|(name, entry)| {
            entry.role == Role::Secret || ["ip", "ipport", "username"].contains(&name.as_str())
        });
        entries.flat_map(|(name, entry)| [name.as_str(), entry.value()])
    }

    pub(super) fn has_secret(&self) -> bool {
        self.with_role(Role::Secret).next().is_some()
    }

    /// The values to take out of the agent's output, also as Python and the shell quote them.
    pub(super) fn secrets(&self) -> Secrets {
        let hidden = self.0.iter().filter(|(name, entry)| match entry.role {
            Role::Secret => true,
            Role::Unknown => entry.value().len() >= MIN_SCRUBBED_BYTES,
            // A proxy's URL may hold a login.
            Role::Setting => name.as_str() == "proxy",
            Role::Locator => false,
        });
        hidden.fold(Secrets::default(), |secrets, (_, entry)| {
            let value = entry.value();
            let python = value.replace('\\', r"\\").replace('\t', r"\t");
            (secrets.with(value).with(value.trim()))
                .with(&python.replace('\'', r"\'"))
                .with(&python)
                .with(&value.replace('\'', r#"'"'"'"#))
                .with(&value.replace('\'', r"'\''"))
        })
    }

    fn with_role(&self, role: Role) -> impl Iterator<Item = (&str, &Entry)> {
        let entries = self.0.iter().filter(move |(_, entry)| entry.role == role);
        entries.map(|(name, entry)| (name.as_str(), entry))
    }
}

/// Covers all that Python's `splitlines` splits at, and NUL, which ends a C string.
fn may_end_a_line(character: char) -> bool {
    (character.is_control() && character != '\t') || matches!(character, '\u{2028}' | '\u{2029}')
}
