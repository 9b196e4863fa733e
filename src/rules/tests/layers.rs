//! Keeps the rules pure, the imports pointing one way, and each type's methods together.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

/// Lowest first. None may import one that comes after it.
const LAYERS: [&str; 13] = [
    "rules",
    "views",
    "engine",
    "store",
    "notify",
    "config",
    "leader",
    "api",
    "server",
    "controller",
    "doctor",
    "ui",
    "cli",
];

/// The product's source under `folder`: each file's code, without comments or tests.
fn sources(folder: &str) -> Vec<(PathBuf, String)> {
    let mut found = Vec::new();
    let mut open = vec![Path::new(env!("CARGO_MANIFEST_DIR")).join(folder)];
    while let Some(path) = open.pop() {
        if ["tests", "testing", "fuzz"].iter().any(|name| path.file_stem().unwrap() == *name) {
            continue;
        } else if path.is_dir() {
            open.extend(fs::read_dir(path).unwrap().map(|entry| entry.unwrap().path()));
        } else {
            let text = fs::read_to_string(&path).unwrap();
            let lines = text.lines().take_while(|line| *line != "mod tests {");
            let code = lines.filter(|line| !line.trim_start().starts_with("//"));
            found.push((path, code.collect::<Vec<_>>().join("\n")));
        }
    }
    assert!(!found.is_empty(), "{folder} has no source");
    found
}

#[test]
fn the_rules_have_no_runtime_lock_log_clock_or_rpc_type() {
    let crates = ["tokio", "futures", "tracing", "prometheus", "fencegate_proto", "prost", "tonic"];
    let others = ["async ", "Mutex", "::now", ".elapsed()", "std::fs", "std::net", "print"];
    for (path, code) in ["src/rules", "src/inventory.rs"].into_iter().flat_map(sources) {
        let imports = code.matches("crate::").count();
        assert_eq!(imports, code.matches("crate::inventory::").count(), "{}", path.display());
        for word in crates.iter().chain(&others) {
            assert!(!code.contains(word), "{} has `{word}`", path.display());
        }
    }
}

#[test]
fn no_import_runs_back_up() {
    for (at, layer) in LAYERS.iter().enumerate() {
        for (path, code) in sources(&format!("src/{layer}")) {
            for higher in &LAYERS[at + 1..] {
                let import = format!("crate::{higher}::");
                assert!(!code.contains(&import), "{} imports {higher}", path.display());
            }
        }
    }
}

#[test]
fn no_type_has_its_methods_in_more_than_two_files() {
    for layer in LAYERS {
        let (mut files, mut definitions) = (BTreeMap::<_, BTreeSet<_>>::new(), Vec::new());
        let name =
            |rest: &str| rest.split(|c: char| !c.is_alphanumeric()).next().unwrap().to_owned();
        for (path, code) in sources(&format!("src/{layer}")) {
            for line in code.lines() {
                let defined = ["struct ", "enum "].iter().find_map(|word| line.split_once(word));
                definitions.extend(defined.map(|(_, rest)| name(rest)));
                if let Some(rest) = line.strip_prefix("impl ").filter(|it| !it.contains(" for ")) {
                    files.entry(name(rest)).or_default().insert(path.clone());
                }
            }
        }
        for (name, files) in files {
            let namesakes = definitions.iter().filter(|defined| **defined == name).count();
            assert!(files.len() <= namesakes.max(1) + 1, "{name} has methods in {files:?}");
        }
    }
}
