//! The folder that `fencegate init` writes. `install/first_day.rs` runs its commands.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::support::{Gateway, Output, PASSWORD, lab, run};

fn with_sheet(more_rows: &str) -> Gateway {
    let folder = Gateway::stopped();
    let sheet = format!("name,address,user,password\na,127.0.0.1,admin,{PASSWORD}\n{more_rows}");
    folder.write("machines.csv", sheet);
    folder
}

async fn init(folder: &Gateway, flags: &[&str]) -> Output {
    let output = folder.cli(&[&["init", "machines.csv"], flags].concat()).await;
    assert!(!format!("{output:?}").contains(PASSWORD), "{output:?}");
    output
}

/// Every file below `path`.
fn files(path: &Path) -> BTreeMap<PathBuf, String> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| files(&entry.unwrap().path())).collect(),
        Err(_) => [(path.to_owned(), fs::read_to_string(path).unwrap())].into(),
    }
}

#[tokio::test]
async fn git_and_other_users_see_no_secret_and_what_git_has_can_be_checked() {
    let Some([git]) = lab::tools(["git"]) else { return };
    let encoded = BASE64_STANDARD.encode(PASSWORD);
    for (flag, config, cluster_has_password) in [
        ("--in-cluster", "config/fencegate.yaml", true),
        ("--host=2001:db8::7", "fencegate.yaml", false),
    ] {
        let folder = with_sheet("");
        let output = init(&folder, &[flag]).await.exits(0);
        output.says("keep it out of git").says("--pin").says("No image is published");
        let setup = folder.path("fencegate-setup");
        let all = files(&setup);
        assert_eq!(
            all[&setup.join("secrets/secrets.yaml")].contains(&encoded),
            cluster_has_password
        );

        let mut listed = String::new();
        for args in [&["init"][..], &["ls-files", "--others", "--exclude-standard"]] {
            let mut command = Command::new(&git);
            command.env_clear().current_dir(&setup).args(args);
            listed = run(command).await.exits(0).stdout;
        }
        for (path, text) in &all {
            let holds_secret = [PASSWORD, &encoded, "PRIVATE KEY", "kind: Secret"]
                .iter()
                .any(|it| text.contains(it));
            let is_for_git = listed.lines().any(|name| setup.join(name) == *path);
            let is_private = path.metadata().unwrap().permissions().mode() & 0o077 == 0;
            assert!(!holds_secret || (is_private && !is_for_git), "{}", path.display());
            if !is_for_git {
                fs::remove_file(path).unwrap();
            }
        }
        let config = format!("--config=fencegate-setup/{config}");
        folder.cli(&["validate", "--no-secrets", &config]).await.exits(0).says("1 target");
    }
}

#[tokio::test]
async fn nothing_is_overwritten_and_a_failure_leaves_nothing() {
    let folder = with_sheet("b,,admin,other\n");
    init(&folder, &["--in-cluster"]).await.exits(1).says("left out 1 machine").says("helm upgrade");
    let before = files(&folder.path(""));
    for dir in ["fencegate-setup", "machines.csv"] {
        init(&folder, &["--in-cluster", "--dir", dir]).await.exits(2).says("overwrites nothing");
    }
    init(&folder, &["--in-cluster", "--dir=a,b"]).await.exits(2).says("comma");
    assert_eq!(files(&folder.path("")), before);

    // This shows only once the keys and passwords have been written.
    let password = "x".repeat(4000);
    let rows = (0..260).map(|n| format!("n{n},127.0.0.1:{},admin,{password}\n", 1000 + n));
    let folder = with_sheet(&String::from_iter(rows));
    init(&folder, &["--in-cluster"]).await.exits(1).says("too large for a Secret");
    assert_eq!(fs::read_dir(folder.path("")).unwrap().count(), 1);
}
