//! The fleet as tiles, grouped by a label.

use std::collections::BTreeMap;

use fencegate_drivers::printable;
use maud::{Markup, html};

use super::Params;
use super::parts::{self, badge, class, count, empty, href, icon, number, pager, text};
use crate::ui::model::Model;
use crate::ui::summary::{Summary, Tile, Tone, natural};

/// With more matches than this, each group is summed up, and opens on a page of its own.
const TILES_A_PAGE: usize = 400;
const GROUPS_A_PAGE: usize = 120;
/// Of those machines in a summed-up group that are in trouble, held or in maintenance.
const TILES_A_SUMMARY: usize = 4;
const MAX_LABEL_KEYS: usize = 50;
/// The group of the machines that lack the label.
const NONE: &str = "(none)";

/// The values of `show`, their names, their icons and their tests.
type Filter = (&'static str, &'static str, Option<Tone>, fn(&Tile) -> bool);
const FILTERS: [Filter; 6] = [
    ("", "All", None, |_| true),
    ("attention", "Attention", Some(Tone::Warn), |tile| tile.tone <= Tone::Warn),
    ("held", "Held", Some(Tone::Held), |tile| tile.is_held),
    ("maintenance", "Maintenance", Some(Tone::Planned), |it| {
        it.machine.target.maintenance.is_some()
    }),
    ("unchecked", "Not checked", Some(Tone::Unknown), |it| it.machine.target.last_probe.is_none()),
    ("fit", "Fit", Some(Tone::Good), |tile| tile.tone == Tone::Good),
];

struct Fleet<'a> {
    params: &'a Params,
    /// The key of the label that groups.
    by: &'a str,
}

type Group<'a> = (&'a str, Vec<&'a Tile>);

pub fn section(model: &Model, summary: &Summary, params: &Params) -> Markup {
    if summary.tiles.is_empty() {
        let none = "The gateway shows this client no targets. Add some under `targets` in its \
                    configuration, or with `fencegate import`.";
        return parts::card("fleet", "Machines", "", empty(none));
    }
    let by = if params.by.is_empty() { &model.rack_label } else { &params.by };
    let fleet = Fleet { params, by };
    let found = Vec::from_iter(summary.tiles.iter().filter(|tile| fleet.finds(tile)));
    let (.., is_shown) = FILTERS.iter().find(|it| it.0 == params.show).unwrap_or(&FILTERS[0]);
    let shown = Vec::from_iter(found.iter().copied().filter(|tile| is_shown(tile)));

    let others = summary.label_keys.iter().filter(|key| *key != by).take(MAX_LABEL_KEYS);
    let mut keys = Vec::from_iter(others.chain([by]).map(|key| (key.as_str(), key.as_str())));
    keys.sort_unstable();
    let grouping = parts::select("by", "Group by", &keys, by);
    let kept = [("show", params.show.as_str()), ("group", params.group.as_str())];
    html! {
        section #fleet {
            div.heading {
                h2 { "Machines" }
                (parts::filters("#fleet", "Search names, labels, addresses", &params.q, &kept, grouping))
            }
            (fleet.chips(&found))
            @if shown.is_empty() {
                p.card.empty { "No machine matches. " a href="./#fleet" { "Show all" } }
            } @else {
                (fleet.groups(&shown))
            }
        }
    }
}

