//! The targets of the configuration in force, so that a reload need not hold a second copy.

use std::sync::Arc;

use crate::inventory::{Inventory, Target};

/// In the order of their names.
#[derive(Clone, Default)]
pub struct KnownTargets(Arc<[Arc<Target>]>);

impl KnownTargets {
    pub fn of(inventory: &Inventory) -> Self {
        let mut targets = inventory.targets.clone();
        targets.sort_unstable_by(|a, b| a.name.cmp(&b.name));
        Self(targets.into())
    }

    /// The known target if that is equal, and otherwise this one.
    pub(super) fn share(&self, target: Target) -> Arc<Target> {
        match self.0.binary_search_by(|known| known.name.cmp(&target.name)) {
            Ok(at) if *self.0[at] == target => Arc::clone(&self.0[at]),
            _ => Arc::new(target),
        }
    }
}
