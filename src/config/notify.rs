//! The key `notify`, and the controller's file that has only that key.

use std::net::IpAddr;
use std::path::Path;

use reqwest::Url;

use super::credentials::secret;
use super::field::Field;
use super::files::{self, Files};
use super::report::{Mistake, Warnings};
use super::{ConfigError, yaml};
use crate::notify::{Format, Labels, Receiver, Source};
use crate::reload::Watched;

const MAX_FILE_MIB: u64 = 1;
const MAX_RECEIVERS: usize = 16;
const MAX_LABELS: usize = 16;
pub(super) const KEYS: &[&str] = &["url", "urlFile", "urlEnv", "format", "events", "labels", "tls"];
pub(super) const FORMATS: &[(&str, Format)] =
    &[("json", Format::Json), ("slack", Format::Slack), ("alertmanager", Format::Alertmanager)];
const ALERTS_PATH: &str = "/api/v2/alerts";

/// The controller's receivers, and the warnings. Even if it fails, `watched` has all that it read.
pub fn load(
    path: &Path,
    watched: &mut Watched,
) -> Result<(Vec<Receiver>, Vec<String>), ConfigError> {
    let file = fencegate_drivers::printable(&path.to_string_lossy());
    let unreadable = |cause: String| {
        ConfigError(format!("{file}: {cause}; give the path of a readable YAML file"))
    };
    let bytes = watched.read(path, MAX_FILE_MIB).map_err(unreadable)?;
    let files = Files::beside(path).map_err(|error| unreadable(error.to_string()))?;
    let mut warnings = Warnings::default();
    files.watched.replace(std::mem::take(watched));
    let receivers = files::decode(bytes).and_then(|text| {
        let root = yaml::parse(&text)?;
        let section = Field::root(&root).section(&["notify"])?;
        read(section.filled("notify"), Source::Controller, &files, &mut warnings)
    });
    *watched = files.watched.take();
    let receivers = receivers.map_err(|mistake| ConfigError(mistake.in_file(&file)))?;
    Ok((receivers, warnings.list(&file, |warning| warning.in_file(&file))))
}

pub(super) fn read(
    field: Option<Field>,
    source: Source,
    files: &Files,
    warnings: &mut Warnings,
) -> Result<Vec<Receiver>, Mistake> {
    let Some(field) = field else { return Ok(Vec::new()) };
    let entries = field.list()?;
    if entries.len() > MAX_RECEIVERS {
        let predicate = format!("has more than {MAX_RECEIVERS} receivers");
        return Err(field.mistake(predicate, "send to an Alertmanager, and let it pass them on"));
    }
    entries.into_iter().map(|entry| receiver(entry, source, files, warnings)).collect()
}

fn receiver(
    field: Field,
    source: Source,
    files: &Files,
    warnings: &mut Warnings,
) -> Result<Receiver, Mistake> {
    let section = field.section(KEYS)?;
    let format = section.read("format", |it| it.choice(FORMATS))?.unwrap_or(Format::Json);
    let (key, url_field) = section
        .one_of(&["url", "urlFile", "urlEnv"])?
        .ok_or_else(|| field.mistake("lacks `url`", "give the webhook's, or `urlFile`"))?;
    let url = url(url_field, &secret(key, url_field, files)?, format, warnings)?;
    let authorities = section.read("tls", |tls| {
        if url.scheme() != "https" {
            return Err(tls.mistake("is beside a URL without TLS", "write https"));
        }
        let remedy = "name the authority that signed the receiver's certificate";
        files.certificates(tls.section(&["ca"])?.need("ca", remedy)?)
    })?;
    let known = Vec::from_iter(source.events().iter().map(|event| (event.word(), *event)));
    let events = match section.get("events") {
        Some(list) => {
            list.one_or_more()?.iter().map(|it| it.choice(&known)).collect::<Result<_, _>>()?
        }
        None => source.events().iter().copied().filter(|event| event.is_default()).collect(),
    };
    let labels = section.filled("labels").map(labels).transpose()?.unwrap_or_default();
    Ok(Receiver { url, format, events, labels, authorities })
}

/// No message quotes any part of it.
fn url(field: Field, text: &str, format: Format, warnings: &mut Warnings) -> Result<Url, Mistake> {
    let is_web = |url: &Url| matches!(url.scheme(), "http" | "https");
    let mut url = Url::parse(text).ok().filter(is_web).ok_or_else(|| {
        field.mistake("does not give a web address", "give one that starts with https://")
    })?;
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    let is_local = host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
    // Alertmanager's is usually plain, and no secret.
    let may_be_secret = format != Format::Alertmanager || url.password().is_some();
    if url.scheme() == "http" && !is_local && may_be_secret {
        warnings.add(field.mistake("is plaintext, so anyone on the network sees it", "use https"));
    }
    if format == Format::Alertmanager {
        let prefix = url.path().trim_end_matches('/').trim_end_matches(ALERTS_PATH).to_owned();
        url.set_path(&(prefix + ALERTS_PATH));
    }
    Ok(url)
}

fn labels(field: Field) -> Result<Labels, Mistake> {
    let labels = field.labels()?;
    let is_allowed = |name: &String| {
        name.starts_with(|c: char| c.is_ascii_alphabetic())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
            && !Format::OWN_LABELS.contains(&name.as_str())
    };
    if labels.len() > MAX_LABELS || !labels.keys().all(is_allowed) {
        let remedy = format!(
            "give up to {MAX_LABELS} names of letters, digits and `_`, and none of `{}`",
            Format::OWN_LABELS.join("`, `")
        );
        return Err(field.mistake("cannot be an alert's", remedy));
    }
    Ok(labels)
}
