//! JSON records of any shape: `text`, chats, prompts and completions, and the rest.

use std::borrow::Cow;
use std::fmt;
use std::ops::Range;
use std::sync::LazyLock;

use ldede_core::pattern::pattern;
use regex::{Captures, Regex};
use serde::Deserialize;
use serde::de::{self, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};

use super::record::{self, HIDDEN, OTHER, Record, Speaker, TEXT};

/// Adds the values of one JSON record. False if it is not valid.
pub(super) fn fill(json: &str, record: &mut Record) -> bool {
    let mut parser = serde_json::Deserializer::from_str(json);
    Value { record, rank: None, name: "", speaker: Speaker::Nobody, listed: false }
        .deserialize(&mut parser)
        .and_then(|()| parser.end())
        .is_ok()
}

/// `json` with U+FFFD for each half of a surrogate pair that lacks the other, as text cut inside an emoji does.
pub(super) fn with_whole_characters(json: &str) -> Cow<'_, str> {
    static ESCAPE: LazyLock<Regex> = LazyLock::new(|| {
        pattern(r"(?i-u)\\\\|\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}|(\\ud[89a-f][0-9a-f]{2})")
    });
    ESCAPE.replace_all(json, |found: &Captures| found.get(1).map_or(&found[0], |_| r"\ufffd").to_owned())
}

/// The keys and values of valid JSON, in order.
pub(super) fn leaves(json: &str) -> impl Iterator<Item = Range<usize>> {
    let bytes = json.as_bytes();
    let is_punctuation = |b: &u8| b"{}[],:\r\n\t ".contains(b);
    let mut at = 0;
    std::iter::from_fn(move || {
        let start = at + bytes[at..].iter().position(|b| !is_punctuation(b))?;
        let bare = || bytes[start..].iter().take_while(|b| !is_punctuation(b)).count();
        at = if bytes[start] == b'"' { string_end(bytes, start + 1) } else { start + bare() };
        Some(start..at)
    })
}

/// Maps an offset in a decoded JSON string to its offset in the raw `token`. Offsets must not decrease.
pub(super) fn offsets(token: &str) -> impl FnMut(usize) -> usize {
    let (mut raw, mut decoded) = (1, 0);
    move |at| {
        while decoded < at {
            let unit = || u32::from_str_radix(token.get(raw + 2..raw + 6)?, 16).ok();
            let (written, meant) = match token.as_bytes()[raw..] {
                // A `\u` escape that is not a character by itself begins a surrogate pair.
                [b'\\', b'u', ..] => unit().and_then(char::from_u32).map_or((12, 4), |c| (6, c.len_utf8())),
                [b'\\', ..] => (2, 1),
                _ => (1, 1),
            };
            raw += written;
            decoded += meant;
        }
        raw
    }
}

