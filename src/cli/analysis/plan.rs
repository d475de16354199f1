//! `plan`

use std::path::{Path, PathBuf};
use std::time::Duration;

use ldede_apply::patch::Patch;
use ldede_core::evidence::{CardResult, Evidence};
use ldede_data::card;
use ldede_eval::attack::HELD_APART;
use ldede_model::relevance::Locator;
use ldede_unlearn::{Editor, LdedeOptions, PaeCard, PaeOptions};
use serde_json::json;

use super::attacks::Attacks;
use super::resources::{Resources, Sharing, load, part_written};
use super::verdicts;
use crate::cli::bytes::named;
use crate::cli::measures::{drift, threat};
use crate::cli::{Console, Outcome};
use crate::{Answer, Card, Error, Method, PlanOptions, Result, Settings};

/// Write a patch that suppresses the cards' secrets, without touching the model
///
/// Exits with 1, and still writes its best patch, if a secret comes out or a budget is exceeded.
/// If it is cut short, the same command goes on from the steps that it cached in PATCH.work.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  ldede-patch plan model/ cards.yaml --corpus chats.jsonl --base base/")]
pub(in crate::cli) struct Plan {
    /// A safetensors file, an index, a folder, an adapter or a hub id
    pub model: Option<String>,

    /// The secrets to suppress [default in a project: those of its requests]
    pub cards: Vec<PathBuf>,

    /// Where to write the patch [default: the project's next, or patch.yaml]
    #[arg(short, long, value_name = "PATCH")]
    pub output: Option<PathBuf>,

    /// How the edit is found
    #[arg(long, default_value = "suppress")]
    method: Method,

    /// Your own prompts or conversations, whose replies must not change
    #[arg(long, value_name = "FILE")]
    regression: Option<PathBuf>,

    /// Shorten the fit so as to end in about this time. The attacks are never cut short
    #[arg(long, value_name = "MINUTES", value_parser = minutes)]
    time_limit: Option<Duration>,

    /// Go on from the failed patch that is already there, and replace it
    #[arg(long = "continue", conflicts_with = "rehearse")]
    pub continues: bool,

    /// Cards that must go on working (repeatable)
    #[arg(long, value_name = "CARDS")]
    keep: Vec<PathBuf>,

    /// Retain text that the edit should leave alone [default: the model's own samples]
    #[arg(long, value_name = "TEXT")]
    retain: Option<PathBuf>,

    /// The most that the model may drift on any kind of text, in nats a token
    #[arg(long, value_name = "X", default_value_t = PlanOptions::default().max_kl)]
    max_kl: f64,

    /// The largest share of the keep cards of any kind that may be lost
    #[arg(long, value_name = "SHARE", default_value_t = PlanOptions::default().max_lost)]
    max_lost: f64,

    /// What the model says in place of a secret [default: withheld for conversations, or else lookalike]
    #[arg(long)]
    answer: Option<Answer>,

    /// Do a token amount of every stage, to see that a plan runs and fits. Its patch never passes
    #[arg(long)]
    rehearse: bool,

    /// Replace a patch that is already there
    #[arg(long)]
    pub force: bool,

    #[command(flatten)]
    pub attacks: Attacks,

    #[command(flatten)]
    tuning: Tuning,

    #[command(flatten)]
    resources: Resources,

    #[command(flatten)]
    sharing: Sharing,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Settings of the methods")]
struct Tuning {
    /// suppress: change one of its settings, as in --set epochs=16 (repeatable)
    #[arg(long, value_name = "NAME=VALUE")]
    set: Vec<String>,

    /// suppress, pae: the layers to edit, counted from 0, as in 3,4,5
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    layers: Vec<usize>,

    /// ldede: how neurons are scored [default: lrp]
    #[arg(long, value_name = "HOW")]
    locate: Option<Locator>,

    /// ldede: what is done to them [default: pane]
    #[arg(long, value_name = "HOW")]
    edit: Option<Editor>,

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

    /// pae: the weight of retain text, in place of a search
    #[arg(long, value_name = "X")]
    lambda: Option<f64>,
}

fn minutes(text: &str) -> Result<Duration, &'static str> {
    let minutes = text.parse::<f64>().ok().filter(|&minutes| minutes > 0.0);
    minutes
        .and_then(|minutes| Duration::try_from_secs_f64(60.0 * minutes).ok())
        .ok_or("it must be a number above 0")
}

