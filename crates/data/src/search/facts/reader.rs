//! Whom each place in a document is about.

use std::ops::Range;
use std::sync::LazyLock;

use ldede_core::pattern::pattern;
use regex::Regex;

use super::fields::speaker;
use super::sentences::{MAX_STATEMENT_BYTES, sentence_start};
use super::spans::overlap;
use crate::corpus::{Document, Speaker};
use crate::search::context::ending;
use crate::search::names::{self, Reason};
use crate::search::values::{STATEMENTS, Value};
use crate::search::wanted::Hit;

/// How far from a mention a fact may be: in plain text, in a record, and in a conversation.
const BESIDE_BYTES: usize = 300;
const RECORD_BYTES: usize = 2_000;
const CONVERSATION_BYTES: usize = 20_000;
/// A requester's name or detail.
pub(in crate::search) struct Anchor {
    pub range: Range<usize>,
    /// The index of its request. `None` for an earlier requester, who counts as just another person.
    pub owner: Option<usize>,
    pub is_name: bool,
}

pub(super) struct Reader<'a> {
    pub document: &'a Document<'a>,
    /// In order.
    pub anchors: &'a [Anchor],
    /// Every known value, dates too.
    pub hits: &'a [Hit],
    /// The names of other people.
    pub strangers: Vec<Range<usize>>,
}

impl<'a> Reader<'a> {
    /// Whether the value overlaps a hit. An email address that merely contains the requester's name does not count.
    pub fn is_known(&self, value: &Value) -> bool {
        let first =
            self.hits.partition_point(|hit| hit.range.start + MAX_STATEMENT_BYTES < value.range.start);
        let mut near = self.hits[first..].iter().take_while(|hit| hit.range.start < value.range.end);
        let is_name = |hit: &Hit| {
            self.anchor_before(hit.range.start + 1)
                .is_some_and(|anchor| anchor.is_name && anchor.range == hit.range)
        };
        near.any(|hit| overlap(&hit.range, &value.range) && !(value.kind == "email" && is_name(hit)))
    }

    /// The last anchor that starts before `at`.
    pub fn anchor_before(&self, at: usize) -> Option<&Anchor> {
        self.anchors[..self.anchors.partition_point(|anchor| anchor.range.start < at)].last()
    }

    /// The request of whoever the text at `range` is about.
    pub fn owner(&self, range: &Range<usize>, kind: &str) -> Option<usize> {
        let (document, text) = (self.document, self.document.text);
        let earlier = self.anchor_before(range.end);
        let later = self.anchors.get(self.anchors.partition_point(|anchor| anchor.range.start < range.end));
        let strangers = &self.strangers[..self.strangers.partition_point(|name| name.end <= range.start)];
        let stranger =
            strangers.last().filter(|name| earlier.is_none_or(|anchor| anchor.range.start < name.start));
        let sentence = sentence_start(text, range.start);
        let part = |at| document.part_at(at).map(|part| part.range.start);
        // A system prompt is about the service, unless it names the customer itself.
        if speaker(document, range.start) == Speaker::System
            && !earlier.into_iter().chain(later).any(|anchor| part(anchor.range.start) == part(range.start))
        {
            return None;
        }
        // The talk has turned to someone else if the user has asked about them, or a sentence starts with them.
        let has_turned = stranger.is_some_and(|name| {
            let is_new_turn = earlier.is_none_or(|anchor| part(anchor.range.start) != part(name.start));
            let tied = || names::owner(ending(&text[..range.start], BESIDE_BYTES), &text[range.clone()], "");
            (is_new_turn
                && speaker(document, name.start) == Speaker::User
                && speaker(document, range.start) != Speaker::User)
                || (STATEMENTS.contains(&kind) && earlier.is_none())
                || (name.start == sentence_start(text, name.start) && self.is_clause(name))
                || self.heads_a_form(name)
                || tied().is_some_and(|(tied, reason)| {
                    reason >= Reason::Adjacent && text[name.clone()].contains(&tied)
                })
        });
        let reach = match speaker(document, range.start) {
            _ if document.parts.is_empty() => BESIDE_BYTES,
            Speaker::Nobody => RECORD_BYTES,
            _ => CONVERSATION_BYTES,
        };
        let is_near = |gap: usize| gap <= reach;
        let earlier =
            earlier.filter(|anchor| !has_turned && is_near(range.start.saturating_sub(anchor.range.end)));
        let later = later.filter(|anchor| is_near(anchor.range.start - range.end));
        let shares_sentence =
            |anchor: &&Anchor| sentence_start(text, anchor.range.start.min(text.len())) <= sentence;
        let own_sentence = later
            .filter(shares_sentence)
            .filter(|_| earlier.is_none_or(|anchor| anchor.range.end <= sentence));
        let is_free = stranger.is_none_or(|name| name.end <= sentence);
        own_sentence.filter(|_| is_free).or(earlier).or(later.filter(|_| !has_turned))?.owner
    }

    /// As in `Patient: Bo Lund`.
    fn heads_a_form(&self, name: &Range<usize>) -> bool {
        static LABEL: LazyLock<Regex> = LazyLock::new(|| {
            pattern(
                r#"(?i)(?:^|[\n"{])(?:full )?(?:name|patient|customer|client|member|employee|tenant)"?: *"?$"#,
            )
        });
        LABEL.is_match(ending(&self.document.text[..name.start], 40))
    }

    /// Whether the name at the start of a sentence has more said of it, and is no mere heading or signature.
    fn is_clause(&self, name: &Range<usize>) -> bool {
        let rest = &self.document.text[name.end..];
        rest.starts_with("'s ") || rest.strip_prefix([' ', ':']).is_some_and(|rest| !rest.starts_with('\n'))
    }
}
