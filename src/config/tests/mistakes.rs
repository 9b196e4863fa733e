//! Each mistake is refused with its line, its cause and a remedy.

use super::*;

#[test]
fn an_unknown_key_gets_the_nearest_one() {
    let folder = Folder::new();
    folder.refuses(with_top("tsl: {}"), 3, "unknown key `tsl`; did you mean `tls`?");
    folder.refuses(with_top("budget:"), 3, "did you mean `budgets`?");
    folder.refuses(with_target("device_timeout: 1s"), 6, "did you mean `deviceTimeout`?");
    folder.refuses(with_device("colour: red"), 7, "use one of `address`, `credentials`");
    folder.refuses(with_credentials("user: a"), 6, "did you mean `username`?");
    folder.refuses(with_credentials("password_file: a"), 6, "did you mean `passwordFile`?");
    let file = with_credentials("username: a").replace("credentials: bmc", "credentials: bcm");
    folder.refuses(file, 3, "unknown credentials; did you mean `bmc`?");
}

#[test]
fn mistakes_in_the_files_shape_are_refused() {
    let folder = Folder::new();
    folder.refuses("# Nothing yet.\n", 1, "empty");
    folder.refuses("- a", 1, "the file is a list");
    folder.refuses(HEAD, 1, "lacks `targets`");
    folder.refuses(with_top("state: again"), 3, "duplicate key, first used on line 2");
    folder.refuses(with_top("").replacen(' ', "\u{a0}", 1), 2, "line 1 has a non-breaking space");
    folder.refuses(with_top("---"), 4, "second document");
    folder.refuses(with_top("defaults:\n\tsettle: 1s"), 4, "indent with spaces");
    folder.refuses(with_top("defaults: &a {<<: *a}"), 3, "inside its own anchor");
    folder.refuses(with_top("defaults: {<<: 1}"), 3, "merges only mappings");
    folder.refuses([HEAD.as_bytes(), b"# caf\xe9\n"].concat(), 3, "UTF-8");
    folder.refuses(with_top("") + "\0\0\0", 5, "UTF-8");
}

#[test]
fn mistakes_in_top_level_keys_are_refused() {
    for (keys, line, words) in [
        ("metrics: 9623", 3, "IP address and port"),
        ("budgets:", 3, "`budgets: []`"),
        ("budgets: [{maxOff: 101%}]", 3, "percentage"),
        ("budgets: [{maxOff: 0.5}]", 3, "percentage"),
        ("budgets: [{maxOff: -1}]", 3, "percentage"),
        ("budgets: [{}]", 3, "lacks `maxOff`"),
        ("clients: [{name: a}]", 3, "lacks `role`"),
        ("clients: [{name: a, role: fence}]", 3, "did you mean `fencer`?"),
        ("clients:\n- name: a\n  role: admin\n  selector:", 6, "`selector` has no value"),
        ("clients:\n- {name: a, role: admin}\n- {name: A, role: viewer}", 5, "of line 4"),
        ("defaults:\n  settle: 5m", 4, "`timeout` (120s) longer than `settle` (300s)"),
    ] {
        Folder::new().refuses(with_top(keys), line, words);
    }
}

#[test]
fn mistakes_in_listen_and_state_are_refused() {
    let folder = Folder::new();
    for (listen, words) in [
        ("[]", "is empty"),
        ("g.sock", "`unix:PATH`"),
        ("'unix:'", "not a path"),
        ("gateway.example:7623", "not an address"),
        ("127.0.0.1:7623", "needs mutual TLS"),
        ("[unix:a, unix:./a]", "duplicate"),
        (&format!("unix:{}", "a".repeat(110)), "too long for a Unix socket"),
    ] {
        folder.refuses(with_top("").replace("unix:g.sock", listen), 1, words);
    }
    folder.refuses(with_top("").replace(": state", ": g.yaml"), 2, "not a folder");
    folder.refuses(with_top("").replace(": state", ": ~/state"), 2, "only a shell");
}

