//! One machine: its state, the ways to switch it off or cut it off, and its fences.

use fencegate_drivers::printable;
use fencegate_proto::v1::{Barrier, BarrierState, Check, CheckOutcome, Target};
use http::StatusCode;
use maud::{Markup, html};

use super::parts::{self, MAX_ROWS, badge, card, empty, folded, href, prose, text};
use super::{Content, cluster, history, timeline};
use crate::client::barriers;
use crate::client::words::{self, Word};
use crate::shell::shell_word;
use crate::ui::fences;
use crate::ui::model::{Machine, Model};
use crate::ui::summary::{Summary, Tile, Tone, scope};

const MAX_FENCES: usize = 10;
const LATEST_EVENTS: usize = 8;

pub fn page(model: &Model, summary: &Summary, name: &str) -> Content {
    let tile = summary.tiles.iter().find(|tile| tile.machine.target.name == name);
    let events = Vec::from_iter(model.history.iter().filter(|event| event.target == name));
    let holds = model.holds.iter().filter(|hold| hold.target == name);
    let holds = Vec::from_iter(holds.take(MAX_ROWS).map(parts::hold));
    let concerns = summary.concerns.iter().filter(|it| !name.is_empty() && it.machine == name);
    let concerns = Vec::from_iter(concerns.take(MAX_ROWS).map(parts::concern));
    let of_cluster = model.cluster.as_ref().and_then(|it| cluster::of_machine(it, name));
    if tile.is_none() && events.is_empty() && holds.is_empty() && of_cluster.is_none() {
        let explanation = html! {
            "The gateway shows this client no target named “" (text(name)) "”. "
            a href=(href("", &[("q", name)])) { "Search the machines" } "."
        };
        return Content::notice(StatusCode::NOT_FOUND, "No such machine", explanation);
    }

    let machine = tile.map(|tile| &*tile.machine);
    let state = html! {
        div.columns {
            div {
                @if !concerns.is_empty() {
                    (card("attention", "Needs attention", "", folded(&concerns, 4, concerns.len(), "")))
                }
                @if !holds.is_empty() { (card("holds", "Holds", "", folded(&holds, 4, holds.len(), ""))) }
                @if let Some(machine) = machine { (ways(machine)) }
            }
            div {
                @if let Some(machine) = machine { (facts(machine)) }
                @if let Some(of_cluster) = of_cluster { (of_cluster) }
            }
        }
    };
    let fences = fences::of(&events);
    let latest = Vec::from_iter(events.iter().rev().take(LATEST_EVENTS).copied());
    let past = html! {
        section #fences {
            div.heading {
                h2 { "Fences" }
                @if fences.len() > MAX_FENCES {
                    span.aside { "the latest " (MAX_FENCES) " of " (fences.len()) }
                }
            }
            @for fence in fences.iter().rev().take(MAX_FENCES) {
                (timeline::fence(fence, machine.map(|it| &it.target)))
            }
            @if fences.is_empty() { p.card.empty { "The history has no fence of this machine." } }
        }
        @if !latest.is_empty() {
            section #events {
                div.heading {
                    h2 { "Latest events" }
                    a.aside href=(href("history", &[("name", name)])) { "Its whole history" }
                }
                (history::table(&latest))
            }
        }
    };
    Content::new(name, [heading(name, tile), state, past])
}

fn heading(name: &str, tile: Option<&Tile>) -> Markup {
    html! {
        div.title {
            h1 { (text(name)) }
            @if let Some(tile) = tile {
                (badge(tile.tone, tile.label))
                div.chips {
                    @for (key, value) in &tile.machine.target.labels {
                        a.chip href={ (href("", &[("by", key), ("group", value)])) "#fleet" } {
                            span { span.key { (text(key)) } " " (text(value)) }
                        }
                    }
                }
            } @else {
                (badge(Tone::Unknown, "not in the inventory"))
            }
        }
    }
}

