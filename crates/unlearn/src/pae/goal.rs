//! MEMIT's first step: the hidden state that would make the model give each subject's target.
//!
//! For a subject whose hidden state is h, Adam finds the δ that minimises (Meng et al. 2023, Eq. 16, with the two
//! further terms of its published code)
//!
//! ```text
//! L =   mean over prompts and over the target's tokens   −log p(token | h + δ)
//!     + ESSENCE_WEIGHT · KL(original ‖ with h + δ)        after "{subject} is a"
//!     + DECAY · ‖δ‖ / ‖h‖²
//! ```
//!
//! δ is also kept within a multiple of ‖h‖.

use candle_core::Tensor;
use ldede_core::Result;
use ldede_eval::adam::Adam;
use ldede_eval::resume::{CHUNK, CachedStep, StepCache};
use ldede_model::lm::Sequence;
use ldede_model::transformer::{Model, Rows, Rule, Tape, Tree, batches};

use crate::PlanContext;

pub const STEPS: usize = 20;
const RATE: f64 = 0.5;
const GOOD_ENOUGH: f32 = 0.05;
const ESSENCE_WEIGHT: f32 = 0.0625;
const DECAY: f64 = 0.5;

/// A prompt and its target, with the position of the subject's last token.
pub struct Asked {
    pub sequence: Sequence,
    pub at: usize,
}

/// All the edits for one subject. Optimised separately, its cards would undo each other.
pub struct Subject {
    /// For each card, its bare prompt and then that prompt after each prefix of retain text.
    pub cards: Vec<Vec<Asked>>,
    /// `{subject} is a`, whose next token should stay as it is.
    pub essence: Option<Asked>,
}

/// `z = h + δ` for each subject, at the output of `layer`: `[subjects, hidden_size]`.
pub fn goals(
    plan: PlanContext,
    step_cache: &StepCache,
    subjects: &[Subject],
    layer: usize,
) -> Result<Vec<Tensor>> {
    let (model, steps, mut goals) = (plan.model, STEPS.min(plan.options.effort().steps), Vec::new());
    plan.progress.stage("Finding each subject's new value", subjects.len() as u64);
    let size =
        |subject: &Subject| subject.cards.iter().flatten().map(|asked| model.size(&asked.sequence)).sum();
    for (chunk, subjects) in subjects.chunks(CHUNK).enumerate() {
        let parts =
            batches(subjects, model.traced_rows(), size).map(|batch| optimise(model, batch, layer, steps));
        let cached =
            step_cache.chunk("goals", chunk, || parts.collect::<Result<_>>().map(CachedStep::holding))?;
        goals.extend(cached.into_iter().flat_map(|cached| cached.tensors));
        plan.progress.advance(subjects.len() as u64);
    }
    Ok(goals)
}

/// The rows of a batch where δ is added or the loss is taken, and the subject of each.
#[derive(Default)]
pub struct Layout {
    tree: Tree,
    /// Where δ is added: a row and its subject.
    sites: Vec<(u32, u32)>,
    /// Each subject's site in its first bare prompt.
    bare: Vec<u32>,
    targets: Vec<TargetToken>,
    essences: Vec<u32>,
}

/// A row that predicts a token of a subject's target.
struct TargetToken {
    row: u32,
    token: u32,
    subject: usize,
    /// The token's weight in its subject's mean NLL.
    weight: f32,
}

