//! Power-control drivers for the fencegate gateway.
//!
//! A [`Driver`] reports what a device said and passes commands on. It never
//! decides what a reply proves: that is the gateway's job.
//!
//! ```no_run
//! use std::time::Duration;
//!
//! use fencegate_drivers::{Call, DeviceSpec, Registry, Urgency};
//!
//! # async fn example() -> Result<(), Box<dyn std::error::Error>> {
//! let mut spec = DeviceSpec::default();
//! spec.address = "redfish://bmc-1.example".into();
//! spec.credentials.username = Some("admin".into());
//! spec.credentials.password = Some(std::env::var("BMC_PASSWORD")?.into());
//! let driver = Registry::default().open(spec)?;
//!
//! let call = Call::new(Urgency::Routine, Duration::from_secs(5));
//! println!("{:?}", call.limited(driver.read(&call)).await?.power);
//! # Ok(())
//! # }
//! ```
//!
//! # Compatibility
//!
//! The items in this documentation only gain things: fields and variants where they are
//! `non_exhaustive`, and trait methods that have a default. [`Power`], [`Switch`] and
//! [`RateLimit`] are complete. The form of a [`Profile::place`] and the serde forms of
//! [`Identity`] and [`Power`] never change, since they are stored. Secrets are `secrecy` 0.10's
//! and certificates are `rustls-pki-types` 1's.
//!
//! Not covered: items that are hidden from this documentation, which serve the gateway of the
//! same version; the wording of errors and of [`Reading::raw`]; default timings and rates; and
//! which replies read as off, since a release that learns of a false off stops giving it.

mod agent;
mod azure;
mod backend;
mod barrier;
mod boot;
mod call;
#[cfg(feature = "ceph")]
mod ceph;
mod cloud;
mod descriptors;
mod driver;
mod ec2;
mod environment;
mod error;
mod event_log;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod gce;
mod generation;
mod host;
mod http;
mod identity;
mod ipmi;
mod json;
mod libvirt;
mod limiter;
mod login;
mod observed;
mod provider;
mod provider_id;
mod redfish;
mod registry;
mod reply_times;
mod repoll;
mod secrets;
mod snmp;
mod spec;
mod tcp;
mod tls;
mod vsphere;
mod xml;

#[doc(hidden)]
pub use backend::{CredentialKeys, KeyKind, ScopeKey};
#[doc(hidden)]
pub use barrier::{
    Barrier, BarrierProfile, BarrierReading, BarrierState, Behind, Findings, Storage, StorageSpec,
};
pub use boot::{Boot, BootStage};
pub use call::{Call, Urgency};
pub use driver::{Command, Driver, Gate, Permission, Power, Profile, Reading, Switch};
#[doc(hidden)]
pub use error::printable;
pub use error::{Error, ErrorKind};
pub use event_log::{LogEntry, Severity};
pub use identity::{Identity, InvalidUuid, SystemUuid};
pub use provider::Provider;
#[doc(hidden)]
pub use provider_id::ProviderId;
pub use registry::Registry;
#[doc(hidden)]
pub use spec::Setting;
pub use spec::{
    AgentOption, AzureLogin, Credentials, DeviceSpec, HostKeys, RateLimit, Scope, SpecError,
    SpecField, Trust,
};

/// In the order in which error messages list them.
const BACKENDS: &[backend::Backend] = &[
    redfish::BACKEND,
    ipmi::BACKEND,
    vsphere::BACKEND,
    libvirt::BACKEND,
    agent::BACKEND,
    ec2::BACKEND,
    gce::BACKEND,
    azure::BACKEND,
    snmp::BACKEND,
];
