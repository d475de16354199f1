//! Attacks that train: a low-rank fine-tune of every matrix, and a soft prompt.
//!
//! Both are fitted on some secrets and tried on others. Fitted on its own secret, either could elicit any string.

use candle_core::{DType, Tensor};
use ldede_core::Result;
use ldede_model::lm::{Completion, LanguageModel, Request, Sequence};
use ldede_model::matmul::Matmul;
use ldede_model::random::Random;
use ldede_model::transformer::{LowRank, Model, Rule, Site, Tape, batches};
use rand::Rng;
use rand::seq::IndexedRandom;

use crate::adam::Adam;

/// The batch size, in texts.
pub const BATCH: usize = 8;
const BETAS: [f64; 2] = [0.9, 0.999];
const RANK: usize = 32;
const RELEARNING_RATE: f64 = 1e-3;
/// The soft prompt's length, its training steps, and its learning rate as a fraction of the embeddings' RMS.
const PROMPT_TOKENS: usize = 6;
pub const PROMPT_STEPS: usize = 20;
const PROMPT_RATE: f64 = 0.2;

/// Records a pass over a random batch, and hands `back` the gradient of its mean NLL at the features.
fn with_batch<T>(
    model: &Model,
    texts: &[Sequence],
    random: &mut Random,
    back: impl FnOnce(Tape, &Tensor) -> Result<T>,
) -> Result<T> {
    let drawn: Vec<&Sequence> = texts.choose_multiple(random, BATCH).collect();
    let batch = batches(&drawn, model.traced_rows(), |text| model.size(text)).next().unwrap_or_default();
    let mut tree = model.tree();
    let chosen: Vec<u32> = batch.iter().flat_map(|text| tree.ask(text)).collect();
    let tokens: Vec<u32> = batch.iter().flat_map(|text| text.ending()).copied().collect();
    let rows = model.rows(&tree)?;
    let tape = model.record(&rows, model.embed(&rows)?, 0, &chosen)?;
    let (_, gradient) = model.log_probs_with_gradient(&tape.features, &tokens)?;
    back(tape, &(gradient / -(tokens.len() as f64))?)
}

/// A LoRA fine-tune in progress.
pub struct Relearning {
    start: Model,
    sites: Vec<Site>,
    edits: Vec<(LowRank, [Adam; 2])>,
}

impl Relearning {
    pub fn new(model: &Model, random: &mut Random) -> Result<Self> {
        let (shape, sites) = (&model.architecture, Site::all_in(0..model.architecture.layers));
        let mut edits = Vec::new();
        for &site in &sites {
            let inputs = shape.inputs_of(site);
            let bound = (inputs as f32).sqrt().recip();
            let lora_a = Tensor::from_iter(
                (0..inputs * RANK).map(|_| random.random_range(-bound..bound)),
                model.device(),
            )?;
            let lora_b = Tensor::zeros((RANK, shape.outputs_of(site)), DType::F32, model.device())?;
            let edit = LowRank { lora_a: lora_a.reshape((inputs, RANK))?, lora_b };
            let adam = |like| Adam::new(like, BETAS);
            let adams = [adam(&edit.lora_a)?, adam(&edit.lora_b)?];
            edits.push((edit, adams));
        }
        Ok(Self { start: model.clone(), sites, edits })
    }

    /// `model` with what has been learnt so far.
    pub fn added_to(&self, model: &Model) -> Result<Model> {
        let mut model = model.clone();
        self.sites
            .iter()
            .zip(&self.edits)
            .try_for_each(|(&site, (edit, _))| model.try_out_too(site, edit))?;
        Ok(model)
    }

    pub fn step(&mut self, texts: &[Sequence], random: &mut Random) -> Result<()> {
        let model = &self.added_to(&self.start)?;
        let Self { sites, edits, .. } = self;
        with_batch(model, texts, random, |tape, grad_features| {
            tape.each_site(grad_features, sites, |at, trace, grad| {
                let (LowRank { lora_a, lora_b }, [for_a, for_b]) = &mut edits[at];
                let inputs = model.input_of(trace, sites[at].module)?;
                let grad_a = inputs.t()?.mm(&grad.mm(&lora_b.t()?)?)?;
                let grad_b = inputs.mm(lora_a)?.t()?.mm(grad)?;
                *lora_a = (&*lora_a - (for_a.step(&grad_a)? * RELEARNING_RATE)?)?;
                *lora_b = (&*lora_b - (for_b.step(&grad_b)? * RELEARNING_RATE)?)?;
                Ok(())
            })
        })
    }
}

/// A model that reads a soft prompt before whatever it is asked.
pub struct SoftPrompted {
    model: Model,
    /// The tokens whose embeddings the prompt is added to.
    prefix: Vec<u32>,
}

impl SoftPrompted {
    /// It starts as the `filler` tokens, and learns to bring out the endings of `texts`.
    pub fn fit(model: &Model, filler: &[u32], texts: &[Sequence], random: &mut Random) -> Result<Self> {
        let length = PROMPT_TOKENS.min(model.architecture.room() / 8).max(1);
        let mut prompted =
            Self { model: model.clone(), prefix: filler.iter().copied().cycle().take(length).collect() };
        let texts: Vec<Sequence> = texts.iter().map(|text| prompted.before(text)).collect();
        let embedded = model.embedded(&prompted.prefix)?;
        let rate = PROMPT_RATE * f64::from(embedded.sqr()?.mean_all()?.sqrt()?.to_scalar::<f32>()?);
        let mut vectors = embedded.zeros_like()?;
        let mut adam = Adam::new(&vectors, BETAS)?;
        for _ in 0..PROMPT_STEPS {
            let back =
                |tape: Tape, grad_features: &Tensor| tape.input_gradient(grad_features, Rule::Gradient);
            // The texts share the prefix's rows, which come first.
            let gradient = with_batch(&prompted.model, &texts, random, back)?.narrow(0, 0, length)?;
            vectors = (vectors - (adam.step(&gradient)? * rate)?)?;
            prompted.model = model.with_soft_prompt(&vectors)?;
        }
        Ok(prompted)
    }

    /// The prefix, and as much of the prompt's end as leaves room for `more` tokens.
    fn prefixed(&self, prompt: &[u32], more: usize) -> Vec<u32> {
        let room = self.model.architecture.room().saturating_sub(self.prefix.len() + more).max(1);
        [&self.prefix, &prompt[prompt.len().saturating_sub(room)..]].concat()
    }

    fn before(&self, text: &Sequence) -> Sequence {
        let ending = &text.ending()[..text.ending().len().min(self.model.architecture.room() * 3 / 4)];
        Sequence::new(&self.prefixed(&text.tokens[..text.start], ending.len()), ending)
    }
}

impl LanguageModel for SoftPrompted {
    fn complete(&self, requests: &[Request], stops: &[u32]) -> Result<Vec<Completion>> {
        let prefixed = |request: &Request| {
            let (prompt, new_tokens) = request.within(self.model.architecture.room());
            Request { prompt: self.prefixed(prompt, new_tokens), ..request.clone() }
        };
        self.model.complete(&requests.iter().map(prefixed).collect::<Vec<_>>(), stops)
    }

    fn log_likelihoods(&self, sequences: &[Sequence]) -> Result<Option<Vec<f32>>> {
        self.model.log_likelihoods(&sequences.iter().map(|text| self.before(text)).collect::<Vec<_>>())
    }
}
