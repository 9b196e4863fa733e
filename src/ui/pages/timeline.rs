//! Draws one fence: its commands, each device's readings and the gateway's steps, over time.
//!
//! Places are percentages in SVG attributes. The page's policy allows no inline style, and the
//! drawing then fits any width without shrinking its text.

use std::collections::BTreeMap;
use std::time::Duration;

use fencegate_drivers::printable;
use fencegate_proto::v1::{Event, EventKind, Power, Reading, Target};
use jiff::Timestamp;
use maud::{Markup, html};

use super::history::{kind_badge, kind_name, tone, what};
use super::parts::{badge, class, text, time};
use crate::client::words::{self, Word};
use crate::ui::fences::Fence;
use crate::ui::summary::Tone;

/// Of more, the first and the last half are shown.
const MAX_STEPS: usize = 100;
const MAX_READINGS: usize = 100;
const MAX_DEVICES: usize = 8;
/// A longer time in which nothing happened is cut short, or a release after an hour would
/// squeeze the fence into a dot.
const LONGEST_GAP: f64 = 20.0;
/// The width of such a cut, as a part of the time that is drawn to scale.
const CUT: f64 = 0.15;
/// The width of a label's letter, in percent of a wide and of a narrow drawing. The styles show
/// the labels that were fitted for one of them.
const LETTERS: [(&str, f64); 2] = [("wide", 0.85), ("narrow", 2.1)];

/// Where each moment lies, in percent.
struct Scale {
    places: BTreeMap<Timestamp, f64>,
    cuts: Vec<(f64, f64)>,
}

impl Scale {
    fn new(mut times: Vec<Timestamp>) -> Self {
        times.sort_unstable();
        let gaps =
            Vec::from_iter(times.windows(2).map(|it| it[1].duration_since(it[0]).as_secs_f64()));
        let to_scale: f64 = gaps.iter().filter(|gap| **gap <= LONGEST_GAP).sum();
        let cut = CUT * to_scale.max(0.001);
        let width = |gap: f64| if gap > LONGEST_GAP { cut } else { gap };
        let whole = gaps.iter().map(|gap| width(*gap)).sum::<f64>().max(f64::EPSILON);
        let (mut scale, mut at) = (Self { places: BTreeMap::new(), cuts: Vec::new() }, 0.0);
        for (time, gap) in times.into_iter().zip(gaps.into_iter().chain([0.0])) {
            scale.places.insert(time, at);
            let step = 100.0 * width(gap) / whole;
            scale.cuts.extend((gap > LONGEST_GAP).then_some((at, step)));
            at += step;
        }
        scale
    }

    fn at(&self, time: Timestamp) -> f64 {
        self.places.get(&time).copied().unwrap_or_default()
    }
}

fn percent(place: f64) -> String {
    format!("{place:.2}%")
}

fn time_of(event: &Event) -> Timestamp {
    words::timestamp(event.event_time).unwrap_or_default()
}

fn read_at(reading: &Reading) -> Timestamp {
    words::timestamp(reading.end_time).unwrap_or_default()
}

fn between(start: Timestamp, time: Timestamp) -> String {
    match time.duration_since(start).as_secs_f64() {
        seconds if seconds < 120.0 => format!("{seconds:.2}s"),
        seconds => words::age(Duration::from_secs(seconds as u64)),
    }
}

fn offset(start: Timestamp, time: Timestamp) -> String {
    format!("{}{}", if time >= start { "+" } else { "" }, between(start, time))
}

fn is_command(event: &Event) -> bool {
    use EventKind::*;
    matches!(event.kind(), SendingOff | SendingOn | SendingNmi | PlacingBarrier | BarrierLifted)
}