#[test]
fn mistakes_in_the_gateways_certificates_are_refused() {
    let folder = Folder::new();
    folder.certificate("a").certificate("b");
    folder.write("bad.crt", "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n");
    for ([cert, key, ca], line, words) in [
        (["a.crt", "b.key", "a.crt"], 5, "does not match"),
        (["a.key", "a.key", "a.crt"], 4, "no certificate"),
        (["a.crt", "a.crt", "a.crt"], 5, "no private key"),
        (["a.crt", "a.key", "bad.crt"], 6, "damaged"),
        (["a.crt", "a.key", "none.crt"], 6, "none.crt, which cannot be read"),
    ] {
        let keys = format!("tls:\n  cert: {cert}\n  key: {key}\n  clientCa: {ca}");
        folder.refuses(with_top(&keys), line, words);
    }
    folder.refuses(with_top("tls: {cert: a.crt, key: a.key}"), 3, "lacks `clientCa`");
}

#[test]
fn mistakes_in_a_target_are_refused() {
    let folder = Folder::new();
    for (keys, words) in [
        ("settle: 5", "no unit; add `s`"),
        ("settle: soon", "not a duration"),
        ("settle: 0s", "out of range"),
        ("settle: -1s", "out of range"),
        ("timeout: 0s", "out of range"),
        ("timeout: 61m", "to 1h"),
        ("timeout: 1s", "longer than `settle`"),
        ("deviceTimeout: 0ms", "out of range"),
        ("powerOnWindow: 0s", "out of range"),
        ("probeInterval: 0s", "`never`"),
        ("confirm: most", "`any`, `all`"),
        ("identity:", "no UUID or serial"),
        ("identity: {}", "no UUID or serial"),
        ("identity: {uuid: 1234}", "not a UUID"),
        ("identity: {uuid: ''}", "blank"),
        ("identity: {uuid: 03000200-0400-0500-0006-000700080009}", "placeholder"),
        ("identity: {serial: To be filled by O.E.M.}", "placeholder"),
        ("labels: [a]", "is a list"),
        ("labels: {rack: }", "has no value"),
        ("labels: {rack: \"\\e[2J\"}", "control character"),
    ] {
        folder.refuses(with_target(keys), 6, words);
    }
    for name in ["''", "a b", "\"a\\eb\"", "a\u{200b}", "a\u{202e}", &"a".repeat(254)] {
        folder.refuses(with_target("").replace("name: a", &format!("name: {name}")), 4, "`name`");
    }
    folder.refuses(with_target("") + "- {name: a}", 7, "duplicate of line 4");
    folder.refuses(format!("{HEAD}targets:\n- name: a\n  devices: []"), 5, "0 entries");
}

#[test]
fn mistakes_in_a_device_are_refused() {
    for (keys, words) in [
        ("credentials: bmc", "define them"),
        ("tls: {pin: 'sha256:9f86'}", "64 hexadecimal digits"),
        ("tls: {pin: []}", "is empty"),
        ("tls: {ca: ca.crt, insecure: true}", "`insecure` conflicts with `ca`"),
        ("tls: {insecure: maybe}", "`true`"),
        ("rateLimit: 5", "`perSecond`, `burst`"),
        ("rateLimit: {perSecond: 0}", "not a rate"),
        ("rateLimit: {perSecond: NaN}", "not a rate"),
        ("rateLimit: {perSecond: 1, burst: 0}", "not a count"),
    ] {
        Folder::new().refuses(with_device(keys), 7, words);
    }
}

#[test]
fn a_drivers_objection_gets_the_line_of_the_address() {
    let folder = Folder::new();
    let path = folder.write("g.yaml", with_device("")).path("g.yaml");
    let error = Config::load(&path).err().unwrap().to_string();
    assert!(error.contains("g.yaml:6: ") && error.contains("scheme"), "{error}");
}

#[test]
fn a_byte_that_is_not_text_is_placed_whatever_ends_the_lines() {
    for end in ["\n", "\r\n", "\r"] {
        let file = [HEAD.replace('\n', end).as_bytes(), b"# \xfc"].concat();
        Folder::new().refuses(file, 3, "not UTF-8");
    }
}
