//! Looks for many known values at once, in a time that hardly depends on how many.

use std::collections::HashMap;
use std::ops::Range;

use super::literals::{Folded, Literals};
use super::{email, phone, values};
use crate::Result;

/// A place where a target stands. Targets are numbered from 0 as they are added.
pub(super) struct Hit {
    pub range: Range<usize>,
    pub target: usize,
}

#[derive(Default)]
pub(super) struct List {
    /// The kind of each target.
    pub kinds: Vec<String>,
    emails: HashMap<String, usize>,
    /// Card numbers and IBANs.
    accounts: HashMap<String, usize>,
    phones: phone::Book,
    texts: HashMap<Vec<u8>, usize>,
    spellings: Vec<(String, usize)>,
}

impl List {
    /// Gives the value's target, which it shares with any earlier spelling of it.
    pub fn add(&mut self, kind: &str, text: &str) -> usize {
        let next = self.kinds.len();
        let known = values::find(text).into_iter().find(|value| value.range == (0..text.len()));
        let target = match known.map(|value| (value.kind, value.normal(text))) {
            Some(("email", normal)) => Some(*self.emails.entry(normal).or_insert(next)),
            Some(("card" | "iban", normal)) if kind != "phone" => {
                Some(*self.accounts.entry(normal).or_insert(next))
            }
            _ if kind == "phone" => self.phones.add(text, next),
            _ => None,
        };
        let target = target.unwrap_or_else(|| self.add_text(text));
        self.kinds.extend((target == next).then(|| kind.to_owned()));
        target
    }

    /// As [`Self::add`], with the surname first or last. A single word fits too many people.
    pub fn add_name(&mut self, name: &str) -> Option<usize> {
        let turned = name.split_once(',').map(|(last, first)| format!("{first} {last}"));
        let words: Vec<&str> = turned.as_deref().unwrap_or(name).split_whitespace().collect();
        let unspaced = name.chars().count() > 1 && !name.contains(crate::card::words::joins);
        let (last, first) = words.split_last().filter(|_| words.len() > 1 || unspaced)?;
        let target = self.add("name", &words.join(" "));
        if let Some(given) = first.first() {
            let others = [name.to_owned(), format!("{last}, {}", first.join(" ")), format!("{given} {last}")];
            // With a title or an initial in front, the first and last words are no longer the name.
            let count = if given.ends_with('.') || given.chars().count() < 3 { 2 } else { 3 };
            self.spellings.extend(others.into_iter().take(count).map(|spelling| (spelling, target)));
        }
        Some(target)
    }

    fn add_text(&mut self, text: &str) -> usize {
        let target = *self.texts.entry(Folded::of(text).bytes).or_insert(self.kinds.len());
        self.spellings.push((text.to_owned(), target));
        target
    }

    pub fn finish(self) -> Result<Wanted> {
        Ok(Wanted { literals: Literals::new(&self.spellings)?, list: self })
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

    /// In order of their starts, the longer first. They may overlap.
    pub fn find(&self, text: &str) -> Vec<Hit> {
        let List { emails, accounts, phones, .. } = &self.list;
        let mut hits = Vec::new();
        let mut found = |range, target| hits.push(Hit { range, target });
        for range in email::find(text) {
            emails.get(&email::normal(&text[range.clone()])).inspect(|&&target| found(range, target));
        }
        if !accounts.is_empty() {
            for value in values::find(text) {
                accounts.get(&value.normal(text)).inspect(|&&target| found(value.range, target));
            }
        }
        phones.find(text, &mut found);
        self.literals.find(text, &mut found);
        hits.sort_by_key(|hit| (hit.range.start, std::cmp::Reverse(hit.range.end)));
        hits
    }
}
