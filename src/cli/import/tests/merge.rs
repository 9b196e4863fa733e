//! `--merge`, on files as people write them.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};

use serde_json::{Value, json};

use super::{Folder, UUID};
use crate::config::Config;

const NEW: &str = "name,BMC\nw2,b";
const OLD: &str = "{name: w1, devices: [{address: 'redfish://a'}]}";

impl Folder {
    /// What it said, and the file afterwards.
    fn merge(&self, sheet: &str, file: &str, flags: &str) -> (String, String) {
        let said = self.import(sheet, &format!("--merge @{file} {flags}")).said;
        (said, fs::read_to_string(self.path(file)).unwrap())
    }

    fn target_names(&self, file: &str) -> Vec<String> {
        let targets = Config::load(&self.path(file)).unwrap().inventory.targets;
        targets.into_iter().map(|target| target.name.clone()).collect()
    }
}

#[test]
fn only_lines_are_added_and_only_once() {
    let new = |margin: &str| {
        let lines = [
            "- name: \"w2\"",
            "  # it has no login; pass --username and --password-file",
            "  devices:",
            "    - address: \"redfish://b\"",
        ];
        String::from_iter(lines.map(|line| format!("{margin}{line}\n")))
    };
    // Each is the text before and after the place, and the margin there.
    for (before, after, margin) in [
        (format!("# é\ntargets:\n  - {OLD} # one\n"), "\n# Where\nstate: state\n", "  "),
        (format!("\u{feff}---\ntargets: # all\n\n# a\n- {OLD}\n  # - spare\n"), "# end\n", ""),
        (format!("'targets':\n    - {OLD}\n"), "...\n", "    "),
        (format!("  state: state\n  targets:\n  - {OLD}\n"), "---\n", "  "),
        ("targets:\n- name: w1\n  devices:\n  - address: >-\n      redfish://a\n".into(), "", ""),
    ] {
        for end in ["\n", "\r\n"] {
            let folder = Folder::new();
            folder.write("c", format!("{before}{after}").replace('\n', end));
            let expected = format!("{before}{}{after}", new(margin)).replace('\n', end);
            for _ in 0..2 {
                let (said, text) = folder.merge(NEW, "c", "");
                assert_eq!(text, expected, "{said}");
            }
        }
    }
    for (text, start) in [
        ("targets: [] # none\n".into(), "targets: # none\n".into()),
        (format!("targets:\n  - {OLD}"), format!("targets:\n  - {OLD}\n")),
    ] {
        let folder = Folder::new();
        folder.write("c", text);
        assert_eq!(folder.merge(NEW, "c", "").1, start + &new("  "));
    }
}

#[test]
fn brackets_stay_brackets_and_missing_keys_are_added() {
    let old = json!({"targets": [{"name": "w1", "devices": [{"address": "redfish://a"}]}]});
    for text in [
        old.to_string(),
        format!("{old:#}"),
        format!("targets: [{OLD}, ] # all\ncredentials: {{}}\n"),
        format!("credentials:\ntargets: [\n  {OLD}\n  ]\n"),
        format!("credentials: ~\ntargets:\n- {OLD}\n# end"),
        format!("credentials: {{a: {{username: u, password: p}}}}\ntargets:\n- {OLD}"),
    ] {
        let folder = Folder::new();
        folder.write("c", &text);
        let (said, merged) = folder.merge(NEW, "c", "--username admin --password-file @pw");
        assert_eq!(folder.target_names("c"), ["w1", "w2"], "{said}\n{merged}");
        assert_eq!(serde_json::from_str::<Value>(&merged).is_ok(), text.starts_with('{'));
    }
}

#[test]
fn a_machine_that_is_there_stays_and_one_in_conflict_is_named() {
    let folder = Folder::new();
    let text = format!(
        "state: state\ntargets:\n\
         - {{name: w1, identity: {{uuid: {UUID}}}, devices: [{{address: 'redfish://a'}}]}}\n\
         - {{name: w2, addresses: [10.1.0.2], devices: [{{address: 'redfish://b/redfish/v1/Systems/2'}}]}}\n"
    );
    folder.write("c", &text);
    for (row, words) in [
        ("w1,https://A:443,,", ""),
        ("w1,a,,10.1.0.1", "lacks some of its IP addresses"),
        ("w1,c,,", "the target of that name has another BMC"),
        (&format!("w1,a,{}1,", &UUID[..35]), "the target of that name has another BMC"),
        ("w3,a,,", "the target w1 has the same BMC"),
        ("w3,ipmi://a,,", "the target w1 has the same BMC"),
        ("w3,b,,", "the target w2 has the same BMC"),
        (&format!("w3,c,{UUID},"), "the target w1 has the same UUID"),
        ("w3,c,,10.1.0.2", "the target w2 has the same IP address"),
    ] {
        let sheet = format!("name,BMC,uuid,node IP\n{row}");
        let (said, merged) = folder.merge(&sheet, "c", "--username admin --password-file @pw");
        assert!(said.contains(words) && said.is_empty() == words.is_empty(), "{row}: {said}");
        assert_eq!(merged, text);
    }
    folder.merge("name,BMC\nw1,c\nw3,https://b/redfish/v1/Systems/3", "c", "");
    assert_eq!(folder.target_names("c"), ["w1", "w2", "w3"]);
}

