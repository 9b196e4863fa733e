//! Reads the YAML tree's values as the types that the configuration needs.

use std::collections::HashMap;
use std::hash::Hash;

use fencegate_drivers::printable;

use super::documents::Documents;
use super::report::{Mistake, suggest};
use super::tree::{Node, Tree, Value};
use super::yaml::QUOTE_IT;
use crate::inventory::Labels;

/// As long as a DNS name, and so a Kubernetes Node's name, can be.
const MAX_NAME_BYTES: usize = 253;

/// A value, and how messages refer to it.
#[derive(Clone, Copy)]
pub struct Field<'a> {
    subject: Subject,
    node: Node<'a>,
    /// Added to its line, in an included file.
    offset: usize,
}

/// Never text from the file, which could be a secret.
#[derive(Clone, Copy)]
enum Subject {
    File,
    Key(&'static str),
    EntryOf(&'static str),
}

/// A value under a key that the file chose.
pub struct Named<'a> {
    pub name: &'a str,
    pub field: Field<'a>,
}

/// A mapping whose keys are all known.
pub struct Section<'a> {
    field: Field<'a>,
    values: Vec<(&'static str, Node<'a>)>,
}

impl<'a> Field<'a> {
    pub fn root(tree: &'a Tree) -> Self {
        Self { subject: Subject::File, node: tree.root(), offset: 0 }
    }

    pub fn with_offset(self, offset: usize) -> Self {
        Self { offset, ..self }
    }

    pub fn line(self) -> usize {
        self.node.line() + self.offset
    }

    /// The nearest of the configuration's own keys that it lies under.
    pub fn key(self) -> &'static str {
        match self.subject {
            Subject::File => "",
            Subject::Key(key) | Subject::EntryOf(key) => key,
        }
    }

    pub fn value(self) -> Value<'a> {
        self.node.value()
    }

    /// A mistake whose cause is this field's name followed by `predicate`.
    pub fn mistake(self, predicate: impl AsRef<str>, remedy: impl AsRef<str>) -> Mistake {
        let subject = match self.subject {
            Subject::File => "the file".into(),
            Subject::Key(key) => format!("`{key}`"),
            Subject::EntryOf(key) => format!("this entry of `{key}`"),
        };
        Mistake::new(self.line(), format!("{subject} {}", predicate.as_ref()), remedy)
    }

    fn wrong_shape(self, expected: &str) -> Mistake {
        let found = match self.value() {
            Value::Null => "has no value",
            Value::Text { .. } => "is a single value",
            Value::List(_) => "is a list",
            Value::Map(_) => "is a mapping",
        };
        self.mistake(found, format!("write {expected}"))
    }

    fn child(self, node: Node<'a>) -> Self {
        match self.subject {
            Subject::Key(key) => Self { subject: Subject::EntryOf(key), node, ..self },
            _ => Self { node, ..self },
        }
    }

    /// The value as it was typed, even if YAML would call it a number or a boolean.
    pub fn text(self) -> Result<&'a str, Mistake> {
        match self.value() {
            Value::Text { text, .. } => Ok(text),
            _ => Err(self.wrong_shape("one value, in single quotes if it holds punctuation")),
        }
    }

    pub fn choice<T: Copy>(self, choices: &[(&str, T)]) -> Result<T, Mistake> {
        let text = self.text()?;
        let chosen = choices.iter().find(|(word, _)| word.eq_ignore_ascii_case(text));
        chosen.map(|(_, value)| *value).ok_or_else(|| {
            let words: Vec<_> = choices.iter().map(|(word, _)| *word).collect();
            self.mistake("has an unknown value", suggest(text, &words))
        })
    }

    pub fn boolean(self) -> Result<bool, Mistake> {
        self.choice(&[("true", true), ("false", false), ("yes", true), ("no", false)])
    }

    /// Whether the value is this word, in either case.
    pub fn is(self, word: &str) -> bool {
        matches!(self.value(), Value::Text { text, .. } if text.eq_ignore_ascii_case(word))
    }

    /// The name of a target or a client.
    pub fn name(self) -> Result<&'a str, Mistake> {
        let name = self.text()?;
        if !is_name(name) {
            let remedy = format!("use 1 to {MAX_NAME_BYTES} bytes of visible characters");
            let predicate = "is empty, too long, or holds white space or a control character";
            return Err(self.mistake(predicate, remedy));
        }
        Ok(name)
    }

    pub fn labels(self) -> Result<Labels, Mistake> {
        let label = |Named { name, field }: Named| {
            let value = field.text()?;
            if !is_label(name, value) {
                let remedy =
                    format!("keep its key and value within {MAX_NAME_BYTES} bytes of text");
                let predicate = "has no key, is too long, or holds a control character";
                return Err(field.mistake(predicate, remedy));
            }
            Ok((name.to_owned(), value.to_owned()))
        };
        self.entries()?.map(label).collect()
    }

    pub fn list(self) -> Result<Vec<Self>, Mistake> {
        match self.value() {
            Value::List(items) => Ok(items.nodes().map(|item| self.child(item)).collect()),
            _ => Err(self.wrong_shape("a list, with `- ` before each entry")),
        }
    }

    /// A list that is not empty, or its only entry.
    pub fn one_or_more(self) -> Result<Vec<Self>, Mistake> {
        match self.value() {
            Value::List(items) if items.is_empty() => {
                Err(self.mistake("is empty", "give at least one entry"))
            }
            Value::List(_) => self.list(),
            _ => Ok(vec![self]),
        }
    }

    pub fn entries(self) -> Result<impl Iterator<Item = Named<'a>>, Mistake> {
        let Value::Map(entries) = self.value() else {
            return Err(self.wrong_shape("`key: value` pairs, with a space after each colon"));
        };
        Ok(entries.nodes().map(move |node| Named { name: node.key(), field: self.child(node) }))
    }

    pub fn section(self, keys: &[&'static str]) -> Result<Section<'a>, Mistake> {
        if !matches!(self.value(), Value::Map(_)) {
            return Err(
                self.wrong_shape(&format!("a mapping with keys from `{}`", keys.join("`, `")))
            );
        }
        let mut values = Vec::with_capacity(keys.len());
        for entry in self.entries()? {
            let key = keys.iter().find(|key| **key == entry.name);
            values.push((*key.ok_or_else(|| entry.unknown(keys))?, entry.field.node));
        }
        Ok(Section { field: self, values })
    }
}

impl Named<'_> {
    /// In `{password: ab,cd}` the rest of the password is a key with no value.
    fn unknown(&self, keys: &[&str]) -> Mistake {
        let line = self.field.line();
        let remedy = suggest(self.name, keys);
        let valueless = matches!(self.field.value(), Value::Null);
        let is_word = self.name.len() <= 32
            && self.name.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
        if valueless {
            let remedy = format!("if it is the rest of a value, {QUOTE_IT}; otherwise, {remedy}");
            Mistake::new(line, "unknown key with no value", remedy)
        } else if is_word && !keys.contains(&"password") {
            Mistake::new(line, format!("unknown key `{}`", self.name), remedy)
        } else {
            Mistake::new(line, "unknown key", remedy)
        }
    }
}

