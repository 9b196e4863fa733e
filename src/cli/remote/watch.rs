//! `fencegate watch`: every event once and in order, across lost connections.

use std::time::Duration;

use fencegate_drivers::printable;
use fencegate_proto::v1::{ErrorReason, Event, WatchEventsRequest};
use tokio::time::sleep;

use super::args::{Filter, Format};
use super::lists::{event_rows, fetch_events};
use super::problem::{Problem, Reason};
use super::selection::{self, LOOKUP_TIME};
use super::session::{Kind, Session};
use super::table::Columns;
use super::{Exit, json};
use crate::cli::output;
use crate::client::Client;

const RETRY_PAUSE: Duration = Duration::from_secs(1);

pub async fn watch(session: &Session, filter: &Filter) -> Result<Exit, Problem> {
    selection::require_match(session, filter).await?;
    // With a cursor from the start, nothing is lost even before the first event.
    let latest = fetch_events(session, filter, None, 1, LOOKUP_TIME).await?.pop();
    let cursor = latest.map(|event| event.cursor).unwrap_or_default();
    session.catch_interrupts();
    let mut watch =
        Watch { session, filter, cursor, connected: false, columns: Columns::default() };
    session.interrupted.run_until_cancelled(watch.run()).await.unwrap_or(Ok(()))?;
    Ok(Exit::Done)
}

struct Watch<'a> {
    session: &'a Session,
    filter: &'a Filter,
    /// The last event that needs no showing. Empty when the whole history is news.
    cursor: String,
    connected: bool,
    columns: Columns,
}

impl Watch<'_> {
    async fn run(&mut self) -> Result<(), Problem> {
        while !output::is_closed() {
            match self.follow().await {
                Ok(()) => {}
                Err(problem) if problem.reason == Reason::Cancelled => break,
                Err(problem) if problem.is(ErrorReason::CursorExpired) => {
                    output::warning("the history has moved on, so some events may be missing");
                    self.cursor.clear();
                }
                Err(problem) if may_pass(&problem) => {
                    if std::mem::take(&mut self.connected) {
                        output::warning(format!("{}; reconnecting", printable(&problem.message)));
                    }
                    sleep(RETRY_PAUSE).await;
                    self.session.reconnect().await;
                }
                Err(problem) => return Err(problem),
            }
        }
        Ok(())
    }

    /// Shows one stream's events. `Ok` asks for a new stream, if anyone still reads.
    async fn follow(&mut self) -> Result<(), Problem> {
        let request = WatchEventsRequest {
            target: self.filter.target.clone().unwrap_or_default(),
            selector: self.filter.by_label.labels(),
            cursor: self.cursor.clone(),
        };
        let mut stream =
            self.session.call(Kind::Reads(LOOKUP_TIME), Client::watch_events, request).await?;
        if !std::mem::replace(&mut self.connected, true) {
            output::note("Watching for events; Ctrl-C stops.");
        }
        if self.cursor.is_empty() {
            // Such a stream starts now, and what came before it is only in the list.
            let missed = fetch_events(self.session, self.filter, None, usize::MAX, LOOKUP_TIME);
            missed.await?.into_iter().for_each(|event| self.show(event));
            if !self.cursor.is_empty() {
                return Ok(());
            }
        }
        while !output::is_closed() {
            let ended = || Problem::no_reply("the gateway ended the stream".into());
            if let Some(event) = stream.message().await?.ok_or_else(ended)?.event {
                self.show(event);
            }
        }
        Ok(())
    }

    fn show(&mut self, event: Event) {
        match self.session.format {
            Format::Json => json::print_line(&json::Event::from(&event)),
            Format::Text => {
                event_rows(&event).for_each(|row| output::print(self.columns.line(&row)))
            }
        }
        self.cursor = event.cursor;
    }
}

fn may_pass(problem: &Problem) -> bool {
    use ErrorReason::{LimitExceeded, NotLeader, ShuttingDown, StoreUnavailable};
    matches!(
        problem.reason,
        Reason::GatewayUnreachable
            | Reason::NoReply
            | Reason::Api(ShuttingDown | NotLeader | StoreUnavailable | LimitExceeded)
    )
}
