//! What a document says of the requesters that it mentions.

mod fields;
mod reader;
mod sentences;
mod spans;
mod statements;
mod wordings;

use super::names;
use super::values::{self, Value};
use super::view::View;
use super::wanted::Hit;
use crate::corpus::{Document, Speaker};
use fields::{is_bookkeeping, is_personal_label, label_at, speaker};
pub(super) use reader::Anchor;
use reader::Reader;
use spans::Spans;
use wordings::by_wording;

/// The values that may be a requester's, each with its request.
///
/// Those with a personal form are always taken. A `thorough` reading adds addresses, dates, account numbers,
/// relatives and statements.
pub(super) fn read<'a>(
    document: &'a Document<'a>,
    anchors: &'a [Anchor],
    hits: &'a [Hit],
    thorough: bool,
) -> Vec<(usize, Value)> {
    let view = View::of(document.text);
    let mut values = values::find(document.text, &view);
    if thorough {
        let formed = Spans::of(values.iter().map(|value| &value.range));
        let is_metadata = |value: &Value| {
            let label = label_at(document, value.range.start);
            let is_aside = value.range.start >= document.body && !is_personal_label(label);
            value.kind == "date" && (is_aside || is_bookkeeping(label))
        };
        values.extend(
            by_wording(&view)
                .into_iter()
                .filter(|value| !formed.overlaps(&value.range) && !is_metadata(value)),
        );
    } else if values.iter().all(|value| hits.iter().any(|hit| hit.range == value.range)) {
        return Vec::new();
    }
    values.sort_by_key(|value| value.range.start);
    values.dedup_by(|later, earlier| later.range.start < earlier.range.end);
    let taken = Spans::of(hits.iter().map(|hit| &hit.range).chain(values.iter().map(|value| &value.range)));
    let strangers = names::candidates(&view.text).into_iter().map(|name| view.origin(name));
    let strangers =
        strangers.filter(|name| !taken.overlaps(name) && speaker(document, name.start) != Speaker::System);
    let reader = Reader { document, anchors, hits, strangers: strangers.collect() };
    let statements = if thorough { statements::of(&reader, &taken) } else { Vec::new() };
    values.retain(|value| !reader.is_known(value));
    let owned = |value: Value| Some((reader.owner(&value.range, value.kind)?, value));
    values.into_iter().chain(statements).filter_map(owned).collect()
}
