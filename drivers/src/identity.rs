//! What tells one machine from another, as firmware really reports it.

use std::fmt;
use std::hash::Hash;

use serde::{Deserialize, Serialize};
use uuid::{Uuid, uuid};

/// UUIDs that firmware gives to many machines.
const PLACEHOLDER_UUIDS: [Uuid; 4] = [
    uuid!("03000200-0400-0500-0006-000700080009"),
    uuid!("12345678-1234-5678-90ab-cddeefaabbcc"),
    uuid!("01234567-8910-1112-1314-151617181920"),
    // Dell's, with a blank service tag.
    uuid!("4c4c4544-0000-2010-8020-80c04f202020"),
];

/// Serial numbers that firmware gives to many machines, in lower case without punctuation.
const PLACEHOLDER_SERIALS: [&str; 16] = [
    "0123456789",
    "123456789",
    "1234567890",
    "chassisserialnumber",
    "defaultstring",
    "empty",
    "invalid",
    "na",
    "none",
    "notapplicable",
    "notavailable",
    "notspecified",
    "null",
    "systemserialnumber",
    "tobefilledbyoem",
    "unknown",
];

/// A machine's SMBIOS UUID, never a placeholder.
///
/// `==` compares the bytes. To compare machines, use [`matches`](Self::matches).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct SystemUuid(Uuid);

/// Text that is not a UUID.
#[derive(Clone, Debug, thiserror::Error)]
#[error("not a UUID: expected 32 hexadecimal digits, as in 4c4c4544-0042-3010-8057-b4c04f335432")]
#[non_exhaustive]
pub struct InvalidUuid;

impl SystemUuid {
    /// Reads a UUID in either case, with or without hyphens or braces. Blank and
    /// placeholder values give `None`.
    pub fn parse(text: &str) -> Result<Option<Self>, InvalidUuid> {
        let digits = text.replace(|c: char| matches!(c, '-' | '{' | '}') || c.is_whitespace(), "");
        if digits.is_empty() {
            return Ok(None);
        }
        let uuid = Uuid::try_parse(&digits).map_err(|_| InvalidUuid)?;
        Ok(Self::from_bytes(uuid.into_bytes()))
    }

    /// Takes sixteen bytes in any of firmware's orders. A placeholder gives `None`.
    #[doc(hidden)]
    pub fn from_bytes(bytes: [u8; 16]) -> Option<Self> {
        let uuid = Self(Uuid::from_bytes(bytes));
        let uniform = bytes.iter().all(|byte| *byte == bytes[0]);
        let listed = PLACEHOLDER_UUIDS.iter().any(|known| uuid.matches(Self(*known)));
        (!uniform && !listed).then_some(uuid)
    }

    /// Whether both are the same sixteen bytes, each read in RFC 4122, SMBIOS or IPMI order.
    pub fn matches(self, other: Self) -> bool {
        let others = other.keys();
        self.keys().iter().any(|key| others.contains(key))
    }

    /// Keys for a look-up table: two UUIDs share one if, and only if, they match.
    #[doc(hidden)]
    pub fn keys(self) -> [Uuid; 3] {
        [self.0, swap(self.0), reverse(self.0)]
    }

    /// A look-up key that ignores byte order. UUIDs that match have the same one, but so do a few
    /// that differ, so check with [`matches`](Self::matches).
    #[doc(hidden)]
    pub fn sorted_bytes(self) -> [u8; 16] {
        let mut bytes = self.0.into_bytes();
        bytes.sort_unstable();
        bytes
    }
}

/// SMBIOS stores the first three fields little-endian.
fn swap(uuid: Uuid) -> Uuid {
    Uuid::from_bytes(uuid.to_bytes_le())
}

/// IPMI stores all sixteen bytes backwards.
fn reverse(uuid: Uuid) -> Uuid {
    Uuid::from_u128(uuid.as_u128().swap_bytes())
}

impl fmt::Display for SystemUuid {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

/// The identity that a device reports, or that someone expects.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Identity {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    uuid: Option<SystemUuid>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    serials: Vec<String>,
}

impl Identity {
    /// An identity with this UUID and no serial number.
    pub fn new(uuid: Option<SystemUuid>) -> Self {
        Self { uuid, serials: Vec::new() }
    }

    /// Adds a serial number, unless it is blank or a placeholder. A device may
    /// report several, such as a board's serial and a service tag.
    #[must_use]
    pub fn with_serial(mut self, serial: &str) -> Self {
        let serial = crate::error::clip(serial.trim(), 128);
        let letters: Vec<char> =
            serial.to_lowercase().chars().filter(|c| c.is_alphanumeric()).collect();
        let filler = ['0', 'f', 'x'].iter().any(|fill| letters.iter().all(|c| c == fill));
        if !filler && !PLACEHOLDER_SERIALS.contains(&String::from_iter(letters).as_str()) {
            self.serials.push(serial);
        }
        self
    }

    /// The UUID.
    pub fn uuid(&self) -> Option<SystemUuid> {
        self.uuid
    }

    /// The first serial number.
    pub fn serial(&self) -> Option<&str> {
        self.serials.first().map(String::as_str)
    }

