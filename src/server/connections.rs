//! Shares a fixed number of connections among the clients, to leave descriptors for devices.

use std::collections::{BTreeMap, HashMap};
use std::num::NonZeroU32;
use std::sync::Arc;

use fencegate_proto::v1::{ErrorReason, Failure};
use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::sync::CancellationToken;

use super::connection::{Connection, Socket};
use crate::access::{Client, Role};
use crate::api::{Callers, Chain, Peer};
use crate::views::failure;

const WARNINGS_PER_MINUTE: NonZeroU32 = NonZeroU32::new(6).unwrap();

/// Together they come to about a fifth of the open files. Under the usual limit of 1,024, that
/// fits in the 256 that the drivers leave alone.
#[derive(Clone, Copy)]
pub struct Limits {
    total: usize,
    per_client: usize,
    /// Connections over a limit, which stay open for a moment to be told so.
    refused: usize,
    pub handshakes: usize,
}

impl Limits {
    pub fn within(open_files: u64) -> Self {
        let part = |divisor: u64, most: u64| (open_files / divisor).clamp(2, most) as usize;
        let total = part(8, 4096);
        let per_client = (total * 3 / 4).min(256);
        Self { total, per_client, refused: part(64, 256), handshakes: part(16, 256) }
    }
}

/// The open connections of all listeners.
#[derive(Clone)]
pub struct Connections {
    callers: Callers,
    table: Arc<Mutex<Table>>,
    /// An evicted connection leaves the table at once, but keeps its permit until it has closed.
    descriptors: Arc<Semaphore>,
    warnings: Arc<DefaultDirectRateLimiter>,
}

impl Connections {
    pub fn new(limits: Limits, callers: Callers) -> Self {
        Self {
            callers,
            table: Arc::new(Mutex::new(Table::new(limits))),
            descriptors: Arc::new(Semaphore::new(limits.total + limits.refused)),
            warnings: Arc::new(RateLimiter::direct(Quota::per_minute(WARNINGS_PER_MINUTE))),
        }
    }

    /// Gives a new connection its place. If it is over a limit, all of its calls are refused.
    pub async fn add(&self, io: Box<dyn Socket>, chain: Option<Chain>) -> Connection {
        let owner = Owner::of(self.callers.client_of(chain.as_ref()));
        let evict = CancellationToken::new();
        let (id, verdict) = self.table.lock().add(&owner, evict.clone());
        let (warning, refusal) = match verdict {
            Verdict::Admitted => (None, None),
            Verdict::InPlaceOf(other) => {
                let (old, new) = (other.name, &owner.name);
                (Some(format!("closed a connection of {old} to make room for {new}")), None)
            }
            Verdict::Refused(why) => (Some(format!("refused: {}", why.message)), Some(why)),
        };
        if let Some(warning) = warning.filter(|_| self.warnings.check().is_ok()) {
            tracing::warn!("{warning}");
        }
        let mut slot = Slot { table: Arc::clone(&self.table), owner, id, permit: None };
        slot.permit = Arc::clone(&self.descriptors).acquire_owned().await.ok();
        Connection::new(io, Peer { chain, refusal }, evict, slot)
    }
}

/// Takes its connection out of the table when it is dropped.
struct Slot {
    table: Arc<Mutex<Table>>,
    owner: Owner,
    id: u64,
    permit: Option<OwnedSemaphorePermit>,
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.table.lock().remove(&self.owner, self.id);
    }
}

/// The client of a connection, as it was configured when it connected.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Owner {
    name: String,
    rank: Rank,
}

/// The lower rank gives way when all connections are taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Rank {
    Unlisted,
    Viewer,
    MayFence,
}

impl Owner {
    fn of(client: Option<Client>) -> Self {
        match client {
            Some(Client { name, role: Role::Viewer, .. }) => Self { name, rank: Rank::Viewer },
            Some(Client { name, .. }) => Self { name, rank: Rank::MayFence },
            None => Self { name: "(unlisted)".into(), rank: Rank::Unlisted },
        }
    }
}

enum Verdict {
    Admitted,
    /// Admitted, and a connection of this other client is closed for it.
    InPlaceOf(Owner),
    Refused(Box<Failure>),
}

