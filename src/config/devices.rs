//! One entry of a target's `devices`, and the key `identity`.

use std::net::IpAddr;
use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use fencegate_drivers::{
    DeviceSpec, Driver, Identity, RateLimit, SpecError, SpecField, SystemUuid,
};

use super::credentials::Keyring;
use super::field::{Field, Section};
use super::files::Files;
use super::report::{Mistake, Warnings};
use super::{ssh, tls};
use crate::inventory::Device;

pub const KEYS: &[&str] = &[
    "address",
    "credentials",
    "tls",
    "ssh",
    "identity",
    "rateLimit",
    "endpoint",
    "options",
    "chassisCheck",
];

pub type Open<'a> = dyn FnMut(DeviceSpec) -> Result<Arc<dyn Driver>, SpecError> + 'a;

pub struct DeviceReader<'a, 'open> {
    pub files: &'a Files,
    pub credentials: Keyring,
    pub open: &'a mut Open<'open>,
    pub warnings: &'a mut Warnings,
}

impl DeviceReader<'_, '_> {
    pub fn read(&mut self, field: Field, target: &Expected) -> Result<Device, Mistake> {
        let section = field.section(KEYS)?;
        let mut spec = self.spec(&section, "redfish://bmc-1.example")?;
        spec.skips_chassis = section.read("chassisCheck", Field::boolean)? == Some(false);
        let own = Expected::read(&section)?;
        spec.identity =
            own.identity.as_ref().or(target.identity.as_ref()).cloned().unwrap_or_default();
        let driver = (self.open)(spec).map_err(|error| blame(error, field, &section))?;
        if let Some((cause, remedy)) = driver.profile().warning.as_deref() {
            let line = section.get("address").unwrap_or(field).line();
            self.warnings.add(Mistake::new(line, cause, remedy));
        }
        let identity_unchecked = own.unchecked || target.unchecked;
        Ok(Device { driver, identity: own.identity, identity_unchecked })
    }

    /// The keys that a provider has in common with a device.
    pub fn spec(&mut self, section: &Section, example: &str) -> Result<DeviceSpec, Mistake> {
        let address = section.need("address", &format!("give one such as `{example}`"))?;
        let mut spec = DeviceSpec::default();
        spec.address = address.text()?.to_owned();
        spec.credentials =
            section.read("credentials", |name| self.credentials.find(name))?.unwrap_or_default();
        spec.trust = section
            .read("tls", |field| tls::trust(field, self.files, self.warnings))?
            .unwrap_or_default();
        spec.host_keys = section.read("ssh", |field| ssh::host_keys(field, self.files))?;
        spec.rate_limit = section.read("rateLimit", rate_limit)?;
        spec.endpoint = section.read("endpoint", Field::text)?.map(str::to_owned);
        let options = section.read("options", |field| super::options::read(field, self.files))?;
        spec.options = options.unwrap_or_default();

        if is_remote_over(address.text()?, "tcp") {
            self.warnings.add(address.mistake(
                "uses plain TCP, so anyone on the network can fake an off",
                "use `qemu+ssh` or `qemu+tls`",
            ));
        }
        if is_remote_over(address.text()?, "http") {
            self.warnings.add(address.mistake(
                "uses plain HTTP, so anyone on the network can take the password and fake an off",
                "use HTTPS with `tls: {pin: …}`",
            ));
        }
        Ok(spec)
    }
}

/// Puts a driver's refusal of an entry on the line of the key at fault.
pub fn blame(error: SpecError, entry: Field, section: &Section) -> Mistake {
    let blamed = match error.field {
        SpecField::Credentials => section.get("credentials"),
        SpecField::Trust => section.get("tls"),
        SpecField::Endpoint => section.get("endpoint"),
        SpecField::Options => section.get("options"),
        SpecField::HostKeys => section.get("ssh"),
        SpecField::Scope => section.get("scope"),
        _ => None,
    };
    Mistake { line: blamed.or(section.get("address")).unwrap_or(entry).line(), text: error.message }
}

/// What the `identity` key of a target or a device says.
#[derive(Default)]
pub struct Expected {
    pub identity: Option<Identity>,
    unchecked: bool,
}

impl Expected {
    pub fn read(section: &Section) -> Result<Self, Mistake> {
        Ok(match section.get("identity") {
            None => Self::default(),
            Some(field) if field.is("unchecked") => Self { identity: None, unchecked: true },
            Some(field) => Self { identity: Some(identity(field)?), unchecked: false },
        })
    }
}

fn identity(field: Field) -> Result<Identity, Mistake> {
    let forms = "write `{uuid: …}`, `{serial: …}`, both, or `unchecked`";
    if field.entries().map_or(true, |mut entries| entries.next().is_none()) {
        return Err(field.mistake("names no UUID or serial", forms));
    }
    let placeholder = |field: Field| {
        let predicate = "is blank, or a placeholder that firmware gives to many machines";
        field.mistake(predicate, "give the machine's own, or remove it")
    };
    let section = field.section(&["uuid", "serial"])?;
    let mut identity = Identity::new(section.read("uuid", |field| {
        let remedy = "write its 32 hexadecimal digits, as `dmidecode -s system-uuid` prints them";
        SystemUuid::parse(field.text()?)
            .map_err(|_| field.mistake("is not a UUID", remedy))?
            .ok_or_else(|| placeholder(field))
    })?);
    if let Some(field) = section.get("serial") {
        identity = identity.with_serial(field.text()?);
        identity.serial().ok_or_else(|| placeholder(field))?;
    }
    Ok(identity)
}

fn rate_limit(field: Field) -> Result<RateLimit, Mistake> {
    let section = field.section(&["perSecond", "burst"])?;
    let rates = "give a number from 0.001 to 100000";
    let rate = section.need("perSecond", rates)?;
    let per_second = (rate.text()?.parse().ok())
        .filter(|rate: &f64| (0.001..=100_000.0).contains(rate))
        .ok_or_else(|| rate.mistake("is not a rate", rates))?;
    let burst = section.read("burst", |field| {
        (field.text()?.parse().ok())
            .filter(|burst: &NonZeroU32| burst.get() <= 100_000)
            .ok_or_else(|| field.mistake("is not a count", "give a whole number from 1 to 100000"))
    })?;
    let one_second = NonZeroU32::new(per_second.ceil() as u32).unwrap_or(NonZeroU32::MIN);
    Ok(RateLimit {
        interval: Duration::from_secs_f64(per_second.recip()),
        burst: burst.unwrap_or(one_second),
    })
}

fn is_remote_over(address: &str, transport: &str) -> bool {
    let scheme = address.split_once("://").unwrap_or_default().0;
    if !scheme.rsplit('+').next().is_some_and(|last| last.eq_ignore_ascii_case(transport)) {
        return false;
    }
    let Ok(uri) = address.parse::<http::Uri>() else { return false };
    let host = uri.host().unwrap_or_default().trim_matches(['[', ']']);
    let loopback = host.eq_ignore_ascii_case("localhost")
        || host.parse::<IpAddr>().is_ok_and(|ip| ip.to_canonical().is_loopback());
    !loopback
}
