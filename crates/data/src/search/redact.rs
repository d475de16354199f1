//! Scrubs a corpus of the requesters, and searches the copy for them again.

use ldede_core::{Progress, Result, Silent};

use super::targets::Targets;
use super::values;
use super::view::View;
use super::wanted::Wanted;
use crate::card::{Card, Request};
use crate::corpus::{Corpus, Document, Edit, Place, Redaction, ScrubOptions, Scrubbed};

/// Says what to replace in a scrubbed corpus.
pub(crate) struct Redactor {
    wanted: Wanted,
    /// One for each target.
    placeholders: Vec<String>,
    /// Whether to replace every value that has a personal form, whoever's it is.
    everyone: bool,
    /// Whether to leave out the records that hold any.
    drops: bool,
}

/// What a search of the scrubbed copy still finds.
pub(crate) struct Left {
    pub count: u64,
    /// As in `clean/train.jsonl, line 12`.
    pub first: Option<String>,
}

impl Redactor {
    /// Replaces the values and names of `requests` and `cards`. With no requests it replaces everyone's
    /// values, and no names.
    pub fn new(requests: &[Request], cards: &[&Card], drops: bool) -> Result<Self> {
        let everyone = requests.is_empty();
        let targets = match everyone {
            true => Targets::new(cards.iter().map(|&card| (std::slice::from_ref(card), None)))?,
            false => Targets::of(requests, cards)?,
        };
        let placeholders = targets.wanted.kinds().iter().map(|kind| format!("[{kind}]")).collect();
        Ok(Self { wanted: targets.wanted, placeholders, everyone, drops })
    }

    pub fn scrub(
        &self,
        corpus: &Corpus,
        options: ScrubOptions,
        progress: &dyn Progress,
    ) -> Result<(Scrubbed, Left)> {
        let scrubbed = corpus.scrub(options, &|document| self.redaction(document), progress)?;
        // Whatever else is in the folder will be trained on too.
        let all = [&scrubbed.copies[..], &[options.folder.into()]].concat();
        let copy = Corpus::with_tokens(&all, corpus.codec.clone(), &Silent)?;
        let mut left = (0, None);
        let visit = |_: &_, part: &mut Vec<(usize, Place)>, document: &Document| {
            let count = self.redaction(document).edits.len();
            part.extend((count > 0).then_some((count, document.place)));
        };
        copy.fold(
            "Searching the scrubbed corpus",
            &WithoutWarnings(progress),
            &mut left,
            visit,
            |left, part| {
                left.0 += part.iter().map(|&(count, _)| count as u64).sum::<u64>();
                left.1 = left.1.or(part.first().map(|&(_, place)| place));
                Ok(())
            },
        )?;
        Ok((
            scrubbed,
            Left {
                count: left.0,
                first: left.1.map(|place| format!("{}, {place}", copy.path(place).display())),
            },
        ))
    }

    fn redaction(&self, document: &Document) -> Redaction<'_> {
        let mut hits = self.wanted.find_in(document);
        // A secret may be the very word that a placeholder has.
        hits.retain(|hit| {
            let bracketed =
                hit.range.start.checked_sub(1).and_then(|start| document.reach.get(start..=hit.range.end));
            !bracketed.is_some_and(|text| {
                text.starts_with('[') && self.placeholders.iter().any(|known| known == text)
            })
        });
        let mut concerns = hits.iter().any(|hit| self.wanted.identifies(hit.target));
        let parts = self.wanted.parts_of_names(document, &hits).into_iter().map(|part| (part, "[name]"));
        let mut edits: Vec<Edit> = hits
            .into_iter()
            .map(|hit| (hit.range, self.placeholders[hit.target].as_str()))
            .chain(parts)
            .collect();
        if self.everyone {
            let placeholder = |kind| match kind {
                "email" => "[email]",
                "phone" => "[phone]",
                "card" => "[card]",
                "identity" => "[identity]",
                _ => "[iban]",
            };
            let values = values::find(document.text, &View::of(document.text));
            concerns |= !values.is_empty();
            edits.extend(values.into_iter().map(|value| (value.range, placeholder(value.kind))));
        }
        edits.sort_by_key(|(range, _)| range.start);
        Redaction { edits, drop: self.drops && concerns }
    }
}

/// The copy has the flaws of the original, which have been reported.
struct WithoutWarnings<'a>(&'a dyn Progress);

impl Progress for WithoutWarnings<'_> {
    fn stage(&self, name: &str, total: u64) {
        self.0.stage(name, total);
    }

    fn advance(&self, steps: u64) {
        self.0.advance(steps);
    }
}
