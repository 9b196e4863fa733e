//! The cluster's VolumeAttachments, found by name or by node.

use std::collections::{BTreeMap, HashMap};

use super::Attachment;

#[derive(Debug, Default)]
pub struct Attachments {
    /// By the node's name and their own.
    by_node: BTreeMap<(String, String), Attachment>,
    /// The node of each.
    nodes: HashMap<String, String>,
}

impl Attachments {
    pub fn of<'a>(&'a self, node: &'a str) -> impl Iterator<Item = &'a Attachment> {
        let from_node = self.by_node.range((node.to_owned(), String::new())..);
        from_node.map(|(_, attachment)| attachment).take_while(move |it| it.node == node)
    }

    pub fn insert(&mut self, name: &str, attachment: Attachment) {
        self.remove(name);
        self.nodes.insert(name.into(), attachment.node.clone());
        self.by_node.insert((attachment.node.clone(), name.into()), attachment);
    }

    pub fn remove(&mut self, name: &str) -> Option<Attachment> {
        let (name, node) = self.nodes.remove_entry(name)?;
        self.by_node.remove(&(node, name))
    }
}