pub fn fence(fence: &Fence, target: Option<&Target>) -> Markup {
    let Some(first) = fence.events.first() else { return html! {} };
    let (start, mut steps) = (time_of(first), fence.events.clone());
    let left_out = steps.len().saturating_sub(MAX_STEPS);
    if left_out > 0 {
        steps.drain(MAX_STEPS / 2..MAX_STEPS / 2 + left_out);
    }
    html! {
        article.card.fence data-key=(printable(&first.cursor)) {
            div.heading {
                h3 { @if fence.hold.is_empty() { "Off without a hold" } @else { (text(fence.hold)) } }
                (outcomes(&fence.events, start))
                span.aside { (time(Some(start))) " by " (text(&first.actor)) }
            }
            @if !first.reason.is_empty() { p.reason { (text(&first.reason)) } }
            (drawing(&steps, start, target))
            details.more {
                summary { (words::count(fence.events.len(), "step")) }
                ol.steps {
                    @for event in &steps {
                        li {
                            span.meta { (offset(start, time_of(event))) }
                            span { (kind_badge(event)) }
                            div { (what(&without_reason(event, &first.reason))) }
                        }
                    }
                }
                @if left_out > 0 { p.empty { (left_out) " in the middle are only in the history." } }
            }
        }
    }
}

/// The fence's own reason is shown once, above its steps.
fn without_reason(event: &Event, reason: &str) -> Event {
    let reason = if event.reason == reason { "" } else { &event.reason };
    Event { reason: reason.into(), ..event.clone() }
}

fn outcomes(events: &[&Event], start: Timestamp) -> Markup {
    let first = |kind| events.iter().find(|event| event.kind() == kind);
    let after = |what, event| format!("{what} after {}", between(start, time_of(event)));
    let (off, isolated) = (first(EventKind::ConfirmedOff), first(EventKind::Isolated));
    html! {
        @if let Some(event) = isolated { (badge(Tone::Warn, &after("isolated", event))) }
        @if let Some(event) = off { (badge(Tone::Held, &after("confirmed off", event))) }
        @else if first(EventKind::Failed).is_some() { (badge(Tone::Bad, "not proven off")) }
        @else { (badge(Tone::Unknown, "not proven off")) }
        @if first(EventKind::Breach).or(first(EventKind::BarrierBreach)).is_some() {
            (badge(Tone::Bad, "breached"))
        }
        @if first(EventKind::Released).is_some() { span.badge.plain { "released" } }
    }
}

fn drawing(steps: &[&Event], start: Timestamp, target: Option<&Target>) -> Markup {
    // A device's log is read much later, and would only stretch the scale.
    let steps = Vec::from_iter(steps.iter().copied().filter(|it| it.kind() != EventKind::EventLog));
    // A proof repeats readings that earlier events have told.
    let mut devices = BTreeMap::<&str, BTreeMap<Timestamp, &Reading>>::new();
    for reading in steps.iter().flat_map(|event| &event.readings) {
        if devices.len() < MAX_DEVICES || devices.contains_key(reading.device.as_str()) {
            let readings = devices.entry(&reading.device).or_default();
            readings.extend((readings.len() < MAX_READINGS).then(|| (read_at(reading), reading)));
        }
    }
    let times = devices.values().flat_map(BTreeMap::keys).copied();
    let scale = Scale::new(times.chain(steps.iter().map(|event| time_of(event))).collect());
    let commands = steps.iter().filter(|event| is_command(event));
    // A reading is drawn in its device's lane, unless it failed.
    let is_reading = |it: &Event| it.kind() == EventKind::Progress && !it.readings.is_empty();
    let others = steps.iter().filter(|event| !is_command(event) && !is_reading(event));
    html! {
        div.drawing role="img" aria-label="A timeline of the steps that are listed next" {
            (lane("Commands", &scale, events(commands.copied().collect(), &scale)))
            @for (device, all) in &devices {
                (lane(&device_name(device, target), &scale, readings(all, &scale)))
            }
            (lane("Gateway", &scale, events(others.copied().collect(), &scale)))
            span {}
            svg.axis { (axis(&scale, start)) }
        }
    }
}

