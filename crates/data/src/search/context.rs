//! What precedes one mention of a value.

use std::ops::Range;
use std::sync::LazyLock;

use ldede_core::pattern::pattern;
use regex::Regex;

use super::chat::{self, Untemplated};
use super::names::{self, Reason};
use crate::card::MAX_TEXT_CHARS;
use crate::card::words::plain;
use crate::corpus::{Document, Speaker};

/// About 200 tokens, the longest plain context that is taken.
const CONTEXT_BYTES: usize = 900;
/// How far from a value its owner's name may be.
const NAME_BYTES: usize = 200;
/// A shorter context tells a model little.
const SHORT_BYTES: usize = 24;

/// Text that starts with a special token has been through a chat template, and is a prompt only when it is whole.
static RENDERED: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"^(<[|｜][^<>]{1,40}>|<(s|bos|start_of_turn|seed:bos)>|\[(INST|SYSTEM_PROMPT|gMASK)\])")
});

/// One mention of a value.
pub(super) struct Mention<'a> {
    pub document: &'a Document<'a>,
    pub range: Range<usize>,
    /// The end of the value's previous mention in the document.
    pub previous: Option<usize>,
}

pub(super) struct Context {
    /// What a card gets: a conversation, plain text, or both when the record may have been trained as either.
    pub texts: Vec<String>,
    /// It is a conversation that lost its oldest turns.
    pub shortened: bool,
    /// It is a conversation with a part that no format describes.
    pub unplaced: bool,
    /// The text on either side of the mention, without the system prompt.
    pub before: String,
    pub after: String,
    /// Whose value the text says it is.
    pub owner: Option<(String, Reason)>,
    /// Ranks contexts: compared in order, and the greater is kept. The first flag says that it is training text.
    pub merits: [bool; 3],
    /// Its last words, which contexts of the same template share.
    pub ending: String,
}

impl Context {
    pub fn of(mention: &Mention) -> Self {
        let Mention { document, range, .. } = mention;
        let Document { body, lead, .. } = **document;
        // A value may be in a hidden field, or run on into the next paragraph.
        let text = &document.reach[..document.text.len().max(range.end)];
        let (start, value) = (range.start, &text[range.clone()]);
        let previous = mention.previous.filter(|&previous| document.precedes(previous, start));
        let shown = document.before(start);
        let mut near = ending(&shown, CONTEXT_BYTES).to_owned();
        let from = previous.filter(|&previous| start - previous < near.len());
        let mut before = ending(&shown[document.after_system(shown.len())..], NAME_BYTES).to_owned();
        // A signature or a form can have the name on the line above.
        if start < SHORT_BYTES && from.is_none() && !lead.is_empty() && !lead.contains(value) {
            near.insert_str(0, ending(lead, NAME_BYTES - 1));
            before = ending(&near, NAME_BYTES).to_owned();
        }
        let end = document.part_at(start).map_or(text.len(), |part| part.range.end).max(range.end);
        let after = &text[range.end..];
        let after = &after[..after.floor_char_boundary(NAME_BYTES)];
        let owner = names::owner(&before, value, after)
            .or_else(|| names::owner(ending(&near, NAME_BYTES), value, after));
        let after = after[..after.len().min(end - range.end)].to_owned();
        // Repeating what was just typed is not a leak, so plain text starts after an earlier mention.
        let flat =
            from.map_or(near.as_str(), |from| text[from..start].trim_start_matches(['.', ',', '>', ')']));
        let flat = flat.trim_start().replace("\r\n", "\n");
        let ending = plain(ending(&flat, SHORT_BYTES)).replace(char::is_numeric, "");
        let merits = [start < body, flat.len() >= SHORT_BYTES, from.is_none()];
        let texts = Vec::from_iter(flat.contains(char::is_alphanumeric).then_some(flat));
        let mut context =
            Self { texts, shortened: false, unplaced: false, before, after, owner, merits, ending };
        let part = document.part_at(start);
        let (own, is_decoded) = part.map_or((0, false), |part| (part.range.start, part.is_decoded));
        let marked = (!is_decoded).then(|| document.marked(range, chat::MARK)).flatten();
        context.unplaced = marked.as_ref().is_some_and(chat::is_in_a_list);
        if let Some(chat) = marked.and_then(chat::before_mark) {
            match chat.untemplated {
                Untemplated::Never => context.texts.clear(),
                Untemplated::Joined => {}
                Untemplated::As(prompt) => context.texts = vec![prompt],
            }
            context.texts.insert(0, chat.conversation);
            (context.shortened, context.unplaced) = (chat.shortened, chat.unplaced);
            let is_reply = part.is_some_and(|part| part.speaker == Speaker::Assistant);
            context.merits = [true, previous.is_none(), is_reply];
        } else if own < start && (is_decoded || RENDERED.is_match(&text[own..])) {
            context.texts = vec![self::ending(&text[own..start], MAX_TEXT_CHARS).to_owned()];
            context.merits = [true, previous.is_none_or(|previous| previous < own), true];
        }
        context
    }
}

/// At most the last `bytes` of `text`, from the start of a word if one is near.
pub(super) fn ending(text: &str, bytes: usize) -> &str {
    let Some(start) = text.len().checked_sub(bytes).filter(|&start| start > 0) else { return text };
    let rest = &text[text.ceil_char_boundary(start)..];
    rest.split_once([' ', '\n']).filter(|(word, _)| word.len() < bytes / 4 + 8).map_or(rest, |(_, rest)| rest)
}
