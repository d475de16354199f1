//! Writes YAML that 1.1 and 1.2 readers agree on.
//!
//! `serde_yaml` leaves `no`, `12:30` and `1_000` unquoted and writes `1e-7`, all of which PyYAML
//! reads as another type, and it offers no control over style.

use serde::Serialize;
use serde_yaml::Value;

use crate::{Error, ErrorKind, Result};

/// Collections of scalars that fit in this many bytes go on one line.
const INLINE_WIDTH: usize = 90;

/// One document. Text that any reader could take for another type is quoted.
pub(crate) fn to_string<T: Serialize>(value: &T) -> Result<String> {
    // Going through text keeps an f32 at its shortest spelling; `to_value` would widen it.
    let value: Value = serde_yaml::to_string(value)
        .and_then(|text| serde_yaml::from_str(&text))
        .map_err(|_| Error::new(ErrorKind::Io, "the result cannot be written as YAML"))?;
    let mut text = String::new();
    block(&value, 0, &mut text);
    Ok(text)
}

/// Writes `value` from the current position, with its later lines at `indent`.
fn block(value: &Value, indent: usize, out: &mut String) {
    let children: Vec<(String, &Value)> = match value {
        Value::Sequence(items) => items.iter().map(|item| ("-".to_owned(), item)).collect(),
        Value::Mapping(entries) => entries.iter().map(|(key, item)| (flow(key) + ":", item)).collect(),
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
        if value.is_sequence() {
            out.push(' ');
        } else {
            out.extend(["\n", &" ".repeat(indent + 2)]);
        }
        block(child, indent + 2, out);
    }
}

fn inline(value: &Value) -> Option<String> {
    let scalar = |value: &Value| !matches!(value, Value::Sequence(_) | Value::Mapping(_));
    let flat = match value {
        Value::Sequence(items) => items.iter().all(scalar),
        Value::Mapping(entries) => entries.values().all(scalar),
        _ => return Some(flow(value)),
    };
    flat.then(|| flow(value)).filter(|line| line.len() <= INLINE_WIDTH)
}

fn flow(value: &Value) -> String {
    match value {
        Value::Null => "null".to_owned(),
        Value::Bool(flag) => flag.to_string(),
        Value::Number(number) => float_for_yaml_1_1(number.to_string()),
        Value::String(text) if is_plain(text) => text.clone(),
        Value::String(text) => quoted(text),
        Value::Sequence(items) => format!("[{}]", items.iter().map(flow).collect::<Vec<_>>().join(", ")),
        Value::Mapping(entries) => {
            let pairs = entries.iter().map(|(key, item)| format!("{}: {}", flow(key), flow(item)));
            format!("{{{}}}", pairs.collect::<Vec<_>>().join(", "))
        }
        Value::Tagged(tagged) => format!("{} {}", tagged.tag, flow(&tagged.value)),
    }
}

/// YAML 1.1 wants a point and a signed exponent.
fn float_for_yaml_1_1(number: String) -> String {
    let Some((digits, exponent)) = number.split_once('e') else { return number };
    let point = if digits.contains('.') { "" } else { ".0" };
    let sign = if exponent.starts_with(['-', '+']) { "" } else { "+" };
    format!("{digits}{point}e{sign}{exponent}")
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
