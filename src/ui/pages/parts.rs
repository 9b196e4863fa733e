//! The small pieces that several pages use.

use fencegate_drivers::printable;
use fencegate_proto::v1::{Hold, HoldState};
use jiff::Timestamp;
use maud::{Markup, html};
use reqwest::Url;

use crate::client::{barriers, words};
use crate::ui::attention::Concern;
use crate::ui::model::since;
use crate::ui::summary::Tone;

/// Of a list that could be as long as the fleet. The rest is only counted.
pub const MAX_ROWS: usize = 100;

/// Another's text: escaped, without control characters, and unable to turn its neighbours round.
pub fn text(text: &str) -> Markup {
    html! { bdi { (printable(text)) } }
}

/// A remedy, with what it has between backticks set as code.
pub fn prose(words: &str) -> Markup {
    html! {
        @for (at, piece) in printable(words).split('`').enumerate() {
            @if at % 2 == 1 { code { (piece) } } @else { (piece) }
        }
    }
}

pub fn class(tone: Tone) -> &'static str {
    match tone {
        Tone::Bad => "bad",
        Tone::Warn => "warn",
        Tone::Held => "held",
        Tone::Planned => "planned",
        Tone::Unknown => "unknown",
        Tone::Good => "good",
    }
}

pub fn icon(tone: Tone) -> Markup {
    html! { svg.icon aria-hidden="true" { use href={ "#i-" (class(tone)) } {} } }
}

pub fn badge(tone: Tone, words: &str) -> Markup {
    html! { span class={ "badge " (class(tone)) } { (icon(tone)) (printable(words)) } }
}

/// A link to a page, without the parameters that are empty.
pub fn href(page: &str, params: &[(&str, &str)]) -> String {
    let params = params.iter().filter(|(_, value)| !value.is_empty());
    let url = Url::parse_with_params("x:", params).ok();
    match url.as_ref().and_then(Url::query) {
        None | Some("") => format!("./{page}"),
        Some(query) => format!("./{page}?{query}"),
    }
}

pub fn machine_link(name: &str) -> Markup {
    html! { a.name href=(href("machine", &[("name", name)])) { (text(name)) } }
}

pub fn time(time: Option<Timestamp>) -> Markup {
    html! { @if let Some(time) = time { time datetime=(time) { (time.strftime("%F %T")) } } }
}

pub fn ago(time: Option<Timestamp>) -> Markup {
    html! {
        @if let Some(time) = time {
            time datetime=(time) title=(time.strftime("%F %T UTC")) {
                (words::age(since(time))) " ago"
            }
        } @else { "never" }
    }
}

/// With commas between the thousands.
pub fn number(value: usize) -> String {
    match value {
        0..1000 => value.to_string(),
        _ => format!("{},{:03}", number(value / 1000), value % 1000),
    }
}

pub fn count(value: usize, noun: &str) -> String {
    format!("{} {noun}{}", number(value), if value == 1 { "" } else { "s" })
}

pub fn command(line: &str) -> Markup {
    html! {
        div.command {
            code { (printable(line)) }
            button.copy type="button" aria-label="Copy the command" title="Copy" {
                svg.icon aria-hidden="true" { use href="#i-copy" {} }
            }
        }
    }
}

/// `id` lets a live update tell it from its neighbours.
pub fn card(id: &str, title: &str, aside: &str, body: Markup) -> Markup {
    html! {
        section.card id=(id) {
            div.heading { h2 { (title) } @if !aside.is_empty() { span.aside { (aside) } } }
            (body)
        }
    }
}

pub fn empty(words: &str) -> Markup {
    html! { p.empty { (prose(words)) } }
}

/// A list of `total` items, of which `rows` are the first. Those after `shown` are folded away.
pub fn folded(rows: &[Markup], shown: usize, total: usize, rest: &str) -> Markup {
    let (first, more) = rows.split_at(shown.min(rows.len()));
    html! {
        ul.rows { @for row in first { (row) } }
        @if !more.is_empty() {
            details.more {
                summary { (number(total - first.len())) " more" }
                ul.rows { @for row in more { (row) } }
                @if total > rows.len() {
                    p.empty { "And " (number(total - rows.len())) " more. " (prose(rest)) }
                }
            }
        }
    }
}

pub fn concern(concern: &Concern) -> Markup {
    let Concern { tone, machine, label, headline, detail, remedy, command: line } = concern;
    let key = printable(if machine.is_empty() { headline } else { machine });
    html! {
        li class={ "concern " (class(*tone)) } data-key={ (key) (label) } {
            (icon(*tone))
            div {
                h3 {
                    span.unseen { @if *tone == Tone::Bad { "Critical: " } @else { "Warning: " } }
                    @if !machine.is_empty() { (machine_link(machine)) " " }
                    (printable(headline))
                }
                @if !detail.is_empty() { p { (text(detail)) } }
                @if !remedy.is_empty() { p.remedy { (prose(remedy)) } }
                @if !line.is_empty() { (command(line)) }
            }
        }
    }
}

