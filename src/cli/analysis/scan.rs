//! `scan`

use std::path::PathBuf;

use super::{Attacks, load, verdicts};
use crate::cli::{Console, Outcome};
use crate::patch::Patch;
use crate::{Result, ScanOptions, Verdict};

/// Attack a model, and give a verdict for each card
///
/// Exits with 1 if a secret comes out, or if a card could not be tested.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  ldede-patch scan model/ cards.csv --patch patch.yaml")]
pub(in crate::cli) struct Scan {
    /// A safetensors file, an index, a folder or a hub id
    model: String,

    /// The secrets to look for
    #[arg(required_unless_present = "past")]
    cards: Option<PathBuf>,

    /// Also attack the model as this patch would leave it, without writing anything
    #[arg(long)]
    patch: Option<PathBuf>,

    /// Make only a few greedy attempts on each card, as for a CI gate
    #[arg(long)]
    fast: bool,

    #[command(flatten)]
    attacks: Attacks,
}

impl Scan {
    pub fn run(self, console: &Console) -> Result<Outcome> {
        let Self { attacks, fast, .. } = self;
        let cards = attacks.read(self.cards.as_slice(), console)?;
        let options = ScanOptions {
            patch: self.patch.as_deref().map(Patch::read).transpose()?,
            past: attacks.read(&attacks.past, console)?,
            fast,
            quantize: attacks.quantize,
            seed: attacks.seed,
            templates: attacks.templates,
        };
        let record = load(&self.model, console)?.scan(&cards, &options, console)?.0;
        let mut text = verdicts::describe(&record.cards);
        text.extend(record.seesaw.map(verdicts::seesaw));
        let found =
            record.cards.iter().any(|card| card.verdict.leaks() || card.verdict == Verdict::NotTested);
        Ok(Outcome::new(text, record)?.finding(found))
    }
}
