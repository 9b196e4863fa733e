//! The configuration's JSON Schema, for editors and for the chart.
//!
//! The keys of the larger sections are the parser's own lists. Each takes one value unless this
//! file gives it another shape. `tests/e2e/schema/` compares the result with the parser. The
//! chart walks it in a template, so it has no `$ref`, and no alternatives above a single value.

use fencegate_drivers::Provider;
use serde_json::{Map, Value, json};

use super::{barriers, credentials, devices, notify, providers, state, targets, timing};
use crate::notify::Source;

pub fn schema() -> Value {
    let client = section(
        &["name"],
        [("role", words(&["viewer", "fencer", "admin"])), ("selector", labels())],
    );
    let budget = section(&["maxOff"], [("selector", labels())]);
    let tls = ["cert", "key", "clientCa"];
    let mut login = section(&credentials::keys(), []);
    login["dependencies"] = json!({"certFile": ["keyFile"], "keyFile": ["certFile"]});
    let mut root = section(
        super::KEYS,
        [
            ("listen", about("unix:PATH or IP:PORT", one_or_more(text()))),
            ("metrics", about("IP:PORT for metrics, health and readiness", text())),
            ("kdump", about("IP:PORT for the UDP messages of a crash dump", text())),
            ("state", about("Where holds, budgets and history are kept", state())),
            ("tls", about("The gateway's PEM files", needs(&tls, section(&tls, [])))),
            (
                "clients",
                about("Who may call over TCP", or_blank(list(needs(&["name", "role"], client)))),
            ),
            ("defaults", about("Timing for all targets", or_blank(timed(section(&[], []))))),
            (
                "budgets",
                about("How many machines may be off at once", list(needs(&["maxOff"], budget))),
            ),
            (
                "include",
                about(
                    "More files or folders of targets and credentials",
                    or_blank(one_or_list(text())),
                ),
            ),
            ("credentials", about("Logins for devices, by name", or_blank(named(login)))),
            ("targets", about("The machines", or_blank(list(target())))),
            (
                "providers",
                about(
                    "Hypervisors and clouds whose machines need no entry",
                    or_blank(list(provider())),
                ),
            ),
            (
                "storage",
                about("Ceph clusters that can cut a machine off", or_blank(one_or_list(storage()))),
            ),
            ("notify", about("Webhooks to tell of offs and faults", or_blank(list(receiver())))),
        ],
    );
    root["$schema"] = json!("http://json-schema.org/draft-07/schema#");
    root["title"] = json!("fencegate configuration");
    root["dependencies"] = json!({"listen": ["state"], "tls": ["listen"]});
    root
}

fn state() -> Value {
    let mut tls = needs(&["ca"], section(&["ca", "cert", "key"], []));
    tls["dependencies"] = json!({"cert": ["key"], "key": ["cert"]});
    let etcd = section(state::ETCD_KEYS, [("endpoints", one_or_more(text())), ("tls", tls)]);
    let kubernetes = needs(&["namespace"], section(&["namespace"], []));
    or_text(section(&[], [("etcd", needs(&["endpoints"], etcd)), ("kubernetes", kubernetes)]))
}

fn target() -> Value {
    let port = needs(&["address"], section(barriers::PORT_KEYS, [("rateLimit", rate_limit())]));
    let shapes = [
        ("name", about("What callers use; in Kubernetes, the Node's name", text())),
        ("labels", or_blank(labels())),
        ("identity", identity()),
        (
            "addresses",
            about("Every IP address of the machine itself", or_blank(one_or_list(text()))),
        ),
        ("devices", about("The ways to its power, in order", list(device()))),
        ("feeds", about("All the outlets that supply it", list(device()))),
        ("ports", about("All its switch ports", or_blank(one_or_list(port)))),
    ];
    needs(&["name", "devices"], timed(section(targets::KEYS, shapes)))
}

fn device() -> Value {
    let shapes = [
        ("address", about("Its scheme picks the driver, as in redfish://bmc-1.example", text())),
        ("credentials", about("A name from the top-level credentials", text())),
        ("tls", trust()),
        ("ssh", section(&["knownHosts"], [("pin", one_or_more(text()))])),
        ("identity", identity()),
        ("rateLimit", rate_limit()),
        ("chassisCheck", boolean()),
        ("options", about("A fence agent's", named(or_text(section(&["file", "env"], []))))),
    ];
    needs(&["address"], section(devices::KEYS, shapes))
}

