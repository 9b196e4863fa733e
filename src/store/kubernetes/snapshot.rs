//! The whole state as one value in a ConfigMap.

use std::fmt;

use aws_lc_rs::digest::{SHA256, digest};
use base64::prelude::{BASE64_STANDARD, Engine};
use k8s_openapi::api::core::v1::ConfigMap;
use prost::Message;
use serde_json::{Value, json};

use super::corrupt;
use crate::engine::StoreError;
use crate::rules::Records;
use crate::store::{FORMAT, check_format};

/// The default is that of a ConfigMap which nobody has written yet.
#[derive(Clone, PartialEq, Message)]
pub struct Snapshot {
    /// Chosen at the first write, so that a state that was made anew is not taken for this one.
    #[prost(string, tag = "1")]
    pub state: String,
    /// Rises with each write, across terms.
    #[prost(uint64, tag = "2")]
    pub commit: u64,
    /// The id of the only term that may write the next commit without a claim.
    #[prost(string, tag = "3")]
    pub term: String,
    #[prost(btree_map = "string, bytes", tag = "4")]
    pub records: Records,
}

/// Names one commit of one state.
#[derive(Clone)]
pub struct Mark {
    pub state: String,
    pub commit: u64,
}

impl Snapshot {
    pub fn mark(&self) -> Option<Mark> {
        (!self.state.is_empty()).then(|| Mark { state: self.state.clone(), commit: self.commit })
    }

    /// The ConfigMap's fields.
    pub fn fields(&self) -> Value {
        let bytes = self.encode_to_vec();
        json!({
            "data": {"format": FORMAT.to_string(), "sha256": checksum(&bytes)},
            "binaryData": {"state": BASE64_STANDARD.encode(bytes)},
        })
    }

    pub fn of(found: &ConfigMap) -> Result<Self, StoreError> {
        let text = |key: &str| found.data.as_ref()?.get(key);
        let bytes = found.binary_data.as_ref().and_then(|data| data.get("state"));
        if bytes.is_none() && text("format").is_none() && text("sha256").is_none() {
            return Ok(Self::default());
        }
        let format = text("format").and_then(|format| format.parse().ok());
        check_format(format.ok_or_else(|| corrupt("it states no format"))?)?;
        let whole = bytes.filter(|bytes| text("sha256") == Some(&checksum(&bytes.0)));
        let whole = whole.ok_or_else(|| corrupt("its checksum does not match"))?;
        Self::decode(whole.0.as_slice()).map_err(corrupt)
    }
}

impl Mark {
    pub fn parse(text: &str) -> Option<Self> {
        let (state, commit) = text.split_once('/')?;
        Some(Self { state: state.into(), commit: commit.parse().ok()? })
    }
}

impl fmt::Display for Mark {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}/{}", self.state, self.commit)
    }
}

fn checksum(bytes: &[u8]) -> String {
    hex::encode(digest(&SHA256, bytes))
}
