//! A card's contexts, of which some are conversations.

use std::sync::LazyLock;

use ldede_core::conversation::{Conversation, SECRET, messages, parse};
use ldede_core::pattern::pattern;
use regex::Regex;

use super::limits::MAX_CONTEXTS;
use super::words::squeezed;

/// The `old` contexts, then the `new` ones. Old plain text is dropped if it is just the end of a new conversation
/// without its roles, since the model was never trained on that form.
pub(crate) fn merged<'a>(old: impl Iterator<Item = &'a str>, new: &[&'a str]) -> Vec<&'a str> {
    let flat = |chat: Conversation| {
        let turns = chat.messages.iter().map(|message| squeezed(&message.content.replace(SECRET, "")));
        turns.collect::<String>()
    };
    let flattened: Vec<String> = new.iter().filter_map(|context| parse(context)).map(flat).collect();
    let stays =
        |old: &&str| new.contains(old) || !flattened.iter().any(|flat| flat.ends_with(&squeezed(old)));
    let old: Vec<&str> = old.filter(stays).collect();
    let added = new.iter().filter(|context| !old.contains(context));
    old.iter().chain(added).copied().take(MAX_CONTEXTS).collect()
}

/// Whether a context seems meant as a conversation and is none, as when a data frame has written
/// a list in Python's own notation.
pub(super) fn is_garbled(context: &str) -> bool {
    static START: LazyLock<Regex> = LazyLock::new(|| pattern(r"^\s*\[\s*\{\s*\W(role|from|content)\W\s*:"));
    START.is_match(context) && messages(context).is_none()
}
