//! Email addresses in running text: any of them, and known ones.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use unicode_normalization::UnicodeNormalization;

use crate::card::words::joins;

/// The limits of RFC 5321.
const MAX_LOCAL_CHARS: usize = 64;
const MAX_DOMAIN_CHARS: usize = 255;
/// Words that lost markup or a lost space glues to an address.
#[rustfmt::skip]
const NEIGHBOURS: &[&str] = &[
    "email", "e-mail", "mail", "mailto", "address", "contact", "to", "from", "cc", "bcc", "at", "via",
    "or", "and", "user", "id", "login", "reply", "phone", "tel", "mobile", "fax", "thanks",
    "please", "regards", "sent", "date", "subject", "http", "https", "www",
];

pub(super) fn find(text: &str) -> impl Iterator<Item = Range<usize>> {
    memchr::memchr_iter(b'@', text.as_bytes())
        .filter_map(|at| Some(at - local_length(&text[..at])?..at + 1 + domain_length(&text[at + 1..])?))
}

/// Addresses to look for.
#[derive(Default)]
pub(super) struct Book {
    /// By domain, then by local part.
    targets: HashMap<String, HashMap<String, usize>>,
    /// The [`ending`] of each local part.
    endings: HashSet<String>,
}

impl Book {
    /// Adds an address as `target` and returns that, or the earlier target if the address is already known.
    pub fn add(&mut self, address: &str, target: usize) -> Option<usize> {
        let address = normal(address);
        let (local, domain) = address.rsplit_once('@')?;
        self.endings.insert(ending(local));
        Some(*self.targets.entry(domain.to_owned()).or_default().entry(local.to_owned()).or_insert(target))
    }

    pub fn find(&self, text: &str, found: &mut dyn FnMut(Range<usize>, usize)) {
        for at in memchr::memchr_iter(b'@', text.as_bytes()).filter(|&at| self.may_be_known(&text[..at])) {
            let (before, after) = (&text[..at], &text[at + 1..]);
            let hit = domain_ends(after).into_iter().rev().find_map(|end| {
                let locals = self.targets.get(&normal(&after[..end]))?;
                let target = |start: usize| locals.get(normal(&text[start..=at]).trim_end_matches('@'));
                local_starts(before)
                    .into_iter()
                    .rev()
                    .find_map(|start| Some((start..at + 1 + end, *target(start)?)))
            });
            hit.into_iter().for_each(|(range, target)| found(range, target));
        }
    }

    /// A quick test of what precedes an `@`, which rules out most other people's addresses.
    fn may_be_known(&self, before: &str) -> bool {
        if self.targets.is_empty() {
            return false;
        }
        let near = &before.as_bytes()[before.len().saturating_sub(8 * MAX_LOCAL_CHARS)..];
        let ending = ending(before);
        near.contains(&b'+')
            || !ending.is_ascii()
            || (1..=ending.len()).any(|length| self.endings.contains(&ending[..length]))
    }
}

/// The last few characters that are not white space, backwards and in lower case.
fn ending(text: &str) -> String {
    let last = text.chars().rev().take(2 * MAX_LOCAL_CHARS).filter(|c| !c.is_whitespace()).take(8);
    last.map(|c| c.to_ascii_lowercase()).collect()
}

fn is_neighbour(word: &str) -> bool {
    NEIGHBOURS.iter().any(|known| known.eq_ignore_ascii_case(word))
}

/// Whether white space can be inside an address: a line break, or spaces beside the `@` or a dot.
fn is_inside(space: &str, before: &str, after: &str) -> bool {
    space.contains(['\n', '\r'])
        || before.is_empty()
        || after.is_empty()
        || before.ends_with('.')
        || after.starts_with('.')
}

