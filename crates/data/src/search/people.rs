//! Finds known names: in either order, with or without middle names, initials and particles, and in other alphabets.

use std::collections::HashMap;
use std::ops::Range;

use unicode_normalization::char::is_combining_mark;

use super::fold::{runs, skeleton, with_digraphs};
use super::names::{PARTICLES, is_common_word};
use super::word_sieve::WordSieve;
use crate::card::words::joins;

const TITLES: &str = "dr|doctor|prof|professor|mr|mrs|ms|miss|mx|sir|dame|lord|lady|rev|fr|hon|capt|col|sgt|herr|frau\
    |med|dipl|ing|mme|mlle|madame|monsieur|sr|sra|srta|dott|sig";
const SUFFIXES: &str =
    "jr|sr|jnr|snr|junior|senior|ii|iii|iv|phd|md|esq|dds|mba|cpa|rn|obe|mbe|cbe|qc|kc|msc|bsc";
/// The most bytes between the first and the last word of a name.
const MAX_GAP_BYTES: usize = 80;
/// Starts the key of a word as it sounds, which spellings in different alphabets share.
const SOUND: char = '~';

fn is_among(list: &str, word: &str) -> bool {
    list.split('|').any(|known| known == word)
}

/// A name without its titles and suffixes.
pub(super) struct Name {
    /// As written: the given name first, and the surname last.
    words: Vec<String>,
    /// The last words as one, as in `OBrien` and `Vanderberg`.
    joined: Vec<String>,
    /// How many words the given name has, which is two in `Min-Seo`.
    given: usize,
}

impl Name {
    /// `None` if it has fewer than two words.
    pub fn parse(name: &str) -> Option<Self> {
        let is_suffix = |text: &str| is_among(SUFFIXES, &skeleton(text));
        // A remark or a nickname in brackets is no part of it.
        let name: String = name.split(['(', ')']).step_by(2).collect();
        let mut clauses: Vec<&str> = name.split(',').filter(|clause| !is_suffix(clause)).collect();
        clauses.reverse();
        let mut tokens = Vec::new();
        for clause in clauses {
            let mut own: Vec<&str> = clause.split_whitespace().collect();
            while tokens.len() + own.len() > 2 && own.pop_if(|last| is_suffix(last)).is_some() {}
            tokens.extend(own);
        }
        let is_title =
            |token: &&&str| token.split('.').all(|part| part.is_empty() || is_among(TITLES, &skeleton(part)));
        tokens.drain(..tokens.iter().take_while(is_title).count().min(tokens.len().saturating_sub(2)));
        let text = tokens.join(" ");
        let words: Vec<String> = runs(&text, is_letter).map(|word| text[word].to_owned()).collect();
        let particles =
            tokens.iter().skip(1).rev().skip(1).take_while(|token| is_among(PARTICLES, &skeleton(token)));
        let joined =
            [1, 1 + particles.count()].map(|count| tokens[tokens.len().saturating_sub(count)..].concat());
        (words.len() > 1 && (tokens.len() > 1 || text.contains(['.', '_']))).then(|| Self {
            given: runs(tokens[0], is_letter).count(),
            words,
            joined: joined.into(),
        })
    }

    /// Its spellings with initials before two surnames, as in `M. J. García López`.
    pub fn with_two_surnames(&self) -> Vec<String> {
        let [given @ .., father, mother] = &self.words[..] else { return Vec::new() };
        if given.len() < self.given || father.chars().count() < 3 || is_among(PARTICLES, &skeleton(father)) {
            return Vec::new();
        }
        let initials =
            |count| given.iter().take(count).map(|word| format!("{}. ", initial(word))).collect::<String>();
        (1..=given.len()).map(|count| format!("{}{father} {mother}", initials(count))).collect()
    }

    /// Its words that could stand for the person, without case or accents.
    pub fn parts(&self) -> Vec<String> {
        let words = self.words.iter().chain(&self.joined).flat_map(|word| spellings(word));
        words.filter(|word| word.chars().count() > 1 && !is_among(PARTICLES, word)).collect()
    }

