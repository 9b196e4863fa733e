//! Any configuration, among a few files that exist only in memory.

#![allow(clippy::unwrap_used, reason = "a panic is how a check fails")]

use std::collections::HashSet;
use std::sync::LazyLock;

use fencegate_drivers::Registry;

use super::files::{Files, decode};
use super::report::{Mistake, Warnings};
use super::{Config, Listen};

/// The name of a file with [`PASSWORD`].
pub const PASSWORD_FILE: &str = "bmc.pw";
const PASSWORD: &str = "Swordfish7";

static CERTIFICATE_AND_KEY: LazyLock<[String; 2]> = LazyLock::new(|| {
    let made = rcgen::generate_simple_self_signed(["gateway.example".to_owned()]).unwrap();
    [made.cert.pem(), made.signing_key.serialize_pem()]
});

pub fn load(text: &str) -> Result<Config, Mistake> {
    let [certificate, key] = &*CERTIFICATE_AND_KEY;
    let files = Files::only(&[
        (PASSWORD_FILE, PASSWORD),
        ("secret/username", "admin"),
        ("secret/password", PASSWORD),
        ("keyring", "[client.fence]\nkey = AQAAAAAAAAAAABAAAAECAwQFBgcICQoLDA0ODw==\n"),
        ("tls.crt", certificate),
        ("tls.key", key),
    ]);
    let registry = Registry::default();
    let (mut opener, mut warnings) = (registry.clone(), Warnings::default());
    let open = &mut |spec| opener.open(spec);
    let config = Config::read(text.into(), &files, registry, open, &mut warnings)?;
    Ok(Config { warnings: warnings.list("file", |it| it.in_file("file")), ..config })
}

pub fn file(bytes: &[u8]) -> bool {
    let Ok(text) = decode(bytes.into()) else { return false };
    let assert_fit_to_show = |message: &String| {
        assert!(!message.contains(char::is_control), "{message:?}");
        assert!(!message.contains(PASSWORD) || text.contains(PASSWORD), "{message}");
    };
    let config = match load(&text) {
        Ok(config) => config,
        Err(mistake) => {
            // What is missing at the end is on the line after the last.
            let lines = 1..=text.split(['\n', '\r']).count() + 1;
            assert!(lines.contains(&mistake.line), "{mistake:?}");
            assert_fit_to_show(&mistake.noting_odd_spaces(&[1]).in_file("file"));
            return false;
        }
    };
    config.warnings.iter().for_each(assert_fit_to_show);
    let has_tcp = config.listen.iter().any(|listen| matches!(listen, Listen::Tcp(_)));
    assert!(!config.listen.is_empty() && (config.tls.is_some() || !has_tcp));
    let (mut names, mut addresses, mut places) = (HashSet::new(), HashSet::new(), HashSet::new());
    for target in &config.inventory.targets {
        assert!(names.insert(&target.name) && !target.devices.is_empty());
        assert!(!target.timing.settle.is_zero() && target.timing.settle < target.timing.timeout);
        assert!(target.devices.iter().all(|it| !it.driver.profile().is_outlet));
        assert!(target.addresses.iter().all(|address| addresses.insert(address)));
        assert!(
            target.barriers.iter().all(|it| places.insert(it.place()) && !it.covers.is_empty())
        );
        let partial = target.devices.iter().filter(|it| it.driver.profile().partial_view);
        assert!(target.confirm_all || partial.count() < 2);
    }
    true
}
