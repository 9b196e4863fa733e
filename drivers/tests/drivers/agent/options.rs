//! What the configuration may say, and what is shown of it.

use fencegate_drivers::{AgentOption, DeviceSpec, Registry, SpecField, Trust};

use super::spec;

#[track_caller]
fn refused(spec: DeviceSpec, field: SpecField) -> String {
    let shown = format!("{spec:?}");
    let error = Registry::default().open(spec).err().unwrap_or_else(|| panic!("took {shown}"));
    assert_eq!(error.field, field, "{error}");
    error.message
}

fn place(spec: DeviceSpec) -> String {
    let driver = Registry::default().open(spec).unwrap();
    assert_eq!(driver.profile().address, driver.profile().place);
    driver.profile().place.clone()
}

#[test]
fn the_name_cannot_be_a_path_or_another_program() {
    let names =
        ["", "sh", "fence_", "/usr/sbin/fence_apc", "fence_a/../sh", "fence_a b", "fence_a?x"];
    for name in names {
        assert!(refused(spec(name, &[]), SpecField::Address).contains("agent://fence_NAME"));
    }
}

#[test]
fn an_agent_whose_off_is_not_about_power_is_refused() {
    for name in ["fence_scsi", "fence_kdump", "fence_ifmib", "fence_crosslink"] {
        assert!(refused(spec(name, &[]), SpecField::Address).contains("proves nothing"));
    }
}

#[test]
fn an_agent_that_a_driver_replaces_or_that_calls_live_states_off_has_a_warning() {
    let warning = |name| {
        let driver = Registry::default().open(spec(name, &[])).unwrap();
        driver.profile().warning.as_deref().map(|(cause, remedy)| format!("{cause}; {remedy}"))
    };
    for (name, words) in [
        ("fence_idrac", ["no identity", "IPMI driver"]),
        ("fence_virsh", ["shutting down", "libvirt driver"]),
        ("fence_vmware_rest", ["suspended", "vSphere driver"]),
        ("fence_lpar", ["migrating", "second device"]),
    ] {
        let warning = warning(name).unwrap();
        assert!(words.iter().all(|word| warning.contains(word)), "{warning}");
    }
    assert_eq!(warning("fence_apc_snmp"), None);
}

#[test]
fn no_key_value_or_login_can_add_a_line() {
    for end in "\n\r\x0b\x0c\x1c\x1d\x1e\x1f\0\u{85}\u{2028}\u{2029}".chars() {
        let text = format!("hush{end}action=on");
        let mut login = spec("fence_apc", &[]);
        login.credentials.password = Some(text.as_str().into());
        let messages = [
            refused(spec("fence_apc", &[("plug", &text)]), SpecField::Options),
            refused(spec("fence_apc", &[(&text, "1")]), SpecField::Options),
            refused(login, SpecField::Credentials),
        ];
        assert!(!messages.concat().contains("hush"), "{messages:?}");
    }
    for key in ["", " action", "action ", "action=on", "#ip", "--action", "\u{a0}action"] {
        refused(spec("fence_apc", &[(key, "1")]), SpecField::Options);
    }
}

#[test]
fn options_that_set_the_action_or_weaken_an_off_are_refused() {
    let options = "action=on Action=on option=on operation=on help=1 missing_as_off=1 \
        missing-as-off=0 method=cycle delay=5 graceful=1 verbose=1 debug-file=x plug=1,2 port=1,2 \
        port_as_ip=1 ssl-insecure=false plug= ip=a:b@pdu";
    for (key, value) in options.split(' ').map(|option| option.split_once('=').unwrap()) {
        let message = refused(spec("fence_apc", &[(key, value)]), SpecField::Options);
        assert!(message.contains(&format!("`{key}`")), "{message}");
    }
    place(spec("fence_apc", &[("method", "onoff"), ("ssl_insecure", "true"), ("plug", "0")]));
}

#[test]
fn settings_that_would_be_lost_or_overridden_are_refused() {
    refused(spec("fence_apc", &[("plug", "1"), ("port", "2")]), SpecField::Options);
    refused(spec("fence_apc", &[("password", &"x".repeat(20_000))]), SpecField::Options);

    let mut twice = spec("fence_apc", &[("login", "a")]);
    twice.credentials.username = Some("b".into());
    refused(twice, SpecField::Options);

    let mut tls = spec("fence_apc", &[]);
    tls.trust = Trust::Insecure;
    refused(tls, SpecField::Trust);

    let mut redfish = spec("fence_apc", &[("plug", "1")]);
    redfish.address = "redfish://127.0.0.1".into();
    refused(redfish, SpecField::Options);
}

#[test]
fn the_place_survives_new_secrets_settings_and_spellings() {
    let stored = "agent://fence_apc_snmp?ip=pdu-a.example&plug=rack+a%267";
    let mut other = spec(
        "fence_apc_snmp",
        &[
            ("port", "rack a&7"),
            ("ipaddr", "PDU-A.example"),
            ("community", "hush"),
            ("snmp-priv-passwd", "hush"),
            ("snmp_version", "3"),
            ("power_timeout", "9"),
        ],
    );
    other.credentials.username = Some("apc".into());
    other.credentials.password = Some("hush".into());
    other.options.push(AgentOption::secret("pin", "hush"));
    assert_eq!(place(other), stored);
}

#[test]
fn the_place_tells_outlets_apart_even_by_an_unknown_option_without_showing_it() {
    let options =
        [("plug", "1"), ("plug", "2"), ("switch", "1"), ("bay", "hush"), ("bay", "hush2")];
    let mut places = Vec::from(options.map(|it| place(spec("fence_x", &[("ip", "pdu"), it]))));
    assert_eq!(places[3], "agent://fence_x?ip=pdu#e86c6255a124");
    places.sort();
    places.dedup();
    assert_eq!(places.len(), options.len());

    let mut secret_plug = spec("fence_x", &[]);
    secret_plug.options.push(AgentOption::secret("plug", "hush"));
    refused(secret_plug, SpecField::Options);
}
