//! The fencegate gateway and its command line.
//!
//! This library exists for the `fencegate` binary. To call a gateway from Rust,
//! use the `fencegate-proto` crate.
//!
//! Its one public item is [`main`]. What stays compatible is what the binary shows: commands,
//! flags, exit codes, JSON, configuration keys, metrics, CRDs and the stored format.

// Without `main`, the fuzzers compile only what they reach.
#![cfg_attr(fuzzing, allow(dead_code, unused_imports))]

#[macro_use]
mod without;

mod access;
mod api;
mod certs;
mod cli;
mod client;
mod config;
mod controller;
mod doctor;
mod engine;
mod hedge;
mod inventory;
mod leader;
mod loader;
mod metrics;
mod notify;
mod reload;
mod rules;
mod server;
mod shell;
mod store;
mod telemetry;
#[cfg(any(test, fuzzing))]
mod testing;
mod troubles;
mod ui;
mod views;
mod web;

#[cfg(not(fuzzing))]
pub use cli::main;
#[cfg(any(test, fuzzing))]
pub use testing::fuzz;
