//! What a record's roles and labels say of its text.

use std::sync::LazyLock;

use ldede_core::pattern::pattern;
use regex::Regex;

use crate::corpus::{Document, Speaker};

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
