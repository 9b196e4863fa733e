//! What the controller reports on a `FencingPolicy`.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct PolicyStatus {
    /// The generation of the policy that was counted for.
    pub observed_generation: i64,
    /// The nodes that it selects, and that no policy before it by name does.
    pub matched_nodes: i32,
    /// Those of them whose Fenceable condition is True, and that no label excludes.
    pub fenceable_nodes: i32,
}
