//! A parsed YAML file.
//!
//! It lies in two flat buffers, so that a large file takes little more memory than its text,
//! and gives all of that back to the system when it is dropped.

pub struct Tree {
    /// The children of each list or mapping lie together. An alias shares its anchor's.
    pub(super) slots: Vec<Slot>,
    pub(super) text: String,
    pub(super) root: Slot,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Slot {
    /// In a mapping, that of its key.
    pub(super) line: u32,
    pub(super) key: Extent,
    pub(super) kind: Kind,
    /// Of the text for a text, and otherwise of the slots.
    pub(super) content: Extent,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Kind {
    #[default]
    Null,
    Text {
        trimmed: bool,
    },
    List,
    Map,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Extent(pub(super) u32, pub(super) u32);

impl Tree {
    /// With room for a usual file of that length. Room that stays unused costs no memory.
    pub(super) fn for_source(source: &str) -> Self {
        let (slots, text) =
            (Vec::with_capacity(source.len() / 16), String::with_capacity(source.len()));
        Self { slots, text, root: Slot::default() }
    }

    pub fn root(&self) -> Node<'_> {
        Node { tree: self, slot: &self.root }
    }

    pub(super) fn text_at(&self, Extent(start, end): Extent) -> &str {
        &self.text[start as usize..end as usize]
    }

    pub(super) fn slots_at(&self, Extent(start, end): Extent) -> &[Slot] {
        &self.slots[start as usize..end as usize]
    }
}

#[derive(Clone, Copy)]
pub struct Node<'a> {
    tree: &'a Tree,
    slot: &'a Slot,
}

pub enum Value<'a> {
    Null,
    /// `trimmed` means that YAML may have taken some of what was typed for syntax.
    Text {
        text: &'a str,
        trimmed: bool,
    },
    List(Children<'a>),
    /// Keys are unique, and merges are resolved.
    Map(Children<'a>),
}

pub struct Children<'a> {
    tree: &'a Tree,
    slots: &'a [Slot],
}

impl<'a> Node<'a> {
    pub fn line(self) -> usize {
        self.slot.line as usize
    }

    /// Empty outside a mapping.
    pub fn key(self) -> &'a str {
        self.tree.text_at(self.slot.key)
    }

    pub fn value(self) -> Value<'a> {
        let Self { tree, slot } = self;
        let children = || Children { tree, slots: tree.slots_at(slot.content) };
        match slot.kind {
            Kind::Null => Value::Null,
            Kind::Text { trimmed } => Value::Text { text: tree.text_at(slot.content), trimmed },
            Kind::List => Value::List(children()),
            Kind::Map => Value::Map(children()),
        }
    }
}

impl<'a> Children<'a> {
    pub fn is_empty(&self) -> bool {
        self.slots.is_empty()
    }

    pub fn nodes(self) -> impl Iterator<Item = Node<'a>> {
        self.slots.iter().map(move |slot| Node { tree: self.tree, slot })
    }
}
