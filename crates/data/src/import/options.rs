//! What to search, and what to write.

use std::path::PathBuf;

use ldede_core::{Error, Result};

use crate::card::{Existing, MAX_CARDS};
use crate::corpus::ScrubOptions;
use crate::search::Others;

const KEEP_CARDS: usize = 100;
pub const MAX_CONTEXTS: usize = 20;

/// The options of `build_cards`, which are those of `ldede-patch cards`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct CardsOptions {
    /// Files of requests or cards. With none, every email address, phone number, card number and IBAN gets a card.
    pub sheets: Vec<PathBuf>,
    /// The training text, as files or folders.
    pub corpus: Vec<PathBuf>,
    /// The folder or GGUF file of the model whose token ids the corpus has. Reading it needs the `engine` feature.
    pub tokenizer: Option<PathBuf>,
    /// Where to write the cards. The default is `cards.yaml`.
    pub output: PathBuf,
    /// Where to write cards of what else the corpus says of the requesters, for a person to check.
    pub review: Option<PathBuf>,
    /// Where to write cards from other people's records.
    pub keep: Option<PathBuf>,
    /// Where to write what was searched and found, for `audit`.
    pub search_record: Option<PathBuf>,
    /// The folder for a copy of the corpus without the requesters' data.
    pub scrub: Option<PathBuf>,
    /// Leave the records that concern a requester out of that copy.
    pub drop_records: bool,
    /// Copy Parquet as Parquet, and not as JSON Lines.
    pub keep_parquet: bool,
    /// Earlier cards or sheets, which are scrubbed too, and never kept or proposed.
    pub past: Vec<PathBuf>,
    /// How many values to draw: for `keep` (default 100), or with no sheet (default all).
    pub sample: Option<usize>,
    /// The most contexts to take for a card, from 1 to 20. The default is 4.
    pub contexts: usize,
    /// Pairs of a field and the header of the column that holds it.
    pub columns: Vec<(String, String)>,
    /// Report the place of every document that mentions a requester.
    pub mentions: bool,
    /// Add to files that exist.
    pub add: bool,
    /// Replace files that exist, or with `add` only the scrubbed corpus.
    pub force: bool,
}

impl Default for CardsOptions {
    fn default() -> Self {
        Self {
            sheets: Vec::new(),
            corpus: Vec::new(),
            tokenizer: None,
            output: "cards.yaml".into(),
            review: None,
            keep: None,
            search_record: None,
            scrub: None,
            drop_records: false,
            keep_parquet: false,
            past: Vec::new(),
            sample: None,
            contexts: 4,
            columns: Vec::new(),
            mentions: false,
            add: false,
            force: false,
        }
    }
}

impl CardsOptions {
    pub(super) fn check(&self) -> Result<()> {
        let needs_sheet = self.review.is_some() || self.keep.is_some() || self.search_record.is_some();
        let mistake = if self.corpus.is_empty() {
            "there is no corpus to search".to_owned()
        } else if needs_sheet && self.sheets.is_empty() {
            "a review file, keep cards and a search record each need a sheet of requests".to_owned()
        } else if (self.drop_records || self.keep_parquet) && self.scrub.is_none() {
            "there is no folder for the scrubbed corpus".to_owned()
        } else if !(1..=MAX_CONTEXTS).contains(&self.contexts) {
            format!("a card takes 1 to {MAX_CONTEXTS} contexts")
        } else if self.sample.is_some_and(|size| !(1..=MAX_CARDS).contains(&size)) {
            format!("a sample has 1 to {MAX_CARDS} values")
        } else if self.sample.is_some() && !self.sheets.is_empty() && self.keep.is_none() {
            return Err(Error::input("with a sheet, --sample counts keep cards").hint("add --keep CARDS"));
        } else {
            return Ok(());
        };
        Err(Error::input(mistake))
    }

    pub(super) fn existing(&self) -> Existing {
        match (self.add, self.force) {
            (true, _) => Existing::Add,
            (_, true) => Existing::Replace,
            _ => Existing::Refuse,
        }
    }

    pub(super) fn others(&self) -> Others {
        match self.keep {
            _ if self.sheets.is_empty() => self.sample.map_or(Others::All, Others::Sample),
            Some(_) => Others::Sample(self.sample.unwrap_or(KEEP_CARDS)),
            None => Others::None,
        }
    }

    pub(super) fn scrubbing(&self) -> Option<ScrubOptions<'_>> {
        Some(ScrubOptions {
            folder: self.scrub.as_ref()?,
            keep_parquet: self.keep_parquet,
            force: self.force,
        })
    }
}
