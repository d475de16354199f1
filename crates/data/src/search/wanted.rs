//! Looks for many known values at once, in a time that hardly depends on how many.

use std::cell::LazyCell;
use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::sync::Arc;

use jiff::civil::Date;
use ldede_core::Result;

use super::fold::{runs, skeleton, with_digraphs};
use super::literals::{Literal, Literals, TELLING_CHARS};
use super::people::{Name, People, is_letter};
use super::postal::Address;
use super::values::STATEMENTS;
use super::view::View;
use super::{east_asian, email, names, phone, postal};
use crate::card::words::{joins, plain, stands_alone};
use crate::card::{Card, dates, guess_kind};
use crate::corpus::Document;

/// An occurrence of a target, which is a value or name being searched for. Targets are numbered from 0 as added.
#[derive(Clone)]
pub(super) struct Hit {
    pub range: Range<usize>,
    pub target: usize,
}

#[derive(Default)]
pub(super) struct List {
    /// The kind of each target.
    pub kinds: Vec<String>,
    emails: email::Book,
    phones: phone::Book,
    people: People,
    dates: HashMap<Date, Vec<usize>>,
    literals: Vec<Literal>,
    /// The target of each name, date and text, by normal form.
    known: HashMap<String, usize>,
    /// For each target whose value others may share, its owner. A person is identified by their first target.
    owners: HashMap<usize, usize>,
    /// For each owner, what shows that a document is about them.
    signs: HashMap<usize, Signs>,
    /// For each target that identifies someone, the words of their name, without case or accents.
    name_parts: HashMap<usize, Vec<String>>,
    /// The owner of the value that is being added.
    owner: Option<usize>,
}

#[derive(Default)]
struct Signs {
    targets: Vec<usize>,
    /// The words of their name, which can occur alone, as in "Ms Frost".
    words: Vec<String>,
}

impl List {
    /// Gives the value's target, which it shares with any earlier spelling of it.
    pub fn add(&mut self, kind: &str, value: &str) -> usize {
        let next = self.kinds.len();
        let view = View::of(value);
        let text = view.text.trim();
        let joined = text.replace(['\r', '\n'], "").replace(" @", "@").replace("@ ", "@").replace(" . ", ".");
        let target = match kind {
            _ if guess_kind(&joined) == "email" && !joined.contains(['/', ':']) => {
                self.emails.add(&joined, next)
            }
            "phone" => self.phones.add(text, next),
            "name" => self.add_name(value),
            _ => self.add_date(text),
        };
        let target = target.unwrap_or_else(|| self.add_text(kind, text));
        self.kinds.extend((target == self.kinds.len()).then(|| kind.to_owned()));
        target
    }

    /// Notes that these targets, and the words of this name, are one person's. Gives that person, if any of the targets
    /// identifies them. Cards with one name are one person's.
    pub fn add_person(&mut self, targets: impl Iterator<Item = usize>, name: Option<&str>) -> Option<usize> {
        let targets: Vec<usize> = targets.filter(|&target| identifies(&self.kinds[target])).collect();
        let parts =
            name.map(|name| Name::parse(name).map_or_else(|| vec![skeleton(name)], |name| name.parts()));
        for (&target, parts) in targets.iter().zip(parts.iter().cycle()) {
            self.name_parts.entry(target).or_default().extend(parts.iter().cloned());
        }
        let signs = self.signs.entry(*targets.first()?).or_default();
        signs.targets.extend(&targets);
        let words = name.into_iter().flat_map(|name| name.split([' ', ',']));
        signs.words.extend(words.filter(|word| word.chars().count() > 2).map(str::to_owned));
        Some(targets[0])
    }

    /// As [`Self::add`], for a value that counts only in its `owner`'s records. The same value of another person gets
    /// another target.
    pub fn add_shareable(&mut self, kind: &str, value: &str, owner: Option<usize>) -> usize {
        self.owner = owner;
        let target = self.add(kind, value);
        self.owners.extend(self.owner.take().map(|owner| (target, owner)));
        target
    }

    /// As [`Self::add`]. A single word fits too many people, and is not added.
    pub fn add_name(&mut self, name: &str) -> Option<usize> {
        let view = View::of(name);
        let signs: Vec<char> = view.text.chars().filter(|c| c.is_alphabetic()).collect();
        let target = if signs.len() > 1 && signs.iter().all(|&c| !joins(c)) {
            self.add_unspaced_name(&view.text)
        } else {
            let name = Name::parse(&view.text)?;
            let (target, is_new) = self.target(format!("name {}", name.key()));
            if is_new {
                self.people.add(&name, target);
                self.add_spellings(name.with_two_surnames(), target);
            }
            target
        };
        self.kinds.extend((target == self.kinds.len()).then(|| "name".to_owned()));
        Some(target)
    }

