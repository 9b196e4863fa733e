//! Keeps the records in etcd, where several gateways take turns to lead.
//!
//! Under the prefix:
//!
//! | Key | Holds |
//! |---|---|
//! | `format` | The format's number |
//! | `leader` | The leader's name, under its lease. The key's creation revision names the term. |
//! | `turn` | The number of the term's latest write |
//! | `records/KEY` | A record |
//! | `batch/N` | A part of a large commit |

mod batch;
mod candidate;
mod client;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod lock;
mod settings;
mod wire;
mod writer;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use fencegate_drivers::printable;
use parking_lot::Mutex;

pub use self::candidate::EtcdCandidate;
use self::client::{CALL_LIMIT, Client};
pub use self::settings::Settings;
use self::wire::{Call, Condition, Grant, Op, Pair, Range, Revoke, Txn};
use crate::engine::StoreError;
use crate::rules::{Changes, Records};

const PAGE_SIZE: i64 = 2000;
/// Few, because each part of a batch can be 512 KiB.
const PARTS_PER_PAGE: i64 = 8;
const PAGE_LIMIT: Duration = Duration::from_secs(10);

/// One state in one cluster. Clones share their connections.
#[derive(Clone)]
pub struct Etcd {
    client: Arc<Mutex<Arc<Client>>>,
    keys: Arc<Keys>,
    /// The revision of the newest write to the state that this process has made or seen.
    written: Arc<AtomicI64>,
    /// Why etcd refused the latest [`probe`](Self::probe_writes), if it did.
    alarm: Arc<Mutex<Option<StoreError>>>,
}

struct Keys {
    format: String,
    leader: String,
    turn: String,
    records: String,
    batch: String,
}

impl Etcd {
    /// It connects at the first call.
    pub fn new(settings: &Settings) -> Result<Self, StoreError> {
        let [format, leader, turn, records, batch] =
            ["format", "leader", "turn", "records", "batch"]
                .map(|name| format!("{}/{name}", settings.prefix));
        let client = Arc::new(Mutex::new(Arc::new(Client::new(settings)?)));
        let keys = Arc::new(Keys { format, leader, turn, records, batch });
        Ok(Self { client, keys, written: Arc::default(), alarm: Arc::default() })
    }

    /// Changes to new endpoints, certificates or a new login, if they work. The prefix stays.
    pub async fn adopt(&self, settings: &Settings) -> Result<(), StoreError> {
        let current = self.client();
        if current.settings != *settings {
            let next = current.successor(settings)?;
            next.call(&Range::one(&self.keys.format), CALL_LIMIT).await?;
            *self.client.lock() = Arc::new(next);
            tracing::info!("using the new settings for etcd");
        }
        Ok(())
    }

    /// The records of one revision.
    pub async fn read(&self) -> Result<Records, StoreError> {
        let found = self.call(&Range::one(&self.keys.format)).await?;
        let format = found.pairs.first().ok_or_else(|| {
            StoreError("etcd holds no state under this `prefix`. Check `state.etcd`".into())
        })?;
        check_format(&format.value)?;
        let revision = found.header.unwrap_or_default().revision;
        let mut records = self.list(&self.keys.records, PAGE_SIZE, revision).await?;
        for (key, value) in self.batch(revision).await? {
            match value {
                Some(value) => records.insert(key, value),
                None => records.remove(&key),
            };
        }
        Ok(records)
    }

    /// Finds out whether etcd would take a write, as it does not when it is out of space.
    ///
    /// etcd checks its quota, its alarms and the user's rights before a transaction's condition.
    /// So a write whose condition cannot hold shows all three, and changes nothing.
    pub async fn probe_writes(&self) {
        let never = Condition::created_at(&self.keys.turn, i64::MAX);
        let write = vec![Op::put(&self.keys.turn, "")];
        let probe = Txn { conditions: vec![never], then: write, otherwise: Vec::new() };
        if let Some(outcome) = self.client().accepts(&probe).await {
            *self.alarm.lock() = outcome.err();
        }
    }

    pub fn alarm(&self) -> Option<StoreError> {
        self.alarm.lock().clone()
    }

    /// Returns the new lease's id.
    pub async fn grant_lease(&self, seconds: i64) -> Result<i64, StoreError> {
        Ok(self.call(&Grant { seconds }).await?.id)
    }

    pub async fn revoke_lease(&self, id: i64) -> Result<(), StoreError> {
        self.call(&Revoke { id }).await.map(drop)
    }

    /// The changes of a large commit that is stored whole, but may not have been applied in full.
    async fn batch(&self, revision: i64) -> Result<Changes, StoreError> {
        batch::join(self.list(&self.keys.batch, PARTS_PER_PAGE, revision).await?.values())
    }

    /// The values under `folder`, by their keys without it. Revision 0 is the latest.
    async fn list(
        &self,
        folder: &str,
        limit: i64,
        revision: i64,
    ) -> Result<BTreeMap<String, Vec<u8>>, StoreError> {
        let mut all = BTreeMap::new();
        let mut range = Range { limit, revision, ..Range::under(folder) };
        loop {
            let page = self.client().call(&range, PAGE_LIMIT).await?;
            let next = page.pairs.last().map(|last| [&last.key[..], &[0]].concat());
            for pair in page.pairs {
                let name = pair.key.get(folder.len() + 1..).unwrap_or_default();
                all.insert(str::from_utf8(name).map_err(corrupt)?.to_owned(), pair.value);
            }
            match next.filter(|next| page.more && *next > range.key) {
                Some(next) => range.key = next,
                None if page.more => return Err(corrupt("its listing does not advance")),
                None => return Ok(all),
            }
        }
    }

    /// Every write changes the key `turn`. False if that is older than this process has seen it
    /// before, which means that etcd was restored from a backup.
    fn note_latest_write(&self, turn: Option<&Pair>) -> bool {
        let revision = turn.map_or(0, |turn| turn.mod_revision);
        self.written.fetch_max(revision, Ordering::Relaxed) <= revision
    }

    async fn call<C: Call>(&self, request: &C) -> Result<C::Reply, StoreError> {
        self.client().call(request, CALL_LIMIT).await
    }

    fn client(&self) -> Arc<Client> {
        Arc::clone(&self.client.lock())
    }
}

fn check_format(stated: &[u8]) -> Result<(), StoreError> {
    let number = String::from_utf8_lossy(stated).parse();
    super::check_format(number.map_err(|_| corrupt("it states no format"))?)
}

pub fn corrupt(cause: impl ToString) -> StoreError {
    StoreError(format!(
        "the state in etcd is corrupt ({}). It was not reset, because it may hold machines that \
         must stay off. Import a backup under a new `prefix`",
        printable(&cause.to_string())
    ))
}
