//! Many simulated machines, each behind its own Redfish BMC on HTTPS.

use std::net::Ipv4Addr;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Instant;

use fencegate_sim::Tls;
use fencegate_sim::redfish::Builder;
use rustix::process::{Resource, getrlimit, setrlimit};
use serde_json::{Value, json};

use crate::support::{Api, Rack, free_port};

const FIRST_ADDRESS: Ipv4Addr = Ipv4Addr::new(127, 1, 0, 1);
/// For the connections to the BMCs.
const SPARE_DESCRIPTORS: usize = 4096;

pub struct Fleet {
    pub rack: Rack,
    tls: Tls,
}

pub fn name(n: usize) -> String {
    format!("node-{n}")
}

/// On P-256 and X25519, since the simulators' handshakes take the gateway's cores.
fn certificate() -> Tls {
    let key = rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap();
    let certificate = rcgen::CertificateParams::default().self_signed(&key).unwrap();
    Tls::new(certificate.der().to_vec(), key.serialize_der()).x25519_only()
}

impl Fleet {
    pub async fn new(count: usize) -> Self {
        Self::with(count, |bmc| bmc).await
    }

    /// Each BMC has a loopback address of its own, since there would not be ports enough.
    pub async fn with(count: usize, adjust: impl Fn(Builder) -> Builder) -> Self {
        let (mut limit, needed) = (getrlimit(Resource::Nofile), count + SPARE_DESCRIPTORS);
        assert!(
            limit.maximum.is_none_or(|most| most >= needed as u64),
            "needs ulimit -Hn {needed}"
        );
        limit.current = limit.maximum;
        setrlimit(Resource::Nofile, limit).unwrap();

        let (tls, port) = (certificate(), free_port());
        let next = AtomicU32::new(FIRST_ADDRESS.to_bits());
        let address = || Ipv4Addr::from_bits(next.fetch_add(1, Ordering::Relaxed));
        let rack = Rack::with(count, |bmc| adjust(bmc.tls(&tls).listen((address(), port).into())));
        Self { rack: rack.await, tls }
    }

    /// Every timing and limit is the default, but the budget lets all be off.
    pub fn config(&self) -> Value {
        let mut config = self.rack.config();
        config["defaults"] = json!({});
        config["budgets"] = json!([{"maxOff": "100%"}]);
        for target in config["targets"].as_array_mut().unwrap() {
            target["devices"][0]["tls"] = json!({"pin": self.tls.pin()});
        }
        config
    }

    /// Fences a running machine, checks the truth, and gives the seconds since `start`.
    pub async fn fence(&self, api: &Api, n: usize, hold: &str, start: Instant) -> f64 {
        assert!(self.rack.machines[n].is_on());
        api.fence(&name(n), hold).await.unwrap();
        assert!(!self.rack.machines[n].is_on(), "a false off of {}", name(n));
        start.elapsed().as_secs_f64()
    }

    /// Drops the hold, and presses the power button.
    pub async fn revive(&self, api: &Api, n: usize, hold: &str) {
        api.release(&name(n), hold).await.unwrap();
        self.rack.machines[n].set_on(true);
    }
}
