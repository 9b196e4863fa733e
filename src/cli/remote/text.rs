//! The API's messages in words. Text from here goes into a [`Table`], which makes it safe.

use console::Style;
use fencegate_drivers::printable;
use fencegate_proto::v1::{Action, Attempt, ErrorReason, Power, Target};

use super::barriers;
use super::problem::Problem;
use super::table::{Cell, Table};
pub use crate::client::words::*;

pub fn power(power: Power) -> Cell {
    let style = match power {
        Power::On => Style::new().green(),
        Power::Off => Style::new().cyan(),
        _ => Style::new().yellow(),
    };
    Cell::styled(power.word(), style)
}

pub fn attempt(attempt: &Attempt) -> String {
    let action = attempt.action().word().replace('_', " ");
    let times = if attempt.count > 1 { format!(" ({} times)", attempt.count) } else { "".into() };
    let result = match attempt.error() {
        ErrorReason::Unspecified if attempt.message.is_empty() => "accepted",
        _ => &attempt.message,
    };
    format!("{}  {} {action}{times}: {result}", time_of_day(attempt.start_time), attempt.device)
}

pub fn targets(targets: &[Target]) -> Table {
    let mut table = Table::new(&[
        "TARGET",
        "HELD",
        "CHARGED",
        "MAINTENANCE UNTIL",
        "LAST PROBE",
        "AGE",
        "LABELS",
        "BARRIERS",
        "DEVICES",
    ]);
    for target in targets {
        let probe = target.last_probe.as_ref().map_or("none yet".into(), |probe| {
            if probe.fit { "fit".into() } else { format!("not fit ({})", probe.error().name()) }
        });
        table.row([
            (&target.name).into(),
            if target.held { "yes" } else { "no" }.into(),
            if target.charged { "yes" } else { "no" }.into(),
            time(target.maintenance.as_ref().and_then(|it| it.expire_time)).into(),
            probe.into(),
            probe_age(target).map(age).unwrap_or_default().into(),
            labels(&target.labels).into(),
            barriers::tally(&target.barriers).into(),
            list(target.devices.iter().map(|device| device.address.clone()), ", ").into(),
        ]);
    }
    table
}

pub fn headline(what: &str, problem: &Problem) -> String {
    format!("{} ({})", printable(what), problem.reason.name())
}

/// What went wrong, on which device, and the holds concerned.
pub fn causes(problem: &Problem) -> Table {
    let mut facts = Table::plain();
    facts.fact("Cause", &problem.message);
    let repeats_the_cause = |attempt: &&Attempt| {
        attempt.action() == Action::Read
            && problem.message.contains(&attempt.device)
            && problem.message.contains(&attempt.message)
    };
    facts.facts("Attempts", problem.attempts.iter().filter(|a| !repeats_the_cause(a)).map(attempt));
    facts.facts("Last read", problem.readings.iter().map(reading));
    facts.facts("Hold", problem.holds.iter().map(hold));
    let in_use = problem.holds.iter().flat_map(|hold| &hold.barriers);
    facts.facts("Barriers", in_use.map(barriers::line));
    facts.facts("Maintenance", problem.maintenance.as_deref().into_iter().map(maintenance));
    facts
}

/// A problem that needs no more than its message and its remedy.
pub fn problem(what: &str, problem: &Problem) -> String {
    let mut facts = Table::plain();
    facts.fact("Next", &problem.remedy);
    facts.under(headline(what, problem))
}
