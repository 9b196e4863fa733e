//! What must follow a change of the state. The engine carries it out after it drops the lock.

use std::sync::Arc;

use fencegate_drivers::Switch;
use jiff::Timestamp;

use super::{CrashDump, Entry, GATEWAY, Observation, Request, RowId};
use crate::inventory::Labels;

#[derive(Default)]
pub struct Effects {
    /// For the history, the log and the metrics.
    pub events: Vec<(Heading, Change)>,
    /// Holds that need a watch from now on.
    pub to_watch: Vec<RowId>,
    /// Holds whose watch must switch the machine off again.
    pub breached: Vec<RowId>,
    /// Holds that are gone, so that their tasks must end.
    pub dropped: Vec<RowId>,
    /// Holds that isolate their machine, and must go on trying the off.
    pub to_switch_off: Vec<RowId>,
    /// Barriers whose next chore may have changed.
    pub to_tend: Vec<RowId>,
}

impl Effects {
    pub fn record(&mut self, heading: impl Into<Heading>, change: Change) {
        self.events.push((heading.into(), change));
    }
}

/// Whom and what an event concerns.
#[derive(Clone, Default)]
pub struct Heading {
    pub target: String,
    /// They decide who may see the event.
    pub labels: Labels,
    pub actor: String,
    pub reason: String,
    pub hold_id: String,
}

impl From<&Arc<Entry>> for Heading {
    fn from(target: &Arc<Entry>) -> Self {
        let (labels, actor) = (Labels::clone(&target.labels), GATEWAY.into());
        Self { target: target.name.clone(), labels, actor, ..Self::default() }
    }
}

impl From<&Request> for Heading {
    fn from(request: &Request) -> Self {
        let (actor, reason) = (request.actor.clone(), request.reason.clone());
        let hold_id = request.hold_id.clone().unwrap_or_default();
        Self { actor, reason, hold_id, ..Self::from(&request.target) }
    }
}

pub enum Change {
    Sending {
        to: Switch,
        address: String,
        overrides_budget: bool,
    },
    SendingNmi {
        address: String,
        overrides_budget: bool,
    },
    DumpHeard,
    DumpEnded(CrashDump),
    Breach(Cause),
    Attested,
    AttestationVoid(Cause),
    /// `None` if no hold stood, and only its id was spent.
    Released {
        owner: Option<String>,
    },
    /// A stored fence that a restarted gateway cannot go on with.
    Abandoned,
    MaintenanceStarted {
        until: Timestamp,
    },
    MaintenanceEnded {
        ran_out: bool,
    },
    WatchBlind,
    WatchRestored,
    IsolationStarted {
        overrides_budget: bool,
    },
    PlacingBarrier {
        address: String,
    },
    BarrierBreach {
        address: String,
        raw: String,
    },
    PortsBypassed,
    BarrierSight {
        address: String,
        is_blind: bool,
    },
    /// Unless it `is_lifted`, an admin has had it forgotten.
    BarrierGone {
        address: String,
        is_lifted: bool,
    },
}

/// Why a hold is breached, or an attestation void.
#[derive(Clone)]
pub enum Cause {
    Reading { address: String, observation: Arc<Observation> },
    Caller { actor: String, alive: Timestamp },
    PowerOn,
    Admin,
    LastHoldReleased,
}
