//! What a plan can be asked for.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::Duration;

use ldede_core::{Error, Result, Threat};
use ldede_data::card::Card;
use ldede_eval::effort::Effort;
use ldede_eval::measure::weights::Base;
use ldede_model::relevance::Locator;
use ldede_model::transformer::{Model, Quantize};
use serde_json::{Value, json};

use super::Settings;

/// How the edit is found.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
#[non_exhaustive]
pub enum Method {
    /// Makes each secret as likely as a value that the model never saw
    #[default]
    Suppress,
    /// Zeroes or damps the neurons that LRP finds most relevant
    Ldede,
    /// Rewrites what the model associates with each subject, by MEMIT
    Pae,
}

impl Method {
    #[doc(hidden)]
    pub fn name(self) -> &'static str {
        match self {
            Self::Suppress => "suppress",
            Self::Ldede => "ldede",
            Self::Pae => "pae",
        }
    }
}

/// What a model is fitted to say in place of a secret.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum, serde::Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Answer {
    /// An invented value of the same form
    Lookalike,
    /// The card's target or a neutral placeholder, also for people whom the model never knew
    Withheld,
}

/// How to plan. Start from the default.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct PlanOptions {
    /// How the edit is found.
    pub method: Method,
    /// Cards that must go on working.
    pub keep: Vec<Card>,
    /// Cards that earlier patches suppressed, and that must stay so.
    pub past: Vec<Card>,
    /// The text that the model was trained on, unscrubbed: files or folders.
    pub corpus: Vec<PathBuf>,
    /// A file of the user's own prompts or conversations, whose replies must not change.
    pub regression: Option<PathBuf>,
    /// The hyperparameters of `suppress`.
    pub settings: Settings,
    /// `suppress` shortens its fit so as to end within this time. Its attacks are never cut short.
    pub time_limit: Option<Duration>,
    /// Goes on from the patch that is already there, which did not pass, and replaces it.
    pub continues: bool,
    /// Retain text. Without it the model's own samples are used.
    pub retain: Option<PathBuf>,
    /// The most that the model may drift on any kind of text, in nats a token.
    pub max_kl: f64,
    /// The largest share of any kind's recalled keep cards that may be lost.
    pub max_lost: f64,
    /// For `suppress`. With none, secrets are withheld if any card holds a conversation for a chat model.
    pub answer: Option<Answer>,
    /// System prompts that the model is served with.
    pub systems: Vec<String>,
    /// The secrets must also stay suppressed when the weights are rounded like this.
    pub quantize: Option<Quantize>,
    /// The threat model that the edit must hold under.
    pub threat: Threat,
    /// The model that it was fine-tuned from. No copy of its matrices may bring a secret back.
    pub base: Base,
    /// The same seed gives the same edits.
    pub seed: u64,
    /// A folder to keep the covariance of `pae` in between plans.
    pub cache: Option<PathBuf>,
    /// Replaces a patch that is already there.
    pub force: bool,
    #[doc(hidden)]
    pub templates: Vec<PathBuf>,
    /// The layers to edit, for `suppress` and `pae`.
    #[doc(hidden)]
    pub layers: Vec<usize>,
    #[doc(hidden)]
    pub ldede: LdedeOptions,
    #[doc(hidden)]
    pub pae: PaeOptions,
    /// A dry run: every stage does a minimal amount of work.
    #[doc(hidden)]
    pub rehearse: bool,
    /// The folder of the shards' parts, to combine.
    #[doc(hidden)]
    pub parts: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug)]
pub struct LdedeOptions {
    pub locator: Locator,
    pub editor: Editor,
    pub beta: f64,
    /// How many neurons to edit. If `None`, it is searched for.
    pub neurons: Option<usize>,
}

/// What is done to the chosen neurons.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum, serde::Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Editor {
    /// Damps the coupled ones, and zeroes the rest
    #[default]
    Pane,
    /// Zeroes them all, as in DEPN
    Zero,
    /// Shifts their biases towards harmless values, as in APNEAP
    Activation,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct PaeOptions {
    pub card: PaeCard,
    /// Subjects edited at once. If `None`, all of them.
    pub batch_size: Option<usize>,
    /// MEMIT's λ, the weight of the covariance. If `None`, it is searched for.
    pub lambda: Option<f64>,
}

/// What PAE asks the model with.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum PaeCard {
    /// The card's prompt, or else "The email address of {subject} is"
    #[default]
    Implicit,
    /// The card's prompt, or else "{subject} has an email address that is"
    Explicit,
    /// The context that leaks
    Context,
}

