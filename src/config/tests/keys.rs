//! What a correct file means, however it was saved.

use std::time::Duration;

use fencegate_drivers::Trust;

use super::*;
use crate::access::Role;
use crate::config::Listen;
use crate::inventory::{Budget, MaxOff, Selector, Timing};

const FULL: &str = "\
listen: [unix:run/g.sock, '0.0.0.0:7623', localhost:7624]
metrics: '[::1]:9623'
kdump: '[::]:7410'
state: ./state
tls: {cert: server.crt, key: server.key, clientCa: ca.crt}
clients:
  - {name: spiffe://prod/controller, role: fencer, selector: {site: zürich}}
defaults: {settle: 1.5s, timeout: 2m, confirm: all}
budgets:
  - {selector: {site: zürich}, maxOff: 34%}
  - maxOff: 2
credentials:
  bmc:
    username: admin
    password: pässword  # A comment.
targets:
  - name: worker-1
    labels: {site: zürich}
    identity: {uuid: 4C4C4544-0042-3010-8057-B4C04F335432}
    settle: 500ms
    deviceTimeout: 2s
    powerOnWindow: 1m30s
    probeInterval: 1h30m
    devices:
      - address: x://one
        credentials: bmc
        tls: {ca: ca.crt}
        rateLimit: {perSecond: 0.5, burst: 3}
      - {address: 'x://two', identity: {serial: TAG1}, rateLimit: {perSecond: 2.5}}
";

#[track_caller]
fn assert_full(folder: &Folder, loaded: &Loaded) {
    let Loaded { config, specs } = loaded;
    let tcp = |address: &str| Listen::Tcp(address.parse().unwrap());
    let socket = Listen::Unix(folder.path("run/g.sock"));
    assert_eq!(config.listen, [socket, tcp("0.0.0.0:7623"), tcp("127.0.0.1:7624")]);
    assert_eq!(config.metrics, "[::1]:9623".parse().ok());
    assert_eq!(config.kdump, "[::]:7410".parse().ok());
    assert_eq!(config.state, crate::store::Location::Folder(folder.path("state")));
    assert_eq!(config.tls.as_ref().unwrap().config.alpn_protocols, [b"h2"]);
    assert_eq!(config.warnings, [""; 0]);

    let site = Selector([("site".into(), "zürich".into())].into());
    let client = &config.clients[0];
    assert_eq!((&*client.name, client.role), ("spiffe://prod/controller", Role::Fencer));
    assert_eq!(client.selector, site);
    let budgets = [
        Budget { selector: site.clone(), origin: None, max_off: MaxOff::Percent(34) },
        Budget { selector: Selector::default(), origin: None, max_off: MaxOff::Count(2) },
    ];
    assert_eq!(config.inventory.budgets, budgets);

    let target = &config.inventory.targets[0];
    assert_eq!((&*target.name, &*target.labels, target.confirm_all), ("worker-1", &site.0, true));
    assert_eq!(target.identity.uuid().unwrap().to_string(), UUID);
    let timing = Timing {
        settle: Duration::from_millis(500),
        timeout: Duration::from_secs(120),
        device_timeout: Duration::from_secs(2),
        power_on_window: Duration::from_secs(90),
        probe_interval: Some(Duration::from_secs(5400)),
    };
    assert_eq!(target.timing, timing);

    assert_eq!(specs[0].credentials.username.as_deref(), Some("admin"));
    assert_eq!(loaded.password(), "pässword");
    assert!(matches!(&specs[0].trust, Trust::Authorities(roots) if roots.len() == 1));
    assert!(matches!(specs[1].trust, Trust::SystemRoots));
    let rates = specs.iter().map(|spec| spec.rate_limit.unwrap());
    let rates: Vec<_> = rates.map(|rate| (rate.interval.as_millis(), rate.burst.get())).collect();
    assert_eq!(rates, [(2000, 3), (400, 3)]);
    assert_eq!((&specs[0].identity, &target.devices[0].identity), (&target.identity, &None));
    assert_eq!(specs[1].identity.to_string(), "serial TAG1");
    assert_eq!(target.devices[1].identity.as_ref(), Some(&specs[1].identity));
}

#[test]
fn every_key_is_read_however_the_file_was_saved() {
    let folder = Folder::new();
    folder.certificate("server").certificate("ca");
    let windows = format!("\u{feff}{}", FULL.replace('\n', "\r\n"));
    for saved in [
        FULL.into(),
        FULL.trim_end().into(),
        format!("%YAML 1.1\n---\n{FULL}...\n").into(),
        format!("# Gateway\n---\n{FULL}---\n").into(),
        utf16(&windows, u16::to_le_bytes),
        utf16(&windows, u16::to_be_bytes),
        utf16(FULL, u16::to_le_bytes),
        windows.into(),
    ] {
        assert_full(&folder, &folder.load(saved));
    }
}

#[test]
fn a_minimal_file_gets_the_drivers_timing_and_a_budget_of_half() {
    let Loaded { config, .. } = Folder::new().load(with_top("clients:\ndefaults:\ncredentials:"));
    let target = &config.inventory.targets[0];
    assert_eq!(target.timing, Timing::for_devices(&target.devices));
    assert!(!target.confirm_all && !target.devices[0].identity_unchecked);
    let half = Budget {
        selector: Selector::default(),
        origin: Some(crate::inventory::Origin::Inventory),
        max_off: MaxOff::Percent(50),
    };
    assert_eq!(config.inventory.budgets, [half]);
}

#[test]
fn budgets_and_probes_can_be_turned_off() {
    let file = with_top("budgets: []\ndefaults: {probeInterval: never}");
    let inventory = Folder::new().load(file).config.inventory;
    assert_eq!(inventory.budgets, []);
    assert_eq!(inventory.targets[0].timing.probe_interval, None);
}

#[test]
fn numbers_and_booleans_keep_their_exact_text() {
    for text in ["007", "1.10", "0x1F", "1e3", "no", "True", "1_000", "12:30", "2024-01-02"] {
        let loaded = Folder::new().load(format!(
            "{HEAD}credentials:\n  {text}:\n    username: {text}\n    password: {text}\n\
             targets:\n- name: {text}\n  labels:\n    {text}: {text}\n  identity:\n    \
             serial: {text}\n  devices:\n  - address: x://a\n    credentials: {text}\n"
        ));
        let target = &loaded.config.inventory.targets[0];
        let username = loaded.specs[0].credentials.username.as_deref().unwrap();
        let serial = target.identity.serial().unwrap();
        let read = [&target.name, &target.labels[text], serial, username, loaded.password()];
        assert_eq!(read, [text; 5]);
    }
}

#[test]
fn pins_are_read_as_tools_print_them() {
    let (plain, colons) = ("ab".repeat(32), ["CD"; 32].join(":"));
    let read = |pins: String| {
        let file = with_device(&format!("tls:\n  insecure: false\n  pin: {pins}"));
        let Trust::Pins(pins) = Folder::new().load(file).specs.remove(0).trust else { panic!() };
        pins
    };
    assert_eq!(read(format!("sha256:{plain}")), [[0xab; 32]]);
    assert_eq!(read(format!("['SHA256:{colons}', {plain}]")), [[0xcd; 32], [0xab; 32]]);
}

#[test]
fn own_keys_win_over_merged_ones_and_earlier_merges_over_later() {
    let Loaded { config, .. } = Folder::new().load(format!(
        "{HEAD}targets:
- &a {{name: a, labels: &one {{x: 1, y: 1}}, devices: [{{address: 'x://a'}}], settle: 3s}}
- {{name: b, labels: &two {{y: 2, z: 2}}, <<: *a}}
- {{<<: *a, name: c, labels: {{<<: [*one, *two], x: 3}}}}"
    ));
    let target = &config.inventory.targets[2];
    assert_eq!(Selector((*target.labels).clone()).to_string(), "x=3,y=1,z=2");
    assert_eq!((&*target.name, target.timing.settle.as_secs()), ("c", 3));
}

#[test]
fn unchecked_covers_all_devices_of_a_target_or_just_one() {
    let unchecked = |target: &str, device: &str| -> Vec<bool> {
        let devices = format!("[{{address: 'x://a', {device}}}, {{address: 'x://b'}}]");
        let file = format!("{HEAD}targets: [{{name: a, devices: {devices}, {target}}}]");
        let target = Folder::new().load(file).config.inventory.targets.remove(0);
        target.devices.iter().map(|device| device.identity_unchecked).collect()
    };
    assert_eq!(unchecked("identity: unchecked", ""), [true, true]);
    assert_eq!(unchecked("", "identity: unchecked"), [true, false]);
}

#[test]
fn several_devices_with_a_partial_view_must_all_confirm() {
    let file = |second: &str, confirm: &str| {
        let devices = format!("[{{address: 'qemu://a'}}, {{address: '{second}://b'}}]");
        let targets = format!("[{{name: a, devices: {devices}, {confirm}}}]");
        format!("{HEAD}defaults: {{confirm: any}}\ntargets: {targets}")
    };
    let folder = Folder::new();
    assert!(folder.load(file("qemu", "")).config.inventory.targets[0].confirm_all);
    assert!(!folder.load(file("x", "")).config.inventory.targets[0].confirm_all);
    folder.refuses(file("qemu", "confirm: any"), 4, "cannot be `any`");
}

#[test]
fn what_is_probably_not_meant_gets_one_warning_with_its_line() {
    let folder = Folder::new();
    let Loaded { config, .. } = folder.certificate("s").load(format!(
        "listen: 127.0.0.1:7623
state: state
tls: {{cert: s.crt, key: s.key, clientCa: s.crt}}
budgets: [{{selector: {{rack: z}}, maxOff: 1}}]
targets:
- {{name: a, identity: {{uuid: {UUID}}}, devices: [{{address: 'x://a', tls: {{insecure: yes}}}}]}}
- {{name: b, devices: [{{address: 'x://a', tls: {{insecure: true}}}}]}}
- {{name: c, devices: [{{address: 'x+http://[::1]:80'}}, {{address: 'x+http://localhost/a'}}]}}
- {{name: d, devices: [{{address: 'x+http://bmc.example'}}]}}
- {{name: e, identity: {{uuid: 44454c4c-4200-1030-8057-b4c04f335432}}, devices: [address: x]}}"
    ));
    let expected = [
        ("1: ", "no client is listed"),
        ("4: ", "(rack=z) matches no target"),
        ("6: `insecure`", "(2 times)"),
        ("7: ", "`b` has the same device as the target on line 6"),
        ("9: ", "plain HTTP"),
        ("10: ", "`e` has the same UUID as the target on line 6"),
    ];
    assert_eq!(config.warnings.len(), expected.len(), "{:#?}", config.warnings);
    for (warning, (start, words)) in config.warnings.iter().zip(expected) {
        assert!(warning.starts_with(start) && warning.contains(words), "{warning}");
    }
    let file = with_top("clients: [{name: c, role: admin, selector: {rack: z}}]");
    assert!(folder.load(file).config.warnings[0].contains("matches no target"));
}

#[test]
fn uuids_that_only_look_alike_are_not_taken_for_one_machine() {
    let loaded = Folder::new().load(format!(
        "{HEAD}targets:
- {{name: a, identity: {{uuid: 4c4c4544-0000-0000-0000-00000001d001}}, devices: [address: a]}}
- {{name: b, identity: {{uuid: 4c4c4544-0000-0000-0000-000001d00100}}, devices: [address: b]}}"
    ));
    assert_eq!(loaded.config.warnings, [""; 0]);
}

#[test]
fn a_reload_shares_only_the_targets_that_are_unchanged() {
    let folder = Folder::new();
    let load = |rack: &str, registry, known| {
        let target =
            |name| format!("name: {name}, devices: [{{address: 'redfish://{name}.example'}}]");
        let text = format!(
            "targets: [{{{}, labels: {{rack: {rack}}}}}, {{{}}}]",
            target("b"),
            target("a")
        );
        let path = folder.write("g.yaml", text).path("g.yaml");
        Config::load_in(&path, registry, known, &mut <_>::default()).unwrap()
    };
    let old = load("r1", <_>::default(), <_>::default());
    let new = load("r2", old.source.registry.successor(), old.source.targets.clone());
    let pairs = old.inventory.targets.iter().zip(&new.inventory.targets);
    assert_eq!(Vec::from_iter(pairs.map(|(old, new)| Arc::ptr_eq(old, new))), [false, true]);
}