impl<'a> Fleet<'a> {
    fn group_of<'t>(&self, tile: &'t Tile) -> &'t str {
        let value = tile.machine.target.labels.get(self.by).filter(|value| !value.is_empty());
        value.map_or(NONE, String::as_str)
    }

    /// A word such as `rack=a` must be one of the labels. Any other may be part of anything.
    fn finds(&self, tile: &Tile) -> bool {
        let (Params { q, group, .. }, target) = (self.params, &tile.machine.target);
        let has = |word: &str| {
            let label = word.split_once('=').and_then(|(k, v)| Some((target.labels.get(k)?, v)));
            if let Some((value, wanted)) = label {
                return value == wanted;
            }
            let devices = target.devices.iter().chain(&target.feeds).map(|it| &it.address);
            let identity = target.identity.iter().flat_map(|it| [&it.uuid, &it.serial]);
            let fields = [&target.name].into_iter().chain(target.labels.values());
            let mut fields = fields.chain(&target.addresses).chain(devices).chain(identity);
            fields.any(|field| parts::matches(word, &[field]))
        };
        (group.is_empty() || self.group_of(tile) == group) && q.split_whitespace().take(8).all(has)
    }

    /// This page with another filter, group or page number.
    fn link(&self, show: &str, group: &str, page: &str) -> String {
        let Params { q, by, .. } = self.params;
        let params = [("q", &**q), ("by", by), ("show", show), ("group", group), ("page", page)];
        href("", &params) + "#fleet"
    }

    fn chips(&self, found: &[&Tile]) -> Markup {
        let Params { show, group, .. } = self.params;
        html! {
            nav.chips aria-label="Filter the machines" {
                @for (value, name, tone, test) in FILTERS {
                    @let matches = found.iter().filter(|tile| test(tile)).count();
                    @if matches > 0 || value.is_empty() || value == show {
                        a class={ "chip " (tone.map_or("", class)) } data-key={ "show-" (value) }
                            href=(self.link(value, group, ""))
                            aria-current=[(value == show).then_some("true")] {
                            @if let Some(tone) = tone { (icon(tone)) }
                            (name) " " b { (number(matches)) }
                        }
                    }
                }
                @if !group.is_empty() {
                    a.chip aria-current="true" href=(self.link(show, "", "")) title="Show all groups" {
                        (self.title(group)) " ×"
                    }
                }
            }
        }
    }

    fn title(&self, group: &str) -> Markup {
        html! {
            @if group == NONE { span { "no " (text(self.by)) } }
            @else { span { span.key { (text(self.by)) } " " (text(group)) } }
        }
    }

    fn split(&self, tiles: &[&'a Tile]) -> Vec<Group<'a>> {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for &tile in tiles {
            let group = self.group_of(tile);
            groups.entry((group == NONE, natural(group))).or_default().push(tile);
        }
        groups.into_iter().map(|((_, (.., name)), tiles)| (name, tiles)).collect()
    }

    fn groups(&self, shown: &[&'a Tile]) -> Markup {
        let mut groups = self.split(shown);
        let is_summed_up = shown.len() > TILES_A_PAGE && groups.len() > 1;
        let (total, size) = match is_summed_up {
            true => (groups.len(), GROUPS_A_PAGE),
            false => (shown.len(), TILES_A_PAGE),
        };
        let pages = total.div_ceil(size);
        let page = self.params.page.parse().unwrap_or(1_usize).clamp(1, pages);
        let range = (page - 1) * size..total.min(page * size);
        if is_summed_up {
            // Trouble must not hide on a later page.
            groups.sort_by_cached_key(|(_, tiles)| tiles.iter().map(|tile| tile.tone).min());
            groups = groups.drain(range).collect();
        } else {
            groups = self.split(&shown[range]);
        }
        let Params { show, group, .. } = self.params;
        let to = |name, page: usize| (name, self.link(show, group, &page.to_string()));
        let back = (page > 1).then(|| to("Previous", page - 1));
        let on = (page < pages).then(|| to("Next", page + 1));
        html! {
            div.groups.summed[is_summed_up] {
                @for group in &groups {
                    @if is_summed_up { (self.summed_up(group)) } @else { (self.whole(group)) }
                }
            }
            (pager(back, &format!("Page {page} of {pages}"), on))
        }
    }

    fn whole(&self, (name, tiles): &Group) -> Markup {
        html! {
            section.card.group data-key=(printable(name)) {
                div.heading {
                    h3 { (self.title(name)) }
                    span.aside { (count(tiles.len(), "machine")) }
                }
                div.tiles { @for it in tiles { (tile(it)) } }
            }
        }
    }

    fn summed_up(&self, (name, tiles): &Group) -> Markup {
        let mut notable = Vec::from_iter(tiles.iter().filter(|tile| tile.tone < Tone::Unknown));
        notable.sort_by_key(|tile| tile.tone);
        let link = self.link(&self.params.show, name, "");
        html! {
            section.card.group data-key=(printable(name)) {
                div.heading {
                    h3 { a href=(link) { (self.title(name)) } }
                    span.aside.line {
                        @for (tone, words) in [(Tone::Good, "fit"), (Tone::Unknown, "not checked")] {
                            @let these = tiles.iter().filter(|tile| tile.tone == tone).count();
                            @if these > 0 { (badge(tone, &format!("{} {words}", number(these)))) }
                        }
                    }
                }
                @if !notable.is_empty() {
                    div.tiles { @for it in notable.iter().take(TILES_A_SUMMARY) { (tile(it)) } }
                }
                @if notable.len() > TILES_A_SUMMARY {
                    p.meta { a href=(link) { (number(notable.len() - TILES_A_SUMMARY)) " more" } }
                }
            }
        }
    }
}

fn tile(tile: &Tile) -> Markup {
    let name = &tile.machine.target.name;
    html! {
        a class={ "tile " (class(tile.tone)) } href=(href("machine", &[("name", name)]))
            data-key=(printable(name)) {
            (text(name)) " " span { (icon(tile.tone)) (tile.label) }
        }
    }
}
