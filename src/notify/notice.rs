//! What there is to tell.

use std::time::Duration;

use fencegate_drivers::printable;
use jiff::Timestamp;

/// How long something that has happened stands as an alert, and as a series of the metrics.
pub const RECENT: Duration = Duration::from_secs(15 * 60);
pub const AFTER_BREACH: &str = "Check the data of the workloads that had moved.";
const MAX_TEXT_BYTES: usize = 1024;

/// The program that tells.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Source {
    #[default]
    Gateway,
    Controller,
}

impl Source {
    pub fn word(self) -> &'static str {
        match self {
            Self::Gateway => "gateway",
            Self::Controller => "controller",
        }
    }

    /// What its notices are about.
    pub fn subject(self) -> &'static str {
        match self {
            Self::Gateway => "target",
            Self::Controller => "node",
        }
    }

    pub fn events(self) -> &'static [Event] {
        use Event::*;
        match self {
            Self::Gateway => &[Breach, BarrierBreach, Off, Isolated, Unfit],
            Self::Controller => &[
                WrongMachine,
                Blocked,
                Off,
                Isolated,
                LeftOff,
                NotBack,
                DrainTimeout,
                Unschedulable,
                Recovered,
                DryRun,
                Suspect,
            ],
        }
    }
}

/// The most urgent first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Event {
    Breach,
    BarrierBreach,
    WrongMachine,
    Blocked,
    Off,
    Isolated,
    LeftOff,
    NotBack,
    DrainTimeout,
    Unschedulable,
    Unfit,
    Recovered,
    DryRun,
    Suspect,
}

impl Event {
    /// Its name in the configuration, and what is said of a node that it is about.
    fn words(self) -> (&'static str, &'static str) {
        match self {
            Self::Breach => ("breach", "came on while it was held off"),
            Self::BarrierBreach => ("barrier_breach", "was not cut off while it was isolated"),
            Self::WrongMachine => ("wrong_machine", "kept running after it was confirmed off"),
            Self::Blocked => ("blocked", "cannot be recovered"),
            Self::Off => ("off", "was confirmed off"),
            Self::Isolated => ("isolated", "was isolated, and may still be running"),
            Self::LeftOff => ("left_off", "is left off"),
            Self::NotBack => ("not_back", "was powered on, and has not come back"),
            Self::DrainTimeout => ("drain_timeout", "has volumes that did not detach"),
            Self::Unschedulable => ("unschedulable", "had pods that fit no other node"),
            Self::Unfit => ("unfit", "is not fit to fence"),
            Self::Recovered => ("recovered", "had pods that are running again"),
            Self::DryRun => ("dry_run", "would have been fenced"),
            Self::Suspect => ("suspect", "may have to be fenced"),
        }
    }

    pub fn word(self) -> &'static str {
        self.words().0
    }

    /// It follows the name of the target or node.
    pub fn phrase(self) -> &'static str {
        self.words().1
    }

    pub fn severity(self) -> &'static str {
        match self {
            Self::Breach | Self::BarrierBreach | Self::WrongMachine | Self::Blocked => "critical",
            Self::Recovered | Self::DryRun | Self::Suspect => "info",
            _ => "warning",
        }
    }

    /// Whether a receiver that lists no events gets it.
    pub fn is_default(self) -> bool {
        self.severity() != "info"
    }

    /// Whether it is a state, whose end is told too, and not something that has happened.
    pub fn is_state(self) -> bool {
        matches!(self, Self::Blocked | Self::LeftOff | Self::NotBack | Self::Unfit | Self::Suspect)
    }

    /// How long it must have lasted to be told. An incident is blocked from the first reading
    /// that fails, and most nodes that come back by themselves have done so within a minute.
    pub(super) fn delay(self) -> Duration {
        if self == Self::Blocked { Duration::from_secs(60) } else { Duration::ZERO }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Notice {
    pub event: Event,
    /// Of the target or node.
    pub name: String,
    /// When it happened or began.
    pub time: Timestamp,
    /// Why, in one word of the program's own. It may be empty.
    pub reason: String,
    pub message: String,
    /// What to run next.
    pub command: String,
    /// When the state ended, if this tells of its end.
    pub end: Option<Timestamp>,
}

impl Notice {
    pub fn new(event: Event, name: &str, reason: &str, message: &str, command: &str) -> Self {
        let clip = |text: &str| text[..text.floor_char_boundary(MAX_TEXT_BYTES)].to_owned();
        let [name, reason, message, command] = [name, reason, message, command].map(clip);
        Self { event, name, time: Timestamp::now(), reason, message, command, end: None }
    }

    /// Without control characters. That is too slow for `new`, whose callers may hold a lock.
    pub(super) fn printable(&self) -> Self {
        let Self { name, reason, message, command, .. } = self;
        let [name, reason, message, command] =
            [name, reason, message, command].map(|it| printable(it));
        Self { name, reason, message, command, ..*self }
    }

    pub fn summary(&self) -> String {
        format!("{} {}", self.name, self.event.phrase())
    }
}
