//! Connects the client commands, the status page and the controller to a gateway.

mod address;
pub mod barriers;
mod diagnosis;
pub mod kubernetes;
pub mod problem;
mod tls;
pub mod words;

use std::error::Error as _;
use std::path::PathBuf;
use std::time::Duration;

use fencegate_proto::v1::fencing_service_client::FencingServiceClient;
use tokio::sync::Mutex;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::{Channel, ClientTlsConfig};
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::health_client::HealthClient;

pub use address::Address;
use diagnosis::Diagnosis;
pub use diagnosis::root_cause;

use crate::hedge::Hedge;
use crate::telemetry::Propagation;

/// How long to wait for a gateway.
struct Timeouts {
    /// Covers the name look-up, the handshakes and a first answer.
    connect: Duration,
    /// How long one gateway may take before the next is tried too.
    head_start: Duration,
    /// A fence can be silent for minutes, so only pings tell a dead gateway from a busy one.
    ping_interval: Duration,
    ping: Duration,
}

const ONE_GATEWAY: Timeouts = Timeouts {
    connect: Duration::from_secs(5),
    head_start: Duration::from_secs(5),
    ping_interval: Duration::from_secs(5),
    ping: Duration::from_secs(10),
};
/// Connecting may take as long as a takeover. A silent leader is given up after about the time
/// that a standby needs to replace it.
const SEVERAL_GATEWAYS: Timeouts = Timeouts {
    connect: Duration::from_secs(10),
    head_start: Duration::from_millis(400),
    ping_interval: Duration::from_secs(1),
    ping: Duration::from_secs(3),
};

pub const DEFAULT_GATEWAY: &str = "unix:fencegate.sock";

/// Cheap to clone; clones share one connection.
pub type Client = FencingServiceClient<InterceptedService<Channel, Propagation>>;

// Which gateway to call, and as whom.
#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Connection")]
pub struct GatewayArgs {
    /// unix:PATH or https://HOST:PORT; of several, comma-separated, the leader is used
    #[arg(
        long,
        env = "FENCEGATE_GATEWAY",
        value_name = "ADDRESS",
        value_delimiter = ',',
        default_value = DEFAULT_GATEWAY
    )]
    pub gateway: Vec<Address>,
    /// The authority that signed the gateway's certificate (for https)
    #[arg(long, env = "FENCEGATE_CA", value_name = "FILE")]
    pub ca: Option<PathBuf>,
    /// This client's certificate (for https)
    #[arg(long, env = "FENCEGATE_CERT", value_name = "FILE")]
    pub cert: Option<PathBuf>,
    /// The private key of that certificate (for https)
    #[arg(long, env = "FENCEGATE_KEY", value_name = "FILE")]
    pub key: Option<PathBuf>,
}

/// Why there is no connection. No call was sent.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}; {remedy}")]
pub struct ConnectError {
    pub message: String,
    pub remedy: String,
    /// The flags or their files are wrong, so trying again cannot help.
    pub wrong_call: bool,
}

/// Whichever of several gateways leads.
///
/// [`client`](Self::client) connects when first asked and then reuses the connection. When a
/// call fails for a reason that is the gateway's own (no `Failure` in the status,
/// `SHUTTING_DOWN`, `NOT_LEADER`), call [`disconnect`](Self::disconnect) before the next.
pub struct Gateway {
    args: GatewayArgs,
    /// The certificates as first read. They are used if the files later cannot be.
    tls: Option<tls::Credentials>,
    connection: Mutex<Option<Client>>,
}

impl Gateway {
    /// Checks the flags and their files. It contacts nothing, and needs no runtime.
    pub fn new(args: GatewayArgs) -> Result<Self, ConnectError> {
        Ok(Self { tls: tls::load(&args)?, args, connection: Mutex::default() })
    }

    pub fn args(&self) -> &GatewayArgs {
        &self.args
    }

    /// None without TLS.
    pub fn expiries(&self) -> &[crate::certs::Expiry] {
        self.tls.as_ref().map_or(&[], |tls| &tls.expiries)
    }