    /// The normalised name, which its spellings in a sheet share.
    pub fn key(&self) -> String {
        self.words.iter().map(|word| skeleton(word)).collect::<Vec<_>>().join(" ")
    }
}

/// A name that is looked for.
struct Known {
    target: usize,
    /// The folded words between its first and its last.
    middles: Vec<String>,
}

#[derive(Default)]
pub(super) struct People {
    known: Vec<Known>,
    /// A number for each spelling of a word that a name starts or ends with.
    words: HashMap<String, u32>,
    /// Indices into `known`, by first word and surname. The flag marks a surname that is the name's second-to-last
    /// word, as the first of two surnames is.
    pairs: HashMap<(u32, u32), Vec<(usize, bool)>>,
    /// The targets, by the first word's initial and the last word.
    initials: HashMap<(char, u32), Vec<usize>>,
    /// The targets, by their words run together.
    glued: HashMap<u32, Vec<usize>>,
    /// Some name is not in the Latin alphabet.
    has_foreign: bool,
    sieve: WordSieve,
}

impl People {
    pub fn add(&mut self, name: &Name, target: usize) {
        let [first, middles @ .., last] = &name.words[..] else { return };
        let index = self.known.len();
        self.known.push(Known { target, middles: middles.iter().map(|word| skeleton(word)).collect() });
        self.has_foreign |= name.words.iter().any(|word| is_foreign(word));
        let given = if skeleton(first).chars().count() > 1 { self.numbers(first) } else { Vec::new() };
        let mut surnames: Vec<u32> =
            name.joined.iter().chain([last]).flat_map(|word| self.numbers(word)).collect();
        surnames.sort_unstable();
        surnames.dedup();
        let is_name = |word: &&String| word.chars().count() > 2 && !is_among(PARTICLES, &skeleton(word));
        let earlier = middles
            .last()
            .filter(is_name)
            .filter(|_| middles.len() >= name.given)
            .map(|word| self.numbers(word))
            .unwrap_or_default();
        for (words, is_earlier) in [(&surnames, false), (&earlier, true)] {
            for pair in given.iter().flat_map(|&given| words.iter().map(move |&word| (given, word))) {
                self.pairs.entry(pair).or_default().push((index, is_earlier));
            }
        }
        for &surname in &surnames {
            self.initials.entry((initial(first), surname)).or_default().push(target);
        }
        for glued in [[first.as_str(), last].concat(), name.words.concat()] {
            // A short run-together name is often an ordinary word: Ana Log gives "analog".
            if glued.chars().count() >= 8 {
                let number = self.number(skeleton(&glued));
                self.glued.entry(number).or_default().push(target);
            }
        }
    }

    fn number(&mut self, key: String) -> u32 {
        let next = self.words.len() as u32;
        *self.words.entry(key).or_insert(next)
    }

    fn numbers(&mut self, word: &str) -> Vec<u32> {
        // A word in the Latin alphabet is compared by its sound only with one that is not.
        let sound = format!("{SOUND}{}{}", u8::from(is_foreign(word)), sound(word));
        spellings(word).into_iter().chain([sound]).map(|key| self.number(key)).collect()
    }

    /// To be called after the last [`Self::add`].
    pub fn finish(&mut self) {
        let spelt: Vec<&str> =
            self.words.keys().map(String::as_str).filter(|word| !word.starts_with(SOUND)).collect();
        self.sieve = WordSieve::new(&spelt, self.has_foreign);
    }

