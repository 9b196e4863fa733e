//! The flags of the commands that call a gateway.

use std::net::IpAddr;
use std::num::NonZeroUsize;
use std::time::Duration;

use clap::{ArgGroup, Args, ValueEnum};
use fencegate_proto::v1::Identity;
use jiff::Timestamp;

use super::values::{self, Selector};
use crate::client::GatewayArgs;

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Format {
    Text,
    Json,
}

#[derive(Args)]
pub struct Common {
    /// How to print the result
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    pub output: Format,
    #[command(flatten)]
    pub gateway: GatewayArgs,
}

#[derive(Args)]
pub struct Expect {
    /// Refuse unless the machine has this system UUID
    #[arg(long, value_name = "UUID", value_parser = values::uuid)]
    expect_uuid: Option<String>,
    /// Refuse unless the machine has this serial number
    #[arg(long, value_name = "SERIAL", value_parser = values::serial)]
    expect_serial: Option<String>,
    /// Refuse unless the machine has this Kubernetes providerID
    #[arg(long, value_name = "ID", value_parser = values::provider_id)]
    expect_provider_id: Option<String>,
}

impl Expect {
    pub fn identity(&self) -> Option<Identity> {
        let identity = Identity {
            uuid: self.expect_uuid.clone().unwrap_or_default(),
            serial: self.expect_serial.clone().unwrap_or_default(),
            provider_id: self.expect_provider_id.clone().unwrap_or_default(),
        };
        (identity != Identity::default()).then_some(identity)
    }
}

#[derive(Args)]
pub struct SelectorFlag {
    /// The targets that have all of these labels
    #[arg(short = 'l', long, value_name = "KEY=VALUE,...")]
    pub selector: Option<Selector>,
}

// One target or a selector; with neither, everything.
#[derive(Args)]
pub struct Filter {
    /// The target's name
    #[arg(value_parser = values::not_blank, conflicts_with = "selector")]
    pub target: Option<String>,
    #[command(flatten)]
    pub by_label: SelectorFlag,
}

// One target or a selector, and never everything.
#[derive(Args)]
#[command(group(ArgGroup::new("which").args(["target", "selector"]).required(true)))]
pub struct Selection {
    #[command(flatten)]
    pub filter: Filter,
}

#[derive(Args)]
pub struct One {
    /// The target's name
    #[arg(value_parser = values::not_blank)]
    pub target: String,
    #[command(flatten)]
    pub expect: Expect,
}

#[derive(Args)]
pub struct Consent {
    /// With --selector, go ahead without asking
    #[arg(short, long)]
    pub yes: bool,
}

#[derive(Args)]
pub struct ReasonFlag {
    /// Why, for the history
    #[arg(long, value_name = "TEXT", default_value = "", hide_default_value = true)]
    pub reason: String,
}

// For a call that the gateway answers at once.
#[derive(Args)]
pub struct ReplyTimeout {
    /// How long to wait for each of the gateway's answers
    #[arg(long, value_name = "DURATION", default_value = "60s", value_parser = values::timeout)]
    pub timeout: Duration,
}

// For a call that reads each device once. A slow BMC may need a minute, and its feeds another.
#[derive(Args)]
pub struct ReadingTimeout {
    /// How long to wait for each of the gateway's answers
    #[arg(long, value_name = "DURATION", default_value = "3m", value_parser = values::timeout)]
    pub timeout: Duration,
}

#[derive(Args)]
pub struct SignOfLife {
    /// How long ago you last knew the machine to run; older evidence and attestations do not count
    #[arg(long, value_name = "DURATION", value_parser = values::age)]
    alive_ago: Option<Duration>,
}

impl SignOfLife {
    pub fn alive_ago(&self) -> Option<prost_types::Duration> {
        self.alive_ago.and_then(|age| age.try_into().ok())
    }
}

