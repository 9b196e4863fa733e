//! The key `state`.

use super::*;
use crate::store::Location;

fn with_etcd(keys: &str) -> String {
    with_top("").replace("state: state", &format!("state: {{etcd: {{{keys}}}}}"))
}

#[test]
fn etcd_takes_members_a_prefix_certificates_and_a_login() {
    let folder = Folder::new();
    folder.certificate("ca").certificate("own").write("pw", "secret\n");
    let keys = "endpoints: ['https://a:2379/', 'https://[::1]:2379'], prefix: /site/a/, \
        tls: {ca: ca.crt, cert: own.crt, key: own.key}, username: gw, passwordFile: pw";
    let Location::Etcd(etcd) = folder.load(with_etcd(keys)).config.state else { panic!() };
    assert_eq!(etcd.endpoints, ["https://a:2379", "https://[::1]:2379"]);
    assert_eq!(etcd.prefix, "/site/a");
    assert_eq!(etcd.login, Some(("gw".into(), "secret".into())));
    assert!(etcd.identity.is_some() && !format!("{etcd:?}").contains("secret"));
}

#[test]
fn plaintext_etcd_is_warned_of_unless_on_loopback() {
    for (host, count) in [("127.0.0.1", 0), ("localhost", 0), ("etcd.example", 1)] {
        let loaded = Folder::new().load(with_etcd(&format!("endpoints: 'http://{host}:2379'")));
        assert_eq!(loaded.config.warnings.len(), count, "{host}");
    }
}

#[test]
fn mistakes_in_etcd_are_refused() {
    let folder = Folder::new();
    folder.certificate("ca").certificate("own");
    for (keys, words) in [
        ("", "lacks `endpoints`"),
        ("endpoints: 'a:2379'", "https://HOST:PORT"),
        ("endpoints: 'http://a'", "https://HOST:PORT"),
        ("endpoints: 'http://a:1,http://b:1'", "one an entry"),
        ("endpoints: 'http://user:pw@a:1'", "https://HOST:PORT"),
        ("endpoints: 'https://a:1'", "needs `tls`"),
        ("endpoints: 'http://a:1', tls: {ca: ca.crt}", "plaintext beside"),
        ("endpoints: 'https://a:1', tls: {ca: ca.crt, cert: own.crt}", "both `cert` and `key`"),
        ("endpoints: 'https://a:1', tls: {ca: ca.crt, cert: own.crt, key: ca.key}", "the key of"),
        ("endpoints: 'http://a:1', username: gw", "has no password"),
        ("endpoints: 'http://a:1', password: x", "has no user"),
        ("endpoints: 'http://a:1', prefix: /", "cannot start"),
        ("endpoints: 'http://a:1', prefix: /fencegate/records", "cannot start"),
    ] {
        folder.refuses(with_etcd(keys), 2, words);
    }
    let url = with_top("").replace("state: state", "state: https://a:2379");
    folder.refuses(url, 2, "is a URL and not a folder");
}

#[test]
fn kubernetes_takes_a_namespace_and_nothing_that_could_lead_out_of_it() {
    let (folder, with) = (Folder::new(), |state| with_top("").replace("state: state", state));
    let loaded = folder.load(with("state: {kubernetes: {namespace: site-1}}"));
    assert_eq!(loaded.config.state, Location::Kubernetes { namespace: "site-1".into() });
    for (state, words) in [
        ("state: {}", "names no store"),
        ("state: {kubernetes: {}}", "lacks `namespace`"),
        ("state: {kubernetes: {namespace: a/../b}}", "not a namespace's name"),
        ("state: {kubernetes: {namespace: ''}}", "not a namespace's name"),
        ("state: {kubernetes: {namespace: a}, etcd: {}}", "conflicts with"),
    ] {
        folder.refuses(with(state), 2, words);
    }
}