/// The objects, strings and long numbers in `bytes` that no object encloses. The last may be cut short.
pub(super) fn records(bytes: &[u8]) -> impl Iterator<Item = Range<usize>> {
    let mut at = 0;
    std::iter::from_fn(move || {
        let next = memchr::memchr2(b'{', b'"', &bytes[at..]).map(|found| at + found);
        let gap = &bytes[at..next.unwrap_or(bytes.len())];
        if let Some(number) = gap.windows(7).position(|digits| digits.iter().all(u8::is_ascii_digit)) {
            let start = at + number;
            at = start + gap[number..].iter().take_while(|byte| byte.is_ascii_digit()).count();
            return Some(start..at);
        }
        let start = next?;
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
fn string_end(bytes: &[u8], mut at: usize) -> usize {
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
    /// The rank (position in the joined text) of the field that it is in. `None` for the record itself.
    rank: Option<u8>,
    name: &'a str,
    speaker: Speaker,
    /// It is an item of a list.
    listed: bool,
}

impl Value<'_> {
    /// A key can be a name or an address too. True if it looks like one, and so is no label.
    fn add_key(&mut self, key: &str) -> bool {
        if key.bytes().all(|b| b.is_ascii_lowercase()) {
            self.record.leaves += 1;
            return false;
        }
        let is_label = key.bytes().all(|b| b.is_ascii_alphanumeric() || b" _-".contains(&b))
            && key.bytes().filter(u8::is_ascii_digit).count() < 4;
        self.record.add(if is_label { HIDDEN } else { OTHER }, "", key, Speaker::Nobody);
        !is_label
    }

    fn skip<E>(self) -> Result<(), E> {
        self.record.leaves += 1;
        Ok(())
    }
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
        if is_media(self.name, text) {
            return self.skip();
        }
        self.record.add(self.rank.unwrap_or(TEXT), self.name, text, self.speaker);
        Ok(())
    }

    fn visit_u64<E: de::Error>(self, number: u64) -> Result<(), E> {
        // Only a long number can be personal, and lists of token ids are millions of short ones.
        if number < if self.listed { 1_000_000 } else { 1_000 } {
            return self.skip();
        }
        self.record.add(OTHER, self.name, &number.to_string(), Speaker::Nobody);
        Ok(())
    }

    fn visit_f64<E: de::Error>(self, number: f64) -> Result<(), E> {
        // A data frame writes a column of phone numbers with gaps as `2025550143.0`.
        if number.fract() == 0.0 && number < 1e15 { self.visit_u64(number as u64) } else { self.skip() }
    }

    fn visit_i64<E>(self, _: i64) -> Result<(), E> {
        self.skip()
    }

    fn visit_bool<E>(self, _: bool) -> Result<(), E> {
        self.skip()
    }

    fn visit_unit<E>(self) -> Result<(), E> {
        self.skip()
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        let Self { record, rank, name, speaker, .. } = self;
        while items
            .next_element_seed(Value { record, rank: rank.or(Some(TEXT)), name, speaker, listed: true })?
            .is_some()
        {}
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut entries: A) -> Result<(), A::Error> {
        let (first, mut role) = (self.record.parts.len(), Speaker::Nobody);
        while let Some(Key(name)) = entries.next_key()? {
            let label = if self.add_key(&name) { "" } else { &*name };
            let (rank, speaker) = match (self.rank, &*name) {
                (None, name) => (record::rank(name), record::speaker_of_field(name)),
                // Who speaks, which ShareGPT calls `from`, is not part of what a turn says.
                (
                    Some(_),
                    "role" | "type" | "from" | "name" | "id" | "tool_call_id" | "call_id" | "tool_use_id"
                    | "toolUseId" | "signature" | "image_url" | "media_type",
                ) => (OTHER, Speaker::Nobody),
                (Some(rank), _) => (rank, self.speaker),
            };
            let count = self.record.parts.len();
            entries.next_value_seed(Value {
                record: self.record,
                rank: Some(rank),
                name: label,
                speaker,
                listed: false,
            })?;
            if self.rank.is_some_and(|rank| rank != OTHER) && self.record.parts.len() == count + 1 {
                match (&*name, Speaker::of_role(self.record.last_value())) {
                    ("from", Speaker::Nobody) => {}
                    // A role that is none of the usual ones may be the speaker's name.
                    ("role", Speaker::Nobody) | ("type", _) => self.record.hide_last(),
                    ("role" | "from", speaker) => {
                        role = speaker;
                        self.record.parts.pop();
                    }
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

/// The lines of JSON Lines, without their line feeds.
pub(super) fn lines(text: &str) -> impl Iterator<Item = Range<usize>> {
    let ends = memchr::memchr_iter(b'\n', text.as_bytes()).chain([text.len()]);
    ends.scan(0, |start, end| Some(std::mem::replace(start, end + 1)..end))
}

/// Part of a list, without the comma that is left after its bracket when the first record is dropped.
///
/// `last` is the last byte before it that is not white space, and becomes that of this part.
pub(super) fn without_opening_commas(bytes: &[u8], last: &mut u8) -> Vec<u8> {
    let (mut kept, mut from) = (Vec::with_capacity(bytes.len()), 0);
    for record in records(bytes).chain(std::iter::once(bytes.len()..bytes.len())) {
        for &byte in &bytes[from..record.start] {
            if byte != b',' || *last != b'[' {
                kept.push(byte);
                *last = if byte.is_ascii_whitespace() { *last } else { byte };
            }
        }
        kept.extend(&bytes[record.clone()]);
        *last = bytes[record.clone()].last().copied().unwrap_or(*last);
        from = record.end;
    }
    kept
}
