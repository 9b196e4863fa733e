//! The first page: is anything wrong?

use maud::{Markup, html};

use super::parts::{self, MAX_ROWS, badge, card, class, count, empty, folded, icon, number, text};
use super::{Content, Params, cluster, fleet};
use crate::client::words;
use crate::ui::model::{Freshness, Model};
use crate::ui::summary::{BudgetUse, Summary, Tone};

pub fn page(model: &Model, summary: &Summary, params: &Params) -> Content {
    let columns = html! {
        div.columns {
            div { (attention(summary)) (holds(model)) }
            div { (budgets(&summary.budgets)) (sources(model, summary)) }
        }
    };
    let fleet = fleet::section(model, summary, params);
    Content::new("Overview", [verdict(model, summary), columns, fleet])
}

fn verdict(model: &Model, summary: &Summary) -> Markup {
    let Summary { concerns, tiles, freshness, .. } = summary;
    let having = |tone| tiles.iter().filter(|tile| tile.tone == tone).count();
    let unchecked = having(Tone::Unknown);
    let is_cluster_known =
        model.cluster.as_ref().is_none_or(|it| it.report.is_some() && it.freshness().has_data());
    let (tone, headline) = match (concerns.first(), concerns.len()) {
        (Some(gravest), 1) => (gravest.tone, "1 thing needs attention".into()),
        (Some(gravest), all) => (gravest.tone, format!("{} things need attention", number(all))),
        _ if tiles.is_empty() => (Tone::Unknown, "There are no machines".into()),
        _ if unchecked > 0 || !is_cluster_known => {
            (Tone::Unknown, "Nothing is known to be wrong".into())
        }
        _ => (Tone::Good, String::from("Nothing needs attention")),
    };
    let facts = [
        (having(Tone::Good), "fit to fence"),
        (tiles.iter().filter(|tile| tile.is_held).count(), "held"),
        (having(Tone::Planned), "in maintenance"),
        (unchecked, "not checked"),
    ];
    let facts =
        facts.iter().filter(|(n, _)| *n > 0).map(|(n, it)| format!("{}\u{a0}{it}", number(*n)));
    let facts = [count(model.machines.len(), "machine")].into_iter().chain(facts);
    let is_live = *freshness == Freshness::Live;
    html! {
        @if is_live {
            section #verdict class={ "verdict live-only " (class(tone)) } {
                (icon(tone))
                div { h1 aria-live="polite" { (headline) } p { (words::list(facts, " · ")) } }
            }
        }
        section #no-verdict .verdict.unknown.offline-only[is_live] {
            (icon(Tone::Unknown))
            div {
                h1 { "The present state is unknown" }
                p { "What follows is the last that was known." }
            }
        }
    }
}

fn attention(summary: &Summary) -> Markup {
    let concerns = &summary.concerns;
    if concerns.is_empty() {
        return html! {};
    }
    let rows = Vec::from_iter(concerns.iter().take(MAX_ROWS).map(parts::concern));
    let list = folded(&rows, 4, concerns.len(), "The filter below finds their machines.");
    card("attention", "Needs attention", &number(concerns.len()), list)
}

fn holds(model: &Model) -> Markup {
    let total = model.holds.len();
    if total == 0 {
        return card("holds", "Holds", "", empty("None. A hold keeps a fenced machine off."));
    }
    let rows = Vec::from_iter(model.holds.iter().rev().take(MAX_ROWS).map(parts::hold));
    card("holds", "Holds", &number(total), folded(&rows, 4, total, "`fencegate holds` lists all."))
}

fn budgets(budgets: &[BudgetUse]) -> Markup {
    if budgets.is_empty() {
        let none = empty("None, so nothing limits how many machines the gateway switches off.");
        return card("budgets", "Budgets", "", none);
    }
    let rows = Vec::from_iter(budgets.iter().take(MAX_ROWS).map(budget));
    card("budgets", "Budgets", "off or isolated", folded(&rows, 4, budgets.len(), ""))
}

fn budget(budget: &BudgetUse) -> Markup {
    let BudgetUse { scope, max_off, charged } = budget;
    let tone = if budget.is_spent() { Tone::Warn } else { Tone::Held };
    let percent = (charged * 100).div_ceil(*max_off.max(&1)).min(100);
    html! {
        li class={ "budget " (class(tone)) } {
            div.line {
                span { (text(scope)) }
                @if budget.is_spent() { (badge(tone, "spent")) }
                span.aside { strong { (number(*charged)) } " of " (number(*max_off)) }
            }
            svg.meter aria-hidden="true" { rect width={ (percent) "%" } height="100%" {} }
        }
    }
}

fn sources(model: &Model, summary: &Summary) -> Markup {
    let is_live = summary.freshness == Freshness::Live;
    let gateways = html! {
        ul.rows {
            @for address in &model.gateways {
                li.line {
                    code.address { (text(address)) }
                    span.aside {
                        @if *address != model.leader { "not in use" }
                        @else if is_live { (badge(Tone::Good, "leading")) }
                        @else { (badge(Tone::Unknown, "led last")) }
                    }
                }
            }
        }
    };
    html! {
        (card("gateways", "Gateway", "", gateways))
        @if let Some(cluster) = &model.cluster { (cluster::brief(cluster)) }
    }
}
