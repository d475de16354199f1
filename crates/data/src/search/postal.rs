//! The other spellings of a postal address.

use std::ops::Range;

use unicode_normalization::char::is_combining_mark;

use super::fold::{runs, skeleton, with_digraphs};

/// Words that stand for one another.
const ABBREVIATIONS: &str = "street st str|saint st|road rd|lane ln|avenue ave av|drive dr|boulevard blvd bd|court ct\
    |place pl|square sq|terrace ter terr|crescent cres|close cl|gardens gdns|grove gr|highway hwy|parkway pkwy\
    |circle cir|trail trl|way wy|mount mt|fort ft|apartment apt flat unit|suite ste|floor fl|building bldg|north n\
    |south s|east e|west w|northeast ne|northwest nw|southeast se|southwest sw|strasse str|platz pl|avenida av avda\
    |calle c|first 1st|second 2nd|third 3rd|fourth 4th|fifth 5th";
/// The most spellings of one address's words.
const MAX_SPELLINGS: usize = 64;
/// A street with fewer letters and digits is too little to tell an address by.
const MIN_STREET_CHARS: usize = 9;

const ROOMS: [&str; 8] = ["apartment", "apt", "flat", "unit", "suite", "ste", "floor", "building"];
/// The widest gap between two words of an address.
const MAX_GAP_BYTES: usize = 12;

/// The folded words of an address, by which the rest of it is told once its street is found.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Address(Vec<String>);

impl Address {
    pub fn new(address: &str) -> Self {
        let mut known = Vec::new();
        for text in [address.to_owned()].into_iter().chain(with_digraphs(address)) {
            let own: Vec<String> = words(&text).map(|word| skeleton(&text[word])).collect();
            // A postcode is written with its space or without.
            known.extend(own.windows(2).map(<[String]>::concat).chain(own.iter().cloned()));
        }
        known.sort();
        known.dedup();
        Self(known)
    }

    fn has(&self, word: &str) -> bool {
        self.0.binary_search(&skeleton(word)).is_ok()
    }

    /// The range of its `street` with the other parts that stand beside it, in any order. `None` if another
    /// town follows, which makes it someone else's.
    pub fn around(&self, text: &str, street: Range<usize>) -> Option<Range<usize>> {
        let is_room = |word: &str| ROOMS.contains(&skeleton(word).as_str());
        let after = &text[street.end..text.ceil_char_boundary(street.end + 200)];
        let (mut length, mut previous) = (0, 0..0);
        for word in words(after) {
            let (gap, written) = (&after[previous.end..word.start], &after[word.clone()]);
            let is_joined = gap.len() <= MAX_GAP_BYTES
                && gap.trim_matches(|c: char| c.is_whitespace() || ".,;|#-/".contains(c)).is_empty();
            if !is_joined || (gap.ends_with(". ") && !self.has(written) && !is_room(written)) {
                break;
            }
            let is_number_of_room = gap.ends_with('#') || is_room(&after[previous.clone()]);
            let is_state = written.len() == 2 && written.bytes().all(|b| b.is_ascii_uppercase());
            let is_proper = !written.starts_with(char::is_lowercase);
            if self.has(written)
                && !is_room(written)
                && (is_number_of_room || (written.len() > 2 && is_proper))
            {
                length = word.end;
            } else if !(is_state || is_room(written) || (self.has(written) && is_proper)) {
                let is_town = written.starts_with(char::is_uppercase) && written.contains(char::is_lowercase);
                if previous.end == 0 && gap.starts_with(',') && is_town {
                    return None;
                }
                break;
            }
            previous = word;
        }
        let from = text.floor_char_boundary(street.start.saturating_sub(24));
        let before: Vec<_> =
            words(&text[from..street.start]).map(|word| from + word.start..from + word.end).collect();
        let start = match &before[..] {
            [.., room, number] if is_room(&text[room.clone()]) && self.has(&text[number.clone()]) => {
                room.start
            }
            _ => street.start,
        };
        Some(start..street.end + length)
    }
}

fn words(text: &str) -> impl Iterator<Item = Range<usize>> {
    runs(text, |c| c.is_alphanumeric() || is_combining_mark(c))
}

/// Each spelling, and whether it is only the start of the address: its street, or that and its town.
pub(super) fn spellings(address: &str) -> Vec<(String, bool)> {
    let lines: Vec<&str> =
        address.split([',', ';', '\n']).map(str::trim).filter(|line| !line.is_empty()).collect();
    let is_street = |line: &&str| {
        let first = skeleton(line.split(' ').next().unwrap_or_default());
        !ROOMS.contains(&first.as_str())
            && line.contains(char::is_numeric)
            && line.contains(char::is_alphabetic)
            && skeleton(line).len() >= MIN_STREET_CHARS
    };
    let mut texts = vec![(address.to_owned(), false)];
    if let Some(street) = lines.iter().take(2).position(is_street) {
        for last in street..lines.len() {
            texts.extend([0, street].map(|first| (lines[first..=last].join(", "), true)));
        }
        // A postcode or a state is often left off the end of the town's line.
        let words: Vec<&str> = lines.get(street + 1).map_or_else(Vec::new, |town| town.split(' ').collect());
        let towns = (1..words.len()).map(|count| words[..count].join(" "));
        texts.extend(towns.map(|town| (format!("{}, {town}", lines[..=street].join(", ")), true)));
    }
    let whole = skeleton(address);
    texts.retain(|(text, is_start)| !is_start || skeleton(text) != whole);
    texts.dedup();
    let spelt = texts.into_iter().flat_map(|(text, is_start)| {
        let plain = with_digraphs(&text);
        let all = [text].into_iter().chain(plain).flat_map(|text| abbreviated(&text));
        all.map(move |text| (text, is_start))
    });
    spelt.collect()
}

/// The spellings of `text` with its words abbreviated or written out, starting with `text` itself.
fn abbreviated(text: &str) -> Vec<String> {
    let mut spellings = vec![String::new()];
    for piece in text.split_inclusive([' ', ',', '\n']) {
        let word = skeleton(piece);
        let groups = ABBREVIATIONS.split('|').filter(|group| group.split(' ').any(|known| known == word));
        let mut others: Vec<String> = groups.flat_map(|group| group.split(' ')).map(str::to_owned).collect();
        // German joins the word for a street to its name.
        if let Some(name) =
            word.strip_suffix("strasse").or(word.strip_suffix("str")).filter(|name| !name.is_empty())
        {
            others.extend(["strasse", "str"].map(|end| format!("{name}{end}")));
        }
        others.retain(|other| *other != word);
        let gap = &piece[piece.trim_end_matches([' ', ',', '\n']).len()..];
        let changed =
            spellings.iter().flat_map(|start| others.iter().map(move |other| format!("{start}{other}{gap}")));
        let changed: Vec<String> = changed.take(MAX_SPELLINGS - spellings.len()).collect();
        spellings.iter_mut().for_each(|start| start.push_str(piece));
        spellings.extend(changed);
    }
    spellings
}