pub fn hold(hold: &Hold) -> Markup {
    let (tone, state) = match hold.state() {
        HoldState::Confirmed if hold.blind => (Tone::Warn, "was off, now unknown"),
        HoldState::Confirmed if hold.orphaned => (Tone::Warn, "confirmed off"),
        HoldState::Confirmed => (Tone::Held, "confirmed off"),
        HoldState::Pending => (Tone::Held, "fencing"),
        HoldState::Breached => (Tone::Bad, "breached"),
        _ if hold.barriers.is_empty() => (Tone::Bad, "not proven off"),
        _ => (Tone::Warn, "not proven off"),
    };
    let notes = words::hold_notes(hold);
    html! {
        li data-key={ (printable(&hold.target)) " " (printable(&hold.id)) } {
            div.line {
                (machine_link(&hold.target))
                (badge(tone, state))
                // Beside the state, the hold's age would pass for how long the machine has been off.
                span.aside {
                    @if let Some(off) = words::timestamp(hold.off_since_time) { (ago(Some(off))) }
                    @else { "held since " (ago(words::timestamp(hold.create_time))) }
                }
            }
            @if !hold.reason.is_empty() { p { (text(&hold.reason)) } }
            @if !notes.is_empty() { p.note { (text(&notes)) } }
            @if let Some(attestation) = &hold.attestation {
                p.meta { "Attested " (text(&words::attestation(attestation))) }
            }
            @for barrier in &hold.barriers { p.meta { (text(&barriers::line(barrier))) } }
            p.meta {
                "Hold " code { (text(&hold.id)) } " of " (text(&hold.owner))
                " · last read " (ago(words::timestamp(hold.last_read_time)))
            }
        }
    }
}

/// A field of a filter's form. `options` are values and what they are called.
pub fn select(name: &str, label: &str, options: &[(&str, &str)], chosen: &str) -> Markup {
    html! {
        label.field {
            span { (label) }
            select name=(name) id=(name) {
                @for (value, words) in options {
                    option value=(value) selected[*value == chosen] { (printable(words)) }
                }
            }
        }
    }
}

/// A form whose fields go into the URL. `kept` are the parameters that have no field.
pub fn filters(page: &str, hint: &str, q: &str, kept: &[(&str, &str)], more: Markup) -> Markup {
    html! {
        form.filters role="search" action={ "./" (page) } {
            label.field.search {
                span.unseen { "Search" }
                input #q type="search" name="q" value=(q) placeholder=(hint) maxlength="200"
                    autocomplete="off" spellcheck="false" aria-keyshortcuts="/";
            }
            (more)
            @for (name, value) in kept.iter().filter(|(_, value)| !value.is_empty()) {
                input type="hidden" name=(name) value=(value) data-key=(name);
            }
            button.apply { "Apply" }
        }
    }
}

/// Whether each word of `search` is in one of `fields`, whatever the case of ASCII letters.
pub fn matches(search: &str, fields: &[&str]) -> bool {
    let has = |field: &str, word: &str| {
        field.as_bytes().windows(word.len()).any(|it| it.eq_ignore_ascii_case(word.as_bytes()))
    };
    search.split_whitespace().take(8).all(|word| fields.iter().any(|field| has(field, word)))
}

pub fn pager(back: Option<(&str, String)>, place: &str, on: Option<(&str, String)>) -> Markup {
    html! {
        @if back.is_some() || on.is_some() {
            nav.pager aria-label="More pages" {
                @if let Some((name, to)) = back { a #back rel="prev" href=(to) { "← " (name) } }
                span { (place) }
                @if let Some((name, to)) = on { a #on rel="next" href=(to) { (name) " →" } }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::views::stamp;

    #[test]
    fn a_hold_says_off_only_while_it_is_read_and_only_since_its_last_breach() {
        let minutes_ago = |n: u64| stamp(Timestamp::now() - std::time::Duration::from_secs(60 * n));
        let sound = Hold {
            state: HoldState::Confirmed.into(),
            create_time: minutes_ago(9),
            off_since_time: minutes_ago(3),
            ..Hold::default()
        };
        let shown = hold(&sound).into_string();
        assert!(shown.contains("confirmed off") && shown.contains("3m ago"), "{shown}");
        assert!(!shown.contains("9m ago"), "{shown}");
        assert!(!hold(&Hold { blind: true, ..sound }).into_string().contains("confirmed off"));
    }
}
