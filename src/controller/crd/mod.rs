//! The kinds of `fencegate.io/v1alpha1`.

// Clippy takes printer columns of one type for repetitions.
#![allow(clippy::duplicated_attributes)]

mod causes;
mod fence;
mod isolation;
mod policy;
mod policy_status;
mod reason;
mod span;
mod timeline;

use kube::CustomResourceExt;
use serde_json::{Value, json};

pub use causes::{CrashDump, EventLog, LogEntry, Reboot};
pub use fence::{
    Condition, EvictedPod, Evidence, Kind, NodeFence, NodeFenceSpec, NodeFenceTemplate, Phase,
    PowerOn, Status,
};
pub use isolation::{Coverage, Isolation};
#[cfg(test)]
pub use policy::Quorum;
pub use policy::{AfterRelease, FencingPolicy, Isolate, Policy, Selector, UnhealthyCondition};
pub use policy_status::PolicyStatus;
pub use reason::Reason;
pub use span::{FenceAfter, Span};
pub use timeline::{AttachedVolume, Moment, Replacement};

/// The CustomResourceDefinitions, as a YAML stream.
pub fn definitions() -> Result<String, Box<dyn std::error::Error>> {
    let mut documents = Vec::new();
    for (crd, default) in [
        (FencingPolicy::crd(), serde_json::to_value(Policy::default())?),
        (NodeFence::crd(), json!({})),
        (NodeFenceTemplate::crd(), json!({})),
    ] {
        let mut crd = serde_json::to_value(crd)?;
        let is_fence = crd["spec"]["names"]["kind"] == "NodeFence";
        // A name is all that any of them needs, so `spec` may be left out.
        let root = &mut crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"];
        root["required"] = Value::Null;
        root["properties"]["spec"]["default"] = default;
        if is_fence {
            root["properties"]["spec"]["x-kubernetes-validations"] =
                ["dryRun", "drill"].map(immutable_flag).into();
        }
        clean_up(&mut crd);
        documents.push(serde_saphyr::to_string(&crd)?.trim_end().to_owned());
    }
    Ok(documents.join("\n---\n"))
}

/// A rule on the whole spec, since one on the field itself would let it be added and removed.
fn immutable_flag(field: &str) -> Value {
    let [new, old] = ["self", "oldSelf"].map(|it| format!("(has({it}.{field}) && {it}.{field})"));
    let message = format!("{field} cannot be changed; make another NodeFence");
    json!({"rule": format!("{new} == {old}"), "message": message})
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// Drops what the API server would drop, and joins the lines of doc comments.
fn clean_up(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null() && *field != json!([]));
            fields.values_mut().for_each(clean_up);
        }
        Value::Array(items) => items.iter_mut().for_each(clean_up),
        Value::String(text) => *text = text.replace('\n', " "),
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_charts_copy_is_what_the_types_generate() {
        let copy = concat!(env!("CARGO_MANIFEST_DIR"), "/deploy/chart/files/crds.yaml");
        assert!(
            std::fs::read_to_string(copy).unwrap().trim_end() == super::definitions().unwrap(),
            "run `cargo run -- crds > deploy/chart/files/crds.yaml`"
        );
    }
}