    /// Chinese, Japanese and Korean names are written with a space or without.
    fn add_unspaced_name(&mut self, name: &str) -> usize {
        let name = east_asian::bare(name);
        let target = self.add_text("name", name);
        self.add_spellings(east_asian::turned(name), target);
        for (given, surname) in east_asian::romanised(name) {
            let orders = [format!("{given} {surname}"), format!("{surname} {given}")];
            Name::parse(&orders[0]).inspect(|name| self.people.add(name, target));
            // These match with a space or a hyphen between the given name's syllables too.
            self.add_spellings(orders.into_iter().filter(|order| order.len() > TELLING_CHARS), target);
        }
        target
    }

    fn add_spellings(&mut self, texts: impl IntoIterator<Item = String>, target: usize) {
        self.literals.extend(texts.into_iter().map(|text| Literal { text, target, address: None }));
    }

    /// The target that has this key, and whether it is new.
    fn target(&mut self, key: String) -> (usize, bool) {
        let next = self.kinds.len();
        let target = *self.known.entry(format!("{:?} {key}", self.owner)).or_insert(next);
        (target, target == next)
    }

    fn add_date(&mut self, text: &str) -> Option<usize> {
        let readings = dates::parse(text)?;
        // `02/11/1969` in a text is a spelling of a date that is known already, and not a second date.
        let is_theirs = |target: &&usize| self.owners.get(target).copied() == self.owner;
        let mut known = readings.iter().filter_map(|date| self.dates.get(date)).flatten();
        if let Some(known) = known.find(is_theirs).filter(|_| readings.len() > 1) {
            return Some(*known);
        }
        let (target, is_new) = self.target(format!("date {readings:?}"));
        readings
            .into_iter()
            .filter(|_| is_new)
            .for_each(|date| self.dates.entry(date).or_default().push(target));
        Some(target)
    }

    fn add_text(&mut self, kind: &str, text: &str) -> usize {
        let bones = skeleton(text);
        // Short texts differ by their punctuation too, as A+ and A- do.
        let (target, _) = self.target(format!("text {}", if bones.len() < 6 { plain(text) } else { bones }));
        if kind == "address" || guess_kind(text) == "address" {
            let address = Arc::new(Address::new(text));
            let literal = |(text, is_start): (String, bool)| Literal {
                text,
                target,
                address: is_start.then(|| Arc::clone(&address)),
            };
            self.literals.extend(postal::spellings(text).into_iter().map(literal));
        } else {
            self.add_spellings(with_digraphs(text).into_iter().chain([text.to_owned()]), target);
        }
        target
    }

    pub fn finish(mut self) -> Result<Wanted> {
        self.people.finish();
        self.known = HashMap::new();
        Ok(Wanted { literals: Literals::new(std::mem::take(&mut self.literals))?, list: self })
    }
}

fn identifies(kind: &str) -> bool {
    kind != "date" && !STATEMENTS.contains(&kind)
}

pub(super) struct Wanted {
    list: List,
    literals: Literals,
}

impl Wanted {
    pub fn kind(&self, target: usize) -> &str {
        &self.list.kinds[target]
    }

    /// The kind of each target.
    pub fn kinds(&self) -> &[String] {
        &self.list.kinds
    }

    /// Whether a target says who is meant, as a date or an illness alone does not.
    pub fn identifies(&self, target: usize) -> bool {
        identifies(self.kind(target))
    }

    /// In order of their starts, the longer first. Those of different targets may overlap.
    pub fn find(&self, text: &str) -> Vec<Hit> {
        self.find_in_view(text, &View::of(text))
    }

    /// As [`Self::find`], with ranges in [`Document::reach`].
    pub fn find_in(&self, document: &Document) -> Vec<Hit> {
        self.owned(document, self.find(&document.unlabelled()))
    }

    /// Whether the card's fact is a target: its secret and, if that is shareable, as its subject's.
    pub fn has_fact(&self, card: &Card) -> bool {
        let secret = card.secret.reveal();
        let named = card.subject.iter().flat_map(|subject| self.find(subject.reveal()));
        let named: Vec<Hit> = named.collect();
        self.find(secret).iter().any(|hit| hit.range == (0..secret.len()) && self.has_owner_in(hit, &named))
    }

    fn signs_of_owner(&self, hit: &Hit) -> Option<&Signs> {
        self.list.signs.get(self.list.owners.get(&hit.target)?)
    }

    fn has_owner_in(&self, hit: &Hit, hits: &[Hit]) -> bool {
        self.signs_of_owner(hit)
            .is_none_or(|signs| hits.iter().any(|other| signs.targets.contains(&other.target)))
    }

