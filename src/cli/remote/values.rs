//! Parses the values of flags.
//!
//! The API reads an empty field as "any" or "all". An unset shell variable must
//! not mean that, so every blank value is refused here.

use std::collections::BTreeMap;
use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;
use std::time::Duration;

use fencegate_drivers::{Identity, ProviderId, SystemUuid};
use jiff::{SignedDuration, Span, SpanRelativeTo, Timestamp};

/// No gateway keeps trying for longer.
pub const LONGEST_TIMEOUT: Duration = Duration::from_secs(3600);
const LONGEST_MAINTENANCE: Duration = Duration::from_secs(7 * 24 * 3600);
const LONGEST_AGE: Duration = Duration::from_secs(365 * 24 * 3600);
const MAX_HOLD_ID: usize = 128;
const PLACEHOLDER: &str = "it is blank or a firmware placeholder, so it identifies no machine";

pub type Labels = BTreeMap<String, String>;

/// At least one label.
#[derive(Clone, Debug)]
pub struct Selector(pub Labels);

impl FromStr for Selector {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut labels = Labels::new();
        for pair in text.split(',') {
            let (key, value) = pair.split_once('=').unwrap_or_default();
            let (key, value) = (key.trim(), value.trim());
            if key.is_empty() || value.is_empty() || key.ends_with('!') || value.starts_with('=') {
                return Err("write KEY=VALUE pairs, as in rack=a,cluster=prod".into());
            }
            if labels.insert(key.into(), value.into()).is_some() {
                return Err(format!("{key} appears twice, but a target must match every pair"));
            }
        }
        Ok(Self(labels))
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&super::text::labels(&self.0))
    }
}

pub fn not_blank(text: &str) -> Result<String, &'static str> {
    if text.trim().is_empty() { Err("it must not be blank") } else { Ok(text.into()) }
}

/// The name of a Node or a namespace. It goes into URLs, selectors and printed commands.
pub fn object_name(text: &str) -> Result<String, &'static str> {
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || ".-".contains(c);
    if text.len() <= 253 && text.starts_with(char::is_alphanumeric) && text.chars().all(is_plain) {
        Ok(text.into())
    } else {
        Err("write the name as kubectl shows it, in lower-case letters, digits, dots and dashes")
    }
}

pub fn hold_id(text: &str) -> Result<String, String> {
    if (1..=MAX_HOLD_ID).contains(&text.len()) && text.chars().all(|c| c.is_ascii_graphic()) {
        Ok(text.into())
    } else {
        Err(format!("write 1 to {MAX_HOLD_ID} printable ASCII characters without spaces"))
    }
}

pub fn uuid(text: &str) -> Result<String, String> {
    let uuid = SystemUuid::parse(text).map_err(|error| error.to_string())?;
    Ok(uuid.ok_or(PLACEHOLDER)?.to_string())
}

pub fn serial(text: &str) -> Result<String, &'static str> {
    if Identity::default().with_serial(text).is_empty() {
        Err(PLACEHOLDER)
    } else {
        Ok(text.into())
    }
}

pub fn provider_id(text: &str) -> Result<String, &'static str> {
    match ProviderId::parse(text) {
        Some(_) => Ok(text.trim().into()),
        None => Err("only those of AWS, Azure, GCE and vSphere name a machine; use --expect-uuid"),
    }
}

pub fn address(text: &str) -> Result<IpAddr, String> {
    crate::config::parse_address(text)
        .map_err(|cause| format!("it {cause}; write the machine's own, such as 192.0.2.11"))
}

fn duration(text: &str) -> Option<SignedDuration> {
    let span = text.parse::<Span>().ok()?;
    span.to_duration(SpanRelativeTo::days_are_24_hours()).ok().filter(|time| time.is_positive())
}

pub fn timeout(text: &str) -> Result<Duration, &'static str> {
    match duration(text).map(SignedDuration::unsigned_abs) {
        Some(time) if time <= LONGEST_TIMEOUT => Ok(time),
        Some(_) => Err("the longest is 1h"),
        None => Err("write a time above zero with its unit, such as 500ms, 30s or 2m"),
    }
}

fn is_zero(text: &str) -> bool {
    text == "0" || text.parse::<Span>().is_ok_and(|span| span.is_zero())
}

pub fn pause(text: &str) -> Result<Duration, &'static str> {
    if is_zero(text) { Ok(Duration::ZERO) } else { timeout(text) }
}

/// How long ago something was.
pub fn age(text: &str) -> Result<Duration, &'static str> {
    match duration(text).map(SignedDuration::unsigned_abs) {
        Some(time) if time <= LONGEST_AGE => Ok(time),
        Some(_) => Err("the longest is 365d; leave the flag out"),
        None if is_zero(text) => Ok(Duration::ZERO),
        None => Err("write a time with its unit, such as 0s, 90s or 2h"),
    }
}

pub fn maintenance(text: &str) -> Result<Duration, &'static str> {
    match duration(text).map(SignedDuration::unsigned_abs) {
        Some(time) if time <= LONGEST_MAINTENANCE => Ok(time),
        Some(_) => Err("the longest is 7d; repeat the command to prolong it"),
        None => Err("write a time above zero with its unit, such as 30m, 2h or 1d"),
    }
}

pub fn since(text: &str) -> Result<Timestamp, &'static str> {
    let ago = || Timestamp::now().checked_sub(duration(text)?).ok();
    let time = text.parse().ok().or_else(ago);
    time.ok_or("write a duration such as 2h, or a time such as 2026-01-31T12:00:00Z")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_selector_that_could_match_more_than_was_meant_is_refused() {
        for text in ["", " ", ",", "rack", "rack=", "=a", "rack!=a", "rack==a", "a=1,", "a=1,a=2"] {
            assert!(text.parse::<Selector>().is_err(), "{text:?}");
        }
        assert_eq!("rack=a, zone = 1".parse::<Selector>().unwrap().to_string(), "rack=a,zone=1");
    }

    #[test]
    fn an_expected_identity_that_would_check_nothing_is_refused() {
        assert!(uuid("").is_err() && uuid("00000000-0000-0000-0000-000000000000").is_err());
        assert!(serial(" ").is_err() && serial("To be filled by O.E.M.").is_err());
        assert!(provider_id("").is_err() && provider_id("k3s://node-1").is_err());
    }

    #[test]
    fn an_age_may_be_zero_but_not_blank_or_negative() {
        assert_eq!([age("0"), age("0s")], [Ok(Duration::ZERO); 2]);
        assert_eq!(age("2h"), Ok(Duration::from_secs(7200)));
        for text in ["", "30", "-5s", "400d"] {
            assert!(age(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_timeout_needs_a_unit_and_a_sensible_size() {
        assert_eq!(timeout("1m30s"), Ok(Duration::from_secs(90)));
        assert_eq!(timeout("1.5s"), Ok(Duration::from_millis(1500)));
        for text in ["30", "0s", "-5s", "2h", "soon"] {
            assert!(timeout(text).is_err(), "{text}");
        }
    }
}
