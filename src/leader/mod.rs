//! Decides which gateway leads, and runs the engine for as long as this one does.
//!
//! A *term* is one unbroken time as leader. With the state in a folder there is a single term,
//! from start to stop. With the state in etcd or in Kubernetes, each term begins with a won
//! election and ends with its lease.

mod deadline;
mod election;
mod import;
mod leadership;
mod runner;
mod term;

#[cfg(test)]
pub use self::deadline::LeaseDeadline;
pub use self::election::Election;
pub use self::import::import;
pub use self::leadership::{LeaderStatus, Leadership};
pub use self::runner::TermRunner;
