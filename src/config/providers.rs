//! The key `providers`.

use std::sync::Arc;

use fencegate_drivers::{Identity, Registry, Scope};

use super::devices::{DeviceReader, blame};
use super::field::Field;
use super::report::Mistake;
use super::timing::{self, Settings};
use crate::inventory::{Device, Provider, Target};

pub const KEYS: &[&str] =
    &["address", "credentials", "tls", "rateLimit", "endpoint", "scope", "labels"];
const MAX_PROVIDERS: usize = 256;

pub fn read(
    field: Field,
    defaults: &Settings,
    reader: &mut DeviceReader,
    registry: &mut Registry,
) -> Result<Vec<Provider>, Mistake> {
    let entries = field.list()?;
    if entries.len() > MAX_PROVIDERS {
        let remedy = format!("list at most {MAX_PROVIDERS}");
        return Err(field.mistake(format!("has {} entries", entries.len()), remedy));
    }
    let provider = |field: Field| {
        let section = field.section(&[KEYS, timing::KEYS].concat())?;
        let settings = Settings::read(&section)?;
        settings.check(defaults)?;
        let labels = section.filled("labels").map(Field::labels).transpose()?.unwrap_or_default();
        let mut spec = reader.spec(&section, "vsphere://vcenter.example")?;
        let (scope, scope_text) = scope(section.need("scope", &scope_forms())?)?;
        spec.scope = Some(scope);
        let address = spec.address.trim().to_owned();
        let account = section.read("credentials", Field::text)?.unwrap_or_default();
        let key = format!("{address} {account} {scope_text}");
        let provider =
            registry.open_provider(spec).map_err(|error| blame(error, field, &section))?;

        let (timing, own_labels) = (settings.over(defaults), Arc::new(labels.clone()));
        let open = move |name: &str| {
            let driver = provider.open(name)?;
            let devices = vec![Device { driver, identity: None, identity_unchecked: false }];
            Some(Target {
                name: name.into(),
                labels: Arc::clone(&own_labels),
                identity: Identity::default(),
                timing: timing(&devices),
                devices,
                feeds: Vec::new(),
                addresses: Vec::new(),
                barriers: Vec::new(),
                confirm_all: false,
            })
        };
        Ok(Provider { address, key, labels, open: Arc::new(open) })
    };
    entries.into_iter().map(provider).collect()
}

/// The scope, and its text as `KEY=VALUE`.
fn scope(field: Field) -> Result<(Scope, String), Mistake> {
    let keys = Vec::from_iter(fencegate_drivers::Provider::scope_keys());
    let names = Vec::from_iter(keys.iter().map(|key| key.name));
    let unclear = || field.mistake("does not name one scope", scope_forms());
    let section = field.entries().map_err(|_| unclear()).and_then(|_| field.section(&names))?;
    let (name, value) = section.one_of(&names)?.ok_or_else(unclear)?;
    let text = value.text()?.trim().to_owned();
    if text.is_empty() {
        return Err(value.mistake("is blank", scope_forms()));
    }
    let key = keys.iter().find(|key| key.name == name).ok_or_else(unclear)?;
    let shown = format!("{name}={text}");
    Ok(((key.parse)(text), shown))
}

/// The remedy for a scope that is missing or unclear.
fn scope_forms() -> String {
    let keys = fencegate_drivers::Provider::scope_keys();
    let forms = Vec::from_iter(keys.map(|key| format!("{{{}: {}}}", key.name, key.example)));
    format!("write `scope: {}`", forms.join("` or `"))
}
