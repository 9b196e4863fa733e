//! The rules: what proves that a machine is off, and what keeps it so.
//!
//! They are pure. They read no clock, take no lock, write no log and know no RPC type; a test
//! keeps it so. The time is an argument, and what must follow a change comes out as effects.
//!
//! Three functions carry the guarantees, and are the place to start reading:
//!
//! - [`State::observe`] is the only way in for a reading or any other sign of life.
//! - [`judge`] is the only definition of off.
//! - [`permit`] is the only check before a power command.
//!
//! [`isolation`] has the same for barriers, which cut a machine off and prove nothing of its power.

mod activity;
mod attestations;
mod boots;
mod budgets;
mod confirm;
mod crash_dump;
mod disputes;
mod effects;
mod evidence;
mod holds;
pub mod identity;
pub mod isolation;
mod machine;
mod machines;
mod maintenance;
mod observation;
mod observe;
mod pace;
mod permit;
mod placement;
mod placements;
mod proof;
mod provided;
mod refusal;
mod release;
pub mod reload;
mod request;
mod sightings;
mod spent;
mod state;
pub mod table;
#[cfg(test)]
mod tests;
mod time;
mod windows;

use activity::{Activities, Activity};
pub use attestations::{Attestation, Attestations, Attested, VoidTest};
use boots::BootRecord;
pub use boots::BootStatus;
use budgets::Budgets;
pub use confirm::{CallerKind, Confirmed, attest, confirm};
pub use crash_dump::{CrashDump, DumpEnd, DumpPlan, DumpWait, Hearing, MAX_DUMP_WAIT};
use disputes::Disputes;
pub use effects::{Cause, Change, Effects, Heading};
pub use evidence::Evidence;
pub use holds::{Hold, HoldState, HoldStatus, Holds, PendingFence};
use identity::{FirstSeenMachines, Sighting};
use machine::{Machine, MachineIndex};
pub use machines::{Entry, Machines, Subject, TargetId};
pub use maintenance::{MAX_MAINTENANCE, MaintenanceStatus, Maintenances};
pub use observation::{DeviceHistory, Observation, Observations};
pub use observe::Report;
pub use pace::Pace;
pub use permit::{Command, Copies, Purpose, check_may_power_on, permit};
pub use placement::{BarrierStatus, BarrierStep, Exchange, Move, Placement};
pub use placements::Placements;
pub use proof::{NotOff, Proof, Standard, judge, power};
use provided::Provided;
pub use refusal::Refusal;
pub use release::{Release, Released, release};
use request::GATEWAY;
pub use request::{MAX_TIMEOUT, Request};
use sightings::Sightings;
pub use spent::SpentId;
use spent::SpentIds;
pub use state::State;
pub use table::{Changes, Record, Records, Row, RowId, Stored, Table};
pub use time::Now;
use windows::Windows;