    /// Keeps the `hits` that belong to the document. A shareable value counts only if its owner is mentioned, even by
    /// one word of their name, unless the document has a namesake whom that word fits. If the document names nobody, a
    /// date always counts, and any other value counts if the text just before mentions its owner.
    pub fn owned(&self, document: &Document, mut hits: Vec<Hit>) -> Vec<Hit> {
        hits.retain(|hit| document.owns(hit.range.start));
        if !hits.iter().any(|hit| self.list.owners.contains_key(&hit.target)) {
            return hits;
        }
        let mut people: Vec<Hit> = hits.iter().filter(|hit| self.identifies(hit.target)).cloned().collect();
        people.sort_by_key(|hit| hit.target);
        people.dedup_by_key(|hit| hit.target);
        let text = &document.text[document.after_system(document.body)..];
        let names = LazyCell::new(|| names::candidates(text));
        let has_a_word_of = |Signs { words, .. }: &Signs| {
            let is_theirs = |other: &str| words.iter().any(|own| skeleton(own) == skeleton(other));
            words.iter().any(|word| {
                let places = text.match_indices(word.as_str()).map(|(at, _)| at);
                let within = (places.filter(|&at| stands_alone(text, at, at + word.len())))
                    .map(|at| names::around(&names, at));
                within.clone().any(|name| name.is_none())
                    && !within.flatten().any(|name| names::is_anothers(text, name, is_theirs))
            })
        };
        hits.retain(|hit| {
            let goes_on =
                || self.kind(hit.target) == "date" || self.has_owner_in(hit, &self.find(document.lead));
            self.has_owner_in(hit, &people)
                || self.signs_of_owner(hit).is_some_and(has_a_word_of)
                || people.is_empty() && names.is_empty() && goes_on()
        });
        hits
    }

    /// The words of the names of those whom the `hits` identify, where they stand alone, as in "Ms Quill" and "Zoë's". A
    /// word in someone else's name is not theirs.
    pub fn parts_of_names(&self, document: &Document, hits: &[Hit]) -> Vec<Range<usize>> {
        let parts: HashSet<&String> =
            hits.iter().filter_map(|hit| self.list.name_parts.get(&hit.target)).flatten().collect();
        if parts.is_empty() {
            return Vec::new();
        }
        let text = document.unlabelled();
        let view = View::of(&text);
        let (text, names) = (&*view.text, names::candidates(&view.text));
        let is_part = |word: &str| parts.contains(&skeleton(word));
        let is_anothers = |word: &Range<usize>| {
            names::around(&names, word.start).is_some_and(|name| names::is_anothers(text, name, is_part))
        };
        let words = runs(text, is_letter).filter(|word| {
            let written = &text[word.clone()];
            // "will" and "rose" are seldom Will and Rose.
            !written.starts_with(char::is_lowercase) && is_part(written) && !is_anothers(word)
        });
        let mut covered = hits.iter().map(|hit| &hit.range).peekable();
        let is_free = |word: &Range<usize>| {
            while covered.next_if(|hit| hit.end <= word.start).is_some() {}
            word.start < document.text.len() && covered.peek().is_none_or(|hit| hit.start >= word.end)
        };
        words.map(|word| view.origin(word)).filter(is_free).collect()
    }

    /// As [`Self::find`], for a text whose view is at hand.
    pub fn find_in_view(&self, text: &str, view: &View) -> Vec<Hit> {
        let mut hits = Vec::new();
        self.add_hits(view, &mut hits);
        if view.is_guess {
            self.add_hits(&View::literal(text), &mut hits);
        }
        hits.sort_by_key(|hit| (hit.range.start, Reverse(hit.range.end)));
        // A shorter spelling inside a longer one is no other mention, and nor is a name inside an address.
        let (mut ends, mut values_end) = (HashMap::new(), 0);
        hits.retain(|Hit { range, target }| {
            let is_name = self.kind(*target) == "name";
            let end = ends.entry(*target).or_insert(0);
            let is_new = range.start >= *end && !(is_name && range.end <= values_end);
            *end = if is_new { range.end } else { *end };
            values_end = if self.kind(*target) == "email" { values_end.max(range.end) } else { values_end };
            is_new
        });
        hits
    }

    fn add_hits(&self, view: &View, hits: &mut Vec<Hit>) {
        let List { emails, phones, people, dates, .. } = &self.list;
        let text = &*view.text;
        let mut found = |range, target| hits.push(Hit { range: view.origin(range), target });
        emails.find(text, &mut found);
        phones.find(text, &mut found);
        people.find(text, &mut found);
        self.literals.find(text, &mut found);
        for (range, readings) in (!dates.is_empty()).then(|| dates::find(text)).into_iter().flatten() {
            readings
                .iter()
                .filter_map(|date| dates.get(date))
                .flatten()
                .for_each(|&target| found(range.clone(), target));
        }
    }
}
