//! What a NodeFence keeps for its post-mortem, which may be written long after its Events expired.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Reason;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Moment {
    /// By the controller's clock; for LastHeartbeat, by the node's.
    pub time: Timestamp,
    #[schemars(with = "String")]
    pub reason: Reason,
    /// The start of the message. It is kept only if the incident was blocked.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub message: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AttachedVolume {
    /// The PersistentVolume.
    pub name: String,
    /// When the controller saw it detached.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub detach_time: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Replacement {
    pub name: String,
    pub node: String,
    /// When the controller saw it running.
    pub running_time: Timestamp,
}