#[test]
fn an_included_file_is_merged_as_part_of_the_whole() {
    let folder = Folder::new();
    let main = "include: [targets.d]\ncredentials:\n  \
                bmc: {username: admin, passwordFile: pw}\n  w4: {username: x, password: y}\n";
    folder.write("fencegate.yaml", main);
    folder.write("targets.d/a.yaml", format!("targets: [{OLD}]"));
    folder.write("targets.d/b.yaml", "targets: []\n");
    let sheet = "name,BMC,user,password\nw1,a,,\nw2,b,,\nw3,a:443/redfish/v1/Systems/1,,\nw4,d,root,Hunter2";
    let flags = "--username admin --password-file @pw --secrets @secrets";
    let (said, text) = folder.merge(sheet, "targets.d/b.yaml", flags);
    assert!(said.contains("w3 (in:4): the target w1 has the same BMC"), "{said}");
    assert_eq!(folder.target_names("fencegate.yaml"), ["w1", "w2", "w4"]);
    let own: Value = serde_saphyr::from_str(&text).unwrap();
    let login = json!({"username": "root", "passwordFile": "../secrets/w4-2.pw"});
    assert_eq!(own["credentials"], json!({"w4-2": login}));
    assert_eq!(own["targets"][0]["devices"][0]["credentials"], "bmc");
    assert_eq!(fs::read_to_string(folder.path("fencegate.yaml")).unwrap(), main);

    folder.write("far/off/c.yaml", "targets: []\n");
    let (said, _) = folder.merge(NEW, "far/off/c.yaml", "--config @fencegate.yaml");
    assert!(said.contains("does not include"), "{said}");
    assert!(folder.merge(NEW, "far/off/c.yaml", "").0.contains("is checked alone"));
}

#[test]
fn the_file_keeps_its_mode_and_its_link() {
    let folder = Folder::new();
    folder.write("real/c", "targets: []\n");
    fs::set_permissions(folder.path("real/c"), Permissions::from_mode(0o640)).unwrap();
    symlink("real/c", folder.path("c")).unwrap();
    folder.merge(NEW, "c", "");
    assert_eq!(folder.target_names("real/c"), ["w2"]);
    assert!(folder.path("c").is_symlink());
    assert_eq!(fs::metadata(folder.path("c")).unwrap().permissions().mode() & 0o777, 0o640);
    assert_eq!(fs::read_dir(folder.path("real")).unwrap().count(), 1);
}

#[test]
fn nothing_is_written_unless_the_result_is_valid_and_no_more_than_meant() {
    for (text, cause) in [
        ("targets: [{name: w1}]\n", "devices"),
        ("targets: &none []\nbudgets: *none\n", "without changing more"),
        // Each target needs a `settle` below its `timeout`, so only the first one shows this.
        ("defaults: {settle: 1m, timeout: 30s}\ntargets: []\n", "would not be valid"),
    ] {
        let folder = Folder::new();
        folder.write("c", text);
        let (said, after) =
            folder.merge("name,BMC,user,password\nw2,b,u,Hunter2", "c", "--secrets @secrets");
        assert!(said.contains(cause), "{said}");
        assert_eq!((after.as_str(), folder.path("secrets").exists()), (text, false));
    }
}

#[test]
fn merges_at_the_same_time_lose_no_machine() {
    let shared = Folder::new();
    shared.write("c", "targets: []\n");
    let file = shared.path("c").display().to_string();
    std::thread::scope(|scope| {
        for n in 0..4 {
            let file = &file;
            scope.spawn(move || Folder::new().merge(&format!("name,BMC\nw{n},h{n}"), file, ""));
        }
    });
    assert_eq!(shared.target_names("c").len(), 4);
}

#[test]
fn a_node_whose_target_is_there_already_is_not_said_to_lack_one() {
    let folder = Folder::new();
    let node = |name, uuid| json!({"metadata": {"name": name}, "status": {"nodeInfo": {"systemUUID": uuid}}});
    let items = [node("w1", ""), node("w2", UUID), node("w3", "")];
    folder.write("nodes", json!({"kind": "NodeList", "items": items}).to_string());
    folder.write("c", format!("targets:\n  - {OLD}\n"));
    let (said, _) =
        folder.merge(&format!("name,BMC,uuid\nw2,b,{UUID}"), "c", "--nodes-file @nodes");
    assert!(said.contains("no target for 1 Node: w3"), "{said}");
}
