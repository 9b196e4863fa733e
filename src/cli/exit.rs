//! How a command ends.

use std::fmt::Display;
use std::process::ExitCode;

use fencegate_proto::v1::ErrorReason;

use super::output;
use crate::client::problem::Problem;
use crate::telemetry::logs;

/// The exit statuses. Over several targets, the greatest counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Exit {
    Done = 0,
    NotDone = 1,
    WrongCall = 2,
}

impl Problem {
    pub fn exit(&self) -> Exit {
        if self.is(ErrorReason::InvalidRequest) || self.is(ErrorReason::UnknownTarget) {
            Exit::WrongCall
        } else {
            Exit::NotDone
        }
    }
}

/// An error that ends a command. Its text names the cause and the remedy.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Fatal {
    exit: Exit,
    message: String,
}

impl Fatal {
    pub fn not_done(error: impl Display) -> Self {
        Self { exit: Exit::NotDone, message: error.to_string() }
    }

    pub fn wrong_call(error: impl Display) -> Self {
        Self { exit: Exit::WrongCall, message: error.to_string() }
    }
}

pub fn finish(outcome: Result<Exit, Fatal>) -> ExitCode {
    let mut exit = outcome.unwrap_or_else(|fatal| {
        report(&fatal.message);
        fatal.exit
    });
    if let Some(error) = output::lost() {
        report(&format!("cannot write to standard output: {error}"));
        exit = exit.max(Exit::NotDone);
    }
    logs::flush();
    ExitCode::from(exit as u8)
}

fn report(error: &str) {
    if !logs::last_words(error) {
        output::error(error);
    }
}
