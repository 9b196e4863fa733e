//! Opens drivers by address.

use std::any::Any;
use std::net::IpAddr;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::barrier::KEYRING;
#[cfg(feature = "ceph")]
use crate::ceph::open as open_ceph;
use crate::environment::Environment;
use crate::generation::{Generation, Lineage, SharedObjects};
use crate::limiter::Limiter;
use crate::{
    BACKENDS, Barrier, Behind, CredentialKeys, DeviceSpec, Driver, RateLimit, SpecError, SpecField,
    Storage, StorageSpec,
};

/// Opens drivers, and keeps what the devices of one endpoint share.
///
/// A clone shares all of that with the original.
#[derive(Clone, Default)]
pub struct Registry {
    own: Arc<Mutex<Generation>>,
    previous: Arc<Mutex<Generation>>,
    objects: Arc<Mutex<SharedObjects>>,
    lineage: Lineage,
    pub(crate) environment: Environment,
}

impl Registry {
    /// A registry whose cloud drivers find credentials as their cloud's own tools do:
    /// in the process's variables and home folder, and at the machine's metadata service.
    pub fn with_process_environment() -> Self {
        Self { environment: Environment::of_process(), ..Self::default() }
    }

    /// A registry whose cloud drivers see only these variables, and ask no
    /// metadata service that they do not name. The default registry has none.
    pub fn with_environment(variables: impl IntoIterator<Item = (String, String)>) -> Self {
        Self { environment: Environment::new(variables), ..Self::default() }
    }

    /// A registry for the next version of a configuration. An unchanged device gets the
    /// driver that it has now, and an unchanged account its sessions and login back-off.
    /// Nothing that is in use changes before [`take_over`](Self::take_over).
    #[must_use]
    #[doc(hidden)]
    pub fn successor(&self) -> Self {
        Self {
            own: Arc::new(Generation::tentative().into()),
            previous: Arc::clone(&self.own),
            objects: Arc::clone(&self.objects),
            lineage: self.objects.lock().child_of(self.lineage),
            environment: self.environment.clone(),
        }
    }

    /// Puts the rate limits of a [`successor`](Self::successor) into force.
    #[doc(hidden)]
    pub fn take_over(&self) {
        self.own.lock().commit();
        self.objects.lock().pass_to(self.lineage);
    }

    /// Opens the driver that the address names. It contacts nothing, and needs no runtime.
    pub fn open(&mut self, mut spec: DeviceSpec) -> Result<Arc<dyn Driver>, SpecError> {
        spec.address = spec.address.trim().to_owned();
        let scheme = spec.address.split_once("://").map(|(scheme, _)| scheme.to_ascii_lowercase());
        let backend = BACKENDS.iter().find(|backend| match &scheme {
            Some(scheme) => backend.schemes.contains(&scheme.split('+').next().unwrap_or_default()),
            None => backend.bare_prefix.is_some_and(|prefix| spec.address.starts_with(prefix)),
        });
        if !spec.options.is_empty() && !backend.is_some_and(|backend| backend.takes_options) {
            let takers = BACKENDS.iter().filter(|backend| backend.takes_options);
            let takers = Vec::from_iter(takers.flat_map(|backend| backend.schemes).copied());
            let message =
                format!("only an {}:// device has `options`; remove them", takers.join(":// or "));
            return Err(SpecError::new(SpecField::Options, message));
        }
        let backend = backend.ok_or_else(|| unknown_scheme(&scheme.unwrap_or_default()))?;
        if spec.skips_chassis && !backend.checks_chassis {
            let message = "only a Redfish device has a `chassisCheck`; remove it";
            return Err(SpecError::new(SpecField::Address, message));
        }
        let host = crate::host::check(&spec.address);
        let (has_endpoint, key) = (spec.endpoint.is_some(), spec.digest());
        let driver = (backend.open)(spec, self)?;
        // The backend knows better what is wrong with an address that it refuses.
        host?;
        if has_endpoint && !backend.takes_endpoint {
            let message = "only a cloud has an `endpoint`; put the host in `address`";
            return Err(SpecError::new(SpecField::Endpoint, message));
        }
        // An unchanged device keeps its driver. The new one was opened only to carry its
        // sessions and limiters over into this registry.
        let driver = self.previous.lock().driver(&key).unwrap_or(driver);
        self.own.lock().note_driver(key, &driver);
        Ok(driver)
    }

    /// Opens one switch port of a machine. It contacts nothing.
    #[doc(hidden)]
    pub fn open_port(
        &mut self,
        mut spec: DeviceSpec,
        behind: Behind,
    ) -> Result<Arc<dyn Barrier>, SpecError> {
        spec.address = spec.address.trim().to_owned();
        let (host, key) = (crate::host::check(&spec.address), spec.digest());
        let port = crate::snmp::open_port(spec, behind, self)?;
        host.map(|()| self.unchanged(&[&key, format!("{behind:?}").as_bytes()], port))
    }

