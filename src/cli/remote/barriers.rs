//! Barriers in tables. Scripts search the output of `fence` for "off", so no word here is that.

use std::collections::BTreeMap;

use console::Style;
use fencegate_proto::v1::{Barrier, BarrierState, Hold};

use super::table::{Cell, Table};
use super::text::{self, Word};
pub use crate::client::barriers::*;

/// Each remedy once.
pub fn remedies<'a>(barriers: impl IntoIterator<Item = &'a Barrier>) -> Vec<String> {
    let mut remedies = Vec::new();
    for Barrier { remedy, .. } in barriers {
        if !remedy.is_empty() && !remedies.contains(remedy) {
            remedies.push(remedy.clone());
        }
    }
    remedies
}

/// The barriers of `holds`, and those that have outlived theirs. `None` if there is none.
pub fn table(holds: &[Hold], lifting: &[Barrier]) -> Option<String> {
    let held = holds.iter().flat_map(|hold| hold.barriers.iter().map(|it| (hold.id.as_str(), it)));
    let all: Vec<_> = held.chain(lifting.iter().map(|it| ("", it))).collect();
    let mut table = Table::new(&["TARGET", "HOLD", "BARRIER", "STATE", "LAST READ", "NOTE"]);
    for (hold, barrier) in &all {
        let colour = if is_settled(barrier) { Style::new().green() } else { Style::new().yellow() };
        table.row([
            (&barrier.target).into(),
            hold.into(),
            (&barrier.address).into(),
            Cell::styled(barrier.state().word(), colour),
            text::time(barrier.last_read_time).into(),
            note(barrier).into(),
        ]);
    }
    let mut next = Table::plain();
    next.facts("Next", remedies(all.iter().map(|(_, barrier)| *barrier)).into_iter());
    (!all.is_empty()).then(|| next.under(table))
}

/// A target's barriers in short, such as "2 ceph (blocked), 1 snmp".
pub fn tally(barriers: &[Barrier]) -> String {
    let mut counts = BTreeMap::<_, usize>::new();
    for barrier in barriers {
        *counts.entry((&barrier.driver, barrier.state())).or_default() += 1;
    }
    let words = counts.into_iter().map(|((driver, state), number)| match state {
        BarrierState::Unspecified => format!("{number} {driver}"),
        _ => format!("{number} {driver} ({})", state.word()),
    });
    text::list(words, ", ")
}
