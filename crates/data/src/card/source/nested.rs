//! YAML, JSON and JSON Lines, including the requests of EasyEdit, MEMIT and CounterFact.

use std::collections::BTreeSet;
use std::fmt;

use ldede_core::conversation::Conversation;
use ldede_core::yaml::{self, Node};
use ldede_core::{Error, Result};
use serde::de::{Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};

use super::record::{Found, Record, Value};
use crate::card::field::{Column, Field, Headers};
use crate::card::limits::{MAX_ROWS, too_many_rows};
use crate::card::words::squeezed;

enum Tree {
    Leaf(Value),
    /// A number, a truth value or null: text in a card's field, and its own type in a tool call.
    Typed(Value, serde_json::Value),
    List(Vec<Tree>),
    /// Its entries, repeated keys included, and its line when that is known.
    Map(Vec<(String, Tree)>, Option<usize>),
}

impl Tree {
    fn into_json(self) -> serde_json::Value {
        match self {
            Self::Leaf(value) => value.text.into(),
            Self::Typed(_, json) => json,
            Self::List(items) => items.into_iter().map(Self::into_json).collect(),
            Self::Map(entries, _) => entries.into_iter().map(|(key, item)| (key, item.into_json())).collect(),
        }
    }
}

pub(super) fn yaml(text: &str, headers: &Headers) -> Result<Found> {
    if let Some(line) = text.lines().position(|line| line.split_once(':').is_some_and(is_key_then_nbsp)) {
        return Err(Error::input(format!("line {}: a no-break space follows the colon", line + 1))
            .hint("type an ordinary space there"));
    }
    let lines: Vec<&str> = text.lines().collect();
    found(yaml::parse(text)?.map(|node| from_yaml(node, &lines)), headers)
}

fn is_key_then_nbsp((key, value): (&str, &str)) -> bool {
    let key = key.trim_start_matches([' ', '-']);
    value.starts_with('\u{a0}') && key.bytes().all(|b| b.is_ascii_lowercase() || b == b'_')
}

fn from_yaml(node: Node, lines: &[&str]) -> Tree {
    match node {
        Node::Scalar { text, plain: true, .. } if text == "~" || text == "null" => {
            Tree::Typed(Value::default(), serde_json::Value::Null)
        }
        Node::Scalar { text, plain, line } => {
            let cut = plain && lines.get(line.wrapping_sub(1)).is_some_and(|line| was_cut(line, &text));
            let doubt = cut.then_some("is cut at a # that YAML takes for a comment; put it in quotes");
            let json = plain.then(|| text.parse::<serde_json::Value>().ok()).flatten();
            match json.filter(|json| (json.is_number() || json.is_boolean()) && *json.to_string() == text) {
                Some(json) => Tree::Typed(Value { text, doubt }, json),
                None => Tree::Leaf(Value { text, doubt }),
            }
        }
        Node::List(items) => Tree::List(items.into_iter().map(|item| from_yaml(item, lines)).collect()),
        Node::Map { entries, line } => {
            let entries = entries.into_iter().map(|(key, item)| (key, from_yaml(item, lines)));
            Tree::Map(entries.collect(), Some(line))
        }
    }
}

/// Whether `value` is followed by something like `#4`, as opposed to a `# remark`.
fn was_cut(line: &str, value: &str) -> bool {
    // Whole documents on one line have no comments, and would be searched once for each value.
    line.len() < 4096
        && line.split_once(" #").is_some_and(|(before, after)| {
            before.trim_end().ends_with(value)
                && (after.starts_with(|c: char| !c.is_whitespace() && c != '#')
                    || after.trim_start().starts_with(|c: char| c.is_ascii_digit()))
        })
}

