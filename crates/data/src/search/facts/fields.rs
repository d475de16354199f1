//! What a record's roles and labels say of its text.

use std::ops::Range;
use std::sync::LazyLock;

use ldede_core::pattern::pattern;
use regex::Regex;

use crate::corpus::{Document, Speaker};
use crate::search::values::Value;

pub(in crate::search) fn speaker(document: &Document, at: usize) -> Speaker {
    document.part_at(at).map_or(Speaker::Nobody, |part| part.speaker)
}

pub(super) fn label_at<'a>(document: &Document<'a>, at: usize) -> &'a str {
    document.part_at(at).map_or("", |part| document.reach[part.label..part.range.start].trim())
}

pub(super) fn is_personal_label(label: &str) -> bool {
    static LABEL: LazyLock<Regex> = LazyLock::new(|| {
        pattern(
            "(?i)birth|born|dob|diagnos|condition|health|medic|allerg|note|comment|religio|salary|income|employer|occupation",
        )
    });
    LABEL.is_match(label)
}

/// Whether a field is about the record, and not about anyone in it.
pub(super) fn is_bookkeeping(label: &str) -> bool {
    static LABEL: LazyLock<Regex> = LazyLock::new(|| {
        pattern(
            r"(?i)^(\w*id|source|lang\w*|split|url|model|\w+_at|time\w*|date|from|to|b?cc|sender|reply-to):$",
        )
    });
    LABEL.is_match(label)
}

/// The ids in a profile: a record that has a field with nothing but a requester's name or detail, at one of the `anchors`.
/// Other records may have only such an id for their author.
pub(super) fn profile_ids<'a>(
    document: &Document,
    mut anchors: impl Iterator<Item = &'a Range<usize>>,
) -> Vec<Value> {
    static LABEL: LazyLock<Regex> = LazyLock::new(|| {
        pattern(
            r"(?i)^((user|author|sender|member|customer|requester|account|person)_?id|u?id|user(_?name)?|login|handle):$",
        )
    });
    if !anchors.any(|anchor| {
        document.part_at(anchor.start).is_some_and(|part| part.range == *anchor && part.label < anchor.start)
    }) {
        return Vec::new();
    }
    // A bare `id` beside training text is the record's own.
    let is_a_profile = document.body == document.text.len();
    let is_id = |range: &Range<usize>| {
        let label = label_at(document, range.start);
        let is_word =
            range.end <= document.text.len() && !document.text[range.clone()].contains(char::is_whitespace);
        is_word
            && (5..=64).contains(&range.len())
            && LABEL.is_match(label)
            && (is_a_profile || label.len() > "id:".len())
    };
    let ids = document.parts.iter().map(|part| part.range.clone()).filter(is_id);
    ids.map(|range| Value::new(document.text, range, "account")).collect()
}
