//! More files of targets and credentials.

use super::*;

const MAIN: &str = "include: [targets.d]\n";

fn rack(name: &str) -> String {
    format!("targets:\n- name: {name}\n  devices: [{{address: 'x://{name}'}}]\n")
}

fn names(loaded: &Loaded) -> Vec<&str> {
    loaded.config.inventory.targets.iter().map(|target| target.name.as_str()).collect()
}

#[test]
fn files_share_credentials_and_each_has_its_own_folder() {
    let folder = Folder::new();
    folder.write("targets.d/b.yml", rack("b"));
    folder.write("targets.d/a.yaml", rack("a").replace("'}", "', credentials: bmc}"));
    folder.write("logins/all.yaml", "credentials: {bmc: {username: u, passwordFile: bmc.pw}}");
    folder.write("logins/bmc.pw", "beside it").write("bmc.pw", "beside the main file");
    let loaded = folder.load("include: [targets.d, logins]");
    assert_eq!((names(&loaded), loaded.password()), (vec!["a", "b"], "beside it"));
    assert_eq!(loaded.config.warnings, [""; 0]);
}

#[test]
fn leftovers_are_ignored_and_anything_else_that_is_not_read_is_named() {
    let folder = Folder::new();
    for name in ["a.yaml", "a.yaml~", ".a.yaml.swp", ".#a.yaml", "#a.yaml#", "a.yaml.dpkg-old"] {
        folder.write(&format!("targets.d/{name}"), rack("a"));
    }
    assert_eq!(folder.load(MAIN).config.warnings, [""; 0]);
    folder.write("targets.d/b.yaml.txt", rack("b")).write("targets.d/row-2/c.yaml", rack("c"));
    let loaded = folder.load(MAIN);
    assert_eq!(names(&loaded), ["a"]);
    let [first, second] = &loaded.config.warnings[..] else { panic!("not two warnings") };
    assert!(first.contains("b.yaml.txt is not read") && second.contains("row-2 is not read"));
}

#[test]
fn a_mistake_has_its_own_file_and_line() {
    let folder = Folder::new();
    folder.write("targets.d/a.yaml", rack("a") + "  addresses: 192.0.2.1\ncredentials: {c: {}}");
    let other = format!("of {}", folder.path("targets.d/a.yaml").display());
    for (text, line, words) in [
        (rack("b") + "  lables: {}", 4, "unknown key `lables`".into()),
        (rack("b") + "  name: c", 4, "first used on line 2;".into()),
        (rack("b") + "  labels: {a: [", 4, "not valid YAML".into()),
        (rack("b") + "\0", 4, "not UTF-8".into()),
        (rack("b") + "budgets: []", 4, "move it to the main file".into()),
        (rack("b") + "state: elsewhere", 4, "move it to the main file".into()),
        (rack("b") + "include: more", 4, "move it to the main file".into()),
        (rack("a"), 2, format!("duplicate of line 2 {other}")),
        (rack("b") + "  addresses: 192.0.2.1", 4, format!("as on line 4 {other}")),
        ("credentials:\n  c: {}".into(), 2, format!("duplicate of line 5 {other}")),
        // As while it is being written.
        (String::new(), 1, "is empty".into()),
        ("targets:\n".into(), 1, "has no value".into()),
    ] {
        let error = folder.write("targets.d/b.yaml", text).try_load(MAIN).err().unwrap();
        let is_placed = error.starts_with(&format!("targets.d/b.yaml:{line}: "));
        assert!(is_placed && error.contains::<&String>(&words), "wanted {line}: {words}\n{error}");
    }
    folder.write("targets.d/b.yaml", rack("b") + "  identity: unchecked");
    folder.refuses(format!("{MAIN}clients: 7"), 2, "is a single value");
}

#[test]
fn what_is_missing_is_an_error() {
    let folder = Folder::new();
    folder.refuses(MAIN, 1, "cannot be listed");
    folder.write("targets.d/a.yaml~", rack("a")).refuses(MAIN, 1, "has no file that ends in .yaml");
    folder.refuses("include: targets.d/*.yaml", 1, "name their folder");
}

#[test]
fn the_limits_are_for_all_files_together() {
    let folder = Folder::new();
    let tenfold = |n: usize| format!("&a{n} [{}],", format!("*a{},", n - 1).repeat(10));
    let levels = String::from_iter((1..=6).map(tenfold));
    for name in ["a", "b"] {
        folder.write(&format!("targets.d/{name}.yaml"), format!("targets: [&a0 x, {levels}]"));
    }
    let error = folder.try_load(MAIN).err().unwrap();
    assert!(error.starts_with("targets.d/b.yaml:1: with its aliases expanded"), "{error}");
    fs::File::create(folder.path("targets.d/b.yaml"))
        .unwrap()
        .set_len(crate::config::MAX_FILE_MIB << 20)
        .unwrap();
    folder.refuses(MAIN, 1, "MiB in all");
}

#[test]
fn only_an_inventory_may_leave_out_the_state() {
    let folder = Folder::new();
    let Loaded { config, .. } = folder.load(rack("a"));
    assert_eq!(config.listen, [crate::config::Listen::Unix(folder.path("fencegate.sock"))]);
    assert!(config.state.is_same_state(&folder.load(with_top("")).config.state));
    folder.refuses(format!("listen: unix:g.sock\n{}", rack("a")), 1, "lacks `state`");
}
