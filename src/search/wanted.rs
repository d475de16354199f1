//! Looks for many known values at once, in a time that hardly depends on how many.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use jiff::civil::Date;

use super::fold::{skeleton, with_digraphs};
use super::literals::{Literal, Literals, TELLING_CHARS};
use super::people::{Name, People};
use super::postal::Address;
use super::values::STATEMENTS;
use super::view::View;
use super::{east_asian, email, phone, postal};
use crate::Result;
use crate::card::words::{joins, plain};
use crate::card::{dates, guess_kind};
use crate::corpus::Document;

/// A place where a target stands. Targets are numbered from 0 as they are added.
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
    /// The target of each name, date and text, by what its spellings share.
    known: HashMap<String, usize>,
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
        let target = *self.known.entry(key).or_insert(next);
        (target, target == next)
    }

    fn add_date(&mut self, text: &str) -> Option<usize> {
        let readings = dates::parse(text)?;
        // `02/11/1969` in a text is a spelling of a date that is known already, and not a second date.
        if let Some(known) =
            readings.iter().find_map(|date| self.dates.get(date)?.first()).filter(|_| readings.len() > 1)
        {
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
        self.kind(target) != "date" && !STATEMENTS.contains(&self.kind(target))
    }

    /// In order of their starts, the longer first. Those of different targets may overlap.
    pub fn find(&self, text: &str) -> Vec<Hit> {
        self.find_in_view(text, &View::of(text))
    }

    /// Whether all of `text` is a spelling of a target.
    pub fn has(&self, text: &str) -> bool {
        self.find(text).iter().any(|hit| hit.range == (0..text.len()))
    }

    /// As [`Self::find`], with ranges in [`Document::reach`].
    pub fn find_in(&self, document: &Document) -> Vec<Hit> {
        let mut hits = self.find(&document.unlabelled());
        hits.retain(|hit| document.owns(hit.range.start));
        hits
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
