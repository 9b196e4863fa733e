//! A gateway on fakes, which a test can crash and start again.

use std::fmt::Debug;
use std::sync::Arc;

use fencegate_drivers::Identity;
use jiff::Timestamp;
use parking_lot::MutexGuard;
use tokio::task::JoinHandle;

use super::fakes::{Disk, DiskState};
use super::*;
use crate::api::EventQuery;
use crate::engine::{Clock, Gateway, Kdump};
use crate::inventory::{Barrier, Device, Inventory, Labels, Provider, Target, Timing};
use crate::rules::Records;
use crate::views::Outcome;

/// A target, in a form that can be used for one gateway after another.
#[derive(Clone)]
pub struct Spec {
    pub name: String,
    pub devices: Vec<Bmc>,
    pub feeds: Vec<Bmc>,
    pub addresses: Vec<std::net::IpAddr>,
    pub barriers: Vec<Barrier>,
    pub labels: Labels,
    pub identity: Identity,
    pub device_identity: Option<Identity>,
    pub unchecked: bool,
    pub confirm_all: bool,
    pub probes: bool,
}

pub fn spec(name: &str, devices: &[&Bmc]) -> Spec {
    Spec {
        name: name.into(),
        devices: devices.iter().map(|bmc| (*bmc).clone()).collect(),
        feeds: Vec::new(),
        addresses: Vec::new(),
        barriers: Vec::new(),
        labels: Labels::new(),
        identity: Identity::default(),
        device_identity: None,
        unchecked: false,
        confirm_all: false,
        probes: false,
    }
}

impl Spec {
    pub fn in_rack(mut self, rack: &str) -> Self {
        self.labels.insert("rack".into(), rack.into());
        self
    }

    fn target(&self) -> Target {
        let device = |bmc: &Bmc| Device {
            driver: Arc::new(bmc.clone()),
            identity: self.device_identity.clone(),
            identity_unchecked: self.unchecked,
        };
        let devices: Vec<_> = self.devices.iter().map(device).collect();
        let timing = Timing::for_devices(&devices);
        Target {
            name: self.name.clone(),
            labels: self.labels.clone().into(),
            identity: self.identity.clone(),
            confirm_all: self.confirm_all,
            timing: Timing {
                probe_interval: timing.probe_interval.filter(|_| self.probes),
                ..timing
            },
            feeds: self.feeds.iter().map(device).collect(),
            addresses: self.addresses.clone(),
            barriers: self.barriers.clone(),
            devices,
        }
    }
}

/// A provider: the targets that it would make, by providerID.
#[derive(Clone, Default)]
pub struct Cloud {
    pub machines: Vec<(&'static str, Spec)>,
    pub rack: &'static str,
}

impl Cloud {
    fn provider(&self) -> Provider {
        let cloud = self.clone();
        let open = move |name: &str| {
            let (_, spec) = cloud.machines.iter().find(|(id, _)| id.eq_ignore_ascii_case(name))?;
            Some(Spec { name: name.into(), ..spec.clone() }.in_rack(cloud.rack).target())
        };
        let (address, key) = ("fake://".into(), self.rack.into());
        Provider { address, key, labels: rack(self.rack).0, open: Arc::new(open) }
    }
}

pub fn at_most(count: usize) -> Budget {
    Budget { selector: Selector::default(), origin: None, max_off: MaxOff::Count(count) }
}

pub fn rack(name: &str) -> Selector {
    Selector([("rack".into(), name.into())].into())
}

pub fn refusal<T: Debug>(outcome: Outcome<T>) -> ErrorReason {
    outcome.expect_err("the call succeeded").reason()
}

pub struct Rig {
    pub gateway: Arc<Gateway>,
    pub specs: Vec<Spec>,
    pub clouds: Vec<Cloud>,
    pub budgets: Vec<Budget>,
    /// The wall clock's reading at `epoch`.
    pub wall: Timestamp,
    /// What the next gateway hears kdump's messages with.
    pub kdump: Option<Kdump>,
    epoch: Instant,
    disk: Disk,
}

impl Rig {
    /// One running machine named `a`.
    pub fn single() -> (Self, Bmc) {
        let bmc = Bmc::new(1);
        (Self::new([spec("a", &[&bmc])]), bmc)
    }

    pub fn new(specs: impl Into<Vec<Spec>>) -> Self {
        Self::with(specs.into(), Vec::new())
    }

    pub fn with(specs: Vec<Spec>, budgets: Vec<Budget>) -> Self {
        Self::with_clouds(specs, Vec::new(), budgets)
    }

    pub fn with_clouds(specs: Vec<Spec>, clouds: Vec<Cloud>, budgets: Vec<Budget>) -> Self {
        let wall = "2030-01-01T00:00:00Z".parse().unwrap();
        Self::boot(specs, clouds, budgets, Records::new(), wall, Instant::now(), None)
    }

    pub fn boot(
        specs: Vec<Spec>,
        clouds: Vec<Cloud>,
        budgets: Vec<Budget>,
        records: Records,
        wall: Timestamp,
        epoch: Instant,
        kdump: Option<Kdump>,
    ) -> Self {
        let disk = Disk::default();
        disk.0.lock().records = records.clone();
        let targets = specs.iter().map(Spec::target).map(Into::into).collect();
        let providers = clouds.iter().map(Cloud::provider).collect();
        let inventory = Inventory { targets, providers, budgets: budgets.clone() };
        let clock = Clock::new(move || wall + epoch.elapsed());
        let gateway =
            Gateway::start(inventory, Box::new(disk.clone()), records, clock, kdump.clone())
                .unwrap();
        Self { gateway, specs, clouds, budgets, wall, kdump, epoch, disk }
    }

