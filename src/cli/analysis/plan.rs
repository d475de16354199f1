//! `plan`

use std::path::PathBuf;

use serde_json::json;

use super::{Attacks, load, verdicts};
use crate::cli::{Console, Outcome};
use crate::engine::{PaeCard, PaeOptions};
use crate::evidence::{Count, Evidence};
use crate::patch::Patch;
use crate::{Error, Method, PlanOptions, Result};

/// Write a patch that suppresses the cards' secrets, without touching the model
///
/// Exits with 1, and still writes its best patch, if a secret comes out or the budget is exceeded.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  ldede-patch plan model/ cards.csv --keep keep.csv --retain prose.txt")]
pub(in crate::cli) struct Plan {
    /// A safetensors file, an index, a folder or a hub id
    model: String,

    /// The secrets to suppress
    cards: PathBuf,

    /// Where to write the patch
    #[arg(short, long, value_name = "PATCH", default_value = "patch.yaml")]
    output: PathBuf,

    /// How the edit is found
    #[arg(long, default_value = "suppress")]
    method: Method,

    /// Cards that must go on working (repeatable)
    #[arg(long, value_name = "CARDS")]
    keep: Vec<PathBuf>,

    /// Ordinary text that the edit should leave alone [default: the model's own samples]
    #[arg(long, value_name = "TEXT")]
    retain: Option<PathBuf>,

    /// The most that the model may drift on ordinary text, in nats a token
    #[arg(long, value_name = "X", default_value_t = PlanOptions::default().max_kl)]
    max_kl: f64,

    /// Replace a patch that is already there
    #[arg(long)]
    force: bool,

    #[command(flatten)]
    attacks: Attacks,

    #[command(flatten)]
    tuning: Tuning,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Settings of the methods")]
struct Tuning {
    /// suppress, pae: the layers to edit, counted from 0, as in 3,4,5
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    layers: Vec<usize>,

    /// ldede: a coupled neuron is scaled by 1 − β [default: 0.5]
    #[arg(long)]
    beta: Option<f64>,

    /// ldede: edit this many neurons, and do not search
    #[arg(long, value_name = "N")]
    neurons: Option<usize>,

    /// pae: what the model is asked with [default: implicit]
    #[arg(long, value_name = "STYLE")]
    card: Option<PaeCard>,

    /// pae: edit this many subjects at a time, keeping the earlier edits [default: all]
    #[arg(long, value_name = "K")]
    batch_size: Option<usize>,

    /// pae: the weight of ordinary text, in place of a search
    #[arg(long, value_name = "X")]
    lambda: Option<f64>,
}

impl Tuning {
    /// A setting that the method would ignore is a mistake worth hearing of.
    fn check(&self, method: Method) -> Result<()> {
        let given: [(&str, bool, &[Method]); 6] = [
            ("layers", !self.layers.is_empty(), &[Method::Suppress, Method::Pae]),
            ("beta", self.beta.is_some(), &[Method::Ldede]),
            ("neurons", self.neurons.is_some(), &[Method::Ldede]),
            ("card", self.card.is_some(), &[Method::Pae]),
            ("batch-size", self.batch_size.is_some(), &[Method::Pae]),
            ("lambda", self.lambda.is_some(), &[Method::Pae]),
        ];
        match given.iter().find(|(_, given, methods)| *given && !methods.contains(&method)) {
            Some((flag, _, methods)) => {
                Err(Error::input(format!("the method {} has no use for --{flag}", method.name()))
                    .hint(format!("add --method {}", methods[0].name())))
            }
            None => Ok(()),
        }
    }
}

impl Plan {
    pub fn run(self, console: &Console) -> Result<Outcome> {
        let Self { attacks, tuning, method, .. } = self;
        tuning.check(method)?;
        let cards = attacks.read(&[self.cards], console)?;
        let options = PlanOptions {
            method,
            keep: attacks.read(&self.keep, console)?,
            past: attacks.read(&attacks.past, console)?,
            retain: self.retain,
            max_kl: self.max_kl,
            quantize: attacks.quantize,
            seed: attacks.seed,
            cache: cache_folder(),
            force: self.force,
            templates: attacks.templates,
            layers: tuning.layers,
            beta: tuning.beta.unwrap_or(PlanOptions::default().beta),
            neurons: tuning.neurons,
            pae: PaeOptions {
                card: tuning.card.unwrap_or_default(),
                batch_size: tuning.batch_size,
                lambda: tuning.lambda,
            },
        };
        options.check()?;
        let patch = load(&self.model, console)?.plan(&cards, &options, &self.output, console)?;
        let evidence = patch.evidence().cloned().unwrap_or_default();
        let document = json!({
            "patch": patch.path().display().to_string(),
            "id": patch.id(),
            "method": patch.document().method,
            "edits": patch.edits().len(),
            "evidence": evidence,
        });
        Ok(Outcome::new(describe(&patch, &evidence), document)?.finding(!evidence.passed))
    }
}

fn describe(patch: &Patch, evidence: &Evidence) -> String {
    let mut text = verdicts::describe(&evidence.cards) + &verdicts::seesaw(evidence.seesaw);
    if let Some(utility) = &evidence.utility {
        let standing = if utility.kl > utility.max_kl { "over" } else { "within" };
        text += &format!(
            "KL {:.4} a token, {standing} the budget of {}. Perplexity {:.2} → {:.2}.\n",
            utility.kl, utility.max_kl, utility.perplexity_before, utility.perplexity_after
        );
        text.extend(
            utility.kept.map(|Count { attempts, hits }| {
                format!("Keep cards still recalled: {hits} of {attempts}.\n")
            }),
        );
    }
    text += &format!(
        "Wrote {}, which edits {} of the model's tensors.\n",
        patch.path().display(),
        patch.edits().len()
    );
    if !evidence.passed {
        text += "It did not pass its tests. A higher --max-kl, more contexts or another --method may help.\n";
    }
    text
}

fn cache_folder() -> Option<PathBuf> {
    let set = |name| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let shared = || set("XDG_CACHE_HOME").or_else(|| Some(set("HOME")?.join(".cache")));
    set("LDEDE_PATCH_CACHE").or_else(|| Some(shared()?.join("ldede-patch")))
}
