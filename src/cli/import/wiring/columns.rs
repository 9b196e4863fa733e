//! Reads a machine's outlets, ports and own addresses from its row.
//!
//! A list that lacks one outlet or port would prove a live machine off or isolated, so a row is
//! taken whole or not at all, and these columns count only once their devices have a login.

use std::net::Ipv6Addr;

use super::titles::{Meaning, Part, Title, interpret, may_change};
use super::{Kind, Link, Login, MAX_ENTRIES, Secret};
use crate::cli::import::Sources;
use crate::cli::import::machines::{Machine, Password};
use crate::config;

pub const MAX_SHOWN_TITLE: usize = 60;

struct Column {
    index: usize,
    name: String,
    title: Title,
}

#[derive(Default)]
pub struct Columns {
    used: Vec<Column>,
    /// Those that are passed over, each with what would make it count.
    remarks: Vec<(usize, String)>,
    /// Those that are not understood, and may change these links.
    doubtful: Vec<(usize, String, Kind)>,
    /// A column holds secrets, even if it is not used.
    pub has_secrets: bool,
}

impl Columns {
    /// `titles` are those that say nothing about the BMC, with their places.
    pub fn new<'a>(
        titles: impl Iterator<Item = (usize, &'a str)>,
        args: &Sources,
    ) -> Result<Self, String> {
        let known = |(index, name): (usize, &str)| {
            Some(Column {
                index,
                name: name.chars().take(MAX_SHOWN_TITLE).collect(),
                title: interpret(name)?,
            })
        };
        let (all, unknown): (Vec<_>, Vec<_>) = titles.partition(|it| interpret(it.1).is_some());
        let all: Vec<_> = all.into_iter().filter_map(known).collect();
        let doubtful = unknown.into_iter().filter_map(|(index, name)| {
            Some((index, name.chars().take(MAX_SHOWN_TITLE).collect(), may_change(name)?))
        });
        let has_secret = |kind| {
            let mut parts = all.iter().filter_map(|it| it.part(kind));
            parts.any(|part| matches!(part, Part::Secret(_)))
        };
        let lacking =
            Kind::ALL.map(|it| (!has_secret(it) && it.login_folder(args).is_none()).then_some(it));
        let mut columns =
            Self { has_secrets: Kind::ALL.into_iter().any(has_secret), ..Self::default() };
        columns.doubtful = doubtful.collect();
        for column in all {
            let remedy = match column.title.meaning {
                Meaning::Ambiguous(name) => format!("it could mean two things; call it {name}"),
                Meaning::Link(kind, _) if lacking.contains(&Some(kind)) => kind.needs_login(),
                _ => {
                    columns.add(column)?;
                    continue;
                }
            };
            columns
                .remarks
                .push((column.index, format!("`{}` is not used: {remedy}", column.name)));
        }
        Ok(columns)
    }

    fn add(&mut self, column: Column) -> Result<(), String> {
        let Title { meaning, slot } = &column.title;
        let twin =
            self.used.iter().find(|it| (&it.title.meaning, &it.title.slot) == (meaning, slot));
        if let Some(twin) = twin.filter(|_| *meaning != Meaning::OwnAddress) {
            return Err(format!(
                "the columns `{}` and `{}` mean the same; number them, as in `PDU 1` and `outlet 1`",
                twin.name, column.name
            ));
        }
        self.used.push(column);
        Ok(())
    }

    pub fn uses(&self, index: usize) -> bool {
        self.used.iter().any(|column| column.index == index)
    }

    pub fn remarks(&self) -> &[(usize, String)] {
        &self.remarks
    }

    /// `cells` are the row's, trimmed.
    pub fn fill(&self, machine: &mut Machine, cells: &[&str]) -> Result<(), String> {
        let row = Row { columns: &self.used, cells };
        let own = self.used.iter().filter(|it| it.title.meaning == Meaning::OwnAddress);
        for column in own {
            for text in row.items(column).flat_map(str::split_whitespace) {
                match config::parse_address(text) {
                    Ok(address) => machine.addresses.add(address),
                    Err(cause) => {
                        machine.addresses.spoil(format!("one in `{}` {cause}", column.name))
                    }
                }
            }
        }
        for kind in Kind::ALL {
            let links = row.links(kind)?;
            let is_filled = |index: usize| cells.get(index).is_some_and(|cell| !cell.is_empty());
            let doubt =
                self.doubtful.iter().find(|(index, _, of)| *of == kind && is_filled(*index));
            if let Some((_, name, _)) = doubt.filter(|_| !links.is_empty()) {
                return Err(format!(
                    "`{name}` may change which {0}s are its own; if so, give each {0}'s whole \
                     address in a column `{0} 1`, `{0} 2`, and if not, put `label:` before its title",
                    kind.socket()
                ));
            }
            machine.links.extend(links);
        }
        Ok(())
    }
}

