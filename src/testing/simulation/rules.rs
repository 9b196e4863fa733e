//! The safety rules that can be removed, to show that the simulation would notice.
//!
//! Each is a `without!` in the product's code, which only tests compile.

use std::cell::Cell;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rule {
    OnlyOffIsOff,
    Settle,
    OffAlwaysSent,
    Identity,
    Veto,
    Disputes,
    EveryFeed,
    PowerOnWindow,
    OverlappingWindows,
    StaleOn,
    Aliases,
    HoldRefusesPowerOn,
    Watch,
    SpentIds,
    VoidAttestation,
    CallersWord,
    AttestationEndsWithHold,
    OutletVoidsAttestation,
    SharedOutlets,
    DoubtBusy,
    BlindWatch,
    Budgets,
    Maintenance,
    DurableWrite,
    LeaseDeadline,
    ProofOfLead,
    ReadBack,
    EveryBarrier,
    BarrierSettle,
    LateLift,
    LateBlock,
    ExpectedAddresses,
    HeardSinceShut,
    WriterGone,
    PutBack,
    LiftOnlyOwn,
    OffUnderIsolation,
    ProofBeforeEviction,
    SpareReplacements,
    BackMeansRunning,
    Quorums,
    CoveredVolumes,
    SilenceBehindPorts,
    RebootBeforeLift,
    LiftBeforeUntaint,
    WaitForProof,
    SlowKubelets,
    ProbeProvesNothing,
    /// Removed in the simulated API server, which then ignores the versions that writes name.
    Versions,
}

impl Rule {
    /// Without such a rule no harm is done, but something is stuck for good.
    pub fn is_for_recovery(self) -> bool {
        use Rule::*;
        matches!(self, LateBlock | OffUnderIsolation | WaitForProof | SlowKubelets)
    }
}

thread_local! {
    static REMOVED: Cell<Option<Rule>> = const { Cell::new(None) };
}

pub fn remove(rule: Option<Rule>) {
    REMOVED.set(rule);
}

pub fn is_removed(rule: Rule) -> bool {
    REMOVED.get() == Some(rule)
}