/// One JSON value, or one after another as in JSON Lines.
pub(super) fn json(text: &str, headers: &Headers) -> Result<Found> {
    let mut stream = serde_json::Deserializer::from_str(text).into_iter::<Tree>();
    let (mut roots, mut line, mut counted) = (Vec::new(), 1, 0);
    loop {
        let start = text.len() - text[stream.byte_offset()..].trim_start().len();
        line += text[counted..start].matches('\n').count();
        counted = start;
        // A `Tree` takes any value, so these are errors of syntax, which quote nothing.
        match stream.next().transpose().map_err(|cause| Error::input(format!("not valid JSON: {cause}")))? {
            Some(Tree::Map(entries, _)) => roots.push(Tree::Map(entries, Some(line))),
            Some(other) => roots.push(other),
            None => return found(roots, headers),
        }
    }
}

fn found(roots: impl IntoIterator<Item = Tree>, headers: &Headers) -> Result<Found> {
    let items: Vec<Tree> = roots.into_iter().flat_map(|root| items(root, headers)).collect();
    if items.len() > MAX_ROWS {
        return Err(too_many_rows());
    }
    let mut reader = Reader { headers, keys: BTreeSet::new(), records: Vec::new() };
    for (item, position) in items.into_iter().zip(1..) {
        let place = match &item {
            Tree::Map(_, Some(line)) => format!("line {line}"),
            _ => format!("entry {position}"),
        };
        reader.item(item, &place).map_err(|error| error.at(&place))?;
    }
    Ok(Found { headers: reader.keys.into_iter().collect(), records: reader.records, guessed: Vec::new() })
}

/// The records in a document: a list, a list under a key such as `cards`, or a single one.
fn items(root: Tree, headers: &Headers) -> Vec<Tree> {
    match root {
        Tree::List(items) => items,
        Tree::Leaf(value) | Tree::Typed(value, _) if value.is_blank() => Vec::new(),
        Tree::Map(entries, line) => {
            let listed = |(key, value): &(String, Tree)| {
                matches!(value, Tree::List(_))
                    && headers.column(key).is_none()
                    && ["cards", "requests", "data", "items", "records", "results"].contains(&&*squeezed(key))
                    || squeezed(key) == "cards"
            };
            if !entries.iter().any(listed) {
                return vec![Tree::Map(entries, line)];
            }
            entries.into_iter().filter(listed).flat_map(|(_, value)| items(value, headers)).collect()
        }
        leaf @ (Tree::Leaf(_) | Tree::Typed(..)) => vec![leaf],
    }
}

struct Reader<'a> {
    headers: &'a Headers<'a>,
    keys: BTreeSet<String>,
    records: Vec<Record>,
}

impl Reader<'_> {
    fn item(&mut self, item: Tree, place: &str) -> Result<()> {
        let Tree::Map(mut entries, _) = item else {
            return Err(Error::input("expected a card's fields, such as `secret` and `subject`"));
        };
        // zsRE's names are too general to recognise alone.
        if ["src", "answers"]
            .iter()
            .all(|name| entries.iter().any(|(key, _)| key == name && self.headers.column(key).is_none()))
        {
            for (key, _) in &mut entries {
                let usual = [("src", "prompt"), ("answers", "secret"), ("alt", "target")]
                    .into_iter()
                    .find(|(name, _)| name == key);
                usual.into_iter().for_each(|(_, field)| field.clone_into(key));
            }
        }
        let (rewrites, own): (Vec<_>, Vec<_>) =
            entries.into_iter().partition(|(key, _)| key == "requested_rewrite");
        let own = self.values(own)?;
        let rewrites: Vec<Tree> =
            rewrites.into_iter().flat_map(|(_, tree)| items(tree, self.headers)).collect();
        if rewrites.is_empty() {
            self.records.push(Record::new(place.to_owned(), own));
            return Ok(());
        }
        for (rewrite, count) in rewrites.into_iter().zip(1..) {
            let Tree::Map(entries, _) = rewrite else {
                return Err(Error::input("`requested_rewrite` must hold a request's fields"));
            };
            let mut values = own.clone();
            for (_, id) in values.iter_mut().filter(|(column, _)| column.field == Field::Id) {
                id.text = crate::card::ids::numbered(&id.text, count);
            }
            values.extend(self.values(entries)?);
            self.records.push(Record::new(place.to_owned(), values));
        }
        Ok(())
    }

    fn values(&mut self, entries: Vec<(String, Tree)>) -> Result<Vec<(Column, Value)>> {
        let (mut values, mut seen) = (Vec::new(), BTreeSet::new());
        for (key, tree) in entries {
            if let Some(column) = self.headers.column(&key) {
                if !seen.insert(key.clone()) {
                    return Err(Error::input(format!("`{}` is given more than once", column.field.name())));
                }
                leaves(tree, column, &mut values)?;
            }
            self.keys.insert(key);
        }
        Ok(values)
    }
}

