//! A NodeFence, as the rules see it.

use jiff::Timestamp;

use crate::controller::crd::{NodeFenceSpec, Status};

/// A NodeFence.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Incident {
    pub uid: String,
    pub namespace: String,
    pub name: String,
    pub version: String,
    pub node: String,
    pub origin: Origin,
    /// By the API server's clock.
    pub created: Timestamp,
    pub deleting: bool,
    pub has_finalizer: bool,
    /// NodeHealthCheck has given up on it.
    pub timed_out: bool,
    /// Its maker expects the taint to stay until it deletes it.
    pub keeps_taint: bool,
    /// It is the copy of a finished one.
    pub is_archived: bool,
    pub spec: NodeFenceSpec,
    pub status: Option<Status>,
}

impl Incident {
    pub fn is_open(&self) -> bool {
        let is_live = !self.is_archived && !self.spec.dry_run;
        self.status.as_ref().map_or(is_live, |status| !status.phase.is_finished())
    }

    /// Whether it is a dry run that has yet to be answered. It is never open.
    pub fn awaits_verdict(&self) -> bool {
        self.spec.dry_run && self.status.is_none()
    }

    /// Whether the guards apply that a person's own fence may pass over.
    pub fn is_guarded(&self) -> bool {
        self.origin != Origin::Person || self.spec.drill
    }

    /// Whether it was opened for the node's silence, which a heartbeat ends.
    pub fn is_about_silence(&self) -> bool {
        self.origin == Origin::Detected
            && self.status.as_ref().is_none_or(|status| status.unhealthy_condition.is_empty())
    }

    /// The gateway takes an id only once, so each round has its own.
    pub fn hold_id(&self) -> String {
        match self.status.as_ref().map_or(0, |status| status.round) {
            0 => self.uid.clone(),
            round => format!("{}-{round}", self.uid),
        }
    }

    /// Whether the gateway has confirmed the machine off, or cut off, for it.
    pub fn is_confirmed(&self) -> bool {
        self.status.as_ref().is_some_and(Status::is_confirmed)
    }

    /// The command that withdraws it.
    pub fn delete_command(&self) -> String {
        format!("`kubectl -n {} delete nodefence {}`", self.namespace, self.name)
    }
}

/// Who made a NodeFence. The earlier goes first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Origin {
    Person,
    /// NodeHealthCheck, or any other program that owns its NodeFences.
    HealthCheck,
    #[default]
    Detected,
}
