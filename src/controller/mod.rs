//! The Kubernetes controller: it finds dead nodes, has the gateway prove them
//! off, and frees their pods and volumes.
//!
//! [`rules`] decides, and touches nothing. [`pass`] does what it says, through
//! [`cluster`] and [`gateway`]. [`term`] is one leader's work: it caches the
//! cluster and starts a pass for each node that needs one.

pub(crate) mod cluster;
pub(crate) mod crd;
pub(crate) mod fenceability;
pub(crate) mod gateway;
pub(crate) mod leader;
pub(crate) mod metrics;
pub(crate) mod news;
pub(crate) mod pass;
mod policy_status;
pub(crate) mod probe;
pub(crate) mod prober;
mod renewal;
pub(crate) mod rules;
mod standby;
pub(crate) mod term;
pub(crate) mod transport;
pub(crate) mod watches;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use futures::FutureExt;
use tokio::net::TcpListener;
use tokio::sync::Notify;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

#[cfg(any(test, fuzzing))]
pub use crd::Span;
pub use crd::definitions;

use crate::client;
use crate::notify::{Notifier, Source};

// The flags of `fencegate controller`, apart from those that name the gateway.
#[derive(Clone, Debug, clap::Args)]
pub struct Options {
    /// Where the leader's Lease and the controller's own NodeFences go [default: the pod's or the
    /// kubeconfig's namespace]
    #[arg(long, value_name = "NAME")]
    namespace: Option<String>,
    /// The node that the controller runs on, which it never fences
    #[arg(long, env = "NODE_NAME", value_name = "NAME")]
    node_name: Option<String>,
    /// Serve /metrics, /healthz and /readyz at this address
    #[arg(long, value_name = "IP:PORT")]
    metrics: Option<SocketAddr>,
    /// Tell of incidents to the webhooks under `notify` in this YAML file
    #[arg(long, value_name = "FILE")]
    notify: Option<PathBuf>,
}

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error("cannot find the cluster: {0}; set KUBECONFIG, or run the controller in a pod")]
    NoCluster(String),
    #[error("cannot serve metrics at {0}: {1}; choose another --metrics address")]
    Metrics(SocketAddr, std::io::Error),
    #[error(
        "the controller runs in a pod and does not know on which node, so it could fence its own; \
         set NODE_NAME from spec.nodeName"
    )]
    NoNodeName,
}

/// What all terms share.
pub(crate) struct Controller {
    pub cluster: cluster::Cluster,
    pub gateway: gateway::Gateway,
    pub metrics: metrics::Metrics,
    pub prober: prober::Prober,
    pub notifier: Notifier,
    pub own_node: Option<String>,
    /// The zero of the rules' monotonic clock.
    pub started: Instant,
    pub wall_clock: fn() -> jiff::Timestamp,
}

/// Stands for election, and works while it leads, until `stop`.
pub async fn run(
    options: Options,
    gateway: client::Gateway,
    reload_requests: Arc<Notify>,
    stop: impl Future<Output = ()>,
) -> Result<(), StartError> {
    let own_node = options.node_name.filter(|name| !name.is_empty());
    let is_set = |variable| std::env::var_os(variable).is_some();
    if own_node.is_none() && is_set("KUBERNETES_SERVICE_HOST") && !is_set("KUBECONFIG") {
        return Err(StartError::NoNodeName);
    }
    let client = kube::Client::try_default().await;
    let client = client.map_err(|error| StartError::NoCluster(error.to_string()))?;
    let namespace = options.namespace.unwrap_or_else(|| client.default_namespace().into());
    let identity = leader::identity(own_node.as_deref());

    let mut election = leader::Election::new(client.clone(), &namespace, &identity);
    let (metrics, mut registry) = metrics::Metrics::new();
    let (started, descriptors) = (Instant::now(), crate::server::raise_descriptor_limit());
    let prober = prober::Prober::new(started, descriptors, &mut registry);
    let transport = transport::Grpc::new(gateway);
    let renewal = renewal::follow(&transport, &mut registry, reload_requests);
    let _renewal = AbortOnDropHandle::new(tokio::spawn(renewal.boxed()));
    let notifier = Notifier::new(Source::Controller);
    metrics.register_troubles(&mut registry, &notifier);
    let receivers = news::follow(options.notify, &notifier, &mut registry);
    let _receivers = receivers.map(|it| AbortOnDropHandle::new(tokio::spawn(it.boxed())));
    let mut _exporter = None;
    if let Some(address) = options.metrics {
        let listener = TcpListener::bind(address).await;
        let listener = listener.map_err(|error| StartError::Metrics(address, error))?;
        let serving = crate::metrics::serve(listener, Arc::new(registry), election.readiness());
        _exporter = Some(AbortOnDropHandle::new(tokio::spawn(serving.boxed())));
    }

    tracing::info!("standing for leader in namespace {namespace} as {identity}");
    let controller = Arc::new(Controller {
        cluster: cluster::Cluster::new(client, namespace, &identity),
        gateway: gateway::Gateway::new(transport),
        metrics,
        prober,
        notifier,
        own_node,
        started,
        wall_clock: jiff::Timestamp::now,
    });
    let terms = async {
        loop {
            let deadline = tokio::select! {
                deadline = election.win(|node| standby::until_off(&controller, node)) => deadline,
                never = standby::probe_nodes(&controller) => match never {},
            };
            tracing::info!("leading");
            tokio::select! {
                () = election.keep(&deadline) => {}
                () = term::run(Arc::clone(&controller), Arc::clone(&deadline)) => {}
            }
            controller.metrics.stand_by();
            controller.notifier.stand_by();
            tracing::warn!("no longer the leader; doing nothing until elected again");
        }
    };
    tokio::select! {
        () = terms => {}
        () = stop => {}
    }
    election.resign().await;
    controller.notifier.flush().await;
    Ok(())
}