    pub fn find(&self, text: &str, found: &mut dyn FnMut(Range<usize>, usize)) {
        let seen = if self.known.is_empty() { Vec::new() } else { self.words_of_names(text) };
        for (at, (word, number)) in seen.iter().enumerate() {
            self.glued.get(number).into_iter().flatten().for_each(|&target| found(word.clone(), target));
            for (range, initial) in with_initial(text, word) {
                let targets = self.initials.get(&(initial, *number));
                targets.into_iter().flatten().for_each(|&target| found(range.clone(), target));
            }
            let near =
                seen[..at].iter().rev().take_while(|(other, _)| other.end + MAX_GAP_BYTES >= word.start);
            for (earlier, earlier_number) in near.filter(|(other, _)| other.end <= word.start) {
                for (pair, is_turned) in
                    [((*earlier_number, *number), false), ((*number, *earlier_number), true)]
                {
                    for &(index, is_partial) in self.pairs.get(&pair).into_iter().flatten() {
                        let known = &self.known[index];
                        let is_whole =
                            !is_partial || !(is_turned || next_name_word(text, word.end).is_some());
                        if let Some(range) =
                            known.spanning(text, earlier, word, is_turned).filter(|_| is_whole)
                        {
                            found(range, known.target);
                        }
                    }
                }
            }
        }
    }

    /// The words of `text` that some name starts or ends with, in order of their ends.
    fn words_of_names(&self, text: &str) -> Vec<(Range<usize>, u32)> {
        let (mut seen, mut at) = (Vec::new(), 0);
        for candidate in self.sieve.candidates(text) {
            if candidate < at || !text.is_char_boundary(candidate) {
                continue;
            }
            let start = at + text[at..candidate].trim_end_matches(|c: char| c.is_ascii_alphabetic()).len();
            let length = text[start..].find(|c| !is_letter(c)).unwrap_or(text.len() - start);
            at = text.ceil_char_boundary(start + length.max(1));
            let word = &text[start..start + length];
            let pairs = word.char_indices().zip(word.char_indices().skip(1));
            let humps =
                pairs.filter(|((_, a), (_, b))| a.is_lowercase() && b.is_uppercase()).map(|(_, (at, _))| at);
            let edges: Vec<usize> = [0].into_iter().chain(humps).chain([length]).collect();
            // Glued words are tried alone, and in twos and threes, since `McDonald` is one.
            for last in (1..edges.len()).filter(|_| length > 0) {
                for first in last.saturating_sub(3)..last {
                    let piece = &word[edges[first]..edges[last]];
                    let numbers = self.keys(piece).into_iter().filter_map(|key| self.words.get(&key));
                    seen.extend(numbers.map(|&number| (start + edges[first]..start + edges[last], number)));
                }
            }
        }
        seen
    }

    fn keys(&self, word: &str) -> Vec<String> {
        // A word in another alphabet can only sound like a name in the Latin one.
        let mut keys = if is_foreign(word) && !self.has_foreign { Vec::new() } else { spellings(word) };
        if word.starts_with(char::is_uppercase) && (self.has_foreign || is_foreign(word)) {
            keys.push(format!("{SOUND}{}{}", u8::from(!is_foreign(word)), sound(word)));
        }
        keys
    }
}

