//! Builds the failures that callers see.

use std::fmt::Display;

use fencegate_drivers::{Error, ErrorKind, printable};
use fencegate_proto::v1::{ErrorReason, Failure};

pub type Outcome<T> = Result<T, Box<Failure>>;

pub fn failure(
    reason: ErrorReason,
    message: impl AsRef<str>,
    remedy: impl AsRef<str>,
) -> Box<Failure> {
    Box::new(Failure {
        reason: reason.into(),
        message: printable(message.as_ref()),
        remedy: printable(remedy.as_ref()),
        ..Failure::default()
    })
}

pub fn unknown_target(name: &str) -> Box<Failure> {
    failure(
        ErrorReason::UnknownTarget,
        format!("there is no target named {name:?}"),
        "`fencegate targets` lists the ones that you may use",
    )
}

pub fn shutting_down() -> Box<Failure> {
    failure(
        ErrorReason::ShuttingDown,
        "the gateway is stopping",
        "call again once it is back; a stored fence resumes by itself",
    )
}

pub fn not_leader(why: impl AsRef<str>) -> Box<Failure> {
    failure(
        ErrorReason::NotLeader,
        format!("this gateway is not the leader: {}", why.as_ref()),
        "call the leader; the command line and the controller find it if --gateway lists them all",
    )
}

pub fn store_failure(error: impl Display) -> Box<Failure> {
    failure(
        ErrorReason::StoreUnavailable,
        format!("the gateway cannot write its state: {error}"),
        "check the space and health of the disk, etcd or cluster that holds `state`, then call again",
    )
}

pub fn nowhere() -> Box<Failure> {
    failure(
        ErrorReason::MachineNotFound,
        "no host has the machine, which does not prove it off",
        "check the addresses, and list every host that it can run on",
    )
}

pub fn device_failure(address: &str, error: &Error) -> Box<Failure> {
    let remedy = match error.remedy() {
        "" => "check the device, then run `fencegate check` on the target",
        remedy => remedy,
    };
    failure(reason_for(error), format!("{address}: {error}"), remedy)
}

pub fn reason_for(error: &Error) -> ErrorReason {
    match error.kind() {
        ErrorKind::Unreachable | ErrorKind::TimedOut => ErrorReason::Unreachable,
        ErrorKind::Auth => ErrorReason::DeviceAuthFailed,
        ErrorKind::Untrusted => ErrorReason::DeviceUntrusted,
        ErrorKind::Refused => ErrorReason::DeviceRefused,
        ErrorKind::Busy => ErrorReason::DeviceBusy,
        ErrorKind::NotFound => ErrorReason::MachineNotFound,
        ErrorKind::WrongMachine => ErrorReason::IdentityMismatch,
        ErrorKind::Ambiguous => ErrorReason::AmbiguousTarget,
        ErrorKind::OutOfScope => ErrorReason::OutOfScope,
        ErrorKind::Withheld => ErrorReason::StoreUnavailable,
        _ => ErrorReason::DeviceError,
    }
}

/// Doubt about which machine one device leads to stops the call on all of them.
pub fn doubts_the_machine(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::WrongMachine | ErrorKind::Ambiguous | ErrorKind::OutOfScope)
}
