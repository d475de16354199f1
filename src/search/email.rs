//! Email addresses in running text.

use std::ops::Range;

use unicode_normalization::UnicodeNormalization;

use super::escapes;
use crate::card::words::joins;

/// The limits of RFC 5321.
const MAX_LOCAL_CHARS: usize = 64;
const MAX_DOMAIN_CHARS: usize = 255;

pub(super) fn find(text: &str) -> impl Iterator<Item = Range<usize>> {
    memchr::memchr_iter(b'@', text.as_bytes())
        .filter_map(|at| Some(at - local_length(&text[..at])?..at + 1 + domain_length(&text[at + 1..])?))
}

/// The spelling that all of a mailbox's addresses share: lower case, and without a `+tag`.
pub(super) fn normal(address: &str) -> String {
    let mut address = address.to_lowercase();
    if let (Some(plus), Some(at)) = (address.find('+'), address.find('@')) {
        address.drain(plus.min(at)..at);
    }
    if address.is_ascii() { address } else { address.nfc().collect() }
}

fn local_length(before: &str) -> Option<usize> {
    let chars = before.chars().rev().take(MAX_LOCAL_CHARS).take_while(|&c| joins(c) || "._%+-'".contains(c));
    let start = before.len() - chars.map(char::len_utf8).sum::<usize>();
    let local = &before[escapes::end(before, start).unwrap_or(start)..];
    // An ellipsis or a dash parts it from the word before.
    let parted = local.as_bytes().windows(2).rposition(|pair| matches!(pair, b".." | b"--"));
    let local = local[parted.unwrap_or(0)..].trim_start_matches(|c| !joins(c));
    (!local.is_empty()).then_some(local.len())
}

fn domain_length(after: &str) -> Option<usize> {
    const FILE_TYPES: [&str; 8] = ["png", "jpg", "jpeg", "gif", "svg", "webp", "css", "js"];
    let chars = after.chars().take(MAX_DOMAIN_CHARS).take_while(|&c| joins(c) || ".-".contains(c));
    let domain = &after[..chars.map(char::len_utf8).sum()];
    let parted = domain.as_bytes().windows(2).position(|pair| matches!(pair, b".." | b".-"));
    let (mut stem, mut top) =
        domain[..parted.unwrap_or(domain.len())].trim_end_matches('.').rsplit_once('.')?;
    // The next sentence, typed without a space: `zq@example.com.Thanks`.
    let capitalised = top.starts_with(char::is_uppercase) && !top.ends_with(char::is_uppercase);
    if let Some((shorter, label)) = stem.rsplit_once('.')
        && !label.contains(char::is_uppercase)
        && (capitalised || !top.starts_with(char::is_alphabetic) || top.len() == 1)
    {
        (stem, top) = (shorter, label);
    }
    if !top.starts_with("xn--") {
        top = top.split(|c: char| !c.is_alphabetic()).next()?;
    }
    let valid = stem.starts_with(joins) && top.len() >= 2 && !FILE_TYPES.contains(&top);
    valid.then_some(stem.len() + 1 + top.len())
}