    /// Opens a storage cluster. It contacts nothing.
    #[doc(hidden)]
    pub fn open_storage(&mut self, mut spec: StorageSpec) -> Result<Arc<dyn Storage>, SpecError> {
        spec.device.address = spec.device.address.trim().to_owned();
        let (host, key) = (crate::host::check(&spec.device.address), spec.device.digest());
        let rest = format!("{:?}", (&spec.monitors, spec.fsid));
        let storage = open_ceph(spec, self)?;
        host.map(|()| self.unchanged(&[&key, rest.as_bytes()], storage))
    }

    /// Opens the entry of one address in a storage cluster's blocklist.
    #[doc(hidden)]
    pub fn open_blocklist(&mut self, of: &Arc<dyn Storage>, address: IpAddr) -> Arc<dyn Barrier> {
        // The barrier keeps its cluster, so no other cluster can come to lie at that address.
        let key = format!("{:p} {address}", Arc::as_ptr(of).cast::<()>());
        self.unchanged(&[key.as_bytes()], Arc::clone(of).barrier(address))
    }

    /// What was opened before under this key, so that a reload sees no change; or else `new`.
    fn unchanged<T: Any + Clone + Send + Sync>(&mut self, key: &[&[u8]], new: T) -> T {
        T::clone(&self.shared(key, || new))
    }

    /// The keys under `credentials` that the backends have declared.
    #[doc(hidden)]
    pub fn credential_keys() -> impl Iterator<Item = CredentialKeys> {
        let of_devices = BACKENDS.iter().flat_map(|backend| backend.credential_keys);
        of_devices.copied().chain([KEYRING])
    }

    /// The limiter of the endpoint at `host:port`.
    pub(crate) fn limiter(
        &mut self,
        endpoint: &str,
        default: RateLimit,
        configured: Option<RateLimit>,
    ) -> Arc<Limiter> {
        let limiter = self.shared(&[endpoint.as_bytes()], || Limiter::new(default));
        self.own.lock().limit(endpoint, &limiter, configured);
        limiter
    }

    /// The one `T` for this key. Only a digest of the key is kept, so it may hold secrets.
    pub(crate) fn shared<T: Any + Send + Sync>(
        &mut self,
        key: &[&[u8]],
        make: impl FnOnce() -> T,
    ) -> Arc<T> {
        let key = SharedObjects::key::<T>(key);
        if let Some(known) = self.objects.lock().find(&key, self.lineage) {
            return known;
        }
        // Made outside the lock, so a clone may have got there first.
        let (made, mut objects) = (Arc::new(make()), self.objects.lock());
        objects.find(&key, self.lineage).unwrap_or_else(|| {
            objects.insert(key, made.clone(), self.lineage);
            made
        })
    }
}

#[cfg(not(feature = "ceph"))]
fn open_ceph(_: StorageSpec, _: &mut Registry) -> Result<Arc<dyn Storage>, SpecError> {
    let message =
        "this fencegate was built without Ceph; use the image, or build it with `--features ceph`";
    Err(SpecError::new(SpecField::Address, message))
}

fn unknown_scheme(scheme: &str) -> SpecError {
    let quotable = (1..=32).contains(&scheme.len())
        && scheme.chars().all(|c| c.is_ascii_alphanumeric() || "+-.".contains(c));
    let cause = if quotable {
        format!("unknown address scheme `{scheme}`")
    } else {
        "the address does not start with a scheme, as in redfish://bmc-1.example".into()
    };
    let schemes: Vec<&str> = BACKENDS.iter().flat_map(|backend| backend.schemes).copied().collect();
    SpecError::new(SpecField::Address, format!("{cause}; use one of {}", schemes.join(", ")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_object_lasts_while_each_generation_in_force_asks_for_it() {
        let mut first = Registry::default();
        let [kept, dropped] = [b"kept", b"gone"].map(|key| first.shared(&[key], || 1u8));
        assert_eq!(*first.shared(&[b"kept"], || 2u16), 2);
        // One that is rejected costs the others nothing.
        drop(first.successor());
        let mut second = first.successor();
        second.take_over();
        assert!(Arc::ptr_eq(&kept, &second.shared(&[b"kept"], || 2u8)));

        let mut third = second.successor();
        assert_eq!([b"kept", b"gone"].map(|key| *third.shared(&[key], || 3u8)), [1, 3]);
        assert_eq!(Arc::strong_count(&dropped), 1);
        third.successor().successor().take_over();
        assert_eq!(Arc::strong_count(&kept), 1);
    }

    #[cfg(feature = "ceph")]
    #[test]
    fn a_blocklist_is_kept_only_while_its_cluster_is_unchanged() {
        let (mut registry, mut device) = (Registry::default(), DeviceSpec::default());
        device.address = "ceph://mon.example:3300".into();
        let keyring = "[client.fence]\nkey = AQAAAAAAAAAAABAAZmVuY2VnYXRlLXRlc3QtMQ==";
        device.credentials.settings.insert("keyringFile", crate::Setting::Text(keyring.into()));
        let [first, again, other] = [1, 1, 2].map(|fsid| {
            let (device, fsid) = (device.clone(), uuid::Uuid::from_u128(fsid));
            let storage = registry.open_storage(StorageSpec { device, monitors: vec![], fsid });
            registry.open_blocklist(&storage.unwrap(), [192, 0, 2, 1].into())
        });
        assert!(Arc::ptr_eq(&first, &again) && !Arc::ptr_eq(&first, &other));
    }
}
