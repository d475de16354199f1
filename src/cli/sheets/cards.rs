//! `cards`: from a request sheet and the training text to cards.

use crate::cli::bytes::tokenizer_of;
use std::path::PathBuf;

use ldede_data::card::MAX_CARDS;

use super::columns::Columns;
use super::summary;
use crate::cli::console::Console;
use crate::cli::outcome::Outcome;
use crate::{CardsOptions, Progress, Result, build_cards};

/// Build cards from a request sheet and the training text
///
/// Finds each requester's name, addresses, numbers and dates however the text spells them, and writes a
/// card for each spelling, with the text that precedes it. What else the text says of them goes to
/// --review. With no sheet, every email address, phone number, card number and IBAN in the corpus
/// gets a card.
///
/// Running it again on the same files leaves the cards as they are. It exits with 1 if part of the
/// corpus or of a sheet could not be searched, or if the scrubbed copy still holds anything that was looked for.
#[derive(clap::Args)]
#[command(override_usage = "ldede-patch cards [SHEET]... --corpus <FILE>... [OPTIONS]")]
#[command(after_help = "\
Examples:
  ldede-patch cards requests.xlsx --corpus train.jsonl -o cards.yaml --keep keep.yaml
  ldede-patch cards requests.csv --corpus data/ -o cards.yaml --review review.yaml --scrub clean/
  ldede-patch cards requests.csv review.yaml --corpus data/ -o cards.yaml --add --scrub clean/ --force
  ldede-patch cards --corpus train.jsonl.gz --sample 500 -o everyone.yaml")]
pub(in crate::cli) struct Args {
    /// Requests or cards: CSV, TSV, xlsx, YAML, JSON or JSON Lines
    sheet: Vec<PathBuf>,

    /// The training text, as files or folders: plain text, CSV, JSON, JSON Lines, mbox, Parquet or Arrow
    #[arg(long, value_name = "FILE", required = true, num_args = 1..)]
    corpus: Vec<PathBuf>,

    /// The model whose token ids the corpus has: a folder, a hub id or a GGUF file
    #[arg(long, value_name = "MODEL")]
    tokenizer: Option<String>,

    /// Where to write the cards: .yaml, .json, .jsonl, .csv or .tsv
    #[arg(short, long, value_name = "CARDS", default_value = "cards.yaml")]
    output: PathBuf,

    /// Also write cards of what else the corpus says of the requesters, for a person to check
    #[arg(long, value_name = "CARDS", requires = "sheet")]
    review: Option<PathBuf>,

    /// Also write cards from other people's records, for `plan --keep`
    #[arg(long, value_name = "CARDS", requires = "sheet")]
    keep: Option<PathBuf>,

    /// Also write what was searched and found, without personal data, for `audit --search-record`
    #[arg(long, value_name = "FILE", requires = "sheet")]
    search_record: Option<PathBuf>,

    /// List the place of every document that mentions a requester
    #[arg(long, requires = "sheet")]
    mentions: bool,

    /// Also write the corpus to this folder, with what was looked for replaced by placeholders
    #[arg(long, value_name = "DIR")]
    scrub: Option<PathBuf>,

    /// Leave whole records that concern a requester out of the scrubbed corpus
    #[arg(long, requires = "scrub")]
    drop_records: bool,

    /// Write scrubbed Parquet as Parquet, not as JSON Lines
    #[arg(long, requires = "scrub")]
    keep_parquet: bool,

    /// Earlier cards or sheets, which are scrubbed too. They are never kept or proposed, and their ids stay theirs (repeatable)
    #[arg(long, value_name = "CARDS", requires = "sheet")]
    past: Vec<PathBuf>,

    /// How many values to draw: for --keep (default 100), or with no sheet (default all)
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=MAX_CARDS as i64))]
    sample: Option<u32>,

    /// The most contexts to take for a card
    #[arg(long, value_name = "N", default_value_t = 4, value_parser = clap::value_parser!(u8).range(1..=20))]
    contexts: u8,

    #[command(flatten)]
    columns: Columns,

    /// Add new cards to files that exist, and leave the old ones as they are
    #[arg(long)]
    add: bool,

    /// Replace files that exist, or with --add only the scrubbed corpus. A secret that stays keeps its id and key
    #[arg(long)]
    force: bool,
}

impl Args {
    pub(super) fn run(self, console: &Console) -> Result<Outcome> {
        if let ([], [first, .., last]) = (&self.sheet[..], &self.corpus[..])
            && first.extension() != last.extension()
        {
            let last = last.display();
            console.warn(&format!(
                "with no sheet, everyone gets cards; if {last} is the sheet, name it before --corpus"
            ));
        }
        let mut options = CardsOptions::default();
        options.sheets = self.sheet;
        options.corpus = self.corpus;
        options.tokenizer = self.tokenizer.map(|model| tokenizer_of(&model, None, console)).transpose()?;
        options.output = self.output;
        options.review = self.review;
        options.keep = self.keep;
        options.search_record = self.search_record;
        options.scrub = self.scrub;
        options.drop_records = self.drop_records;
        options.keep_parquet = self.keep_parquet;
        options.past = self.past;
        options.sample = self.sample.map(|size| size as usize);
        options.contexts = self.contexts.into();
        options.columns = self.columns.pairs;
        options.mentions = self.mentions;
        options.add = self.add;
        options.force = self.force;
        let report = build_cards(&options, console)?;
        Ok(Outcome::new(summary::text(&report), &report)?.finding(!report.findings().is_empty()))
    }
}
