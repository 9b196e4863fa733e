//! The vSphere driver, for vCenter and a lone ESXi host.

mod address;
mod client;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzz;
mod hosts;
mod inventory;
mod listing;
mod power;
mod properties;
mod scope;
mod soap;
mod task;
#[cfg(test)]
mod tests;
mod vm;

use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use secrecy::ExposeSecret;
use tokio::time::timeout;

use self::address::{Address, Selector, Server};
use self::client::{Account, Client};
use self::inventory::Inventory;
use self::listing::{Listing, not_found};
use self::scope::Scope;
use self::soap::{OBJECT_NOT_FOUND, RECONNECT};
use self::task::OpenTask;
use self::vm::Vm;
use crate::backend::{Backend, ProviderKind};
use crate::tls::Tls;
use crate::{
    Call, Command, DeviceSpec, Driver, Error, ErrorKind, Gate, Identity, Permission, Profile,
    RateLimit, Reading, Registry, ScopeKey, SpecError, Urgency,
};

pub(crate) const BACKEND: Backend =
    Backend { provider: Some(PROVIDER), ..Backend::new(&["vsphere"], open) };

const PROVIDER: ProviderKind = ProviderKind {
    scope: ScopeKey { name: "folder", example: "…", parse: crate::Scope::Folder },
    check: check_provider,
    address: |provider, id| address::of_provider_id(&provider.address, id),
    identify: |id| {
        crate::SystemUuid::parse(id.strip_prefix("vsphere://")?).ok()?.map(crate::ProviderId::Uuid)
    },
};

/// A reading takes two requests, and one server stands for many machines.
const DEFAULT_RATE: RateLimit =
    RateLimit { interval: Duration::from_millis(20), burst: NonZeroU32::new(100).unwrap() };
/// A logout must not hold up a shutdown; the session lapses anyway.
const LOGOUT_TIME: Duration = Duration::from_secs(3);

struct Vsphere {
    profile: Profile,
    server: Server,
    selector: Selector,
    client: Client,
    inventory: Arc<Inventory>,
    task: OpenTask,
}

fn open(spec: DeviceSpec, registry: &mut Registry) -> Result<Arc<dyn Driver>, SpecError> {
    let address = Address::parse(&spec.address)?;
    Ok(Arc::new(Vsphere::new(spec, address, registry)?))
}

fn check_provider(spec: &DeviceSpec, registry: &mut Registry) -> Result<(), SpecError> {
    let server = Server::of_provider(&spec.address)?;
    let any_machine = Address { server, selector: Selector::Name(String::new()) };
    Vsphere::new(spec.clone(), any_machine, registry).map(drop)
}

impl Vsphere {
    fn new(
        spec: DeviceSpec,
        Address { server, selector }: Address,
        registry: &mut Registry,
    ) -> Result<Self, SpecError> {
        let wrong = |message| Err(SpecError::credentials(message));
        let credentials = &spec.credentials;
        let (Some(username), Some(password)) = (&credentials.username, &credentials.password)
        else {
            return wrong("vSphere needs `credentials` with a user name and a password");
        };
        if !soap::fits_xml(username) || !soap::fits_xml(password.expose_secret()) {
            return wrong("the user name or password holds a control character; remove it");
        }
        let scope = Scope::new(spec.scope.as_ref())?;
        let tls = Tls::new(&spec.trust, registry)?;
        let endpoint = server.endpoint();
        let limiter = registry.limiter(&endpoint, DEFAULT_RATE, spec.rate_limit);
        // With the password in the key, a wrong one neither blocks a right one nor borrows its session.
        let folder = scope.key().to_owned();
        let key = [&endpoint, username, password.expose_secret(), &folder].map(str::as_bytes);
        let client = Client {
            http: crate::http::Client::new(&server.sdk, tls, limiter)
                .among_others(&endpoint, registry),
            sdk: server.sdk.clone(),
            account: registry.shared(&key[..3], || Account::new(username, password)),
        };
        let inventory = registry.shared(&key, || Inventory::new(scope));
        let mut profile = Profile::new("vsphere", spec.address, server.place(&selector));
        // A name that is not found may only have been changed.
        profile.deletable = !matches!(selector, Selector::Name(_));
        profile.can_interrupt = true;
        Ok(Self { profile, server, selector, client, inventory, task: OpenTask::default() })
    }

