//! Checks the fields of requests.

use std::sync::Arc;
use std::time::Duration;

use fencegate_drivers::{Identity, ProviderId, SystemUuid, Urgency};
use fencegate_proto::v1::{self, ErrorReason, Failure};

use super::Caller;
use super::Scope;
use crate::config::parse_address;
use crate::engine::Gateway;
use crate::inventory::{Coverage, Labels, MAX_PROVIDER_ID_BYTES, Selector};
use crate::rules::isolation::Terms;
use crate::rules::{DumpPlan, MAX_DUMP_WAIT, MAX_MAINTENANCE, MAX_TIMEOUT, Request};
use crate::telemetry;
use crate::views::{Outcome, failure};

const MAX_HOLD_ID_BYTES: usize = 128;
const MAX_REASON_BYTES: usize = 1024;
const MAX_SERIAL_BYTES: usize = 128;
/// For expected addresses, and for the CSI drivers of a need.
const MAX_TERMS: usize = 64;
const DEFAULT_PAGE_SIZE: usize = 500;
const MAX_PAGE_SIZE: usize = 1000;

fn invalid(cause: impl AsRef<str>, remedy: impl AsRef<str>) -> Box<Failure> {
    failure(ErrorReason::InvalidRequest, cause, remedy)
}

pub fn optional(text: String) -> Option<String> {
    Some(text).filter(|text| !text.is_empty())
}

pub fn target_name(name: &str) -> Outcome<&str> {
    if name.is_empty() {
        return Err(invalid("the request names no target", "set `target`"));
    }
    Ok(name)
}

pub async fn for_target(
    gateway: &Arc<Gateway>,
    caller: &Caller,
    name: &str,
    expected: Option<v1::Identity>,
    urgency: Urgency,
) -> Outcome<Request> {
    let (expected, expected_instance) = identity(&expected.unwrap_or_default())?;
    let target = gateway.resolve(target_name(name)?, &caller.client.selector, urgency).await?;
    telemetry::tag("target", &target.name);
    Ok(Request { expected, expected_instance, ..Request::new(target, &caller.client.name) })
}

/// What a device must report, and the instance that its address must name.
fn identity(expected: &v1::Identity) -> Outcome<(Identity, Option<String>)> {
    let uuid = SystemUuid::parse(&expected.uuid).map_err(|error| {
        invalid(format!("the expected UUID is {error}"), "pass the machine's SMBIOS system UUID")
    })?;
    if expected.serial.len() > MAX_SERIAL_BYTES {
        let cause = format!("the expected serial is over {MAX_SERIAL_BYTES} bytes long");
        return Err(invalid(cause, "pass the machine's serial number or service tag"));
    }
    if expected.provider_id.len() > MAX_PROVIDER_ID_BYTES {
        let cause = format!("the expected providerID is over {MAX_PROVIDER_ID_BYTES} bytes long");
        return Err(invalid(cause, "pass the Node's `spec.providerID`"));
    }
    let (uuid, instance) = match ProviderId::parse(&expected.provider_id) {
        Some(ProviderId::Uuid(named)) => (uuid.or(Some(named)), None),
        Some(ProviderId::Instance(instance)) => (uuid, Some(instance)),
        None => (uuid, None),
    };
    Ok((Identity::new(uuid).with_serial(&expected.serial), instance))
}

pub fn terms(addresses: &[String], need: Option<v1::Coverage>) -> Outcome<Terms> {
    if addresses.len().max(need.as_ref().map_or(0, |need| need.csi_drivers.len())) > MAX_TERMS {
        let cause = format!("the request has over {MAX_TERMS} addresses or CSI drivers");
        return Err(invalid(cause, "name only those of this machine"));
    }
    let parse = |text: &String| {
        let remedy = "pass IP addresses of the machine itself, such as 192.0.2.11";
        parse_address(text).map_err(|cause| invalid(format!("an expected address {cause}"), remedy))
    };
    let need = need.map(|it| Coverage {
        network: it.network,
        csi_drivers: it.csi_drivers.into_iter().collect(),
    });
    Ok(Terms { expected_addresses: addresses.iter().map(parse).collect::<Outcome<_>>()?, need })
}

pub fn crash_dump(asked: v1::CrashDump) -> Outcome<DumpPlan> {
    let wait = asked.wait.and_then(duration).filter(|it| !it.is_zero() && *it <= MAX_DUMP_WAIT);
    let wait = wait.ok_or_else(|| {
        let cause = "the wait for a crash dump must be above zero and at most 30 minutes";
        invalid(cause, "give the time that a dump takes, or leave `crash_dump` out")
    })?;
    let addresses = terms(&asked.source_addresses, None)?.expected_addresses;
    Ok(DumpPlan { nmi: asked.nmi, wait, addresses })
}

pub fn hold_id(id: String) -> Outcome<String> {
    if (1..=MAX_HOLD_ID_BYTES).contains(&id.len()) && id.bytes().all(|b| b.is_ascii_graphic()) {
        return Ok(id);
    }
    Err(invalid(
        format!(
            "a hold id must be 1 to {MAX_HOLD_ID_BYTES} printable ASCII characters without spaces"
        ),
        "pick an id for this incident, such as a UUID, and use it again when you retry",
    ))
}