impl<'a> Section<'a> {
    pub fn get(&self, key: &str) -> Option<Field<'a>> {
        let &(key, node) = self.values.iter().find(|(known, _)| *known == key)?;
        Some(Field { subject: Subject::Key(key), node, ..self.field })
    }

    /// For a collection that means the same whether it is absent or left blank.
    pub fn filled(&self, key: &str) -> Option<Field<'a>> {
        self.get(key).filter(|field| !matches!(field.value(), Value::Null))
    }

    pub fn need(&self, key: &str, remedy: &str) -> Result<Field<'a>, Mistake> {
        self.get(key).ok_or_else(|| self.field.mistake(format!("lacks `{key}`"), remedy))
    }

    pub fn read<T>(
        &self,
        key: &str,
        read: impl FnOnce(Field<'a>) -> Result<T, Mistake>,
    ) -> Result<Option<T>, Mistake> {
        self.get(key).map(read).transpose()
    }

    /// The one of these keys that is present, if any.
    pub fn one_of(
        &self,
        keys: &[&'static str],
    ) -> Result<Option<(&'static str, Field<'a>)>, Mistake> {
        let mut present = keys.iter().filter_map(|key| Some((*key, self.get(key)?)));
        match (present.next(), present.next()) {
            (Some((first, _)), Some((_, second))) => {
                Err(second.mistake(format!("conflicts with `{first}`"), "keep one of the two"))
            }
            (only, _) => Ok(only),
        }
    }
}

/// Names that must not repeat, with the line of each.
#[derive(Default)]
pub struct Unique<Name>(HashMap<Name, usize>);

impl<Name: Eq + Hash> Unique<Name> {
    pub fn claim(&mut self, name: Name, field: Field) -> Result<(), Mistake> {
        self.claim_among(&Documents::default(), name, field)
    }

    /// For a name that an included file may have too.
    pub fn claim_among(
        &mut self,
        documents: &Documents,
        name: Name,
        field: Field,
    ) -> Result<(), Mistake> {
        match self.0.insert(name, field.line()) {
            Some(first) => Err(field.mistake(
                format!("is a duplicate of {}", documents.place(first)),
                "change or remove one of them",
            )),
            None => Ok(()),
        }
    }
}

pub fn is_name(text: &str) -> bool {
    !text.is_empty() && !text.contains(char::is_whitespace) && is_short_and_visible(text)
}

pub fn is_label(key: &str, value: &str) -> bool {
    !key.is_empty() && is_short_and_visible(key) && is_short_and_visible(value)
}

fn is_short_and_visible(text: &str) -> bool {
    let zero_width = |c| matches!(c, '\u{200b}' | '\u{2060}' | '\u{feff}');
    text.len() <= MAX_NAME_BYTES && printable(text) == text && !text.contains(zero_width)
}