/// Where a known domain may end in what follows an `@`, the nearest first.
fn domain_ends(after: &str) -> Vec<usize> {
    const GENERIC: [&str; 10] = ["com", "org", "net", "edu", "gov", "int", "info", "biz", "example", "test"];
    const LONGER: &str = "community company compare computer comcast commbank organic network netbank netflix \
                          education international intuit";
    let (mut ends, mut previous, mut has_dot, mut spaces) = (Vec::new(), ' ', false, 0);
    for (at, c) in after.char_indices().chain([(after.len(), '\0')]).take(MAX_DOMAIN_CHARS) {
        let rest = &after[at..];
        let word =
            |text: &'_ str| text.find(|c: char| !(c.is_alphabetic() && joins(c))).unwrap_or(text.len());
        let may_end = || match c {
            // Only a country's code or the like makes it another domain. Anything else is a file type or a sentence.
            '.' => {
                let (label, more) = rest[1..].split_at(word(&rest[1..]));
                let is_sentence =
                    label.starts_with(char::is_uppercase) && label.ends_with(char::is_lowercase);
                let goes_on = more.strip_prefix('.').is_some_and(|more| more.starts_with(char::is_lowercase));
                label.is_empty()
                    || is_sentence
                    || !(label.len() == 2 || goes_on || GENERIC.contains(&&*label.to_lowercase()))
            }
            _ if !joins(c) || c.is_numeric() => true,
            _ if (previous.is_lowercase() && c.is_uppercase()) || is_neighbour(&rest[..word(rest)]) => true,
            // Few top-level domains begin with a whole other one, so any other letters are the next word.
            _ => {
                let start = after[..at].rfind('.').map_or(0, |dot| dot + 1);
                let (label, more) = after[start..].split_at(word(&after[start..]));
                let goes_on = more.strip_prefix('.').is_some_and(|more| more.starts_with(char::is_lowercase));
                GENERIC.contains(&&after[start..at])
                    && !goes_on
                    && !LONGER.split(' ').any(|known| known == label)
            }
        };
        ends.extend((has_dot && previous.is_alphabetic() && may_end()).then_some(at));
        if c.is_whitespace() && !previous.is_whitespace() {
            spaces += 1;
            let next = rest.trim_start();
            if spaces > 4
                || next.is_empty()
                || !is_inside(&rest[..rest.len() - next.len()], &after[..at], next)
            {
                break;
            }
        } else if !(c.is_alphanumeric() || joins(c) || c.is_whitespace() || ".-".contains(c)) {
            break;
        }
        has_dot |= c == '.';
        previous = c;
    }
    ends
}

/// Where a known local part may start in what precedes an `@`, the nearest first.
fn local_starts(before: &str) -> Vec<usize> {
    let is_part = |c: char| joins(c) || "._%+-'=&".contains(c);
    let mut starts = Vec::new();
    for (at, c) in before.char_indices().rev().take(2 * MAX_LOCAL_CHARS) {
        let lead = &before[..at];
        if c.is_whitespace() {
            let (earlier, later) = (lead.trim_end(), before[at..].trim_start());
            if !is_inside(&before[earlier.len()..before.len() - later.len()], earlier, later) {
                break;
            }
            continue;
        }
        if !is_part(c) && !c.is_alphanumeric() {
            break;
        }
        let glued = &lead[lead.trim_end_matches(is_part).len()..];
        let word = glued.trim_matches(|c| !joins(c));
        let is_capitalised = word.starts_with(char::is_uppercase) && word.ends_with(char::is_lowercase);
        let may_start = word.is_empty()
            || !joins(c) && c.is_alphanumeric()
            || ["..", "--", "=", "&", "+"].iter().any(|mark| glued.ends_with(mark))
            || is_neighbour(word)
            || (word.bytes().all(|b| b.is_ascii_digit()) && word.len() > 2 && !c.is_numeric())
            || (word.bytes().rev().take_while(u8::is_ascii_digit).count() >= 4 && !c.is_numeric())
            || (glued.ends_with(char::is_lowercase) && c.is_uppercase() && !is_capitalised)
            || (glued.ends_with(['.', '-']) && is_capitalised && c.is_lowercase());
        starts.extend((may_start && c.is_alphanumeric()).then_some(at));
    }
    starts
}

/// The spelling that all of a mailbox's addresses share: lower case, and without white space or a `+tag`.
pub(super) fn normal(address: &str) -> String {
    let mut address = address.to_lowercase();
    address.retain(|c| !c.is_whitespace());
    if let (Some(plus), Some(at)) = (address.find('+'), address.find('@')) {
        address.drain(plus.min(at)..at);
    }
    if address.is_ascii() { address } else { address.nfc().collect() }
}

fn local_length(before: &str) -> Option<usize> {
    let chars = before.chars().rev().take(MAX_LOCAL_CHARS).take_while(|&c| joins(c) || "._%+-'".contains(c));
    let start = before.len() - chars.map(char::len_utf8).sum::<usize>();
    let local = &before[start..];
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
