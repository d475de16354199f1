//! What a document says of the requesters that it mentions.

mod fields;
mod reader;
mod sentences;
mod siblings;
mod spans;
mod statements;
mod wordings;

use std::ops::Range;

pub(super) use fields::speaker;
use fields::{is_bookkeeping, is_personal_label, label_at};
pub(super) use reader::Anchor;
use reader::Reader;
pub(super) use siblings::Siblings;
use spans::Spans;
use statements::Sentence;
use wordings::by_wording;

use super::names;
use super::values::{self, Value};
use super::view::View;
use super::wanted::Hit;
use crate::corpus::{Document, Speaker};

/// The values that may be a requester's, each with its request.
///
/// Email addresses, phone numbers, card numbers and IBANs are always taken. A `thorough` reading adds postal addresses,
/// dates, account numbers, relatives and statements.
pub fn read<'a>(
    document: &'a Document<'a>,
    anchors: &'a [Anchor],
    hits: &'a [Hit],
    siblings: Option<&Siblings>,
    thorough: bool,
) -> Vec<(usize, Value)> {
    let view = View::of(document.text);
    let mut values = values::find(document.text, &view);
    if thorough {
        values.extend(fields::profile_ids(document, anchors.iter().map(|anchor| &anchor.range)));
        values = with_worded(document, &view, values);
    } else if values.iter().all(|value| hits.iter().any(|hit| hit.range == value.range)) {
        return Vec::new();
    }
    let taken = Spans::of(hits.iter().map(|hit| &hit.range).chain(values.iter().map(|value| &value.range)));
    let sentences = if thorough { Sentence::all(document, siblings) } else { Vec::new() };
    let reader = Reader { document, anchors, hits, strangers: people(document, &view, &taken, &sentences) };
    let statements = statements::of(&reader, &sentences, &taken);
    values.retain(|value| !reader.is_known(value));
    let owned = |value: Value| Some((reader.owner(&value.range, value.kind)?, value));
    values.into_iter().chain(statements).filter_map(owned).collect()
}

/// The first name in a document, and all the values in it, whoever they belong to.
pub(super) fn anyones(document: &Document, siblings: &Siblings) -> (Option<Range<usize>>, Vec<Value>) {
    let (text, view) = (document.text, View::of(document.text));
    let mut values = with_worded(document, &view, values::find(text, &view));
    let mut sentences = Sentence::all(document, Some(siblings));
    let formed = Spans::of(values.iter().map(|value| &value.range));
    let name = people(document, &view, &formed, &sentences).into_iter().next();
    let words = name.iter().flat_map(|name| text[name.clone()].split(' '));
    let named: Vec<_> =
        words.flat_map(|word| text.match_indices(word)).map(|(at, word)| at..at + word.len()).collect();
    let taken = Spans::of(named.iter().chain(values.iter().map(|value| &value.range)));
    for sentence in &sentences {
        values.extend(sentence.values(text, &taken).into_iter().map(|range| Value::new(text, range, "note")));
    }
    // The other sentences are read as they would be if that person had asked.
    let mentions = name.iter().flat_map(|name| text.match_indices(&text[name.clone()]));
    let anchor =
        |(at, name): (usize, &str)| Anchor { range: at..at + name.len(), owner: Some(0), is_name: true };
    let anchors: Vec<Anchor> = mentions.map(anchor).collect();
    let taken =
        Spans::of(anchors.iter().map(|anchor| &anchor.range).chain(values.iter().map(|value| &value.range)));
    let strangers = people(document, &view, &taken, &sentences);
    let reader = Reader { document, anchors: &anchors, hits: &[], strangers };
    sentences.retain(|sentence| sentence.varying.is_none());
    let statements = statements::of(&reader, &sentences, &taken);
    values.extend(statements.into_iter().filter(|value| reader.owner(&value.range, value.kind).is_some()));
    (name, values)
}

/// Adds to `values`, which were recognised by format, those recognised by the words around them. The result is sorted,
/// without overlaps.
fn with_worded(document: &Document, view: &View, mut values: Vec<Value>) -> Vec<Value> {
    let formed = Spans::of(values.iter().map(|value| &value.range));
    let is_metadata = |value: &Value| {
        let label = label_at(document, value.range.start);
        let is_aside = value.range.start >= document.body && !is_personal_label(label);
        value.kind == "date" && (is_aside || is_bookkeeping(label))
    };
    values.extend(
        by_wording(view).into_iter().filter(|value| !formed.overlaps(&value.range) && !is_metadata(value)),
    );
    values.sort_by_key(|value| value.range.start);
    values.dedup_by(|later, earlier| later.range.start < earlier.range.end);
    values
}

/// The names that are not `taken`. Capitals that are part of the wording, as in "Die Diagnose", are no name.
fn people(document: &Document, view: &View, taken: &Spans, sentences: &[Sentence]) -> Vec<Range<usize>> {
    let is_wording = |name: &Range<usize>| {
        let holder =
            sentences[..sentences.partition_point(|sentence| sentence.range.start <= name.start)].last();
        let values = holder.and_then(|sentence| sentence.varying.as_ref());
        values.is_some_and(|values| !values.iter().any(|value| spans::overlap(value, name)))
    };
    let names = names::candidates(&view.text).into_iter().map(|name| view.origin(name));
    names
        .filter(|name| {
            !taken.overlaps(name) && speaker(document, name.start) != Speaker::System && !is_wording(name)
        })
        .collect()
}
