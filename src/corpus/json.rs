//! JSON records of any shape: `text`, chats, prompts and completions, and the rest.

use std::borrow::Cow;
use std::fmt;
use std::ops::Range;

use serde::Deserialize;
use serde::de::{self, DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};

use super::record::{self, OTHER, Record};

/// Adds the values of one JSON record. False if it is not valid.
pub(super) fn fill(json: &str, record: &mut Record) -> bool {
    let mut parser = serde_json::Deserializer::from_str(json);
    Value { record, rank: None, name: "" }.deserialize(&mut parser).and_then(|()| parser.end()).is_ok()
}

/// The objects and strings in `bytes` that no object encloses. The last may be cut short.
pub(super) fn records(bytes: &[u8]) -> impl Iterator<Item = Range<usize>> {
    let mut at = 0;
    std::iter::from_fn(move || {
        let start = at + memchr::memchr2(b'{', b'"', &bytes[at..])?;
        let mut depth = 0_usize;
        at = start;
        while let Some(found) = memchr::memchr3(b'{', b'}', b'"', &bytes[at..]) {
            at += found + 1;
            match bytes[at - 1] {
                b'{' => depth += 1,
                b'}' => depth -= 1,
                _ => at = string_end(bytes, at),
            }
            if depth == 0 {
                return Some(start..at);
            }
        }
        at = bytes.len();
        Some(start..at)
    })
}

/// Just past the quote that closes a string. A line break ends one that was left open.
pub(super) fn string_end(bytes: &[u8], mut at: usize) -> usize {
    while let Some(found) = bytes.get(at..).and_then(|rest| memchr::memchr3(b'"', b'\\', b'\n', rest)) {
        at += found + 1;
        if bytes[at - 1] != b'\\' {
            return at;
        }
        at += 1;
    }
    bytes.len()
}

/// A value on its way into a record.
struct Value<'a> {
    record: &'a mut Record,
    /// That of the record's field that it is in; `None` for the record itself.
    rank: Option<u8>,
    name: &'a str,
}

#[derive(Deserialize)]
struct Key<'a>(#[serde(borrow)] Cow<'a, str>);

impl<'de> DeserializeSeed<'de> for Value<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Value<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("any value")
    }

    fn visit_str<E>(self, text: &str) -> Result<(), E> {
        self.record.add(self.rank.unwrap_or(record::rank("text")), self.name, text);
        Ok(())
    }

    fn visit_u64<E: de::Error>(self, number: u64) -> Result<(), E> {
        // Only a long number can be personal, and lists of token ids are millions of short ones.
        if number >= 1_000_000 {
            self.record.add(OTHER, self.name, &number.to_string());
        }
        Ok(())
    }

    fn visit_f64<E: de::Error>(self, number: f64) -> Result<(), E> {
        // A data frame writes a column of phone numbers with gaps as `2025550143.0`.
        if number.fract() == 0.0 && number < 1e15 { self.visit_u64(number as u64) } else { Ok(()) }
    }

    fn visit_i64<E>(self, _: i64) -> Result<(), E> {
        Ok(())
    }

    fn visit_bool<E>(self, _: bool) -> Result<(), E> {
        Ok(())
    }

    fn visit_unit<E>(self) -> Result<(), E> {
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        let Self { record, rank, name } = self;
        let rank = rank.or(Some(record::rank("messages")));
        while items.next_element_seed(Value { record, rank, name })?.is_some() {}
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<(), A::Error> {
        while let Some(Key(name)) = entries.next_key()? {
            let rank = match (self.rank, &*name) {
                (Some(rank), "role" | "type") if rank != OTHER => {
                    entries.next_value::<IgnoredAny>()?;
                    continue;
                }
                // Who speaks, which ShareGPT calls `from`, is not part of what a turn says.
                (Some(_), "from" | "name" | "id" | "tool_call_id") => OTHER,
                (Some(rank), _) => rank,
                (None, name) => record::rank(name),
            };
            entries.next_value_seed(Value { record: self.record, rank: Some(rank), name: &name })?;
        }
        Ok(())
    }
}
