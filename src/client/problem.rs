//! Why a client did not get what it asked for.

use fencegate_proto::v1::{Attempt, ErrorReason, Failure, Hold, Maintenance, Reading};
use tonic::{Code, Status};

use super::{ConnectError, root_cause};

/// The gateway's reasons, and those that only a client can have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    Api(ErrorReason),
    /// There was no connection, so nothing was sent.
    GatewayUnreachable,
    /// The call went out, but no verdict came back.
    NoReply,
    /// An OK reply lacked the evidence that it must carry.
    BadReply,
    /// The user stopped the command, or did not agree to it.
    Cancelled,
    /// The hold is dropped, but one of its barriers may still be in force.
    NotLifted,
}

impl Reason {
    pub fn name(self) -> &'static str {
        match self {
            Self::Api(reason) => reason.name(),
            Self::GatewayUnreachable => "GATEWAY_UNREACHABLE",
            Self::NoReply => "NO_REPLY",
            Self::BadReply => "BAD_REPLY",
            Self::Cancelled => "CANCELLED",
            Self::NotLifted => "NOT_LIFTED",
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Problem {
    pub reason: Reason,
    pub message: String,
    pub remedy: String,
    pub may_have_taken_effect: bool,
    pub attempts: Box<[Attempt]>,
    pub readings: Box<[Reading]>,
    pub holds: Box<[Hold]>,
    pub maintenance: Option<Box<Maintenance>>,
}

impl Problem {
    pub fn new(reason: Reason, message: impl Into<String>, remedy: impl Into<String>) -> Self {
        let failure =
            Failure { message: message.into(), remedy: remedy.into(), ..Default::default() };
        Self { reason, ..failure.into() }
    }

    pub fn wrong_call(message: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self::new(Reason::Api(ErrorReason::InvalidRequest), message, remedy)
    }

    pub fn no_reply(message: String) -> Self {
        Self::new(Reason::NoReply, message, "check that the gateway is running, and read its log")
    }

    /// The cause and the remedy, as one sentence.
    pub fn describe(&self) -> String {
        match self.remedy.is_empty() {
            true => self.message.clone(),
            false => format!("{}; {}", self.message, self.remedy),
        }
    }

    pub fn is(&self, reason: ErrorReason) -> bool {
        self.reason == Reason::Api(reason)
    }
}

impl From<Failure> for Problem {
    fn from(failure: Failure) -> Self {
        Self {
            reason: Reason::Api(failure.reason()),
            message: failure.message,
            remedy: failure.remedy,
            may_have_taken_effect: failure.may_have_taken_effect,
            attempts: failure.attempts.into(),
            readings: failure.readings.into(),
            holds: failure.holds.into(),
            maintenance: failure.maintenance.map(Box::new),
        }
    }
}

impl From<Status> for Problem {
    fn from(status: Status) -> Self {
        match Failure::from_status(&status) {
            Some(failure) => failure.into(),
            None if status.code() == Code::Unimplemented => Self::wrong_call(
                "the gateway is older than this command, and does not know the call",
                "upgrade the gateway",
            ),
            None => Self::no_reply(format!("the call broke off: {}", root_cause(&status))),
        }
    }
}

impl From<ConnectError> for Problem {
    fn from(error: ConnectError) -> Self {
        if error.wrong_call {
            Self::wrong_call(error.message, error.remedy)
        } else {
            Self::new(Reason::GatewayUnreachable, error.message, error.remedy)
        }
    }
}
