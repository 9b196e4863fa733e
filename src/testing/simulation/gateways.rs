//! The gateway processes: each stands for the lead, and runs the real rules while it has it.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use fencegate_proto::v1;
use tokio::time::{Instant, sleep};

use super::devices::inventory;
use super::process::{Process, inherit, supervise};
use super::scenario::{Fault, Scenario};
use super::store::{Access, leads, renew_lease, take_lead};
use super::truth::judge_holds;
use super::world::{wall_clock, with_world};
use super::{millis, secs};
use crate::api::{Lists, Scope};
use crate::engine::{Clock, Gateway, Lease};
use crate::leader::LeaseDeadline;

/// How long the store keeps the lead for a gateway that does not renew it.
pub const LEASE: Duration = secs(3);

#[derive(Clone)]
pub struct Host {
    pub process: Arc<Process>,
    /// Its term and its rules, for as long as it takes itself for the leader.
    pub leading: Option<(u64, Arc<Gateway>)>,
}

impl Host {
    pub fn reload(&self) {
        let Some((term, gateway)) = self.leading.clone() else { return };
        self.process.spawn(async move {
            gateway.reconfigure(with_world(|world| {
                let specs = world.scenario.targets.iter();
                let devices: Vec<_> = specs.map(|spec| spec.devices.clone()).collect();
                world.note(format_args!("term {term} reloads, with the devices {devices:?}"));
                inventory(world, term)
            }));
        });
    }
}

pub fn holds_of(gateway: &Gateway) -> Vec<v1::Hold> {
    Lists(gateway).holds(&Scope::default(), 0, usize::MAX).items
}

/// What `fencegate holds` shows on the gateway of this term, while that takes itself for the leader.
pub fn shown_holds(term: u64) -> Option<Vec<v1::Hold>> {
    let (_, gateway) = with_world(|world| {
        let alive = world.hosts.iter().filter(|host| !host.process.dead.is_cancelled());
        alive.filter_map(|host| host.leading.clone()).find(|(own, _)| *own == term)
    })?;
    Some(holds_of(&gateway))
}

/// The holds that the true leader has.
pub fn standing_holds() -> Option<Vec<v1::Hold>> {
    with_world(|world| Some(world.store.term).filter(|term| leads(world, *term)))
        .and_then(shown_holds)
}

pub fn start(scenario: &Scenario) {
    for at in 0..scenario.gateways {
        let placeholder = Host { process: Process::new(String::new()), leading: None };
        with_world(|world| world.hosts.push(placeholder));
        supervise(format!("gateway{at}"), move |process| {
            let host = Host { process: Arc::clone(process), leading: None };
            drop(with_world(|world| std::mem::replace(&mut world.hosts[at], host)));
            serve(at)
        });
    }
}

async fn serve(at: usize) {
    loop {
        let Some((term, records)) = with_world(take_lead) else {
            sleep(millis(700)).await;
            continue;
        };
        let (inventory, is_shared, span) = with_world(|world| {
            world.note(format_args!("gateway{at} leads in term {term}"));
            (inventory(world, term), world.scenario.gateways > 1, world.scenario.lease_span())
        });
        let deadline = is_shared.then(|| LeaseDeadline::at(Instant::now() + span));
        let store = Box::new(Access { term, deadline: deadline.clone() });
        let gateway =
            Gateway::start(inventory, store, records, Clock::new(wall_clock), None).unwrap();
        let holds = holds_of(&gateway);
        with_world(|world| {
            judge_holds(world, &holds);
            world.hosts[at].leading = Some((term, Arc::clone(&gateway)));
        });
        let Some(deadline) = deadline else { return pending().await };
        while deadline.holds() {
            sleep(secs(1)).await;
            if deadline.holds() && with_world(|world| renew_lease(world, term)) {
                deadline.extend(Instant::now() + span);
            }
        }
        // The rules must be safe by themselves, however late they are stopped.
        let delay = with_world(|world| {
            world.hosts[at].leading = None;
            if world.injects(Fault::Pause, 2) { world.below(secs(20)) } else { Duration::ZERO }
        });
        tokio::spawn(inherit(async move {
            sleep(delay).await;
            gateway.stop().await;
        }));
    }
}