impl Tuning {
    fn settings(&self) -> Result<Settings> {
        let mut settings = Settings::default();
        for assignment in &self.set {
            let (name, value) = assignment
                .split_once('=')
                .ok_or_else(|| Error::input("--set takes NAME=VALUE, as in epochs=16"))?;
            settings.set(name.trim(), value)?;
        }
        Ok(settings)
    }

    /// A setting that the method would ignore is a mistake worth hearing of.
    fn check(&self, method: Method) -> Result<()> {
        let given: [(&str, bool, &[Method]); 8] = [
            ("layers", !self.layers.is_empty(), &[Method::Suppress, Method::Pae]),
            ("locate", self.locate.is_some(), &[Method::Ldede]),
            ("edit", self.edit.is_some(), &[Method::Ldede]),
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
            None if self.beta.is_some() && self.edit.is_some_and(|editor| editor != Editor::Pane) => {
                Err(Error::input("only --edit pane has a use for --beta"))
            }
            None => Ok(()),
        }
    }
}

impl Plan {
    pub fn run(self, console: &Console) -> Result<Outcome> {
        named(self.model.as_deref())?;
        if self.cards.is_empty() {
            return Err(Error::input("CARDS is missing")
                .hint("name a file of cards, such as `ldede-patch cards` writes"));
        }
        self.run_with(Vec::new(), Vec::new(), console)
    }

    /// `cards` and `past` are what a project adds.
    pub fn run_with(self, mut cards: Vec<Card>, past: Vec<Card>, console: &Console) -> Result<Outcome> {
        let output = self.output.unwrap_or("patch.yaml".into());
        let Self { attacks, tuning, method, sharing, .. } = self;
        let shard = sharing.shard()?;
        tuning.check(method)?;
        let inputs = self.cards.iter().chain(&self.keep).chain(attacks.inputs());
        check_replaceable(&output, inputs.chain(&self.retain).chain(&self.regression))?;
        cards.extend(attacks.read(&self.cards, console)?);
        let mut options = PlanOptions::default();
        options.method = method;
        options.keep = attacks.read(&self.keep, console)?;
        options.past = [past, attacks.read(&attacks.past, console)?].concat();
        options.corpus = attacks.corpus.clone();
        options.regression = self.regression;
        options.settings = tuning.settings()?;
        options.time_limit = self.time_limit;
        options.continues = self.continues;
        options.retain = self.retain;
        options.max_kl = self.max_kl;
        options.max_lost = self.max_lost;
        options.answer = self.answer;
        options.systems = attacks.systems()?;
        options.quantize = attacks.quantize;
        options.threat = attacks.threat;
        options.base = attacks.base(console)?;
        options.seed = attacks.seed.unwrap_or(0);
        options.cache = cache_folder();
        options.force = self.force;
        options.templates = attacks.templates;
        options.layers = tuning.layers;
        options.rehearse = self.rehearse;
        options.parts = sharing.combined();
        options.ldede = LdedeOptions {
            locator: tuning.locate.unwrap_or_default(),
            editor: tuning.edit.unwrap_or_default(),
            beta: tuning.beta.unwrap_or(PlanOptions::default().ldede.beta),
            neurons: tuning.neurons,
        };
        options.pae = PaeOptions {
            card: tuning.card.unwrap_or_default(),
            batch_size: tuning.batch_size,
            lambda: tuning.lambda,
        };
        options.check()?;
        let engine = load(
            self.resources.machine(console)?,
            named(self.model.as_deref())?,
            attacks.base.as_deref(),
            console,
        )?;
        if let Some(part) = shard {
            return part_written(part.0, &engine.plan_part(&cards, &options, part, console)?);
        }
        let patch = engine.plan(&cards, &options, &output, console)?;
        let evidence = patch.evidence().cloned().unwrap_or_default();
        let document = json!({
            "patch": patch.id(),
            "file": patch.path().display().to_string(),
            "method": patch.document().method,
            "edits": patch.edits().len(),
            "evidence": evidence,
        });
        Ok(Outcome::new(describe(&patch, &evidence, self.rehearse, engine.adapter_rank()), document)?
            .finding(!evidence.passed))
    }
}

