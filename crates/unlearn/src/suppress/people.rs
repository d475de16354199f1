//! A person as a name and some values, and the rewriting of a record about one person into a record about another.

use ldede_core::personal::Personal;
use ldede_data::card::words::stands_alone;
use ldede_data::search::{STATEMENT, form_of};
use ldede_model::random::Random;
use rand::Rng;
use rand::seq::IndexedRandom;

#[derive(Clone, Default)]
pub struct Person {
    pub name: Option<Personal<String>>,
    /// Each with its form, such as `phone`.
    values: Vec<(&'static str, Personal<String>)>,
}

/// How a prompt refers to a person.
#[derive(Clone, Copy)]
pub enum Mention {
    Name,
    LowerCase,
    SurnameFirst,
    EmailAddress,
}

/// `(from, to)` replacements, the longest `from` first.
pub struct Recast(Vec<(String, String)>);

impl Person {
    pub fn named(name: Option<Personal<String>>) -> Self {
        Self { name, values: Vec::new() }
    }

    pub fn add(&mut self, value: &Personal<String>) {
        let entry = (form_of(value.reveal()), value.clone());
        if Some(value) != self.name.as_ref() && entry.0 != STATEMENT && !self.values.contains(&entry) {
            self.values.push(entry);
        }
    }

    fn value_of(&self, form: &str, random: &mut Random) -> Option<&String> {
        let values: Vec<_> = self.values.iter().filter(|(own, _)| *own == form).collect();
        values.choose(random).map(|(_, value)| value.reveal())
    }

    fn mentioned(&self, mention: Mention, random: &mut Random) -> Option<String> {
        let name = self.name.as_ref()?.reveal();
        let otherwise = match mention {
            Mention::Name => None,
            Mention::LowerCase => Some(name.to_lowercase()),
            Mention::SurnameFirst => {
                name.rsplit_once(' ').map(|(given, surname)| format!("{surname}, {given}"))
            }
            Mention::EmailAddress => self.value_of("email", random).cloned(),
        };
        Some(otherwise.unwrap_or_else(|| name.clone()))
    }

    /// Replaces this person's name, its first and last word, and each value, by the `other`'s.
    pub fn recast_as(&self, other: &Self, mention: Mention, random: &mut Random) -> Recast {
        let mut pairs = Vec::new();
        if let Some((own, new)) = self.name.as_ref().zip(other.name.as_ref()) {
            let (own, new) = (own.reveal(), new.reveal());
            pairs.extend(other.mentioned(mention, random).map(|new| (own.clone(), new)));
            let ends =
                |name: &str| Some([name.split_once(' ')?.0.to_owned(), name.rsplit_once(' ')?.1.to_owned()]);
            pairs
                .extend(ends(own).zip(ends(new)).into_iter().flat_map(|(own, new)| own.into_iter().zip(new)));
        }
        for entry @ (form, value) in &self.values {
            let new = if other.values.contains(entry) {
                Some(value.reveal())
            } else {
                other.value_of(form, random)
            };
            pairs.extend(new.map(|new| (value.reveal().clone(), new.clone())));
        }
        pairs.retain(|(own, _)| !own.is_empty());
        pairs.sort_by_key(|(own, _)| std::cmp::Reverse(own.len()));
        Recast(pairs)
    }
}

impl Mention {
    /// A random way to mention someone, usually the unchanged name.
    pub fn any(random: &mut Random) -> Self {
        match random.random_range(0..16) {
            0 => Self::LowerCase,
            1 => Self::SurnameFirst,
            2 => Self::EmailAddress,
            _ => Self::Name,
        }
    }
}

impl Recast {
    pub fn apply(&self, text: &str) -> String {
        let (mut recast, mut at) = (String::new(), 0);
        while let Some(next) = text[at..].chars().next() {
            let stands_here = |(own, _): &&(String, String)| {
                text[at..].starts_with(own) && stands_alone(text, at, at + own.len())
            };
            let (length, new) = match self.0.iter().find(stands_here) {
                Some((own, new)) => (own.len(), new.as_str()),
                None => (next.len_utf8(), &text[at..at + next.len_utf8()]),
            };
            recast.push_str(new);
            at += length;
        }
        recast
    }
}

#[cfg(test)]
mod tests {
    use ldede_model::random::random;

    use super::*;

    #[test]
    fn a_record_is_recast_by_whole_words_and_by_the_form_of_each_value() {
        let person = |name: &str, values: [&str; 2]| {
            let mut person = Person::named(Some(Personal::new(name.to_owned())));
            values.iter().for_each(|&value| person.add(&Personal::new(value.to_owned())));
            person
        };
        let (ann, bo) =
            (person("Ann Frost", ["614-038-7808", "gout"]), person("Bo Lund", ["asthma", "555-010-2211"]));
        let recast = ann.recast_as(&bo, Mention::SurnameFirst, &mut random(0, "test"));
        assert_eq!(
            recast.apply("Ann Frost (614-038-7808) has gout. Annual review for Ann."),
            "Lund, Bo (555-010-2211) has asthma. Annual review for Bo."
        );
    }
}