// For a call that waits for a machine.
#[derive(Args)]
pub struct Deadline {
    /// How long the gateway keeps trying, such as 30s [default: the target's timeout]
    #[arg(long, value_name = "DURATION", value_parser = values::timeout)]
    pub timeout: Option<Duration>,
}

#[derive(Args)]
pub struct SwitchOff {
    #[command(flatten)]
    pub why: ReasonFlag,
    #[command(flatten)]
    pub deadline: Deadline,
    /// Go ahead even if a budget is spent (admin)
    #[arg(long)]
    pub override_budget: bool,
}

#[derive(Args)]
pub struct Inspect {
    /// The targets' names [default: all]
    #[arg(value_name = "TARGET", value_parser = values::not_blank, conflicts_with = "selector")]
    pub targets: Vec<String>,
    #[command(flatten)]
    pub by_label: SelectorFlag,
    #[command(flatten)]
    pub expect: Expect,
    #[command(flatten)]
    pub wait: ReadingTimeout,
}

#[derive(Args)]
pub struct Fence {
    #[command(flatten)]
    pub chosen: Selection,
    #[command(flatten)]
    pub consent: Consent,
    /// The hold's id; the same id joins or resumes the same fence [default: a new one]
    #[arg(long, value_name = "ID", value_parser = values::hold_id)]
    pub hold: Option<String>,
    /// Fail, having sent and held nothing, unless the machine is already off
    #[arg(long)]
    pub only_if_off: bool,
    #[command(flatten)]
    pub sign_of_life: SignOfLife,
    #[command(flatten)]
    pub expect: Expect,
    #[command(flatten)]
    pub switch: SwitchOff,
}

#[derive(Args)]
pub struct Isolate {
    #[command(flatten)]
    pub chosen: Selection,
    #[command(flatten)]
    pub consent: Consent,
    /// The hold's id, which may be that of a failed fence [default: a new one]
    #[arg(long, value_name = "ID", value_parser = values::hold_id)]
    pub hold: Option<String>,
    #[command(flatten)]
    pub terms: IsolationTerms,
    #[command(flatten)]
    pub switch: SwitchOff,
}

#[derive(Args)]
pub struct ConfirmIsolated {
    #[command(flatten)]
    pub chosen: Selection,
    /// The hold that isolates it
    #[arg(long, value_name = "ID", value_parser = values::hold_id)]
    pub hold: String,
    #[command(flatten)]
    pub terms: IsolationTerms,
    #[command(flatten)]
    pub deadline: Deadline,
}

// What a proof of isolation must show.
#[derive(Args)]
pub struct IsolationTerms {
    /// What it must be isolated from: `network`, or CSI drivers [default: wait for every barrier]
    #[arg(long, value_name = "WHAT,...", value_delimiter = ',', value_parser = values::not_blank)]
    pub need: Vec<String>,
    /// How long ago you last heard from the machine; ports that were down by then prove nothing
    #[arg(long, value_name = "DURATION", value_parser = values::age)]
    pub alive_ago: Option<Duration>,
    #[command(flatten)]
    pub expect: Expect,
    /// Refuse unless the target's `addresses`, if it has any, include these
    #[arg(long, value_name = "IP,...", value_delimiter = ',', value_parser = values::address)]
    #[arg(conflicts_with = "selector")]
    pub expect_address: Vec<IpAddr>,
}

#[derive(Args)]
pub struct Release {
    #[command(flatten)]
    pub chosen: Selection,
    #[command(flatten)]
    pub consent: Consent,
    /// The hold to drop [default: all of yours on the machine]
    #[arg(long, value_name = "ID", value_parser = values::hold_id)]
    pub hold: Option<String>,
    /// Drop other clients' holds too (admin)
    #[arg(long)]
    pub override_owner: bool,
    /// Your word that the machine has booted since it was isolated, so its barriers may go
    #[arg(long)]
    pub rebooted: bool,
    /// Lift the barriers of a machine that may still write; asks first, unless --yes (admin)
    #[arg(long)]
    pub override_isolation: bool,
    #[command(flatten)]
    pub why: ReasonFlag,
    #[command(flatten)]
    pub wait: ReplyTimeout,
}