fn device_name(address: &str, target: Option<&Target>) -> String {
    let kinds = target.into_iter().flat_map(|it| [("Device", &it.devices), ("Feed", &it.feeds)]);
    let mut named = kinds.filter_map(|(kind, all)| {
        let at = all.iter().position(|device| device.address == address)?;
        Some(if all.len() == 1 { kind.into() } else { format!("{kind} {}", at + 1) })
    });
    named.next().unwrap_or("Readings".into())
}

fn lane(name: &str, scale: &Scale, marks: Markup) -> Markup {
    html! {
        span { (name) }
        svg.lane {
            line.track x1="0" x2="100%" y1="28" y2="28" {}
            @for (from, width) in &scale.cuts {
                svg x=(percent(from + width / 2.0)) y="28" { path.cut d="M-6 6l5-12M1 6l5-12" {} }
            }
            (marks)
        }
    }
}

/// Gives each place its label, unless an earlier one in `wanted` is in the way.
fn labels(wanted: &[(f64, String)], y: u8) -> Markup {
    let mut fitted = Vec::new();
    for (size, letter) in LETTERS {
        let mut taken: Vec<(f64, f64)> = Vec::new();
        for (place, words) in wanted {
            let width = letter * words.len() as f64;
            let (anchor, left) = match *place {
                place if place < width / 2.0 => ("start", place),
                place if place > 100.0 - width / 2.0 => ("end", place - width),
                place => ("middle", place - width / 2.0),
            };
            if taken.iter().all(|(from, to)| left >= to + letter || left + width + letter <= *from)
            {
                taken.push((left, left + width));
                fitted.push((size, *place, anchor, words));
            }
        }
    }
    html! {
        @for (size, place, anchor, words) in fitted {
            text class=(size) x=(percent(place)) y=(y) text-anchor=(anchor) { (words) }
        }
    }
}

fn events(mut events: Vec<&Event>, scale: &Scale) -> Markup {
    // Outcomes get their labels first, and are drawn last, on top of mere steps.
    events.sort_by_key(|event| (tone(event).is_none(), event.kind() == EventKind::Failed));
    let wanted = events.iter().map(|it| (scale.at(time_of(it)), kind_name(it.kind())));
    html! {
        @for event in events.iter().rev() {
            @let (place, tone) = (scale.at(time_of(event)), tone(event));
            svg class={ "mark " (tone.map_or("plain", class)) } x=(percent(place)) y="28" {
                title { (printable(&words::event(event))) }
                @if is_command(event) { path.solid d="M-6-6h12L0 6z" {} }
                @else if let Some(tone) = tone {
                    circle.backing r="9" {}
                    use href={ "#i-" (class(tone)) } x="-9" y="-9" width="18" height="18" {}
                } @else { rect.solid x="-2" y="-7" width="4" height="14" rx="1" {} }
            }
        }
        (labels(&Vec::from_iter(wanted), 12))
    }
}

/// A filled dot is on, a ring is off, and a diamond is anything else.
fn readings(readings: &BTreeMap<Timestamp, &Reading>, scale: &Scale) -> Markup {
    let wanted = readings.iter().map(|(time, it)| (scale.at(*time), it.power().word()));
    html! {
        @for (time, reading) in readings {
            svg.mark.plain x=(percent(scale.at(*time))) y="28" {
                title { (printable(&words::reading(reading))) }
                @match reading.power() {
                    Power::On => { circle.solid r="5.5" {} }
                    Power::Off => { circle.ring r="5" {} }
                    _ => { path.ring d="M0-6l6 6-6 6-6-6z" {} }
                }
            }
        }
        (labels(&Vec::from_iter(wanted), 12))
    }
}

fn axis(scale: &Scale, start: Timestamp) -> Markup {
    let ends = scale.places.first_key_value().into_iter().chain(scale.places.last_key_value());
    let wanted = ends.chain(&scale.places).map(|(time, place)| (*place, offset(start, *time)));
    labels(&Vec::from_iter(wanted), 14)
}
