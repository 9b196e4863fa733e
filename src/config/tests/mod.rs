//! Loads real files, with a driver that only keeps its [`DeviceSpec`].

mod barriers;
mod include;
mod keys;
mod libvirt;
mod limits;
mod mistakes;
mod notify;
mod secrets;
mod state;

use std::fs;
use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use fencegate_drivers::{Call, Command, DeviceSpec, Driver, Error, Permission, Profile, Reading};
use secrecy::ExposeSecret;
use tempfile::TempDir;

use super::Config;

/// Two lines.
const HEAD: &str = "listen: unix:g.sock\nstate: state\n";
const UUID: &str = "4c4c4544-0042-3010-8057-b4c04f335432";

struct Idle(Profile);

#[async_trait]
impl Driver for Idle {
    fn profile(&self) -> &Profile {
        &self.0
    }

    async fn read(&self, _: &Call) -> Result<Reading, Error> {
        panic!("loading must not contact a device")
    }

    async fn switch(&self, _: Command<'_>, _: &Call) -> Result<(), Error> {
        panic!("loading must not contact a device")
    }

    async fn check(&self, _: &Call) -> Result<Permission, Error> {
        panic!("loading must not contact a device")
    }
}

struct Folder(TempDir);

struct Loaded {
    config: Config,
    specs: Vec<DeviceSpec>,
}

impl Loaded {
    fn password(&self) -> &str {
        self.specs[0].credentials.password.as_ref().unwrap().expose_secret()
    }
}

impl Folder {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) -> &Self {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
        self
    }

    /// Writes a self-signed `NAME.crt` and its `NAME.key`.
    fn certificate(&self, name: &str) -> &Self {
        let made = rcgen::generate_simple_self_signed([name.to_owned()]).unwrap();
        self.write(&format!("{name}.crt"), made.cert.pem())
            .write(&format!("{name}.key"), made.signing_key.serialize_pem())
    }

    /// Errors and warnings come without the main file's name, so they start with the line.
    fn try_load(&self, content: impl AsRef<[u8]>) -> Result<Loaded, String> {
        let path = self.write("g.yaml", content).path("g.yaml");
        let strip = |text: &str| -> String {
            let text = text.strip_prefix(&format!("{}/", self.0.path().display()));
            text.expect("names a file").trim_start_matches("g.yaml:").into()
        };
        let mut specs = Vec::new();
        let mut config =
            Config::load_with(&path, <_>::default(), |_| {}, &mut <_>::default(), &mut |spec| {
                let mut profile = Profile::new("idle", spec.address.clone(), spec.address.clone());
                profile.partial_view = spec.address.starts_with("qemu");
                profile.is_outlet = spec.address.contains("outlet");
                specs.push(spec);
                Ok(Arc::new(Idle(profile)))
            })
            .map_err(|error| strip(&error.to_string()))?;
        config.warnings = config.warnings.iter().map(|warning| strip(warning)).collect();
        Ok(Loaded { config, specs })
    }

    #[track_caller]
    fn load(&self, content: impl AsRef<[u8]>) -> Loaded {
        self.try_load(content).unwrap()
    }

    /// Asserts that the file is refused at `line`, with these words and a remedy.
    #[track_caller]
    fn refuses(&self, content: impl AsRef<[u8]>, line: usize, words: &str) -> String {
        let shown: String = String::from_utf8_lossy(content.as_ref()).chars().take(400).collect();
        let Err(error) = self.try_load(content) else { panic!("accepted:\n{shown}") };
        let right = error.starts_with(&format!("{line}: ")) && error.contains(words);
        assert!(right && error.contains("; "), "wanted {line}: {words}\ngot {error}\nfor\n{shown}");
        error
    }
}

/// A file with `keys` from line 3 on.
fn with_top(keys: &str) -> String {
    format!("{HEAD}{keys}\ntargets: [{{name: a, devices: [{{address: 'x://a'}}]}}]\n")
}

/// A file whose one target has `keys` from line 6 on.
fn with_target(keys: &str) -> String {
    let keys = keys.replace('\n', "\n  ");
    format!("{HEAD}targets:\n- name: a\n  devices: [{{address: 'x://a'}}]\n  {keys}\n")
}

/// A file whose one device has `keys` from line 7 on.
fn with_device(keys: &str) -> String {
    let keys = keys.replace('\n', "\n    ");
    format!("{HEAD}targets:\n- name: a\n  devices:\n  - address: x://a\n    {keys}\n")
}

/// A file whose one device uses credentials with `keys` from line 6 on.
fn with_credentials(keys: &str) -> String {
    let keys = keys.replace('\n', "\n    ");
    let targets = "targets: [{name: a, devices: [{address: 'x://a', credentials: bmc}]}]";
    format!("{HEAD}{targets}\ncredentials:\n  bmc:\n    {keys}\n")
}

fn utf16(text: &str, unit: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(unit).collect()
}
