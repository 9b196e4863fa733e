//! The configuration as YAML.

use fencegate_drivers::printable;

use super::machines::{Machine, MachineList, Tls};
use super::secrets::{Entry, Logins, Names};
use super::wiring::Kind;
use crate::cli::output::yaml_text;

pub fn configuration(list: &MachineList, logins: &Logins) -> String {
    whole(list, Some("listen: unix:fencegate.sock\nstate: state"), logins)
}

/// Only `credentials` and `targets`.
pub fn inventory(list: &MachineList, logins: &Logins) -> String {
    whole(list, None, logins)
}

fn whole(list: &MachineList, settings: Option<&str>, logins: &Logins) -> String {
    let mut lines: Vec<_> =
        list.left_out.iter().map(|line| comment(&format!("LEFT OUT {line}"))).collect();
    lines.extend(settings.map(Into::into));
    let sections = [("credentials", credentials(logins)), ("targets", targets(list, logins))];
    for (key, entries) in sections.into_iter().filter(|(_, entries)| !entries.is_empty()) {
        lines.push(format!("{key}:"));
        lines.extend(entries.into_iter().map(|line| format!("  {line}")));
    }
    lines.join("\n")
}

/// The lines below that key, not indented.
pub fn credentials(logins: &Logins) -> Vec<String> {
    let line = |Entry { name, values }: &Entry| {
        format!("{}: {}", yaml_text(name), mapping(values.iter().map(|(key, value)| (key, value))))
    };
    logins.all.iter().map(line).collect()
}

/// The lines below that key, not indented.
pub fn targets(list: &MachineList, logins: &Logins) -> Vec<String> {
    let mut lines = Vec::new();
    for (machine, names) in list.machines.iter().zip(&logins.of_machines) {
        target(machine, names, &mut lines);
    }
    lines
}

fn target(machine: &Machine, logins: &Names, lines: &mut Vec<String>) {
    let Machine { name, labels, identity, address, tls, addresses, links, notes, .. } = machine;
    lines.push(format!("- name: {}", yaml_text(name.as_deref().unwrap_or_default())));
    lines.extend(notes.iter().map(|note| format!("  {}", comment(note))));
    if !labels.is_empty() {
        let labels = labels.iter().map(|(key, value)| (yaml_text(key), value));
        lines.push(format!("  labels: {}", mapping(labels)));
    }
    if !identity.is_empty() {
        let uuid = identity.uuid().map(|uuid| ("uuid", uuid.to_string()));
        let serial = identity.serial().map(|serial| ("serial", serial.to_owned()));
        lines.push(format!("  identity: {}", mapping(uuid.into_iter().chain(serial))));
    }
    if !addresses.all().is_empty() {
        let all = Vec::from_iter(addresses.all().iter().map(|it| yaml_text(&it.to_string())));
        lines.push(format!("  addresses: [{}]", all.join(", ")));
    }
    lines.push("  devices:".into());
    device(address, logins.of_bmc.as_deref(), tls, lines);
    for (kind, key) in [(Kind::Outlet, "feeds"), (Kind::Port, "ports")] {
        let all = links.iter().zip(&logins.of_links).filter(|(link, _)| link.kind == kind);
        for (at, (link, login)) in all.enumerate() {
            lines.extend((at == 0).then(|| format!("  {key}:")));
            device(&link.address, Some(login), &link.tls, lines);
        }
    }
}

fn device(address: &str, login: Option<&str>, tls: &Tls, lines: &mut Vec<String>) {
    lines.push(format!("    - address: {}", yaml_text(address)));
    lines.extend(login.map(|name| format!("      credentials: {}", yaml_text(name))));
    let tls = match tls {
        Tls::Absent => return,
        Tls::Ca(file) => mapping([("ca", file)]),
        Tls::Pin(pin) => mapping([("pin", format!("sha256:{}", hex::encode(pin)))]),
        Tls::Insecure => "{insecure: true}".into(),
    };
    lines.push(format!("      tls: {tls}"));
}

/// The keys are written as they are.
fn mapping(pairs: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<str>)>) -> String {
    let pairs = pairs
        .into_iter()
        .map(|(key, value)| format!("{}: {}", key.as_ref(), yaml_text(value.as_ref())));
    format!("{{{}}}", Vec::from_iter(pairs).join(", "))
}

fn comment(text: &str) -> String {
    format!("# {}", printable(text).replace(['\u{feff}', '\u{fffe}', '\u{ffff}'], "\u{fffd}"))
}
