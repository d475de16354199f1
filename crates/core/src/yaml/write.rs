//! Writes YAML that 1.1 and 1.2 readers agree on.
//!
//! Rust's YAML writers leave some of `no`, `12:30` and `1_000` unquoted or write `1e-7`, all of which PyYAML
//! reads as another type.

use serde::Serialize;

use super::Node;
use super::build::Builder;
use crate::{Error, ErrorKind, Result};

/// Collections of scalars that fit in this many bytes go on one line.
const INLINE_WIDTH: usize = 90;

/// One document. Text that any reader could take for another type is quoted.
pub fn to_string<T: Serialize>(value: &T) -> Result<String> {
    let unwritable =
        |cause| Error::new(ErrorKind::Io, format!("the result cannot be written as YAML: {cause}"));
    let value = value.serialize(Builder).map_err(unwritable)?;
    let mut text = String::new();
    block(&value, 0, &mut text);
    Ok(text)
}

/// Writes `value` from the current position, with its later lines at `indent`.
fn block(value: &Node, indent: usize, out: &mut String) {
    let children: Vec<(String, &Node)> = match value {
        Node::List(items) => items.iter().map(|item| ("-".to_owned(), item)).collect(),
        Node::Map { entries, .. } => entries.iter().map(|(key, item)| (string(key) + ":", item)).collect(),
        _ => Vec::new(),
    };
    if children.is_empty() {
        return out.extend([&flow(value), "\n"]);
    }
    for (position, (lead, child)) in children.into_iter().enumerate() {
        if position > 0 {
            out.push_str(&" ".repeat(indent));
        }
        out.push_str(&lead);
        if let Some(line) = inline(child) {
            out.extend([" ", &line, "\n"]);
            continue;
        }
        if matches!(value, Node::List(_)) {
            out.push(' ');
        } else {
            out.extend(["\n", &" ".repeat(indent + 2)]);
        }
        block(child, indent + 2, out);
    }
}

fn inline(value: &Node) -> Option<String> {
    let scalar = |value: &Node| matches!(value, Node::Scalar { .. });
    let flat = match value {
        Node::List(items) => items.iter().all(scalar),
        Node::Map { entries, .. } => entries.iter().all(|(_, item)| scalar(item)),
        _ => return Some(flow(value)),
    };
    flat.then(|| flow(value)).filter(|line| line.len() <= INLINE_WIDTH)
}

fn flow(value: &Node) -> String {
    match value {
        Node::Scalar { text, plain: true, .. } => text.clone(),
        Node::Scalar { text, .. } => string(text),
        Node::List(items) => format!("[{}]", items.iter().map(flow).collect::<Vec<_>>().join(", ")),
        Node::Map { entries, .. } => {
            let pairs = entries.iter().map(|(key, item)| format!("{}: {}", string(key), flow(item)));
            format!("{{{}}}", pairs.collect::<Vec<_>>().join(", "))
        }
    }
}

fn string(text: &str) -> String {
    if is_plain(text) { text.to_owned() } else { quoted(text) }
}

fn is_plain(text: &str) -> bool {
    const KEYWORDS: [&str; 9] = ["y", "n", "yes", "no", "on", "off", "true", "false", "null"];
    text.starts_with(char::is_alphabetic)
        && !text.ends_with(' ')
        && text.chars().all(|c| c.is_alphanumeric() || " ._-/@+".contains(c))
        && !KEYWORDS.iter().any(|keyword| text.eq_ignore_ascii_case(keyword))
}

fn quoted(text: &str) -> String {
    let mut out = String::from('"');
    for c in text.chars() {
        match c {
            '"' | '\\' | '\n' | '\r' | '\t' => out.extend(c.escape_default()),
            // Controls, line separators, changes of direction, the byte order mark and non-characters.
            '\0'..='\u{1f}'
            | '\u{7f}'..='\u{9f}'
            | '\u{2028}'..='\u{202e}'
            | '\u{2066}'..='\u{2069}'
            | '\u{feff}'
            | '\u{fffe}'..='\u{ffff}' => out.push_str(&format!("\\u{:04x}", u32::from(c))),
            _ => out.push(c),
        }
    }
    out + "\""
}