    /// Whether another gateway could answer in place of one that has gone.
    pub fn has_standby(&self) -> bool {
        self.args.gateway.len() > 1
    }

    /// A client of the gateway that is serving.
    pub async fn client(&self) -> Result<Client, ConnectError> {
        let mut connection = self.connection.lock().await;
        match &*connection {
            Some(client) => Ok(client.clone()),
            None => Ok(connection.insert(self.connect().await?.1).clone()),
        }
    }

    /// Makes the next [`client`](Self::client) go through the list anew. Calls in flight go on.
    pub fn disconnect(&self) {
        // Whoever has the lock for long is already connecting anew.
        if let Ok(mut connection) = self.connection.try_lock() {
            *connection = None;
        }
    }

    /// A new connection to the gateway that is serving, and that one's address.
    pub async fn connect(&self) -> Result<(&Address, Client), ConnectError> {
        // Read each time, so that a long-running caller picks up renewed certificates.
        let tls = tls::load(&self.args).unwrap_or_else(|_| self.tls.clone()).map(|tls| tls.config);
        let addresses = &self.args.gateway;
        let timeouts = if self.has_standby() { &SEVERAL_GATEWAYS } else { &ONE_GATEWAY };
        let Timeouts { connect: limit, head_start, .. } = *timeouts;
        let hedge = Hedge { servers: addresses.len(), first: 0, head_start, limit };
        let attempt = |index: usize| open(&addresses[index], tls.as_ref(), timeouts);
        let should_give_up = |diagnoses: &[Option<Diagnosis>]| {
            let may_come_to_lead = |it: &Diagnosis| it.is_standby && self.has_standby();
            !diagnoses.iter().any(|diagnosis| diagnosis.as_ref().is_none_or(may_come_to_lead))
        };
        let diagnoses = match hedge.first_answer(attempt, should_give_up).await {
            Ok((index, channel)) => {
                let client = FencingServiceClient::with_interceptor(channel, Propagation);
                return Ok((&addresses[index], client));
            }
            Err(diagnoses) => diagnoses,
        };
        let (mut messages, mut remedies) = (Vec::new(), Vec::new());
        for (address, diagnosis) in addresses.iter().zip(diagnoses) {
            let Diagnosis { cause, remedy, .. } = diagnosis.unwrap_or(Diagnosis::silence(limit));
            messages.push(format!("cannot reach the gateway at {address}: {cause}"));
            if !remedies.contains(&remedy) {
                remedies.push(remedy);
            }
        }
        let (message, remedy) = (messages.join("; "), remedies.join("; "));
        Err(ConnectError { message, remedy, wrong_call: false })
    }
}

async fn open(
    address: &Address,
    tls: Option<&ClientTlsConfig>,
    timeouts: &Timeouts,
) -> Result<Channel, Diagnosis> {
    let diagnose = |error| Diagnosis::of(address, &error);
    let mut endpoint = address
        .endpoint()
        .map_err(diagnose)?
        .connect_timeout(timeouts.connect)
        .http2_keep_alive_interval(timeouts.ping_interval)
        .keep_alive_timeout(timeouts.ping)
        .keep_alive_while_idle(true);
    if let (Address::Https(_), Some(tls)) = (address, tls) {
        endpoint = endpoint.tls_config(tls.clone()).map_err(diagnose)?;
    }
    let channel = endpoint.connect().await.map_err(diagnose)?;
    // TLS 1.3 refuses a client only after the handshake, and the kernel accepts connections for
    // a frozen process. One round trip finds both before a call that changes something is sent.
    match HealthClient::new(channel.clone()).check(HealthCheckRequest::default()).await {
        Ok(reply) if reply.get_ref().status() != ServingStatus::Serving => {
            Err(Diagnosis::not_serving())
        }
        Err(status) if status.source().is_some() => Err(Diagnosis::of(address, &status)),
        // If the gateway itself refused, it will give its reason to the real call.
        Ok(_) | Err(_) => Ok(channel),
    }
}