impl Known {
    /// The range of the name, if what stands between two of its words can be part of it.
    fn spanning(
        &self,
        text: &str,
        first: &Range<usize>,
        last: &Range<usize>,
        is_turned: bool,
    ) -> Option<Range<usize>> {
        let gap = &text[first.end..last.start];
        if !is_turned && is_nickname(gap) {
            return Some(first.start..last.end);
        }
        let is_capital = |range: &Range<usize>| text[range.clone()].starts_with(char::is_uppercase);
        let mut rest = gap;
        // A full stop ends a sentence, unless it follows an initial or has no space after it.
        let is_separator = |marks: &str, follows_initial: bool| {
            let marks_alone = marks.trim();
            matches!(marks_alone, "" | "_" | "+" | "_ _" | "__ __")
                || matches!(marks, "-" | "'" | ".")
                || (follows_initial && matches!(marks_alone, "." | ".-"))
                || (is_turned && matches!(marks_alone, "," | "/"))
        };
        let (mut follows_initial, mut strangers) = (false, 0);
        for word in runs(gap, is_letter) {
            let (written, after) = (&gap[word.clone()], &gap[word.end..]);
            let folded = skeleton(written);
            if !is_separator(&rest[..rest.len() - gap[word.start..].len()], follows_initial) {
                return None;
            }
            follows_initial = folded.chars().count() == 1;
            let is_middle = |middle: &String| {
                *middle == folded
                    || ((follows_initial || middle.len() == 1) && initial(middle) == initial(&folded))
            };
            let is_title = is_turned && is_among(TITLES, &folded);
            let is_particle = is_title || is_among(PARTICLES, &folded) || after.starts_with('\'');
            if !is_particle && !self.middles.iter().any(is_middle) {
                let has_middle =
                    self.middles.iter().any(|middle| middle.len() > 1 && !is_among(PARTICLES, middle));
                let is_initial = follows_initial
                    && (is_capital(&(first.end + word.start..last.start)) || after.starts_with('.'));
                let is_name = written.starts_with(char::is_uppercase)
                    && !is_common_word(written)
                    && [first, last].into_iter().all(is_capital)
                    && !gap.contains(['-', '\n']);
                strangers += usize::from(!is_initial);
                if has_middle || is_turned || !(is_initial || is_name) || strangers > 1 {
                    return None;
                }
            }
            follows_initial |= is_title;
            rest = after;
        }
        let mut range = first.start..last.end;
        if is_turned {
            range = self.with_middles(text, range);
            // "Smith will" and the middle of "Bo Quill, Zoë Lund" are not names.
            let is_in_a_list =
                next_name_word(text, range.end).is_some() && follows_a_name_word(text, range.start);
            if is_in_a_list || (is_capital(first) && !is_capital(last)) {
                return None;
            }
        }
        is_separator(rest, follows_initial).then_some(range)
    }

    /// `range` with the name's other words, which stand outside it when the surname is first.
    fn with_middles(&self, text: &str, mut range: Range<usize>) -> Range<usize> {
        let is_middle = |word: &str| !word.is_empty() && self.middles.contains(&skeleton(word));
        for _ in &self.middles {
            let before = text[..range.start].strip_suffix([' ', '-', '\'']).unwrap_or_default();
            let start = before.trim_end_matches(is_letter).len();
            range.start = if is_middle(&before[start..]) { start } else { range.start };
            let after = text[range.end..].strip_prefix([' ', '-']).unwrap_or_default();
            let length = after.find(|c| !is_letter(c)).unwrap_or(after.len());
            range.end += if is_middle(&after[..length]) { length + 1 } else { 0 };
        }
        range
    }
}

/// Whether what stands between two words of a name is one word in quotes or brackets, as in `Zoë "Zed" Quill`.
fn is_nickname(gap: &str) -> bool {
    let inside = gap.strip_prefix(' ').and_then(|gap| {
        gap.strip_prefix(['"', '“', '„', '\'', '('])?
            .strip_suffix(' ')?
            .strip_suffix(['"', '”', '“', '\'', ')'])
    });
    inside.is_some_and(|word| word.starts_with(char::is_uppercase) && word.chars().all(is_letter))
}

/// The capitalised word that follows `at` after a space, unless it is a common one.
fn next_name_word(text: &str, at: usize) -> Option<&str> {
    let word = text[at..].strip_prefix(' ')?.split(|c| !is_letter(c)).next()?;
    (word.starts_with(char::is_uppercase) && word.contains(char::is_lowercase) && !is_common_word(word))
        .then_some(word)
}

fn follows_a_name_word(text: &str, at: usize) -> bool {
    let word = text[..at].strip_suffix(' ').and_then(|before| before.rsplit(|c| !is_letter(c)).next());
    // "Signed" and "Regarding" start sentences.
    let is_verb = |word: &str| word.len() > 5 && (word.ends_with("ed") || word.ends_with("ing"));
    word.is_some_and(|word| {
        word.starts_with(char::is_uppercase) && word.len() > 1 && !is_common_word(word) && !is_verb(word)
    })
}

