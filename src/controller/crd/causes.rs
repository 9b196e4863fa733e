//! What tells a reboot from a crash, and what is kept of a crash's cause.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Span;

/// Lets a machine write a crash dump before it is switched off.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "duration(self.wait) >= duration('1s') && duration(self.wait) <= duration('30m')",
    "message": "wait must be from 1s to 30m",
}]))]
pub struct CrashDump {
    /// First send a non-maskable interrupt, which crashes a kernel that is set up for it.
    #[serde(default)]
    pub nmi: bool,
    /// The most by which the off is delayed. It goes sooner if kdump's messages stop, or never come.
    pub wait: Span,
}

/// What was seen of a reboot.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Reboot {
    /// Why the machine was last spared, or why an announcement does not count.
    pub message: String,
    /// What its device showed of a boot. It still counts if the device then falls silent.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub device_sign: String,
    /// When rebootGrace ends. It is set once, so a machine that boots in a loop gains nothing.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub grace_end_time: Option<Timestamp>,
}

/// The end of the device's own log of hardware events, as it was read after the fence.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct EventLog {
    /// Which device was read, or why it could not be.
    pub message: String,
    /// At most 20, oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub entries: Vec<LogEntry>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct LogEntry {
    /// When it was logged, by the device's clock.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub time: Option<Timestamp>,
    /// ok, warning or critical.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub severity: String,
    /// Which of the device's logs it is from, such as SEL.
    pub log: String,
    pub message: String,
}