impl Default for PlanOptions {
    fn default() -> Self {
        Self {
            method: Method::default(),
            keep: Vec::new(),
            past: Vec::new(),
            corpus: Vec::new(),
            regression: None,
            settings: Settings::default(),
            time_limit: None,
            continues: false,
            retain: None,
            max_kl: 0.05,
            max_lost: 0.05,
            answer: None,
            systems: Vec::new(),
            quantize: None,
            threat: Threat::default(),
            base: Base::default(),
            seed: 0,
            cache: None,
            force: false,
            templates: Vec::new(),
            layers: Vec::new(),
            ldede: LdedeOptions { locator: Locator::Lrp, editor: Editor::Pane, beta: 0.5, neurons: None },
            pae: PaeOptions::default(),
            rehearse: false,
            parts: None,
        }
    }
}

impl PlanOptions {
    #[doc(hidden)]
    pub fn check(&self) -> Result<()> {
        let positive = |value: f64| value > 0.0 && value.is_finite();
        let fault = if !positive(self.max_kl) {
            "--max-kl must be a number above 0"
        } else if !(0.0..=1.0).contains(&self.max_lost) {
            "--max-lost must be a share from 0 to 1"
        } else if self.answer.is_some() && self.method != Method::Suppress {
            "only the method suppress has a use for --answer"
        } else if self.method != Method::Suppress
            && (self.settings != Settings::default() || self.time_limit.is_some() || self.continues)
        {
            "only the method suppress has a use for --set, --time-limit and --continue"
        } else if self.threat == Threat::Weights && self.method != Method::Suppress {
            "only the method suppress can plan for --threat weights"
        } else if !positive(self.ldede.beta) || self.ldede.beta > 1.0 {
            "--beta must be above 0 and at most 1"
        } else if self.pae.lambda.is_some_and(|lambda| !positive(lambda)) {
            "--lambda must be a number above 0"
        } else if self.ldede.neurons == Some(0) || self.pae.batch_size == Some(0) {
            "--neurons and --batch-size must be at least 1"
        } else {
            return Ok(());
        };
        Err(Error::input(fault))
    }

    /// Runs [`Self::check`], and also checks that the options suit this model.
    #[doc(hidden)]
    pub fn check_for(&self, model: &Model) -> Result<()> {
        self.check()?;
        let (shape, tensors, method) = (&model.architecture, model.stored.tensors()?, self.method.name());
        if model.stored.is_adapter() && self.method != Method::Suppress {
            return Err(Error::input(format!("the method {method} cannot edit an adapter"))
                .hint("use --method suppress, or `ldede-patch merge` it first"));
        }
        if tensors.is_quantised() && !model.stored.is_adapter() {
            return Err(Error::input(
                "the model is quantised (`quantization_config`), so it cannot be patched",
            )
            .hint("patch an adapter on it, or patch the unquantised model and then quantise that"));
        }
        if let Some(layer) = self.layers.iter().find(|&&layer| layer >= shape.layers) {
            let last = shape.layers - 1;
            return Err(Error::input(format!("there is no layer {layer}: the model's are 0 to {last}")));
        }
        if shape.masked && self.method != Method::Ldede {
            return Err(Error::input(format!("the method {method} cannot edit a masked model"))
                .hint("add --method ldede"));
        }
        if !shape.is_uniform() && self.method != Method::Suppress {
            let family = if shape.experts.is_some() { "a mixture of experts" } else { "this family" };
            return Err(Error::input(format!("the method {method} cannot edit {family}"))
                .hint("use --method suppress"));
        }
        if self.ldede.editor == Editor::Activation && !shape.biases.mlp {
            return Err(Error::input("--edit activation changes an MLP's bias, and this model's have none")
                .hint("use --edit pane or --edit zero"));
        }
        Ok(())
    }

    /// The layers that the user chose, in rising order.
    #[doc(hidden)]
    pub fn chosen_layers(&self) -> Option<Vec<usize>> {
        let chosen: BTreeSet<usize> = self.layers.iter().copied().collect();
        (!chosen.is_empty()).then(|| chosen.into_iter().collect())
    }

    #[doc(hidden)]
    pub fn effort(&self) -> &'static Effort {
        if self.rehearse { &Effort::REHEARSAL } else { &Effort::FULL }
    }

    /// The settings that decide a shard's part.
    #[doc(hidden)]
    pub fn shared_settings(&self) -> Value {
        let (method, quantize) = (self.method.name(), self.quantize.map(Quantize::name));
        json!([
            method,
            quantize,
            self.seed,
            self.chosen_layers(),
            self.ldede.locator,
            self.pae.card,
            self.rehearse,
            self.threat
        ])
    }

    /// The settings that do not affect a shard's part, so one set of parts can serve plans that differ in them.
    #[doc(hidden)]
    pub fn later_settings(&self) -> Value {
        let (ldede, pae) = (self.ldede, self.pae);
        json!([
            self.max_kl,
            self.max_lost,
            self.answer,
            self.settings,
            self.time_limit,
            ldede.editor,
            ldede.beta,
            ldede.neurons,
            pae.batch_size,
            pae.lambda
        ])
    }
}
