//! `fencegate schema` against the parser, with Helm as the schema's validator.
//!
//! Each key of `examples.yaml` is changed in several ways, and both judge every result. After a
//! change of the configuration's keys, add the new one there and to `src/config/schema.rs`.

use std::collections::BTreeSet;
use std::fs;
use std::process::Command;

use futures::{StreamExt, stream};
use serde_json::{Value, json};

use crate::kubernetes::lab::CHART;
use crate::support::{Gateway, lab, run};

const EXAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/e2e/schema/examples.yaml");
/// How the parser says that it is the shape that is wrong.
const WRONG_SHAPE: [&str; 6] =
    ["unknown key", "has no value", "is a single value", "is a list", "is a mapping", "lacks `"];
/// Whether these are needed depends on the keys beside them, which the schema leaves to the parser.
const CONDITIONAL: [&str; 3] = ["lacks `targets`", "`targets` has no value", "lacks `url`"];

struct Case {
    config: Value,
    /// For a mapping that was given an unknown key: those that the schema knows there.
    keys: Option<BTreeSet<String>>,
}

#[derive(Default)]
struct Cases {
    all: Vec<Case>,
    /// A section's schema and a key. Sections with the same schema are tried once.
    tried: BTreeSet<(String, String)>,
}

impl Cases {
    fn add(&mut self, example: &Value, at: &str, change: impl FnOnce(&mut Value)) -> &mut Case {
        let mut config = example.clone();
        change(config.pointer_mut(at).unwrap());
        self.all.push(Case { config, keys: None });
        self.all.last_mut().unwrap()
    }

    fn vary(&mut self, example: &Value, at: &str, schema: &Value) {
        let value = example.pointer(at).unwrap();
        for index in 0..value.as_array().map_or(0, Vec::len) {
            self.vary(example, &format!("{at}/{index}"), &schema["items"]);
        }
        let Some(entries) = value.as_object() else { return };
        let (known, section) = (schema["properties"].as_object(), contents(schema));
        if let Some(known) = known.filter(|_| self.tried.insert((section.clone(), "".into()))) {
            self.add(example, at, |it| it["zzzzzz"] = json!(1)).keys =
                Some(known.keys().cloned().collect());
        }
        for (key, inner) in entries {
            if self.tried.insert((section.clone(), known.map_or("NAME", |_| key).into())) {
                self.add(example, at, |it| _ = it.as_object_mut().unwrap().remove(key));
                let only_entry = inner.get(0).cloned();
                let word = (inner.is_array() || inner.is_object()).then(|| json!("word"));
                for other in [Value::Null, json!([inner])].into_iter().chain(only_entry).chain(word)
                {
                    self.add(example, at, |it| it[key] = other);
                }
            }
            let shape =
                known.map_or(&schema["additionalProperties"], |_| &schema["properties"][key]);
            self.vary(example, &format!("{at}/{key}"), shape);
        }
    }

    fn assert_cover(&self, schema: &Value, path: &str) {
        for (key, shape) in schema["properties"].as_object().into_iter().flatten() {
            let is_tried = self.tried.contains(&(contents(schema), key.clone()));
            assert!(is_tried, "give {path}.{key} an example in tests/e2e/schema/examples.yaml");
            self.assert_cover(shape, &format!("{path}.{key}"));
        }
        for inner in ["items", "additionalProperties"].iter().filter_map(|it| schema.get(it)) {
            self.assert_cover(inner, path);
        }
    }
}

/// What a mapping's schema says of its entries.
fn contents(schema: &Value) -> String {
    format!("{} {}", schema["properties"], schema["additionalProperties"])
}

#[tokio::test]
async fn the_schema_and_the_parser_agree_on_every_key_and_shape() {
    let Some([helm]) = lab::tools(["helm"]) else { return };
    let folder = &Gateway::stopped();
    let mut schema = folder.cli(&["schema"]).await.exits(0).json();
    let examples: Vec<Value> =
        serde_saphyr::from_multiple(&fs::read_to_string(EXAMPLES).unwrap()).unwrap();
    let mut cases = Cases::default();
    examples.iter().for_each(|example| _ = cases.add(example, "", |_| ()));
    examples.iter().for_each(|example| cases.vary(example, "", &schema));
    cases.assert_cover(&schema, "");

    let draft = schema.as_object_mut().unwrap().remove("$schema");
    let of_values = json!({"$schema": draft, "properties": {"cases": {"items": schema}}});
    let configs = Vec::from_iter(cases.all.iter().map(|case| &case.config));
    folder.write("Chart.yaml", "{apiVersion: v2, name: cases, version: 1.0.0}");
    folder.write("values.schema.json", of_values.to_string());
    folder.write("values.yaml", json!({"cases": configs}).to_string());
    let mut validator = Command::new(helm);
    validator.env_clear().env("HOME", folder.path("")).arg("template").arg(folder.path(""));
    let refusals = run(validator).await.exits(1).stderr;
    let places = refusals.split("at '/cases/").skip(1);
    let refused: BTreeSet<usize> =
        places.map(|rest| rest.split(['/', '\'']).next().unwrap().parse().unwrap()).collect();

    let parse = async |(index, config): (usize, &&Value)| {
        let file = format!("case-{index}.yaml");
        folder.write(&file, config.to_string());
        let output = folder.cli(&["validate", "--no-secrets", "--config", &file]).await;
        (output.code != Some(0)).then(|| output.exits(2).stderr)
    };
    let errors: Vec<_> =
        stream::iter(configs.iter().enumerate()).map(parse).buffered(2).collect().await;

    let mut disagreements = Vec::new();
    for (index, (Case { config, keys }, error)) in cases.all.iter().zip(errors).enumerate() {
        let said = error.as_deref().unwrap_or("nothing");
        let has = |phrases: &[&str]| phrases.iter().any(|it| said.contains(it));
        let listed = said.split_once("use one of").map_or("", |(_, keys)| keys);
        let listed = BTreeSet::from_iter(listed.split('`').skip(1).step_by(2).map(String::from));
        let fault = match refused.contains(&index) {
            _ if index < examples.len() && error.is_some() => "the example is not valid",
            _ if keys.as_ref().is_some_and(|keys| *keys != listed) => "the two know different keys",
            true if error.is_none() => "only the schema refuses this",
            false if has(&WRONG_SHAPE) && !has(&CONDITIONAL) => "only the parser refuses this",
            _ => continue,
        };
        disagreements.push(format!("{fault}: {config}\nthe parser says {said}"));
    }
    assert!(disagreements.is_empty(), "{}", disagreements.join("\n\n"));
}

#[tokio::test]
async fn the_chart_has_the_same_schema() {
    let printed = Gateway::stopped().cli(&["schema"]).await.exits(0).stdout;
    let stored = fs::read_to_string(format!("{CHART}/files/config.schema.json")).unwrap();
    assert!(printed == stored, "run `cargo run -- schema > deploy/chart/files/config.schema.json`");
}
