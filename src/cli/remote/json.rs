//! What `-o json` prints. Scripts depend on it: add fields, but never rename or remove one.
//!
//! Every key is always there, with `null` for an absent value, except the parts
//! of a result that belong to another command or only to a failure.

use fencegate_proto::v1;
use jiff::Timestamp;
use serde::Serialize;

use super::inspect::{Answer, maintenance_in};
use super::outcome;
use super::problem::Problem;
use super::text::{Word, fence_duration, probe_age, timestamp};
use super::values::Labels;
use crate::cli::output;

pub fn print(view: &impl Serialize) {
    write(serde_json::to_string_pretty(view));
}

pub fn print_line(view: &impl Serialize) {
    write(serde_json::to_string(view));
}

fn write(json: serde_json::Result<String>) {
    match json {
        Ok(json) => output::print(ascii(&json)),
        Err(error) => output::error(error),
    }
}

/// JSON may hold raw characters that drive a terminal. Escapes are safe, and lose nothing.
fn ascii(json: &str) -> String {
    let mut safe = String::with_capacity(json.len());
    for unit in json.encode_utf16() {
        match u8::try_from(unit) {
            Ok(byte @ ..0x7f) => safe.push(byte.into()),
            _ => safe += &format!("\\u{unit:04x}"),
        }
    }
    safe
}

