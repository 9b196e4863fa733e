//! The entries of a device's own log of hardware events.

use std::time::SystemTime;

use crate::error::clip;

/// How bad an event is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Severity {
    /// The device does not say.
    #[default]
    Unknown,
    /// Nothing is wrong.
    Ok,
    /// It needs attention.
    Warning,
    /// It needs attention at once.
    Critical,
}

impl Severity {
    /// `ok`, `warning` or `critical`; empty if it is unknown.
    #[doc(hidden)]
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Unknown => "",
            Self::Ok => "ok",
            Self::Warning => "warning",
            Self::Critical => "critical",
        }
    }
}

/// One entry of a device's event log.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LogEntry {
    /// When it was logged, by the device's clock, which may be wrong. It is from 1970 to 9999.
    pub time: Option<SystemTime>,
    /// How bad it is.
    pub severity: Severity,
    /// Which of the device's logs it is from, such as `SEL`. It is short and safe to print.
    pub log: String,
    /// What happened, as one line of about 200 bytes at most that is safe to print.
    pub message: String,
}

impl LogEntry {
    /// The most entries that [`Driver::event_log`](crate::Driver::event_log) gives.
    pub const MAX: usize = 20;

    /// An entry of the log named `log`.
    pub fn new(time: Option<SystemTime>, severity: Severity, log: &str, message: &str) -> Self {
        let is_in_range = |time: &SystemTime| {
            *time >= SystemTime::UNIX_EPOCH && jiff::Timestamp::try_from(*time).is_ok()
        };
        let (log, message) = (clip(log, 30), clip(message.trim(), 200));
        Self { time: time.filter(is_in_range), severity, log, message }
    }
}
