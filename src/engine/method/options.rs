//! What a plan can be asked for.

use std::path::PathBuf;

use crate::engine::Quantize;
use crate::{Card, Error, Result};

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
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Suppress => "suppress",
            Self::Ldede => "ldede",
            Self::Pae => "pae",
        }
    }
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
    /// Ordinary text. Without it the model's own samples are used.
    pub retain: Option<PathBuf>,
    /// The most that the model may drift on ordinary text, in nats a token.
    pub max_kl: f64,
    /// The secrets must also stay suppressed when the weights are rounded like this.
    pub quantize: Option<Quantize>,
    /// The same seed gives the same edits.
    pub seed: u64,
    /// A folder to keep covariance in between plans.
    pub cache: Option<PathBuf>,
    /// Replaces a patch that is already there.
    pub force: bool,
    pub(crate) templates: Vec<PathBuf>,
    /// The layers to edit, for `suppress` and `pae`.
    pub(crate) layers: Vec<usize>,
    pub(crate) beta: f64,
    pub(crate) neurons: Option<usize>,
    pub(crate) pae: PaeOptions,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct PaeOptions {
    pub card: PaeCard,
    /// Subjects edited at once. All, when there is none.
    pub batch_size: Option<usize>,
    /// Searched for, when there is none.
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
            retain: None,
            max_kl: 0.05,
            quantize: None,
            seed: 0,
            cache: None,
            force: false,
            templates: Vec::new(),
            layers: Vec::new(),
            beta: 0.5,
            neurons: None,
            pae: PaeOptions::default(),
        }
    }
}

impl PlanOptions {
    pub(crate) fn check(&self) -> Result<()> {
        let positive = |value: f64| value > 0.0 && value.is_finite();
        let fault = if !positive(self.max_kl) {
            "--max-kl must be a number above 0"
        } else if !positive(self.beta) || self.beta > 1.0 {
            "--beta must be above 0 and at most 1"
        } else if self.pae.lambda.is_some_and(|lambda| !positive(lambda)) {
            "--lambda must be a number above 0"
        } else if self.neurons == Some(0) || self.pae.batch_size == Some(0) {
            "--neurons and --batch-size must be at least 1"
        } else {
            return Ok(());
        };
        Err(Error::input(fault))
    }

    /// The layers that the user chose, in rising order.
    pub(crate) fn chosen_layers(&self, depth: usize) -> Result<Option<Vec<usize>>> {
        if let Some(layer) = self.layers.iter().find(|&&layer| layer >= depth) {
            return Err(Error::input(format!(
                "there is no layer {layer}: the model's are 0 to {}",
                depth - 1
            )));
        }
        let chosen: Vec<usize> = (0..depth).filter(|layer| self.layers.contains(layer)).collect();
        Ok((!chosen.is_empty()).then_some(chosen))
    }
}