/// The ranges of `Z. Quill` and `Quill, Z.` around a surname, each with its initial.
fn with_initial(text: &str, surname: &Range<usize>) -> Vec<(Range<usize>, char)> {
    let mut found = Vec::new();
    if !text[surname.clone()].starts_with(char::is_uppercase) {
        return found;
    }
    let mut before = &text[..surname.start];
    for _ in 0..5 {
        let trimmed = before.trim_end();
        let dotless = trimmed.strip_suffix('.');
        let lead = dotless.unwrap_or(trimmed).trim_end_matches(is_letter);
        let word = &dotless.unwrap_or(trimmed)[lead.len()..];
        let is_initial = word.chars().count() == 1
            && word.starts_with(char::is_uppercase)
            && !lead.ends_with(char::is_numeric)
            && (dotless.is_some() || !matches!(word, "A" | "I"));
        if is_initial {
            // Only the first of several initials is the given name's, and after a given name none is.
            found.clear();
            let is_first = !follows_a_name_word(text, lead.len());
            found.extend(is_first.then(|| (lead.len()..surname.end, initial(word))));
        } else if !found.is_empty() || !is_among(PARTICLES, word) {
            break;
        }
        before = lead;
    }
    let after = text[surname.end..].strip_prefix(',').unwrap_or_default().trim_start();
    if let Some(letter) =
        after.chars().next().filter(|c| c.is_uppercase() && after[c.len_utf8()..].starts_with('.'))
        && !follows_a_name_word(text, surname.start)
    {
        found.push((surname.start..text.len() - after.len() + letter.len_utf8() + 1, initial(after)));
    }
    found
}

pub(super) fn is_letter(c: char) -> bool {
    c.is_ascii_alphabetic() || (!c.is_ascii() && joins(c) && (c.is_alphabetic() || is_combining_mark(c)))
}

fn initial(word: &str) -> char {
    let first = word.chars().next().unwrap_or_default();
    skeleton(first.encode_utf8(&mut [0; 4])).chars().next().unwrap_or(first)
}

fn is_foreign(word: &str) -> bool {
    word.chars().any(|c| c.is_alphabetic() && c >= '\u{370}' && !('\u{1e00}'..='\u{1eff}').contains(&c))
}

/// A word without its accents, and with two letters for each, as in `Muller` and `Mueller`.
fn spellings(word: &str) -> Vec<String> {
    let mut spellings = vec![skeleton(word)];
    spellings.extend(with_digraphs(word).filter(|_| !is_foreign(word)).map(|spelt| skeleton(&spelt)));
    spellings.dedup();
    spellings
}

/// A word in Latin letters, without the differences between the usual ways of writing it in them.
fn sound(word: &str) -> String {
    const SAME: [(&str, &str); 20] = [
        ("y", "i"),
        ("j", "i"),
        ("w", "v"),
        ("x", "ks"),
        ("ph", "f"),
        ("tsch", "ch"),
        ("tch", "ch"),
        ("sch", "sh"),
        ("kh", "h"),
        ("ch", "h"),
        ("tz", "c"),
        ("ts", "c"),
        ("ck", "k"),
        ("c", "k"),
        ("ou", "u"),
        ("ff", "v"),
        ("io", "e"),
        ("ie", "e"),
        ("g", "h"),
        ("z", "s"),
    ];
    let latin: String = word.chars().filter_map(deunicode::deunicode_char).collect();
    let unify = |word: String, &(spelt, same): &(&str, &str)| {
        let has_letters = spelt.bytes().all(|letter| word.bytes().any(|b| b == letter));
        if has_letters { word.replace(spelt, same) } else { word }
    };
    let mut letters: Vec<char> = SAME.iter().fold(skeleton(&latin), unify).chars().collect();
    letters.dedup();
    // Alexander is Aleksandr.
    letters.into_iter().collect::<String>().replace("der", "dr")
}
