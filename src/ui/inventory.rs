//! Keeps the model's targets current, a page at a time.
//!
//! A page is read again as soon as an event names one of its targets, and all are after a reload.
//! A probe that passes makes no event, so all pages are also read in turn.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound::{Excluded, Included, Unbounded};
use std::ops::RangeBounds;
use std::sync::Arc;
use std::time::{Duration, Instant};

use fencegate_proto::v1::HoldState::{Breached, Pending};
use fencegate_proto::v1::{Hold, ListTargetsRequest};
use parking_lot::Mutex;
use tokio::time::sleep;

use super::follow::{Followed, MAX_LISTED, PAGE_SIZE, call, endless, give_way};
use super::model::{Machine, Model};
use crate::client::Client;
use crate::client::problem::Problem;

/// Between any two pages, once all have been read. It bounds the load of a storm of events.
const PAGE_PAUSE: Duration = Duration::from_millis(20);
/// Between the pages of a round, and between rounds.
const TURN_PAUSE: Duration = Duration::from_millis(100);
const ROUND_PAUSE: Duration = Duration::from_millis(500);
/// Between looks at the machines that can leave a budget without an event, by being switched on.
const CHARGE_PAUSE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Inventory {
    is_complete: Cell<bool>,
    version: Cell<Option<u64>>,
    is_reloaded: Cell<bool>,
    /// The targets that events have named since their page was read.
    changed: RefCell<BTreeSet<String>>,
    /// The token of each page but the first, by the last name before that page.
    tokens: RefCell<BTreeMap<String, String>>,
}

impl Inventory {
    pub fn is_complete(&self) -> bool {
        self.is_complete.get()
    }

    pub fn read_again(&self, target: &str) {
        let mut changed = self.changed.borrow_mut();
        if changed.len() < MAX_LISTED {
            changed.insert(target.into());
        }
    }

    pub fn note_version(&self, version: u64) {
        let is_new = self.version.replace(Some(version)).is_some_and(|old| old != version);
        self.is_reloaded.set(self.is_reloaded.get() || is_new);
    }

    pub async fn follow(&self, mut client: Client, model: &Mutex<Model>) -> Followed {
        self.read_all(&mut client, model).await?;
        self.is_complete.set(true);
        // The round goes on after this name, at this time.
        let (mut turn, mut due) = (String::new(), Instant::now() + ROUND_PAUSE);
        let (mut last_changed, mut charges_due) = (String::new(), Instant::now());
        loop {
            let asked = Instant::now();
            if asked >= charges_due {
                let model = model.lock();
                let targets = model.machines.values().map(|machine| &machine.target);
                targets
                    .filter(|it| it.charged && !it.held)
                    .for_each(|it| self.read_again(&it.name));
                charges_due = asked + CHARGE_PAUSE;
            }
            if self.is_reloaded.take() {
                self.read_all(&mut client, model).await?;
            } else if asked >= due {
                let last = self.read(&mut client, model, self.page_before(Included(&turn))).await?;
                due = Instant::now() + if last.is_some() { TURN_PAUSE } else { ROUND_PAUSE };
                turn = last.unwrap_or_default();
                give_way(asked).await;
            } else if let Some(name) = self.next_changed(&last_changed) {
                let last = self.read(&mut client, model, self.page_before(Excluded(&name))).await?;
                last_changed = last.unwrap_or_default();
                give_way(asked).await;
            }
            sleep(PAGE_PAUSE).await;
        }
    }

    async fn read_all(&self, client: &mut Client, model: &Mutex<Model>) -> Result<(), Problem> {
        let mut next = Some(String::new());
        while let Some(after) = next {
            let asked = Instant::now();
            next = self.read(client, model, self.page_before(Included(&after))).await?;
            // Pauses double the time that a reload takes to show, so pause only to spare a fence.
            let is_fencing = |hold: &Hold| matches!(hold.state(), Pending | Breached);
            if model.lock().holds.iter().any(is_fencing) {
                give_way(asked).await;
            }
        }
        Ok(())
    }

    /// In a circle, so that a busy page cannot keep the later ones waiting.
    fn next_changed(&self, after: &str) -> Option<String> {
        let changed = self.changed.borrow();
        let later = changed.range::<str, _>((Excluded(after), Unbounded)).next();
        later.or(changed.first()).cloned()
    }

    /// The last page that begins within `end`: the name before it, and its token.
    fn page_before(&self, end: std::ops::Bound<&String>) -> (String, String) {
        let tokens = self.tokens.borrow();
        let page = tokens.range::<String, _>((Unbounded, end)).next_back();
        page.map(|(after, token)| (after.clone(), token.clone())).unwrap_or_default()
    }

    /// Replaces what the model has of one page. Gives the page's last name, if more follow.
    async fn read(
        &self,
        client: &mut Client,
        model: &Mutex<Model>,
        (after, page_token): (String, String),
    ) -> Result<Option<String>, Problem> {
        // What an event names during the call may be newer than the answer.
        let mut changed = self.changed.take();
        let request = ListTargetsRequest { page_size: PAGE_SIZE, page_token, ..<_>::default() };
        let page = call(client.list_targets(request)).await?;
        let last = page.targets.last().map(|target| target.name.clone()).unwrap_or_default();
        let last = Some(last).filter(|_| !page.next_page_token.is_empty());
        let machines = &mut model.lock().machines;
        if last.as_ref().is_some_and(|last| *last <= after) || machines.len() > MAX_LISTED {
            machines.clear();
            return Err(endless("targets"));
        }

        let names = (Excluded(after), last.clone().map_or(Unbounded, Included));
        changed.retain(|name| !name.is_empty() && !names.contains(name));
        self.changed.borrow_mut().append(&mut changed);
        let mut tokens = self.tokens.borrow_mut();
        tokens.retain(|name, _| !names.contains(name));
        tokens.extend(last.clone().map(|last| (last, page.next_page_token)));
        machines.extract_if(names, |_, _| true).for_each(drop);
        for target in page.targets {
            let name = target.name.clone();
            machines.insert(name, Arc::new(Machine { target, listed: Instant::now() }));
        }
        Ok(last)
    }
}