#[derive(Args)]
pub struct ConfirmOff {
    #[command(flatten)]
    pub chosen: Selection,
    /// Also prove that this hold stands
    #[arg(long, value_name = "ID", value_parser = values::hold_id)]
    pub hold: Option<String>,
    #[command(flatten)]
    pub sign_of_life: SignOfLife,
    #[command(flatten)]
    pub expect: Expect,
    #[command(flatten)]
    pub deadline: Deadline,
}

#[derive(Args)]
pub struct Off {
    #[command(flatten)]
    pub chosen: Selection,
    #[command(flatten)]
    pub consent: Consent,
    #[command(flatten)]
    pub expect: Expect,
    #[command(flatten)]
    pub switch: SwitchOff,
}

#[derive(Args)]
pub struct On {
    #[command(flatten)]
    pub chosen: Selection,
    #[command(flatten)]
    pub consent: Consent,
    /// With --selector, the time between power-ons, so that their inrush trips no breaker
    #[arg(long, value_name = "DURATION", default_value = "2s", value_parser = values::pause)]
    pub stagger: Duration,
    #[command(flatten)]
    pub expect: Expect,
    #[command(flatten)]
    pub why: ReasonFlag,
    #[command(flatten)]
    pub deadline: Deadline,
}

#[derive(Args)]
pub struct Reboot {
    #[command(flatten)]
    pub one: One,
    #[command(flatten)]
    pub switch: SwitchOff,
}

#[derive(Args)]
pub struct Attest {
    #[command(flatten)]
    pub chosen: Selection,
    #[command(flatten)]
    pub consent: Consent,
    #[command(flatten)]
    pub expect: Expect,
    /// How you know that it is off; with --end, why you take that back
    #[arg(long, value_name = "TEXT", value_parser = values::not_blank)]
    #[arg(required_unless_present = "end")]
    pub reason: Option<String>,
    /// Take every attestation of the machine back, as before you start it by hand
    #[arg(long, conflicts_with_all = ["expect_uuid", "expect_serial", "expect_provider_id"])]
    pub end: bool,
    #[command(flatten)]
    pub wait: ReadingTimeout,
}

#[derive(Args)]
#[command(group(ArgGroup::new("change").args(["length", "end"]).required(true)))]
pub struct Maintenance {
    #[command(flatten)]
    pub chosen: Selection,
    #[command(flatten)]
    pub consent: Consent,
    /// How long from now, such as 2h; it replaces the time that was left
    #[arg(long = "for", value_name = "DURATION", value_parser = values::maintenance)]
    pub length: Option<Duration>,
    /// End the maintenance now
    #[arg(long)]
    pub end: bool,
    #[command(flatten)]
    pub why: ReasonFlag,
    #[command(flatten)]
    pub wait: ReplyTimeout,
}

#[derive(Args)]
pub struct Targets {
    #[command(flatten)]
    pub by_label: SelectorFlag,
    #[command(flatten)]
    pub wait: ReplyTimeout,
}

#[derive(Args)]
pub struct Holds {
    #[command(flatten)]
    pub filter: Filter,
    #[command(flatten)]
    pub wait: ReplyTimeout,
}

#[derive(Args)]
pub struct History {
    #[command(flatten)]
    pub filter: Filter,
    /// Only the latest events
    #[arg(short = 'n', long, value_name = "COUNT")]
    pub last: Option<NonZeroUsize>,
    /// Only events from this long ago (2h) or from this time (2026-01-31T12:00:00Z) on
    #[arg(long, value_name = "WHEN", value_parser = values::since)]
    pub since: Option<Timestamp>,
    #[command(flatten)]
    pub wait: ReplyTimeout,
}
