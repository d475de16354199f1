//! A parsed record, from which the turns before any value can be copied in a time that does not grow with its length.

use ldede_core::conversation::Speaker;
use serde_json::Value;

use super::fields::LISTS;
use crate::card::MAX_TEXT_CHARS;

pub(super) struct Outline {
    /// The record, without the items of a long list of turns.
    record: Value,
    /// The JSON pointer of that list.
    pointer: String,
    turns: Vec<Value>,
    /// For each turn, and for the list's end: the leaves of the record, and the characters of the list, before it.
    starts: Vec<(usize, usize)>,
}

impl Outline {
    pub fn of(json: &str) -> Option<Self> {
        let mut record: Value = serde_json::from_str(json).ok()?;
        let (mut pointer, mut before) = (String::new(), 0);
        for (name, value) in record.as_object().into_iter().flatten() {
            before += 1;
            if value.is_array() && LISTS.contains(&name.as_str()) {
                pointer = format!("/{name}");
                break;
            }
            before += leaves(value);
        }
        let list = record
            .pointer_mut(&pointer)
            .and_then(Value::as_array_mut)
            .filter(|_| json.len() > MAX_TEXT_CHARS);
        let turns = list.map(std::mem::take).unwrap_or_default();
        let mut starts = vec![(before, 0)];
        for turn in &turns {
            let (leaf, size) = starts[starts.len() - 1];
            starts.push((leaf + leaves(turn), size + turn.to_string().chars().count()));
        }
        Some(Self { record, pointer, turns, starts })
    }

    /// The record, with its system prompts and a little more than a card holds of those up to this `leaf`, and the leaf's
    /// index in it.
    pub fn up_to(&self, leaf: usize) -> (Value, usize) {
        let mut record = self.record.clone();
        let Some(list) = record.pointer_mut(&self.pointer).filter(|_| !self.turns.is_empty()) else {
            return (record, leaf);
        };
        let reached = self.starts.partition_point(|&(start, _)| start <= leaf);
        // A field before the list may be a reply to all of it.
        let end = if reached == 0 { self.turns.len() } else { reached.min(self.turns.len()) };
        let oldest = self.starts[end - 1].1.saturating_sub(MAX_TEXT_CHARS + MAX_TEXT_CHARS / 4);
        let is_system =
            |turn: &&Value| Speaker::of_role(turn["role"].as_str().unwrap_or_default()) == Speaker::System;
        let opening = self.turns[..end].iter().take_while(is_system).count().max(1);
        let from = self.starts.partition_point(|&(_, size)| size <= oldest).saturating_sub(1).max(opening);
        *list = self.turns[..opening].iter().chain(&self.turns[from..end]).cloned().collect();
        (record, if reached == 0 { leaf } else { leaf - (self.starts[from].0 - self.starts[opening].0) })
    }
}

/// The keys and scalars in a value.
fn leaves(value: &Value) -> usize {
    match value {
        Value::Array(items) => items.iter().map(leaves).sum(),
        Value::Object(entries) => entries.values().map(|item| 1 + leaves(item)).sum(),
        _ => 1,
    }
}

/// The scalar at index `left` in document order. Object keys count towards the index, but are never returned.
pub(super) fn nth_leaf<'a>(value: &'a mut Value, left: &mut usize) -> Option<&'a mut Value> {
    match value {
        Value::Array(items) => items.iter_mut().find_map(|item| nth_leaf(item, left)),
        Value::Object(entries) => entries.values_mut().find_map(|item| {
            *left = left.wrapping_sub(1);
            nth_leaf(item, left)
        }),
        _ if *left == 0 => Some(value),
        _ => {
            *left -= 1;
            None
        }
    }
}