fn leaves(tree: Tree, column: Column, values: &mut Vec<(Column, Value)>) -> Result<()> {
    let is_message = |item: &Tree| matches!(item, Tree::Map(entries, _) if entries.iter().all(|(key, _)| key != "messages" && key != "str"));
    let listed = matches!(&tree, Tree::List(items) if items.iter().any(is_message));
    let wrapped = matches!(&tree, Tree::Map(entries, _) if entries.iter().any(|(key, _)| key == "messages"));
    match tree {
        _ if column.field == Field::Context && (listed || wrapped) => {
            let chat = Conversation::read(&tree.into_json()).ok_or_else(|| {
                Error::input("each message of a `context` needs a `role` and a `content`")
                    .hint("put quotes around plain text that starts with { or holds a colon")
            })?;
            values.push((column, Value::text(chat.context())));
        }
        Tree::Leaf(value) | Tree::Typed(value, _) => values.push((column, value)),
        Tree::List(items) => items.into_iter().try_for_each(|item| leaves(item, column, values))?,
        // MEMIT writes `target_true: {str: ..., id: ...}`.
        Tree::Map(entries, _) => match entries.into_iter().find(|(key, _)| key == "str") {
            Some((_, text)) => leaves(text, column, values)?,
            // An export's `requester: {...}` or `address: {...}` is one of its other columns.
            None if column.field > Field::Target && !matches!(column.field, Field::Email | Field::Phone) => {}
            None => {
                return Err(Error::input(format!("`{}` must be text", column.field.name()))
                    .hint("put quotes around text that starts with { or holds a colon"));
            }
        },
    }
    Ok(())
}

impl<'de> Deserialize<'de> for Tree {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(TreeVisitor)
    }
}

/// Unlike `serde_json::Value`, keeps a repeated key so that it can be refused.
struct TreeVisitor;

impl<'de> Visitor<'de> for TreeVisitor {
    type Value = Tree;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("any value")
    }

    fn visit_unit<E>(self) -> Result<Tree, E> {
        Ok(Tree::Typed(Value::default(), serde_json::Value::Null))
    }

    fn visit_bool<E>(self, flag: bool) -> Result<Tree, E> {
        Ok(Tree::Typed(Value::text(flag.to_string()), flag.into()))
    }

    fn visit_i64<E>(self, number: i64) -> Result<Tree, E> {
        Ok(Tree::Typed(Value::text(number.to_string()), number.into()))
    }

    fn visit_u64<E>(self, number: u64) -> Result<Tree, E> {
        Ok(Tree::Typed(Value::text(number.to_string()), number.into()))
    }

    fn visit_f64<E>(self, number: f64) -> Result<Tree, E> {
        Ok(Tree::Typed(Value::number(number), number.into()))
    }

    fn visit_str<E>(self, text: &str) -> Result<Tree, E> {
        Ok(Tree::Leaf(Value::text(text)))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Tree, A::Error> {
        std::iter::from_fn(|| items.next_element().transpose()).collect::<Result<_, _>>().map(Tree::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Tree, A::Error> {
        let entries = std::iter::from_fn(|| entries.next_entry().transpose()).collect::<Result<_, _>>()?;
        Ok(Tree::Map(entries, None))
    }
}
