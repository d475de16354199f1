//! `scan`

use std::path::PathBuf;

use super::resources::{Resources, Sharing, load, part_written};
use super::{Attacks, verdicts};
use crate::cli::{Console, Outcome};
use crate::patch::Patch;
use crate::{Result, ScanOptions};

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

    #[command(flatten)]
    resources: Resources,

    #[command(flatten)]
    sharing: Sharing,
}

impl Scan {
    pub fn run(self, console: &Console) -> Result<Outcome> {
        let Self { attacks, fast, sharing, .. } = self;
        let shard = sharing.shard()?;
        let cards = attacks.read(self.cards.as_slice(), console)?;
        let options = ScanOptions {
            patch: self.patch.as_deref().map(Patch::read).transpose()?,
            past: attacks.read(&attacks.past, console)?,
            fast,
            quantize: attacks.quantize,
            seed: attacks.seed,
            templates: attacks.templates,
            parts: sharing.combined(),
        };
        let engine = load(self.resources.machine()?, &self.model, console)?;
        if let Some(part) = shard {
            return part_written(part.0, &engine.scan_part(&cards, &options, part, console)?);
        }
        let record = engine.scan(&cards, &options, console)?.0;
        let mut text = verdicts::describe(&record.cards);
        text.extend(record.seesaw.map(verdicts::seesaw));
        let found = record.cards.iter().any(|card| card.verdict.is_finding());
        Ok(Outcome::new(text, record)?.finding(found))
    }
}
