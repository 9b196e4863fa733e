//! The gateway's history, newest first, with filters and pages.

use std::time::Duration;

use fencegate_drivers::printable;
use fencegate_proto::v1::{Event, EventKind};
use jiff::Timestamp;
use maud::{Markup, html};

use super::parts::{self, badge, count, href, machine_link, number, pager, select, text, time};
use super::{Content, Params};
use crate::client::words::{self, Word};
use crate::ui::model::Model;
use crate::ui::summary::Tone;

const EVENTS_A_PAGE: usize = 50;
/// The values of `since`, their names, and their hours.
const SPANS: [(&str, &str, u64); 3] =
    [("1h", "Last hour", 1), ("24h", "Last day", 24), ("7d", "Last week", 7 * 24)];
/// The value of `kind` for all that went wrong.
const TROUBLE: &str = "trouble";

pub fn page(model: &Model, params: &Params) -> Content {
    let Params { q, name, kind, since, before, .. } = params;
    let kinds = Vec::from_iter((1..).map_while(|number| EventKind::try_from(number).ok()));
    let wanted = kinds.iter().copied().find(|it| it.word() == *kind);
    let span = SPANS.iter().find(|span| span.0 == since);
    let start = span.map(|span| Timestamp::now() - Duration::from_secs(span.2 * 3600));
    let is_found = |event: &&Event| {
        let Event { target, message, actor, reason, hold_id, .. } = event;
        (name.is_empty() || target == name)
            && wanted.is_none_or(|kind| event.kind() == kind)
            && (kind != TROUBLE || tone(event).is_some_and(|tone| tone <= Tone::Warn))
            && start.is_none_or(|start| words::timestamp(event.event_time) >= Some(start))
            && parts::matches(q, &[target, message, actor, reason, hold_id, event.error().name()])
    };
    let found = Vec::from_iter(model.history.iter().rev().filter(is_found));
    // A page is named by the event before it, so new events do not shift it.
    let first = match before.as_str() {
        "" => 0,
        _ => found.iter().position(|it| it.cursor == *before).map_or(found.len(), |at| at + 1),
    };
    let shown = &found[first..found.len().min(first + EVENTS_A_PAGE)];

    let link = |name: &str, before: &str| {
        let params = [("name", name), ("q", q), ("kind", kind), ("since", since)];
        href("history", &[&params[..], &[("before", before)]].concat())
    };
    let from = |first: usize| link(name, first.checked_sub(1).map_or("", |at| &found[at].cursor));
    let newer = (first > 0).then(|| ("Newer", from(first.saturating_sub(EVENTS_A_PAGE))));
    let end = first + shown.len();
    let older = (end < found.len()).then(|| ("Older", from(end)));
    let place = format!("{} to {} of {}", number(first + 1), number(end), number(found.len()));

    let heading = html! {
        div.title {
            h1 { "History" }
            span.meta { (count(found.len(), "event")) }
            @if !name.is_empty() {
                a.chip aria-current="true" href=(link("", "")) title="Show all machines" {
                    (text(name)) " ×"
                }
            }
        }
    };
    let list = html! {
        @if !shown.is_empty() { (table(shown)) (pager(newer, &place, older)) }
        @else if model.history.is_empty() { p.card.empty { "Nothing has happened yet." } }
        @else if found.is_empty() {
            p.card.empty { "No event matches. " a href="./history" { "Show all" } }
        } @else {
            p.card.empty {
                "The history no longer reaches this page. " a href=(link(name, "")) { "Show the newest" }
            }
        }
    };
    Content::new("History", [heading, filters(params, &kinds), list])
}

fn filters(params: &Params, kinds: &[EventKind]) -> Markup {
    let mut named = Vec::from_iter(kinds.iter().map(|kind| (kind.word(), kind_name(*kind))));
    named.sort_unstable();
    let named = named.iter().map(|(value, name)| (value.as_str(), name.as_str()));
    let kinds = Vec::from_iter([("", "All"), (TROUBLE, "Any trouble")].into_iter().chain(named));
    let spans = SPANS.iter().map(|(value, name, _)| (*value, *name));
    let spans = Vec::from_iter([("", "Any")].into_iter().chain(spans));
    let fields = html! {
        (select("kind", "Event", &kinds, &params.kind))
        (select("since", "Time", &spans, &params.since))
    };
    let hint = "Search machines, holds, messages";
    parts::filters("history", hint, &params.q, &[("name", &params.name)], fields)
}

pub fn table(events: &[&Event]) -> Markup {
    html! {
        table.card.events {
            thead { tr { @for name in ["Time", "Machine", "Event", "What", "By"] { th { (name) } } } }
            tbody {
                @for event in events {
                    tr data-key=(printable(&event.cursor)) {
                        td.meta { (time(words::timestamp(event.event_time))) }
                        td { (machine_link(&event.target)) }
                        td { (kind_badge(event)) }
                        td.what { (what(event)) }
                        td.meta {
                            (text(&event.actor))
                            @if !event.hold_id.is_empty() { " · " code { (text(&event.hold_id)) } }
                        }
                    }
                }
            }
        }
    }
}

/// The message, the readings that it rests on, and the entries of a device's log.
pub fn what(event: &Event) -> Markup {
    html! {
        (text(&words::event(event)))
        @if event.kind() != EventKind::Progress {
            @for line in words::readings(&event.readings).take(8) { p.meta { (text(&line)) } }
        }
        @for entry in &event.log_entries {
            p.meta {
                (time(words::timestamp(entry.log_time))) " " (text(&entry.log)) " "
                (text(&entry.severity)) " " (text(&entry.message))
            }
        }
    }
}

/// `None` for a step that is neither good nor bad. No event is green, since all are past.
pub fn tone(event: &Event) -> Option<Tone> {
    use EventKind::*;
    match event.kind() {
        Failed | Breach | BarrierBreach => Some(Tone::Bad),
        ProbeFailed | WatchBlind | Isolated | Attested | AttestationVoided => Some(Tone::Warn),
        ConfirmedOff => Some(Tone::Held),
        MaintenanceStarted => Some(Tone::Planned),
        _ => None,
    }
}

pub fn kind_name(kind: EventKind) -> String {
    kind.word().replace('_', " ")
}

pub fn kind_badge(event: &Event) -> Markup {
    let name = kind_name(event.kind());
    match tone(event) {
        Some(tone) => badge(tone, &name),
        None => html! { span.badge.plain { (name) } },
    }
}
