//! Parses YAML into a tree that keeps each value's line and exact text.
//!
//! It takes the parser's events rather than going through serde, which would
//! quote values in its errors and hide the tags and anchors that eat part of
//! an unquoted password.

use std::collections::{BTreeMap, HashMap};

use serde_saphyr::granit_parser::{ErrorKind, Event, Parser, ScanError, Span, StrInput, options};

use super::report::Mistake;
use super::tree::{Extent, Kind, Slot};
pub use super::tree::{Tree, Value};

const MAX_DEPTH: usize = 32;
/// With aliases expanded. A target takes about 40.
const MAX_VALUES: usize = 4_000_000;
/// Long text counts as several values, so that aliases cannot multiply it.
const BYTES_PER_VALUE: usize = 64;
/// Keys, and values such as the names of credentials, repeat in every target. So texts up to
/// this length are stored once, as long as there are not too many.
const MAX_WORD_BYTES: usize = 16;
const MAX_WORDS: usize = 256;

pub const QUOTE_IT: &str = "put the value in single quotes";

pub fn parse(source: &str) -> Result<Tree, Mistake> {
    parse_counting(source, &mut 0)
}

/// For one of several files that share the limit. `values` counts on from those before.
pub fn parse_counting(source: &str, values: &mut usize) -> Result<Tree, Mistake> {
    let mut builder = Builder {
        source,
        parser: Parser::new_from_str_with_options(source, options! { emit_comments: false }),
        tree: Tree::for_source(source),
        words: HashMap::new(),
        anchors: HashMap::new(),
        values: *values,
    };
    let mut root = None;
    loop {
        let next = builder.parser.next_event();
        let (event, span) = builder.check(&next)?;
        if matches!(event, Event::StreamEnd { .. }) {
            *values = builder.values;
            let remedy = "restore it, or write at least `targets: []`";
            let root = root.ok_or_else(|| Mistake::new(1, "the file is empty", remedy))?;
            return Ok(Tree { root, ..builder.tree });
        }
        if !event.is_node() {
            continue;
        }
        let (node, _) = builder.node(event, span, 0)?;
        if node.kind != Kind::Null && root.replace(node).is_some() {
            let remedy = "remove the `---` above, so that the file is one document";
            return Err(Mistake::new(span.start.line(), "a second document starts here", remedy));
        }
    }
}

type Next<'a> = Option<Result<(Event<'a>, Span), ScanError>>;

struct Builder<'a> {
    source: &'a str,
    parser: Parser<'a, StrInput<'a>>,
    tree: Tree,
    words: HashMap<String, Extent>,
    anchors: HashMap<usize, Anchor>,
    values: usize,
}

struct Anchor {
    slot: Slot,
    values: usize,
    height: usize,
}

impl<'a> Builder<'a> {
    /// By reference: events are large, and a file can have millions.
    fn check<'n>(&self, next: &'n Next<'a>) -> Result<&'n (Event<'a>, Span), Mistake> {
        let ended = || Mistake::new(self.source.lines().count(), "the file ends early", "end it");
        next.as_ref().ok_or_else(ended)?.as_ref().map_err(syntax)
    }

    /// The node that starts with `event`, and how many levels lie below it.
    fn node(&mut self, event: &Event, span: &Span, depth: usize) -> Result<(Slot, usize), Mistake> {
        let line = span.start.line();
        let anchor = event.anchor_id();
        let tagged = event.tag().is_some();
        if event.tag().is_some_and(|tag| !tag.is_yaml_core_schema_tag("str")) {
            let line = span.tag_start().map_or(line, |marker| marker.line());
            return Err(Mistake::new(line, "YAML reads a leading `!` as a tag", QUOTE_IT));
        }
        if depth > MAX_DEPTH {
            return Err(too_deep(line));
        }
        let values_before = self.values;
        self.values += 1;
        let (kind, content, height) = match event {
            Event::Scalar { value, style, .. } => {
                self.values += value.len() / BYTES_PER_VALUE;
                let plain = style.is_plain();
                let null = matches!(&**value, "" | "~" | "null" | "Null" | "NULL");
                let trimmed = plain && (anchor.is_some() || tagged || self.is_cut_short(span));
                let kind =
                    if plain && null && !tagged { Kind::Null } else { Kind::Text { trimmed } };
                (kind, self.add_text(value), 0)
            }
            Event::SequenceStart { .. } => {
                let (items, height) = self.children(depth)?;
                (Kind::List, self.add_slots(&items), height)
            }
            Event::MappingStart { .. } => {
                let (items, height) = self.children(depth)?;
                (Kind::Map, self.add_slots(&entries(&self.tree, &items)?), height)
            }
            _ => {
                let anchor = event.alias_id().and_then(|id| self.anchors.get(&id));
                let cause = "an alias is inside its own anchor";
                let anchor = anchor.ok_or_else(|| Mistake::new(line, cause, "remove it"))?;
                self.values += anchor.values;
                (anchor.slot.kind, anchor.slot.content, anchor.height)
            }
        };
        if depth + height > MAX_DEPTH {
            return Err(too_deep(line));
        }
        if self.values > MAX_VALUES {
            let cause = format!("with its aliases expanded, the file has over {MAX_VALUES} values");
            return Err(Mistake::new(line, cause, "use fewer aliases, or several gateways"));
        }
        let slot = Slot { line: narrow(line), key: Extent::default(), kind, content };
        if let Some(id) = anchor {
            let values = self.values - values_before;
            self.anchors.insert(id, Anchor { slot, values, height });
        }
        Ok((slot, height))
    }

