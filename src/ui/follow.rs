//! Keeps the model current from the leading gateway.
//!
//! It makes only the four calls that read the gateway's memory: the three lists and the watch. Each
//! page of a list is made under the gateway's one lock, so pages are small and come one at a time.

use std::cell::Cell;
use std::collections::HashSet;
use std::convert::Infallible;
use std::time::{Duration, Instant};

use fencegate_drivers::printable;
use fencegate_proto::v1::{Event, ListEventsRequest, ListHoldsRequest, WatchEventsRequest};
use futures::FutureExt;
use futures::future::select_all;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};
use tonic::{Response, Status};

use super::inventory::Inventory;
use super::model::Model;
use crate::client::problem::{Problem, Reason};
use crate::client::{Client, Gateway};

pub const PAGE_SIZE: i32 = 100;
/// Of targets, and of holds.
pub const MAX_LISTED: usize = 100_000;
/// As many as a gateway keeps.
const MAX_EVENTS: usize = 20_000;
/// The page calls its data stale much sooner. This only ends the wait.
const CALL_TIME: Duration = Duration::from_secs(15);
const RETRY_PAUSE: Duration = Duration::from_millis(500);
/// Between two lists of the holds. An event cuts the second half short.
const HALF_HOLD_PAUSE: Duration = Duration::from_millis(250);

/// Following ends only with a problem.
pub type Followed = Result<Infallible, Problem>;

/// What the three readers of one connection share.
struct Follower<'a> {
    client: Client,
    model: &'a Mutex<Model>,
    inventory: Inventory,
    has_history: Cell<bool>,
    event_arrived: Notify,
}

pub async fn run(gateway: &Gateway, model: &Mutex<Model>) {
    loop {
        let Err(problem) = follow(gateway, model).await;
        let words = printable(&problem.describe());
        if model.lock().contact.fail(problem) {
            tracing::warn!("the page is stale: {words}");
        }
        sleep(RETRY_PAUSE).await;
    }
}

async fn follow(gateway: &Gateway, model: &Mutex<Model>) -> Followed {
    let (leader, client) = gateway.connect().await?;
    // First, so that whatever changes after a list was made arrives as an event.
    let events = call(client.clone().watch_events(WatchEventsRequest::default())).await?;
    let (inventory, has_history, event_arrived) = <_>::default();
    let follower = Follower { client, model, inventory, has_history, event_arrived };
    let history = async {
        let (mut events, mut listed) = (events, follower.list_history().await?);
        follower.has_history.set(true);
        loop {
            let ended = || Problem::no_reply("the gateway ended the stream of events".into());
            let event = events.message().await?.ok_or_else(ended)?.event;
            let Some(event) = event else { continue };
            follower.inventory.read_again(&event.target);
            if !listed.remove(&event.cursor) {
                follower.take_in(event);
            }
        }
    };
    let readers = [
        follower.poll_holds(leader.to_string()).boxed_local(),
        follower.inventory.follow(follower.client.clone(), model).boxed_local(),
        history.boxed_local(),
    ];
    select_all(readers).await.0
}

pub async fn call<T>(
    reply: impl Future<Output = Result<Response<T>, Status>>,
) -> Result<T, Problem> {
    let overdue = |_| Problem::no_reply(format!("no answer within {CALL_TIME:?}"));
    Ok(timeout(CALL_TIME, reply).await.map_err(overdue)??.into_inner())
}

pub fn endless(list: &str) -> Problem {
    let message = format!("the gateway's list of {list} does not end within {MAX_LISTED} items");
    Problem::new(Reason::BadReply, message, "give this client a `selector` in the configuration")
}

/// Leaves the gateway alone for as long as its last page took.
pub async fn give_way(asked: Instant) {
    sleep(asked.elapsed().min(Duration::from_secs(1))).await;
}

impl Follower<'_> {
    /// A hold's last reading changes without an event. The answers also show that the gateway
    /// lives and leads, which a quiet stream cannot.
    async fn poll_holds(&self, leader: String) -> Followed {
        loop {
            let (began, mut holds) = (Instant::now(), Vec::new());
            let mut request = ListHoldsRequest { page_size: PAGE_SIZE, ..<_>::default() };
            let mut page = call(self.client.clone().list_holds(request.clone())).await?;
            let (lifting, mut asked) = (std::mem::take(&mut page.lifting), began);
            while !page.next_page_token.is_empty() {
                if page.holds.is_empty() || holds.len() >= MAX_LISTED {
                    return Err(endless("holds"));
                }
                holds.append(&mut page.holds);
                give_way(asked).await;
                (request.page_token, asked) = (page.next_page_token, Instant::now());
                page = call(self.client.clone().list_holds(request.clone())).await?;
            }
            holds.append(&mut page.holds);
            self.inventory.note_version(page.inventory_version);
            {
                let mut model = self.model.lock();
                (model.holds, model.lifting) = (holds, lifting);
                model.store_failure = page.store_failure;
                if self.has_history.get() && self.inventory.is_complete() {
                    if model.contact.has_failed() || model.leader != leader {
                        tracing::info!("following the gateway at {leader}");
                    }
                    model.leader.clone_from(&leader);
                    model.contact.confirm(began);
                }
            }
            sleep(HALF_HOLD_PAUSE).await;
            let _ = timeout(HALF_HOLD_PAUSE, self.event_arrived.notified()).await;
        }
    }

    /// Reads back to the newest event in the model. If there is no such event, this is another
    /// history, and replaces the model's. Gives the cursors that the stream may bring again.
    async fn list_history(&self) -> Result<HashSet<String>, Problem> {
        let known = self.model.lock().history.back().cloned();
        let mut request =
            ListEventsRequest { page_size: PAGE_SIZE, newest_first: true, ..<_>::default() };
        let mut missed = Vec::new();
        let is_same_history = loop {
            let asked = Instant::now();
            let page = call(self.client.clone().list_events(request.clone())).await?;
            let met = page.events.iter().position(|event| Some(event) == known.as_ref());
            let is_last = page.next_page_token.is_empty() || page.events.is_empty();
            missed.extend(page.events.into_iter().take(met.unwrap_or(usize::MAX)));
            if met.is_some() || is_last || missed.len() >= MAX_EVENTS {
                break met.is_some();
            }
            request.page_token = page.next_page_token;
            give_way(asked).await;
        };
        let cursors = missed.iter().map(|event| event.cursor.clone()).collect();
        let history = &mut self.model.lock().history;
        if !is_same_history {
            history.clear();
        }
        history.extend(missed.into_iter().rev());
        history.drain(..history.len().saturating_sub(MAX_EVENTS));
        Ok(cursors)
    }

    fn take_in(&self, event: Event) {
        self.event_arrived.notify_one();
        let history = &mut self.model.lock().history;
        if history.len() >= MAX_EVENTS {
            history.pop_front();
        }
        history.push_back(event);
    }
}
