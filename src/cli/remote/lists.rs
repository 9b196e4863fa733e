//! `fencegate targets`, `holds` and `history`.

use std::time::Duration;

use console::Style;
use fencegate_drivers::printable;
use fencegate_proto::v1::{
    Barrier, Event, EventKind, Hold, HoldState, ListEventsRequest, ListHoldsRequest,
};
use parking_lot::Mutex;
use serde::Serialize;

use super::args::{self, Filter, Format};
use super::problem::Problem;
use super::selection::{self, pages};
use super::session::{Kind, Session};
use super::table::{Cell, Table};
use super::text::{self, Word};
use super::values::Labels;
use super::{Exit, barriers, json};
use crate::cli::output;
use crate::client::Client;

pub async fn targets(session: &Session, args: &args::Targets) -> Result<Exit, Problem> {
    let targets = selection::targets(session, &args.by_label, args.wait.timeout).await?;
    Ok(show::<_, json::Target>(session, &targets, "No targets.", text::targets))
}

pub async fn holds(session: &Session, args: &args::Holds) -> Result<Exit, Problem> {
    let Filter { target, by_label } = &args.filter;
    let target = target.as_deref().unwrap_or_default();
    let (holds, lifting) =
        fetch_holds(session, target, by_label.labels(), args.wait.timeout).await?;
    if holds.is_empty() {
        selection::require_match(session, &args.filter).await?;
    }
    let exit = show::<_, json::Hold>(session, &holds, "No holds.", hold_table);
    match (session.format, barriers::table(&holds, &lifting)) {
        (Format::Text, Some(table)) => output::print(format_args!("\n{table}")),
        // Scripts take each item of the array for a hold, and these have none.
        _ => lifting.iter().for_each(|it| {
            output::warning(printable(&format!("{}: {}", it.target, barriers::line(it))));
        }),
    }
    Ok(exit)
}

pub async fn history(session: &Session, args: &args::History) -> Result<Exit, Problem> {
    let since = args.since.map(|time| std::time::SystemTime::from(time).into());
    let most = args.last.map_or(usize::MAX, usize::from);
    let events = fetch_events(session, &args.filter, since, most, args.wait.timeout).await?;
    if events.is_empty() {
        selection::require_match(session, &args.filter).await?;
    }
    Ok(show::<_, json::Event>(session, &events, "No events.", event_table))
}

fn show<'a, T, View: Serialize + From<&'a T>>(
    session: &Session,
    items: &'a [T],
    when_empty: &str,
    table: fn(&[T]) -> Table,
) -> Exit {
    match session.format {
        Format::Json => json::print(&items.iter().map(View::from).collect::<Vec<_>>()),
        Format::Text if items.is_empty() => output::note(when_empty),
        Format::Text => output::print(table(items)),
    }
    Exit::Done
}

/// The holds, and the barriers that are still to be lifted.
pub async fn fetch_holds(
    session: &Session,
    target: &str,
    selector: Labels,
    limit: Duration,
) -> Result<(Vec<Hold>, Vec<Barrier>), Problem> {
    let lifting = Mutex::new(Vec::new());
    let request = ListHoldsRequest { target: target.into(), selector, ..Default::default() };
    let fetch = async |page_token| {
        let request = ListHoldsRequest { page_token, ..request.clone() };
        let page = session.call(Kind::Reads(limit), Client::list_holds, request).await?;
        lifting.lock().extend(page.lifting);
        Ok((page.holds, page.next_page_token))
    };
    let holds = pages(usize::MAX, fetch).await?;
    Ok((holds, lifting.into_inner()))
}

/// One target's latest `most` events, oldest first.
pub async fn events_of(
    session: &Session,
    target: String,
    most: usize,
) -> Result<Vec<Event>, Problem> {
    let filter = Filter { target: Some(target), by_label: args::SelectorFlag { selector: None } };
    fetch_events(session, &filter, None, most, selection::LOOKUP_TIME).await
}

