//! The key `credentials`.

use std::collections::BTreeMap;

use fencegate_drivers::{CredentialKeys, Credentials, KeyKind, Registry, Setting};

use super::field::{Field, Named, Section, Unique};
use super::files::Files;
use super::report::{Mistake, suggest};
use super::stand_ins::StandIns;
use super::yaml::{QUOTE_IT, Value};

const MAX_SECRET_BYTES: usize = 4096;
/// The backends declare the others.
const COMMON_KEYS: &[&str] = &[
    "username",
    "password",
    "passwordFile",
    "passwordEnv",
    "secretDir",
    "sshKeyFile",
    "certFile",
    "keyFile",
];

/// The credentials by name.
#[derive(Default)]
pub struct Keyring(BTreeMap<String, Credentials>);

impl Keyring {
    /// The credentials that a device names.
    pub fn find(&self, field: Field) -> Result<Credentials, Mistake> {
        let define = "define them under the top-level `credentials`, and give their name here";
        let name = field.text().map_err(|_| field.mistake("is not a name", define))?;
        self.0.get(name).cloned().ok_or_else(|| {
            let names: Vec<_> = self.0.keys().map(String::as_str).collect();
            let remedy = if names.is_empty() { define.into() } else { suggest(name, &names) };
            field.mistake("names unknown credentials", remedy)
        })
    }
}

/// Takes the key `credentials` of each file.
pub fn read(fields: &[Field], files: &Files) -> Result<Keyring, Mistake> {
    let (mut keyring, mut names) = (Keyring::default(), Unique::default());
    for field in fields {
        for Named { name, field } in field.entries()? {
            names.claim_among(&files.documents.borrow(), name, field)?;
            keyring.0.insert(name.to_owned(), entry(field, files)?);
        }
    }
    Ok(keyring)
}

/// Those of one entry.
pub fn keys() -> Vec<&'static str> {
    let declared = Registry::credential_keys().flatten().map(|(name, _)| *name);
    COMMON_KEYS.iter().copied().chain(declared).collect()
}

fn entry(field: Field, files: &Files) -> Result<Credentials, Mistake> {
    let section = field.section(&keys())?;
    let in_folder = |field: Field, name: &str| {
        from_outside(field, &files.text_at(field, files.path(field)?.join(name))?)
    };
    let username = match section.one_of(&["username", "secretDir"])? {
        None => None,
        Some(("username", field)) => Some(one_line(field, field.text()?)?),
        Some((_, field)) => Some(in_folder(field, "username")?),
    };
    let password =
        match section.one_of(&["password", "passwordFile", "passwordEnv", "secretDir"])? {
            None => None,
            Some(("secretDir", field)) => Some(in_folder(field, "password")?),
            Some((key, field)) => Some(secret(key, field, files)?),
        };
    let mut credentials = Credentials::default();
    credentials.username = username;
    credentials.password = password.map(Into::into);
    let key = |field| Ok((&*files.text(field)?).into());
    credentials.ssh_key = section.read("sshKeyFile", key)?;
    if section.get("certFile").or(section.get("keyFile")).is_some() {
        let both = "a client certificate needs both `certFile` and `keyFile`";
        credentials.certificates = files.certificates(section.need("certFile", both)?)?;
        credentials.certificate_key = Some(key(section.need("keyFile", both)?)?);
    }
    for keys in Registry::credential_keys() {
        credentials.settings.extend(setting(keys, &section, files)?);
    }
    if files.stand_ins.is_some() {
        StandIns::fit(&mut credentials);
    }
    Ok(credentials)
}

/// Reads whichever of a backend's alternative `keys` is present.
fn setting(
    keys: CredentialKeys,
    section: &Section,
    files: &Files,
) -> Result<Option<(&'static str, Setting)>, Mistake> {
    let names = Vec::from_iter(keys.iter().map(|(name, _)| *name));
    let Some((given, field)) = section.one_of(&names)? else { return Ok(None) };
    let read = |&(name, kind): &(&'static str, KeyKind)| {
        let setting = match kind {
            KeyKind::Line => Setting::Text(one_line(field, field.text()?)?.into()),
            KeyKind::Secret => Setting::Text(secret(name, field, files)?.into()),
            KeyKind::FileText => Setting::Text((&*files.text(field)?).into()),
            KeyKind::Path => Setting::Path(files.path(field)?),
        };
        Ok((name, setting))
    };
    keys.iter().find(|(name, _)| *name == given).map(read).transpose()
}

/// The secret under a key such as `password`, `passwordFile` or `passwordEnv`.
pub fn secret(key: &str, field: Field, files: &Files) -> Result<String, Mistake> {
    if key.ends_with("File") {
        from_outside(field, &files.text(field)?)
    } else if key.ends_with("Env") {
        from_outside(field, &variable(field, files)?)
    } else {
        inline(field)
    }
}

/// A wrong password locks the account, so one that YAML may have altered is refused.
pub fn inline(field: Field) -> Result<String, Mistake> {
    match field.value() {
        Value::Text { text, trimmed: false } => one_line(field, text),
        _ => Err(field.mistake("is missing, or YAML takes some of it for syntax", QUOTE_IT)),
    }
}

pub fn variable(field: Field, files: &Files) -> Result<String, Mistake> {
    let name = field.text()?;
    files.variable(field)?.ok_or_else(|| {
        // The name is quoted only if it looks like a variable's: it may be a misplaced password.
        let conventional = name.contains('_')
            && name.chars().all(|c| c.is_ascii_uppercase() || c.is_ascii_digit() || c == '_');
        let shown = if conventional { name } else { "a variable" };
        let remedy = "set it in the gateway's environment, and give its name without `$`";
        field.mistake(format!("names {shown}, which is not set or not UTF-8"), remedy)
    })
}

/// A secret from a file or a variable. An empty one is refused, since it was never filled in.
pub fn from_outside(field: Field, text: &str) -> Result<String, Mistake> {
    Some(one_line(field, text)?)
        .filter(|secret| !secret.is_empty())
        .ok_or_else(|| field.mistake("leads to an empty value", "put the secret there"))
}

pub fn one_line(field: Field, text: &str) -> Result<String, Mistake> {
    let line = text.trim_end_matches(['\r', '\n']);
    if !is_one_line(line) {
        let remedy =
            format!("give the secret alone, on one line of up to {MAX_SECRET_BYTES} bytes");
        return Err(
            field.mistake("is too long, or has several lines or control characters", remedy)
        );
    }
    Ok(line.to_owned())
}

pub fn is_one_line(secret: &str) -> bool {
    secret.len() <= MAX_SECRET_BYTES && !secret.contains(|c: char| c.is_control() && c != '\t')
}