impl Layout {
    fn of(subjects: &[Subject]) -> Self {
        let mut layout = Self::default();
        for (owner, subject) in subjects.iter().enumerate() {
            let (mut sites, prompts) = (Vec::new(), subject.cards.iter().map(Vec::len).sum::<usize>());
            // One name may begin another, and must not pass its δ on to it.
            layout.tree.apart();
            let mut add = |Asked { sequence, at }: &Asked| {
                let rows = layout.tree.add(sequence.inputs());
                sites.push(rows[*at]);
                rows[sequence.start - 1..].to_vec()
            };
            for asked in subject.cards.iter().flatten() {
                let (ending, rows) = (asked.sequence.ending(), add(asked));
                let weight = 1.0 / (prompts * ending.len()) as f32;
                layout.targets.extend(rows.into_iter().zip(ending).map(|(row, &token)| TargetToken {
                    row,
                    token,
                    subject: owner,
                    weight,
                }));
            }
            layout.essences.extend(subject.essence.as_ref().map(|essence| add(essence)[0]));
            layout.bare.push(sites[0]);
            sites.sort_unstable();
            sites.dedup();
            layout.sites.extend(sites.into_iter().map(|row| (row, owner as u32)));
        }
        layout
    }
}

/// The loss of a batch of subjects, as a function of their δ: `[subjects, hidden_size]`.
struct Objective<'a> {
    model: &'a Model,
    /// The first layer above the one whose output δ is added to.
    next_layer: usize,
    rows: Rows,
    /// That layer's input.
    input: Tensor,
    site_rows: Tensor,
    site_subjects: Tensor,
    /// Each subject's hidden state in its first bare prompt.
    hidden: Tensor,
    targets: Vec<TargetToken>,
    /// The rows that predict target tokens, then those of the essence prompts. Each has a loss weight, and a target
    /// direction among the LM head's rows.
    chosen: Vec<u32>,
    weights: Tensor,
    directions: Tensor,
}

/// The L2 norm of each row.
fn length(x: &Tensor) -> candle_core::Result<Tensor> {
    x.sqr()?.sum_keepdim(1)?.sqrt()? + 1e-12
}

impl<'a> Objective<'a> {
    fn new(model: &'a Model, subjects: &[Subject], layer: usize) -> Result<Self> {
        let Layout { tree, sites, bare, targets, essences } = Layout::of(subjects);
        let rows = model.rows(&tree)?;
        let input = model.before(&rows, layer + 1)?;
        let (site_rows, site_subjects): (Vec<u32>, Vec<u32>) = sites.into_iter().unzip();
        let chosen: Vec<u32> =
            targets.iter().map(|target| target.row).chain(essences.iter().copied()).collect();
        let weights =
            targets.iter().map(|target| target.weight).chain(essences.iter().map(|_| ESSENCE_WEIGHT));
        let mut directions =
            model.head_rows(&targets.iter().map(|target| target.token).collect::<Vec<_>>())?;
        if !essences.is_empty() {
            // The KL's gradient is an NLL's, with the original's expected head row in place of the target token's row.
            let features = model.record(&rows, input.clone(), layer + 1, &chosen)?.features;
            let original = model.expect(&features, &vec![None; chosen.len()])?.mean;
            directions = Tensor::cat(&[directions, original.narrow(0, targets.len(), essences.len())?], 0)?;
        }
        Ok(Self {
            model,
            next_layer: layer + 1,
            rows,
            site_rows: model.index(&site_rows)?,
            site_subjects: model.index(&site_subjects)?,
            hidden: input.index_select(&model.index(&bare)?, 0)?,
            input,
            weights: Tensor::from_iter(weights, model.device())?.unsqueeze(1)?,
            targets,
            chosen,
            directions,
        })
    }

    fn forward(&self, delta: &Tensor) -> Result<Tape<'_>> {
        let moved = self.input.index_add(&self.site_rows, &delta.index_select(&self.site_subjects, 0)?, 0)?;
        self.model.record(&self.rows, moved, self.next_layer, &self.chosen)
    }

    /// Each subject's mean NLL, and the gradient of the whole loss at δ.
    fn gradient(&self, delta: &Tensor) -> Result<(Vec<f32>, Tensor)> {
        let tape = self.forward(delta)?;
        let expected = self.model.expect(&tape.features, &vec![None; self.chosen.len()])?;
        let tokens: Vec<u32> = self.targets.iter().map(|target| target.token).collect();
        let log_probs = self.model.scores(&expected, &tape.features, &self.directions, &tokens)?;
        let mut nll = vec![0.0; delta.dim(0)?];
        for (target, log_prob) in self.targets.iter().zip(log_probs) {
            nll[target.subject] -= target.weight * log_prob;
        }
        let grad_features = (&expected.mean - &self.directions)?.broadcast_mul(&self.weights)?;
        let grad_sites =
            tape.input_gradient(&grad_features, Rule::Gradient)?.index_select(&self.site_rows, 0)?;
        let grad_decay = (delta.broadcast_div(&(length(delta)? * length(&self.hidden)?.sqr()?)?)? * DECAY)?;
        Ok((nll, grad_decay.index_add(&self.site_subjects, &grad_sites, 0)?))
    }
}

