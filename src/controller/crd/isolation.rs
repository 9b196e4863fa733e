//! What a NodeFence records of an isolation.

use std::collections::BTreeSet;
use std::fmt;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::is_default;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Isolation {
    /// What the machine was proven to be cut off from.
    #[serde(default)]
    pub coverage: Coverage,
    /// When the controller learned of it.
    pub confirm_time: Timestamp,
    /// The machine was proven off first.
    #[serde(default, skip_serializing_if = "is_default")]
    pub after_off: bool,
    /// The boots that may have been running when it was isolated. Only another one ends it.
    #[serde(default, rename = "bootIDs", skip_serializing_if = "Vec::is_empty")]
    pub boot_ids: Vec<String>,
    /// The node was heartbeating, so it may yet post the id of a boot from before.
    #[serde(default, rename = "awaitsBootID", skip_serializing_if = "is_default")]
    pub awaits_boot_id: bool,
    /// How often the gateway has found one of its barriers lifted.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(extend("format" = "int32"))]
    pub breaches: u16,
}

/// What a machine is, or must be, cut off from.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Coverage {
    /// All that travels over its switch ports.
    pub network: bool,
    /// The volumes of these CSI drivers.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    #[schemars(with = "Vec<String>")]
    pub csi_drivers: BTreeSet<String>,
}

impl Coverage {
    pub fn is_empty(&self) -> bool {
        is_default(self)
    }

    /// The part that does not rest on switch ports.
    pub fn of_storage(&self) -> Self {
        Self { network: false, csi_drivers: self.csi_drivers.clone() }
    }
}

/// Completes "cut off from".
impl fmt::Display for Coverage {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let drivers = Vec::from_iter(self.csi_drivers.iter().map(String::as_str)).join(", ");
        match (self.network, drivers.is_empty()) {
            (true, true) => write!(formatter, "the network"),
            (true, false) => write!(formatter, "the network and the volumes of {drivers}"),
            (false, false) => write!(formatter, "the volumes of {drivers}"),
            (false, true) => write!(formatter, "what its barriers cover"),
        }
    }
}
