//! Whose a value is, as far as the text around it tells.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::LazyLock;

use ldede_core::pattern::pattern;
use regex::Regex;

use super::view::View;
use crate::card::words::{plain, squeezed};

pub(super) const PARTICLES: &str =
    "af|al|bin|bint|da|das|de|del|della|den|der|di|dos|du|el|ibn|la|le|los|ten|ter|van|von|y|zu";

/// Why a name is taken for a value's owner, from the weakest reason up.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Reason {
    /// No other name is near.
    Alone = 1,
    /// It follows words like "my name is".
    Introduced = 2,
    /// Only a label or punctuation stands between the two.
    Adjacent = 3,
    /// The address is made from it.
    Spelt = 4,
}

/// The likeliest name for `value`, which stands between `before` and `after`.
pub(super) fn owner(before: &str, value: &str, after: &str) -> Option<(String, Reason)> {
    static DISPLAYED: LazyLock<Regex> = LazyLock::new(|| {
        pattern(
            r#"(?:"(\p{Lu}[\pL'’-]+), (\p{Lu}[\pL .'’-]+)"|(?:^|[^\p{Han}\p{Hangul}])([\p{Han}\p{Hangul}]{2,4})"?) ?<$"#,
        )
    });
    static LINK: LazyLock<Regex> = LazyLock::new(|| {
        pattern(concat!(
            r"(?i)^(['’]s)?([^\w.?!]{0,6}(e-?mail|mailto|address|(tele)?phone|tel\.?|mobile|cell|fax|number|iban|card",
            r"|contact|work|home|new|is|at|on|via|by|can be (reached|contacted)|[emtp]:))*[^\w.?!]{0,6}$",
        ))
    });
    static INTRODUCTION: LazyLock<Regex> = LazyLock::new(|| {
        pattern(
            r"(?i)(name is|name['’]s|\bI am|\bI['’]m|this is|(name|customer|patient|client|from):|regards,|thanks,\n)\s*$",
        )
    });
    static NOT_THE_OWNER: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"(?i)\b(hi|hello|dear|hey|in|at|the|a|my|our|your|from|near),? $"));
    let [before, after] = [before, after].map(|text| View::of(text).text);
    let (before, after) = (&*before, &*after);
    if before.ends_with('<')
        && let Some(found) = DISPLAYED.captures(before)
    {
        let parts: Vec<&str> =
            [2, 1, 3].into_iter().filter_map(|part| Some(found.get(part)?.as_str())).collect();
        return Some((parts.join(" "), Reason::Adjacent));
    }
    let local = value.split_once('@').map(|(local, _)| squeezed(local).replace(char::is_numeric, ""));
    let spelt = |name: &str| local.as_ref().is_some_and(|local| spells(local, name));
    let (earlier, later) = (candidates(before), candidates(after));
    let alone = earlier.windows(2).all(|pair| before[pair[0].clone()] == before[pair[1].clone()]);
    let earlier = earlier.into_iter().filter_map(|range| {
        let (lead, name, link) = (&before[..range.start], &before[range.clone()], &before[range.end..]);
        let reason = match () {
            () if spelt(name) => Reason::Spelt,
            () if NOT_THE_OWNER.is_match(lead) => return None,
            // A comma alone parts the items of a list.
            () if LINK.is_match(link) && link.trim() != ">," => Reason::Adjacent,
            // Another address in between is more likely the one that goes with the name.
            () if local.is_some() && link.contains('@') => return None,
            () if INTRODUCTION.is_match(lead) => Reason::Introduced,
            () if alone => Reason::Alone,
            () => return None,
        };
        Some((name, reason))
    });
    let later = later.into_iter().rev().filter_map(|range| {
        let (lead, name, rest) = (&after[..range.start], &after[range.clone()], &after[range.end..]);
        let reason = match () {
            () if spelt(name) => Reason::Spelt,
            () if lead == " (" && rest.starts_with(')') => Reason::Adjacent,
            () if INTRODUCTION.is_match(lead) && !lead.contains('@') => Reason::Introduced,
            () => return None,
        };
        Some((name, reason))
    });
    // Of equals the last wins, which is the nearest one before the value.
    later.chain(earlier).max_by_key(|&(_, reason)| reason).map(|(name, reason)| (name.to_owned(), reason))
}

