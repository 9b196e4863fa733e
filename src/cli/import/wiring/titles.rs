//! What the names of the columns about a machine's outlets, ports and own addresses mean.
//!
//! Every letter of a name must be accounted for, so `port speed` and `PDU model` mean nothing.

use super::{Kind, Secret};

/// Longer ones come before those that they begin with. A plural means the same.
const WORDS: [&str; 20] = [
    "pdu",
    "outlet",
    "switch",
    "port",
    "node",
    "hostname",
    "host",
    "os",
    "internal",
    "ip",
    "address",
    "url",
    "username",
    "user",
    "login",
    "password",
    "privacy",
    "priv",
    "community",
    "snmp",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    /// The PDU or switch. A bare `PDU` is often only its nickname, so an address wins over it.
    Device {
        is_address: bool,
    },
    /// The outlet or port.
    Socket,
    Username,
    Secret(Secret),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Meaning {
    OwnAddress,
    Link(Kind, Part),
    /// It is not used, since it could mean two things. This says what to call it.
    Ambiguous(&'static str),
}

#[derive(Clone, Debug)]
pub struct Title {
    pub meaning: Meaning,
    /// The number or letter that ties `PDU A` to `outlet A`.
    pub slot: Option<String>,
}

pub fn interpret(title: &str) -> Option<Title> {
    let text: String = title.to_lowercase().chars().filter(|c| c.is_alphanumeric()).collect();
    let (words, slot) = split(&text)?;
    let meaning = match words[..] {
        ["address"] if text.starts_with("addresses") => Meaning::OwnAddress,
        ["node" | "host" | "os" | "internal", ref rest @ ..] if is_ip(rest) => Meaning::OwnAddress,
        _ if is_ip(&words) => Meaning::Ambiguous("`node IP` if it is the machine's own address"),
        ["port"] if text == "port" => Meaning::Ambiguous("`switch port` if it is the machine's"),
        ["pdu", "port"] => Meaning::Ambiguous("`outlet` if it is the machine's outlet"),
        ["outlet"] | ["pdu", "outlet"] => Meaning::Link(Kind::Outlet, Part::Socket),
        ["port"] | ["switch", "port"] => Meaning::Link(Kind::Port, Part::Socket),
        ["pdu", ref rest @ ..] => Meaning::Link(Kind::Outlet, of_device(rest)?),
        ["switch", ref rest @ ..] => Meaning::Link(Kind::Port, of_device(rest)?),
        _ => return None,
    };
    Some(Title { meaning, slot })
}

/// Whether the column is clearly about a PDU or a switch.
pub fn is_about_a_link(title: &str) -> bool {
    interpret(title).is_some_and(|title| matches!(title.meaning, Meaning::Link(..)))
}

/// `outlet 3 (UPS)` becomes `outlet 3`.
pub fn without_remarks(title: &str) -> String {
    title.split(['(', ')', '[', ']']).step_by(2).collect()
}

/// The links that a column which is not understood may add to, or pick another unit of.
pub fn may_change(title: &str) -> Option<Kind> {
    let text = title.to_lowercase();
    let has = |words: &[&str]| words.iter().any(|word| text.contains(word));
    let picks_a_unit = has(&["unit", "bank", "member", "module", "chain"]);
    match interpret(&without_remarks(title)).map(|title| title.meaning) {
        _ if text.starts_with("label:") => None,
        Some(Meaning::Link(kind, Part::Socket)) => Some(kind),
        _ if has(&["outlet", "receptacle"]) || (has(&["pdu"]) && picks_a_unit) => {
            Some(Kind::Outlet)
        }
        _ if has(&["stack", "switch"]) && picks_a_unit => Some(Kind::Port),
        _ => None,
    }
}

fn is_ip(words: &[&str]) -> bool {
    matches!(words, ["ip"] | ["address"] | ["ip", "address"])
}

fn of_device(words: &[&str]) -> Option<Part> {
    Some(match words.strip_prefix(&["snmp"]).unwrap_or(words) {
        _ if words.is_empty() => Part::Device { is_address: false },
        ["host" | "hostname" | "url"] => Part::Device { is_address: true },
        rest if is_ip(rest) => Part::Device { is_address: true },
        ["username" | "user" | "login"] => Part::Username,
        ["password"] => Part::Secret(Secret::Password),
        ["privacy" | "priv", "password"] => Part::Secret(Secret::PrivacyPassword),
        ["community"] => Part::Secret(Secret::Community),
        _ => return None,
    })
}

fn split(mut rest: &str) -> Option<(Vec<&'static str>, Option<String>)> {
    let (mut words, mut slot) = (Vec::new(), None);
    while !rest.is_empty() {
        if let Some((word, after)) = WORDS.iter().find_map(|it| Some((*it, rest.strip_prefix(it)?)))
        {
            words.push(word);
            let ending = if matches!(word, "switch" | "address") { "es" } else { "s" };
            rest =
                after.strip_prefix(ending).filter(|_| !after.starts_with("snmp")).unwrap_or(after);
            continue;
        }
        let digits = rest.bytes().take_while(u8::is_ascii_digit).count();
        let length = if rest.starts_with(['a', 'b', 'c', 'd']) { 1 } else { digits };
        if !(1..=2).contains(&length) || slot.is_some() {
            return None;
        }
        let (own, after) = rest.split_at(length);
        (slot, rest) = (Some(own.to_owned()), after);
    }
    Some((words, slot))
}
