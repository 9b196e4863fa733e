//! The controller on a real control plane, with simulated kubelets on simulated
//! machines, through the real gateway.

mod benchmark;
mod doctor;
mod drills;
mod failover;
mod guards;
mod import;
mod isolation;
mod kubelets;
pub mod lab;
mod monitoring;
mod neighbours;
mod no_eviction;
mod notify;
mod operation;
mod overlap;
mod page;
mod probes;
mod providers;
mod reboots;
mod recovery;
mod renewal;
mod reports;
mod requests;
mod resilience;
mod runbook;
mod scale;
mod slowness;
mod workloads;