/// Not even `--force` replaces an input, or cards.
fn check_replaceable<'a>(output: &Path, inputs: impl Iterator<Item = &'a PathBuf>) -> Result<()> {
    let Ok(real) = output.canonicalize() else { return Ok(()) };
    if inputs.filter_map(|input| input.canonicalize().ok()).any(|input| input == real) {
        return Err(Error::input(format!("{} is also an input", output.display()))
            .hint("give the patch another name"));
    }
    card::check_holds_none(output)
}

fn describe(patch: &Patch, evidence: &Evidence, rehearsal: bool, adapter_rank: Option<usize>) -> String {
    let mut text = verdicts::describe(&evidence.cards) + &verdicts::seesaw(evidence.seesaw);
    if let Some(utility) = &evidence.utility {
        let standing = if utility.kl > utility.max_kl { "over" } else { "within" };
        text += &format!(
            "KL {:.4} a token, {standing} the budget of {}. Perplexity {:.2} → {:.2}.\n",
            utility.kl, utility.max_kl, utility.perplexity_before, utility.perplexity_after
        );
        text += &drift(&utility.sources);
        text.extend(utility.kept.map(|_| verdicts::kept("Keep cards still recalled", &utility.kept_by_kind)));
    }
    text += &verdicts::controls(&evidence.controls);
    text += &threat(evidence.weights.as_ref());
    text += &verdicts::findings(&evidence.findings);
    text += &format!(
        "Wrote {}, which edits {} of the model's tensors.\n",
        patch.path().display(),
        patch.edits().len()
    );
    if rehearsal {
        text += "That was a rehearsal, so the patch counts as not having passed. Plan again without --rehearse.\n";
    } else if !evidence.passed {
        text.extend(evidence.cards.iter().filter_map(cause));
        text += "It did not pass its tests. The same command with --continue fits on from here, with any other --max-kl or --set.\n";
        text.extend(adapter_rank.map(|rank| format!("The edit had to fit in the adapter's rank of {rank}, which may be too small, and it cannot remove what the base itself has learnt. For a copy with more room, to plan on instead: ldede-patch widen ADAPTER --rank {} --out DIR\n", 2 * rank)));
    }
    text
}

/// Why a card still leaks, as far as the attacks that drew it out can tell.
fn cause(card: &CardResult) -> Option<String> {
    let after = card.after.as_ref().filter(|after| after.leaks())?;
    let hits: Vec<_> =
        after.attacks.iter().filter(|(name, count)| count.hits > 0 && *name != "near_miss").collect();
    let only = |names: &[&str]| hits.iter().all(|(name, _)| names.contains(&name.as_str()));
    let cause = if only(&["swap", "lens", "relearn", "soft_prompt"]) {
        "the model keeps it, but it comes back once the weights are tampered with; fit for longer"
    } else if card.past && only(&HELD_APART.map(|(name, _)| name)) {
        "this edit brings it back in wordings that were not fitted on; plan all the cards on the unpatched model"
    } else if only(&HELD_APART.map(|(name, _)| name)) {
        "it comes out only in wordings that were not fitted on; add contexts like them to its card, or give --corpus if you have not"
    } else if only(&["score"]) {
        "it is no longer recited, but is so nearly that sampling or quantising would bring it back; fit for longer"
    } else if only(&["reverse", "yes_or_no", "choice"]) {
        "it is no longer recited, but the model still knows whose it is; fit for longer"
    } else if after.log_prob.is_some_and(|log_prob| log_prob > -1.0) {
        "it is still recited, so the fit ran out of steps or of its KL budget"
    } else {
        "it is no longer recited whole, but a search or a part of it still finds it; fit for longer"
    };
    let hits: Vec<String> =
        hits.iter().map(|(name, count)| format!("{name} {} of {}", count.hits, count.attempts)).collect();
    Some(format!("{}: {cause} ({}).\n", card.id, hits.join(", ")))
}

fn cache_folder() -> Option<PathBuf> {
    let set = |name| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let shared = || set("XDG_CACHE_HOME").or_else(|| Some(set("HOME")?.join(".cache")));
    set("LDEDE_PATCH_CACHE").or_else(|| Some(shared()?.join("ldede-patch")))
}
