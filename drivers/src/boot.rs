//! What a device says about a machine's way from power-on to its operating system.

use crate::error::clip;

/// How far a boot has come.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum BootStage {
    /// The device does not say, or its word fits neither of the others.
    #[default]
    Unknown,
    /// The firmware is at work, and has not started an operating system yet.
    Booting,
    /// The firmware has handed over. The operating system may still be starting, or have hung.
    Running,
}

/// What came with a [`Reading`](crate::Reading) about booting. It is a hint, and proves nothing
/// about the power: some BMCs show one stage for ever, so only a change means much.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Boot {
    /// The stage that the device's word maps to.
    pub stage: BootStage,
    /// The device's own word, as one short line that is safe to print. It may be empty.
    pub raw: String,
    /// Short, printable text that changes with each reset, and perhaps with each step of a boot.
    /// Compare it only with another from the same device, whose clock may be wrong.
    pub marker: Option<String>,
}

impl Boot {
    /// An empty `marker` stands for none.
    pub fn new(stage: BootStage, raw: &str, marker: &str) -> Self {
        Self { stage, raw: clip(raw, 60), marker: (!marker.is_empty()).then(|| clip(marker, 80)) }
    }
}
