//! MEMIT's first step: the hidden state that would make the model give each subject's target.

use candle_core::Tensor;

use super::{Asked, Subject};
use crate::Result;
use crate::engine::method::PlanContext;
use crate::engine::method::adam::Adam;
use crate::engine::model::Rule;
use crate::engine::model::{Model, Tree, batches};
use crate::engine::resume::{CHUNK, CachedStep, StepCache};

pub const STEPS: usize = 20;
const RATE: f64 = 0.5;
const GOOD_ENOUGH: f32 = 0.05;
const ESSENCE_WEIGHT: f32 = 0.0625;
const DECAY: f64 = 0.5;

/// `z = h + δ` for each subject, at the output of `layer`: `[subjects, hidden_size]`.
pub fn goals(
    plan: PlanContext,
    step_cache: &StepCache,
    subjects: &[Subject],
    layer: usize,
) -> Result<Vec<Tensor>> {
    let (model, steps, mut goals) = (plan.model, plan.effort(STEPS, 2), Vec::new());
    plan.progress.stage("Finding each subject's new value", subjects.len() as u64);
    let size =
        |subject: &Subject| subject.cards.iter().flatten().map(|asked| model.size(&asked.sequence)).sum();
    for (chunk, subjects) in subjects.chunks(CHUNK).enumerate() {
        let parts =
            batches(subjects, model.traced_rows(), size).map(|batch| optimise(model, batch, layer, steps));
        let note =
            step_cache.chunk("goals", chunk, || parts.collect::<Result<_>>().map(CachedStep::holding))?;
        goals.extend(note.into_iter().flat_map(|note| note.tensors));
        plan.progress.advance(subjects.len() as u64);
    }
    Ok(goals)
}

/// The rows of a batch that matter, and whose they are.
#[derive(Default)]
struct Layout {
    tree: Tree,
    /// Where δ is added: a row and its subject.
    sites: Vec<(u32, u32)>,
    /// Each subject's site in its first bare prompt.
    bare: Vec<u32>,
    /// Rows that predict a target's token: the row, the token, the subject and the row's weight.
    targets: Vec<(u32, u32, usize, f32)>,
    essences: Vec<u32>,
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
                layout
                    .targets
                    .extend(rows.into_iter().zip(ending).map(|(row, &token)| (row, token, owner, weight)));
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

/// Minimises the target's mean NLL + 0.0625 × KL on the essence + 0.5 × ‖δ‖ / ‖h‖², as MEMIT does.
fn optimise(model: &Model, subjects: &[Subject], layer: usize, steps: usize) -> Result<Tensor> {
    let Layout { tree, sites, bare, targets, essences } = Layout::of(subjects);
    let rows = model.rows(&tree)?;
    let input = model.before(&rows, layer + 1)?;
    let (site_rows, site_owners): (Vec<u32>, Vec<u32>) = sites.into_iter().unzip();
    let (site_rows, site_owners) = (model.index(&site_rows)?, model.index(&site_owners)?);
    let own = input.index_select(&model.index(&bare)?, 0)?;
    let length = |x: &Tensor| x.sqr()?.sum_keepdim(1)?.sqrt()? + 1e-12;
    let own_length = length(&own)?;
    // MEMIT's limits: RMS norms leave the early residual stream small beside what later layers add.
    let longest = (&own_length * if model.architecture.centred_norm { 0.75 } else { 4.0 })?;

    let chosen: Vec<u32> = targets.iter().map(|target| target.0).chain(essences.iter().copied()).collect();
    let weights = targets.iter().map(|target| target.3).chain(essences.iter().map(|_| ESSENCE_WEIGHT));
    let weights = Tensor::from_iter(weights, model.device())?.unsqueeze(1)?;
    let tokens: Vec<u32> = targets.iter().map(|target| target.1).collect();
    let mut wanted = model.head_rows(&tokens)?;

    let mut delta = own.zeros_like()?;
    let mut adam = Adam::new(&delta, [0.9, 0.999])?;
    for step in 0..steps {
        let moved = input.index_add(&site_rows, &delta.index_select(&site_owners, 0)?, 0)?;
        let tape = model.record(&rows, moved, layer + 1, &chosen)?;
        let expected = model.expect(&tape.features, &vec![None; chosen.len()])?;
        if step == 0 && !essences.is_empty() {
            wanted = Tensor::cat(&[wanted, expected.mean.narrow(0, targets.len(), essences.len())?], 0)?;
        }
        let (log_probs, mut losses) =
            (model.levels(&expected, &tape.features, &wanted, &tokens)?, vec![0.0; subjects.len()]);
        for (at, &(_, _, owner, weight)) in targets.iter().enumerate() {
            losses[owner] -= weight * log_probs[at];
        }
        if losses.iter().all(|&loss| loss < GOOD_ENOUGH) {
            break;
        }
        let grad_features = (&expected.mean - &wanted)?.broadcast_mul(&weights)?;
        let grad_input = tape.input_gradient(&grad_features, Rule::Gradient)?;
        let shrink = (delta.broadcast_div(&(length(&delta)? * own_length.sqr()?)?)? * DECAY)?;
        let gradient = shrink.index_add(&site_owners, &grad_input.index_select(&site_rows, 0)?, 0)?;
        let rates = losses.iter().map(|&loss| if loss < GOOD_ENOUGH { 0.0 } else { RATE as f32 });
        delta = (delta
            - adam
                .step(&gradient)?
                .broadcast_mul(&Tensor::from_iter(rates, model.device())?.unsqueeze(1)?)?)?;
        delta = delta.broadcast_mul(&(&longest / length(&delta)?)?.minimum(1.0)?)?;
    }
    Ok((own + delta)?)
}
