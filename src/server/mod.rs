//! A running gateway: the store, the engine and the listeners, started and stopped together.

mod connection;
mod connections;
mod gauges;
mod kdump;
mod listeners;
mod news;
mod reload;

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use rustix::process::{Resource, getrlimit, setrlimit};
use tokio::net::TcpListener;
use tokio::sync::Notify;
use tokio::task::JoinHandle;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tonic::service::Routes;

use self::connections::{Connections, Limits};
use self::listeners::{Accepted, SocketFile, TlsPort};
use self::news::News;
use self::reload::{Access, Reloader, RestartKeys};
use crate::api::{Admission, Api, CallCounts};
use crate::config::{Config, Listen};
use crate::engine::StoreError;
use crate::leader::{Election, LeaderStatus, TermRunner};
use crate::notify::{Notifier, Source};
use crate::rules::{MAX_TIMEOUT, Records};
use crate::store::etcd::Etcd;
use crate::store::kubernetes::Cluster;
use crate::store::shared::SharedStore;
use crate::store::{FolderStore, Location, OpenError};

/// How long calls in flight get at a stop. It is short because nothing can be fenced meanwhile,
/// and a stored fence resumes anyway.
const DRAIN_LIMIT: Duration = Duration::from_secs(5);
/// The same with a shared store, where a standby is waiting to take over.
const HANDOVER_DRAIN_LIMIT: Duration = Duration::from_millis(500);
/// For the replies to calls that were cut short.
const LAST_REPLY_LIMIT: Duration = Duration::from_secs(1);
const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(30);
const MAX_CALLS_PER_CONNECTION: u32 = 4096;

/// Why a gateway could not start. It prints as cause and remedy.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct StartError(String);

impl From<OpenError> for StartError {
    fn from(error: OpenError) -> Self {
        Self(error.to_string())
    }
}

impl From<StoreError> for StartError {
    fn from(error: StoreError) -> Self {
        Self(error.0)
    }
}

fn cannot_listen(address: impl fmt::Display, cause: impl fmt::Display) -> StartError {
    StartError(format!(
        "cannot listen on {address}: {cause}. Free the address, or configure another"
    ))
}

enum Listener {
    Unix(SocketFile),
    Tls(TlsPort),
}

enum OpenStore {
    Folder(PathBuf, FolderStore, Records),
    Shared(SharedStore),
}

impl OpenStore {
    fn open(location: &Location) -> Result<Self, StartError> {
        Ok(match location {
            Location::Folder(folder) => {
                let (store, records) = FolderStore::open(folder)?;
                Self::Folder(folder.clone(), store, records)
            }
            Location::Etcd(settings) => Self::Shared(SharedStore::Etcd(Etcd::new(settings)?)),
            Location::Kubernetes { namespace } => {
                Self::Shared(SharedStore::Kubernetes(Cluster::new(namespace)?))
            }
        })
    }
}

/// A gateway that is serving.
pub struct Server {
    runner: Arc<TermRunner>,
    news: Arc<News>,
    addresses: Vec<Listen>,
    draining: CancellationToken,
    tasks: TaskTracker,
    /// With a shared store: the running [`Election`], and what ends it.
    election: Option<(JoinHandle<()>, CancellationToken)>,
}

impl Server {
    /// Opens the store, resumes its fences and starts to serve. It reloads the
    /// configuration when a file changes, and at each of `reload_requests`.
    pub async fn start(config: Config, reload_requests: Arc<Notify>) -> Result<Self, StartError> {
        let limits = Limits::within(raise_descriptor_limit());
        // The store's lock comes first, so that a second gateway touches nothing of the first.
        let store = OpenStore::open(&config.state)?;
        let (restart_keys, access) = (RestartKeys::of(&config), Access::new(&config));
        let (addresses, listeners) = bind(&config, &access, &limits).await?;
        let metrics = match config.metrics {
            Some(at) => Some(TcpListener::bind(at).await.map_err(|e| cannot_listen(at, e))?),
            None => None,
        };
        let targets = config.inventory.targets.len();
        let (health, health_service) = tonic_health::server::health_reporter();
        let (draining, tasks): (CancellationToken, _) = Default::default();
        let mut runner = TermRunner::new(config.inventory, health, draining.clone());
        if let Some(at) = config.kdump {
            runner.kdump = Some(kdump::listen(at, &draining).await?);
        }
        let runner = Arc::new(runner);
        let notifier = Notifier::new(Source::Gateway);
        notifier.configure(config.notify);
        let news = News::new(notifier.clone(), runner.leadership.clone());
        let etcd = match &store {
            OpenStore::Shared(SharedStore::Etcd(etcd)) => Some(etcd.clone()),
            _ => None,
        };
        let election = match store {
            OpenStore::Folder(folder, store, records) => {
                let began = runner.begin_term(Box::new(store), records).await;
                began.map_err(|error| OpenError::corrupt(&folder, error))?;
                None
            }
            OpenStore::Shared(store) => {
                runner.report_health().await;
                let stop = CancellationToken::new();
                let election = Election::new(Arc::clone(&runner), store, stop.clone());
                Some((tokio::spawn(election.run().boxed()), stop))
            }
        };

        let (leadership, callers) = (runner.leadership.clone(), access.callers.clone());
        let reloader = Reloader::new(
            &config.source,
            restart_keys,
            access,
            Arc::clone(&runner),
            etcd,
            notifier,
        );
        let server = Self { runner, news, addresses, draining, tasks, election };
        let following = Arc::clone(&server.news).follow();
        server.run_until_stopping(following.boxed());
        let calls = CallCounts::default();
        if let Some(listener) = metrics {
            let mut registry = gauges::registry(&leadership, &calls, &server.news);
            reloader.register(&mut registry);
            let leadership = leadership.clone();
            let readiness = move || gauges::readiness(&leadership);
            let serving = crate::metrics::serve(listener, Arc::new(registry), readiness);
            server.run_until_stopping(serving.boxed());
        }
        let api = Api::service(leadership, server.draining.clone(), calls);
        let routes = with_reflection(Routes::new(api).add_service(health_service))
            .map_err(|error| StartError(format!("cannot serve reflection: {error}")))?;
        let reloading = crate::reload::follow(reloader, config.source.files, reload_requests);
        server.run_until_stopping(reloading.boxed());
        let service = Admission::new(callers.clone(), routes);
        let open = Connections::new(limits, callers);
        for listener in listeners {
            match listener {
                Listener::Unix(socket) => server.serve(socket.connections(open.clone()), &service),
                Listener::Tls(port) => server.serve(port.connections(open.clone()), &service),
            }
        }
        for address in server.addresses() {
            tracing::info!(targets, "listening on {}", describe(address));
        }
        Ok(server)
    }