fn provider() -> Value {
    let scope = section(&Vec::from_iter(Provider::scope_keys().map(|key| key.name)), []);
    let shapes = [
        ("tls", trust()),
        ("rateLimit", rate_limit()),
        ("scope", scope),
        ("labels", or_blank(labels())),
    ];
    needs(&["address", "scope"], timed(section(providers::KEYS, shapes)))
}

fn storage() -> Value {
    let shapes = [
        ("monitors", or_blank(one_or_list(text()))),
        ("csiDrivers", one_or_more(text())),
        ("selector", labels()),
    ];
    needs(&["address", "fsid", "csiDrivers"], section(barriers::STORAGE_KEYS, shapes))
}

fn receiver() -> Value {
    let events = Vec::from_iter(Source::Gateway.events().iter().map(|event| event.word()));
    let shapes = [
        ("format", words(&Vec::from_iter(notify::FORMATS.iter().map(|(word, _)| *word)))),
        ("events", one_or_more(words(&events))),
        ("labels", or_blank(labels())),
        ("tls", needs(&["ca"], section(&["ca"], []))),
    ];
    section(notify::KEYS, shapes)
}

fn identity() -> Value {
    let mut identity = or("string", section(&["uuid", "serial"], []));
    identity["pattern"] = json!(in_any_case(&["unchecked"]));
    about("As the operating system reports it, or `unchecked`", identity)
}

fn trust() -> Value {
    section(&["ca"], [("pin", one_or_more(text())), ("insecure", boolean())])
}

fn rate_limit() -> Value {
    needs(&["perSecond"], section(&["perSecond", "burst"], []))
}

fn timed(mut section: Value) -> Value {
    for key in timing::KEYS {
        section["properties"][key] = match *key {
            "confirm" => words(&["any", "all"]),
            _ => about("A duration, such as 500ms, 1.5s or 2m", json!({"type": ["string"]})),
        };
    }
    section
}

/// A mapping with no other keys than these.
fn section<const N: usize>(keys: &[&str], shapes: [(&str, Value); N]) -> Value {
    let mut properties = Map::new();
    for (key, shape) in keys.iter().map(|key| (*key, text())).chain(shapes) {
        properties.insert(key.into(), shape);
    }
    json!({"type": ["object"], "additionalProperties": false, "properties": properties})
}

/// The parser takes `007` and `no` as they were typed.
fn text() -> Value {
    json!({"type": ["string", "number", "boolean"]})
}

fn boolean() -> Value {
    json!({"type": ["boolean", "string"], "pattern": in_any_case(&["true", "false", "yes", "no"])})
}

/// Editors offer the examples.
fn words(words: &[&str]) -> Value {
    json!({"type": ["string"], "pattern": in_any_case(words), "examples": words})
}

fn in_any_case(words: &[&str]) -> String {
    let letter = |c: char| format!("[{c}{}]", c.to_ascii_uppercase());
    let words = words.iter().map(|word| String::from_iter(word.chars().map(letter)));
    format!("^({})$", Vec::from_iter(words).join("|"))
}

fn labels() -> Value {
    named(text())
}

/// A mapping whose keys the file chooses.
fn named(value: Value) -> Value {
    json!({"type": ["object"], "additionalProperties": value})
}

fn list(entry: Value) -> Value {
    json!({"type": ["array"], "items": entry})
}

/// A list, or its only entry.
fn one_or_list(entry: Value) -> Value {
    let mut either = or("array", entry.clone());
    either["items"] = entry;
    either
}

fn one_or_more(entry: Value) -> Value {
    let mut either = one_or_list(entry);
    either["minItems"] = json!(1);
    either
}

fn or_text(shape: Value) -> Value {
    or("string", or("number", or("boolean", shape)))
}

fn or_blank(shape: Value) -> Value {
    or("null", shape)
}

fn or(kind: &str, mut shape: Value) -> Value {
    if let Some(kinds) = shape["type"].as_array_mut() {
        kinds.push(kind.into());
    }
    shape
}

fn needs(keys: &[&str], mut section: Value) -> Value {
    section["required"] = json!(keys);
    section
}

fn about(description: &str, mut shape: Value) -> Value {
    shape["description"] = json!(description);
    shape
}
