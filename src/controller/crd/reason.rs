//! The words that say where an incident stands. They are public: people and alerts match on them.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Reason {
    // Why an incident began.
    #[default]
    Silent,
    Unanswered,
    Unhealthy,
    Requested,
    DiedAgain,

    // How far it has come.
    Queued,
    NotOff,
    Rebooting,
    CrashDump,
    FoundOff,
    SwitchingOff,
    Isolating,
    Fenced,
    Isolated,
    AwaitingSilence,
    Evicting,
    Detaching,
    Evicted,
    Released,
    KeepingOn,
    PoweredOn,
    LeftOff,
    Back,
    Returned,

    // What blocks it.
    BarrierBreached,
    ControlPlane,
    DeviceUnreachable,
    DrainTimeout,
    FenceAfterNever,
    GatewayTooOld,
    GatewayUnreachable,
    KubernetesRefused,
    Lifting,
    MaxConcurrent,
    NoAnswerYet,
    NoBarrier,
    NotBack,
    NotCovered,
    OwnNode,
    Paused,
    Quorum,
    StillIsolated,
    Storm,
    TooOften,
    Unverified,
    WrongMachine,

    // Why it was withdrawn, or never opened.
    CameBack,
    Cordoned,
    Deleted,
    DryRun,
    HoldLost,
    NodeDeleting,
    NodeGone,
    NodeReplaced,
    NoPolicy,
    NoSuchNode,
    NothingToFree,
    OptedOut,
    Superseded,
    TimedOut,

    // Why a drill was refused, besides the guards.
    NotDrained,
    NotReady,

    // Only in the timeline.
    LastHeartbeat,

    // Only in conditions.
    NotBlocked,
    NotConfirmed,
    Confirmed,
    Lifted,
    Drained,
    NothingToReplace,
    Waiting,
    Unschedulable,
    Running,
    PowerOnFailed,

    /// One of the gateway's, or of a later release.
    #[serde(untagged)]
    Other(String),
}

impl Reason {
    /// As it would be read back from a NodeFence.
    pub fn named(word: &str) -> Self {
        serde_json::from_value(word.into()).unwrap_or_default()
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Other(word) => formatter.write_str(word),
            own => write!(formatter, "{own:?}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_word_is_read_and_written_back() {
        assert_eq!(Reason::named("NotOff"), Reason::NotOff);
        for word in ["NotOff", "BudgetExceeded", "Other", ""] {
            let reason = Reason::named(word);
            assert_eq!((serde_json::json!(reason), reason.to_string()), (word.into(), word.into()));
        }
    }
}
