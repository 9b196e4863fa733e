//! What the drivers of one configuration share, and the next one may inherit.

use std::any::{Any, TypeId};
use std::collections::HashMap;
use std::hash::{Hash, Hasher};
use std::sync::{Arc, Weak};

use aws_lc_rs::digest::SHA256;

use crate::limiter::Limiter;
use crate::{Driver, RateLimit};

/// Stands for a key, which may hold secrets: the first half of its SHA-256.
pub(crate) type Digest = [u8; 16];

pub(crate) fn digest(key: impl Hash) -> Digest {
    let mut bytes = KeyBytes(Vec::with_capacity(512));
    key.hash(&mut bytes);
    bytes.digest()
}

/// Collects what [`Hash`] writes, which differs for any two unequal values of a type.
struct KeyBytes(Vec<u8>);

impl KeyBytes {
    fn digest(&self) -> Digest {
        let whole = aws_lc_rs::digest::digest(&SHA256, &self.0);
        let mut digest = Digest::default();
        digest.copy_from_slice(&whole.as_ref()[..size_of::<Digest>()]);
        digest
    }
}

impl Hasher for KeyBytes {
    fn write(&mut self, bytes: &[u8]) {
        self.0.extend_from_slice(bytes);
    }

    fn finish(&self) -> u64 {
        u128::from_le_bytes(self.digest()) as u64
    }
}

/// The objects that drivers share. One table serves every generation, so that a reload needs
/// no second one. Each has the number of the latest generation that has asked for it.
#[derive(Default)]
pub(crate) struct SharedObjects {
    objects: HashMap<Digest, (Arc<dyn Any + Send + Sync>, u32)>,
    latest: u32,
}

/// A generation's number, and that of the one whose objects it inherits.
#[derive(Clone, Copy, Default)]
pub(crate) struct Lineage {
    own: u32,
    parent: u32,
}

impl SharedObjects {
    pub(crate) fn key<T: Any>(parts: &[&[u8]]) -> Digest {
        digest((TypeId::of::<T>(), parts))
    }

    pub(crate) fn child_of(&mut self, parent: Lineage) -> Lineage {
        self.latest = self.latest.saturating_add(1);
        Lineage { own: self.latest, parent: parent.own }
    }

    pub(crate) fn find<T: Any + Send + Sync>(
        &mut self,
        key: &Digest,
        by: Lineage,
    ) -> Option<Arc<T>> {
        let (object, asked) = self.objects.get_mut(key).filter(|(_, asked)| *asked >= by.parent)?;
        *asked = by.own.max(*asked);
        Arc::clone(object).downcast().ok()
    }

    pub(crate) fn insert(&mut self, key: Digest, object: Arc<dyn Any + Send + Sync>, by: Lineage) {
        self.objects.insert(key, (object, by.own));
    }

    /// Drops what `heir` cannot inherit. The rest may yet be asked for, by its providers.
    pub(crate) fn pass_to(&mut self, heir: Lineage) {
        self.objects.retain(|_, (_, asked)| *asked >= heir.parent);
    }
}

#[derive(Default)]
pub(crate) struct Generation {
    /// By their specs. Weak, because a provider opens one for any name that a caller makes up.
    drivers: HashMap<Digest, Weak<dyn Driver>>,
    /// Only of the endpoints that have a limit of their own, or are to lose one.
    limits: HashMap<String, (Arc<Limiter>, Option<RateLimit>)>,
    /// Its configuration may yet be rejected, so it must not change a limiter that is in use.
    is_tentative: bool,
}

impl Generation {
    pub(crate) fn tentative() -> Self {
        Self { is_tentative: true, ..Self::default() }
    }

    pub(crate) fn commit(&mut self) {
        self.is_tentative = false;
        self.limits.values().for_each(|(limiter, limit)| limiter.configure(*limit));
    }

    pub(crate) fn driver(&self, spec: &Digest) -> Option<Arc<dyn Driver>> {
        self.drivers.get(spec)?.upgrade()
    }

    pub(crate) fn note_driver(&mut self, spec: Digest, driver: &Arc<dyn Driver>) {
        if self.drivers.len() == self.drivers.capacity() {
            self.drivers.retain(|_, driver| driver.strong_count() > 0);
        }
        if self.driver(&spec).is_none() {
            self.drivers.insert(spec, Arc::downgrade(driver));
        }
    }

    /// Of several limits for an endpoint, the lowest rate and the smallest burst hold.
    pub(crate) fn limit(&mut self, endpoint: &str, limiter: &Arc<Limiter>, new: Option<RateLimit>) {
        if new.is_none() && !limiter.is_configured() {
            return;
        }
        let (_, strictest) =
            self.limits.entry(endpoint.into()).or_insert_with(|| (Arc::clone(limiter), None));
        *strictest = strictest.iter().copied().chain(new).reduce(|known, new| RateLimit {
            interval: known.interval.max(new.interval),
            burst: known.burst.min(new.burst),
        });
        if !self.is_tentative {
            limiter.configure(*strictest);
        }
    }
}
