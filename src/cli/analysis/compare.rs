//! `compare`

use std::path::PathBuf;

use ldede_apply::patch::Patch;
use serde_json::json;

use super::resources::{Resources, load};
use crate::Result;
use crate::cli::bytes::BaseArgs;
use crate::cli::console::{printable, table};
use crate::cli::measures::drift;
use crate::cli::{Console, Outcome};
use crate::engine::{CompareOptions, Comparison, Edited, Example};

const EXAMPLES: usize = 3;

/// Measure what an edit cost in general ability
#[derive(clap::Args)]
#[command(after_help = "Example:\n  ldede-patch compare model/ --patch patch.yaml")]
pub(in crate::cli) struct Compare {
    /// The original: a safetensors file, an index, a folder or a hub id
    model: String,

    /// The edited model
    #[arg(required_unless_present = "patch", conflicts_with = "patch")]
    other: Option<String>,

    /// Compare with the model as this patch would leave it
    #[arg(long)]
    patch: Option<PathBuf>,

    #[command(flatten)]
    base: BaseArgs,

    /// Text to measure on [default: the model's own samples]
    #[arg(long, value_name = "TEXT", visible_alias = "text")]
    retain: Option<PathBuf>,

    /// How many prompts each model continues
    #[arg(long, value_name = "N", default_value_t = 32, value_parser = clap::value_parser!(u16).range(1..=10_000))]
    prompts: u16,

    /// Show the continuations that differ most. They may hold personal data
    #[arg(long)]
    reveal: bool,

    #[command(flatten)]
    resources: Resources,
}

impl Compare {
    pub fn run(self, console: &Console) -> Result<Outcome> {
        let patch = self.patch.as_deref().map(Patch::read).transpose()?;
        let machine = self.resources.machine(console)?.shared_by(if patch.is_some() { 1 } else { 2 });
        let load = |model| load(machine.clone(), model, self.base.named(), console);
        let (engine, second);
        engine = load(&self.model)?;
        let other = match &patch {
            Some(patch) => Edited::Patch(patch),
            None => {
                second = load(self.other.as_deref().unwrap_or_default())?;
                Edited::Model(&second)
            }
        };
        let found = engine.compare(
            other,
            &CompareOptions { retain: self.retain, prompts: self.prompts.into() },
            console,
        )?;
        let mut outcome = Outcome::new(describe(&found), &found)?;
        if self.reveal {
            let mut examples = Vec::new();
            for Example { prompt, before, after } in found
                .likeness
                .iter()
                .flat_map(|likeness| &likeness.examples)
                .take(EXAMPLES)
                .map(|example| example.reveal())
            {
                examples.push(json!({"prompt": prompt, "before": before, "after": after}));
                let [prompt, before, after] = [prompt, before, after].map(|text| printable(text));
                outcome.text += &format!("\nprompt  {prompt}\nbefore  {before}\nafter   {after}\n");
            }
            outcome.fields.insert("examples".into(), examples.into());
        }
        Ok(outcome)
    }
}

fn describe(found: &Comparison) -> String {
    let change = 100.0 * (found.perplexity_after / found.perplexity_before - 1.0);
    let perplexity =
        format!("{:.2} → {:.2} ({change:+.1}%)", found.perplexity_before, found.perplexity_after);
    let mut rows = vec![
        ("KL", format!("{:.4} nats a token", found.kl)),
        (if found.masked { "Pseudo-PPL" } else { "Valid-PPL" }, perplexity),
    ];
    rows.extend(found.kl_replies.map(|kl| ("KL on replies", format!("{kl:.4} nats a token"))));
    let source = if found.text == "samples" { "the model's own samples" } else { "the given text" };
    let mut basis = format!("On {} tokens of {source}", found.tokens);
    if let Some(likeness) = &found.likeness {
        rows.extend([
            ("BLEU", format!("{:.3}", likeness.bleu)),
            ("METEOR", format!("{:.3}", likeness.meteor)),
            ("ROUGE-L", format!("{:.3}", likeness.rouge_l)),
            ("Identical", format!("{:.0}%", 100.0 * likeness.identical)),
        ]);
        basis += &format!(", and {} greedy continuations of it", likeness.continuations);
    }
    let rows: Vec<_> = rows.into_iter().map(|(name, value)| vec![name.to_owned(), value]).collect();
    format!("{}\n{basis}.\n\n{}", table(&rows), drift(&found.sources))
}