/// Declares a view of a source: each field's name, type and value stand on one line.
macro_rules! view {
    ($name:ident from $source:pat_param in $type:ty {
        $($(#[$rule:meta])* $field:ident: $shape:ty = $value:expr,)*
    }) => {
        #[derive(Serialize)]
        #[serde(rename_all = "camelCase")]
        pub struct $name {
            $($(#[$rule])* $field: $shape,)*
        }

        impl From<&$type> for $name {
            fn from($source: &$type) -> Self {
                Self { $($field: $value,)* }
            }
        }
    };
}

fn each<'a, T, View: From<&'a T>>(items: &'a [T]) -> Vec<View> {
    items.iter().map(View::from).collect()
}

fn maybe<'a, T, View: From<&'a T>>(item: &'a Option<T>) -> Option<View> {
    item.as_ref().map(View::from)
}

pub fn present(text: &str) -> Option<String> {
    (!text.is_empty()).then(|| text.into())
}

fn reason(number: i32) -> Option<&'static str> {
    (number != 0).then(|| v1::ErrorReason::try_from(number).unwrap_or_default().name())
}

view!(Identity from identity in Option<v1::Identity> {
    uuid: Option<String> = identity.as_ref().and_then(|identity| present(&identity.uuid)),
    serial: Option<String> = identity.as_ref().and_then(|identity| present(&identity.serial)),
});

view!(Reading from reading in v1::Reading {
    device: String = reading.device.clone(),
    power: String = reading.power().word(),
    raw: String = reading.raw.clone(),
    start_time: Option<Timestamp> = timestamp(reading.start_time),
    end_time: Option<Timestamp> = timestamp(reading.end_time),
    identity: Identity = (&reading.identity).into(),
});

view!(Attempt from attempt in v1::Attempt {
    device: String = attempt.device.clone(),
    action: String = attempt.action().word(),
    start_time: Option<Timestamp> = timestamp(attempt.start_time),
    count: u32 = attempt.count,
    error_reason: Option<&'static str> = reason(attempt.error),
    message: Option<String> = present(&attempt.message),
    may_have_taken_effect: bool = attempt.may_have_taken_effect,
});

view!(Attestation from attestation in v1::Attestation {
    actor: String = attestation.actor.clone(),
    reason: String = attestation.reason.clone(),
    create_time: Option<Timestamp> = timestamp(attestation.create_time),
    expire_time: Option<Timestamp> = timestamp(attestation.expire_time),
});

view!(Maintenance from maintenance in v1::Maintenance {
    target: String = maintenance.target.clone(),
    actor: String = maintenance.actor.clone(),
    reason: Option<String> = present(&maintenance.reason),
    create_time: Option<Timestamp> = timestamp(maintenance.create_time),
    expire_time: Option<Timestamp> = timestamp(maintenance.expire_time),
});

view!(Confirmation from evidence in v1::Confirmation {
    basis: String = evidence.basis().word(),
    device: Option<String> = present(&evidence.device),
    identity: Identity = (&evidence.identity).into(),
    identity_verified: bool = evidence.identity_verified,
    readings: Vec<Reading> = each(&evidence.readings),
    off_since_time: Option<Timestamp> = timestamp(evidence.off_since_time),
    confirm_time: Option<Timestamp> = timestamp(evidence.confirm_time),
    found_on: bool = evidence.found_on,
    held: bool = evidence.held,
    hold_id: Option<String> = present(&evidence.hold_id),
    attestation: Option<Attestation> = maybe(&evidence.attestation),
    attempts: Vec<Attempt> = each(&evidence.attempts),
    on_agents_word: bool = evidence.on_agents_word,
    caveat: Option<String> = present(&evidence.caveat),
    crash_dump: Option<String> = present(&evidence.crash_dump),
});

view!(Coverage from coverage in v1::Coverage {
    network: bool = coverage.network,
    csi_drivers: Vec<String> = coverage.csi_drivers.clone(),
});

view!(Barrier from barrier in v1::Barrier {
    address: String = barrier.address.clone(),
    driver: String = barrier.driver.clone(),
    coverage: Option<Coverage> = maybe(&barrier.coverage),
    state: Option<String> = (barrier.state != 0).then(|| barrier.state().word()),
    raw: Option<String> = present(&barrier.raw),
    last_read_time: Option<Timestamp> = timestamp(barrier.last_read_time),
    blocked_since_time: Option<Timestamp> = timestamp(barrier.blocked_since_time),
    placed_by_gateway: bool = barrier.placed_by_gateway,
    blind: bool = barrier.blind,
    message: Option<String> = present(&barrier.message),
    remedy: Option<String> = present(&barrier.remedy),
});

view!(Isolation from evidence in v1::Isolation {
    coverage: Option<Coverage> = maybe(&evidence.coverage),
    barriers: Vec<Barrier> = each(&evidence.barriers),
    isolated_since_time: Option<Timestamp> = timestamp(evidence.isolated_since_time),
    confirm_time: Option<Timestamp> = timestamp(evidence.confirm_time),
    addresses_verified: bool = evidence.addresses_verified,
});

view!(Hold from hold in v1::Hold {
    id: String = hold.id.clone(),
    target: String = hold.target.clone(),
    owner: String = hold.owner.clone(),
    reason: Option<String> = present(&hold.reason),
    state: String = hold.state().word(),
    create_time: Option<Timestamp> = timestamp(hold.create_time),
    deadline_time: Option<Timestamp> = timestamp(hold.deadline_time),
    off_since_time: Option<Timestamp> = timestamp(hold.off_since_time),
    found_on: bool = hold.found_on,
    off_may_have_been_sent: bool = hold.off_may_have_been_sent,
    breach_count: u32 = hold.breach_count,
    attestation: Option<Attestation> = maybe(&hold.attestation),
    orphaned: bool = hold.orphaned,
    last_read_time: Option<Timestamp> = timestamp(hold.last_read_time),
    blind: bool = hold.blind,
    barriers: Vec<Barrier> = each(&hold.barriers),
    isolated_time: Option<Timestamp> = timestamp(hold.isolated_time),
    barrier_breach_count: u32 = hold.barrier_breach_count,
});

view!(LogEntry from entry in v1::LogEntry {
    time: Option<Timestamp> = timestamp(entry.log_time),
    severity: Option<String> = present(&entry.severity),
    log: String = entry.log.clone(),
    message: String = entry.message.clone(),
});

view!(Event from event in v1::Event {
    time: Option<Timestamp> = timestamp(event.event_time),
    kind: String = event.kind().word(),
    target: String = event.target.clone(),
    actor: String = event.actor.clone(),
    reason: Option<String> = present(&event.reason),
    hold_id: Option<String> = present(&event.hold_id),
    message: String = event.message.clone(),
    error_reason: Option<&'static str> = reason(event.error),
    readings: Vec<Reading> = each(&event.readings),
    log_entries: Vec<LogEntry> = each(&event.log_entries),
    cursor: String = event.cursor.clone(),
});

view!(Device from device in v1::Device {
    address: String = device.address.clone(),
    driver: String = device.driver.clone(),
});

view!(Target from target in v1::Target {
    target: String = target.name.clone(),
    labels: Labels = target.labels.clone(),
    identity: Identity = (&target.identity).into(),
    devices: Vec<Device> = each(&target.devices),
    feeds: Vec<Device> = each(&target.feeds),
    addresses: Vec<String> = target.addresses.clone(),
    barriers: Vec<Barrier> = each(&target.barriers),
    provider: Option<String> = present(&target.provider),
    held: bool = target.held,
    charged: bool = target.charged,
    maintenance: Option<Maintenance> = maybe(&target.maintenance),
    last_probe: Option<Report> =
        target.last_probe.clone().map(|probe| (&(target.name.clone(), Ok(probe))).into()),
    last_probe_age_seconds: Option<f64> = probe_age(target).map(|age| age.as_secs_f64()),
});

view!(Check from check in v1::Check {
    kind: String = check.kind().word(),
    device: Option<String> = present(&check.device),
    outcome: String = check.outcome().word(),
    message: String = check.message.clone(),
    error_reason: Option<&'static str> = reason(check.error),
    remedy: Option<String> = present(&check.remedy),
});

view!(Error from problem in Problem {
    reason: &'static str = problem.reason.name(),
    message: String = problem.message.clone(),
    remedy: Option<String> = present(&problem.remedy),
    may_have_taken_effect: bool = problem.may_have_taken_effect,
    attempts: Vec<Attempt> = each(&problem.attempts),
    readings: Vec<Reading> = each(&problem.readings),
    holds: Vec<Hold> = each(&problem.holds),
});

view!(Failed from problem in Problem {
    ok: bool = false,
    error: Error = problem.into(),
});

view!(Boot from boot in v1::Boot {
    device: String = boot.device.clone(),
    in_firmware: bool = boot.in_firmware,
    raw: Option<String> = present(&boot.raw),
    steady_seconds: Option<i64> = boot.steady_duration.map(|time| time.seconds),
    changed: bool = boot.changed,
});

view!(StatusDetail from status in v1::GetPowerStatusResponse {
    readings: Vec<Reading> = each(&status.readings),
    failed_attempts: Vec<Attempt> = each(&status.failed_attempts),
    holds: Vec<Hold> = each(&status.holds),
    attestation: Option<Attestation> = maybe(&status.attestation),
    power_on_pending: bool = status.power_on_pending,
    boot: Option<Boot> = maybe(&status.boot),
});

view!(Status from (target, answer) in Answer<v1::GetPowerStatusResponse> {
    target: String = target.clone(),
    power: String = answer.as_ref().map_or(v1::Power::Unknown, |status| status.power()).word(),
    maintenance: Option<Maintenance> = maintenance_in(answer).map(Into::into),
    #[serde(flatten)]
    detail: Option<StatusDetail> = answer.as_ref().ok().map(Into::into),
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<Error> = answer.as_ref().err().map(Into::into),
});

view!(Report from (target, answer) in Answer<v1::CheckReport> {
    target: String = target.clone(),
    fit: bool = answer.as_ref().is_ok_and(|report| report.fit),
    power: String = answer.as_ref().map_or(v1::Power::Unknown, |report| report.power()).word(),
    time: Option<Timestamp> = answer.as_ref().ok().and_then(|report| timestamp(report.check_time)),
    fence_seconds: Option<f64> =
        answer.as_ref().ok().and_then(fence_duration).map(|time| time.as_secs_f64()),
    feeds_fit: bool = answer.as_ref().is_ok_and(|report| report.feeds_fit),
    coverage: Option<Coverage> = answer.as_ref().ok().and_then(|report| maybe(&report.coverage)),
    checks: Vec<Check> = answer.as_ref().map(|report| each(&report.checks)).unwrap_or_default(),
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<Error> = error_of(answer),
});

fn error_of(answer: &Result<v1::CheckReport, Problem>) -> Option<Error> {
    match answer {
        Ok(report) if report.fit => None,
        Ok(report) => {
            let reason = super::problem::Reason::Api(report.error());
            Some((&Problem::new(reason, &report.message, &report.remedy)).into())
        }
        Err(problem) => Some(problem.into()),
    }
}

view!(PoweredOn from reply in v1::PowerOnResponse {
    reading: Option<Reading> = maybe(&reply.reading),
    already_on: bool = reply.already_on,
});

view!(Released from reply in v1::ReleaseResponse {
    released: Vec<Hold> = each(&reply.released),
    remaining: Vec<Hold> = each(&reply.remaining),
    off_may_have_been_sent: bool = reply.off_may_have_been_sent,
    found_on: bool = reply.found_on,
    breached: bool = reply.breached,
    lifting: Vec<Barrier> = each(&reply.lifting),
});

view!(AttestationEnded from reply in v1::EndAttestationResponse {
    ended: Option<Attestation> = maybe(&reply.ended),
});

view!(MaintenanceSet from reply in v1::SetMaintenanceResponse {
    maintenance: Option<Maintenance> = maybe(&reply.maintenance),
    previous: Option<Maintenance> = maybe(&reply.previous),
    power_off_pending: bool = reply.power_off_pending,
});

view!(Outcome from outcome in outcome::Outcome {
    target: String = outcome.target.clone(),
    ok: bool = outcome.problem.is_none(),
    #[serde(skip_serializing_if = "Option::is_none")]
    hold_id: Option<String> = outcome.hold_id.clone(),
    #[serde(skip_serializing_if = "Option::is_none")]
    confirmation: Option<Confirmation> = maybe(&outcome.confirmation),
    #[serde(skip_serializing_if = "Option::is_none")]
    hold: Option<Hold> = maybe(&outcome.hold),
    #[serde(flatten)]
    power_on: Option<PoweredOn> = maybe(&outcome.power_on),
    #[serde(flatten)]
    release: Option<Released> = maybe(&outcome.release),
    #[serde(flatten)]
    maintenance: Option<MaintenanceSet> = maybe(&outcome.maintenance),
    #[serde(flatten)]
    ended: Option<AttestationEnded> = maybe(&outcome.ended),
    #[serde(skip_serializing_if = "Option::is_none")]
    attestation: Option<Attestation> = maybe(&outcome.attestation),
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<Error> = maybe(&outcome.problem),
});

// It has no `ok`, which a script that was written for `fence` would take for off.
view!(Isolated from outcome in outcome::Outcome {
    target: String = outcome.target.clone(),
    isolated: bool = outcome.isolation.is_some(),
    hold_id: Option<String> = outcome.hold_id.clone(),
    #[serde(skip_serializing_if = "Option::is_none")]
    isolation: Option<Isolation> = maybe(&outcome.isolation),
    #[serde(skip_serializing_if = "Option::is_none")]
    hold: Option<Hold> = maybe(&outcome.hold),
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<Error> = maybe(&outcome.problem),
});

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn json_is_safe_for_a_terminal_and_loses_nothing() {
        let text = "é\u{1b}\u{7f}\u{9b}\u{202e}🔌";
        let json = ascii(&serde_json::to_string(text).unwrap());
        assert!(json.chars().all(|c| c.is_ascii_graphic()), "{json}");
        assert_eq!(serde_json::from_str::<String>(&json).unwrap(), text);
    }

    #[test]
    fn a_power_that_is_unset_or_from_a_newer_gateway_is_unknown() {
        for power in [0, 99] {
            let answer = Ok(v1::GetPowerStatusResponse { power, ..Default::default() });
            assert_eq!(Status::from(&("worker-1".into(), answer)).power, "unknown");
        }
    }
}
