//! JSON records of any shape: `text`, chats, prompts and completions, and the rest.

use std::borrow::Cow;
use std::fmt;
use std::ops::Range;

use serde::Deserialize;
use serde::de::{self, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};

use super::record::{self, OTHER, Record, Speaker, TEXT};

/// Adds the values of one JSON record. False if it is not valid.
pub(super) fn fill(json: &str, record: &mut Record) -> bool {
    let mut parser = serde_json::Deserializer::from_str(json);
    Value { record, rank: None, name: "", speaker: Speaker::Nobody }
        .deserialize(&mut parser)
        .and_then(|()| parser.end())
        .is_ok()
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
    speaker: Speaker,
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
        self.record.leaves += 1;
        if !is_media(self.name, text) {
            let leaf = Some(self.record.leaves - 1);
            self.record.add(self.rank.unwrap_or(TEXT), self.name, text, self.speaker, leaf);
        }
        Ok(())
    }

    fn visit_u64<E: de::Error>(self, number: u64) -> Result<(), E> {
        // Only a long number can be personal, and lists of token ids are millions of short ones.
        if number >= 1_000_000 {
            self.record.add(OTHER, self.name, &number.to_string(), Speaker::Nobody, None);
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
        let Self { record, rank, name, speaker } = self;
        while items.next_element_seed(Value { record, rank: rank.or(Some(TEXT)), name, speaker })?.is_some() {
        }
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<(), A::Error> {
        let (first, mut role) = (self.record.parts.len(), Speaker::Nobody);
        while let Some(Key(name)) = entries.next_key()? {
            let (rank, speaker) = match (self.rank, &*name) {
                (None, name) => (record::rank(name), Speaker::of_field(name)),
                // Who speaks, which ShareGPT calls `from`, is not part of what a turn says.
                (
                    Some(_),
                    "role" | "type" | "from" | "name" | "id" | "tool_call_id" | "image_url" | "media_type",
                ) => (OTHER, Speaker::Nobody),
                (Some(rank), _) => (rank, self.speaker),
            };
            let count = self.record.parts.len();
            entries.next_value_seed(Value { record: self.record, rank: Some(rank), name: &name, speaker })?;
            if self.rank.is_some_and(|rank| rank != OTHER) && self.record.parts.len() == count + 1 {
                match (&*name, Speaker::of_role(self.record.last_value())) {
                    ("from", Speaker::Nobody) => {}
                    ("role" | "from", speaker) => {
                        role = speaker;
                        self.record.parts.pop();
                    }
                    ("type", _) => self.record.parts.truncate(count),
                    _ => {}
                }
            }
        }
        if role != Speaker::Nobody {
            self.record.parts[first..].iter_mut().for_each(|part| part.speaker = role);
        }
        Ok(())
    }
}

/// Whether a string is an image or a sound in Base64.
fn is_media(name: &str, text: &str) -> bool {
    const MIN_BYTES: usize = 200;
    let head = &text[..text.floor_char_boundary(MIN_BYTES)];
    let encoded = |text: &str| text.bytes().all(|b| b.is_ascii_alphanumeric() || b"+/=".contains(&b));
    match head.strip_prefix("data:").and_then(|rest| rest.find(";base64,")) {
        Some(at) => encoded(&text["data:;base64,".len() + at..]),
        None => {
            matches!(name, "data" | "image" | "images" | "bytes") && text.len() > MIN_BYTES && encoded(text)
        }
    }
}