    /// Reads the addressed machine, and looks for it anew if the listing has misled.
    async fn fetch(&self, call: &Call) -> Result<Vm, Error> {
        let listing = self.inventory.current(&self.client, call).await?;
        let miss = match self.fetch_as_listed(&listing, call).await? {
            Ok(vm) => return Ok(vm),
            Err(miss) => miss,
        };
        match self.inventory.newer_than(&listing, &self.client, call).await? {
            Some(listing) => self.fetch_as_listed(&listing, call).await?,
            None => Err(miss),
        }
    }

    /// The machine for a command, which must still be the one at `place`.
    async fn fetch_at(&self, place: &str, call: &Call) -> Result<Vm, Error> {
        // The scope's path may have passed to another folder.
        let folder = self.inventory.scope.look_up(&self.client, call).await;
        folder.map_err(|failure| self.client.error(failure))?;
        let vm = self.fetch(call).await?;
        if self.place(&vm)? != place {
            let message = "the address now leads to another virtual machine, so nothing was sent";
            return Err(Error::new(ErrorKind::WrongMachine, message)
                .with_remedy("find out why; an address with instanceUuid stays with one machine"));
        }
        Ok(vm)
    }

    /// The inner error is one that a newer listing may cure.
    async fn fetch_as_listed(
        &self,
        listing: &Listing,
        call: &Call,
    ) -> Result<Result<Vm, Error>, Error> {
        let id = match listing.choose(&self.selector, self.client.secrets()) {
            Ok(id) => id,
            Err(miss) => return Ok(Err(miss)),
        };
        let vm = match Vm::fetch(&self.client, id, call).await {
            Err(failure) if failure.is(OBJECT_NOT_FOUND) => {
                return Ok(Err(not_found(&self.selector)));
            }
            result => result.map_err(|failure| self.client.error(failure))?,
        };
        if !vm.entry.shows(&self.selector) {
            return Ok(Err(self.unidentified(&vm)));
        }
        let addressed = vm.entry.selectors().any(|own| own == self.selector);
        if !addressed || vm.entry.is_template {
            return Ok(Err(not_found(&self.selector)));
        }
        let admitted = self.inventory.scope.admit(vm.parent.as_ref(), &self.client, call).await;
        match admitted.map_err(|failure| self.client.error(failure)) {
            Err(miss) if miss.kind() == ErrorKind::OutOfScope => Ok(Err(miss)),
            admitted => admitted.map(|()| Ok(vm)),
        }
    }

    /// By its instance UUID. A machine without one goes by its BIOS UUID, never by its name.
    fn place(&self, vm: &Vm) -> Result<String, Error> {
        let instance = vm.entry.instance_uuid.map(Selector::InstanceUuid);
        let selector = instance.or(vm.entry.bios_uuid.map(Selector::bios_uuid));
        Ok(self.server.place(&selector.ok_or_else(|| self.unidentified(vm))?))
    }

    fn unidentified(&self, vm: &Vm) -> Error {
        let state = self.client.secrets().quote(vm.connection());
        let message = format!("the virtual machine does not show which one it is; it is {state}");
        Error::new(ErrorKind::Device, message).with_remedy(RECONNECT)
    }
}

#[async_trait]
impl Driver for Vsphere {
    fn profile(&self) -> &Profile {
        &self.profile
    }

    async fn read(&self, call: &Call) -> Result<Reading, Error> {
        let vm = self.fetch(call).await?;
        let place = self.place(&vm)?;
        let (power, words) = vm.power(vm.reliability(&self.client, call).await)?;
        let identity = Identity::new(vm.entry.bios_uuid);
        Ok(Reading::new(power, &self.client.secrets().quote(&words), identity, place))
    }

    async fn switch(&self, command: Command<'_>, call: &Call) -> Result<(), Error> {
        let vm = self.fetch_at(command.place, call).await?;
        power::switch(&self.client, &vm, &self.task, command, call).await
    }

    async fn interrupt(&self, place: &str, gate: &dyn Gate, call: &Call) -> Result<(), Error> {
        power::interrupt(&self.client, &self.fetch_at(place, call).await?, gate, call).await
    }

    async fn check(&self, call: &Call) -> Result<Permission, Error> {
        let vm = self.fetch(call).await?;
        vm.reliability(&self.client, call).await?.check()?;
        power::permission(&self.client, &vm.entry.id, call).await
    }

    async fn close(&self) {
        let call = Call::new(Urgency::Fencing, LOGOUT_TIME);
        timeout(LOGOUT_TIME, self.client.log_out(&call)).await.ok();
    }
}