/// What closes each connection, by its id. Ids rise with time.
type Open = BTreeMap<u64, CancellationToken>;

struct Table {
    limits: Limits,
    admitted: HashMap<Owner, Open>,
    refused: Open,
    last_id: u64,
}

impl Table {
    fn new(limits: Limits) -> Self {
        Self { limits, admitted: HashMap::new(), refused: Open::new(), last_id: 0 }
    }

    fn add(&mut self, owner: &Owner, evict: CancellationToken) -> (u64, Verdict) {
        self.last_id += 1;
        let verdict = self.make_room(owner);
        if let Verdict::Refused(_) = verdict {
            if self.refused.len() >= self.limits.refused {
                close_oldest(&mut self.refused);
            }
            self.refused.insert(self.last_id, evict);
        } else {
            self.admitted.entry(owner.clone()).or_default().insert(self.last_id, evict);
        }
        (self.last_id, verdict)
    }

    fn remove(&mut self, owner: &Owner, id: u64) {
        self.refused.remove(&id);
        if let Some(open) = self.admitted.get_mut(owner) {
            open.remove(&id);
            if open.is_empty() {
                self.admitted.remove(owner);
            }
        }
    }

    fn make_room(&mut self, owner: &Owner) -> Verdict {
        let Limits { total, per_client, .. } = self.limits;
        let refuse = |message, remedy| {
            Verdict::Refused(failure(ErrorReason::LimitExceeded, message, remedy))
        };
        let own = self.admitted.get(owner).map_or(0, Open::len);
        if own >= per_client {
            let message = format!("{} has {own} connections, the limit for a client", owner.name);
            return refuse(
                message,
                "close some and connect anew; one connection carries many calls",
            );
        }
        if self.admitted.values().map(Open::len).sum::<usize>() < total {
            return Verdict::Admitted;
        }
        // Of the lowest rank, the client with the most. Equals end up with even shares.
        let others = self.admitted.iter_mut().filter(|(other, open)| {
            !open.is_empty()
                && (other.rank < owner.rank || (other.rank == owner.rank && open.len() > own + 1))
        });
        match others.min_by_key(|(other, open)| (other.rank, usize::MAX - open.len())) {
            Some((other, open)) => {
                close_oldest(open);
                Verdict::InPlaceOf(other.clone())
            }
            None => refuse(
                format!(
                    "all {total} connections of the gateway are taken, {own} by {}",
                    owner.name
                ),
                "close some, or raise the gateway's limit on open files (`ulimit -n`, `LimitNOFILE`)",
            ),
        }
    }
}

fn close_oldest(open: &mut Open) {
    if let Some((_, evict)) = open.pop_first() {
        evict.cancel();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Tries 200 connections for each client in turn, and returns how many each has in the end.
    fn shares(ranks: &[Rank]) -> Vec<usize> {
        let mut table = Table::new(Limits::within(1024));
        let mut connect = |owner: &Owner| {
            let evict = CancellationToken::new();
            let is_refused = matches!(table.add(owner, evict.clone()).1, Verdict::Refused(_));
            (!is_refused).then_some(evict)
        };
        let clients = ranks.iter().enumerate().map(|(n, &rank)| {
            let owner = Owner { name: n.to_string(), rank };
            (0..200).filter_map(|_| connect(&owner)).collect::<Vec<_>>()
        });
        let clients: Vec<_> = clients.collect();
        clients.iter().map(|own| own.iter().filter(|it| !it.is_cancelled()).count()).collect()
    }

    #[test]
    fn equals_share_evenly_and_viewers_give_way_to_fencers() {
        use Rank::{MayFence, Unlisted, Viewer};
        assert_eq!(shares(&[Viewer]), [96]);
        assert_eq!(shares(&[MayFence; 4]), [32; 4]);
        assert_eq!(shares(&[Viewer, Viewer, MayFence]), [16, 16, 96]);
        assert_eq!(shares(&[MayFence, Viewer]), [96, 32]);
        assert_eq!(shares(&[Unlisted, Viewer, MayFence]), [0, 32, 96]);
        let crowd = [[Viewer; 300].as_slice(), &[MayFence]].concat();
        assert_eq!(shares(&crowd).last(), Some(&96));
    }
}