    /// Tells identities apart as `==` does.
    pub(crate) fn key(&self) -> impl Hash {
        let Self { uuid, serials } = self;
        (uuid.map(|uuid| uuid.0), serials)
    }

    /// Whether it holds neither a UUID nor a serial number.
    pub fn is_empty(&self) -> bool {
        self.uuid.is_none() && self.serials.is_empty()
    }

    /// Whether both name a UUID, or both a serial number, and these differ.
    pub fn contradicts(&self, other: &Self) -> bool {
        self.compare(other).contains(&Some(false))
    }

    /// The part of this expected identity that `reported` does not show to be true.
    #[must_use]
    pub fn unproven_by(&self, reported: &Self) -> Self {
        let [uuid, serial] = self.compare(reported).map(|same| same == Some(true));
        Self {
            uuid: self.uuid.filter(|_| !uuid),
            serials: if serial { Vec::new() } else { self.serials.clone() },
        }
    }

    /// Whether the UUIDs and the serial numbers agree; `None` where either side has none.
    fn compare(&self, other: &Self) -> [Option<bool>; 2] {
        let uuid = self.uuid.zip(other.uuid).map(|(own, other)| own.matches(other));
        let shared = |own: &String| other.serials.iter().any(|s| s.eq_ignore_ascii_case(own));
        let both = !self.serials.is_empty() && !other.serials.is_empty();
        [uuid, both.then(|| self.serials.iter().any(shared))]
    }
}

impl fmt::Display for Identity {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let serials = self.serials.join(" or ");
        match (self.uuid, serials.is_empty()) {
            (Some(uuid), true) => write!(formatter, "UUID {uuid}"),
            (Some(uuid), false) => write!(formatter, "UUID {uuid}, serial {serials}"),
            (None, false) => write!(formatter, "serial {serials}"),
            (None, true) => formatter.write_str("no UUID or serial"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> SystemUuid {
        SystemUuid::parse(text).unwrap().unwrap()
    }

    #[test]
    fn every_firmware_byte_order_matches_every_other() {
        let forms = [
            "00112233-4455-6677-8899-aabbccddeeff",
            "{33221100-5544-7766-8899-AABBCCDDEEFF}",
            "FFEEDDCCBBAA99887766554433221100",
        ]
        .map(parse);
        for (one, other) in forms.iter().flat_map(|one| forms.map(|other| (one, other))) {
            assert!(one.matches(other), "{one} and {other}");
            assert!(one.keys().iter().any(|key| other.keys().contains(key)));
        }
        assert!(!forms[0].matches(parse("00112233-4455-6677-8899-aabbccddeef0")));
    }

    proptest::proptest! {
        /// Up to five swaps and reversals, since only their mixtures lead to look-alikes.
        #[test]
        fn uuids_share_a_key_exactly_if_they_match(bytes: [u8; 16], steps: [Option<bool>; 5]) {
            let own = Uuid::from_bytes(bytes);
            let step = |uuid, swaps| if swaps { swap(uuid) } else { reverse(uuid) };
            let other = steps.into_iter().flatten().fold(own, step);
            let related = [own, swap(own), reverse(own), swap(reverse(own)), reverse(swap(own))];
            let (expected, own, other) = (related.contains(&other), SystemUuid(own), SystemUuid(other));
            assert_eq!((own.matches(other), other.matches(own)), (expected, expected));
            assert_eq!(own.keys().iter().any(|key| other.keys().contains(key)), expected);
        }
    }

    #[test]
    fn uuids_whose_last_bytes_mirror_each_other_share_no_key() {
        let one = parse("4c4c4544-0000-0000-0000-00000001d001");
        let other = parse("4c4c4544-0000-0000-0000-000001d00100");
        assert!(!one.keys().iter().any(|key| other.keys().contains(key)));
    }

    #[test]
    fn blank_and_placeholder_values_are_absent() {
        for text in [
            " ",
            "00000000-0000-0000-0000-000000000000",
            "FFFFFFFF-FFFF-FFFF-FFFF-FFFFFFFFFFFF",
            "00020003-0004-0005-0006-000700080009",
        ] {
            assert_eq!(SystemUuid::parse(text).unwrap(), None, "{text}");
        }
        for serial in ["    ", "To be filled by O.E.M.", "N/A", "0000000", "......"] {
            assert!(Identity::default().with_serial(serial).is_empty(), "{serial}");
        }
        assert!(SystemUuid::parse("00000000-0000-0000-0000-0cc47a000401").unwrap().is_some());
        assert!(SystemUuid::parse("worker-1").is_err());
    }

    #[test]
    fn what_a_device_omits_is_unproven_but_no_contradiction() {
        let uuid = Some(parse("00112233-4455-6677-8899-aabbccddeeff"));
        let expected = Identity::new(uuid).with_serial("tag1");
        let reported = Identity::default().with_serial("BOARD7").with_serial(" TAG1 ");
        assert!(!expected.contradicts(&reported));
        assert_eq!(expected.unproven_by(&reported), Identity::new(uuid));
        assert!(expected.contradicts(&Identity::new(uuid).with_serial("TAG2")));
    }
}
