//! Carries out what the [rules](crate::rules) decide: it reads, sends, stores and waits.
//!
//! It has no network or disk of its own. It reaches devices through
//! [`fencegate_drivers::Driver`] and storage through [`Store`], and takes time from tokio, so
//! all of it runs under paused time against fakes.
//!
//! - `gateway` is the front door, and `shared` holds the state behind one lock.
//! - `monitor` is the only reader of a target's power, and `gate` the only way out for a command.
//! - `operation` is one call's work; `fence`, `off`, `on`, `status`, `check` and `watch` use it.
//! - `isolate` cuts a machine off instead, and `barriers` keeps it so.
//! - `crash_dump` comes before a fence's off, and `event_log` after its proof.
//! - `journal` makes the state and the history durable.

mod barriers;
mod calls;
mod check;
mod crash_dump;
mod delivery;
mod demand;
mod event_log;
mod fallback;
mod fence;
mod gate;
mod gateway;
mod isolate;
mod journal;
mod kdump;
mod monitor;
mod off;
mod offers;
mod on;
mod operation;
mod polling;
mod probe;
mod providers;
mod reload;
mod shared;
mod status;
mod store;
mod tasks;
#[cfg(test)]
mod tests;
mod watch;

use check::check_devices;
use delivery::{Delivery, RETRY_PAUSE};
use demand::{Demand, Demands, Key, News, Subscriber};
use fallback::FeedFallback;
pub use gateway::Gateway;
use journal::Journal;
pub use kdump::Kdump;
use monitor::Subscription;
use off::switch_off;
use offers::{Offer, Offers};
use operation::Operation;
use polling::{Polling, SLOW_POLL};
use reload::{Goal, pursue};
pub use shared::{Clock, Locked};
use shared::{Engine, HoldTasks, Supervisors};
pub use store::{Lease, Store, StoreError};
use tasks::{SingleFlight, Task, Tasks};