    /// Puts `specs` into force, with the rig's clouds and budgets. Every driver is a new one.
    pub fn reload(&mut self, specs: impl Into<Vec<Spec>>) {
        self.specs = specs.into();
        self.gateway.reconfigure(self.inventory());
    }

    pub fn inventory(&self) -> Inventory {
        Inventory {
            targets: self.specs.iter().map(Spec::target).map(Into::into).collect(),
            providers: self.clouds.iter().map(Cloud::provider).collect(),
            budgets: self.budgets.clone(),
        }
    }

    /// Starts anew, after `downtime`, from what is on the disk at this instant.
    pub async fn crash(&mut self, downtime: Duration) {
        let records = self.disk().records.clone();
        self.gateway.stop().await;
        sleep(downtime).await;
        *self = Self::boot(
            self.specs.clone(),
            self.clouds.clone(),
            self.budgets.clone(),
            records,
            self.wall,
            self.epoch,
            self.kdump.clone(),
        );
    }

    pub fn disk(&self) -> MutexGuard<'_, DiskState> {
        self.disk.0.lock()
    }

    pub fn request(&self, name: &str) -> Request {
        Request {
            timeout: Some(secs(30)),
            ..Request::new(self.gateway.find(name).unwrap(), "alice")
        }
    }

    pub fn request_within(&self, name: &str, timeout: Duration) -> Request {
        Request { timeout: Some(timeout), ..self.request(name) }
    }

    /// Looks a name up as the API does before every call.
    pub async fn resolve(&self, name: &str) -> Outcome<String> {
        let found = self
            .gateway
            .resolve(name, &Selector::default(), fencegate_drivers::Urgency::Routine)
            .await?;
        Ok(found.name.clone())
    }

    pub async fn fence(&self, name: &str, id: &str) -> Outcome<v1::Confirmation> {
        self.fence_as(self.request(name), id).await
    }

    pub async fn fence_as(&self, request: Request, id: &str) -> Outcome<v1::Confirmation> {
        Ok(self.gateway.fence(request, id, false).await?.confirmation.unwrap())
    }

    pub async fn fence_if_off(&self, name: &str, id: &str) -> Outcome<v1::Confirmation> {
        Ok(self.gateway.fence(self.request(name), id, true).await?.confirmation.unwrap())
    }

    pub fn begin_fence(&self, name: &str, id: &str) -> JoinHandle<Outcome<v1::FenceResponse>> {
        let (gateway, request, id) = (Arc::clone(&self.gateway), self.request(name), id.to_owned());
        tokio::spawn(async move { gateway.fence(request, &id, false).await })
    }

    pub async fn confirm(&self, name: &str, hold: Option<&str>) -> Outcome<v1::Confirmation> {
        self.gateway
            .confirm_off(Request { hold_id: hold.map(Into::into), ..self.request(name) })
            .await
    }

    pub async fn off(&self, name: &str) -> Outcome<v1::Confirmation> {
        self.gateway.power_off(self.request(name)).await
    }

    pub async fn on(&self, name: &str) -> Outcome<v1::PowerOnResponse> {
        self.gateway.power_on(self.request(name)).await
    }

    /// A power-on that gives up before the machine shows it.
    pub async fn on_briefly(&self, name: &str) {
        let request = Request { timeout: Some(secs(1)), ..self.request(name) };
        assert!(self.gateway.power_on(request).await.unwrap_err().may_have_taken_effect);
    }

    pub async fn status(&self, name: &str) -> Outcome<v1::GetPowerStatusResponse> {
        self.gateway.status(self.request(name)).await
    }

    pub async fn check(&self, name: &str) -> v1::CheckReport {
        self.gateway.check(self.request(name)).await.unwrap()
    }

    pub async fn attest(&self, name: &str) -> Outcome<v1::Attestation> {
        self.gateway
            .attest(Request { reason: "pulled the plug".into(), ..self.request(name) })
            .await
    }

    pub async fn release(&self, name: &str, id: &str) -> Outcome<v1::ReleaseResponse> {
        self.gateway.release(&Release { hold_id: Some(id.into()), ..releasing(name) }).await
    }

    pub fn holds(&self) -> Vec<v1::Hold> {
        Lists(&self.gateway).holds(&Scope::default(), 0, 1000).items
    }

    pub fn hold_states(&self) -> Vec<HoldState> {
        self.holds().iter().map(v1::Hold::state).collect()
    }

    pub fn events(&self, kind: EventKind) -> Vec<v1::Event> {
        let mut events = Lists(&self.gateway).events(&EventQuery::default(), None, 1000).items;
        events.retain(|event| event.kind() == kind);
        events
    }
}

pub fn releasing(name: &str) -> Release {
    Release { target: name.into(), actor: "alice".into(), ..Release::default() }
}

pub fn time(stamp: Option<prost_types::Timestamp>) -> std::time::SystemTime {
    stamp.unwrap().try_into().unwrap()
}
