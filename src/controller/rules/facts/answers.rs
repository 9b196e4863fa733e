//! What the gateway has answered, or why it has refused.

use fencegate_proto::v1::ErrorReason;

use crate::controller::crd::{Coverage, Reason};
use crate::controller::rules::Boot;

/// One look at the power. It proves nothing.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Reading {
    pub off: bool,
    /// The device has shown the identity that the Node has.
    pub is_verified: bool,
    /// The state in words.
    pub state: String,
    /// This incident's hold stands.
    pub held: bool,
    pub boot: Option<Boot>,
}

impl Reading {
    pub const ON: &str = "on";
    pub const UNKNOWN: &str = "in an unknown state";
}

/// The gateway's answer about an isolation under this incident's hold.
#[derive(Clone, Debug, PartialEq)]
pub enum Isolated {
    /// The machine is cut off from this.
    Proven(Coverage),
    /// The target's barriers could cover only this, so none was placed.
    Lacks(Coverage),
    /// The gateway is of a release without barriers.
    Unsupported,
    Failed(Refusal),
}

/// What the gateway has on record of a hold. It proves nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Hold {
    pub is_off: bool,
    pub barrier_breaches: u16,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Released {
    pub off_may_have_been_sent: bool,
    pub found_on: bool,
    pub breached: bool,
}

/// What a power-on found.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Start {
    Started,
    AlreadyOn,
}

/// Why the gateway did not do as asked.
#[derive(Clone, Debug, PartialEq)]
pub struct Refusal {
    pub cause: Cause,
    /// The cause and the remedy, as sentences.
    pub message: String,
    /// The gateway said that the call sent nothing and that the incident has no hold.
    pub left_nothing: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cause {
    /// The gateway itself did not answer.
    NoGateway,
    /// The gateway was still at it when the controller stopped waiting.
    Slow,
    /// The hold is released, but a barrier is still in place.
    Lifting,
    Gateway(ErrorReason),
}

impl Cause {
    pub fn reason(self) -> Reason {
        match self {
            Self::NoGateway => Reason::GatewayUnreachable,
            Self::Slow => Reason::NoAnswerYet,
            Self::Lifting => Reason::Lifting,
            Self::Gateway(ErrorReason::Unreachable) => Reason::DeviceUnreachable,
            Self::Gateway(reason) => Reason::named(&format!("{reason:?}")),
        }
    }
}

impl Refusal {
    pub fn reason(&self) -> Reason {
        self.cause.reason()
    }

    pub fn is_maintenance(&self) -> bool {
        self.cause == Cause::Gateway(ErrorReason::InMaintenance)
    }

    pub fn is_hold_gone(&self) -> bool {
        matches!(self.cause, Cause::Gateway(ErrorReason::HoldReleased | ErrorReason::HoldNotFound))
    }

    pub fn is_still_isolated(&self) -> bool {
        self.cause == Cause::Gateway(ErrorReason::StillIsolated)
    }

    pub fn is_silence(&self) -> bool {
        self.cause == Cause::Gateway(ErrorReason::Unreachable)
    }

    pub fn may_be_slow(&self) -> bool {
        matches!(self.cause, Cause::Slow | Cause::Gateway(ErrorReason::DeviceBusy))
    }

    /// Whether a fence failed for its devices, and not for a rule of the gateway.
    pub fn leaves_power_unknown(&self) -> bool {
        self.is_device_fault() || self.cause == Cause::Gateway(ErrorReason::NotOff)
    }

    /// Whether a device failed, so that another way to the power, or a person's word, could help.
    pub fn is_device_fault(&self) -> bool {
        use ErrorReason::*;
        matches!(
            self.cause,
            Cause::Slow
                | Cause::Gateway(
                    Unreachable
                        | DeviceAuthFailed
                        | DeviceUntrusted
                        | DeviceRefused
                        | DeviceBusy
                        | DeviceError
                        | MachineNotFound
                )
        )
    }
}
