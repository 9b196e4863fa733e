//! What a caller asks for, as far as all operations share it.

use std::sync::Arc;
use std::time::Duration;

use fencegate_drivers::Identity;

use super::{DumpPlan, Entry, Hold};

/// The longest that any call or fence may be asked to keep trying.
pub const MAX_TIMEOUT: Duration = Duration::from_secs(3600);
/// The actor of what the gateway does by itself. No certificate can bear this name.
pub const GATEWAY: &str = "(gateway)";

#[derive(Clone)]
pub struct Request {
    pub target: Arc<Entry>,
    pub actor: String,
    pub reason: String,
    pub expected: Identity,
    /// The cloud's instance that the caller means, as its providerID names it.
    pub expected_instance: Option<String>,
    /// The hold that the call makes or relies on.
    pub hold_id: Option<String>,
    pub timeout: Option<Duration>,
    pub override_budget: bool,
    /// A power-on goes on without its caller, even if no device has been offered it yet.
    pub outlasts_caller: bool,
    /// How long ago the caller last knew the machine to be running.
    pub alive_ago: Option<Duration>,
    pub crash_dump: Option<DumpPlan>,
}

impl Request {
    pub fn new(target: Arc<Entry>, actor: &str) -> Self {
        Self {
            target,
            actor: actor.into(),
            reason: String::new(),
            expected: Identity::default(),
            expected_instance: None,
            hold_id: None,
            timeout: None,
            override_budget: false,
            outlasts_caller: false,
            alive_ago: None,
            crash_dump: None,
        }
    }

    pub fn of_gateway(target: &Arc<Entry>) -> Self {
        Self::new(Arc::clone(target), GATEWAY)
    }

    /// What the hold's owner would ask, to go on with its fence.
    pub fn under(hold: &Hold, target: &Arc<Entry>) -> Self {
        let (reason, expected) = (hold.reason.clone(), hold.expected.clone());
        let hold_id = Some(hold.id.clone());
        Self { reason, expected, hold_id, ..Self::new(Arc::clone(target), &hold.owner) }
    }

    pub fn hold_id(&self) -> &str {
        self.hold_id.as_deref().unwrap_or_default()
    }

    /// The most that a crash dump adds to the timeout.
    pub fn dump_wait(&self) -> Duration {
        self.crash_dump.as_ref().map_or(Duration::ZERO, |plan| plan.wait)
    }

    pub fn timeout(&self) -> Duration {
        self.timeout.unwrap_or(self.target.timing.timeout)
    }
}