impl Column {
    fn part(&self, of: Kind) -> Option<Part> {
        match self.title.meaning {
            Meaning::Link(kind, part) if kind == of => Some(part),
            _ => None,
        }
    }
}

struct Row<'a> {
    columns: &'a [Column],
    cells: &'a [&'a str],
}

impl<'a> Row<'a> {
    fn cell(&self, column: &Column) -> &'a str {
        self.cells.get(column.index).copied().unwrap_or_default()
    }

    fn items(&self, column: &Column) -> impl Iterator<Item = &'a str> + use<'a> {
        let items = self.cell(column).split([',', ';', '|', '\n']).map(str::trim);
        items.filter(|item| !item.is_empty())
    }

    /// The column of the first of `parts` that this slot has; or else one that all slots share.
    fn find(&self, kind: Kind, parts: &[Part], slot: &Option<String>) -> Option<&'a Column> {
        let mut wanted =
            [slot, &None].into_iter().flat_map(|it| parts.iter().map(move |part| (it, part)));
        wanted.find_map(|(slot, part)| {
            self.columns.iter().find(|it| it.part(kind) == Some(*part) && it.title.slot == *slot)
        })
    }

    fn links(&self, kind: Kind) -> Result<Vec<Link>, String> {
        const DEVICE: [Part; 2] =
            [Part::Device { is_address: true }, Part::Device { is_address: false }];
        let (mut links, mut served) = (Vec::new(), Vec::new());
        let sockets = self.columns.iter().filter(|it| it.part(kind) == Some(Part::Socket));
        for column in sockets.filter(|it| self.items(it).next().is_some()) {
            let device = self.find(kind, &DEVICE, &column.title.slot);
            served.extend(device.map(|it| &it.title.slot));
            let devices: Vec<_> = device.into_iter().flat_map(|it| self.items(it)).collect();
            let sockets: Vec<_> = self.items(column).collect();
            if devices.len() > 1 && devices.len() != sockets.len() {
                return Err(format!(
                    "`{}` does not have one {} for each {}; list them in the same order",
                    column.name,
                    kind.socket(),
                    kind.device()
                ));
            }
            if links.len() + sockets.len() > MAX_ENTRIES {
                return Err(format!(
                    "it has over {MAX_ENTRIES} {}s; list only its own",
                    kind.socket()
                ));
            }
            for (at, socket) in sockets.into_iter().enumerate() {
                let address = address(kind, devices.get(at).or(devices.first()).copied(), socket)
                    .map_err(|cause| format!("`{}` {cause}", column.name))?;
                links.push(Link::new(kind, address, self.login(kind, &column.title.slot)));
            }
        }
        let mut devices =
            self.columns.iter().filter(|it| matches!(it.part(kind), Some(Part::Device { .. })));
        match devices.find(|it| !self.cell(it).is_empty() && !served.contains(&&it.title.slot)) {
            Some(device) => Err(format!(
                "`{}` is filled, but no {} goes with it; give one in a column with the same number",
                device.name,
                kind.socket()
            )),
            None => Ok(links),
        }
    }

    fn login(&self, kind: Kind, slot: &Option<String>) -> Login {
        let text =
            |part| Some(self.cell(self.find(kind, &[part], slot)?)).filter(|it| !it.is_empty());
        let secret = |it| Some((it, Password::from_input(text(Part::Secret(it))?)));
        Login {
            username: text(Part::Username).map(Into::into),
            secrets: Secret::ALL.into_iter().filter_map(secret).collect(),
        }
    }
}

/// The driver checks the rest.
fn address(kind: Kind, device: Option<&str>, socket: &str) -> Result<String, String> {
    if socket.contains("://") {
        return Ok(socket.into());
    }
    let Some(device) = device else {
        return Err(format!("has no {0} to go with; fill the column `{0}`", kind.device()));
    };
    let base = match device.split_once("://") {
        None if device.parse::<Ipv6Addr>().is_ok() => format!("snmp://[{device}]"),
        None => format!("snmp://{device}"),
        Some((scheme, _)) if scheme.eq_ignore_ascii_case("snmp") => device.into(),
        Some(_) => {
            let remedy = format!("write the {}'s whole address there", kind.socket());
            return Err(format!("goes with a {} that is not SNMP; {remedy}", kind.device()));
        }
    };
    // A column of numbers with a gap in it is often saved as 7.0.
    let socket = socket.strip_suffix(".0").filter(|_| kind == Kind::Outlet).unwrap_or(socket);
    let escape = |byte: u8| match byte.is_ascii_alphanumeric() || b"-._/:".contains(&byte) {
        true => char::from(byte).to_string(),
        false => format!("%{byte:02X}"),
    };
    let separator = if base.contains('?') { '&' } else { '?' };
    Ok(format!(
        "{base}{separator}{}={}",
        kind.socket(),
        String::from_iter(socket.bytes().map(escape))
    ))
}