    fn add_text(&mut self, text: &str) -> Extent {
        let is_word = text.len() <= MAX_WORD_BYTES;
        if let Some(known) = is_word.then(|| self.words.get(text)).flatten() {
            return *known;
        }
        let start = self.tree.text.len();
        self.tree.text.push_str(text);
        let extent = Extent(narrow(start), narrow(self.tree.text.len()));
        if is_word && self.words.len() < MAX_WORDS {
            self.words.insert(text.into(), extent);
        }
        extent
    }

    fn add_slots(&mut self, slots: &[Slot]) -> Extent {
        let start = self.tree.slots.len();
        self.tree.slots.extend(slots);
        Extent(narrow(start), narrow(self.tree.slots.len()))
    }

    fn children(&mut self, depth: usize) -> Result<(Vec<Slot>, usize), Mistake> {
        let (mut children, mut height) = (Vec::new(), 0);
        loop {
            let next = self.parser.next_event();
            let (event, span) = self.check(&next)?;
            if matches!(event, Event::SequenceEnd { .. } | Event::MappingEnd { .. }) {
                return Ok((children, height));
            }
            let (child, child_height) = self.node(event, span, depth + 1)?;
            height = height.max(child_height + 1);
            children.push(child);
        }
    }

    /// Whether the value runs over several lines, or on into ` #more` or `,}`,
    /// which are more likely its own rest than a comment or a spare comma.
    fn is_cut_short(&self, span: &Span) -> bool {
        let rest = span.end.byte_offset().and_then(|end| self.source.get(end..)).unwrap_or("");
        let comment = rest.strip_prefix(" #");
        span.start.line() != span.end.line()
            || rest.starts_with(",}")
            || comment.is_some_and(|text| text.starts_with(|c: char| !c.is_whitespace()))
    }
}

/// Pairs keys with values. A mapping's own keys win over merged ones, and an
/// earlier merge over a later one.
fn entries(tree: &Tree, items: &[Slot]) -> Result<Vec<Slot>, Mistake> {
    let mistake = |at: &Slot, cause: &str, remedy| Mistake::new(at.line as usize, cause, remedy);
    let mut entries = Vec::with_capacity(items.len() / 2);
    let mut lines = BTreeMap::new();
    let mut merges: &[Slot] = &[];
    for [key, value] in items.as_chunks().0 {
        if !matches!(key.kind, Kind::Text { .. }) {
            return Err(mistake(key, "a key is missing or is not text", QUOTE_IT));
        }
        let text = tree.text_at(key.content);
        if let Some(first) = lines.insert(text, key.line) {
            let cause = format!("duplicate key, first used on line {first}");
            return Err(mistake(key, &cause, "keep one of the two"));
        }
        match (text, value.kind) {
            ("<<", Kind::List) => merges = tree.slots_at(value.content),
            ("<<", _) => merges = std::slice::from_ref(value),
            _ => entries.push(Slot { line: key.line, key: key.content, ..*value }),
        }
    }
    for merge in merges {
        if merge.kind != Kind::Map {
            return Err(mistake(merge, "`<<` merges only mappings", "write `<<: *NAME`"));
        }
        let others = tree.slots_at(merge.content).iter();
        entries.extend(others.filter(|it| lines.insert(tree.text_at(it.key), it.line).is_none()));
    }
    Ok(entries)
}

/// The limits on a file's size and values keep every count far below this type's.
fn narrow(count: usize) -> u32 {
    count.try_into().unwrap_or(u32::MAX)
}

fn too_deep(line: usize) -> Mistake {
    Mistake::new(line, format!("nested more than {MAX_DEPTH} levels deep"), "remove the nesting")
}

fn syntax(error: &ScanError) -> Mistake {
    let line = error.marker().line();
    let (cause, remedy) = match error.kind() {
        ErrorKind::RecursionLimitExceeded => return too_deep(line),
        // The parser's own words would show the character.
        ErrorKind::UnexpectedCharacter { .. } => {
            ("a value starts with a reserved character, or holds a control one".into(), QUOTE_IT)
        }
        ErrorKind::UnknownAnchor => (
            "a leading `*` makes an alias, and no anchor above has that name".into(),
            "define the anchor first, or put the value in single quotes",
        ),
        kind @ (ErrorKind::TabNotAllowed
        | ErrorKind::TabInBlockIndentation
        | ErrorKind::TabInIndentation
        | ErrorKind::TabInPlainScalar) => (kind.to_string(), "indent with spaces"),
        kind => (
            kind.to_string(),
            "check the indentation and brackets, and put values with punctuation in single quotes",
        ),
    };
    Mistake::new(line, format!("not valid YAML: {cause}"), remedy)
}