pub fn reason(text: String) -> Outcome<String> {
    if text.len() > MAX_REASON_BYTES {
        let cause = format!("the reason is {} bytes long", text.len());
        return Err(invalid(cause, format!("shorten it to {MAX_REASON_BYTES} bytes")));
    }
    Ok(text)
}

/// By hand, because prost's conversion overflows on the most negative value.
fn duration(asked: prost_types::Duration) -> Option<Duration> {
    let parts = u64::try_from(asked.seconds).ok().zip(u64::try_from(asked.nanos).ok());
    parts.map(|(s, ns)| Duration::from_secs(s) + Duration::from_nanos(ns))
}

/// An absent duration must not read as zero, which ends a maintenance.
pub fn maintenance_length(asked: Option<prost_types::Duration>) -> Outcome<Duration> {
    asked.and_then(duration).filter(|length| *length <= MAX_MAINTENANCE).ok_or_else(|| {
        let cause = "the duration is missing, negative or over seven days";
        invalid(cause, "give the time that the work will take, or zero to end the maintenance")
    })
}

pub fn alive_ago(asked: Option<prost_types::Duration>) -> Outcome<Option<Duration>> {
    let negative = || invalid("alive_ago is negative", "give the time since then, or leave it out");
    asked.map(|asked| duration(asked).ok_or_else(negative)).transpose()
}

pub fn timeout(asked: Option<prost_types::Duration>) -> Outcome<Option<Duration>> {
    let Some(asked) = asked else { return Ok(None) };
    let timeout = duration(asked);
    if timeout.is_none_or(|timeout| timeout.is_zero() || timeout > MAX_TIMEOUT) {
        let cause = format!("the timeout must be above zero and at most {MAX_TIMEOUT:?}");
        return Err(invalid(cause, "correct it, or leave it out for the target's default"));
    }
    Ok(timeout)
}

pub fn scope(caller: &Caller, target: String, selector: Labels) -> Scope {
    let reach = caller.client.selector.clone();
    Scope { reach, selector: Selector(selector), target: optional(target) }
}

pub fn page_size(asked: i32) -> Outcome<usize> {
    match usize::try_from(asked) {
        Ok(0) => Ok(DEFAULT_PAGE_SIZE),
        Ok(size) => Ok(size.min(MAX_PAGE_SIZE)),
        Err(_) => Err(invalid("page_size is negative", "leave it out for the default")),
    }
}

pub fn row_token(field: &str, token: &str) -> Outcome<Option<u64>> {
    let remedy = "pass it on exactly as the gateway gave it";
    let parsed = (!token.is_empty()).then(|| token.parse()).transpose();
    parsed.map_err(|_| invalid(format!("the {field} is not one of this gateway's"), remedy))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_timeout_must_be_positive_and_bounded() {
        let of = |seconds, nanos| timeout(Some(prost_types::Duration { seconds, nanos }));
        assert_eq!(of(1, 500_000_000), Ok(Some(Duration::from_millis(1500))));
        assert_eq!(timeout(None), Ok(None));
        for (seconds, nanos) in [(0, 0), (-1, 0), (3601, 0), (i64::MAX, i32::MAX), (i64::MIN, -1)] {
            assert_eq!(of(seconds, nanos).unwrap_err().reason(), ErrorReason::InvalidRequest);
        }
    }

    #[test]
    fn a_maintenance_needs_a_length_of_at_most_a_week() {
        let of = |seconds| maintenance_length(Some(prost_types::Duration { seconds, nanos: 0 }));
        assert_eq!((of(0), of(604_800)), (Ok(Duration::ZERO), Ok(MAX_MAINTENANCE)));
        assert!(
            [of(-1), of(604_801), of(i64::MAX), maintenance_length(None)]
                .iter()
                .all(Result::is_err)
        );
    }

    #[test]
    fn a_crash_dump_needs_a_wait_of_at_most_half_an_hour() {
        let of = |seconds: Option<i64>| {
            let wait = seconds.map(|seconds| prost_types::Duration { seconds, nanos: 0 });
            crash_dump(v1::CrashDump { wait, ..<_>::default() }).is_ok()
        };
        assert!(of(Some(1800)) && ![None, Some(0), Some(-1), Some(1801)].into_iter().any(of));
    }

    #[test]
    fn a_hold_id_is_short_printable_text() {
        assert!(hold_id("team/incident:42".into()).is_ok());
        for id in ["", "two words", "line\n", "é", &"x".repeat(129)] {
            assert!(hold_id(id.into()).is_err(), "{id:?}");
        }
    }

    #[test]
    fn a_mistyped_uuid_is_refused_rather_than_ignored() {
        let of = |uuid: &str| identity(&v1::Identity { uuid: uuid.into(), ..<_>::default() });
        assert!(of("4c4c4544-0042-3010-8057-b4c04f33543").is_err());
        assert_eq!(of("00000000-0000-0000-0000-000000000000"), Ok((Identity::default(), None)));
    }
}