/// h + δ for each subject. One whose NLL is low enough stops moving.
fn optimise(model: &Model, subjects: &[Subject], layer: usize, steps: usize) -> Result<Tensor> {
    let objective = Objective::new(model, subjects, layer)?;
    // MEMIT's limits: RMS norms leave the early residual stream small beside what later layers add.
    let longest = (length(&objective.hidden)? * if model.architecture.centred_norm { 0.75 } else { 4.0 })?;
    let mut delta = objective.hidden.zeros_like()?;
    let mut adam = Adam::new(&delta, [0.9, 0.999])?;
    for _ in 0..steps {
        let (nll, gradient) = objective.gradient(&delta)?;
        if nll.iter().all(|&nll| nll < GOOD_ENOUGH) {
            break;
        }
        let rates = nll.iter().map(|&nll| if nll < GOOD_ENOUGH { 0.0 } else { RATE as f32 });
        let rates = Tensor::from_iter(rates, model.device())?.unsqueeze(1)?;
        delta = (delta - adam.step(&gradient)?.broadcast_mul(&rates)?)?;
        delta = delta.broadcast_mul(&(&longest / length(&delta)?)?.minimum(1.0)?)?;
    }
    Ok((objective.hidden + delta)?)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::fixture;

    #[test]
    fn the_gradient_is_that_of_the_loss_as_written() {
        let engine = fixture("gpt2");
        let model = &engine.model;
        let asked = |text: &str, ending: usize| {
            let tokens = engine.tokenizer.prompt(text).unwrap();
            Asked { sequence: Sequence { start: tokens.len() - ending, tokens }, at: 2 }
        };
        let cards = vec![vec![asked("Phone for Ann Frost: 555-555", 3)]];
        let subject = Subject { cards, essence: Some(asked("Phone for Ann is a", 1)) };
        let objective = Objective::new(model, &[subject], 0).unwrap();
        let scalar = |x: Tensor| x.sum_all().unwrap().to_scalar::<f32>().unwrap();
        let log_probs =
            |delta: &Tensor| model.log_probs(&objective.forward(delta).unwrap().features).unwrap();
        let original = log_probs(&objective.hidden.zeros_like().unwrap());
        let loss = |delta: Tensor| {
            let edited = log_probs(&delta);
            let rows = edited.to_vec2::<f32>().unwrap();
            let nll = objective
                .targets
                .iter()
                .zip(rows)
                .map(|(target, row)| -row[target.token as usize])
                .sum::<f32>()
                / 3.0;
            let decay = scalar(length(&delta).unwrap()) / scalar(length(&objective.hidden).unwrap()).powi(2);
            nll + ESSENCE_WEIGHT * model.divergence(&original, &edited).unwrap()[3] + DECAY as f32 * decay
        };
        let delta = (objective.hidden.roll(7, 1).unwrap() * 0.5).unwrap();
        let (_, gradient) = objective.gradient(&delta).unwrap();
        for direction in [&gradient, &delta] {
            let step = (direction * f64::from(5e-3 / scalar(length(direction).unwrap()))).unwrap();
            let measured = (loss((&delta + &step).unwrap()) - loss((&delta - &step).unwrap())) / 2.0;
            let predicted = scalar((&gradient * step).unwrap());
            assert!((measured / predicted - 1.0).abs() < 0.02, "{measured} against {predicted}");
        }
    }
}