    fn run_until_stopping(&self, work: BoxFuture<'static, ()>) {
        self.tasks.spawn(self.draining.clone().run_until_cancelled_owned(work));
    }

    /// Where it listens, with any port 0 resolved.
    pub fn addresses(&self) -> &[Listen] {
        &self.addresses
    }

    /// Drains the calls in flight, logs out of the devices and closes the store.
    pub async fn stop(self) {
        self.draining.cancel();
        self.runner.report_health().await;
        self.tasks.close();
        let limit = if self.election.is_some() { HANDOVER_DRAIN_LIMIT } else { DRAIN_LIMIT };
        if timeout(limit, self.tasks.wait()).await.is_err() {
            tracing::info!(
                "ending the calls that are left; stored fences resume at the next start or leader"
            );
        }
        self.news.look();
        if let Some((election, stop)) = self.election {
            stop.cancel();
            election.await.ok();
        }
        self.runner.step_down(LeaderStatus::Unable("it is stopping".into())).await;
        timeout(LAST_REPLY_LIMIT, self.tasks.wait()).await.ok();
        self.news.notifier.flush().await;
    }

    fn serve(&self, connections: Accepted, service: &Admission) {
        let serving = tonic::transport::Server::builder()
            .http2_keepalive_interval(Some(KEEPALIVE_INTERVAL))
            .max_concurrent_streams(MAX_CALLS_PER_CONNECTION)
            // Ends a call whose request never arrives whole.
            .timeout(MAX_TIMEOUT + Duration::from_secs(60))
            .serve_with_incoming_shutdown(
                service.clone(),
                connections,
                self.draining.clone().cancelled_owned(),
            );
        self.tasks.spawn(async move {
            if let Err(error) = serving.await {
                tracing::error!("a listener has failed: {error}");
            }
        });
    }
}

async fn bind(
    config: &Config,
    access: &Access,
    limits: &Limits,
) -> Result<(Vec<Listen>, Vec<Listener>), StartError> {
    let ports = config.listen.iter().filter(|address| matches!(address, Listen::Tcp(_))).count();
    let handshakes = limits.handshakes.div_ceil(ports.max(1));
    let mut bound = Vec::new();
    for address in &config.listen {
        let refused = |cause| cannot_listen(describe(address), cause);
        bound.push(match (address, &access.tls) {
            (Listen::Unix(path), _) => {
                (address.clone(), Listener::Unix(SocketFile::bind(path).await.map_err(refused)?))
            }
            (Listen::Tcp(at), Some(tls)) => {
                let listener = TcpListener::bind(at).await.map_err(refused)?;
                let address = Listen::Tcp(listener.local_addr().map_err(refused)?);
                (address, Listener::Tls(TlsPort::new(listener, tls.subscribe(), handshakes)))
            }
            (Listen::Tcp(at), None) => return Err(cannot_listen(at, "TCP needs `tls`")),
        });
    }
    Ok(bound.into_iter().unzip())
}

fn describe(address: &Listen) -> String {
    match address {
        Listen::Unix(path) => format!("unix:{}", path.display()),
        Listen::Tcp(address) => format!("https://{address}"),
    }
}

/// Both versions, since clients differ in which they ask for.
fn with_reflection(routes: Routes) -> Result<Routes, tonic_reflection::server::Error> {
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(fencegate_proto::v1::FILE_DESCRIPTOR_SET)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
            .register_encoded_file_descriptor_set(tonic_types::pb::FILE_DESCRIPTOR_SET)
    };
    Ok(routes.add_service(reflection().build_v1()?).add_service(reflection().build_v1alpha()?))
}

/// Each call to a device and each probe of a node takes a descriptor, and the usual soft limit
/// is only 1,024. Returns the limit that is then in force.
pub(crate) fn raise_descriptor_limit() -> u64 {
    let mut limit = getrlimit(Resource::Nofile);
    limit.current = limit.maximum;
    setrlimit(Resource::Nofile, limit).ok();
    getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX)
}