fn facts(machine: &Machine) -> Markup {
    let target = &machine.target;
    let of_probe = |say: fn(&_) -> String| target.last_probe.as_ref().map(say).unwrap_or_default();
    let age = machine.probe_age().map(|age| format!("{} ago", words::age(age)));
    let budgets =
        target.budgets.iter().map(|it| format!("at most {} off of {}", it.max_off, scope(it)));
    let identity = target.identity.clone().unwrap_or_default();
    let facts = [
        ("Last probe", age.unwrap_or("none yet".into())),
        ("Fit to fence", of_probe(|probe| if probe.fit { "yes" } else { "no" }.into())),
        ("Power at the probe", of_probe(|probe| probe.power().word())),
        ("A fence takes", of_probe(words::fence_time)),
        ("Second way", of_probe(barriers::second_way)),
        ("Maintenance", target.maintenance.as_ref().map(words::maintenance).unwrap_or_default()),
        ("Budgets", words::list(budgets, "; ")),
        ("Charged", if target.charged { "yes: it counts against them" } else { "" }.into()),
        ("UUID", identity.uuid),
        ("Serial", identity.serial),
        ("Addresses", target.addresses.join(", ")),
        ("Provider", target.provider.clone()),
    ];
    let body = html! {
        dl.facts {
            @for (name, value) in facts.iter().filter(|(_, value)| !value.is_empty()) {
                dt { (name) } dd { (text(value)) }
            }
        }
        div.foot {
            p.meta { "This page asks no device. To check them now:" }
            (parts::command(&format!("fencegate check {}", shell_word(&target.name))))
        }
    };
    card("facts", "Details", "", body)
}

/// Its devices, feeds and barriers, each with what the latest probe found of it.
fn ways(machine: &Machine) -> Markup {
    let Target { devices, feeds, barriers, last_probe, .. } = &machine.target;
    let age = machine.probe_age().map(|age| format!("checked {} ago", words::age(age)));
    let age = age.unwrap_or("not checked yet".into());
    let checks_of = |address: &str| {
        let all = last_probe.iter().flat_map(|probe| &probe.checks);
        Vec::from_iter(all.filter(|check| check.device == address))
    };
    let way = |address: &str, driver: &str, state: Markup| {
        html! {
            li data-key=(printable(address)) {
                div.line { code.address { (text(address)) } span.aside { (text(driver)) } }
                (state)
                (checks(&checks_of(address)))
            }
        }
    };
    let of_whole = checks_of("");
    html! {
        @for (id, title, all) in [("devices", "Devices", devices), ("feeds", "Feeds", feeds)] {
            @if !all.is_empty() {
                (card(id, title, &age, html! {
                    ul.rows { @for it in all { (way(&it.address, &it.driver, html! {})) } }
                }))
            }
        }
        @if !barriers.is_empty() {
            (card("barriers", "Barriers", &age, html! {
                ul.rows { @for it in barriers { (way(&it.address, &it.driver, barrier(it))) } }
            }))
        }
        @if !of_whole.is_empty() {
            (card("checks", "Other checks", &age, html! { div.foot { (checks(&of_whole)) } }))
        }
        @if feeds.is_empty() && barriers.is_empty() {
            (card("second-way", "Feeds and barriers", "", empty(
                "None. If its devices die, no outlet can switch it off and nothing can cut it off."
            )))
        }
    }
}

fn barrier(barrier: &Barrier) -> Markup {
    let tone = match barrier.state() {
        BarrierState::Unspecified => None,
        _ if barriers::is_settled(barrier) => Some(Tone::Held),
        _ => Some(Tone::Warn),
    };
    html! {
        @if let Some(tone) = tone {
            p {
                (badge(tone, &barrier.state().word())) " " (text(&barriers::note(barrier)))
                span.meta { " · read " (parts::ago(words::timestamp(barrier.last_read_time))) }
            }
            @if !barrier.remedy.is_empty() { p.remedy { (prose(&barrier.remedy)) } }
        }
        @if let Some(coverage) = &barrier.coverage {
            p.meta { "Cuts it off from " (text(&barriers::coverage(coverage))) }
        }
    }
}

fn checks(checks: &[&Check]) -> Markup {
    html! {
        ul.checks {
            @for check in checks {
                @let tone = match check.outcome() {
                    CheckOutcome::Passed => Tone::Good,
                    CheckOutcome::Failed => Tone::Bad,
                    _ => Tone::Unknown,
                };
                li {
                    span { (badge(tone, &check.outcome().word())) }
                    b { (check.kind().word()) }
                    div {
                        (text(&check.message))
                        @if !check.remedy.is_empty() { p.remedy { (prose(&check.remedy)) } }
                    }
                }
            }
        }
    }
}
