//! An index of cached objects. A storm has thousands, and a pass needs only those of one node.

use std::collections::{BTreeMap, BTreeSet};

use super::{Attachment, Incident};

pub trait OfNode {
    fn node(&self) -> &str;
}

impl OfNode for Attachment {
    fn node(&self) -> &str {
        &self.node
    }
}

impl OfNode for Incident {
    fn node(&self) -> &str {
        &self.node
    }
}

/// Objects that are found by their key or by their node.
#[derive(Debug)]
pub struct ByNode<T> {
    by_key: BTreeMap<String, T>,
    /// Pairs of a node's name and a key.
    pairs: BTreeSet<(String, String)>,
}

impl<T> Default for ByNode<T> {
    fn default() -> Self {
        Self { by_key: BTreeMap::new(), pairs: BTreeSet::new() }
    }
}

impl<T: OfNode> ByNode<T> {
    pub fn get(&self, key: &str) -> Option<&T> {
        self.by_key.get(key)
    }

    pub fn values(&self) -> impl Iterator<Item = &T> {
        self.by_key.values()
    }

    pub fn of<'a>(&'a self, node: &'a str) -> impl Iterator<Item = &'a T> {
        let pairs = self.pairs.range((node.to_owned(), String::new())..);
        pairs.take_while(move |(own, _)| own == node).filter_map(|(_, key)| self.get(key))
    }

    /// Returns the one that it replaces.
    pub fn insert(&mut self, key: String, object: T) -> Option<T> {
        let before = self.remove(&key);
        self.pairs.insert((object.node().into(), key.clone()));
        self.by_key.insert(key, object);
        before
    }

    pub fn remove(&mut self, key: &str) -> Option<T> {
        let (key, object) = self.by_key.remove_entry(key)?;
        self.pairs.remove(&(object.node().into(), key));
        Some(object)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_object_is_found_only_under_its_present_node() {
        let mut all = ByNode::default();
        for (key, node) in [("a", "worker-1"), ("b", "worker-10"), ("c", "worker-1")] {
            all.insert(key.into(), Attachment { node: node.into(), volume: key.into() });
        }
        let moved = Attachment { node: "worker-10".into(), volume: "a".into() };
        assert_eq!(all.insert("a".into(), moved).unwrap().node, "worker-1");
        all.remove("b");
        let volumes = |node| Vec::from_iter(all.of(node).map(|it| it.volume.as_str()));
        assert_eq!((volumes("worker-1"), volumes("worker-10")), (vec!["c"], vec!["a"]));
    }
}
