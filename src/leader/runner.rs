//! Starts and ends the terms in which this process leads.

use fencegate_proto::v1::fencing_service_server::SERVICE_NAME;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;
use tonic_health::ServingStatus;
use tonic_health::server::HealthReporter;

use super::leadership::{LeaderStatus, Leadership};
use crate::engine::{Clock, Gateway, Kdump, Store, StoreError};
use crate::inventory::Inventory;
use crate::rules::Records;

pub struct TermRunner {
    pub leadership: Leadership,
    /// Set if the process listens for kdump's messages.
    pub kdump: Option<Kdump>,
    /// What the next term starts from, unless there can be none. A term begins under this lock.
    inventory: Mutex<Option<Inventory>>,
    health: HealthReporter,
    draining: CancellationToken,
}

impl TermRunner {
    pub fn new(inventory: Inventory, health: HealthReporter, draining: CancellationToken) -> Self {
        Self {
            leadership: Leadership::default(),
            kdump: None,
            inventory: Mutex::new(Some(inventory)),
            health,
            draining,
        }
    }

    /// Takes up the stored state, and starts to answer calls.
    pub async fn begin_term(
        &self,
        store: Box<dyn Store>,
        records: Records,
    ) -> Result<(), StoreError> {
        {
            let mut next = self.inventory.lock();
            // Without a lease the lead cannot be lost, and a large inventory need not be kept twice.
            let inventory = if store.lease().is_some() { next.clone() } else { next.take() };
            let inventory = inventory.ok_or_else(|| StoreError("its one term has begun".into()))?;
            let clock = Clock::new(jiff::Timestamp::now);
            let gateway = Gateway::start(inventory, store, records, clock, self.kdump.clone())?;
            self.leadership.set(LeaderStatus::Leader(gateway));
        }
        self.report_health().await;
        Ok(())
    }

    /// For this term and the next. A leader says how many targets are new or changed.
    pub fn reconfigure(&self, new: Inventory) -> Option<usize> {
        let mut next = self.inventory.lock();
        if next.take().is_some() {
            *next = Some(new.clone());
        }
        let LeaderStatus::Leader(gateway) = self.leadership.status() else { return None };
        Some(gateway.reconfigure(new))
    }

    /// Stops answering calls, and ends all work of the term, if there is one.
    pub async fn step_down(&self, status: LeaderStatus) {
        let before = self.leadership.status();
        self.leadership.set(status);
        self.report_health().await;
        if let LeaderStatus::Leader(gateway) = before {
            gateway.stop().await;
        }
    }

    pub async fn report_health(&self) {
        let is_serving = self.leadership.gateway().is_ok() && !self.draining.is_cancelled();
        let status = if is_serving { ServingStatus::Serving } else { ServingStatus::NotServing };
        for service in ["", SERVICE_NAME] {
            self.health.set_service_status(service, status).await;
        }
    }
}