/// The latest `most` events, oldest first.
pub async fn fetch_events(
    session: &Session,
    filter: &Filter,
    since: Option<prost_types::Timestamp>,
    most: usize,
    limit: Duration,
) -> Result<Vec<Event>, Problem> {
    let fetch = async |page_token| {
        let request = ListEventsRequest {
            target: filter.target.clone().unwrap_or_default(),
            selector: filter.by_label.labels(),
            page_size: most.try_into().unwrap_or(i32::MAX),
            page_token,
            newest_first: true,
            since,
        };
        let page = session.call(Kind::Reads(limit), Client::list_events, request).await?;
        Ok((page.events, page.next_page_token))
    };
    let mut events = pages(most, fetch).await?;
    events.reverse();
    Ok(events)
}

fn hold_table(holds: &[Hold]) -> Table {
    let mut table =
        Table::new(&["TARGET", "HOLD", "STATE", "OWNER", "CREATED", "LAST READ", "NOTE", "REASON"]);
    for hold in holds {
        let settled = hold.state() == HoldState::Confirmed && !hold.blind;
        let colour = if settled { Style::new().green() } else { Style::new().yellow() };
        table.row([
            (&hold.target).into(),
            (&hold.id).into(),
            Cell::styled(hold.state().word(), colour),
            (&hold.owner).into(),
            text::time(hold.create_time).into(),
            text::time(hold.last_read_time).into(),
            text::hold_notes(hold).into(),
            (&hold.reason).into(),
        ]);
    }
    table
}

fn event_table(events: &[Event]) -> Table {
    let mut table = Table::new(&["TIME", "TARGET", "EVENT", "BY", "HOLD", "WHAT"]);
    events.iter().flat_map(event_rows).for_each(|row| table.row(row));
    table
}

/// The event, and under it the entries of a device's log that it has.
pub fn event_rows(event: &Event) -> impl Iterator<Item = [Cell; 6]> {
    let entries = event.log_entries.iter().map(|it| {
        let parts =
            [text::time(it.log_time), it.log.clone(), it.severity.clone(), it.message.clone()];
        let line = format!("  {}", text::list(parts.into_iter(), "  "));
        ["", "", "", "", "", &line].map(Cell::from)
    });
    std::iter::once(event_cells(event)).chain(entries)
}

pub fn event_cells(event: &Event) -> [Cell; 6] {
    let colour = match event.kind() {
        EventKind::Failed
        | EventKind::Breach
        | EventKind::BarrierBreach
        | EventKind::ProbeFailed => Style::new().red(),
        EventKind::Attested
        | EventKind::AttestationVoided
        | EventKind::Isolated
        | EventKind::MaintenanceStarted
        | EventKind::WatchBlind => Style::new().yellow(),
        _ => Style::new(),
    };
    [
        text::time(event.event_time).into(),
        (&event.target).into(),
        Cell::styled(event.kind().word(), colour),
        (&event.actor).into(),
        (&event.hold_id).into(),
        text::event(event).into(),
    ]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hold_shows_its_last_reading_and_a_blind_watch() {
        let last_read_time = Some(prost_types::Timestamp { seconds: 86_400, nanos: 0 });
        let watched = Hold { last_read_time, ..Hold::default() };
        let blind = Hold { blind: true, ..watched.clone() };
        let table = hold_table(&[watched, blind.clone()]).to_string();
        let rows: Vec<_> = table.lines().skip(1).collect();
        assert!(rows.iter().all(|row| row.contains("1970-01-02T00:00:00Z")), "{table}");
        assert_eq!([rows[0].contains("BLIND"), rows[1].contains("BLIND")], [false, true]);
        let json = serde_json::to_value(json::Hold::from(&blind)).unwrap();
        assert_eq!(json["blind"], true);
        assert_eq!(json["lastReadTime"], "1970-01-02T00:00:00Z");
    }
}
