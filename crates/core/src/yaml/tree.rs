//! A strict pass over a document, which keeps every scalar as the text that was typed.

use std::collections::HashSet;

use yaml_rust2::parser::{Event, Parser};
use yaml_rust2::scanner::{Marker, TScalarStyle};

use crate::{Error, Result};

const MAX_DEPTH: usize = 32;

/// A YAML value. Lines count from 1.
pub enum Node {
    /// `plain` is false for what can only be text: it was quoted, or written as a block.
    Scalar {
        text: String,
        plain: bool,
        line: usize,
    },
    List(Vec<Node>),
    Map {
        entries: Vec<(String, Node)>,
        line: usize,
    },
}

/// Reads one document, refusing aliases, duplicate keys and deep nesting. `None` if it is empty.
pub fn parse(text: &str) -> Result<Option<Node>> {
    parse_within(text, usize::MAX)
}

/// As [`parse`], for a document of at most `limit` keys and values.
pub(super) fn parse_within(text: &str, limit: usize) -> Result<Option<Node>> {
    let mut events =
        Events { parser: Parser::new_from_str(crate::files::without_bom(text)), nodes: 0, limit };
    let mut root = None;
    loop {
        match events.next()? {
            (Event::StreamEnd, _) => return Ok(root),
            (Event::DocumentStart, at) if root.is_some() => {
                return Err(refuse(at, "the file holds more than one document"));
            }
            (Event::StreamStart | Event::DocumentStart | Event::DocumentEnd, _) => {}
            (event, at) => root = Some(events.node(event, at, 0)?),
        }
    }
}

struct Events<'a> {
    parser: Parser<std::str::Chars<'a>>,
    nodes: usize,
    limit: usize,
}

impl Events<'_> {
    fn next(&mut self) -> Result<(Event, Marker)> {
        self.parser.next_token().map_err(|cause| refuse(*cause.marker(), cause.info()))
    }

    fn node(&mut self, event: Event, at: Marker, depth: usize) -> Result<Node> {
        self.nodes += 1;
        match event {
            _ if self.nodes > self.limit => {
                Err(refuse(at, &format!("more than {} keys and values", self.limit)))
            }
            _ if depth > MAX_DEPTH => Err(refuse(at, &format!("nested more than {MAX_DEPTH} levels deep"))),
            Event::Scalar(text, style, ..) => {
                Ok(Node::Scalar { text, plain: style == TScalarStyle::Plain, line: at.line() })
            }
            Event::SequenceStart(..) => self.list(depth + 1),
            Event::MappingStart(..) => self.map(at.line(), depth + 1),
            Event::Alias(_) => Err(refuse(at, "aliases are not allowed")),
            _ => Err(refuse(at, "a value is missing")),
        }
    }

    fn list(&mut self, depth: usize) -> Result<Node> {
        let mut items = Vec::new();
        loop {
            match self.next()? {
                (Event::SequenceEnd, _) => return Ok(Node::List(items)),
                (event, at) => items.push(self.node(event, at, depth)?),
            }
        }
    }

    fn map(&mut self, line: usize, depth: usize) -> Result<Node> {
        let (mut entries, mut seen) = (Vec::new(), HashSet::new());
        loop {
            let (event, at) = self.next()?;
            if event == Event::MappingEnd {
                return Ok(Node::Map { entries, line });
            }
            let Node::Scalar { text: key, .. } = self.node(event, at, depth)? else {
                return Err(refuse(at, "a key must be text").hint("quote text that starts with { or ["));
            };
            if !seen.insert(key.clone()) {
                let name = if is_field_name(&key) { format!(" `{key}`") } else { String::new() };
                return Err(refuse(at, &format!("duplicate key{name}")));
            }
            let (event, at) = self.next()?;
            entries.push((key, self.node(event, at, depth)?));
        }
    }
}

/// Whether a key may be shown in a message, as it could not be data that slipped into a key.
pub(super) fn is_field_name(key: &str) -> bool {
    (1..=32).contains(&key.len())
        && key.starts_with(|c: char| c.is_ascii_lowercase())
        && key.bytes().all(|b| b.is_ascii_lowercase() || b.is_ascii_digit() || b == b'_')
}

fn refuse(at: Marker, cause: &str) -> Error {
    Error::input(format!("line {}, column {}: {cause}", at.line(), at.col() + 1))
}
