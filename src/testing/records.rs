//! The fuzz target for stored records.

#![allow(clippy::unwrap_used, reason = "a panic is how a check fails")]

use std::future::pending;
use std::sync::Arc;

use async_trait::async_trait;
use fencegate_drivers::{Call, Command, Driver, Error, Identity, Permission, Profile, Reading};

use crate::api::{Lists, Scope};
use crate::engine::{Clock, Gateway, Locked, Store, StoreError};
use crate::inventory::{Device, Inventory, Labels, Target, Timing};
use crate::rules::{Changes, Hold, Records};

/// As in `engine/tests/format-1.txt`.
const NAMES: [&str; 6] =
    ["confirmed", "unconfirmed", "attested", "breached", "released", "pending"];

/// Whether a gateway starts from them. If so, it must keep their holds, and read what it stores.
pub fn start(mut records: Records) -> bool {
    let clock = Clock::new(|| "2030-01-01T00:00:25Z".parse().unwrap());
    // It is never driven, so no task runs.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    let _inside = runtime.enter();
    let Ok(gateway) =
        Gateway::start(inventory(), Box::new(Nowhere), records.clone(), clock.clone(), None)
    else {
        return false;
    };
    let stored = |records: &Records| records.keys().filter(|key| key.starts_with("hold/")).count();
    let before = Locked::restore(records.clone(), clock.now()).unwrap().state.holds.0;
    assert_eq!(before.rows().len(), stored(&records));
    // Only a fence that has sent nothing may be given up, or an isolation that nobody was told of.
    let is_unproven = |hold: &Hold| {
        let is_idle = hold.offs_sent == 0 && !hold.state.is_watched();
        is_idle && hold.isolation.as_ref().is_some_and(|it| it.proven.is_none())
    };
    for row in before.rows_where(|hold| !hold.has_not_acted() && !is_unproven(hold)) {
        assert!(gateway.engine.state(|state| state.holds.get(row).is_some()));
    }
    let holds = Lists(&gateway).holds(&Scope::default(), 0, usize::MAX).items.len();
    assert_eq!(Lists(&gateway).targets(&Scope::default(), "", usize::MAX).items.len(), NAMES.len());

    let mut changes = Changes::new();
    gateway.engine.locked(|locked| {
        locked.state.tick();
        for row in locked.state.holds.0.rows_where(|_| true) {
            locked.state.holds.0.update(row, |_, _| ());
        }
        locked.take_changes(&mut changes)
    });
    for (key, value) in changes {
        records.remove(&key);
        records.extend(value.map(|value| (key, value)));
    }
    // A hold that is written back under another key would outlive its release.
    assert_eq!(stored(&records), holds);
    Locked::restore(records, clock.now()).unwrap();
    true
}

fn inventory() -> Inventory {
    let target = |(number, name): (usize, &str)| {
        let place = format!("fake://bmc-{number}");
        let driver = Arc::new(Silent(Profile::new("fake", place.clone(), place)));
        let devices = vec![Device { driver, identity: None, identity_unchecked: false }];
        Target {
            name: name.into(),
            labels: Labels::new().into(),
            identity: Identity::default(),
            timing: Timing::for_devices(&devices),
            devices,
            feeds: Vec::new(),
            addresses: Vec::new(),
            barriers: Vec::new(),
            confirm_all: false,
        }
    };
    Inventory {
        targets: NAMES.into_iter().enumerate().map(target).map(Into::into).collect(),
        ..<_>::default()
    }
}

struct Silent(Profile);

#[async_trait]
impl Driver for Silent {
    fn profile(&self) -> &Profile {
        &self.0
    }

    async fn read(&self, _: &Call) -> Result<Reading, Error> {
        pending().await
    }

    async fn switch(&self, _: Command<'_>, _: &Call) -> Result<(), Error> {
        pending().await
    }

    async fn check(&self, _: &Call) -> Result<Permission, Error> {
        pending().await
    }
}

struct Nowhere;

#[async_trait]
impl Store for Nowhere {
    async fn commit(&mut self, _: &Changes) -> Result<(), StoreError> {
        pending().await
    }
}
