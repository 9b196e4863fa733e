//! Puts a changed configuration into force, or keeps the last good one.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use fencegate_drivers::Registry;
use futures::FutureExt;
use parking_lot::Mutex;
use prometheus_client::metrics::gauge::Gauge;
use tokio::sync::watch;
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use crate::access::Client;
use crate::api::Callers;
use crate::certs::ExpiryGauges;
use crate::config::{Census, Config, ConfigError, KnownTargets, Listen, ServerTls, Source};
use crate::leader::TermRunner;
use crate::notify::Notifier;
use crate::reload::{Reload, Watched};
use crate::store::Location;
use crate::store::etcd::{Etcd, Settings};

const ETCD_RETRY_PAUSE: Duration = Duration::from_secs(2);

/// The keys that only a restart applies, as they were at the start.
pub struct RestartKeys {
    listen: Vec<Listen>,
    metrics: Option<SocketAddr>,
    kdump: Option<SocketAddr>,
    state: Location,
}

impl RestartKeys {
    pub fn of(config: &Config) -> Self {
        Self {
            listen: config.listen.clone(),
            metrics: config.metrics,
            kdump: config.kdump,
            state: config.state.clone(),
        }
    }

    fn warn_of_changes(&self, config: &Config) {
        for (key, is_same) in [
            ("listen", self.listen == config.listen),
            ("metrics", self.metrics == config.metrics),
            ("kdump", self.kdump == config.kdump),
            ("state", self.state.is_same_state(&config.state)),
        ] {
            if !is_same {
                tracing::warn!("`{key}` has changed, but keeps its old value until a restart");
            }
        }
    }
}

/// Who may call, and the certificates that the ports show and ask for.
pub struct Access {
    pub callers: Callers,
    /// A reload can replace the certificates but not remove them, since the ports stay open.
    pub tls: Option<watch::Sender<ServerTls>>,
    expiries: ExpiryGauges,
}

impl Access {
    pub fn new(config: &Config) -> Self {
        let (callers, expiries) = Default::default();
        let access = Self { callers, tls: config.tls.clone().map(watch::Sender::new), expiries };
        access.replace(config.clients.clone(), None);
        access
    }

    fn replace(&self, clients: Vec<Client>, new: Option<ServerTls>) {
        let tls = self.tls.as_ref().map(|tls| {
            new.map(|new| tls.send_replace(new));
            tls.borrow().clone()
        });
        tls.iter().for_each(|tls| self.expiries.show(&tls.expiries));
        self.callers.replace(clients, tls.map(|tls| tls.verifier));
    }
}

pub struct Reloader {
    path: PathBuf,
    /// The drivers of the configuration in force. A reload keeps those that are unchanged.
    drivers: Registry,
    census: Census,
    targets: KnownTargets,
    restart_keys: RestartKeys,
    access: Access,
    runner: Arc<TermRunner>,
    /// The store, if it is etcd.
    etcd: Option<Etcd>,
    /// The task that keeps trying new settings for etcd.
    adoption: Option<AbortOnDropHandle<()>>,
    status: ReloadStatus,
    notifier: Notifier,
}

/// Whether all of the configuration on disk is in force.
#[derive(Clone, Default)]
struct ReloadStatus {
    faults: Arc<Mutex<Faults>>,
    successful: Gauge,
}

#[derive(Default)]
struct Faults {
    in_file: bool,
    with_etcd: bool,
}

impl ReloadStatus {
    fn update(&self, change: impl FnOnce(&mut Faults)) {
        let mut faults = self.faults.lock();
        change(&mut faults);
        self.successful.set(i64::from(!faults.in_file && !faults.with_etcd));
    }
}

impl Reloader {
    pub fn new(
        source: &Source,
        restart_keys: RestartKeys,
        access: Access,
        runner: Arc<TermRunner>,
        etcd: Option<Etcd>,
        notifier: Notifier,
    ) -> Self {
        let (path, drivers) = (source.path.clone(), source.registry.clone());
        let census = source.census.clone();
        let status = ReloadStatus::default();
        status.successful.set(1);
        Self {
            path,
            drivers,
            census,
            targets: source.targets.clone(),
            restart_keys,
            access,
            runner,
            etcd,
            adoption: None,
            status,
            notifier,
        }
    }

    pub fn register(&self, metrics: &mut prometheus_client::registry::Registry) {
        let help = "0 while a rejected configuration leaves the last good one in force";
        metrics.register("config_last_reload_successful", help, self.status.successful.clone());
        self.access.expiries.register(metrics);
    }
}

impl Reload for Reloader {
    type Loaded = Result<Config, ConfigError>;

    fn load(&self, files: &mut Watched) -> Self::Loaded {
        Config::load_in(&self.path, self.drivers.successor(), self.targets.clone(), files)
    }

    fn apply(&mut self, loaded: Self::Loaded) {
        let config = match loaded {
            Ok(config) => config,
            Err(error) => {
                self.status.update(|faults| faults.in_file = true);
                return tracing::error!("keeping the last good configuration: {error}");
            }
        };
        config.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
        self.restart_keys.warn_of_changes(&config);
        let losses = config.source.census.losses_since(&self.census);
        losses.iter().for_each(|loss| tracing::warn!("{loss}"));
        self.census = config.source.census;
        self.targets = config.source.targets;
        self.drivers = config.source.registry;
        self.drivers.take_over();
        self.access.replace(config.clients, config.tls);
        self.notifier.configure(config.notify);
        let targets = config.inventory.targets.len();
        let changed = self.runner.reconfigure(config.inventory);
        if let (Some(etcd), true) =
            (&self.etcd, self.restart_keys.state.is_same_state(&config.state))
            && let Location::Etcd(settings) = config.state
        {
            let adoption = adopt(etcd.clone(), *settings, self.status.clone());
            self.adoption = Some(AbortOnDropHandle::new(tokio::spawn(adoption.boxed())));
        }
        self.status.update(|faults| faults.in_file = false);
        tracing::info!(targets, changed, "reloaded the configuration");
    }
}

/// Tries new settings until they work, and keeps the old ones meanwhile: a typo must not cost the
/// lead, and a new password may reach the file before it reaches etcd.
async fn adopt(etcd: Etcd, settings: Settings, status: ReloadStatus) {
    let mut is_logged = false;
    while let Err(error) = etcd.adopt(&settings).await {
        status.update(|faults| faults.with_etcd = true);
        if !std::mem::replace(&mut is_logged, true) {
            tracing::error!("keeping the old `state.etcd` until the new one works: {error}");
        }
        sleep(ETCD_RETRY_PAUSE).await;
    }
    status.update(|faults| faults.with_etcd = false);
}