/// Whether the letters of an address's local part are made from the name.
fn spells(local: &str, name: &str) -> bool {
    let Some((first, last)) = name.split_once(' ').zip(name.rsplit_once(' ')).map(|((f, _), (_, l))| (f, l))
    else {
        return false;
    };
    let (first, last) = (squeezed(first), squeezed(last));
    let initial = |word: &str| word.chars().take(1).collect::<String>();
    let (firsts, lasts) =
        ([first.clone(), initial(&first), String::new()], [last.clone(), initial(&last), String::new()]);
    let joined = |a: &str, b: &str| local.strip_prefix(a) == Some(b);
    let whole = local.len() > 1 && firsts.iter().any(|f| lasts.iter().any(|l| joined(f, l) || joined(l, f)));
    whole || (first.len() > 1 && local.contains(&first) && local.contains(&last))
}

/// Each word that is no part of a name, and whether it rules out its whole phrase.
static OTHER_WORDS: LazyLock<HashMap<&str, bool>> = LazyLock::new(|| {
    let (common, things) = include_str!("not_names.txt").split_once("\n\n").unwrap_or_default();
    listed(common).map(|word| (word, false)).chain(listed(things).map(|word| (word, true))).collect()
});

/// The words of a list, without its comments.
pub(super) fn listed(list: &str) -> impl Iterator<Item = &str> {
    list.lines().filter(|line| !line.starts_with('#')).flat_map(str::split_whitespace)
}

pub(super) fn is_common_word(word: &str) -> bool {
    OTHER_WORDS.contains_key(plain(word).as_str())
}

/// Runs of two to four capitalised words that could be a person's name.
pub(super) fn candidates(text: &str) -> Vec<Range<usize>> {
    static PHRASE: LazyLock<Regex> = LazyLock::new(|| {
        let word = r"\p{Lu}(?:\.|[\pL\pM]*(?:['’-]\pL[\pL\pM]+)*)";
        pattern(&format!(r"{word}(?: (?:(?:{PARTICLES}) )*{word})+"))
    });
    let mut names = Vec::new();
    let starts_word = |at| !text[..at].ends_with(char::is_alphanumeric);
    for phrase in PHRASE.find_iter(text).filter(|phrase| starts_word(phrase.start())) {
        let words = phrase.as_str().split(' ').scan(phrase.start(), |at, word| {
            let range = *at..*at + word.len();
            *at = range.end + 1;
            Some((range, OTHER_WORDS.get(plain(word).replace('’', "'").as_str()).copied()))
        });
        let words: Vec<_> = words.collect();
        for run in words.split(|(_, other)| *other == Some(false)) {
            let capitals = run.iter().filter(|(word, _)| text[word.clone()].starts_with(char::is_uppercase));
            let capitals: Vec<_> = capitals.map(|(word, _)| word).collect();
            if let [first, .., last] = capitals[..]
                && capitals.len() <= 4
                && last.len() > 1
                && !text[last.clone()].ends_with('.')
                && run.iter().all(|(_, other)| other.is_none())
            {
                names.push(first.start..last.end);
            }
        }
    }
    names
}

/// The one of a text's `candidates` that byte `at` is in.
pub(super) fn around(candidates: &[Range<usize>], at: usize) -> Option<&Range<usize>> {
    candidates.get(candidates.partition_point(|name| name.end <= at)).filter(|name| name.start <= at)
}

/// Whether the candidate at `name` has a word that is not the requester's. At the start of a sentence any word has a
/// capital, so one word before their name counts only elsewhere.
pub(super) fn is_anothers(text: &str, name: &Range<usize>, is_theirs: impl Fn(&str) -> bool) -> bool {
    let before = text[..name.start].trim_end_matches([' ', '"', '¿', '¡']);
    let opens = before.is_empty() || before.ends_with(['.', '!', '?', '\n']);
    let words = text[name.clone()].split([' ', '-']).map(|word| word.trim_end_matches("'s"));
    words
        .skip(usize::from(opens))
        .any(|word| word.starts_with(char::is_uppercase) && word.len() > 2 && !is_theirs(word))
}
