//! What is around every page: the navigation, and whether the data can be trusted.

use fencegate_drivers::printable;
use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::parts::{icon, prose, text};
use super::{Location, Page, VERSION};
use crate::client::words;
use crate::ui::model::Freshness;
use crate::ui::summary::{Summary, Tone};

/// It is styled as stale until the script says otherwise, so a page without one is honest too.
pub fn document(page: &Page, location: &Location) -> String {
    let [header, content @ ..] = &page.parts;
    // A wrong URL may be any number of folders deep.
    let root = "../".repeat(location.path.matches('/').count());
    let is_page = ["", "machine", "history", "cluster"].contains(&location.path.as_str());
    let markup = html! {
        (DOCTYPE)
        html lang="en" data-version=(VERSION)
            data-live={ (root) "live/" @if is_page { (location.path) } @else { "none" } } {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta name="color-scheme" content="light dark";
                title { (page.title) }
                link rel="icon" href={ (root) "icon.svg" };
                link rel="stylesheet" href={ (root) "page.css" };
                script src={ (root) "page.js" } {}
            }
            body {
                (PreEscaped(include_str!("icons.svg")))
                a.skip href="#content" { "Skip to the content" }
                div.top {
                    header.part { (PreEscaped(header)) }
                    div #offline .banner.bad {
                        (icon(Tone::Bad))
                        p {
                            strong role="alert" { "This page is not live." } " "
                            span #offline-why {
                                "Its script does not run, so it shows what was known at "
                                (jiff::Timestamp::now().strftime("%F %T UTC")) ". Reload it."
                            }
                        }
                    }
                }
                main #content { @for part in content { div.part { (PreEscaped(part)) } } }
                footer { "fencegate " (VERSION) " · This page only reads. Times are in UTC." }
                div #toast role="status" {}
            }
        }
    };
    markup.into_string()
}

pub fn title(title: &str, summary: &Summary) -> String {
    let state = match (&summary.freshness, summary.concerns.len()) {
        (Freshness::Stale { .. }, _) => "Stale · ".into(),
        (Freshness::Live, number @ 1..) => format!("({number}) "),
        _ => String::new(),
    };
    format!("{state}{} · fencegate", printable(title))
}

pub fn header(summary: &Summary, path: &str) -> Markup {
    let root = "../".repeat(path.matches('/').count());
    let is_live = summary.freshness == Freshness::Live;
    html! {
        div.bar {
            a.brand href={ "./" (root) } {
                img src={ (root) "icon.svg" } alt="" width="24" height="24";
                span { "fencegate" }
            }
            nav aria-label="Pages" {
                @for (to, name) in [("", "Overview"), ("history", "History"), ("cluster", "Cluster")] {
                    a href={ "./" (root) (to) } aria-current=[(to == path).then_some("page")] {
                        (name)
                    }
                }
            }
            @if is_live { span.pulse.live-only { "Live" } }
        }
        @if !is_live { (warning(&summary.freshness)) }
    }
}

fn warning(freshness: &Freshness) -> Markup {
    let Freshness::Stale { age, problem } = freshness else {
        return html! {
            div #stale .banner.unknown { (icon(Tone::Unknown)) p { "Reading from the gateway…" } }
        };
    };
    html! {
        div #stale .banner.bad {
            (icon(Tone::Bad))
            div {
                p {
                    strong role="alert" {
                        @if problem.is_some() { "The gateway is away." }
                        @else { "The gateway does not answer." }
                    }
                    @if let Some(age) = age { " What you see is " (words::age(*age)) " old." }
                }
                @if let Some(problem) = problem {
                    p.cause { (text(&problem.message)) "; " (prose(&problem.remedy)) }
                }
            }
        }
    }
}
