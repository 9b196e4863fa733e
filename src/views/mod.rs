//! Turns the rules' typed results into replies, history, metrics and words. It decides nothing.
//!
//! It lies below the engine, because the history stores events in the form that the API serves.

mod attempts;
pub mod causes;
mod events;
mod failure;
pub mod history;
pub mod isolation;
mod messages;
mod meters;
mod packed;
mod refusal;
pub mod report;
mod why_not;

pub use attempts::Attempts;
pub use events::{Note, word_for};
pub use failure::{
    Outcome, device_failure, doubts_the_machine, failure, not_leader, reason_for, shutting_down,
    store_failure, unknown_target,
};
pub use messages::*;
pub use meters::{METERS, span_of};
pub use packed::PackedReport;
pub use why_not::{silence, why_not_off, why_not_on};
