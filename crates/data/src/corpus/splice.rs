//! Carries replacements in a document's text back to the bytes that it was read from, and changes no others.

use std::collections::{BTreeMap, HashSet};
use std::ops::Range;

use super::batch::Batch;
use super::document::{Document, Source};
use super::format::Format;
use super::manifest::{Replaced, WHOLE};
use super::record::Part;
use super::rows::{Change, Changes};
use super::{json, mail, plain};

/// A range of a text, and what is to stand there.
pub type Edit<'a> = (Range<usize>, &'a str);

/// What to do with one document.
#[derive(Default)]
pub struct Redaction<'a> {
    /// In order of their starts in [`Document::reach`]. They may overlap.
    pub edits: Vec<Edit<'a>>,
    /// Leave the whole record out. Where the format does not allow that, the edits are made.
    pub drop: bool,
}

pub(super) type Redact<'f, 'a> = &'f (dyn Fn(&Document) -> Redaction<'a> + Sync);

/// What becomes of one batch.
#[derive(Default)]
pub(super) struct Spliced {
    pub bytes: Vec<u8>,
    /// The changes by row, for Parquet and Arrow, whose batches are only a JSON view of the rows.
    pub changes: Changes,
    pub replacements: u64,
    pub dropped: u64,
    pub replaced: Replaced,
}

type Splices = Vec<(Range<usize>, Vec<u8>)>;

pub(super) fn batch(batch: &Batch, redact: Redact) -> Spliced {
    let has_rows = matches!(batch.format, Format::Parquet | Format::Arrow | Format::Tokens(_));
    let bytes = &batch.bytes[..];
    let (mut spliced, mut splices) = (Spliced::default(), Splices::new());
    if let Format::Plain = batch.format {
        splices.extend(run_on(batch, &batch.text(), redact));
    }
    batch.documents(&mut |document| {
        let Redaction { edits, drop } = redact(document);
        let edits = disjoint(edits);
        let drop = drop || document.has_tokens && !edits.is_empty();
        let gone =
            if drop { Vec::from([WHOLE]) } else { edits.iter().map(|(range, _)| range.clone()).collect() };
        spliced
            .replaced
            .extend((!gone.is_empty()).then_some((batch.offset + document.span.start as u64, gone)));
        if let Some(range) =
            (drop && document.is_record).then(|| removal(&batch.format, bytes, &document.span)).flatten()
        {
            spliced.dropped += 1;
            spliced.changes.extend(has_rows.then_some((document.place.number, Change::Drop)));
            // A JSON file with no record left must still be JSON.
            let is_all = matches!(batch.format, Format::Json { .. })
                && batch.offset == 0
                && bytes.trim_ascii().len() == range.len();
            splices.push((range, if is_all { b"[]".into() } else { Vec::new() }));
            // A value may run on into the next paragraph, which stays.
            let end = edits.iter().map(|(range, _)| range.end).max().filter(|_| document.parts.is_empty());
            splices.extend(end.map(|end| (document.span.start..document.span.start + end, Vec::new())));
            return;
        }
        if edits.is_empty() || document.has_tokens {
            return;
        }
        spliced.replacements += edits.len() as u64;
        let leaves = by_leaf(document, &edits);
        if has_rows {
            let values = leaves.values().map(|leaf| (leaf.text.to_owned(), leaf.edited()));
            spliced.changes.insert(document.place.number, Change::Replace(values.collect()));
        }
        let raw = &bytes[document.span.clone()];
        let within: Splices = match document.source {
            Source::Text => edits.into_iter().map(|(range, new)| (range, new.into())).collect(),
            Source::Json(json) => in_json(json, &leaves),
            Source::Row(table, row) => in_row(raw, &table.offsets(raw, row), table.dialect.quoting, &leaves),
            Source::Mail => {
                let mut pieces = (0..).map(|piece| leaves.get(&piece).map(Leaf::edited));
                vec![(0..raw.len(), mail::rewritten(raw, || pieces.next().flatten()))]
            }
        };
        let start = document.span.start;
        splices.extend(within.into_iter().map(|(range, new)| (start + range.start..start + range.end, new)));
    });
    splices.sort_by_key(|(range, _)| range.start);
    let mut from = 0;
    for (range, new) in splices {
        let start = range.start.min(bytes.len());
        if start >= from {
            spliced.bytes.extend(&bytes[from..start]);
            spliced.bytes.extend(new);
        }
        from = from.max(range.end.min(bytes.len()));
    }
    spliced.bytes.extend(&bytes[from..]);
    spliced
}

/// Removes the rest of a value that began in the batch before.
fn run_on(batch: &Batch, text: &str, redact: Redact) -> Option<(Range<usize>, Vec<u8>)> {
    let lead = String::from_utf8_lossy(&batch.lead);
    let reach = [&lead, &text[..plain::overhang(text)]].concat();
    let seam = Document { reach: &reach, ..Document::of_text(&reach, 0..lead.len(), batch.first) };
    let end = redact(&seam).edits.iter().map(|(range, _)| range.end).max()?;
    Some((0..end.checked_sub(lead.len()).filter(|&end| end > 0)?, Vec::new()))
}

