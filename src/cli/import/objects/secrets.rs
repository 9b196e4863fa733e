//! The Secrets among the objects.

use std::collections::HashMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use super::{Object, clip};
use crate::cli::import::machines::{Machine, Password};

/// Many machines may name one Secret, and each decodes it anew. No usable value is longer.
const MAX_ENTRY_BYTES: usize = 8_192;

pub struct Secrets<'a> {
    /// By namespace and name.
    all: HashMap<(&'a str, &'a str), &'a Object>,
    /// The flags give a login to a machine whose Secret is missing.
    has_stand_in: bool,
}

impl<'a> Secrets<'a> {
    pub fn new(objects: &'a [Object], has_stand_in: bool) -> Self {
        let secrets = objects.iter().filter(|object| object.kind == "Secret");
        Self { all: secrets.map(|it| ((it.namespace(), it.name()), it)).collect(), has_stand_in }
    }

    pub fn find<'s>(&'s self, namespace: &'s str, name: &'s str) -> Option<&'s Object> {
        self.all.get(&(namespace, name)).copied()
    }

    /// Gives the machine the `username` and `password` of a Secret, if it names one.
    pub fn log_in(&self, machine: &mut Machine, namespace: &str, name: &str) -> Result<(), String> {
        match self.find(namespace, name) {
            Some(secret) => {
                machine.username = Some(entry(secret, "username")?);
                machine.password = Some(Password::from_input(&entry(secret, "password")?));
            }
            None if name.is_empty() => {}
            None if self.has_stand_in => {
                let note = "its Secret is not in the input, so --password-file is used";
                machine.notes.push(note.into());
            }
            None => return Err(missing(name) + ", or pass --username and --password-file"),
        }
        Ok(())
    }
}

pub fn missing(name: &str) -> String {
    let name = clip(name);
    format!(
        "its Secret `{name}` is not in the input; add what `kubectl get secrets -o yaml` prints"
    )
}

pub fn keys(secret: &Object) -> impl Iterator<Item = &String> {
    let parts = ["data", "stringData"].into_iter().filter_map(|it| secret.body[it].as_object());
    parts.flat_map(|part| part.keys())
}

/// Trimmed, as Metal3 does.
pub fn entry(secret: &Object, key: &str) -> Result<String, String> {
    fn short(value: &Value) -> Option<&str> {
        value.as_str().filter(|text| text.len() <= MAX_ENTRY_BYTES)
    }
    let decoded = || {
        let encoded: String = short(&secret.body["data"][key])?.split_whitespace().collect();
        String::from_utf8(BASE64_STANDARD.decode(encoded).ok()?).ok()
    };
    let text = match &secret.body["stringData"][key] {
        Value::Null => decoded(),
        plain => short(plain).map(Into::into),
    };
    text.map(|text| text.trim().to_owned()).filter(|text| !text.is_empty()).ok_or_else(|| {
        format!(
            "its Secret `{}` has no usable `{key}`; give it as base64 in `data`, \
             or in quotes in `stringData`",
            clip(secret.name())
        )
    })
}