/// What goes when the record at `span` is dropped. `None` if the file would not stay valid.
fn removal(format: &Format, bytes: &[u8], span: &Range<usize>) -> Option<Range<usize>> {
    let (before, after) = (bytes[..span.start].trim_ascii_end(), &bytes[span.end..]);
    let breaks =
        |bytes: &mut dyn Iterator<Item = &u8>| bytes.take_while(|b| matches!(b, b'\r' | b'\n')).count();
    Some(match format {
        Format::Json { listed: false } => span.clone(),
        Format::Json { .. } if before.ends_with(b":") || after.trim_ascii_start().starts_with(b":") => {
            return None;
        }
        Format::Json { .. } if before.ends_with(b",") => before.len() - 1..span.end,
        Format::Json { .. } | Format::Mail => span.clone(),
        // A row's span ends after the first byte of its line end.
        Format::Table(_) if bytes[span.end - 1] == b'\r' && after.starts_with(b"\n") => {
            span.start..span.end + 1
        }
        Format::Table(_) => span.clone(),
        Format::Plain => span.start..span.end + breaks(&mut after.iter()),
        Format::JsonLines | Format::Parquet | Format::Arrow | Format::Tokens(_) => span.start..span.end + 1,
    })
}

/// A file's or a folder's name with its replacements made.
pub(super) fn name(name: &str, redact: Redact) -> String {
    let edits = disjoint(redact(&Document::plain(name)).edits);
    Leaf { text: name, edits: edits.into_iter().map(|(range, new)| (range, new.to_owned())).collect() }
        .edited()
}

/// Merges overlapping edits, keeping the first one's text.
fn disjoint(mut edits: Vec<Edit>) -> Vec<Edit> {
    edits.dedup_by(|(later, _), (earlier, _)| {
        let overlaps = later.start < earlier.end;
        if overlaps {
            earlier.end = earlier.end.max(later.end);
        }
        overlaps
    });
    edits
}

/// One value of a record, and the edits in it.
struct Leaf<'a> {
    text: &'a str,
    edits: Vec<(Range<usize>, String)>,
}

impl Leaf<'_> {
    fn edited(&self) -> String {
        let (mut edited, mut from) = (String::new(), 0);
        for (range, new) in &self.edits {
            edited.extend([&self.text[from..range.start], new]);
            from = range.end;
        }
        edited + &self.text[from..]
    }

    /// Whether `range` is a whole number in JSON that the value holds, as a tool call's arguments do.
    fn is_number_in_json(&self, range: &Range<usize>) -> bool {
        let (before, after) = (&self.text[..range.start], &self.text[range.end..]);
        self.text[range.clone()].bytes().all(|b| b.is_ascii_digit())
            && self.text.starts_with(['{', '['])
            && json::leaves(self.text).any(|leaf| leaf == *range)
            && !before.is_empty()
            && !after.is_empty()
    }
}

/// The values that the edits touch. One that spans several leaves its placeholder in the first.
fn by_leaf<'a>(document: &Document<'a>, edits: &[Edit]) -> BTreeMap<usize, Leaf<'a>> {
    let mut leaves = BTreeMap::new();
    for (range, placeholder) in edits {
        let first = document.parts.partition_point(|part| part.range.end <= range.start);
        let touched = document.parts[first..].iter().take_while(|part| part.range.start < range.end);
        for (Part { range: whole, leaf, .. }, position) in touched.zip(0..) {
            let text = &document.reach[whole.clone()];
            let leaf = leaves.entry(*leaf).or_insert(Leaf { text, edits: Vec::new() });
            let inside = range.start.saturating_sub(whole.start)..range.end.min(whole.end) - whole.start;
            let new = if position == 0 { placeholder } else { "" };
            let quote = if leaf.is_number_in_json(&inside) { "\"" } else { "" };
            leaf.edits.push((inside, [quote, new, quote].concat()));
        }
    }
    leaves
}

fn in_json(json: &str, leaves: &BTreeMap<usize, Leaf>) -> Splices {
    let (mut splices, mut keys) = (Splices::new(), HashSet::new());
    for (span, leaf) in json::leaves(json).zip(0..).filter_map(|(span, at)| Some((span, leaves.get(&at)?))) {
        let token = &json[span.clone()];
        if !token.starts_with('"') {
            splices.push((span, serde_json::Value::from(leaf.edited()).to_string().into()));
            continue;
        }
        let mut offset = json::offsets(token);
        for (range, new) in &leaf.edits {
            let start = span.start + offset(range.start);
            splices.push((start..span.start + offset(range.end), new.replace('"', "\\\"").into()));
        }
        if json[span.end..].trim_start().starts_with(':') {
            // Two keys of an object must not become one.
            let suffixes = (1..).map(|count| if count == 1 { String::new() } else { format!(" {count}") });
            let is_free = |suffix: &String| !json.contains(&format!("\"{}{suffix}\"", leaf.edited()));
            let suffix = suffixes.filter(is_free).find(|suffix| keys.insert(leaf.edited() + suffix));
            splices.push((span.end - 1..span.end - 1, suffix.unwrap_or_default().into()));
        }
    }
    splices
}

/// `offsets` has the place in `raw` of each cell's bytes.
fn in_row(raw: &[u8], offsets: &[Vec<usize>], quoting: bool, leaves: &BTreeMap<usize, Leaf>) -> Splices {
    let edits = leaves.iter().flat_map(|(&cell, leaf)| leaf.edits.iter().map(move |edit| (cell, edit)));
    let splices = edits.map(|(cell, (range, new))| {
        let range = offsets[cell][range.start]..offsets[cell][range.end - 1] + 1;
        if !quoting {
            return (range, new.clone().into());
        }
        // The quote that closes a cell can be inside the value, as in `"Zoë" Quill`.
        let closes = raw[range.clone()].iter().filter(|&&b| b == b'"').count() % 2 == 1;
        (range, [&*new.replace('"', "\"\""), if closes { "\"" } else { "" }].concat().into())
    });
    splices.collect()
}
